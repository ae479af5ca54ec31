#pragma once

#include "ops/definition.h"

namespace shardscope::ops {

void addGroupNorm(Registry& registry);

} // namespace shardscope::ops
