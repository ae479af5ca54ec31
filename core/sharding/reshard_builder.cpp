#include "sharding/reshard_builder.h"

#include <algorithm>

namespace shardscope::reshard {

using Kind = ReshardStep::Kind;

Builder::Builder(const ReshardRequest& request, SplitRule rule) : m_wire(request.dtype) {
    m_plan.request = request;
    m_plan.rule = rule;
    for (const Rank rank : request.to.mesh.ranks())
        m_plan.ranks[rank];
    for (const Rank rank : request.from.mesh.ranks()) {
        RankReshard& own = m_plan.ranks[rank];
        own.buffers.push_back(regionUnder(rule, request.from, request.shape, rank));
        own.source = 0;
    }
}

void Builder::beginPhase(std::string title, bool resumed) {
    const auto earlier = std::ranges::find(m_plan.phases, title);
    m_phase = resumed && earlier != m_plan.phases.end() ? static_cast<int>(earlier - m_plan.phases.begin()) : -1;
    m_phaseTitle = std::move(title);
}

Region Builder::targetRegion(Rank rank) const {
    return regionUnder(m_plan.rule, request().to, request().shape, rank);
}

BufferId Builder::narrow(Rank rank, BufferId buffer, const Region& region, std::string reason) {
    const Region& held = regionOf(rank, buffer);
    return held == region ? buffer : slice(rank, buffer, relativeTo(region, held), std::move(reason));
}

BufferId Builder::slice(Rank rank, BufferId buffer, Region cut, std::string reason) {
    Region region = regionOf(rank, buffer);
    for (std::size_t axis = 0; axis < region.size(); ++axis)
        region[axis] = {region[axis].start + cut[axis].start, region[axis].start + cut[axis].end};
    return call(rank, {.kind = Kind::Slice, .cut = std::move(cut), .reason = std::move(reason)}, buffer,
                {std::move(region)})[0];
}

BufferId Builder::concat(Rank rank, std::vector<BufferId> parts, std::vector<ReshardJoin> joins, Region whole) {
    std::string reason = "the pieces make up " + formatRegion(whole);
    return call(
        rank,
        {.kind = Kind::Concat, .inputs = std::move(parts), .joins = std::move(joins), .reason = std::move(reason)},
        kNoBuffer, {std::move(whole)})[0];
}

BufferId Builder::fill(Rank rank, Region region, double value, std::string reason) {
    return call(rank, {.kind = Kind::Fill, .fillValue = value, .reason = std::move(reason)}, kNoBuffer,
                {std::move(region)})[0];
}

void Builder::send(Rank rank, BufferId buffer, Rank to, std::string reason) {
    call(rank, {.kind = Kind::Send, .peer = to, .reason = std::move(reason)}, buffer, {});
}

BufferId Builder::recv(Rank rank, Region region, Rank from, std::string reason) {
    return call(rank, {.kind = Kind::Recv, .peer = from, .reason = std::move(reason)}, kNoBuffer,
                {std::move(region)})[0];
}

std::vector<BufferId> Builder::call(Rank rank, ReshardStep step, BufferId input, std::vector<Region> outputs) {
    RankReshard& own = m_plan.ranks.at(rank);
    if (m_phase < 0) {
        m_phase = static_cast<int>(m_plan.phases.size());
        m_plan.phases.push_back(m_phaseTitle);
    }
    step.phase = m_phase;
    if (step.communication()) {
        step.wire = step.fusedConcat ? request().dtype : m_wire;
        step.bytes =
            elementCount(shapeOf(input == kNoBuffer ? outputs.front() : own.buffers[input])) * sizeOf(step.wire);
    }
    if (input != kNoBuffer)
        step.inputs.push_back(input);
    for (Region& region : outputs) {
        step.outputs.push_back(static_cast<BufferId>(own.buffers.size()));
        own.buffers.push_back(std::move(region));
    }
    if (own.steps.empty())
        m_plan.visitOrder.push_back(rank);
    own.steps.push_back(std::move(step));
    return own.steps.back().outputs;
}

std::optional<double> neutralTerm(ReduceOp op) {
    if (op == ReduceOp::Sum)
        return 0;
    return op == ReduceOp::Prod ? std::optional(1.0) : std::nullopt;
}

Region partOf(Region region, int axis, std::int64_t index, std::int64_t count) {
    const std::int64_t length = region[axis].length() / count;
    const std::int64_t start = region[axis].start + index * length;
    region[axis] = {start, start + length};
    return region;
}

std::vector<std::vector<Rank>> linesAlong(const ProcessMesh& mesh, int axis) {
    std::vector<std::vector<Rank>> lines;
    for (const Rank rank : mesh.ranks())
        if (mesh.coordinatesOf(rank)[axis] == 0)
            lines.push_back(mesh.groupAlong(rank, axis));
    return lines;
}

} // namespace shardscope::reshard
