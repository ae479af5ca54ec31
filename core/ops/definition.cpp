#include "ops/definition.h"

#include "ops/group_norm.h"

#include "base/text.h"

#include <algorithm>
#include <cassert>

namespace shardscope::ops {
namespace {

constexpr std::string_view kGradientSuffix = "_grad";
constexpr std::string_view kBuiltinDialect = "builtin.";

std::vector<std::string> wordsOf(std::string_view text, char separator = ' ') {
    std::vector<std::string> words;
    for (const std::string_view word : split(text, separator))
        if (!word.empty())
            words.emplace_back(word);
    return words;
}

/// Cuts `text` at the first of `marks`, and gives the rest with its mark.
std::string_view cutAt(std::string_view& text, std::string_view marks) {
    const std::size_t at = std::min(text.find_first_of(marks), text.size());
    const std::string_view rest = text.substr(at);
    text = text.substr(0, at);
    return rest;
}

std::string camelCase(std::string_view name) {
    std::string out;
    for (std::string word : wordsOf(name, '_')) {
        word[0] = static_cast<char>(word[0] - 'a' + 'A');
        out += word;
    }
    return out;
}

/// The forward port that a gradient's port is, or is the gradient of.
std::optional<Port> inheritedPort(const OpSchema& forward, std::string_view name) {
    const bool isGradient = name.ends_with(kGradientSuffix);
    const std::string_view stem = name.substr(0, name.size() - (isGradient ? kGradientSuffix.size() : 0));
    const int input = forward.inputIndex(stem);
    const int output = forward.outputIndex(stem);
    if (input < 0 && output < 0)
        return std::nullopt;
    Port port = input >= 0 ? forward.inputs[input] : forward.outputs[output];
    port.aliasOf = -1;
    port.writes = false;
    if (isGradient) {
        port.shapeOnly = false;
        for (std::string& slot : port.descSlots)
            slot += "@GRAD";
    }
    return port;
}

void addPorts(Definition& definition, std::vector<Port>& ports, std::string_view text) {
    for (const std::string& word : wordsOf(text)) {
        std::string_view name = word;
        const std::string_view alias = cutAt(name, ">=");
        const std::string_view slotNames = cutAt(name, ":");
        const std::string_view marks = cutAt(name, "?*~^#$");
        const auto marked = [&](char mark) { return marks.find(mark) != std::string_view::npos; };

        const auto* forward = static_cast<const Definition*>(definition.forward);
        Port port = (forward != nullptr ? inheritedPort(*forward, name) : std::nullopt).value_or(Port());
        port.name = name;
        if (!slotNames.empty())
            port.descSlots = wordsOf(slotNames.substr(1), '|');
        if (port.descSlots.empty())
            port.descSlots = {camelCase(name)};
        port.setting |= marked('#') || marked('$');
        port.descOnly |= marked('^');
        port.optional |= marked('?') || port.setting || port.descOnly;
        port.list |= marked('*');
        port.shapeOnly |= marked('~');
        if (!alias.empty()) {
            port.aliasOf = definition.inputIndex(alias.substr(1));
            port.writes = alias[0] == '>';
            assert(port.aliasOf >= 0);
        }
        const int inherited = forward != nullptr ? forward->inputIndex(name) : -1;
        const bool valueSetting = marked('$') || (inherited >= 0 && (forward->valueSettings >> inherited & 1) != 0);
        if (valueSetting)
            definition.valueSettings |= 1U << ports.size();
        ports.push_back(std::move(port));
    }
}

AttributeValue parseDefault(std::string_view text) {
    if (text == "true" || text == "false")
        return text == "true";
    if (text.starts_with('[')) {
        std::vector<std::int64_t> list;
        for (const std::string& item : wordsOf(text.substr(1, text.size() - 2), ','))
            list.push_back(parseInteger(item).value());
        return list;
    }
    if (const auto integer = parseInteger(text); integer && text.find_first_of(".e") == std::string_view::npos)
        return *integer;
    if (const auto real = parseReal(text))
        return *real;
    return std::string(text);
}

std::vector<AttributeSchema> parseAttributes(std::string_view text) {
    std::vector<AttributeSchema> attributes;
    for (const std::string& word : wordsOf(text)) {
        std::string_view name = word;
        const std::string_view fallback = cutAt(name, "=");
        const std::string_view descNames = cutAt(name, ":");
        attributes.push_back({std::string(name), wordsOf(descNames.empty() ? name : descNames.substr(1), '|'),
                              fallback.empty() ? AttributeValue() : parseDefault(fallback.substr(1))});
    }
    return attributes;
}

std::string_view withoutInPlaceMark(std::string_view name) {
    return name.ends_with('_') ? name.substr(0, name.size() - 1) : name;
}

std::string canonicalOf(std::string_view pirType) {
    return std::string(withoutInPlaceMark(pirType.substr(pirType.find('.') + 1)));
}

template <typename Index>
const Definition* lookUp(const Index& index, std::string_view name) {
    const auto found = index.find(absl::string_view(name.data(), name.size()));
    return found == index.end() ? nullptr : found->second;
}

} // namespace

const Registry& Registry::instance() {
    static const Registry registry = [] {
        Registry built;
        for (const auto family :
             {addActivations, addArithmetic, addConvolutions, addJoins, addLookups, addLosses, addMatmuls,
              addNormalizations, addOptimizers, addPlumbing, addPooling, addReductions, addReshapes, addSequences,
              addSlices, addSources, addAttention, addSplitTensors, addGroupNorm})
            family(built);
        return built;
    }();
    return registry;
}

void Registry::add(const Entry& entry) {
    const std::vector<std::string> pirNames = wordsOf(entry.name);
    Definition& definition = m_definitions.emplace_back();
    const std::vector<std::string> names = wordsOf(pirNames[0], '=');
    definition.name = canonicalOf(names.front());
    definition.pirType = (names.back().find('.') == std::string::npos ? "pd_op." : "") + names.back();
    if (definition.pirType.starts_with(kBuiltinDialect))
        m_builtins.emplace(definition.pirType, &definition);
    if (entry.desc != "-")
        definition.descTypes = wordsOf(entry.desc.empty() ? definition.name : entry.desc);
    addPorts(definition, definition.inputs, entry.inputs);
    addPorts(definition, definition.outputs, entry.outputs);
    definition.attributes = parseAttributes(entry.attributes);
    definition.pattern = entry.pattern;
    definition.rule = entry.rule;
    definition.flops = entry.flops;
    definition.kernel = entry.kernel && entry.rule;
    definition.raw = entry.raw;
    index(definition);
    if (!entry.gradient.outputs.empty())
        addGradient(definition, entry.gradient);
    for (const std::string& other : std::span(pirNames).subspan(1))
        m_byName.emplace(canonicalOf(other), &definition);
}

void Registry::addGradient(Definition& forward, const GradientEntry& entry) {
    Definition& gradient = m_definitions.emplace_back();
    forward.gradient = &gradient;
    gradient.forward = &forward;
    gradient.name = forward.name + "_grad";
    gradient.pirType = "pd_op." + gradient.name;
    for (const std::string& type : forward.descTypes)
        gradient.descTypes.push_back(type + "_grad");
    addPorts(gradient, gradient.inputs, entry.inputs);
    addPorts(gradient, gradient.outputs, entry.outputs);
    gradient.attributes = forward.attributes;
    gradient.pattern = forward.pattern;
    gradient.rule = entry.rule;
    gradient.flops = 2 * forward.flops;
    gradient.kernel = static_cast<bool>(entry.rule);
    index(gradient);
}

void Registry::index(const Definition& definition) {
    [[maybe_unused]] bool fresh = m_byName.emplace(definition.name, &definition).second;
    for (const std::string& type : definition.descTypes)
        fresh &= m_byDescType.emplace(type, &definition).second;
    assert(fresh);
}

const Definition* Registry::find(const Op& op) const {
    if (op.dialect == Dialect::Desc)
        return lookUp(m_byDescType, op.type);
    return op.type.starts_with(kBuiltinDialect) ? lookUp(m_builtins, op.type)
                                                : named(withoutInPlaceMark(op.shortType()));
}

const Definition* Registry::named(std::string_view name) const {
    return lookUp(m_byName, name);
}

int portIndexOf(const std::vector<Port>& ports, Dialect dialect, const Slot& slot, int position) {
    if (dialect == Dialect::Desc) {
        for (int port = 0; port < std::ssize(ports); ++port)
            for (const std::string& name : ports[port].descSlots)
                if (name == slot.name)
                    return port;
        return -1;
    }
    if (position < std::ssize(ports) && !ports[position].descOnly)
        return position;
    // A closing list takes all further positions, as the operands of `builtin.combine` do.
    int last = static_cast<int>(ports.size()) - 1;
    while (last >= 0 && ports[last].descOnly)
        --last;
    return last >= 0 && ports[last].list ? last : -1;
}

const std::string* storedNameOf(const Op& op, const AttributeSchema& attribute) {
    const auto holds = [&](const std::string& name) {
        const AttributeValue* value = op.attributes.find(name);
        return value != nullptr && !std::holds_alternative<std::monostate>(*value);
    };
    if (op.dialect == Dialect::Pir && holds(attribute.name))
        return &attribute.name;
    for (const std::string& name : attribute.descNames)
        if (holds(name))
            return &name;
    return nullptr;
}

const AttributeSchema* attributeNamed(const OpSchema& schema, std::string_view name) {
    for (const AttributeSchema& attribute : schema.attributes)
        if (attribute.name == name)
            return &attribute;
    return nullptr;
}

DType dtypeOf(const Attributes& attributes, std::string_view name) {
    if (const auto code = attributes.integer(name))
        return dtypeFromDescCode(*code);
    return parseDType(attributes.string(name).value_or("")).value_or(DType::Unknown);
}

} // namespace shardscope::ops
