#pragma once

#include "analysis/divergence.h"
#include "base/progress.h"

namespace shardscope {

/// The first value of `ours` that is not, bit for bit, what the same job has without its faults. It is followed back
/// from the first op whose result differs, for as long as an operand differs too. The caller words the cause.
std::optional<Divergence> traceFaultedValue(const Recording& ours, const Recording& plain, const Progress& progress);

} // namespace shardscope
