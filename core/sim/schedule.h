#pragma once

#include "sim/job.h"

namespace shardscope {

/// The forward or backward ops of one micro-batch, or the update.
struct SchedulePart {
    /// Forward, Backward or Optimize.
    OpRole role = OpRole::Forward;
    int microBatch = 0;
    /// Which of the rank's chunks of the model, under an interleaved schedule; else -1.
    int chunk = -1;

    /// "F0", "B1", "O"; "F2.1" is micro-batch 2 in chunk 1.
    std::string text() const;
};

/// What stage `stage` of `stages` does in one step. Stage 0 of 2 with 4 micro-batches under 1F1B runs
/// F0 F1 B0 F2 B1 F3 B2 B3 O. With virtual stages, the micro-batches must be a multiple of the stages.
std::vector<SchedulePart> scheduleOf(const Pipeline& pipeline, int stage, int stages);

int stageCount(std::span<const RankSpec> ranks);

} // namespace shardscope
