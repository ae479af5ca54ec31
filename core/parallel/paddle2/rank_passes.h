#pragma once

// The passes that make and change one rank's programs, in their order.

#include "parallel/paddle2/groups.h"

namespace shardscope::paddle2 {

/// Tells which ranks get the same programs from `pruneForRank` and `startupForRank`.
class RankSignatures {
public:
    /// The job must be partitioned.
    explicit RankSignatures(const Planning& job);

    std::vector<std::int64_t> of(Rank rank, const Rings& rings, GroupTable& groups) const;

private:
    const Planning& m_job;
    std::vector<ProcessMesh> m_meshes;
    /// The mesh axes along which a rank's coordinate shows in its ops.
    std::vector<GroupUse> m_coordinates;
};

/// The rank's own ops of the partitioned job, with its ring ids, and its steps of each move as ops.
Program pruneForRank(const Planning& job, Rank rank, const Rings& rings);
/// Lists as a block's operands what its ops read and write of the variables outside it.
void listBlockOperands(Program& program, Op& owner);

/// Initialises the rank's pieces of what `main` reads, and broadcasts each parameter among its replicas.
Program startupForRank(const Planning& job, const Program& main, Rank rank, const Rings& rings);
/// Whether the startup op writes a split variable in a way that cannot be sized to a piece.
bool initialisesWhole(const Planning& job, const Op& op);

/// Decides which rank counts which piece of a gradient in the global norm.
class GlobalNormClip {
public:
    explicit GlobalNormClip(Planning& job);

    bool isNeeded() const { return m_sqrt != nullptr; }
    /// For each squared norm of the rank's program, whether it counts.
    std::vector<bool> countedBy(Rank rank, const Program& program, const Rings& rings);
    /// Drops the squared norms that do not count, and adds up the rest over all ranks.
    Program apply(Program program, const std::vector<bool>& counted) const;

private:
    Planning& m_job;
    const Op* m_sqrt = nullptr;
    bool m_allReplicated = true;
};

/// Sums each gradient over `steps` runs of the program, and updates with their mean in the last. Gives the number of
/// gradients; with no update op it changes nothing.
std::int64_t mergeGradients(Program& main, Program& startup, int steps);

} // namespace shardscope::paddle2
