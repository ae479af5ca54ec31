#include "sim/schedule.h"

#include <algorithm>

namespace shardscope {

std::string SchedulePart::text() const {
    return role == OpRole::Optimize ? "O" : fmt::format("{}{}", role == OpRole::Forward ? 'F' : 'B', microBatch);
}

std::vector<SchedulePart> scheduleOf(const Pipeline& pipeline, int stage, int stages) {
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
