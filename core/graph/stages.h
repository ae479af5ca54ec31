#pragma once

#include "parallel/plan.h"

namespace shardscope::graph {

/// A rank's program after a pass. Until the program is partitioned, all ranks have the same one.
inline const ProgramPtr& programOf(const PassStage& stage, Rank rank) {
    return stage.programs[rank >= 0 && rank < std::ssize(stage.programs) ? rank : 0];
}

} // namespace shardscope::graph
