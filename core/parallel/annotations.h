#pragma once

// What the user said about a one-device program, in a scenario's own terms so that the window can edit it.

#include "sharding/layout.h"

#include <map>

namespace shardscope {

/// A mesh axis's name for each tensor axis, or nothing where that axis is whole.
using ShardSpec = std::vector<std::optional<std::string>>;

struct ShardAnnotation {
    std::string variable;
    std::string mesh;
    ShardSpec spec;
    /// Mesh axes along which the ranks hold terms: `partial: {mp: sum}`. `mean_over: [dp]` reads as avg.
    std::map<std::string, ReduceOp> partial;
    Location where;
};

/// Ops pinned to a mesh, as `shard_op` does.
struct PlaceAnnotation {
    int block = 0;
    std::vector<int> ops;
    std::string mesh;
    /// How these ops must see these operands.
    std::map<std::string, ShardSpec> specs;
    Location where;
};

struct RecomputeSegment {
    int block = 0;
    std::vector<int> ops;
    Location where;
};

struct Annotations {
    /// In the order written, which also orders the pipeline's stages.
    std::vector<NamedMesh> meshes;
    std::vector<ShardAnnotation> shards;
    std::vector<PlaceAnnotation> places;
    std::vector<RecomputeSegment> recompute;
    /// Or: the variables to keep, with all between them recomputed.
    std::vector<std::string> checkpoints;

    /// Null if there is none.
    const ProcessMesh* mesh(std::string_view name) const;
    /// Fails with a sentence that names tensor, axis and rule: an unknown mesh or axis, or an axis used twice.
    Result<Layout> layoutOf(const ShardAnnotation& shard) const;
};

} // namespace shardscope
