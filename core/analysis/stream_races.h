#pragma once

#include "base/finding.h"
#include "sim/job.h"

namespace shardscope {

/// Ops that touch a buffer while a call on another stream may still be using it, with no wait between the two.
///
/// A call on a side stream reads its input and writes its output until the program waits for that stream or the step
/// ends. It is taken to start after all that was issued before it. Views, in-place results and the slices of a fused
/// buffer count as the buffer.
std::vector<Finding> findStreamRaces(const Job& job);

} // namespace shardscope
