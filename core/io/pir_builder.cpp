#include "io/pir_builder.h"

#include "io/program_formats.h"

namespace shardscope::formats {
namespace {

/// `stop_gradient` and `persistable` hold a flag for each result.
bool flagOf(const Op& op, std::string_view name, std::size_t result) {
    const auto flags = op.attributes.integers(name);
    return flags && result < flags->size() && (*flags)[result] != 0;
}

/// A plain static program gives its ops no role.
bool isOptimizer(const Op& op) {
    const std::string_view type = op.shortType();
    return type == "sgd_" || type == "momentum_" || type == "adam_" || type == "adamw_";
}

/// The name that an op gives to its result or its operand; "" for most ops.
std::string nameGivenBy(const Op& op) {
    if (op.type == "pd_op.data" || op.type == "pd_op.feed" || op.type == "pd_op.fetch")
        return op.attributes.string("name").value_or("");
    if (op.type == "builtin.parameter" || op.type == "builtin.set_parameter")
        return op.attributes.string("parameter_name").value_or("");
    if (op.type == "builtin.constant")
        return op.attributes.string("value").value_or("");
    return op.type == "builtin.shadow_output" ? op.attributes.string("output_name").value_or("") : "";
}

void describeResult(const Op& op, std::size_t index, Variable& result) {
    result.stopGradient = flagOf(op, "stop_gradient", index);
    result.parameter = op.type == "builtin.parameter";
    result.persistable = result.parameter || (op.type != "pd_op.fetch" && flagOf(op, "persistable", index));
    result.feed = (op.type == "pd_op.data" || op.type == "pd_op.feed") && !result.persistable;
    // The file does not say which layouts the user chose, but only the user splits a feed or a parameter.
    result.annotated = result.layout && (op.type == "dist_op.shard_tensor" ||
                                         ((result.feed || result.parameter) && !result.layout->isReplicated()));
}

} // namespace

PirBuilder::PirBuilder(ProgramFormat format, const std::string& name) {
    m_program.format = format;
    m_program.file = name;
}

Result<OpRef> PirBuilder::addOp(int block, Op op, const std::vector<std::string>& operands,
                                std::vector<PirValue> results) {
    op.dialect = Dialect::Pir;
    if (const auto code = op.attributes.integer("op_role"); code && *code >= 0)
        op.role = roleFromCode(*code);
    else if (op.type.ends_with("_grad"))
        op.role = OpRole::Backward;
    else if (isOptimizer(op))
        op.role = OpRole::Optimize;
    for (const std::string& label : operands)
        op.inputs.push_back(label.empty() ? Slot{} : Slot{"", {variableOf(label)}});

    const std::string name = nameGivenBy(op);
    for (std::size_t index = 0; index < results.size(); ++index) {
        Slot& slot = op.outputs.emplace_back();
        if (results[index].label.empty())
            continue;
        describeResult(op, index, results[index].type);
        slot.variables.push_back(SS_TRY(define(block, std::move(results[index]), index == 0 ? name : "")));
    }
    if (results.empty() && !name.empty() && !op.inputs.empty() && !op.inputs[0].variables.empty()) {
        Variable named = m_program.variable(op.inputs[0].variables[0]);
        named.name = name;
        named.parameter = op.type == "builtin.set_parameter";
        named.persistable = named.persistable || named.parameter;
        named.feed = named.annotated = false;
        op.outputs.push_back({"", {declare(m_program, std::move(named), block)}});
    }

    std::vector<Op>& ops = m_program.blocks[block].ops;
    ops.push_back(std::move(op));
    return OpRef{block, static_cast<int>(ops.size()) - 1};
}

int PirBuilder::addBlock(OpRef owner) {
    const int index = static_cast<int>(m_program.blocks.size());
    m_program.op(owner).blocks.push_back(index);
    m_program.blocks.push_back({.parent = owner.block});
    return index;
}

Result<VarId> PirBuilder::addArgument(int block, PirValue value, const std::string& name) {
    value.type.feed = !name.empty() && !value.type.persistable;
    const VarId id = SS_TRY(define(block, std::move(value), name));
    if (name.empty())
        m_program.blocks[block].arguments.push_back(id);
    return id;
}

VarId PirBuilder::variableOf(const std::string& label) {
    const auto [entry, added] = m_values.try_emplace(label, kNoVar);
    if (added)
        entry->second = descSlot(m_program, "", std::span(&label, 1)).variables.at(0);
    return entry->second;
}

Result<VarId> PirBuilder::define(int block, PirValue value, const std::string& name) {
    if (m_values.contains(value.label))
        return fail("value {} is defined twice, or used before it is defined", value.label);
    value.type.name = name.empty() ? m_program.freshName(value.label) : name;
    const VarId id = declare(m_program, std::move(value.type), block);
    m_values[value.label] = id;
    return id;
}

} // namespace shardscope::formats
