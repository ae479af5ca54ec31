#pragma once

// The order in which a pipeline stage runs the pieces of its units.

#include "models/unit.h"

namespace shardscope::models {

struct Item {
    enum class Kind : std::uint8_t { Piece, Receive, Send, ReduceBucket, ClearBucket };

    Kind kind = Kind::Piece;
    /// A unit: 0 is the input unit, then come the layers, then the head. A send or receive names the unit whose
    /// output, or its gradient, travels. A bucket goes by its index in the stage.
    int index = 0;
    Piece piece = Piece::Forward;
};

/// Gradients in one buffer, which one call reduces.
struct Bucket {
    std::vector<int> units;
    Bytes bytes = 0;
};

/// A run of consecutive units. Chunk `c` of stage `s` is the model's chunk `c * pp + s`.
struct Chunk {
    int first = 0;
    int last = 0;
    std::vector<Item> forward;
    std::vector<Item> backward;
};

struct StageOutline {
    std::vector<Chunk> chunks;
    std::vector<Item> update;
    std::vector<Bucket> buckets;
};

int stageOfUnit(const ModelSpec& model, const ParallelLayout& layout, int unit);

/// `bucketedBytes` is that of each of the `Units`.
StageOutline outlineStage(const ModelSpec& model, const ParallelLayout& layout,
                          const std::array<Bytes, 3>& bucketedBytes, int stage);

/// The ranks of one of a rank's rings.
std::vector<Rank> ringMembers(const ParallelLayout& layout, Ring ring, Rank rank);

} // namespace shardscope::models
