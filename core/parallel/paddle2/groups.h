#pragma once

#include "parallel/paddle2/planning.h"

namespace shardscope::paddle2 {

/// One rank's ring ids.
class Rings {
public:
    /// Gives the group the next id, unless it has one. Paddle's first is 12, and ring 0 has all ranks.
    void add(const Members& group);
    /// The group must have been added.
    int idOf(const std::vector<Rank>& group) const { return m_ids.find(&group)->second; }
    /// In the order of their ids.
    const std::vector<Members>& groups() const { return m_groups; }

private:
    /// By members. Shared lists are told equal by their address, since a group can have thousands.
    struct ByMembers {
        bool operator()(const std::vector<Rank>* a, const std::vector<Rank>* b) const { return a != b && *a < *b; }
    };

    std::map<const std::vector<Rank>*, int, ByMembers> m_ids;
    std::vector<Members> m_groups;
};

/// The ranks that differ from `rank` only along one mesh axis, ascending.
std::vector<Rank> groupAlong(const ProcessMesh& mesh, Rank rank, int axis);
/// The members of a communication step of `rank`. A send's group is [sender, receiver], so each direction has its own.
std::vector<Rank> groupOf(const ReshardStep& step, Rank rank);

/// The process groups of a job.
class GroupTable {
public:
    /// Up to this many ranks, each also numbers the groups that it is not in, as Paddle does. In larger jobs it
    /// numbers only its own, so that alike ranks have equal programs and can share one.
    static constexpr std::size_t kMostRanksNumberedLikePaddle = 64;

    explicit GroupTable(const Planning& job);

    Rings ringsOf(Rank rank);
    /// The group of a member of the mesh, for an entry of `Planning::groupUses` that has one.
    Members lineOf(std::size_t use, Rank rank);
    /// Fills in `groups` and `createdRings`.
    void describe(const Rings& rings, Rank rank, RankSpec& spec);

private:
    /// The groups of one move in Paddle's order, and those of each rank.
    struct MoveGroups {
        std::vector<Members> all;
        std::map<Rank, std::vector<Members>> byRank;
    };

    Members shared(std::vector<Rank> group);
    MoveGroups groupsOf(const ReshardPlan& plan);
    Rank standIn(const ProcessMesh& mesh, Rank rank) const;

    const Planning& m_job;
    std::map<std::vector<Rank>, Members> m_shared;
    /// One for each of `Planning::groupUses`.
    std::vector<MoveGroups> m_moves;
    /// By entry of `Planning::groupUses` and first rank.
    std::map<std::pair<std::size_t, Rank>, Members> m_lines;
    Members m_everyone;
};

} // namespace shardscope::paddle2
