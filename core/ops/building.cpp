// Building ops and their gradients from canonical names.

#include "ops/definition.h"
#include "ops/evaluate.h"

#include <algorithm>
#include <cassert>
#include <map>

namespace shardscope {
namespace {

using VariablesByPort = std::map<std::string, std::vector<VarId>, std::less<>>;

std::vector<Slot> slotsFor(Dialect dialect, const std::vector<Port>& ports, const std::vector<PortVariables>& given,
                           bool spread) {
    std::vector<Slot> built;
    for (const Port& port : ports) {
        const auto found = std::ranges::find(given, port.name, &PortVariables::port);
        std::vector<VarId> variables = found == given.end() ? std::vector<VarId>() : found->variables;
        std::erase(variables, kNoVar);
        if (dialect == Dialect::Desc) {
            if (!variables.empty())
                built.push_back({port.descSlots[0], std::move(variables)});
        } else if (spread && port.list) {
            for (const VarId variable : variables)
                built.push_back({"", {variable}});
        } else if (!port.descOnly) {
            built.push_back({"", std::move(variables)});
        }
    }
    return built;
}

/// ProgramDesc's attributes are typed, so a value takes the type of its default.
AttributeValue typedForDesc(const AttributeSchema& attribute, AttributeValue value) {
    if (const auto* name = std::get_if<std::string>(&value); name != nullptr && attribute.name == "dtype")
        return std::int64_t{descCodeOf(parseDType(*name).value_or(DType::Unknown))};
    if (const auto* number = std::get_if<std::int64_t>(&value)) {
        if (std::holds_alternative<double>(attribute.fallback))
            return static_cast<double>(*number);
        if (std::holds_alternative<Shape>(attribute.fallback))
            return Shape{*number};
    }
    return value;
}

void store(Op& op, const OpSchema* schema, std::string_view name, AttributeValue value) {
    const AttributeSchema* attribute = schema != nullptr ? ops::attributeNamed(*schema, name) : nullptr;
    if (attribute == nullptr || op.dialect == Dialect::Pir) {
        op.attributes.set(name, std::move(value));
        return;
    }
    value = typedForDesc(*attribute, std::move(value));
    if (const auto* axes = std::get_if<Shape>(&value);
        axes && name == "axis" && schema->pattern == OpPattern::Reduction)
        op.attributes.set("reduce_all", axes->empty());
    if (name == "value" && op.attributes.has("str_value"))
        op.attributes.set("str_value", std::string());
    const std::string* stored = ops::storedNameOf(op, *attribute);
    op.attributes.set(stored != nullptr ? *stored : attribute->descNames[0], std::move(value));
}

/// `variables` has an entry for each variable of `opSlots`.
void gather(VariablesByPort& into, const std::vector<Port>& ports, Dialect dialect, const std::vector<Slot>& opSlots,
            std::span<const VarId> variables, std::string_view suffix) {
    std::size_t next = 0;
    for (int slot = 0; slot < std::ssize(opSlots); ++slot) {
        const int port = ops::portIndexOf(ports, dialect, opSlots[slot], slot);
        for (std::size_t i = 0; i < opSlots[slot].variables.size(); ++i, ++next)
            if (port >= 0)
                into[ports[port].name + std::string(suffix)].push_back(variables[next]);
    }
}

bool anyPresent(std::span<const VarId> variables) {
    return std::ranges::any_of(variables, [](VarId variable) { return variable != kNoVar; });
}

bool allPresent(std::span<const VarId> variables) {
    return std::ranges::find(variables, kNoVar) == variables.end();
}

void notePositions(Op& op, std::span<const VarId> list) {
    if (!anyPresent(list) || allPresent(list))
        return;
    Shape positions;
    for (std::int64_t i = 0; i < std::ssize(list); ++i)
        if (list[i] != kNoVar)
            positions.push_back(i);
    op.attributes.set(ops::kPositionsAttribute, positions);
}

bool isCopy(std::string_view name) {
    return name == "assign" || name == "share_data" || name == "c_identity" || name == "shadow_output" ||
           name == "fetch" || name == "increment";
}

/// Ops whose gradient is another ordinary op. The port is the one that the gradient flows back to.
std::string_view portWithPlainGradient(std::string_view name) {
    if (name == "add_n")
        return "inputs";
    const bool plain = isCopy(name) || name == "scale" || name == "cast" || name == "split" ||
                       name == "split_with_num" || name == "combine" || name == "unpack";
    return plain ? "x" : "";
}

Result<std::vector<Op>> plainGradient(const Program& program, const Op& forward, VariablesByPort& ports) {
    const std::string_view name = canonicalName(forward);
    const std::vector<VarId>& incoming = ports["out_grad"];
    const std::vector<VarId>& wanted = ports[std::string(portWithPlainGradient(name)) + "_grad"];
    if (!allPresent(incoming))
        return fail("every result of {} needs a gradient; give zeros for the unused ones", forward.type);
    const Attributes attributes = canonicalAttributes(forward);
    Attributes kept;
    const auto keep = [&](std::string_view attribute) {
        if (const AttributeValue* value = attributes.find(attribute))
            kept.set(attribute, *value);
    };
    const auto make = [&](std::string_view type, std::string_view setting = {}) {
        return std::vector{makeOp(forward.dialect, type, {{"x", incoming}, {setting, ports[std::string(setting)]}},
                                  {{"out", wanted}}, kept)};
    };
    if (name == "scale") {
        keep("scale");
        return make("scale", "scale");
    }
    if (name == "cast") {
        kept.set("dtype", std::string(nameOf(program.variable(ports["x"].at(0)).dtype)));
        if (forward.dialect == Dialect::Desc)
            kept.set("in_dtype", std::int64_t{descCodeOf(program.variable(ports["out"].at(0)).dtype)});
        return make("cast");
    }
    if (name == "split" || name == "split_with_num") {
        keep("axis");
        return make("concat", "axis");
    }
    if (name == "unpack")
        return make("combine");
    if (name == "combine") {
        std::vector<Op> unpacking = make("unpack");
        notePositions(unpacking[0], wanted);
        return unpacking;
    }
    if (name == "add_n" && wanted.size() == 1 && program.variable(ports["inputs"][0]).kind == VarKind::Array)
        return std::vector{makeOp(Dialect::Pir, "add_n_grad", {{"inputs", ports["inputs"]}, {"out_grad", incoming}},
                                  {{"inputs_grad", wanted}})};
    std::vector<Op> copies;
    for (const VarId gradient : wanted)
        if (gradient != kNoVar)
            copies.push_back(makeOp(forward.dialect, "assign", {{"x", incoming}}, {{"out", {gradient}}}));
    return copies;
}

Result<std::vector<Op>> ownGradient(const Op& forward, const OpSchema& gradient, VariablesByPort& ports) {
    std::vector<PortVariables> inputs;
    std::vector<PortVariables> outputs;
    for (const Port& port : gradient.inputs) {
        // With XShape, ProgramDesc's gradient does not name X, so that X's memory can go.
        if (port.name == "x" && gradient.inputIndex("xshape") >= 0 && anyPresent(ports["xshape"]))
            continue;
        if (!port.optional && (ports[port.name].empty() || !allPresent(ports[port.name])))
            return fail("the gradient of {} needs its '{}', which is not there", forward.type, port.name);
        inputs.push_back({port.name, ports[port.name]});
    }
    for (const Port& port : gradient.outputs)
        outputs.push_back({port.name, ports[port.name]});
    Op op = makeOp(forward.dialect, gradient.name, inputs, outputs);
    if (op.dialect == Dialect::Desc)
        op.type = forward.type + "_grad";
    op.attributes = forward.attributes;
    for (const std::string_view forwardOnly :
         {"op_role", "op_role_var", "op_callstack", "stop_gradient", "persistable"})
        op.attributes.erase(forwardOnly);
    for (const Port& port : gradient.outputs)
        if (port.list)
            notePositions(op, ports[port.name]);
    return std::vector{std::move(op)};
}

} // namespace

void setCanonicalAttribute(Op& op, std::string_view name, AttributeValue value) {
    const int slot = inputSlotOf(op, name);
    if (slot >= 0 && inputPortOf(op, slot)->setting)
        op.inputs[slot].variables.clear();
    store(op, schemaOf(op), name, std::move(value));
}

Op makeOp(Dialect dialect, std::string_view name, const std::vector<PortVariables>& inputs,
          const std::vector<PortVariables>& outputs, const Attributes& attributes) {
    const OpSchema* schema = schemaNamed(name);
    assert(schema != nullptr);
    Op op;
    op.dialect = schema->descTypes.empty() ? Dialect::Pir : dialect;
    op.type = op.dialect == Dialect::Desc ? schema->descTypes[0] : schema->pirType;
    const bool spread = schema->pirType.starts_with("builtin.");
    op.inputs = slotsFor(op.dialect, schema->inputs, inputs, spread);
    op.outputs = slotsFor(op.dialect, schema->outputs, outputs, spread);
    if (op.dialect == Dialect::Desc)
        for (const AttributeSchema& attribute : schema->attributes)
            if (!std::holds_alternative<std::monostate>(attribute.fallback))
                store(op, schema, attribute.name, attribute.fallback);
    for (const Attribute& attribute : attributes.all())
        store(op, schema, attribute.name, attribute.value);
    return op;
}

bool passesGradient(const Op& op, int inputIndex) {
    int slot = 0;
    while (slot < std::ssize(op.inputs) && inputIndex >= std::ssize(op.inputs[slot].variables))
        inputIndex -= static_cast<int>(op.inputs[slot++].variables.size());
    const Port* port = inputPortOf(op, slot);
    if (port == nullptr)
        return false;
    const OpSchema* schema = schemaOf(op);
    return port->name == portWithPlainGradient(schema->name) ||
           (schema->gradient != nullptr && schema->gradient->outputIndex(port->name + "_grad") >= 0);
}

Result<std::vector<Op>> makeGradientOps(const Program& program, const Op& forward,
                                        std::span<const VarId> outputGradients, std::span<const VarId> inputGradients) {
    const OpSchema* schema = schemaOf(forward);
    const bool plain = schema != nullptr && !portWithPlainGradient(schema->name).empty();
    if (!plain && (schema == nullptr || schema->gradient == nullptr))
        return fail("{} has no gradient", forward.type);
    if (!anyPresent(inputGradients) || !anyPresent(outputGradients))
        return std::vector<Op>();

    VariablesByPort ports;
    gather(ports, schema->inputs, forward.dialect, forward.inputs, forward.allInputs(), "");
    gather(ports, schema->outputs, forward.dialect, forward.outputs, forward.allOutputs(), "");
    gather(ports, schema->inputs, forward.dialect, forward.inputs, inputGradients, "_grad");
    gather(ports, schema->outputs, forward.dialect, forward.outputs, outputGradients, "_grad");
    std::vector<Op> built =
        SS_TRY(plain ? plainGradient(program, forward, ports) : ownGradient(forward, *schema->gradient, ports));
    for (Op& op : built) {
        op.role = OpRole::Backward;
        op.source = forward.source;
        op.line = forward.line;
        op.origin = forward.origin;
    }
    return built;
}

} // namespace shardscope
