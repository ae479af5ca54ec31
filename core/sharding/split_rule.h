#pragma once

#include "sharding/layout.h"

namespace shardscope {

/// How a length is cut when the ranks do not divide it.
enum class SplitRule : std::uint8_t {
    /// Paddle 3, and `Layout::regionOf`: 10 over 4 gives 3, 3, 3 and 1.
    RoundUp,
    /// Paddle 2's static graph: 10 over 4 gives 2 each, and the last 2 elements are on no rank.
    RoundDown,
};

Region regionUnder(SplitRule rule, const Layout& layout, const Shape& whole, Rank rank);

/// A tensor axis that its mesh axis does not divide.
struct UnevenSplit {
    int tensorAxis = 0;
    int meshAxis = 0;
    std::int64_t length = 0;
    std::int64_t parts = 0;

    /// "axis 0 has length 7, which the 2 ranks of mesh axis 'mp' do not divide".
    std::string text(const ProcessMesh& mesh) const;
};

/// The first one, if any.
std::optional<UnevenSplit> unevenSplit(const Layout& layout, const Shape& whole);

} // namespace shardscope
