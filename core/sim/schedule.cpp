#include "sim/schedule.h"

#include <algorithm>

namespace shardscope {
namespace {

/// Interleaved 1F1B (Narayanan et al., 2021). Micro-batches go in rounds of one for each stage, and a round passes
/// through all of the rank's chunks before the next begins.
std::vector<SchedulePart> interleaved(const Pipeline& pipeline, int stage, int stages) {
    const int chunks = pipeline.virtualStages;
    const int count = pipeline.microBatches * chunks;
    const auto nth = [&](OpRole role, int n) {
        const int chunk = n / stages % chunks;
        return SchedulePart{role, n / (stages * chunks) * stages + n % stages,
                            role == OpRole::Forward ? chunk : chunks - 1 - chunk};
    };
    const int warmUp = std::min(count, 2 * (stages - stage - 1) + (chunks - 1) * stages + 1);
    std::vector<SchedulePart> parts;
    for (int forward = 0; forward < warmUp; ++forward)
        parts.push_back(nth(OpRole::Forward, forward));
    for (int backward = 0; backward < count; ++backward) {
        parts.push_back(nth(OpRole::Backward, backward));
        if (warmUp + backward < count)
            parts.push_back(nth(OpRole::Forward, warmUp + backward));
    }
    parts.push_back({OpRole::Optimize, pipeline.microBatches - 1});
    return parts;
}

} // namespace

std::string SchedulePart::text() const {
    if (role == OpRole::Optimize)
        return "O";
    return fmt::format("{}{}{}", role == OpRole::Forward ? 'F' : 'B', microBatch,
                       chunk < 0 ? "" : fmt::format(".{}", chunk));
}

std::vector<SchedulePart> scheduleOf(const Pipeline& pipeline, int stage, int stages) {
    if (pipeline.virtualStages > 1)
        return interleaved(pipeline, stage, stages);
    const int count = pipeline.microBatches;
    const int warmUp = pipeline.schedule == Schedule::FThenB ? count : std::clamp(stages - stage, 1, count);
    std::vector<SchedulePart> parts;
    for (int forward = 0; forward < warmUp; ++forward)
        parts.push_back({OpRole::Forward, forward});
    for (int backward = 0; backward < count; ++backward) {
        parts.push_back({OpRole::Backward, backward});
        if (warmUp + backward < count)
            parts.push_back({OpRole::Forward, warmUp + backward});
    }
    parts.push_back({OpRole::Optimize, count - 1});
    return parts;
}

int stageCount(std::span<const RankSpec> ranks) {
    int count = 1;
    for (const RankSpec& rank : ranks)
        count = std::max(count, rank.stage + 1);
    return count;
}

} // namespace shardscope
