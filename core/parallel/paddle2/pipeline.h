#pragma once

#include "parallel/paddle2/planning.h"

namespace shardscope::paddle2 {

/// Each rank's pipeline stage, once the moves are known. Notes where Paddle's 1F1B schedule refuses or hangs.
std::vector<int> assignStages(Planning& job);

} // namespace shardscope::paddle2
