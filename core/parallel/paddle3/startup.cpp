#include "ops/evaluate.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

/// Keeps the ops that lead to state which the rank holds.
void dropUnneeded(Program& startup, const Program& dense) {
    std::set<VarId> needed;
    for (const Variable& variable : dense.variables())
        if (variable.persistable)
            needed.insert(startup.find(variable.name));
    std::vector<Op> kept;
    std::vector<Op>& ops = startup.blocks[0].ops;
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
        if (std::ranges::none_of(writesOf(startup, *op), [&](VarId id) { return needed.contains(id); }))
            continue;
        for (const std::vector<VarId>& read : {op->allInputs(), capturesOf(startup, *op)})
            needed.insert(read.begin(), read.end());
        kept.push_back(std::move(*op));
    }
    ops.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
}

Op sliceInPlace(VarId id, const Shape& whole, const Region& piece) {
    Shape axes, starts, ends;
    for (std::int64_t axis = 0; axis < std::ssize(piece); ++axis)
        if (piece[axis].length() != whole[axis]) {
            axes.push_back(axis);
            starts.push_back(piece[axis].start);
            ends.push_back(piece[axis].end);
        }
    return pirOp("pd_op.slice", {id}, {id}, attributesOf({{"axes", axes}, {"starts", starts}, {"ends", ends}}));
}

/// For a cast from one piece of state to another, such as a master weight: where the rank's piece of the result lies
/// in its piece of the operand. Nothing for any other op, or if it does not lie within.
std::optional<Region> pieceWithinOperand(const Op& op, const Program& startup, const Program& wholeJob, Rank rank) {
    if (op.dialect != Dialect::Desc || canonicalName(op) != "cast")
        return std::nullopt;
    std::vector<Region> regions;
    for (const VarId id : {firstInput(op), firstOutput(op)}) {
        const VarId state = wholeJob.find(startup.variable(id).name);
        if (state == kNoVar || !wholeJob.variable(state).layout ||
            !wholeJob.variable(state).layout->mesh.contains(rank))
            return std::nullopt;
        regions.push_back(wholeJob.variable(state).layout->regionOf(*wholeJob.variable(state).shape, rank));
    }
    Region within;
    for (std::size_t axis = 0; axis < regions[0].size(); ++axis) {
        const Interval outer = regions[0][axis], inner = regions[1][axis];
        if (inner.start < outer.start || inner.end > outer.end)
            return std::nullopt;
        within.push_back({inner.start - outer.start, inner.end - outer.start});
    }
    return within;
}

} // namespace

Program wholeStartup(const Program* startup) {
    if (startup == nullptr)
        return {};
    Program whole = withoutDistribution(*startup);
    // Paddle fills an optimizer's moments with the local shape in the attribute and the whole one in the type.
    for (Op& op : whole.blocks[0].ops) {
        if (op.type != "pd_op.full" || firstOutput(op) == kNoVar)
            continue;
        if (const auto& shape = whole.variable(firstOutput(op)).shape; shape && elementCount(*shape) >= 0)
            op.attributes.set("shape", *shape);
    }
    return whole;
}

RankStartup startupOfRank(Program startup, const Program& wholeJob, const Program& dense, Rank rank,
                          const Context& context) {
    dropUnneeded(startup, dense);
    std::vector<Op>& ops = startup.blocks[0].ops;
    std::map<VarId, std::vector<std::size_t>> touches;
    std::multimap<std::size_t, Op> cuts;
    bool namesRank = false;
    const auto cutAfter = [&](std::size_t index, VarId id, const Shape& held, const Region& piece) {
        const Variable& whole = wholeJob.variable(wholeJob.find(startup.variable(id).name));
        const std::optional<int> axis = context.takesShards() ? axisOfShard(held, piece) : std::nullopt;
        const bool byLayout = axis && held[*axis] == (*whole.shape)[*axis];
        namesRank |= !byLayout;
        if (byLayout)
            startup.variable(id).layout = whole.layout;
        cuts.emplace(index, serving(ops[index],
                                    byLayout ? takeShard(id, id, held, piece, *axis) : sliceInPlace(id, held, piece),
                                    "This rank keeps only its piece."));
    };
    for (std::size_t index = 0; index < ops.size(); ++index) {
        const Op& op = ops[index];
        if (const std::optional<Region> within = pieceWithinOperand(op, startup, wholeJob, rank)) {
            const Shape& operand = *dense.variable(dense.find(startup.variable(firstInput(op)).name)).shape;
            startup.variable(firstOutput(op)).shape = shapeOf(*within);
            if (shapeOf(*within) != operand)
                cutAfter(index, firstOutput(op), operand, *within);
            continue;
        }
        for (const std::vector<VarId>& side : {op.allInputs(), op.allOutputs()})
            for (const VarId id : side)
                touches[id].push_back(index);
    }
    for (const auto& [id, indices] : touches) {
        Variable& variable = startup.variable(id);
        const VarId own = dense.find(variable.name);
        if (own == kNoVar || !dense.variable(own).persistable || !dense.variable(own).layout)
            continue;
        const std::optional<Shape>& whole = wholeJob.variable(wholeJob.find(variable.name)).shape;
        variable.layout = dense.variable(own).layout;
        variable.shape = dense.variable(own).shape;
        if (whole == variable.shape)
            continue;
        // A source makes just the piece. Anything else is made whole, as on one device, and then cut.
        Op& last = ops[indices.back()];
        const VarId value = isNaming(last) ? firstInput(last) : id;
        Op& maker = ops[touches[value].front()];
        const bool even = variable.layout->wholeShape(*variable.shape) == *whole;
        if (indices.size() == 1 && touches[value].size() <= 2 &&
            (canonicalName(maker) == "full" || (even && canMakePiece(maker)))) {
            setCanonicalAttribute(maker, "shape", *variable.shape);
            maker.reason = "Its shape is that of this rank's piece.";
            startup.variable(value).shape = variable.shape;
            startup.variable(value).layout = variable.layout;
        } else {
            cutAfter(indices.back(), id, *whole, variable.layout->regionOf(*whole, rank));
        }
    }
    std::vector<Op> cut;
    for (std::size_t index = 0; index < ops.size(); ++index) {
        cut.push_back(std::move(ops[index]));
        for (auto [next, end] = cuts.equal_range(index); next != end; ++next)
            cut.push_back(std::move(next->second));
    }
    ops = std::move(cut);
    return {compacted(std::move(startup)), namesRank};
}

} // namespace shardscope::pir_plan
