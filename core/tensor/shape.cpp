#include "tensor/shape.h"

#include <fmt/core.h>

#include <algorithm>

namespace shardscope {

std::int64_t elementCount(const Shape& shape) {
    constexpr std::int64_t kMost = std::int64_t{1} << 58;
    std::int64_t count = 1;
    for (const std::int64_t length : shape)
        if (length < 0 || __builtin_mul_overflow(count, length, &count) || count > kMost)
            return -1;
    return count;
}

Shape stridesOf(const Shape& shape) {
    Shape strides(shape.size(), 1);
    for (std::size_t axis = shape.size(); axis-- > 1;)
        strides[axis - 1] = strides[axis] * shape[axis];
    return strides;
}

std::string formatShape(const Shape& shape) {
    std::string out = "[";
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
        out.append(axis == 0 ? "" : ", ").append(shape[axis] < 0 ? "?" : std::to_string(shape[axis]));
    return out + "]";
}

Region wholeRegion(const Shape& shape) {
    Region region;
    region.reserve(shape.size());
    for (const std::int64_t length : shape)
        region.push_back({0, length});
    return region;
}

Shape shapeOf(const Region& region) {
    Shape shape;
    shape.reserve(region.size());
    for (const Interval& interval : region)
        shape.push_back(interval.length());
    return shape;
}

std::optional<Region> intersect(const Region& a, const Region& b) {
    if (a.size() != b.size())
        return std::nullopt;
    for (std::size_t axis = 0; axis < a.size(); ++axis)
        if (std::max(a[axis].start, b[axis].start) >= std::min(a[axis].end, b[axis].end))
            return std::nullopt;
    Region both(a.size());
    for (std::size_t axis = 0; axis < a.size(); ++axis)
        both[axis] = {std::max(a[axis].start, b[axis].start), std::min(a[axis].end, b[axis].end)};
    return both;
}

Region relativeTo(const Region& region, const Region& frame) {
    Region moved = region;
    for (std::size_t axis = 0; axis < moved.size(); ++axis)
        moved[axis] = {region[axis].start - frame[axis].start, region[axis].end - frame[axis].start};
    return moved;
}

std::string formatRegion(const Region& region) {
    std::string out = "[";
    for (std::size_t axis = 0; axis < region.size(); ++axis)
        out += fmt::format("{}{}:{}", axis == 0 ? "" : ", ", region[axis].start, region[axis].end);
    return out + "]";
}

} // namespace shardscope
