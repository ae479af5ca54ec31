#include "ops/communication.h"
#include "ops/control.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/shapes.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

void eraseOps(Program& program, const std::function<bool(const Op&)>& unwanted) {
    for (Block& block : program.blocks)
        std::erase_if(block.ops, unwanted);
}

Result<void> checkOp(const Program& program, const Op& op, const Context& context) {
    const Location where = program.locationOf(op);
    const bool moves = op.type == kReshard || op.type == kShardTensor;
    if (op.type.starts_with("dist_op.") && !moves)
        return fail(where, "{} cannot be planned: of Paddle's distributed ops, only reshard and shard_tensor can",
                    op.type);
    if (moves && (firstInput(op) == kNoVar || firstOutput(op) == kNoVar || !program.variable(firstOutput(op)).layout))
        return fail(where, "{} needs an operand, and a result with a distributed type", op.type);
    if (!context.placedByPaddle && communicationOf(op))
        return fail(where, "the program already communicates ({}), so it cannot be split again; list it under 'ranks'",
                    op.shortType());
    return {};
}

/// Each `shard_tensor` hands its type to the tensor before it. After anything but a feed or a parameter it is a move.
void removeShardTensors(Program& program) {
    std::set<VarId> declared;
    Substitution replaced;
    editEachOp(program, 0, [&](Op& op) {
        if (isDeclaration(op))
            declared.insert(firstOutput(op));
        if (op.type != kShardTensor)
            return;
        const Layout layout = *program.variable(firstOutput(op)).layout;
        Variable& operand = program.variable(firstInput(op));
        if (operand.layout ? *operand.layout != layout : !declared.contains(firstInput(op)) && !layout.isReplicated()) {
            op.type = kReshard;
            op.sharding.reset();
            return;
        }
        operand.layout = layout;
        operand.annotated = true;
        operand.layoutReason = "The program passes it to shard_tensor.";
        replaced[firstOutput(op)] = firstInput(op);
    });
    eraseOps(program, [](const Op& op) { return op.type == kShardTensor; });
    for (Op& op : program.blocks[0].ops)
        substitute(program, op, replaced);
}

/// Paddle declares the learning rate once on each mesh. It is one variable here, which all ranks set alike.
void mergeRepeatedDeclarations(Program& program) {
    std::set<VarId> seen;
    std::set<VarId> repeated;
    eraseOps(program, [&](const Op& op) {
        if (!isDeclaration(op) || seen.insert(firstOutput(op)).second)
            return false;
        repeated.insert(firstOutput(op));
        return true;
    });
    editEachOp(program, 0, [&](Op& op) {
        if (!isDeclaration(op) || firstOutput(op) == kNoVar || !repeated.contains(firstOutput(op)))
            return;
        if (std::optional<Layout>& layout = program.variable(firstOutput(op)).layout;
            layout && layout->isReplicated()) {
            layout.reset();
            op.sharding.reset();
        }
    });
}

/// A program that was not built by `dist.to_static` marks no roles, so they follow from its gradient ops: backward
/// runs from the loss's own gradient to the last of them, and the rest is the update.
void inferRoles(Program& program) {
    std::vector<Op>& ops = program.blocks[0].ops;
    if (std::ranges::any_of(ops, [](const Op& op) { return op.attributes.integer("op_role").value_or(0) > 0; }))
        return;
    const auto differentiates = [&](const Op& op) {
        bool found = op.type.ends_with("_grad");
        for (const int inner : op.blocks)
            forEachOp(program, inner, [&](const Op& nested) { found |= controlOf(nested) == Control::StackPop; });
        return found;
    };
    auto first = std::ranges::find_if(ops, differentiates);
    if (first == ops.end())
        return;
    auto end = std::find_if(ops.rbegin(), ops.rend(), differentiates).base();
    const auto isOneOf = [](const Op& op, std::initializer_list<std::string_view> names) {
        return std::ranges::find(names, op.shortType()) != names.end();
    };
    for (auto op = first; op != ops.begin() && isOneOf(op[-1], {"full", "full_like", "scale", "cast"}); --op)
        if (op[-1].shortType() == "full_like")
            first = op - 1;
    while (end != ops.end() && isOneOf(*end, {"combine", "split", "add_n"}))
        ++end;
    for (auto op = first; op != ops.end(); ++op) {
        op->role = op < end ? OpRole::Backward : OpRole::Optimize;
        for (const int inner : op->blocks)
            editEachOp(program, inner, [&](Op& nested) { nested.role = op->role; });
    }
}

/// Replaces each list by its tensors, and drops the ops that only pack and unpack.
class ListFlattening {
public:
    ListFlattening(Program& program, const std::vector<Value>& values)
        : m_program(program), m_values(values), m_pushed(pushedVariables(program)) {}

    void run() {
        forEachOp(m_program, 0, [&](const Op& op) {
            if (op.type == "builtin.split")
                m_unpacked.try_emplace(firstInput(op), op.allOutputs());
        });
        editEachOp(m_program, 0, [&](Op& op) { flatten(op); });
        eraseOps(m_program, [](const Op& op) { return op.type.empty(); });
    }

private:
    void flatten(Op& op) {
        const bool readsList = m_elements.contains(firstInput(op));
        for (Slot& slot : op.inputs)
            expand(slot);
        const std::vector<VarId> operands = op.allInputs();
        const std::vector<VarId> results = op.allOutputs();
        const auto index = op.attributes.integer("index").value_or(-1);
        if (op.type == "builtin.combine" && results.size() == 1) {
            m_elements[results.front()] = operands;
        } else if (op.type == "builtin.split" && readsList && operands.size() == results.size()) {
            for (std::size_t i = 0; i < results.size(); ++i)
                if (results[i] != operands[i])
                    m_elements[results[i]] = {operands[i]};
        } else if (op.type == "builtin.slice" && readsList && index >= 0 && index < std::ssize(operands)) {
            m_elements[firstOutput(op)] = {operands[index]};
        } else {
            for (int slot = 0; slot < std::ssize(op.outputs); ++slot)
                flattenResult(op, slot);
            return;
        }
        op.type.clear();
    }

    void flattenResult(Op& op, int slot) {
        if (op.outputs[slot].variables.size() != 1)
            return;
        const VarId list = op.outputs[slot].variables.front();
        const Port* port = outputPortOf(op, slot);
        const bool isList =
            (port != nullptr && port->list) || (m_pushed.contains(list) && m_elements.contains(m_pushed.at(list)));
        if (const auto unpacked = m_unpacked.find(list); unpacked != m_unpacked.end()) {
            m_elements[list] = unpacked->second;
        } else if (isList && m_values[list].kind() == Value::Kind::Array) {
            const std::string name = m_program.variable(list).name;
            std::vector<VarId>& elements = m_elements[list];
            for (const Value& item : m_values[list].items())
                elements.push_back(m_program.add(
                    {.name = m_program.freshName(fmt::format("{}[{}]", name, elements.size())),
                     .dtype = item.tensor().dtype(),
                     .shape = item.tensor().hasAxes() ? std::optional(item.tensor().shape()) : std::nullopt}));
        }
        expand(op.outputs[slot]);
    }

    void expand(Slot& slot) const {
        std::vector<VarId> expanded;
        for (const VarId variable : slot.variables) {
            if (const auto found = m_elements.find(variable); found != m_elements.end())
                expanded.insert(expanded.end(), found->second.begin(), found->second.end());
            else
                expanded.push_back(variable);
        }
        slot.variables = std::move(expanded);
    }

    Program& m_program;
    const std::vector<Value>& m_values;
    Substitution m_pushed;
    std::map<VarId, std::vector<VarId>> m_unpacked;
    std::map<VarId, std::vector<VarId>> m_elements;
};

} // namespace

Result<void> normalize(Program& program, Context& context) {
    for (const Block& block : program.blocks)
        for (const Op& op : block.ops)
            SS_TRY(checkOp(program, op, context));
    removeShardTensors(program);
    mergeRepeatedDeclarations(program);
    inferRoles(program);
    const std::vector<Value> values = SS_TRY(inferShapes(program));
    ListFlattening(program, values).run();
    // A stored `shape` may be one rank's, or have a -1 that the feeds have since settled.
    editEachOp(program, 0, [&](Op& op) {
        if (op.type == "pd_op.data" && firstOutput(op) != kNoVar && program.variable(firstOutput(op)).shape)
            op.attributes.set("shape", *program.variable(firstOutput(op)).shape);
    });
    return {};
}

Program withoutDistribution(Program program) {
    editEachOp(program, 0, [](Op& op) {
        op.sharding.reset();
        op.attributes.erase("op_dist_attr");
        if (op.type == kReshard || op.type == kShardTensor) {
            op.type = "pd_op.assign";
            op.reason = "On one device a reshard moves nothing.";
        }
    });
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        Variable& variable = program.variable(id);
        variable.layout.reset();
        variable.annotated = false;
        variable.layoutReason.clear();
        variable.layoutSource.clear();
    }
    return compacted(std::move(program));
}

} // namespace shardscope::pir_plan
