#include "parallel/paddle2/groups.h"

#include <algorithm>

namespace shardscope::paddle2 {

void Rings::add(const Members& group) {
    constexpr int kFirstId = 12;
    if (m_ids.try_emplace(group.get(), kFirstId + static_cast<int>(m_groups.size())).second)
        m_groups.push_back(group);
}

std::vector<Rank> groupAlong(const ProcessMesh& mesh, Rank rank, int axis) {
    std::vector<Rank> group = mesh.groupAlong(rank, axis);
    std::ranges::sort(group);
    return group;
}

std::vector<Rank> groupOf(const ReshardStep& step, Rank rank) {
    if (step.kind == ReshardStep::Kind::Send)
        return {rank, step.peer};
    return step.kind == ReshardStep::Kind::Recv ? std::vector{step.peer, rank} : step.group;
}

GroupTable::GroupTable(const Planning& job) : m_job(job) {
    m_everyone = shared(job.world.ranks());
    for (const GroupUse& use : job.groupUses)
        m_moves.push_back(use.plan ? groupsOf(*use.plan) : MoveGroups());
}

Members GroupTable::shared(std::vector<Rank> group) {
    Members& members = m_shared[group];
    if (!members)
        members = std::make_shared<const std::vector<Rank>>(std::move(group));
    return members;
}

GroupTable::MoveGroups GroupTable::groupsOf(const ReshardPlan& plan) {
    // Paddle visits the ranks in the order in which they got their first step: a sender before its receiver.
    std::vector<Rank> order;
    for (const Rank rank : plan.request.to.mesh.ranks()) {
        if (const auto found = plan.ranks.find(rank); found != plan.ranks.end())
            for (const ReshardStep& step : found->second.steps)
                if (step.kind == ReshardStep::Kind::Recv)
                    order.push_back(step.peer);
        order.push_back(rank);
    }
    order.insert(order.end(), plan.request.from.mesh.ranks().begin(), plan.request.from.mesh.ranks().end());

    MoveGroups groups;
    std::set<Rank> visited;
    std::set<Members> seen;
    for (const Rank rank : order) {
        const auto found = plan.ranks.find(rank);
        if (found == plan.ranks.end() || !visited.insert(rank).second)
            continue;
        for (const ReshardStep& step : found->second.steps) {
            std::vector<Rank> ranks = groupOf(step, rank);
            if (ranks.empty())
                continue;
            const Members group = shared(std::move(ranks));
            // A defective plan can have a rank call on a group that it is not in.
            if (std::ranges::count(*group, rank) == 0)
                groups.byRank[rank].push_back(group);
            if (!seen.insert(group).second)
                continue;
            groups.all.push_back(group);
            for (const Rank member : *group)
                groups.byRank[member].push_back(group);
        }
    }
    return groups;
}

/// For a mesh that `rank` is not in: the member with the coordinates that it has in a mesh of that shape.
Rank GroupTable::standIn(const ProcessMesh& mesh, Rank rank) const {
    for (const ProcessMesh& known : m_job.knownMeshes)
        if (known.shape() == mesh.shape() && known.contains(rank))
            return mesh.ranks()[*known.positionOf(rank)];
    return mesh.ranks().front();
}

Members GroupTable::lineOf(std::size_t use, Rank rank) {
    const GroupUse& lines = m_job.groupUses[use];
    Shape first = lines.mesh.coordinatesOf(rank);
    first[lines.axis] = 0;
    Members& members = m_lines[{use, lines.mesh.rankAt(first)}];
    if (!members)
        members = shared(groupAlong(lines.mesh, rank, lines.axis));
    return members;
}

Rings GroupTable::ringsOf(Rank rank) {
    const bool likePaddle = m_job.world.ranks().size() <= kMostRanksNumberedLikePaddle;
    Rings rings;
    for (std::size_t index = 0; index < m_moves.size(); ++index) {
        const GroupUse& use = m_job.groupUses[index];
        if (use.plan) {
            for (const Members& group : likePaddle ? m_moves[index].all : m_moves[index].byRank[rank])
                rings.add(group);
        } else if (const bool inside = use.mesh.contains(rank); inside || likePaddle) {
            rings.add(lineOf(index, inside ? rank : standIn(use.mesh, rank)));
        }
    }
    return rings;
}

void GroupTable::describe(const Rings& rings, Rank rank, RankSpec& spec) {
    if (m_everyone->size() > 1) {
        spec.groups[0] = m_everyone;
        spec.createdRings.push_back(0);
    }
    for (const Members& group : rings.groups())
        if (const auto count = group == m_everyone ? 1 : std::ranges::count(*group, rank); count > 0) {
            spec.groups[rings.idOf(*group)] = group;
            if (count == 1)
                spec.createdRings.push_back(rings.idOf(*group));
        }
    for (MoveGroups& move : m_moves)
        for (const Members& group : move.byRank[rank])
            spec.groups[rings.idOf(*group)] = group;
}

} // namespace shardscope::paddle2
