// Our own planner. It reduces the Partial axes that must go, and leaves the rest to `meetDemands`.

#include "sharding/reshard_exchange.h"

#include <algorithm>

namespace shardscope::reshard {
namespace {

using Kind = ReshardStep::Kind;

/// A Partial axis whose terms stay apart, and the target's axis that takes them.
struct KeptAxis {
    int from = 0;
    int to = 0;
};

std::vector<KeptAxis> keptAxes(const Layout& from, const Layout& to) {
    // Reductions may change their order only if they are the same, or all linear.
    std::vector<ReduceOp> ops;
    for (const Layout* layout : {&from, &to})
        for (const Placement& placement : layout->placements)
            if (placement.isPartial())
                ops.push_back(placement.op == ReduceOp::Avg ? ReduceOp::Sum : placement.op);
    std::vector<KeptAxis> kept;
    if (ops.empty() || std::ranges::count(ops, ops.front()) != std::ssize(ops))
        return kept;
    for (const bool sameIndex : {true, false}) {
        for (int a = 0; a < from.mesh.axisCount(); ++a) {
            for (int b = 0; b < to.mesh.axisCount(); ++b) {
                const Placement& placement = from.placements[a];
                const std::int64_t spare = to.mesh.shape()[b] - from.mesh.shape()[a];
                if ((a == b) == sameIndex && placement.isPartial() && placement == to.placements[b] &&
                    (spare == 0 || (spare > 0 && neutralTerm(placement.op))) &&
                    std::ranges::none_of(kept, [&](KeptAxis axis) { return axis.from == a || axis.to == b; }))
                    kept.push_back({a, b});
            }
        }
    }
    return kept;
}

/// For each axis of the source mesh, the tensor axis along which its ranks share out the reduction, or -1. Along a
/// replicated mesh axis that means a slice beforehand, and along a Partial one a reduce_scatter for an all_reduce.
using Sharing = std::vector<int>;

class Attempt {
public:
    Attempt(const ReshardRequest& request, const std::vector<KeptAxis>& kept)
        : m_request(request), m_kept(kept), m_builder(request, SplitRule::RoundUp) {
        for (const Rank rank : request.from.mesh.ranks())
            m_held[rank] = m_builder.sourceOf(rank);
    }

    ReshardPlan run(const Sharing& sharing) {
        const std::vector<Placement>& placements = m_request.from.placements;
        m_builder.beginPhase("slice");
        for (int meshAxis = 0; meshAxis < std::ssize(placements); ++meshAxis)
            if (placements[meshAxis].isReplicate() && sharing[meshAxis] >= 0)
                sliceAlong(meshAxis, sharing[meshAxis]);
        // Inner axes come first, as in `assemble`. If the order is free, a scatter first shrinks the other reductions.
        std::vector<int> reduced;
        for (int meshAxis = static_cast<int>(placements.size()); meshAxis-- > 0;)
            if (placements[meshAxis].isPartial() && std::ranges::count(m_kept, meshAxis, &KeptAxis::from) == 0)
                reduced.push_back(meshAxis);
        if (std::ranges::all_of(reduced, [&](int axis) { return placements[axis] == placements[reduced[0]]; }))
            std::ranges::sort(reduced, {}, [&](int axis) { return std::pair(sharing[axis] < 0, axis); });
        for (const int meshAxis : reduced)
            reduceAlong(meshAxis, sharing[meshAxis]);
        deliver();
        return m_builder.take();
    }

private:
    Region heldBy(Rank rank) const { return m_builder.regionOf(rank, m_held.at(rank)); }

    void sliceAlong(int meshAxis, int axis) {
        const ProcessMesh& mesh = m_request.from.mesh;
        for (const Rank rank : mesh.ranks()) {
            Region region = heldBy(rank);
            const std::int64_t length = (region[axis].length() + mesh.shape()[meshAxis] - 1) / mesh.shape()[meshAxis];
            const std::int64_t start =
                std::min(region[axis].start + mesh.coordinatesOf(rank)[meshAxis] * length, region[axis].end);
            region[axis] = {start, std::min(start + length, region[axis].end)};
            m_held[rank] = m_builder.narrow(rank, m_held.at(rank), region, "each replica reduces only a part");
        }
    }

    void reduceAlong(int meshAxis, int axis) {
        const ProcessMesh& mesh = m_request.from.mesh;
        const std::int64_t count = mesh.shape()[meshAxis];
        if (count == 1)
            return;
        const bool scatters = axis >= 0 && std::ranges::all_of(mesh.ranks(), [&](Rank rank) {
                                  return heldBy(rank)[axis].length() % count == 0;
                              });
        ReshardStep step{.kind = scatters ? Kind::ReduceScatter : Kind::AllReduce,
                         .splitAxis = scatters ? axis : -1,
                         .reduce = m_request.from.placements[meshAxis].op,
                         .reason =
                             fmt::format("the ranks along {} hold terms of the value", mesh.axisNames()[meshAxis])};
        m_builder.beginPhase(fmt::format("{} along {}", nameOf(step.kind), mesh.axisNames()[meshAxis]));
        for (const std::vector<Rank>& line : linesAlong(mesh, meshAxis)) {
            step.group = line;
            std::ranges::sort(step.group);
            const Region region = heldBy(line.front());
            for (std::int64_t i = 0; i < count; ++i) {
                const Rank rank = step.group[i];
                const Region part = scatters ? partOf(region, axis, i, count) : region;
                if (elementCount(shapeOf(region)) > 0)
                    m_held[rank] = m_builder.call(rank, step, m_held.at(rank), {part})[0];
            }
        }
    }

    void deliver() {
        const Layout& to = m_request.to;
        std::map<Shape, Market> markets;
        for (const Rank rank : m_request.from.mesh.ranks()) {
            Shape term;
            for (const KeptAxis axis : m_kept)
                term.push_back(m_request.from.mesh.coordinatesOf(rank)[axis.from]);
            markets[term].holdings.push_back({rank, m_held.at(rank)});
        }

        // Along a new Partial axis one rank keeps each piece; where there is no neutral term, all do.
        std::vector<int> newAxes;
        double neutral = 0;
        for (int axis = 0; axis < to.mesh.axisCount(); ++axis) {
            if (const auto term = neutralTerm(to.placements[axis].op); term && to.placements[axis].isPartial()) {
                neutral = *term;
                if (std::ranges::count(m_kept, axis, &KeptAxis::to) == 0)
                    newAxes.push_back(axis);
            }
        }
        std::map<Shape, std::size_t> demandAt;
        std::vector<Rank> idle;
        for (const Rank rank : to.mesh.ranks()) {
            Shape place = to.mesh.coordinatesOf(rank);
            Shape term;
            for (const KeptAxis axis : m_kept)
                term.push_back(place[axis.to]);
            Region region = m_builder.targetRegion(rank);
            const auto market = markets.find(term);
            if (market == markets.end() || elementCount(shapeOf(region)) == 0) {
                idle.push_back(rank);
                continue;
            }
            for (const int axis : newAxes)
                place[axis] = 0;
            std::vector<Demand>& demands = market->second.demands;
            const auto [entry, isNew] = demandAt.emplace(place, demands.size());
            if (isNew)
                demands.push_back({{}, std::move(region), neutral});
            demands[entry->second].ranks.push_back(rank);
        }

        std::vector<Market> list;
        for (auto& entry : markets)
            if (!entry.second.demands.empty())
                list.push_back(std::move(entry.second));
        meetDemands(m_builder, list);
        const std::vector<std::string>& phases = m_builder.plan().phases;
        m_builder.beginPhase(phases.empty() ? "fill" : phases.back(), true);
        for (const Rank rank : idle)
            m_builder.setResult(rank, m_builder.fill(rank, m_builder.targetRegion(rank), neutral,
                                                     "nothing of the tensor falls to this rank"));
    }

    const ReshardRequest& m_request;
    const std::vector<KeptAxis>& m_kept;
    Builder m_builder;
    std::map<Rank, BufferId> m_held;
};

/// The ways of sharing out a reduction that are worth pricing, plainest first: not at all, as the target splits, and
/// along each tensor axis.
std::vector<Sharing> sharings(const ReshardRequest& request) {
    const std::vector<Placement>& from = request.from.placements;
    const std::vector<Placement>& to = request.to.placements;
    std::vector<Sharing> all = {Sharing(from.size(), -1)};
    for (int fallback = -1; fallback < std::ssize(request.shape); ++fallback) {
        for (const bool replicasShare : {false, true}) {
            Sharing sharing(from.size(), -1);
            for (std::size_t axis = 0; axis < from.size(); ++axis) {
                if (from[axis].isShard())
                    continue;
                if (axis < to.size() && to[axis].isShard())
                    sharing[axis] = to[axis].axis;
                else if (from[axis].isPartial() || replicasShare)
                    sharing[axis] = fallback;
            }
            if (std::ranges::count(all, sharing) == 0)
                all.push_back(std::move(sharing));
        }
    }
    return all;
}

} // namespace

ReshardPlan planCheapest(const ReshardRequest& request) {
    if (request.from == request.to) {
        Builder builder(request, SplitRule::RoundUp);
        for (const Rank rank : request.to.mesh.ranks())
            builder.setResult(rank, builder.sourceOf(rank));
        return builder.take();
    }
    const std::vector<KeptAxis> kept = keptAxes(request.from, request.to);
    const std::vector<Sharing> candidates = sharings(request);
    ReshardPlan best = Attempt(request, kept).run(candidates.front());
    if (std::ranges::count_if(request.from.placements, &Placement::isPartial) == std::ssize(kept))
        return best;
    Bytes least = totalReceivedBytes(best);
    for (std::size_t i = 1; i < candidates.size(); ++i) {
        ReshardPlan plan = Attempt(request, kept).run(candidates[i]);
        if (const Bytes bytes = totalReceivedBytes(plan); bytes < least) {
            least = bytes;
            best = std::move(plan);
        }
    }
    return best;
}

} // namespace shardscope::reshard
