// Making a tensor again in the backward pass, so that its memory goes in between. A copy writes the variables of its
// original: nothing then keeps the first results alive, and a dropout draws the same mask.

#include "ops/control.h"
#include "ops/evaluate.h"
#include "parallel/paddle3/passes.h"
#include "parallel/recompute_segments.h"
#include "parallel/training_parts.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

/// For each variable: how often the forward and backward passes write it.
std::vector<int> countWrites(const Program& program) {
    std::vector<int> writes(program.variables().size());
    for (const Op& op : program.blocks[0].ops)
        if (op.role != OpRole::Optimize)
            for (const VarId id : writesOf(program, op))
                ++writes[id];
    return writes;
}

/// Whether running the op again later gives the same results, changes nothing else, and needs no other stage.
bool canRepeat(const Program& program, const Op& op, const std::vector<int>& writes) {
    const auto isSteady = [&](VarId id) { return writes[id] <= 1; };
    return controlOf(op) == Control::None && !isNaming(op) && !crossesMeshes(op) && !op.allInputs().empty() &&
           writtenInPlace(op).empty() && std::ranges::all_of(op.allInputs(), isSteady) &&
           std::ranges::all_of(op.allOutputs(),
                               [&](VarId id) { return isSteady(id) && !program.variable(id).persistable; });
}

Op repeated(Op op, const std::string& why) {
    training::setRole(op, OpRole::Backward);
    op.reason = op.reason.empty() ? why : why + " " + op.reason;
    return op;
}

} // namespace

Result<void> findRecomputed(const Program& program, const Program& source, Context& context) {
    std::set<OpRef> present;
    forEachOp(program, 0, [&](const Op& op) { present.insert(op.origin); });
    // The user counts the ops of the file, of which those that pack lists or only annotate are gone by now.
    Annotations asked = context.request.annotations;
    const std::vector<OpRef> written = writtenOps(source, 0);
    for (RecomputeSegment& segment : asked.recompute)
        for (const int index : segment.block == 0 ? std::exchange(segment.ops, {}) : std::vector<int>())
            if (const bool known = index >= 0 && index < std::ssize(written);
                !known || present.contains(written[index]))
                segment.ops.push_back(known ? written[index].index : index);
    const std::vector<OpSegment> segments = SS_TRY(recomputeSegments(program, asked));
    for (std::size_t segment = 0; segment < segments.size(); ++segment)
        for (const int index : segments[segment])
            context.recomputed[program.blocks[0].ops[index].origin] = segment;
    return {};
}

std::int64_t recompute(Program& program, const Context& context) {
    const std::vector<int> writes = countWrites(program);
    std::map<std::size_t, std::vector<Op>> copies;
    // The results that only their own segment reads in the forward pass.
    std::map<VarId, std::size_t> dropped;
    std::vector<Op> ops;
    std::int64_t count = 0;
    for (Op& op : program.blocks[0].ops) {
        const auto segment = context.recomputed.find(op.origin);
        const bool repeats =
            op.role == OpRole::Forward && segment != context.recomputed.end() && canRepeat(program, op, writes);
        for (const VarId id : readsOf(program, op)) {
            const auto maker = dropped.find(id);
            if (maker == dropped.end() || op.role == OpRole::Optimize)
                continue;
            if (op.role == OpRole::Backward) {
                count += std::ssize(copies[maker->second]);
                std::ranges::move(std::exchange(copies[maker->second], {}), std::back_inserter(ops));
            } else if (!repeats || maker->second != segment->second) {
                dropped.erase(maker);
            }
        }
        if (repeats) {
            for (const VarId id : op.allOutputs())
                dropped[id] = segment->second;
            Op& copy = copies[segment->second].emplace_back(
                repeated(op, "Only what enters its segment was kept, so it runs again for the backward pass."));
            if (const std::string unit = unitOf(op); !unit.empty())
                copy.attributes.set("struct_name",
                                    unit + "recompute/" + op.attributes.string("struct_name")->substr(unit.size()));
        }
        ops.push_back(std::move(op));
    }
    program.blocks[0].ops = std::move(ops);
    return count;
}

std::int64_t regather(Program& program, const Context& context) {
    const std::vector<int> writes = countWrites(program);
    std::map<VarId, Op> gathers;
    std::vector<Op> ops;
    std::int64_t count = 0;
    for (Op& op : program.blocks[0].ops) {
        if (op.role == OpRole::Forward && isGather(op) && canRepeat(program, op, writes)) {
            const bool ofWeight = program.variable(firstInput(op)).parameter;
            if (ofWeight ? context.request.zero == 3
                         : context.tuning != nullptr && context.tuning->regathersActivations)
                gathers.emplace(firstOutput(op), repeated(op, "Only the rank's own part was kept."));
        }
        const std::vector<VarId> read = op.role == OpRole::Backward ? readsOf(program, op) : std::vector<VarId>();
        for (const VarId id : read) {
            if (!gathers.contains(id) || std::ranges::count(read, id) == std::ranges::count(shapeOnlyInputsOf(op), id))
                continue;
            ops.push_back(std::move(gathers.extract(id).mapped()));
            ++count;
        }
        ops.push_back(std::move(op));
    }
    program.blocks[0].ops = std::move(ops);
    return count;
}

} // namespace shardscope::pir_plan
