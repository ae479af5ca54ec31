#include "ops/evaluate.h"

#include "ops/call.h"

#include <algorithm>

namespace shardscope {
namespace {

/// The length that the operands have where they are declared as -1 on `axis`: nothing if none is, and -1 if they
/// disagree. Only the batch axis is trusted across different declarations.
std::optional<std::int64_t> agreedLength(const Program& program, const Op& op, std::span<const Value> operands,
                                         const Shape& declared, std::size_t axis) {
    std::optional<std::int64_t> length;
    const std::vector<VarId> variables = op.allInputs();
    for (std::size_t i = 0; i < variables.size(); ++i) {
        const std::optional<Shape>& other = program.variable(variables[i]).shape;
        if (operands[i].missing() || !other || (axis == 0 ? other->empty() || (*other)[0] >= 0 : *other != declared))
            continue;
        const Shape& actual = operands[i].tensor().shape();
        const std::int64_t own = actual.size() == other->size() ? actual[axis] : -1;
        length = length.value_or(own) == own ? own : -1;
    }
    return length;
}

/// What a result is taken to be when no rule says.
Value declaredResult(const Program& program, const Op& op, VarId id, std::span<const Value> operands,
                     const EvalOptions& options) {
    const Variable& variable = program.variable(id);
    if (variable.kind != VarKind::Dense && variable.kind != VarKind::SelectedRows)
        return Value::opaque();
    if (!variable.shape)
        return Tensor::unsized(variable.dtype);
    Shape shape = *variable.shape;
    const bool anyUnsized = std::ranges::any_of(
        operands, [](const Value& value) { return value.kind() == Value::Kind::Dense && !value.tensor().sized(); });
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
        if (shape[axis] < 0)
            shape[axis] = agreedLength(program, op, operands, *variable.shape, axis)
                              .value_or(axis == 0 && !anyUnsized ? options.batchSize : -1);
    Tensor tensor = Tensor::shapeOnly(variable.dtype, std::move(shape));
    if (variable.lodLevel > 0 && !tensor.shape().empty())
        for (const Value& operand : operands)
            if (const Lod& lod = operand.tensor().lod();
                !lod.empty() && !lod.back().empty() && lod.back().back() == tensor.shape()[0])
                return tensor.withLodOf(operand.tensor());
    return tensor;
}

/// What stands in for an operand that nothing wrote.
Tensor declaredOperand(const Variable& variable, const EvalOptions& options) {
    if (!variable.shape)
        return Tensor::unsized(variable.dtype);
    Shape shape = *variable.shape;
    if (!shape.empty() && shape[0] < 0)
        shape[0] = options.batchSize;
    return Tensor::shapeOnly(variable.dtype, std::move(shape));
}

/// The operand that a ProgramDesc slot "X@GRAD" holds the gradient of, if the op has it.
const Value* differentiated(const Op& op, std::span<const Value> operands, const Slot& result, std::size_t member) {
    constexpr std::string_view kSuffix = "@GRAD";
    if (!result.name.ends_with(kSuffix))
        return nullptr;
    const std::string_view stem = std::string_view(result.name).substr(0, result.name.size() - kSuffix.size());
    std::size_t first = 0;
    for (const Slot& slot : op.inputs) {
        if (slot.name == stem && slot.variables.size() == result.variables.size())
            return operands[first + member].tensor().hasAxes() ? &operands[first + member] : nullptr;
        first += slot.variables.size();
    }
    return nullptr;
}

Value fallbackResult(const Program& program, const Op& op, const Slot& slot, std::size_t member,
                     std::span<const Value> operands, const EvalOptions& options) {
    if (const Value* source = differentiated(op, operands, slot, member))
        return source->tensor().withoutElements();
    return declaredResult(program, op, slot.variables[member], operands, options);
}

/// Unknown sizes count as nothing, and the sum stops short of overflow.
Bytes plusBytes(Bytes total, const Value& value) {
    return std::min(total + std::clamp<Bytes>(value.bytes(), 0, Bytes{1} << 61), Bytes{1} << 61);
}

Evaluation evaluateUnknown(const Program& program, const Op& op, std::span<const Value> operands,
                           const EvalOptions& options) {
    Evaluation evaluation;
    for (const Slot& slot : op.outputs)
        for (std::size_t i = 0; i < slot.variables.size(); ++i)
            evaluation.outputs.push_back(fallbackResult(program, op, slot, i, operands, options));
    for (const Value& value : operands)
        evaluation.work.bytes = plusBytes(evaluation.work.bytes, value);
    for (const Value& value : evaluation.outputs)
        evaluation.work.bytes = plusBytes(evaluation.work.bytes, value);
    return evaluation;
}

} // namespace

namespace ops {

Result<bool> Call::bind(std::span<const Value> operands) {
    const bool strict = program.format == ProgramFormat::Sketch;
    bool runs = true;
    std::size_t next = 0;
    for (int slot = 0; slot < std::ssize(op.inputs); ++slot) {
        const int port = portIndexOf(definition.inputs, op.dialect, op.inputs[slot], slot);
        if (port < 0 && op.dialect == Dialect::Pir && !op.inputs[slot].variables.empty()) {
            if (strict)
                return fail("it takes at most {} operand{}", slot, slot == 1 ? "" : "s");
            runs = false;
        }
        for (const VarId variable : op.inputs[slot].variables) {
            const Value& operand = operands[next++];
            if (port < 0)
                continue;
            std::vector<Value>& bound = m_inputs[port];
            const Port& schema = definition.inputs[port];
            if (definition.raw)
                bound.push_back(operand);
            else if (operand.missing())
                bound.emplace_back(declaredOperand(program.variable(variable), options));
            else if (operand.kind() == Value::Kind::Array && (schema.list || schema.setting))
                bound.insert(bound.end(), operand.items().begin(), operand.items().end());
            else
                bound.push_back(operand);
        }
    }
    if (next < operands.size() && updatesItsOutput(op))
        m_inputs[0] = {operands[next]};
    for (std::size_t port = 0; port < m_inputs.size(); ++port) {
        const Port& schema = definition.inputs[port];
        if (m_inputs[port].empty() && !schema.optional) {
            // Releases differ in what they hand to a gradient.
            if (definition.forward == nullptr || strict)
                return fail("the operand '{}' is missing",
                            op.dialect == Dialect::Desc ? schema.descSlots[0] : schema.name);
            runs = false;
        }
        if (strict && m_inputs[port].size() > 1 && !schema.list && !schema.setting)
            return fail("'{}' takes one tensor, not a list", schema.name);
        const bool decidesShapes = schema.setting && (definition.valueSettings >> port & 1) == 0;
        for (const Value& operand : m_inputs[port])
            runs &= definition.raw || (decidesShapes ? operand.tensor().known() : operand.tensor().sized());
    }
    for (int slot = 0; slot < std::ssize(op.outputs); ++slot) {
        const int port = portIndexOf(definition.outputs, op.dialect, op.outputs[slot], slot);
        const std::vector<VarId>& variables = op.outputs[slot].variables;
        if (port < 0 && strict)
            return fail("it has only {} result{}", slot, slot == 1 ? "" : "s");
        if (port < 0 || variables.empty())
            continue;
        if (m_outputs[port].variableCount == 0)
            m_outputs[port].variable = variables[0];
        m_outputs[port].variableCount += static_cast<int>(variables.size());
    }
    return runs;
}

void Call::declareGradients() {
    constexpr std::size_t kSuffixLength = std::string_view("_grad").size();
    for (std::size_t port = 0; port < m_outputs.size(); ++port) {
        const std::string_view name = definition.outputs[port].name;
        if (!name.ends_with("_grad") || m_outputs[port].variable == kNoVar)
            continue;
        for (const Value& operand : values(name.substr(0, name.size() - kSuffixLength)))
            m_outputs[port].values.emplace_back(operand.tensor().withoutElements());
        if (std::ranges::any_of(m_outputs[port].values, [](const Value& value) { return !value.tensor().hasAxes(); }))
            m_outputs[port].values.clear();
    }
}

Value Call::finished(Value value, VarId variable) const {
    if (value.kind() != Value::Kind::Dense)
        return value;
    if (!options.values && !definition.raw && value.tensor().known() && !isControlTensor(value.tensor()))
        value = value.tensor().withoutElements();
    if (definition.raw)
        return value;
    const Tensor& tensor = value.tensor();
    // Releases before 2.5 have no scalars, and their programs expect [1].
    if (const std::optional<Shape>& declared = program.variable(variable).shape;
        declared && tensor.count() == 1 && tensor.shape().size() + declared->size() == 1 &&
        (declared->empty() ? op.dialect == Dialect::Pir : (*declared)[0] == 1))
        return tensor.reshaped(*declared);
    const bool perElement = definition.pattern == OpPattern::Elementwise || definition.pattern == OpPattern::Broadcast;
    if (const Value& x = this->value("x");
        x.kind() == Value::Kind::SelectedRows && perElement && x.tensor().shape() == tensor.shape())
        return Value::selectedRows(tensor, {x.rows().begin(), x.rows().end()}, x.height());
    if (!sharesLod || !tensor.lod().empty() || tensor.shape().empty())
        return value;
    for (const std::vector<Value>& operands : m_inputs)
        for (const Value& operand : operands)
            if (const Tensor& source = operand.tensor();
                !source.lod().empty() && !source.shape().empty() && source.shape()[0] == tensor.shape()[0])
                return tensor.withLodOf(source);
    return value;
}

Result<std::vector<Value>> Call::handOut(std::span<const Value> operands) {
    std::vector<Value> results;
    std::vector<std::size_t> handed(m_outputs.size(), 0);
    for (int slot = 0; slot < std::ssize(op.outputs); ++slot) {
        const int port = portIndexOf(definition.outputs, op.dialect, op.outputs[slot], slot);
        const std::vector<VarId>& variables = op.outputs[slot].variables;
        for (std::size_t i = 0; i < variables.size(); ++i) {
            if (port < 0 || m_outputs[port].values.empty()) {
                // An update that cannot be worked out still keeps its operand's shape.
                const int source = port >= 0 && definition.outputs[port].writes ? definition.outputs[port].aliasOf : -1;
                const bool kept = source >= 0 && !definition.outputs[port].list && !m_inputs[source].empty();
                results.push_back(kept ? m_inputs[source][0].tensor().withoutElements()
                                       : fallbackResult(program, op, op.outputs[slot], i, operands, options));
                continue;
            }
            const Outcome& outcome = m_outputs[port];
            std::size_t member = 0;
            if (definition.outputs[port].list) {
                const auto positions = op.attributes.integers(kPositionsAttribute);
                const bool packed =
                    op.dialect == Dialect::Pir && outcome.variableCount == 1 && !positions &&
                    !definition.pirType.starts_with("builtin.") &&
                    (outcome.values.size() > 1 || program.variable(variables[i]).kind == VarKind::Array);
                if (packed) {
                    results.push_back(Value::array(outcome.values));
                    continue;
                }
                // A slot of PIR's `builtin.split` keeps its position even if the ones before it are not computed.
                const bool byPosition = op.dialect == Dialect::Pir && op.outputs.size() == outcome.values.size() &&
                                        definition.outputs.size() == 1 && variables.size() == 1;
                member = byPosition ? slot : handed[port]++;
                if (positions && member < positions->size())
                    member = (*positions)[member];
                if (member >= outcome.values.size() ||
                    (!positions && !byPosition && outcome.variableCount != std::ssize(outcome.values)))
                    return fail("it makes {} tensors, but {} are named", outcome.values.size(), outcome.variableCount);
            }
            results.push_back(finished(outcome.values[member], variables[i]));
        }
    }
    return results;
}

Work Call::work(std::span<const Value> operands, std::span<const Value> results) const {
    Work work{.rows = productRows, .depth = productDepth, .columns = productColumns};
    std::int64_t largest = -1;
    const auto count = [&](const Value& value) {
        work.bytes = plusBytes(work.bytes, value);
        if (value.tensor().count() > largest && isFloating(value.tensor().dtype()))
            work.dtype = value.tensor().dtype();
        largest = std::max(largest, value.tensor().count());
    };
    for (std::size_t port = 0; port < m_inputs.size(); ++port)
        if (!definition.inputs[port].shapeOnly && !definition.inputs[port].setting)
            std::ranges::for_each(m_inputs[port], count);
    std::ranges::for_each(results, count);
    work.flops = flops.value_or(definition.flops * static_cast<double>(std::max<std::int64_t>(largest, 0)));
    const bool view =
        !definition.outputs.empty() && definition.outputs[0].aliasOf >= 0 && !definition.outputs[0].writes;
    // A constant that only carries a setting to another op lives on the host.
    const bool constant = operands.empty() && largest <= 1;
    work.bytes = bytes.value_or(view || constant ? 0 : work.bytes);
    return work;
}

Result<Evaluation> Call::run(std::span<const Value> operands) {
    const bool runs = SS_TRY(bind(operands));
    if (definition.forward != nullptr)
        declareGradients();
    if (runs && definition.rule) {
        const Result<void> outcome = definition.rule(*this);
        // A bad attribute is the cause of whatever the rule made of it.
        if (m_error)
            return Failure(*m_error);
        SS_TRY(outcome);
    }
    if (wants("xshape") && input("x").hasAxes()) {
        Shape shape = input("x").shape();
        shape.insert(shape.begin(), 0);
        set("xshape", Tensor::filled(input("x").dtype(), std::move(shape), 0).withLodOf(input("x")));
    }
    Evaluation evaluation;
    evaluation.outputs = SS_TRY(handOut(operands));
    evaluation.work = work(operands, evaluation.outputs);
    return evaluation;
}

} // namespace ops

bool updatesItsOutput(const Op& op) {
    return op.dialect == Dialect::Desc && op.type == "write_to_array";
}

Result<Evaluation> evaluate(const Program& program, const Op& op, std::span<const Value> inputs,
                            const EvalOptions& options) {
    const ops::Definition* definition = ops::Registry::instance().find(op);
    if (definition == nullptr)
        return evaluateUnknown(program, op, inputs, options);
    return ops::Call(program, op, *definition, options).run(inputs);
}

} // namespace shardscope
