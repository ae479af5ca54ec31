#include "sharding/split_rule.h"

namespace shardscope {

Region regionUnder(SplitRule rule, const Layout& layout, const Shape& whole, Rank rank) {
    if (rule == SplitRule::RoundUp)
        return layout.regionOf(whole, rank);
    Region region = wholeRegion(whole);
    const Shape coordinates = layout.mesh.coordinatesOf(rank);
    for (std::size_t meshAxis = 0; meshAxis < layout.placements.size(); ++meshAxis) {
        if (!layout.placements[meshAxis].isShard())
            continue;
        Interval& interval = region[layout.placements[meshAxis].axis];
        const std::int64_t length = interval.length() / layout.mesh.shape()[meshAxis];
        const std::int64_t start = interval.start + coordinates[meshAxis] * length;
        interval = {start, start + length};
    }
    return region;
}

std::string UnevenSplit::text(const ProcessMesh& mesh) const {
    return fmt::format("axis {} has length {}, which the {} ranks of mesh axis '{}' do not divide", tensorAxis, length,
                       parts, mesh.axisNames()[meshAxis]);
}

std::optional<UnevenSplit> unevenSplit(const Layout& layout, const Shape& whole) {
    Shape left = whole;
    for (int meshAxis = 0; meshAxis < std::ssize(layout.placements); ++meshAxis) {
        const Placement& placement = layout.placements[meshAxis];
        if (!placement.isShard())
            continue;
        const std::int64_t parts = layout.mesh.shape()[meshAxis];
        if (left[placement.axis] % parts != 0)
            return UnevenSplit{placement.axis, meshAxis, left[placement.axis], parts};
        left[placement.axis] /= parts;
    }
    return std::nullopt;
}

} // namespace shardscope
