#include "parallel/paddle2/moves.h"

#include "parallel/paddle2/lengths.h"
#include "parallel/paddle2/op_builder.h"
#include "parallel/paddle2/rules.h"

#include <algorithm>
#include <numeric>

namespace shardscope::paddle2 {
namespace {

/// Planners need every length. An unknown one gets the least that both layouts split evenly.
Shape plannedShape(const Variable& variable, const Layout& from, const Layout& to) {
    Shape shape = variable.shape.value_or(Shape());
    const Shape ones(shape.size(), 1), fromParts = from.wholeShape(ones), toParts = to.wholeShape(ones);
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
        if (shape[axis] < 0)
            shape[axis] = std::lcm(fromParts[axis], toParts[axis]);
    return shape;
}

} // namespace

MovePlanner::MovePlanner(Planning& job) : m_job(job), m_shapes(shapesGivenFeeds(job)) {}

Result<std::shared_ptr<const ReshardPlan>> MovePlanner::planOf(VarId source, const Layout& to, const Op& consumer) {
    const Variable& variable = m_job.program.variable(source);
    const Layout& from = m_job.homeOf(source);
    const std::string& chosen = m_job.request.planner;
    ReshardRequest request{.planner = chosen.empty() ? "paddle2" : chosen,
                           .shape = plannedShape(variable, from, to),
                           .dtype = variable.dtype == DType::Unknown ? DType::Float32 : variable.dtype,
                           .from = from,
                           .to = to,
                           .hostOf = [&cluster = m_job.request.cluster](Rank rank) { return cluster.hostOf(rank); },
                           .corrected = m_job.corrected,
                           .variable = variable.name};
    if (request.shape.empty())
        request.planner = "cheapest";
    for (const auto& plan : m_plans)
        if (const ReshardRequest& made = plan->request;
            made.shape == request.shape && made.dtype == request.dtype && made.from == from && made.to == to)
            return plan;

    Result<ReshardPlan> plan = planReshard(request);
    if (!plan)
        return failAt(m_job.program.locationOf(consumer), plan.error());
    for (Finding finding : plan->findings) {
        finding.place = m_job.placeOf(consumer, source);
        // A job is lowered with Paddle's own shortcut, so the note that its steps deliver does not hold here.
        if (finding.code == "reshard_split_shortcut")
            std::erase_if(finding.evidence, [](const std::string& line) { return line.starts_with("Shardscope"); });
        plan->refused ? m_job.refuse(std::move(finding)) : m_job.defect(std::move(finding));
    }
    m_plans.push_back(std::make_shared<const ReshardPlan>(std::move(*plan)));
    m_job.groupUses.push_back({.plan = m_plans.back()});
    return m_plans.back();
}

Result<Op> MovePlanner::move(VarId source, VarId target, const Layout& to, const MoveCause& cause) {
    const auto plan = SS_TRY(planOf(source, to, cause.consumer));
    const bool likePaddle = !m_job.corrected && plan->request.planner.starts_with("paddle2");
    const Variable& variable = m_job.program.variable(source);
    if (variable.lodLevel > 0 && plan->request.from.mesh.ranks() != to.mesh.ranks() &&
        std::ranges::none_of(m_job.program.variables(),
                             [&](const Variable& feed) { return feed.feed && feed.lodLevel == variable.lodLevel; }))
        m_job.refuse(
            {.severity = Severity::Error,
             .code = "lod_not_restored",
             .message = fmt::format("Paddle cannot send '{}': it restores the LoD from a feed of level {}, and "
                                    "there is none.",
                                    variable.name, variable.lodLevel),
             .fix = "Keep that tensor's writer and reader on one mesh.",
             .place = m_job.placeOf(cause.consumer, source)});
    std::string reason =
        cause.consumer.type == "assign" && !cause.consumer.reason.empty()
            ? cause.consumer.reason
            : fmt::format("'{}' is {}, but {} needs it as {}.", variable.name, m_job.describe(m_job.homeOf(source)),
                          describeOp(cause.consumer), m_job.describe(to));
    return record({plan, likePaddle ? cause.cacheKey : -1, likePaddle}, source, target, cause, std::move(reason));
}

std::optional<Op> MovePlanner::deliver(VarId id, const Layout& written, const Op& writer) {
    const Variable& variable = m_job.program.variable(id);
    const Layout& home = m_job.homeOf(id);
    std::vector<Rank> receivers = home.mesh.ranks();
    std::erase_if(receivers, [&](Rank rank) { return written.mesh.contains(rank); });
    std::ranges::sort(receivers);
    const std::vector<Rank>& writers = written.mesh.ranks();

    ReshardPlan plan{.request = {.planner = "paddle2",
                                 .shape = plannedShape(variable, written, home),
                                 .dtype = variable.dtype,
                                 .from = written,
                                 .to = home,
                                 .variable = variable.name}};
    const Shape& shape = plan.request.shape;
    const DType wire = variable.dtype == DType::Bool ? DType::Int64 : variable.dtype;
    std::optional<Rank> misled;
    for (const Rank rank : home.mesh.ranks())
        if (written.mesh.contains(rank) && written.regionOf(shape, rank) != home.regionOf(shape, rank))
            misled = rank;
    for (std::size_t i = 0; i < receivers.size(); ++i) {
        const Rank sender = writers[i % writers.size()], receiver = receivers[i];
        const Region region = written.regionOf(shape, sender);
        if (region != home.regionOf(shape, receiver))
            misled = receiver;
        RankReshard& sends = plan.ranks[sender];
        sends.buffers = {region};
        sends.source = 0;
        // Each send goes right after the writer, and so before the ones that were added earlier.
        sends.steps.insert(sends.steps.begin(),
                           {.kind = ReshardStep::Kind::Send, .inputs = {0}, .peer = receiver, .wire = wire});
        plan.ranks[receiver] = {
            .buffers = {region},
            .result = 0,
            .steps = {{.kind = ReshardStep::Kind::Recv, .outputs = {0}, .peer = sender, .wire = wire}}};
    }
    if (misled)
        m_job.defect({.severity = Severity::Error,
                      .code = "output_reaches_wrong_rank",
                      .message = fmt::format("Rank {} ends with the wrong piece of '{}': Paddle hands a result to the "
                                             "ranks of another mesh in ascending order, whatever their places there.",
                                             *misled, variable.name),
                      .fix = "List the mesh's ranks in ascending order, or annotate the tensor on its writer's mesh.",
                      .place = m_job.placeOf(writer, id)});
    if (receivers.empty())
        return std::nullopt;
    const auto shared = std::make_shared<const ReshardPlan>(std::move(plan));
    m_deliveries.push_back({.plan = shared});
    return record({.plan = shared}, id, id, {writer, writer.origin, writer.role},
                  fmt::format("{} writes '{}' on {}, but the tensor lives on {}.", describeOp(writer), variable.name,
                              m_job.describe(written.mesh), m_job.describe(home.mesh)));
}

void MovePlanner::endBlock() {
    std::ranges::move(std::exchange(m_deliveries, {}), std::back_inserter(m_job.groupUses));
}

Op MovePlanner::record(Move move, VarId source, VarId target, const MoveCause& cause, std::string reason) {
    const ReshardRequest& request = move.plan->request;
    const Variable& variable = m_job.program.variable(source);
    const bool gathers =
        request.from.mesh == request.to.mesh && splitAxesOf(request.to).size() < splitAxesOf(request.from).size();
    m_job.tensorMoves.push_back(
        {.variable = variable.name,
         .shape = source < std::ssize(m_shapes) ? m_shapes[source] : variable.shape.value_or(Shape()),
         .dtype = variable.dtype,
         .from = request.from,
         .to = request.to,
         .producer = cause.producer,
         .consumer = cause.consumer.origin,
         .planner = request.planner,
         .consumerHasNoRule = gathers && cause.consumer.role == OpRole::Forward && hasOnlyDefaultRule(cause.consumer),
         .reason = reason});
    Op op = OpBuilder("reshard", cause.role, cause.consumer, std::move(reason))
                .unary(source, target)
                .int32("move", std::ssize(m_job.moves))
                .scope("/auto_parallel/reshard")
                .take();
    op.sharding = OpSharding{.mesh = request.to.mesh, .inputs = {{request.from}}, .outputs = {{request.to}}};
    m_job.moves.push_back(std::move(move));
    return op;
}

} // namespace shardscope::paddle2
