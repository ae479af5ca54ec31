#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shardscope {

/// The length of each axis; -1 is unknown, and no axes is a scalar.
using Shape = std::vector<std::int64_t>;

/// Half-open: [start, end).
struct Interval {
    std::int64_t start = 0;
    std::int64_t end = 0;

    std::int64_t length() const { return end - start; }
    auto operator<=>(const Interval&) const = default;
};

/// A box of elements: an interval on each axis.
using Region = std::vector<Interval>;

/// -1 if an axis is unknown, or if the count is too large for its bytes to fit in 64 bits.
std::int64_t elementCount(const Shape& shape);
/// Row-major, in elements.
Shape stridesOf(const Shape& shape);
/// "[8, ?, 16]".
std::string formatShape(const Shape& shape);

Region wholeRegion(const Shape& shape);
Shape shapeOf(const Region& region);
/// The elements in both, or nothing if there are none.
std::optional<Region> intersect(const Region& a, const Region& b);
/// `region`, counted from the corner of `frame`.
Region relativeTo(const Region& region, const Region& frame);
/// "[0:4, 8:16]".
std::string formatRegion(const Region& region);

} // namespace shardscope
