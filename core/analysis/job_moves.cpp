#include "analysis/job_moves.h"

#include <algorithm>
#include <numeric>

namespace shardscope {

bool avoidsReshardDefects(const ParallelPlan& plan) {
    return std::ranges::none_of(plan.findings, [](const Finding& finding) {
        return finding.severity == Severity::Error && finding.code.starts_with("reshard_");
    });
}

ReshardRequest requestOf(const TensorMove& move, const Cluster& cluster, bool corrected, std::int64_t batch) {
    ReshardRequest request{
        .planner = move.planner,
        .shape = move.shape,
        .dtype = move.dtype,
        .from = move.from,
        .to = move.to,
        .hostOf = [hosts = Cluster{.devicesPerHost = cluster.devicesPerHost, .hosts = cluster.hosts}](
                      Rank rank) { return hosts.hostOf(rank); },
        .corrected = corrected,
        .variable = move.variable};
    const Shape ones(move.shape.size(), 1);
    for (std::size_t axis = 0; axis < move.shape.size(); ++axis) {
        if (move.shape[axis] >= 0)
            continue;
        const std::int64_t parts = std::lcm(move.from.wholeShape(ones)[axis], move.to.wholeShape(ones)[axis]);
        request.shape[axis] = (std::max<std::int64_t>(batch, 1) + parts - 1) / parts * parts;
    }
    return request;
}

std::vector<MoveTraffic> trafficOf(const ParallelPlan& plan, const Cluster& cluster, bool corrected, std::int64_t batch,
                                   const std::stop_token& stop) {
    std::map<std::string, MoveTraffic> known;
    std::vector<MoveTraffic> all;
    for (const TensorMove& move : plan.moves) {
        const auto [entry, isNew] =
            known.try_emplace(fmt::format("{} {} {} {} {}", move.planner, nameOf(move.dtype), formatShape(move.shape),
                                          move.from.text(), move.to.text()));
        if (isNew && !stop.stop_requested()) {
            ReshardRequest request = requestOf(move, cluster, corrected, batch);
            if (const auto own = planReshard(request))
                entry->second = {totalReceivedBytes(*own), kUnknownBytes, firstError(own->findings) != nullptr};
            request.planner = "cheapest";
            if (const auto cheapest = planReshard(request))
                entry->second.cheapest = totalReceivedBytes(*cheapest);
        }
        all.push_back(entry->second);
    }
    return all;
}

std::optional<std::size_t> largestOf(const std::vector<MoveTraffic>& traffic) {
    if (traffic.empty())
        return std::nullopt;
    const auto order = [](const MoveTraffic& one) { return std::pair(one.defective, one.bytes); };
    return std::ranges::max_element(traffic, {}, order) - traffic.begin();
}

bool movesResult(const ParallelPlan& plan, const TensorMove& move) {
    const auto own = plan.layouts.find(move.variable);
    return own != plan.layouts.end() && own->second == move.to && own->second != move.from;
}

bool carriesOut(const Op& op, const TensorMove& move) {
    return op.origin == move.consumer && !move.reason.empty() && op.reason.find(move.reason) != std::string::npos;
}

std::string describeSourceOp(const ParallelPlan& plan, OpRef op) {
    if (!plan.source || !op.valid() || !plan.source->has(op))
        return {};
    const std::string_view type = plan.source->op(op).shortType();
    return op.block == 0 ? fmt::format("{} (op {})", type, op.index)
                         : fmt::format("{} (block {}, op {})", type, op.block, op.index);
}

ShardAnnotation annotationOf(std::string variable, std::string mesh, const Layout& layout, std::size_t tensorAxes) {
    ShardAnnotation annotation{.variable = std::move(variable), .mesh = std::move(mesh)};
    for (const int meshAxis : layout.mapping(tensorAxes))
        annotation.spec.push_back(meshAxis < 0 ? std::nullopt : std::optional(layout.mesh.axisNames()[meshAxis]));
    for (std::size_t meshAxis = 0; meshAxis < layout.placements.size(); ++meshAxis)
        if (layout.placements[meshAxis].isPartial())
            annotation.partial[layout.mesh.axisNames()[meshAxis]] = layout.placements[meshAxis].op;
    return annotation;
}

} // namespace shardscope
