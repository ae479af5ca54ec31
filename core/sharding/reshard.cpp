#include "sharding/reshard.h"

#include "base/text.h"
#include "base/units.h"
#include "sharding/reshard_builder.h"

#include <algorithm>

namespace shardscope {
namespace {

using reshard::Defect;

std::string tensorName(const ReshardRequest& request) {
    return request.variable.empty() ? "the tensor" : fmt::format("'{}'", request.variable);
}

bool isPaddle2(const ReshardRequest& request) {
    return request.planner.starts_with("paddle2");
}

/// Two mesh axes that split the same tensor axis.
std::optional<std::pair<int, int>> doubleSplit(const Layout& layout) {
    for (int a = 0; a < std::ssize(layout.placements); ++a)
        for (int b = a + 1; b < std::ssize(layout.placements); ++b)
            if (layout.placements[a].isShard() && layout.placements[a] == layout.placements[b])
                return std::pair(a, b);
    return std::nullopt;
}

std::string describeDoubleSplit(const ReshardRequest& request, const Layout& layout, std::pair<int, int> axes) {
    const auto& names = layout.mesh.axisNames();
    return fmt::format("mesh axes '{}' and '{}' both split axis {} of {}", names[axes.first], names[axes.second],
                       layout.placements[axes.first].axis, tensorName(request));
}

Result<void> checkLayout(const ReshardRequest& request, const Layout& layout, std::string_view side) {
    if (layout.mesh.empty())
        return fail("the {} of {} has no mesh", side, tensorName(request));
    if (std::ssize(layout.placements) != layout.mesh.axisCount())
        return fail("the {} mesh has {}, but '{}' gives {}: each mesh axis needs exactly one", side,
                    formatCount(layout.mesh.axisCount(), "axis", "axes"), layout.placementsText(),
                    formatCount(std::ssize(layout.placements), "placement"));
    const auto has = [&](ReduceOp op) { return std::ranges::count(layout.placements, Placement::partial(op)) > 0; };
    for (std::size_t meshAxis = 0; meshAxis < layout.placements.size(); ++meshAxis) {
        const Placement& placement = layout.placements[meshAxis];
        const std::string& name = layout.mesh.axisNames()[meshAxis];
        if (placement.isShard() && (placement.axis < 0 || placement.axis >= std::ssize(request.shape)))
            return fail("in the {}, mesh axis '{}' splits axis {} of {}, whose shape {} has {}: only an axis that "
                        "exists can be split",
                        side, name, placement.axis, tensorName(request), formatShape(request.shape),
                        formatCount(std::ssize(request.shape), "axis", "axes"));
        if (placement.isPartial() && isPaddle2(request))
            return fail("in the {}, {} is Partial along mesh axis '{}', but Paddle 2 has no Partial: use the paddle3 "
                        "or the cheapest planner",
                        side, tensorName(request), name);
        if (placement == Placement::partial(ReduceOp::Prod) && has(ReduceOp::Sum))
            return fail("in the {}, mesh axis '{}' holds factors of {} and another holds terms of a sum: a layout "
                        "cannot mix the two",
                        side, name, tensorName(request));
    }
    if (const auto axes = doubleSplit(layout); axes && isPaddle2(request))
        return fail("in the {}, {}, but Paddle 2 lets one mesh axis at most split a tensor axis: flatten the mesh, or "
                    "use the cheapest planner",
                    side, describeDoubleSplit(request, layout, *axes));
    return {};
}

Result<void> check(const ReshardRequest& request) {
    const std::vector<std::string> planners = reshardPlanners();
    if (std::ranges::count(planners, request.planner) == 0)
        return fail("there is no planner '{}'; there are {}", request.planner, listInWords(planners));
    if (request.dtype == DType::Unknown)
        return fail("the type of {} is unknown, so its move cannot be planned", tensorName(request));
    for (std::size_t axis = 0; axis < request.shape.size(); ++axis)
        if (request.shape[axis] < 0)
            return fail("axis {} of {} has no known length, but a move needs every length", axis, tensorName(request));
    // Traffic sums a tensor's bytes over all ranks, and that too must fit in 64 bits.
    const auto ranks = static_cast<double>(request.from.mesh.ranks().size() + request.to.mesh.ranks().size());
    const std::int64_t count = elementCount(request.shape);
    if (count < 0 || static_cast<double>(count) * ranks > 0x1p56)
        return fail("a tensor of shape {} is too large to count its bytes", formatShape(request.shape));
    SS_TRY(checkLayout(request, request.from, "source"));
    return checkLayout(request, request.to, "target");
}

Finding findingOf(const Defect& defect, const ReshardRequest& request) {
    const std::string_view release = request.planner == "paddle3"   ? "3.3.1"
                                     : request.planner == "paddle2" ? "2.6.2"
                                                                    : "2.4";
    Finding finding;
    finding.severity = request.corrected ? Severity::Info : Severity::Error;
    finding.code = defect.code;
    finding.message = fmt::format("To move {} from {} to {}, Paddle {} {}{}.", tensorName(request),
                                  request.from.placementsText(), request.to.placementsText(), release, defect.what,
                                  request.corrected ? "; the corrected plan avoids that" : "");
    finding.evidence = {fmt::format("{} {}", nameOf(request.dtype), formatShape(request.shape)),
                        "from " + request.from.text(), "to " + request.to.text()};
    if (defect.effect == Defect::Effect::InOps && !request.corrected)
        finding.evidence.emplace_back(
            "Shardscope runs the steps as planned, which deliver; Paddle's ops for them do not.");
    finding.fix = defect.fix;
    finding.place.variable = request.variable;
    return finding;
}

ReshardPlan substitute(const ReshardRequest& request) {
    ReshardPlan plan = reshard::planCheapest(request);
    plan.substituted = true;
    return plan;
}

} // namespace

std::optional<CommKind> ReshardStep::communication() const {
    switch (kind) {
    case Kind::Send:
        return CommKind::Send;
    case Kind::Recv:
        return CommKind::Recv;
    case Kind::AllGather:
        return CommKind::AllGather;
    case Kind::AllReduce:
        return CommKind::AllReduce;
    case Kind::ReduceScatter:
        return CommKind::ReduceScatter;
    case Kind::AllToAll:
        return CommKind::AllToAll;
    case Kind::Broadcast:
        return CommKind::Broadcast;
    default:
        return std::nullopt;
    }
}

std::string_view nameOf(ReshardStep::Kind kind) {
    constexpr std::string_view kNames[] = {"slice",      "concat",     "fill",       "send",
                                           "recv",       "all_gather", "all_reduce", "reduce_scatter",
                                           "all_to_all", "broadcast",  "barrier"};
    return kNames[static_cast<int>(kind)];
}

std::vector<std::string> reshardPlanners() {
    return {"paddle2", "paddle2.4", "paddle3", "cheapest"};
}

Result<ReshardPlan> planReshard(const ReshardRequest& request) {
    SS_TRY(check(request));
    if (request.planner == "cheapest")
        return reshard::planCheapest(request);

    for (const Layout* layout : {&request.from, &request.to}) {
        if (const auto axes = doubleSplit(*layout); axes && request.from != request.to) {
            ReshardPlan plan = substitute(request);
            plan.findings.push_back(
                {.severity = request.corrected ? Severity::Info : Severity::Warning,
                 .code = "reshard_double_split",
                 .message =
                     fmt::format("Paddle 3.3.1's static graph uses only one of them where {}; this plan keeps both.",
                                 describeDoubleSplit(request, *layout, *axes)),
                 .fix = "Flatten the two mesh axes into one.",
                 .place = {.variable = request.variable}});
            return plan;
        }
    }

    reshard::PaddlePlan paddle = isPaddle2(request) ? reshard::planPaddle2(request, request.planner == "paddle2.4")
                                                    : reshard::planPaddle3(request);
    const auto has = [&](Defect::Effect effect) {
        return std::ranges::count(paddle.defects, effect, &Defect::effect) > 0;
    };
    const bool raises = has(Defect::Effect::Raises);
    ReshardPlan plan =
        raises || (request.corrected && has(Defect::Effect::InSteps)) ? substitute(request) : std::move(paddle.plan);
    plan.refused = raises && !request.corrected;
    for (const Defect& defect : paddle.defects)
        if (!raises || defect.effect == Defect::Effect::Raises)
            plan.findings.push_back(findingOf(defect, request));
    return plan;
}

std::map<Rank, Bytes> receivedBytes(const ReshardPlan& plan) {
    std::map<Rank, Bytes> received;
    for (const auto& [rank, own] : plan.ranks) {
        Bytes& total = received[rank];
        for (const ReshardStep& step : own.steps)
            total += receivedBytes(step, rank);
    }
    return received;
}

Bytes receivedBytes(const ReshardStep& step, Rank rank) {
    using Kind = ReshardStep::Kind;
    const std::int64_t members = std::ssize(step.group);
    switch (step.kind) {
    case Kind::Recv:
    case Kind::Broadcast:
        return step.peer == rank ? 0 : step.bytes;
    case Kind::AllGather:
        return step.bytes * (members - std::ranges::count(step.group, rank));
    case Kind::AllReduce:
        return 2 * step.bytes * (members - 1) / members;
    case Kind::ReduceScatter:
    case Kind::AllToAll:
        return step.bytes * (members - 1) / members;
    default:
        return 0;
    }
}

Bytes totalReceivedBytes(const ReshardPlan& plan) {
    Bytes total = 0;
    for (const auto& entry : receivedBytes(plan))
        total += entry.second;
    return total;
}

} // namespace shardscope
