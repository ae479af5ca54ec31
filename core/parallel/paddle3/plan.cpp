#include "base/text.h"
#include "base/units.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/shapes.h"

#include <algorithm>
#include <array>

namespace shardscope {
namespace pir_plan {
namespace {

ProgramPtr shared(Program program) {
    return std::make_shared<const Program>(std::move(program));
}

std::int64_t countReshards(const Program& program) {
    std::int64_t count = 0;
    forEachOp(program, 0, [&](const Op& op) { count += op.type == kReshard ? 1 : 0; });
    return count;
}

Result<void> checkRequest(const PlanRequest& request) {
    const std::vector<std::string> planners = reshardPlanners();
    if (!request.planner.empty() && std::ranges::find(planners, request.planner) == planners.end())
        return fail("there is no planner '{}', only {}", request.planner, listInWords(planners));
    if (request.zero < 0 || request.zero > 3)
        return fail("there is no ZeRO stage {}, only 1 to 3", request.zero);
    if (request.accumulate < 1 || (request.pipeline && request.pipeline->microBatches < 1))
        return fail("an update needs at least one step and one micro-batch");
    return {};
}

class Planner {
public:
    Planner(const PlanRequest& request, const Tuning* tuning, Progress& progress)
        : m_request(request), m_progress(progress), m_context{.request = request, .tuning = tuning} {}

    Result<ParallelPlan> run() {
        SS_TRY(checkRequest(m_request));
        m_plan.release = "3.3.1";
        SS_TRY(prepare());
        SS_TRY(placeTensors());
        SS_TRY(insertReshards());
        SS_TRY(orderOps());
        SS_TRY(planRanks(m_main, m_startup, m_moves, m_context, m_plan, m_progress));
        const std::vector<int> stages =
            stagesOfRanks(static_cast<Rank>(m_plan.ranks.size()), m_moves, *m_plan.source, m_context);
        for (std::size_t rank = 0; rank < stages.size(); ++rank)
            m_plan.ranks[rank].stage = stages[rank];
        m_plan.meshes = m_context.meshes;
        m_plan.moves = std::move(m_moves.moves);
        m_plan.findings = std::move(m_context.findings);
        sortBySeverity(m_plan.findings);
        return std::move(m_plan);
    }

private:
    int passesPerUpdate() const { return m_context.microBatches() * m_request.accumulate; }

    Result<void> keepStage(std::string name, std::string summary) {
        m_plan.stages.push_back({std::move(name), std::move(summary), {shared(compacted(m_main))}});
        if (m_progress.stopRequested())
            return cancelled();
        return {};
    }

    Result<void> prepare() {
        m_progress.begin("Completing placements");
        m_main = *m_request.main;
        for (int block = 0; block < std::ssize(m_main.blocks); ++block)
            for (int index = 0; index < std::ssize(m_main.blocks[block].ops); ++index)
                m_main.blocks[block].ops[index].origin = {block, index};
        const Annotations& annotations = m_request.annotations;
        const bool typed =
            std::ranges::any_of(m_main.variables(), [](const Variable& v) { return v.layout.has_value(); });
        const bool edited = !annotations.shards.empty() || !annotations.places.empty();
        // Paddle's placements are wrong for unequal pieces, so correcting them means deriving them again.
        m_context.placedByPaddle =
            typed && !edited && !(m_request.corrected && std::ranges::any_of(m_main.variables(), isUneven));
        if (typed && edited)
            reportDerivedAgain();

        const bool cuts = holdsWholeBatch(m_main, m_context);
        settleFeeds(m_main, m_context);
        SS_TRY(inferShapes(m_main));
        m_plan.source = shared(m_main);
        m_plan.stages.push_back(
            {"read", fmt::format("The program has {}.", formatCount(m_main.opCount(), "op")), {m_plan.source}});
        SS_TRY(normalize(m_main, m_context));
        SS_TRY(findRecomputed(m_main, *m_plan.source, m_context));
        m_startup = wholeStartup(m_request.startup.get());
        makeTwin(cuts);
        if (!cuts)
            return {};
        SS_TRY(cutToMicroBatch(m_main, m_context));
        return keepStage("micro-batch",
                         fmt::format("Shapes are those of one of {} micro-batches.", m_context.microBatches()));
    }

    void reportDerivedAgain() {
        m_context.findings.push_back(
            {.code = "placements_derived_again",
             .message = "The scenario annotates a program that Paddle had placed, so only its feeds, parameters and "
                        "reshards keep their placements, and the rest follows by Shardscope's rules.",
             .fix = "Remove 'shard' and 'place' to see Paddle's own plan."});
    }

    /// A program for a whole batch is its own judge. One for a micro-batch must merge its gradients too.
    void makeTwin(bool holdsBatch) {
        Program main = withoutDistribution(m_main);
        Program startup = m_startup;
        if (!holdsBatch && m_context.microBatches() > 1)
            m_plan.twinPipeline = Pipeline{m_request.pipeline->schedule, m_context.microBatches()};
        if (const int count = holdsBatch ? m_request.accumulate : passesPerUpdate(); count > 1)
            mergeGradients(main, startup, count, nullptr);
        if (m_request.accumulate > 1)
            updateEvery(main, startup, m_request.accumulate);
        m_plan.twin.main = shared(std::move(main));
        if (startup.opCount() > 0)
            m_plan.twin.startup = shared(std::move(startup));
    }

    /// A pass with nothing to do is left out.
    Result<void> keepIfAny(std::string name, std::int64_t count, std::string_view noun, std::string_view what) {
        if (count == 0)
            return {};
        return keepStage(std::move(name), fmt::format("{}: {}.", what, formatCount(count, noun)));
    }

    Result<void> placeTensors() {
        SS_TRY(annotate(m_main, *m_plan.source, m_context));
        SS_TRY(complete(m_main, m_context));
        SS_TRY(keepStage("complete", m_context.spread.empty()
                                         ? "Every op has the placements that Paddle gave it or its values."
                                         : fmt::format("Placements spread to {}.",
                                                       formatCount(std::ssize(m_context.spread), "op"))));
        const bool tuned = m_context.tuning != nullptr;
        if (tuned)
            SS_TRY(keepIfAny("vocabulary", splitVocabulary(m_main, m_context), "op",
                             "Lookups and losses work on a rank's own part of the vocabulary"));
        if (m_request.zero > 0) {
            constexpr std::array kSplit = {"The optimizer's state is", "Gradients and the optimizer's state are",
                                           "Weights, gradients and the optimizer's state are"};
            const int count = splitOptimizerState(m_main, m_context);
            SS_TRY(keepStage(
                "zero", fmt::format("{} split for {}.", kSplit[m_request.zero - 1], formatCount(count, "parameter"))));
        }
        if (tuned)
            sumGradientsInPlace(m_main, m_startup, passesPerUpdate());
        if (tuned ? passesPerUpdate() == 1 : !m_request.pipeline && m_request.accumulate == 1)
            return {};
        if (!tuned)
            mergeGradients(m_main, m_startup, passesPerUpdate(), &m_context);
        return keepStage("gradient merge", fmt::format("Each update reads the gradients of {}.",
                                                       formatCount(passesPerUpdate(), "pass", "passes")));
    }

    Result<void> insertReshards() {
        m_progress.begin("Planning reshards");
        partition(m_main, m_context);
        SS_TRY(keepStage("partition", fmt::format("With {}, every op gets its tensors as it needs them.",
                                                  formatCount(countReshards(m_main), "reshard"))));
        tidy(m_main, m_context);
        const std::vector<Finding> earlier = m_context.findings;
        SS_TRY(settleMoves());
        SS_TRY(keepStage("tidy", fmt::format("Splitting, dropping and sharing leave {}.",
                                             formatCount(countReshards(m_main), "reshard"))));
        if (m_request.pipeline && m_request.pipeline->virtualStages > 1) {
            SS_TRY(interleave(m_main, m_context));
            SS_TRY(
                keepStage("interleave", fmt::format("Each stage's ops fall into {} chunks, which 1F1B takes in turn.",
                                                    m_request.pipeline->virtualStages)));
        }
        if (m_context.tuning != nullptr)
            bucketGradients(m_main, m_startup, m_context);
        if (m_context.buckets.empty())
            return {};
        m_context.findings = earlier;
        SS_TRY(settleMoves());
        return keepIfAny("buckets", std::ssize(m_context.buckets), "bucket",
                         "Whole layers' gradients share a buffer, which one call sums over dp");
    }

    Result<void> settleMoves() {
        m_main = compacted(std::move(m_main));
        m_moves = SS_TRY(planMoves(m_main, *m_plan.source, m_context));
        m_plan.layouts.clear();
        for (const Variable& variable : m_main.variables())
            if (variable.layout)
                m_plan.layouts.emplace(variable.name, *variable.layout);
        return {};
    }

    /// These copy and move ops. A copy of a reshard carries out the same move again.
    Result<void> orderOps() {
        if (!m_context.recomputed.empty())
            SS_TRY(keepStage("recompute", fmt::format("The backward pass repeats {}, whose results need not be kept.",
                                                      formatCount(recompute(m_main, m_context), "op"))));
        SS_TRY(
            keepIfAny("regather", regather(m_main, m_context), "reshard",
                      "A rank keeps only its own part of what it gathered, and gathers again for the backward pass"));
        if (m_context.tuning == nullptr || !m_context.tuning->overlap)
            return {};
        return keepIfAny("overlap", overlapCalls(m_main, m_context), "reshard",
                         "The calls of dp start early, on a side stream");
    }

    const PlanRequest& m_request;
    Progress& m_progress;
    Context m_context;
    Program m_main;
    Program m_startup;
    Moves m_moves;
    ParallelPlan m_plan;
};

} // namespace

void Context::reportDefect(Finding finding) {
    if (std::ranges::find(findings, finding.code, &Finding::code) != findings.end())
        return;
    if (!hasDefects()) {
        finding.severity = Severity::Info;
        finding.evidence.emplace_back("This run is corrected, and does without the defect.");
    }
    findings.push_back(std::move(finding));
}

Place placeOf(const Program& program, const Op& op) {
    return {.op = op.origin, .source = program.locationOf(op)};
}

} // namespace pir_plan

Result<ParallelPlan> planPaddle3(const PlanRequest& request, Progress& progress) {
    return pir_plan::Planner(request, nullptr, progress).run();
}

Result<ParallelPlan> planPaddle3(const PlanRequest& request, const Tuning& tuning, Progress& progress) {
    return pir_plan::Planner(request, &tuning, progress).run();
}

} // namespace shardscope
