#pragma once

#include "sim/job.h"

namespace shardscope {

/// The code of the error that refuses Values for a job. The same job runs in Shapes.
inline constexpr std::string_view kTooBigForValues = "too_big_for_values";

/// What a run in Values would read, write and compute, from the programs' declared shapes and without running them.
/// Loops, and ops on tensors of open length, are left out, so the real cost may be higher.
Work leastCostOfValues(const Job& job);

} // namespace shardscope
