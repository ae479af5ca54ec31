#pragma once

#include "base/communication.h"
#include "sharding/mesh.h"
#include "tensor/tensor.h"

#include <functional>
#include <map>

namespace shardscope {

/// What one mesh axis does to a tensor.
struct Placement {
    enum class Kind : std::uint8_t { Replicate, Shard, Partial };

    Kind kind = Kind::Replicate;
    /// For Shard: the tensor axis that is split.
    int axis = -1;
    /// For Partial: how the ranks' terms make the value.
    ReduceOp op = ReduceOp::Sum;

    static Placement replicate() { return {}; }
    static Placement shard(int axis) { return {Kind::Shard, axis}; }
    static Placement partial(ReduceOp op = ReduceOp::Sum) { return {Kind::Partial, -1, op}; }

    bool isReplicate() const { return kind == Kind::Replicate; }
    bool isShard() const { return kind == Kind::Shard; }
    bool isPartial() const { return kind == Kind::Partial; }
    /// "R", "S1", "P" or "P(avg)": the one text form, in messages, options and pictures.
    std::string text() const;
    bool operator==(const Placement&) const = default;
};

/// For each tensor axis, the mesh axis that splits it, or -1.
using DimsMapping = std::vector<int>;

/// Where a tensor lives: a mesh, and a placement for each of its axes.
struct Layout {
    ProcessMesh mesh;
    std::vector<Placement> placements;

    static Layout replicated(ProcessMesh mesh);
    /// Each entry must be -1 or an axis of `mesh`.
    static Layout fromMapping(ProcessMesh mesh, const DimsMapping& mapping);

    /// If several mesh axes split one tensor axis, this gives the first.
    DimsMapping mapping(std::size_t tensorAxes) const;
    bool isReplicated() const;
    bool hasPartial() const;

    /// What a member holds of a tensor of `whole` shape. Pieces have length ceil(L / n) and the last ones are cut
    /// short: 5 over 4 ranks gives 2, 2, 1 and 0. Mesh axes on the same tensor axis cut it in turn.
    Region regionOf(const Shape& whole, Rank rank) const;
    /// The whole shape, if every rank holds an equal piece of shape `local`.
    Shape wholeShape(const Shape& local) const;

    /// "S0,R".
    std::string placementsText() const;
    /// "S0,R on [[0,1],[2,3]]".
    std::string text() const;
    bool operator==(const Layout&) const = default;
};

using NamedLayouts = std::map<std::string, Layout, std::less<>>;

/// A member's piece of `whole`. Along an axis that is Partial by sum, coordinate 0 has the value and the others zeros.
Tensor distribute(const Tensor& whole, const Layout& layout, Rank rank);

/// The whole tensor, from the pieces that `pieceOf` gives. Of replicas it reads the first. Fails if a piece is absent
/// or the pieces do not fit together.
Result<Tensor> assemble(const Layout& layout, const std::function<std::optional<Tensor>(Rank)>& pieceOf);

} // namespace shardscope
