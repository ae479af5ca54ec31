#pragma once

#include "sim/run.h"

namespace shardscope {

/// A Shapes job with more ranks than this runs from tapes. A smaller one keeps a row and a value for each op.
inline constexpr std::size_t kMostRanksInFull = 64;

/// `simulate`, with that choice made by the caller. Both ways give the same times.
Result<Run> simulate(const Job& job, bool fromTapes, Progress& progress);

} // namespace shardscope
