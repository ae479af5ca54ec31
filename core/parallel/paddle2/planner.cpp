// Runs the Paddle 2 passes in order, and keeps the programs after each.

#include "base/text.h"
#include "base/units.h"
#include "parallel/paddle2/passes.h"
#include "parallel/paddle2/pipeline.h"
#include "parallel/paddle2/rank_passes.h"

#include <algorithm>

namespace shardscope {
namespace paddle2 {
namespace {

/// A working copy in which every op knows its origin. Feeds and fetches go by name, so their ops are left out.
Program workingCopy(const Program& source) {
    Program program = source;
    for (int block = 0; block < std::ssize(program.blocks); ++block) {
        std::vector<Op>& ops = program.blocks[block].ops;
        for (int index = 0; index < std::ssize(ops); ++index) {
            ops[index].origin = {block, index};
            ops[index].sharding.reset();
        }
        std::erase_if(ops, [](const Op& op) { return op.type == "feed" || op.type == "fetch"; });
    }
    // Older files do not mark parameters or feeds. They are what the forward pass reads and does not make; it may
    // update them in place, as batch_norm does its running mean.
    const bool marksParameters = std::ranges::any_of(program.variables(), &Variable::parameter);
    const bool marksFeeds = std::ranges::any_of(program.variables(), &Variable::feed);
    std::set<VarId> written;
    for (const Block& block : program.blocks)
        for (const Op& op : block.ops)
            for (const VarId id : op.role == OpRole::Forward ? op.allOutputs() : std::vector<VarId>())
                if (std::ranges::count(op.allInputs(), id) == 0)
                    written.insert(id);
    for (const Block& block : program.blocks)
        for (const Op& op : block.ops)
            for (const VarId id : op.role == OpRole::Forward ? op.allInputs() : std::vector<VarId>())
                if (Variable& variable = program.variable(id); isTensor(variable) && !written.contains(id)) {
                    variable.parameter |= !marksParameters && variable.persistable;
                    variable.feed |= !marksFeeds && !variable.persistable;
                }
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        program.variable(id).layout.reset();
        program.variable(id).annotated = false;
    }
    return program;
}

Result<ProcessMesh> checkRequest(const PlanRequest& request) {
    constexpr Rank kMostRanks = 1 << 20;
    const Location where{request.main->file};
    if (request.annotations.meshes.empty())
        return fail(where, "there is no mesh to spread the program over: give 'meshes' or 'data_parallel'");
    if (request.zero != 0)
        return fail(where, "'zero' is modelled only for Paddle 3, and this is a Paddle 2 ProgramDesc");
    if (request.pipeline && request.pipeline->virtualStages > 1)
        return fail(where, "'virtual_stages' is modelled only for Paddle 3, and this is a Paddle 2 ProgramDesc");
    if (const auto names = reshardPlanners();
        !request.planner.empty() && std::ranges::count(names, request.planner) == 0)
        return fail(where, "there is no reshard planner '{}': they are {}", request.planner, listInWords(names));
    for (const Block& block : request.main->blocks)
        for (const Op& op : block.ops)
            if (op.attributes.has("ring_id") && (op.type.starts_with("c_") || op.type.ends_with("_v2")))
                return fail(request.main->locationOf(op),
                            "the program already communicates ({}), so it is one rank's and cannot be annotated; list "
                            "such programs under 'ranks'",
                            op.type);
    Rank last = 0;
    for (const NamedMesh& named : request.annotations.meshes)
        last = std::max(last, *std::ranges::max_element(named.mesh.ranks()));
    if (last >= kMostRanks)
        return fail(where, "a mesh lists rank {}, but a job can have at most {} ranks", last, formatCount(kMostRanks));
    std::vector<Rank> ranks(last + 1);
    for (Rank rank = 0; rank <= last; ++rank)
        ranks[rank] = rank;
    // A mesh is compared with its own copies at no cost.
    for (const NamedMesh& named : request.annotations.meshes)
        if (named.mesh.axisCount() == 1 && named.mesh.ranks() == ranks)
            return named.mesh;
    return ProcessMesh::line(std::move(ranks), "all");
}

/// Paddle raises on a branch with a gradient. We do not model how it splits a loop with one.
void checkControlFlow(Planning& job) {
    for (const Block& block : job.program.blocks)
        for (const Op& op : block.ops) {
            if (!trainsInBlock(job.program, op))
                continue;
            const bool raises = op.type == "conditional_block_grad";
            job.refuse({.severity = raises ? Severity::Error : Severity::Warning,
                        .code = raises ? "branch_has_gradient" : "block_runs_unsplit",
                        .message = raises ? "Paddle raises KeyError on a conditional block that has a gradient."
                                          : fmt::format("How Paddle splits {} is not modelled: it runs unsplit on all "
                                                        "ranks here, and the rest of the job as designed.",
                                                        describeOp(op)),
                        .fix = raises ? "Compute both branches and choose with paddle.where." : "",
                        .place = job.placeOf(op)});
        }
}

class Planner {
public:
    Planner(const PlanRequest& request, const ProcessMesh& world, bool corrected, Progress& progress)
        : m_job{.request = request, .corrected = corrected, .program = workingCopy(*request.main), .world = world},
          m_progress(progress) {}

    /// Stops early where Paddle refuses the job.
    Result<void> run() {
        const PlanRequest& request = m_job.request;
        m_plan = {.release = "2.6.2", .source = request.main, .meshes = request.annotations.meshes};
        m_plan.stages.push_back(
            {"read",
             fmt::format("The one-device program, with {}.", formatCount(request.main->opCount(), "op")),
             {request.main}});
        SS_TRY(makeTwin());
        checkControlFlow(m_job);
        using Pass = std::function<Result<std::string>(Planning&)>;
        const std::vector<std::pair<std::string, Pass>> passes = {{"micro-batch", cutMicroBatch},
                                                                  {"complete", completeForward},
                                                                  {"complete backward", completeBackward},
                                                                  {"control flow", widenControlFlow},
                                                                  {"complete update", completeUpdate},
                                                                  {"recompute", insertRecompute},
                                                                  {"synchronise", synchronise},
                                                                  {"reshard", insertReshards},
                                                                  {"partition", partition}};
        for (const auto& [name, pass] : passes) {
            SS_TRY(begin(name));
            std::string summary = SS_TRY(pass(m_job));
            if (m_job.refused)
                return {};
            if (!summary.empty())
                m_plan.stages.push_back({name,
                                         std::move(summary),
                                         {name == "partition" ? m_job.world.ranks().size() : 1,
                                          std::make_shared<const Program>(m_job.program)}});
        }
        checkFeedSplits(m_job);
        const std::vector<int> stages = assignStages(m_job);
        if (m_job.refused)
            return {};
        SS_TRY(splitRanks(stages));
        SS_TRY(clip());
        SS_TRY(merge());
        for (const Variable& variable : m_job.program.variables())
            if (isTensor(variable))
                m_plan.layouts.emplace(variable.name, *variable.layout);
        m_plan.moves = std::move(m_job.tensorMoves);
        return {};
    }

    bool refused() const { return m_job.refused; }
    std::vector<Finding> takeFindings() { return std::move(m_job.findings); }
    ParallelPlan takePlan() { return std::move(m_plan); }

private:
    Result<void> begin(const std::string& pass) {
        m_progress.begin("Planning: " + pass);
        return m_progress.stopRequested() ? Result<void>(cancelled()) : Result<void>();
    }

    /// The runs of the program for one update.
    int mergedRuns(bool microBatches) const {
        const PlanRequest& request = m_job.request;
        return request.accumulate * (request.pipeline && microBatches ? request.pipeline->microBatches : 1);
    }

    Result<void> makeTwin() {
        const PlanRequest& request = m_job.request;
        m_plan.twin = {.main = request.main, .startup = request.startup};
        if (SS_TRY(holdsMicroBatch(m_job)))
            m_plan.twinPipeline = request.pipeline;
        if (const int runs = mergedRuns(m_plan.twinPipeline.has_value()); runs > 1) {
            Program main = m_job.program, startup = request.startup ? *request.startup : Program();
            mergeGradients(main, startup, runs);
            m_plan.twin = {.main = std::make_shared<const Program>(std::move(main)),
                           .startup = std::make_shared<const Program>(std::move(startup))};
        }
        return {};
    }

    void keepRanks(std::string name, std::string summary) {
        PassStage& stage = m_plan.stages.emplace_back(PassStage{std::move(name), std::move(summary)});
        for (const RankSpec& rank : m_plan.ranks)
            stage.programs.push_back(rank.main);
    }

    Result<void> splitRanks(const std::vector<int>& stages) {
        SS_TRY(begin("prune"));
        GroupTable groups(m_job);
        const RankSignatures signatures(m_job);
        std::map<std::vector<std::int64_t>, RankSpec> alike;
        for (const Rank rank : m_job.world.ranks()) {
            if (m_progress.stopRequested())
                return cancelled();
            m_progress.setFraction(static_cast<double>(rank) / static_cast<double>(stages.size()));
            const Rings& rings = m_rings.emplace_back(groups.ringsOf(rank));
            RankSpec& shared = alike[signatures.of(rank, rings, groups)];
            if (!shared.main) {
                shared.main = std::make_shared<const Program>(pruneForRank(m_job, rank, rings));
                shared.startup = std::make_shared<const Program>(startupForRank(m_job, *shared.main, rank, rings));
            }
            RankSpec& spec = m_plan.ranks.emplace_back(shared);
            spec.stage = stages[rank];
            groups.describe(rings, rank, spec);
        }
        keepRanks("prune", fmt::format("Turns moves into ops and drops other ranks' ops, which leaves {} for {}.",
                                       formatCount(std::ssize(alike), "distinct program"),
                                       formatCount(std::ssize(stages), "rank")));
        return {};
    }

    Result<void> clip() {
        GlobalNormClip clip(m_job);
        if (!clip.isNeeded())
            return {};
        SS_TRY(begin("clip"));
        std::map<std::pair<ProgramPtr, std::vector<bool>>, ProgramPtr> alike;
        for (const Rank rank : m_job.world.ranks()) {
            ProgramPtr& main = m_plan.ranks[rank].main;
            const std::vector<bool> counted = clip.countedBy(rank, *main, m_rings[rank]);
            ProgramPtr& clipped = alike[{main, counted}];
            if (!clipped)
                clipped = std::make_shared<const Program>(clip.apply(*main, counted));
            main = clipped;
        }
        keepRanks("clip", "Counts each piece of a gradient on one rank, and adds up the global norm over all.");
        return {};
    }

    Result<void> merge() {
        const int runs = mergedRuns(true);
        if (runs <= 1 && !m_job.request.pipeline)
            return {};
        SS_TRY(begin("gradient merge"));
        std::int64_t gradients = 0;
        std::map<ProgramPtr, std::pair<ProgramPtr, ProgramPtr>> alike;
        for (RankSpec& rank : m_plan.ranks) {
            std::pair<ProgramPtr, ProgramPtr>& merged = alike[rank.main];
            if (!merged.first) {
                Program main = *rank.main, startup = *rank.startup;
                gradients += mergeGradients(main, startup, runs);
                for (const Variable& variable : main.variables())
                    if (variable.layout && variable.name.ends_with("@MERGE"))
                        m_plan.layouts.emplace(variable.name, *variable.layout);
                merged = {std::make_shared<const Program>(std::move(main)),
                          std::make_shared<const Program>(std::move(startup))};
            }
            std::tie(rank.main, rank.startup) = merged;
        }
        if (gradients > 0)
            keepRanks("gradient merge", fmt::format("Adds up each gradient over {}, and updates once with the mean.",
                                                    formatCount(runs, "run")));
        return {};
    }

    Planning m_job;
    Progress& m_progress;
    ParallelPlan m_plan;
    std::vector<Rings> m_rings;
};

} // namespace
} // namespace paddle2

/// The job is always planned as Paddle would first, since that is how its defects are found.
Result<ParallelPlan> planPaddle2(const PlanRequest& request, Progress& progress) {
    const ProcessMesh world = SS_TRY(paddle2::checkRequest(request));
    std::optional<paddle2::Planner> planner(std::in_place, request, world, false, progress);
    SS_TRY(planner->run());
    std::vector<Finding> findings = planner->takeFindings();
    const bool asDesigned = request.corrected || planner->refused();
    if (asDesigned) {
        planner.emplace(request, world, true, progress);
        SS_TRY(planner->run());
    }
    for (Finding& finding : findings) {
        if (request.corrected) {
            finding.severity = Severity::Info;
            finding.message = "Avoided: " + finding.message;
        } else if (asDesigned && finding.severity == Severity::Error) {
            finding.evidence.emplace_back("Paddle gives no programs for this job, so those shown are as designed.");
        }
    }
    ParallelPlan plan = planner->takePlan();
    plan.findings = std::move(findings);
    return plan;
}

} // namespace shardscope
