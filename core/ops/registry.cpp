#include "ops/registry.h"

#include "base/text.h"
#include "ops/communication.h"
#include "ops/control.h"
#include "ops/definition.h"
#include "ops/evaluate.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

using ops::Registry;

int indexIn(const std::vector<Port>& ports, std::string_view name) {
    for (int port = 0; port < std::ssize(ports); ++port)
        if (ports[port].name == name)
            return port;
    return -1;
}

/// Of several slots for one port, such as ShapeTensor and ShapeTensorList, the one that is filled.
int slotFor(const std::vector<Port>& ports, int port, Dialect dialect, const std::vector<Slot>& opSlots) {
    int found = -1;
    for (int slot = 0; port >= 0 && slot < std::ssize(opSlots); ++slot) {
        if (ops::portIndexOf(ports, dialect, opSlots[slot], slot) != port)
            continue;
        if (!opSlots[slot].variables.empty())
            return slot;
        found = found < 0 ? slot : found;
    }
    return found;
}

const Port* portAt(const std::vector<Port>& ports, Dialect dialect, const std::vector<Slot>& opSlots, int slot) {
    const int port =
        slot >= 0 && slot < std::ssize(opSlots) ? ops::portIndexOf(ports, dialect, opSlots[slot], slot) : -1;
    return port < 0 ? nullptr : &ports[port];
}

/// `fill_constant` keeps its exact value in a string.
std::optional<double> fillValueOf(const Op& op) {
    const auto exact = op.attributes.real("str_value");
    const auto parsed = exact ? exact : parseReal(op.attributes.string("str_value").value_or(""));
    return parsed ? parsed : op.attributes.real("value");
}

std::optional<AttributeValue> constantOf(std::span<const VarId> variables, const ProducerLookup& producerOf) {
    std::vector<double> numbers;
    bool isList = variables.size() > 1;
    bool whole = true;
    const auto append = [&](const Op* producer) {
        const std::string_view name = producer != nullptr ? canonicalName(*producer) : "";
        if (name == "full_int_array") {
            const auto list = producer->attributes.reals("value").value_or(std::vector<double>());
            numbers.insert(numbers.end(), list.begin(), list.end());
            isList = true;
            return true;
        }
        if (name != "full" || !producer->allInputs().empty())
            return false;
        const auto value = fillValueOf(*producer);
        if (!value || elementCount(producer->attributes.integers("shape").value_or(Shape())) != 1)
            return false;
        numbers.push_back(*value);
        whole &= isInteger(ops::dtypeOf(producer->attributes, "dtype"));
        return true;
    };
    for (const VarId variable : variables) {
        const Op* producer = producerOf(variable);
        if (producer == nullptr || canonicalName(*producer) != "combine") {
            if (!append(producer))
                return std::nullopt;
            continue;
        }
        isList = true;
        for (const VarId member : producer->allInputs())
            if (!append(producerOf(member)))
                return std::nullopt;
    }
    if (!whole)
        return isList ? AttributeValue(numbers) : AttributeValue(numbers[0]);
    // A slice's open end is the largest integer, which a double overshoots.
    std::vector<std::int64_t> integers;
    for (const double number : numbers)
        integers.push_back(static_cast<std::int64_t>(std::fmax(-0x1p62, std::fmin(number, 0x1p62))));
    return isList ? AttributeValue(integers) : AttributeValue(integers[0]);
}

} // namespace

int OpSchema::inputIndex(std::string_view port) const {
    return indexIn(inputs, port);
}

int OpSchema::outputIndex(std::string_view port) const {
    return indexIn(outputs, port);
}

const OpSchema* schemaOf(const Op& op) {
    return Registry::instance().find(op);
}

const OpSchema* schemaNamed(std::string_view canonicalName) {
    return Registry::instance().named(canonicalName);
}

std::vector<const OpSchema*> allSchemas() {
    std::vector<const OpSchema*> schemas;
    for (const OpSchema& schema : Registry::instance().all())
        schemas.push_back(&schema);
    std::ranges::sort(schemas, {}, &OpSchema::name);
    return schemas;
}

int inputSlotOf(const Op& op, std::string_view port) {
    const OpSchema* schema = schemaOf(op);
    return schema == nullptr ? -1 : slotFor(schema->inputs, schema->inputIndex(port), op.dialect, op.inputs);
}

int outputSlotOf(const Op& op, std::string_view port) {
    const OpSchema* schema = schemaOf(op);
    return schema == nullptr ? -1 : slotFor(schema->outputs, schema->outputIndex(port), op.dialect, op.outputs);
}

const Port* inputPortOf(const Op& op, int slot) {
    const OpSchema* schema = schemaOf(op);
    return schema == nullptr ? nullptr : portAt(schema->inputs, op.dialect, op.inputs, slot);
}

const Port* outputPortOf(const Op& op, int slot) {
    const OpSchema* schema = schemaOf(op);
    return schema == nullptr ? nullptr : portAt(schema->outputs, op.dialect, op.outputs, slot);
}

std::span<const VarId> inputsOf(const Op& op, std::string_view port) {
    const int slot = inputSlotOf(op, port);
    return slot < 0 ? std::span<const VarId>() : op.inputs[slot].variables;
}

std::span<const VarId> outputsOf(const Op& op, std::string_view port) {
    const int slot = outputSlotOf(op, port);
    return slot < 0 ? std::span<const VarId>() : op.outputs[slot].variables;
}

VarId inputOf(const Op& op, std::string_view port) {
    const auto variables = inputsOf(op, port);
    return variables.empty() ? kNoVar : variables[0];
}

VarId outputOf(const Op& op, std::string_view port) {
    const auto variables = outputsOf(op, port);
    return variables.empty() ? kNoVar : variables[0];
}

Attributes canonicalAttributes(const Op& op, const ProducerLookup& producerOf) {
    Attributes out = op.attributes;
    const OpSchema* schema = schemaOf(op);
    if (schema == nullptr)
        return out;
    for (const AttributeSchema& attribute : schema->attributes) {
        const std::string* stored = ops::storedNameOf(op, attribute);
        std::optional<AttributeValue> value = stored != nullptr ? *op.attributes.find(*stored) : attribute.fallback;
        if (attribute.name == "dtype" && stored != nullptr) {
            const DType dtype = ops::dtypeOf(op.attributes, *stored);
            value = dtype == DType::Unknown ? AttributeValue() : AttributeValue(std::string(nameOf(dtype)));
        }
        if (const auto exact =
                attribute.name == "value" && op.attributes.has("str_value") ? fillValueOf(op) : std::nullopt)
            value = *exact;
        const int port = schema->inputIndex(attribute.name);
        if (port >= 0 && schema->inputs[port].setting)
            if (const auto operands = inputsOf(op, attribute.name); !operands.empty())
                value = producerOf ? constantOf(operands, producerOf) : std::nullopt;
        if (stored != nullptr)
            out.erase(*stored);
        if (value && !std::holds_alternative<std::monostate>(*value))
            out.set(attribute.name, std::move(*value));
    }
    if (schema->pattern == OpPattern::Reduction && out.flag("reduce_all").value_or(false))
        out.set("axis", Shape());
    return out;
}

OpSupport supportOf(const Op& op) {
    // The interpreter runs control flow and communication itself.
    if (controlOf(op) != Control::None || communicationOf(op) || isCommunicationSetUp(op))
        return OpSupport::Kernel;
    const ops::Definition* definition = Registry::instance().find(op);
    if (definition == nullptr)
        return OpSupport::Unknown;
    return definition->kernel ? OpSupport::Kernel : OpSupport::ShapesOnly;
}

std::string_view canonicalName(const Op& op) {
    const OpSchema* schema = schemaOf(op);
    return schema != nullptr ? schema->name : op.shortType();
}

std::vector<OpAlias> aliasesOf(const Op& op) {
    const OpSchema* schema = schemaOf(op);
    if (schema == nullptr)
        return {};
    std::vector<OpAlias> aliases;
    const auto pair = [&](int outputPort, int inputPort, bool writes) {
        const int output = slotFor(schema->outputs, outputPort, op.dialect, op.outputs);
        const int input = slotFor(schema->inputs, inputPort, op.dialect, op.inputs);
        if (output < 0 || input < 0)
            return;
        const std::vector<VarId>& results = op.outputs[output].variables;
        const std::vector<VarId>& operands = op.inputs[input].variables;
        for (std::size_t i = 0; i < std::min(results.size(), operands.size()); ++i)
            if (results[i] != operands[i])
                aliases.push_back({results[i], operands[i], writes});
    };
    for (int port = 0; port < std::ssize(schema->outputs); ++port) {
        const Port& result = schema->outputs[port];
        // ProgramDesc writes in place by naming one variable on both sides.
        if (result.aliasOf >= 0 && (!result.writes || op.dialect == Dialect::Pir))
            pair(port, result.aliasOf, result.writes);
        else if (port == 0 && op.dialect == Dialect::Pir && op.type.ends_with('_') && schema->forward == nullptr &&
                 std::ranges::none_of(schema->outputs, &Port::writes) && !schema->inputs.empty())
            pair(0, 0, true);
    }
    return aliases;
}

std::vector<VarId> shapeOnlyInputsOf(const Op& op) {
    const OpSchema* schema = schemaOf(op);
    if (schema == nullptr || std::ranges::none_of(schema->inputs, &Port::shapeOnly))
        return {};
    std::vector<VarId> shapes;
    std::vector<VarId> read;
    for (int slot = 0; slot < std::ssize(op.inputs); ++slot) {
        const Port* port = portAt(schema->inputs, op.dialect, op.inputs, slot);
        std::vector<VarId>& list = port != nullptr && port->shapeOnly ? shapes : read;
        list.insert(list.end(), op.inputs[slot].variables.begin(), op.inputs[slot].variables.end());
    }
    std::erase_if(shapes, [&](VarId variable) { return std::ranges::find(read, variable) != read.end(); });
    return shapes;
}

} // namespace shardscope
