// From the whole job's program to each rank's.

#include "base/units.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/rings.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

/// Up to here every rank has a program of its own, whose reasons may name the ranks that it talks to.
constexpr Rank kMostRanksApart = 64;
/// Over all the different programs of a tuned job. They take about 4 KiB each.
constexpr std::int64_t kMostTunedOps = 2'000'000;

class RankPlanning {
public:
    RankPlanning(const Program& main, const Program& startup, const Moves& moves, Context& context)
        : m_main(main), m_startup(startup), m_moves(moves), m_context(context),
          m_uneven(std::ranges::any_of(main.variables(), isUneven)) {}

    Result<void> run(ParallelPlan& plan, Progress& progress) {
        Rank rankCount = 0;
        for (const NamedMesh& named : m_context.meshes)
            rankCount = std::max(rankCount, std::ranges::max(named.mesh.ranks()) + 1);
        m_context.foldsRanks = rankCount > kMostRanksApart && !m_uneven;
        PassStage pruned{"prune", "Each rank keeps the ops of the meshes that it is in."};
        PassStage dense{"dense", "Shapes are those of each rank's own pieces."};
        PassStage lowered{"lower", fmt::format("The {} planner turns {} into communication and local ops.",
                                               m_context.planner(), formatCount(std::ssize(m_moves.moves), "reshard"))};
        for (Rank rank = 0; rank < rankCount; ++rank) {
            Peers& peers = peersOf(rank);
            pruned.programs.push_back(peers.pruned);
            dense.programs.push_back(peers.dense);
            lowered.programs.push_back(plan.ranks.emplace_back(finish(rank, peers)).main);
            progress.setFraction(static_cast<double>(rank + 1) / rankCount);
            if (progress.stopRequested())
                return cancelled();
            if (m_context.tuning != nullptr && m_ops > kMostTunedOps)
                return fail("too few ranks are alike: by rank {} of {}, their programs have over {}; the annotations "
                            "or the planner must give the ranks of a stage equal pieces and steps",
                            formatCount(rank), formatCount(rankCount), formatCount(kMostTunedOps, "op"));
        }
        plan.stages.insert(plan.stages.end(), {pruned, dense, lowered});
        return {};
    }

private:
    /// The ranks of the same meshes. Until reshards are lowered they have one program, if all pieces are equal.
    struct Peers {
        ProgramPtr pruned;
        ProgramPtr dense;
        std::vector<const ReshardPlan*> plans;
        /// By `keyOfSteps`.
        std::map<std::vector<std::int64_t>, ProgramPtr> lowered;
        /// Set once it is known to serve them all. It may be null.
        std::optional<ProgramPtr> startup;
    };

    Peers& peersOf(Rank rank) {
        std::vector<bool> membership;
        for (const NamedMesh& named : m_context.meshes)
            membership.push_back(named.mesh.contains(rank));
        Peers& peers = m_peers[membership];
        if (!peers.pruned) {
            peers.pruned = std::make_shared<const Program>(prune(m_main, rank, m_context));
            peers.plans = plansOf(*peers.pruned, m_moves);
        }
        if (!peers.dense || m_uneven) {
            Program program = *peers.pruned;
            makeDense(program, rank, m_context);
            peers.dense = std::make_shared<const Program>(std::move(program));
        }
        return peers;
    }

    RankSpec finish(Rank rank, Peers& peers) {
        RankSpec spec;
        Rings rings(spec, m_lists);
        ProgramPtr& main =
            m_context.foldsRanks ? peers.lowered[keyOfSteps(peers.plans, rank, rings, m_context)] : spec.main;
        if (main && peers.startup) {
            spec.main = main;
            spec.startup = *peers.startup;
            return spec;
        }
        Program dense = *peers.dense;
        auto [startup, namesRank] = startupOfRank(m_startup, m_main, dense, rank, m_context);
        joinBuckets(startup, dense, m_context);
        if (m_context.request.accumulate > 1)
            updateEvery(dense, startup, m_context.request.accumulate);
        if (!main)
            main = counted(lower(std::move(dense), rank, rings, m_moves, m_context));
        spec.main = main;
        spec.startup = peers.startup ? *peers.startup : startup.opCount() > 0 ? counted(std::move(startup)) : nullptr;
        if (m_context.foldsRanks && !namesRank)
            peers.startup = spec.startup;
        return spec;
    }

    ProgramPtr counted(Program program) {
        m_ops += program.opCount();
        return std::make_shared<const Program>(std::move(program));
    }

    const Program& m_main;
    const Program& m_startup;
    const Moves& m_moves;
    Context& m_context;
    bool m_uneven;
    std::map<std::vector<bool>, Peers> m_peers;
    Rings::Lists m_lists;
    std::int64_t m_ops = 0;
};

} // namespace

Result<void> planRanks(const Program& main, const Program& startup, const Moves& moves, Context& context,
                       ParallelPlan& plan, Progress& progress) {
    progress.begin("Making each rank's program");
    return RankPlanning(main, startup, moves, context).run(plan, progress);
}

} // namespace shardscope::pir_plan
