#pragma once

#include "sim/run.h"

namespace shardscope {

/// A Shapes job with more ranks than this, or more ops in its pipelined steps, runs from tapes. A smaller one keeps a
/// row and a value for each op.
inline constexpr std::size_t kMostRanksInFull = 64;
inline constexpr double kMostOpsInFull = 200'000;

/// `simulate`, with that choice made by the caller. Both ways give the same times.
Result<Run> simulate(const Job& job, bool fromTapes, Progress& progress);

/// From how the processes ended. A run that ran out of memory on the way, as `findings` tell, has failed.
Outcome outcomeOf(const Recording& recording, std::span<const Finding> findings = {});

} // namespace shardscope
