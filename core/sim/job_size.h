#pragma once

#include "sim/job.h"

namespace shardscope {

inline constexpr int kMostStepsOfJob = 1'000'000;

/// Refuses a job that would never end or fit, before any of it runs. Loops count as one turn.
Result<void> checkJobSize(const Job& job);

} // namespace shardscope
