// Interleaved 1F1B (Narayanan et al., 2021). With 2 stages and 2 chunks the forward pass has four *positions*: on stage
// 0, 1, 0 and 1, in chunks 0, 0, 1 and 1. The backward pass goes through them in reverse.

#include "base/units.h"
#include "parallel/paddle3/passes.h"
#include "sim/executable.h"

#include <algorithm>

namespace shardscope::pir_plan {

Result<void> interleave(Program& program, const Context& context) {
    const int stages = static_cast<int>(context.meshes.size()), chunks = context.request.pipeline->virtualStages;
    const Location where{program.file};
    if (stages == 1)
        return fail(where, "virtual_stages interleaves a pipeline, but all ops are on one mesh");
    if (context.microBatches() % stages != 0)
        return fail(where, "under virtual_stages, the {} must be a multiple of the {} stages",
                    formatCount(context.microBatches(), "micro-batch", "micro-batches"), stages);
    int position = 0, furthest = 0;
    std::map<VarId, int> madeAt;
    for (Op& op : program.blocks[0].ops) {
        if (op.role == OpRole::Optimize || isDeclaration(op))
            continue;
        const int direction = op.role == OpRole::Forward ? 1 : -1;
        // A constant is made before all that may read it.
        if (!op.sharding) {
            op.attributes.set(kChunkAttribute, std::int64_t{direction > 0 ? 0 : chunks - 1});
            continue;
        }
        const ProcessMesh& mesh = op.type == kReshard ? op.sharding->outputs[0][0].mesh : op.sharding->mesh;
        const auto stage = std::ranges::find(context.meshes, mesh, &NamedMesh::mesh) - context.meshes.begin();
        while (position >= 0 && stage < stages && position % stages != stage)
            position += direction;
        const auto source = madeAt.find(firstInput(op));
        if (position < 0 || stage == stages ||
            (crossesMeshes(op) && (source == madeAt.end() || source->second != position - direction)))
            return fail(program.locationOf(op),
                        "under virtual_stages a tensor goes only from one chunk to the next, but '{}' does not",
                        program.variable(firstInput(op) == kNoVar ? firstOutput(op) : firstInput(op)).name);
        furthest = std::max(furthest, position);
        op.attributes.set(kChunkAttribute, std::int64_t{position / stages});
        if (crossesMeshes(op))
            op.attributes.set(kSenderChunkAttribute, std::int64_t{source->second / stages});
        for (const VarId id : op.allOutputs())
            madeAt[id] = position;
    }
    if (furthest + 1 != stages * chunks)
        return fail(where, "{} of {} need {} runs of ops that take the meshes in turn, but the forward pass has {}",
                    formatCount(stages, "stage"), formatCount(chunks, "chunk"), stages * chunks, furthest + 1);
    return {};
}

} // namespace shardscope::pir_plan
