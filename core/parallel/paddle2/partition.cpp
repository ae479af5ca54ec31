#include "base/units.h"
#include "parallel/paddle2/labels.h"
#include "parallel/paddle2/op_builder.h"
#include "parallel/paddle2/passes.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

void divideShapeAttribute(Op& op) {
    const auto shape = op.attributes.integers("shape");
    for (const Operand& operand : outputsOf(op))
        if (shape && operand.slot == "Out" && !operand.view.isReplicated()) {
            op.attributes.set("shape", localShape(*shape, operand.view));
            op.reason += op.reason.empty() ? "Its shape attribute is that of one rank's piece." : "";
        }
}

/// A lookup in a table that is split by rows. Its `start_index` is set for each rank later.
void splitEmbedding(Op& op) {
    const std::vector<Operand> inputs = inputsOf(op);
    const auto table = std::ranges::find(inputs, "W", &Operand::slot);
    const int meshAxis = table == inputs.end() ? -1 : table->view.mapping(2).front();
    if (meshAxis == -1)
        return;
    OpBuilder builder(op.type.ends_with("_grad") ? "c_embedding_grad" : "c_embedding", op.role, op,
                      "Each rank has some rows of the table, and gives zeros for the other ids.");
    Op local = builder.int32("mesh_axis", meshAxis).int64("vocab_size", -1).take();
    for (const Attribute& attribute : op.attributes.all())
        if (isOneOf(attribute.name, {"op_callstack", "op_namescope", "op_role_var"}))
            local.attributes.append(attribute);
    local.inputs = std::move(op.inputs);
    local.outputs = std::move(op.outputs);
    local.sharding = std::move(op.sharding);
    op = std::move(local);
}

/// A reader declares the shapes of all that it reads, end to end.
void resizeReaders(Program& program, std::vector<Op>& ops) {
    Op* reader = nullptr;
    for (Op& op : ops) {
        if (op.type == "create_py_reader")
            reader = &op;
        if (op.type != "read" || reader == nullptr)
            continue;
        Shape lengths;
        for (const VarId id : op.allOutputs())
            for (const std::int64_t length : program.variable(id).shape.value_or(Shape()))
                lengths.push_back(length);
        reader->attributes.set("shape_concat", std::move(lengths));
    }
}

} // namespace

std::string partition(Planning& job) {
    Program& program = job.program;
    std::int64_t cut = 0;
    for (VarId id = 0; id < std::ssize(program.variables()); ++id)
        if (Variable& variable = program.variable(id); variable.shape && !splitAxesOf(*variable.layout).empty()) {
            variable.shape = localShape(*variable.shape, *variable.layout);
            ++cut;
        }
    for (Block& block : program.blocks) {
        for (Op& op : block.ops)
            if (statesItsShape(op))
                divideShapeAttribute(op);
            else if (op.type.starts_with("lookup_table"))
                splitEmbedding(op);
        resizeReaders(program, block.ops);
    }
    return fmt::format("Cuts {} down to one rank's piece; every rank still has all ops.", formatCount(cut, "tensor"));
}

} // namespace shardscope::paddle2
