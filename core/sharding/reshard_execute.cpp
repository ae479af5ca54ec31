// One executor for real tensors and for tiles.

#include "base/random.h"
#include "sharding/reshard_builder.h"
#include "sharding/reshard_tiles.h"
#include "tensor/pieces.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

using Kind = ReshardStep::Kind;

struct RealValues {
    using Value = Tensor;
    DType dtype;

    static const Shape& shape(const Tensor& value) { return value.shape(); }
    static Tensor cut(const Tensor& value, const Region& region) { return slice(value, region); }
    static Tensor join(const std::vector<Tensor>& values, int axis) { return concat(values, axis).value(); }
    static Tensor combine(const std::vector<Tensor>& values, ReduceOp op) { return reduce(values, op); }
    Tensor filled(const Shape& shape, double value) const { return Tensor::filled(dtype, shape, value); }
};

struct TileValues {
    using Value = TilingPtr;

    static const Shape& shape(const TilingPtr& value) { return value->shape; }

    static Tile clipped(const Tile& tile, Region part) {
        Tile result{std::move(part), tile.origin, tile.owner, tile.terms, tile.weight};
        for (std::size_t axis = 0; axis < result.at.size(); ++axis)
            result.origin[axis] += result.at[axis].start - tile.at[axis].start;
        return result;
    }

    static TilingPtr cut(const TilingPtr& value, const Region& region) {
        Tiling result{shapeOf(region), {}};
        for (const Tile& tile : value->tiles) {
            if (auto part = intersect(tile.at, region)) {
                result.tiles.push_back(clipped(tile, std::move(*part)));
                result.tiles.back().at = relativeTo(result.tiles.back().at, region);
            }
        }
        return std::make_shared<Tiling>(std::move(result));
    }

    static TilingPtr join(const std::vector<TilingPtr>& values, int axis) {
        Tiling result{values.front()->shape, {}};
        std::int64_t length = 0;
        for (const TilingPtr& value : values) {
            for (const Tile& tile : value->tiles) {
                Interval& at = result.tiles.emplace_back(tile).at[axis];
                at = {at.start + length, at.end + length};
            }
            length += value->shape[axis];
        }
        result.shape[axis] = length;
        return std::make_shared<Tiling>(std::move(result));
    }

    /// A product is followed as a sum, and max and min as a mean, for which a repeated term does no harm either.
    static TilingPtr combine(const std::vector<TilingPtr>& values, ReduceOp op) {
        Tiling total = *values.front();
        for (std::size_t i = 1; i < values.size(); ++i) {
            std::vector<Tile> sums;
            for (const Tile& a : total.tiles)
                for (const Tile& b : values[i]->tiles)
                    if (const auto part = intersect(a.at, b.at))
                        sums.push_back(add(clipped(a, *part), clipped(b, *part)));
            total.tiles = std::move(sums);
        }
        if (!reshard::neutralTerm(op))
            for (Tile& tile : total.tiles)
                tile.weight /= static_cast<double>(values.size());
        return std::make_shared<Tiling>(std::move(total));
    }

    static Tile add(Tile a, Tile b) {
        if (a.owner < 0 || b.owner < 0)
            return a.owner < 0 ? b : a;
        a.weight = a.origin == b.origin ? a.weight + b.weight : std::nan("");
        a.terms += b.terms;
        return a;
    }

    static TilingPtr filled(const Shape& shape, double) {
        return std::make_shared<Tiling>(Tiling{shape, {{wholeRegion(shape), Shape(shape.size()), -1, 0, 0}}});
    }
};

/// Runs a schedule's events on one kind of value.
template <typename Values>
class Executor {
public:
    using Value = typename Values::Value;

    Executor(const ReshardPlan& plan, Values values) : m_plan(plan), m_values(values) {
        for (const auto& [rank, own] : plan.ranks)
            buffers[rank].resize(own.buffers.size());
    }

    /// The error says what is wrong with the operands.
    Result<void> run(const ReshardEvent& event) {
        const ReshardStep& step = stepAt(m_plan, event.front());
        std::vector<Value> inputs;
        for (const StepRef ref : event)
            for (const BufferId buffer : stepAt(m_plan, ref).inputs)
                inputs.push_back(buffers.at(ref.rank)[buffer]);
        if (!step.group.empty())
            for (const Value& input : inputs)
                if (Values::shape(input) != Values::shape(inputs.front()))
                    return fail("{} gets pieces of different shapes", nameOf(step.kind));

        const std::vector<Value> results = SS_TRY(resultsOf(event.front().rank, step, std::move(inputs)));
        for (std::size_t member = 0; member < event.size(); ++member) {
            const std::vector<BufferId>& outputs = stepAt(m_plan, event[member]).outputs;
            std::vector<Value>& own = buffers.at(event[member].rank);
            for (std::size_t i = 0; i < outputs.size(); ++i)
                own[outputs[i]] = results[step.splitAxis >= 0 ? member : i];
        }
        return {};
    }

    std::map<Rank, std::vector<Value>> buffers;

private:
    /// The outputs that all members get, or one for each member where the step hands out parts.
    Result<std::vector<Value>> resultsOf(Rank rank, const ReshardStep& step, std::vector<Value> inputs) const {
        switch (step.kind) {
        case Kind::Slice: {
            const Shape& shape = Values::shape(inputs[0]);
            for (std::size_t axis = 0; axis < shape.size(); ++axis)
                if (step.cut[axis].start < 0 || step.cut[axis].end > shape[axis])
                    return fail("rank {} cuts {} out of a piece of shape {}", rank, formatRegion(step.cut),
                                formatShape(shape));
            return std::vector{Values::cut(inputs[0], step.cut)};
        }
        case Kind::Concat:
            return std::vector{joined(step, inputs, static_cast<int>(inputs.size() + step.joins.size()) - 1)};
        case Kind::Fill:
            return std::vector{
                m_values.filled(shapeOf(m_plan.ranks.at(rank).buffers[step.outputs[0]]), step.fillValue)};
        case Kind::AllGather:
            return step.joinAxis < 0 ? inputs : std::vector{Values::join(inputs, step.joinAxis)};
        case Kind::AllReduce:
            return std::vector{Values::combine(inputs, step.reduce)};
        case Kind::ReduceScatter:
            return handOut(Values::combine(inputs, step.reduce), step);
        case Kind::AllToAll:
            return handOut(Values::join(inputs, step.joinAxis), step);
        default:
            return inputs;
        }
    }

    /// Paddle 2 joins two parts at a time. Successive joins along one axis are done as one, which keeps the copying
    /// linear in the number of parts.
    static Value joined(const ReshardStep& step, const std::vector<Value>& inputs, int part) {
        const int count = static_cast<int>(inputs.size());
        if (part < count)
            return inputs[part];
        const int axis = step.joins[part - count].axis;
        std::vector<Value> values;
        for (std::vector<int> open = {part}; !open.empty();) {
            const int next = open.back();
            open.pop_back();
            if (next >= count && step.joins[next - count].axis == axis)
                open.insert(open.end(), step.joins[next - count].parts.rbegin(), step.joins[next - count].parts.rend());
            else
                values.push_back(joined(step, inputs, next));
        }
        return Values::join(values, axis);
    }

    static std::vector<Value> handOut(const Value& whole, const ReshardStep& step) {
        std::vector<Value> parts;
        const Region region = wholeRegion(Values::shape(whole));
        for (std::int64_t i = 0; i < std::ssize(step.group); ++i)
            parts.push_back(Values::cut(whole, reshard::partOf(region, step.splitAxis, i, std::ssize(step.group))));
        return parts;
    }

    const ReshardPlan& m_plan;
    Values m_values;
};

/// Reduces `valueOf` over the Partial axes from `axis` on, inner ones first, at the other coordinates of `place`.
TilingPtr reduceTerms(const Layout& layout, Shape place, std::size_t axis,
                      const std::function<TilingPtr(Rank)>& valueOf) {
    while (axis < place.size() && !layout.placements[axis].isPartial())
        ++axis;
    if (axis == place.size())
        return valueOf(layout.mesh.rankAt(place));
    std::vector<TilingPtr> terms;
    for (place[axis] = 0; place[axis] < layout.mesh.shape()[axis]; ++place[axis])
        terms.push_back(reduceTerms(layout, place, axis + 1, valueOf));
    return TileValues::combine(terms, layout.placements[axis].op);
}

TilingPtr sourceTiling(const ReshardPlan& plan, Rank rank) {
    const Layout& layout = plan.request.from;
    const RankReshard& own = plan.ranks.at(rank);
    const Region& region = own.buffers[own.source];
    Shape first = layout.mesh.coordinatesOf(rank);
    RandomKey term(0);
    for (std::size_t axis = 0; axis < first.size(); ++axis) {
        if (layout.placements[axis].isReplicate())
            first[axis] = 0;
        if (layout.placements[axis].isPartial())
            term = term.with(first[axis]);
    }
    Tile tile{wholeRegion(shapeOf(region)), {}, layout.mesh.rankAt(first), 1, 1 + term.uniform(0)};
    for (const Interval& interval : region)
        tile.origin.push_back(interval.start);
    return std::make_shared<Tiling>(Tiling{shapeOf(region), {std::move(tile)}});
}

/// What is wrong with a result that should be `wanted`, with every element of this weight; or nothing.
std::string faultOf(const Tiling& result, const Region& wanted, double weight) {
    for (const Tile& tile : result.tiles) {
        if (elementCount(shapeOf(tile.at)) == 0)
            continue;
        Region expected = tile.at;
        for (std::size_t axis = 0; axis < wanted.size(); ++axis)
            expected[axis] = {tile.at[axis].start + wanted[axis].start, tile.at[axis].end + wanted[axis].start};
        if (tile.owner < 0)
            return fmt::format("ends with only zeros for {}", formatRegion(expected));
        if (tile.region() != expected)
            return fmt::format("ends with {} in place of {}", formatRegion(tile.region()), formatRegion(expected));
        if (!(std::abs(tile.weight - weight) <= 1e-9 * weight))
            return fmt::format("ends with the wrong terms for {}", formatRegion(expected));
    }
    return {};
}

Delivery judge(const ReshardPlan& plan, const std::map<Rank, std::vector<TilingPtr>>& buffers) {
    const ReshardRequest& request = plan.request;
    const auto resultOf = [&](Rank rank) {
        const BufferId result = plan.ranks.at(rank).result;
        return result == kNoBuffer ? nullptr : buffers.at(rank)[result];
    };
    Delivery delivery;
    const auto blame = [&](Rank rank, const std::string& fault) {
        if (delivery.delivers())
            delivery = {Delivery::Outcome::Wrong, fmt::format("rank {} {}", rank, fault), {}};
        delivery.ranks.push_back(rank);
    };
    std::vector<Rank> targets = request.to.mesh.ranks();
    std::ranges::sort(targets);
    for (const Rank rank : targets) {
        const Shape wanted = shapeOf(regionUnder(plan.rule, request.to, request.shape, rank));
        if (!resultOf(rank))
            blame(rank, "is given nothing");
        else if (resultOf(rank)->shape != wanted)
            blame(rank, fmt::format("ends with shape {} in place of {}", formatShape(resultOf(rank)->shape),
                                    formatShape(wanted)));
    }
    if (elementCount(request.shape) == 0 || (!delivery.delivers() && request.to.hasPartial()))
        return delivery;

    const TilingPtr corner = reduceTerms(request.from, Shape(request.from.placements.size()), 0,
                                         [&](Rank rank) { return sourceTiling(plan, rank); });
    const std::vector<Rank> misshapen = delivery.ranks;
    // The ranks that hold terms of one shard are judged together.
    std::map<Shape, std::string> faults;
    for (const Rank rank : targets) {
        if (std::ranges::binary_search(misshapen, rank))
            continue;
        Shape place = request.to.mesh.coordinatesOf(rank);
        for (std::size_t axis = 0; axis < place.size(); ++axis)
            if (request.to.placements[axis].isPartial())
                place[axis] = 0;
        const auto [fault, isNew] = faults.try_emplace(place);
        if (isNew)
            fault->second =
                faultOf(*reduceTerms(request.to, place, 0, resultOf),
                        regionUnder(plan.rule, request.to, request.shape, rank), corner->tiles.at(0).weight);
        if (!fault->second.empty())
            blame(rank, fault->second);
    }
    std::ranges::sort(delivery.ranks);
    if (const auto uneven = unevenSplit(request.to, request.shape);
        uneven && plan.rule == SplitRule::RoundDown && delivery.delivers())
        return {Delivery::Outcome::Wrong,
                fmt::format("positions {} to {} of axis {} are on no rank",
                            uneven->length - uneven->length % uneven->parts, uneven->length - 1, uneven->tensorAxis),
                {}};
    return delivery;
}

std::vector<Rank> sortedRanks(const std::vector<StepRef>& steps) {
    std::vector<Rank> ranks;
    for (const StepRef ref : steps)
        ranks.push_back(ref.rank);
    std::ranges::sort(ranks);
    return ranks;
}

} // namespace

Region Tile::region() const {
    Region whole;
    for (std::size_t axis = 0; axis < at.size(); ++axis)
        whole.push_back({origin[axis], origin[axis] + at[axis].length()});
    return whole;
}

ReshardTrace traceReshard(const ReshardPlan& plan) {
    ReshardTrace trace{scheduleOf(plan), {}, {}};
    Executor executor(plan, TileValues{});
    for (const Rank rank : plan.request.from.mesh.ranks())
        executor.buffers.at(rank)[plan.ranks.at(rank).source] = sourceTiling(plan, rank);
    for (const ReshardEvent& event : trace.schedule.events) {
        if (const auto done = executor.run(event); !done) {
            trace.delivery = {Delivery::Outcome::Fails, done.error().message, sortedRanks(event)};
            break;
        }
    }
    trace.buffers = std::move(executor.buffers);
    if (!trace.schedule.stuck.empty())
        trace.delivery = {Delivery::Outcome::Hangs, trace.schedule.why, sortedRanks(trace.schedule.stuck)};
    else if (trace.delivery.delivers())
        trace.delivery = judge(plan, trace.buffers);
    return trace;
}

std::string verdictOf(const ReshardPlan& plan, const Delivery& delivery) {
    if (plan.substituted)
        return plan.refused ? "Paddle cannot make this move. These are the cheapest plan's steps, which deliver."
                            : "Delivers, with the cheapest plan's steps in place of Paddle's.";
    switch (delivery.outcome) {
    case Delivery::Outcome::Hangs:
        return fmt::format("Hangs: {}.", delivery.why);
    case Delivery::Outcome::Fails:
        return fmt::format("Fails: {}.", delivery.why);
    case Delivery::Outcome::Wrong:
        return fmt::format("Wrong: {}.", delivery.why);
    default:
        return firstError(plan.findings) ? "These steps deliver, but the ops that Paddle makes of them do not."
                                         : "Delivers: every target rank ends with its shard.";
    }
}

Delivery checkDelivery(const ReshardPlan& plan) {
    return traceReshard(plan).delivery;
}

Result<std::map<Rank, Tensor>> executeReshard(const ReshardPlan& plan, const std::map<Rank, Tensor>& pieces) {
    const ReshardSchedule schedule = scheduleOf(plan);
    if (!schedule.stuck.empty())
        return fail("the move hangs: {}", schedule.why);
    Executor executor(plan, RealValues{plan.request.dtype});
    for (const Rank rank : plan.request.from.mesh.ranks()) {
        const RankReshard& own = plan.ranks.at(rank);
        const Tensor expected = Tensor::shapeOnly(plan.request.dtype, shapeOf(own.buffers[own.source]));
        const auto piece = pieces.find(rank);
        if (piece == pieces.end() || !piece->second.sized() || piece->second.shape() != expected.shape() ||
            piece->second.dtype() != expected.dtype())
            return fail("rank {} must start with a piece that is {}", rank, describe(expected));
        executor.buffers.at(rank)[own.source] = piece->second;
    }
    for (const ReshardEvent& event : schedule.events)
        SS_TRY(executor.run(event));
    std::map<Rank, Tensor> results;
    for (const auto& [rank, own] : plan.ranks)
        if (own.result != kNoBuffer)
            results[rank] = executor.buffers.at(rank)[own.result];
    return results;
}

} // namespace shardscope
