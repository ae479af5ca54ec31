#pragma once

// Which ranks are alike, so that a view can fold them and leave the odd one standing.

#include "recording/recording.h"

#include <span>

namespace shardscope {

/// One process over the whole recording.
struct ProcessTotals {
    Nanos compute = 0;
    /// In calls, before their last member came; and blocked on anything that is not a call.
    Nanos wait = 0;
    /// What it put into calls and messages. Unknown if it communicated and no size is known.
    Bytes sent = 0;
    /// For each counter, the index of its highest value.
    std::vector<std::size_t> counterPeaks;

    void addSent(Bytes bytes) { sent = bytes >= 0 ? std::max<Bytes>(sent, 0) + bytes : sent > 0 ? sent : bytes; }
};

/// How a process differs from its peers, which are the others of its pipeline stage.
struct Oddness {
    enum class Kind : std::uint8_t { None, Differs, WaitsMore, WaitsLess, ComputesLess, ComputesMore, NoData, Culprit };

    Kind kind = Kind::None;
    /// The difference from the peers' median, as a fraction of the recording.
    double size = 0;

    bool odd() const { return kind != Kind::None; }
    auto operator<=>(const Oddness&) const = default;
};

/// "culprit", "computes more"; "" for a process that is not odd.
std::string_view nameOf(Oddness::Kind kind);
/// "computes more than its peers, by 31% of the run", for an oddness that has a size.
std::string describe(const Oddness& oddness);

/// By process. Culprits are odd, and so are ranks that left no data, unless most did. So is one whose compute or wait
/// lies far outside its peers' spread, unless a quarter of them do: then there are two kinds of rank, and none is odd.
std::vector<Oddness> oddnessOf(const Recording& recording, std::span<const ProcessTotals> totals);

/// Equal numbers for processes that are alike: of one stage, not odd, and ended in the same way in the same op.
std::vector<int> likenessOf(const Recording& recording, std::span<const Oddness> oddness);

/// Indices along one axis, in order.
using AxisIndices = std::vector<std::int64_t>;

/// For each axis of a row-major array, its indices in sets whose slices are equal, in order of their first. An array
/// of 4 x 3 zeros with a one at (1, 2) gives {0, 2, 3} {1} and {0, 1} {2}.
std::vector<std::vector<AxisIndices>> foldAxes(const Shape& shape, std::span<const int> values);

} // namespace shardscope
