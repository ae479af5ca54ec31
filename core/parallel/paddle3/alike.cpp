// Which ranks lower a program to the same ops.

#include "ops/registry.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/rings.h"

#include <algorithm>
#include <bit>

namespace shardscope::pir_plan {
namespace {

using StepKind = ReshardStep::Kind;

class StepsKey {
public:
    StepsKey(Rank rank, Rings& rings, const Context& context) : m_rank(rank), m_rings(rings), m_context(context) {}

    void add(const ReshardPlan& plan) {
        const auto found = plan.ranks.find(m_rank);
        m_key.push_back(found == plan.ranks.end() ? -1 : std::ssize(found->second.steps));
        if (found == plan.ranks.end())
            return;
        const RankReshard& own = found->second;
        m_key.insert(m_key.end(), {own.source, own.result});
        for (const ReshardStep& step : own.steps) {
            addLocalPart(step, own);
            addPartners(step, plan);
        }
    }

    std::vector<std::int64_t> take() { return std::move(m_key); }

private:
    void addList(const auto& list) {
        m_key.push_back(std::ssize(list));
        m_key.insert(m_key.end(), list.begin(), list.end());
    }

    void addLocalPart(const ReshardStep& step, const RankReshard& own) {
        m_key.insert(m_key.end(),
                     {static_cast<int>(step.kind), step.phase, step.joinAxis, step.splitAxis,
                      static_cast<int>(step.reduce), static_cast<int>(step.wire),
                      std::bit_cast<std::int64_t>(step.fillValue), std::ssize(step.joins), std::ssize(step.group)});
        addList(step.inputs);
        addList(step.outputs);
        for (const BufferId output : step.outputs)
            for (const Interval& side : own.buffers[output])
                m_key.push_back(side.length());
        for (const ReshardJoin& join : step.joins) {
            m_key.push_back(join.axis);
            addList(join.parts);
        }
        const bool byLayout = axisOfOwnShard(step, own, m_context).has_value();
        for (const Interval& side : step.cut)
            m_key.push_back(byLayout ? -1 : side.start);
    }

    /// An op names its ring, and at most a place in it.
    void addPartners(const ReshardStep& step, const ReshardPlan& plan) {
        const auto placeOf = [&](Rank rank) { return std::ranges::find(step.group, rank) - step.group.begin(); };
        if (step.kind == StepKind::Send)
            m_key.push_back(m_rings.of({m_rank, step.peer}));
        else if (step.kind == StepKind::Recv)
            m_key.push_back(m_rings.of({step.peer, m_rank}));
        else if (step.kind == StepKind::Barrier)
            m_key.push_back(m_rings.of(ranksOf(plan)));
        else if (step.communication())
            m_key.push_back(m_rings.of(step.group));
        if (step.kind == StepKind::Broadcast)
            m_key.push_back(placeOf(step.peer));
        if (step.kind == StepKind::ReduceScatter && step.reduce != ReduceOp::Sum && step.reduce != ReduceOp::Avg)
            m_key.push_back(placeOf(m_rank));
    }

    Rank m_rank;
    Rings& m_rings;
    const Context& m_context;
    std::vector<std::int64_t> m_key;
};

} // namespace

std::vector<Rank> ranksOf(const ReshardPlan& plan) {
    std::vector<Rank> ranks;
    for (const auto& [rank, steps] : plan.ranks)
        ranks.push_back(rank);
    return ranks;
}

std::optional<int> axisOfShard(const Shape& whole, const Region& piece) {
    std::optional<int> found;
    for (int axis = 0; axis < std::ssize(whole); ++axis) {
        if (piece[axis].length() == whole[axis])
            continue;
        if (found || piece[axis].length() == 0 || whole[axis] % piece[axis].length() != 0)
            return std::nullopt;
        found = axis;
    }
    return found;
}

std::optional<int> axisOfOwnShard(const ReshardStep& step, const RankReshard& own, const Context& context) {
    if (!context.takesShards() || step.kind != StepKind::Slice || &step != &own.steps.back() ||
        step.outputs.front() != own.result)
        return std::nullopt;
    const std::optional<int> axis = axisOfShard(shapeOf(own.buffers[step.inputs.front()]), step.cut);
    return axis && own.buffers[step.inputs.front()][*axis].start == 0 ? axis : std::nullopt;
}

Op takeShard(VarId input, VarId output, const Shape& whole, const Region& piece, int axis) {
    return makeOp(
        Dialect::Desc, "take_shard", {{"x", {input}}}, {{"out", {output}}},
        attributesOf({{"axis", std::int64_t{axis}}, {"parts", whole[axis] / piece[axis].length()}, {"copies", true}}));
}

std::vector<const ReshardPlan*> plansOf(const Program& program, const Moves& moves) {
    std::vector<const ReshardPlan*> plans;
    std::set<const ReshardPlan*> seen;
    forEachOp(program, 0, [&](const Op& op) {
        const ReshardPlan* plan = op.type == kReshard ? moves.plans[*op.attributes.integer("move")].get() : nullptr;
        if (plan != nullptr && seen.insert(plan).second)
            plans.push_back(plan);
    });
    return plans;
}

std::vector<std::int64_t> keyOfSteps(std::span<const ReshardPlan* const> plans, Rank rank, Rings& rings,
                                     const Context& context) {
    StepsKey key(rank, rings, context);
    for (const ReshardPlan* plan : plans)
        key.add(*plan);
    return key.take();
}

} // namespace shardscope::pir_plan
