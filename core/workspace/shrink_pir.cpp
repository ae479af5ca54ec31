// PIR cannot be written again, but a sketch is PIR too, and can.

#include "workspace/shrinker.h"

#include <algorithm>

namespace shardscope {
namespace {

/// An `input` or a `parameter` that declares the op's result.
Op sourceOf(const Variable& variable, Op op) {
    op.attributes = {};
    op.attributes.set("shape", variable.shape.value_or(Shape()));
    op.attributes.set("dtype", std::string(nameOf(variable.dtype)));
    return op;
}

/// A sketch has lists in place of `combine` and `split`, and names a value by assigning it.
Program asSketch(Program program) {
    program.format = ProgramFormat::Sketch;
    std::vector<Op>& ops = program.blocks.front().ops;
    std::map<VarId, std::vector<VarId>> lists;
    std::map<VarId, std::size_t> writers;
    for (Op& op : std::exchange(ops, {})) {
        const std::vector<VarId> inputs = op.allInputs(), outputs = op.allOutputs();
        if (op.type == "builtin.combine" && outputs.size() == 1) {
            lists[outputs.front()] = inputs;
            continue;
        }
        if (op.type == "builtin.split" && inputs.size() == 1 && writers.contains(inputs.front())) {
            ops[writers[inputs.front()]].outputs = op.outputs;
            continue;
        }
        for (Slot& slot : op.inputs)
            if (slot.variables.size() == 1 && lists.contains(slot.variables.front()))
                slot.variables = lists[slot.variables.front()];
        for (const char* unread : {"op_callstack", "struct_name", "stop_gradient", "persistable", "place", "op_role",
                                   "chunk_id", "op_dist_attr", "origin_id"})
            op.attributes.erase(unread);
        if ((op.type == "pd_op.data" || op.type == "builtin.parameter") && outputs.size() == 1)
            op = sourceOf(program.variable(outputs.front()), op);
        else if (op.type == "builtin.shadow_output" || op.type == "builtin.set_parameter" || op.type == "pd_op.fetch")
            op = {.type = "pd_op.assign", .inputs = op.inputs, .outputs = op.outputs};
        if (outputs.size() == 1)
            writers[outputs.front()] = ops.size();
        ops.push_back(std::move(op));
    }
    return program;
}

} // namespace

bool sketchPir(Shrinker& shrinker) {
    Scenario candidate = shrinker.scenario();
    bool any = false;
    for (ProgramSource* source : sourcesOf(candidate)) {
        const ProgramPtr program = shrinker.read(*source);
        if (!program || shrinker.load(*source) || program->blocks.size() > 1)
            continue;
        any = shrinker.store(asSketch(*program), *source);
        source->startup.clear();
        source->sources.clear();
    }
    return any && shrinker.attemptRenamed(std::move(candidate));
}

} // namespace shardscope
