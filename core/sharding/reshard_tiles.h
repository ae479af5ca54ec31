#pragma once

// A plan executed on boxes of elements: where each part of the tensor really goes, whatever the planner meant.

#include "sharding/reshard_schedule.h"

#include <memory>

namespace shardscope {

/// A box of a buffer whose elements came from one place.
struct Tile {
    /// Counted from the buffer's corner.
    Region at;
    /// Where the box's corner lies in the whole tensor.
    Shape origin;
    /// The first rank of the source mesh that held it (of a reduction, its first term); -1 for a filled box.
    Rank owner = -1;
    /// How many of a Partial's terms are reduced in it.
    int terms = 1;
    /// Stands for the values. Each term of the source has a number of its own, and reductions work on these numbers,
    /// so a term that is lost or counted twice shows. NaN once different elements have been reduced together.
    double weight = 0;

    /// In the whole tensor's coordinates.
    Region region() const;
};

struct Tiling {
    Shape shape;
    std::vector<Tile> tiles;
};

/// Ranks that gather the same data share one.
using TilingPtr = std::shared_ptr<const Tiling>;

struct ReshardTrace {
    ReshardSchedule schedule;
    /// By rank and buffer; null for a buffer that is never made.
    std::map<Rank, std::vector<TilingPtr>> buffers;
    Delivery delivery;
};

ReshardTrace traceReshard(const ReshardPlan& plan);

/// How the move ends, as a sentence: "Hangs: rank 0 sends to itself."
std::string verdictOf(const ReshardPlan& plan, const Delivery& delivery);

} // namespace shardscope
