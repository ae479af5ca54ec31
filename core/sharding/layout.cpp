#include "sharding/layout.h"

#include "sharding/mesh_algebra.h"
#include "tensor/pieces.h"

#include <algorithm>

namespace shardscope {
namespace {

using PieceOf = std::function<std::optional<Tensor>(Rank)>;

/// Puts together the ranks whose coordinates before `axis` are as given.
Result<Tensor> assembleFrom(const Layout& layout, const PieceOf& pieceOf, Shape& coordinates, std::size_t axis) {
    if (axis == coordinates.size()) {
        const Rank rank = layout.mesh.rankAt(coordinates);
        if (auto piece = pieceOf(rank))
            return std::move(*piece);
        return fail("rank {} does not have its piece", rank);
    }
    const Placement& placement = layout.placements[axis];
    std::vector<Tensor> parts;
    for (std::int64_t i = 0; i < (placement.isReplicate() ? 1 : layout.mesh.shape()[axis]); ++i) {
        coordinates[axis] = i;
        parts.push_back(SS_TRY(assembleFrom(layout, pieceOf, coordinates, axis + 1)));
    }
    if (parts.size() == 1)
        return parts.front();
    if (placement.isShard())
        return concat(parts, placement.axis);
    for (const Tensor& part : parts)
        if (part.count() != parts.front().count() || part.dtype() != parts.front().dtype())
            return fail("{} and {} cannot be terms of one value", describe(parts.front()), describe(part));
    return reduce(parts, placement.op);
}

} // namespace

std::string Placement::text() const {
    if (isShard())
        return fmt::format("S{}", axis);
    if (isPartial())
        return op == ReduceOp::Sum ? "P" : fmt::format("P({})", nameOf(op));
    return "R";
}

Layout Layout::replicated(ProcessMesh mesh) {
    std::vector<Placement> placements(mesh.axisCount());
    return {std::move(mesh), std::move(placements)};
}

Layout Layout::fromMapping(ProcessMesh mesh, const DimsMapping& mapping) {
    Layout layout = replicated(std::move(mesh));
    for (int axis = 0; axis < std::ssize(mapping); ++axis)
        if (mapping[axis] >= 0)
            layout.placements.at(mapping[axis]) = Placement::shard(axis);
    return layout;
}

DimsMapping Layout::mapping(std::size_t tensorAxes) const {
    DimsMapping mapping(tensorAxes, -1);
    for (int meshAxis = static_cast<int>(placements.size()); meshAxis-- > 0;)
        if (placements[meshAxis].isShard() && placements[meshAxis].axis < std::ssize(mapping))
            mapping[placements[meshAxis].axis] = meshAxis;
    return mapping;
}

bool Layout::isReplicated() const {
    return std::ranges::all_of(placements, &Placement::isReplicate);
}

bool Layout::hasPartial() const {
    return std::ranges::any_of(placements, &Placement::isPartial);
}

Region Layout::regionOf(const Shape& whole, Rank rank) const {
    Region region = wholeRegion(whole);
    const Shape coordinates = mesh.coordinatesOf(rank);
    for (std::size_t meshAxis = 0; meshAxis < placements.size(); ++meshAxis) {
        const Placement& placement = placements[meshAxis];
        if (!placement.isShard() || placement.axis >= std::ssize(whole) || whole[placement.axis] < 0)
            continue;
        Interval& interval = region[placement.axis];
        const std::int64_t parts = mesh.shape()[meshAxis];
        const std::int64_t length = (interval.length() + parts - 1) / parts;
        const std::int64_t start = std::min(interval.start + coordinates[meshAxis] * length, interval.end);
        interval = {start, std::min(start + length, interval.end)};
    }
    return region;
}

Shape Layout::wholeShape(const Shape& local) const {
    Shape whole = local;
    for (std::size_t meshAxis = 0; meshAxis < placements.size(); ++meshAxis) {
        const Placement& placement = placements[meshAxis];
        if (placement.isShard() && placement.axis < std::ssize(whole) && whole[placement.axis] >= 0)
            whole[placement.axis] *= mesh.shape()[meshAxis];
    }
    return whole;
}

std::string Layout::placementsText() const {
    std::string out;
    for (const Placement& placement : placements)
        out.append(out.empty() ? "" : ",").append(placement.text());
    return out;
}

std::string Layout::text() const {
    return placementsText() + " on " + compactText(mesh);
}

Tensor distribute(const Tensor& whole, const Layout& layout, Rank rank) {
    if (!whole.hasAxes())
        return whole;
    Tensor piece = slice(whole, layout.regionOf(whole.shape(), rank));
    const Shape coordinates = layout.mesh.coordinatesOf(rank);
    for (std::size_t axis = 0; axis < coordinates.size() && piece.known(); ++axis) {
        const Placement& placement = layout.placements[axis];
        const bool hasNeutralTerm = placement.op == ReduceOp::Sum || placement.op == ReduceOp::Prod;
        if (placement.isPartial() && hasNeutralTerm && coordinates[axis] != 0)
            return Tensor::filled(piece.dtype(), piece.shape(), placement.op == ReduceOp::Sum ? 0 : 1);
    }
    return piece;
}

Result<Tensor> assemble(const Layout& layout, const PieceOf& pieceOf) {
    Shape coordinates(layout.placements.size(), 0);
    return assembleFrom(layout, pieceOf, coordinates, 0);
}

} // namespace shardscope
