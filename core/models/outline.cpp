#include "models/outline.h"

#include <utility>

namespace shardscope::models {
namespace {

/// With overlap, a unit's weights are gathered while the unit before it runs.
void addGather(std::vector<Item>& items, Piece gather, int unit, int from, int to, bool overlap) {
    if (!overlap || unit == from)
        items.push_back({Item::Kind::Piece, unit, gather});
    if (overlap && unit != to)
        items.push_back({Item::Kind::Piece, unit + (from < to ? 1 : -1), gather});
}

void outlineForward(Chunk& chunk, int layers, bool overlap) {
    if (chunk.first > 0)
        chunk.forward.push_back({Item::Kind::Receive, chunk.first - 1});
    for (int unit = chunk.first; unit <= chunk.last; ++unit) {
        addGather(chunk.forward, Piece::Gather, unit, chunk.first, chunk.last, overlap);
        chunk.forward.push_back({Item::Kind::Piece, unit, Piece::Forward});
    }
    if (chunk.last <= layers)
        chunk.forward.push_back({Item::Kind::Send, chunk.last});
}

/// The send goes before the last unit's reductions, since another stage waits for it. A unit's scattered gradients are
/// added one unit later, by when they have arrived.
void outlineBackward(Chunk& chunk, const ModelSpec& model, const ParallelLayout& layout,
                     const std::array<Bytes, 3>& bucketedBytes, StageOutline& stage) {
    std::vector<Item>& items = chunk.backward;
    if (chunk.last <= model.layers)
        items.push_back({Item::Kind::Receive, chunk.last});
    Bucket bucket;
    for (int unit = chunk.last; unit >= chunk.first; --unit) {
        addGather(items, Piece::Regather, unit, chunk.last, chunk.first, layout.overlap);
        items.push_back({Item::Kind::Piece, unit, Piece::Backward});
        if (unit == chunk.first && unit > 0)
            items.push_back({Item::Kind::Send, unit - 1});
        items.push_back({Item::Kind::Piece, unit, Piece::Scatter});
        if (unit < chunk.last)
            items.push_back({Item::Kind::Piece, unit + 1, Piece::Accumulate});

        bucket.units.push_back(unit);
        bucket.bytes += bucketedBytes[kindOfUnit(unit, model.layers)];
        if (bucket.bytes < layout.bucketBytes && unit > chunk.first)
            continue;
        const auto index = static_cast<int>(stage.buckets.size());
        if (layout.dp > 1 && bucket.bytes > 0)
            (layout.overlap ? items : stage.update).push_back({Item::Kind::ReduceBucket, index});
        for (const int member : bucket.units)
            stage.update.push_back({Item::Kind::Piece, member, Piece::Update});
        if (microBatchesOf(model, layout) > 1 && bucket.bytes > 0)
            stage.update.push_back({Item::Kind::ClearBucket, index});
        stage.buckets.push_back(std::exchange(bucket, {}));
    }
    items.push_back({Item::Kind::Piece, chunk.first, Piece::Accumulate});
}

/// Layers that do not divide evenly go to the first chunks, since the last one also has the head.
int layersBefore(const ModelSpec& model, const ParallelLayout& layout, int chunk) {
    const int chunks = layout.pp * layout.virtualStages;
    return chunk * (model.layers / chunks) + std::min(chunk, model.layers % chunks);
}

} // namespace

int stageOfUnit(const ModelSpec& model, const ParallelLayout& layout, int unit) {
    int chunk = 0;
    while (layersBefore(model, layout, chunk + 1) < std::min(unit, model.layers))
        ++chunk;
    return chunk % layout.pp;
}

StageOutline outlineStage(const ModelSpec& model, const ParallelLayout& layout,
                          const std::array<Bytes, 3>& bucketedBytes, int stage) {
    const int chunks = layout.pp * layout.virtualStages;
    StageOutline outline{.chunks = std::vector<Chunk>(layout.virtualStages)};
    for (int own = layout.virtualStages - 1; own >= 0; --own) {
        const int index = own * layout.pp + stage;
        Chunk& chunk = outline.chunks[own];
        chunk.first = index == 0 ? 0 : layersBefore(model, layout, index) + 1;
        chunk.last = layersBefore(model, layout, index + 1) + (index == chunks - 1 ? 1 : 0);
        outlineForward(chunk, model.layers, layout.overlap);
        outlineBackward(chunk, model, layout, bucketedBytes, outline);
    }
    return outline;
}

std::vector<Rank> ringMembers(const ParallelLayout& layout, Ring ring, Rank rank) {
    const int stride = ring == kModelRing ? 1 : ring == kDataRing ? layout.mp : layout.mp * layout.dp;
    std::vector<Rank> members(ring == kModelRing ? layout.mp : ring == kDataRing ? layout.dp : layout.pp);
    const auto count = static_cast<int>(members.size());
    for (int i = 0; i < count; ++i)
        members[i] = rank + (i - rank / stride % count) * stride;
    return members;
}

} // namespace shardscope::models
