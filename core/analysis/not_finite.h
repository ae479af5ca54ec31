#pragma once

#include "sim/run.h"

namespace shardscope {

/// If a fetch or a parameter is NaN or Inf, a warning that leads to the op at which that was born.
std::optional<Finding> findNotFinite(const Run& run);

} // namespace shardscope
