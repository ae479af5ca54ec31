#include "base/units.h"
#include "parallel/paddle3/passes.h"
#include "sharding/mesh_algebra.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

/// The meshes in order, less those that enclose another or repeat its ranks.
std::vector<std::set<Rank>> stageRanks(const std::vector<NamedMesh>& meshes) {
    std::vector<std::set<Rank>> all;
    for (const NamedMesh& named : meshes)
        if (const std::set<Rank> ranks(named.mesh.ranks().begin(), named.mesh.ranks().end());
            std::ranges::find(all, ranks) == all.end())
            all.push_back(ranks);
    std::vector<std::set<Rank>> stages;
    std::ranges::copy_if(all, std::back_inserter(stages), [&](const std::set<Rank>& ranks) {
        return std::ranges::none_of(
            all, [&](const std::set<Rank>& other) { return other != ranks && std::ranges::includes(ranks, other); });
    });
    return stages;
}

/// Under 1F1B each stage takes the micro-batches in its own order. That works only while forward ops send to later
/// stages, backward ops send to earlier ones, and no collective spans two.
bool goesAgainstTheFlow(const ReshardPlan& plan, OpRole role, const std::vector<int>& stageOf) {
    for (const auto& [rank, own] : plan.ranks)
        for (const ReshardStep& step : own.steps) {
            const int stage = stageOf[rank];
            if (step.kind == ReshardStep::Kind::Send &&
                (role == OpRole::Forward ? stageOf[step.peer] < stage : stageOf[step.peer] > stage))
                return true;
            if (step.kind != ReshardStep::Kind::Send && step.kind != ReshardStep::Kind::Recv &&
                std::ranges::any_of(step.group, [&](Rank member) { return stageOf[member] != stage; }))
                return true;
        }
    return false;
}

void reportFlow(const TensorMove& move, const Program& source, Context& context) {
    context.findings.push_back(
        {.severity = Severity::Warning,
         .code = "move_against_pipeline",
         .message = fmt::format(
             "'{}' moves from mesh {} to {}, against the order of the stages, which a 1F1B schedule cannot do.",
             move.variable, compactText(move.from.mesh), compactText(move.to.mesh)),
         .evidence = {context.hasDefects()
                          ? "The stages wait for each other, or take one micro-batch's message for another's."
                          : "So all ranks finish each micro-batch before the next, and nothing overlaps."},
         .fix = "Put each layer on the same mesh as the one before it or on a later one, or use the FThenB schedule.",
         .place = placeOf(source, source.op(move.consumer))});
}

} // namespace

std::vector<int> stagesOfRanks(Rank rankCount, const Moves& moves, const Program& source, Context& context) {
    const std::vector<std::set<Rank>> stages = stageRanks(context.meshes);
    std::vector<int> stageOf(rankCount, 0);
    for (int stage = static_cast<int>(stages.size()); stage-- > 0;)
        for (const Rank rank : stages[stage])
            stageOf[rank] = stage;
    if (!context.request.pipeline || context.request.pipeline->schedule != Schedule::OneFOneB)
        return stageOf;

    if (context.placedByPaddle && context.microBatches() < std::ssize(stages))
        context.reportDefect(
            {.severity = Severity::Error,
             .code = "too_few_micro_batches",
             .message = fmt::format("Paddle refuses a 1F1B schedule with {} for {} stages.",
                                    formatCount(context.microBatches(), "micro-batch", "micro-batches"), stages.size()),
             .fix = fmt::format("Use at least {} micro-batches, or the FThenB schedule.", stages.size())});
    // Interleaved chunks go round the stages, and `interleave` has checked their order.
    const bool checksFlow = context.microBatches() > 1 && context.request.pipeline->virtualStages == 1;
    for (std::size_t i = 0; checksFlow && i < moves.moves.size(); ++i)
        if (moves.roles[i] != OpRole::Optimize && goesAgainstTheFlow(*moves.plans[i], moves.roles[i], stageOf)) {
            reportFlow(moves.moves[i], source, context);
            return context.hasDefects() ? stageOf : std::vector<int>(rankCount, 0);
        }
    return stageOf;
}

} // namespace shardscope::pir_plan
