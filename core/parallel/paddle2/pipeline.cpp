#include "parallel/paddle2/pipeline.h"

#include "base/units.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

/// 1F1B lets earlier stages run ahead of later ones. It needs forward traffic to go only to later stages, backward
/// traffic only to earlier ones, and the ranks of a mesh to keep in step. Gives an op that breaks this.
const Op* opAgainstTheFlow(const Planning& job, const std::vector<int>& stages) {
    const auto stageOf = [&](const ProcessMesh& mesh) {
        const int first = stages[mesh.ranks().front()];
        return std::ranges::all_of(mesh.ranks(), [&](Rank rank) { return stages[rank] == first; }) ? first : -1;
    };
    for (const Block& block : job.program.blocks)
        for (const Op& op : block.ops) {
            if (op.role == OpRole::Optimize || (op.type != "reshard" && op.type != "c_allreduce_sum"))
                continue;
            const int from = stageOf(op.sharding->inputs[0][0].mesh), to = stageOf(op.sharding->mesh);
            if (from == -1 || to == -1 || (op.role == OpRole::Forward ? from > to : from < to))
                return &op;
        }
    return nullptr;
}

} // namespace

std::vector<int> assignStages(Planning& job) {
    std::vector<int> stages(job.world.ranks().size(), 0);
    for (int stage = static_cast<int>(job.knownMeshes.size()); stage-- > 0;)
        for (const Rank rank : job.knownMeshes[stage].ranks())
            stages[rank] = stage;
    const std::optional<Pipeline>& pipeline = job.request.pipeline;
    if (!pipeline || pipeline->schedule != Schedule::OneFOneB)
        return stages;

    if (const std::int64_t count = std::ssize(job.knownMeshes); pipeline->microBatches < count)
        job.refuse({.severity = Severity::Error,
                    .code = "too_few_micro_batches",
                    .message = fmt::format("Paddle's 1F1B schedule refuses {} for {} stages.",
                                           formatCount(pipeline->microBatches, "micro-batch", "micro-batches"), count),
                    .fix = "Use at least as many micro-batches as stages, or the FThenB schedule."});
    for (const Rank rank : job.world.ranks())
        if (std::ranges::none_of(job.knownMeshes, [&](const ProcessMesh& mesh) { return mesh.contains(rank); }))
            job.refuse({.severity = Severity::Error,
                        .code = "rank_without_stage",
                        .message = fmt::format(
                            "Paddle's 1F1B schedule raises TypeError on rank {}, which is in no stage's mesh.", rank),
                        .fix = "Let the stages' meshes share out all ranks, with none in common."});
    if (const Op* op = opAgainstTheFlow(job, stages)) {
        job.defect(
            {.severity = Severity::Warning,
             .code = "traffic_against_schedule",
             .message = fmt::format("A {} op communicates against the order of the stages, so the 1F1B schedule "
                                    "may hang or pair the wrong micro-batches.",
                                    nameOf(op->role)),
             .evidence = {op->reason},
             .fix = "List the meshes in the order of the layers and use each for one run of them, or use FThenB.",
             .place = job.placeOf(*op)});
        // As one stage, all ranks take turns in the same order.
        if (job.corrected)
            std::ranges::fill(stages, 0);
    }
    return stages;
}

} // namespace shardscope::paddle2
