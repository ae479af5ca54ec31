#include "io/sketch_writer.h"

#include "base/text.h"

namespace shardscope {
namespace {

std::string sketchName(const Program& program, VarId id) {
    const std::string& name = program.variable(id).name;
    return name.starts_with('%') ? program.freshName("t" + name.substr(1)) : name;
}

std::string sketchText(const std::string& text) {
    return text.find('"') == std::string::npos ? '"' + text + '"' : '\'' + text + '\'';
}

std::string sketchLiteral(const AttributeValue& value) {
    if (const auto* text = std::get_if<std::string>(&value))
        return sketchText(*text);
    if (const auto* real = std::get_if<double>(&value))
        return fmt::format("{}", *real);
    if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
        std::vector<std::string> items;
        for (const std::string& text : *texts)
            items.push_back(sketchText(text));
        return "[" + join(items, ", ") + "]";
    }
    return std::holds_alternative<std::monostate>(value) ? "None" : formatAttribute(value);
}

std::string sketchLine(const Program& program, const Op& op) {
    const bool feed = op.type == "pd_op.data";
    const bool source = feed || op.type == "builtin.parameter";
    std::vector<std::string> results, arguments;
    for (const Slot& slot : op.outputs)
        results.push_back(slot.variables.empty() ? "_" : sketchName(program, slot.variables.front()));
    for (const Slot& slot : op.inputs) {
        std::vector<std::string> names;
        for (const VarId id : slot.variables)
            names.push_back(sketchName(program, id));
        arguments.push_back(names.empty() ? "None" : names.size() == 1 ? names.front() : "[" + join(names, ", ") + "]");
    }
    if (const AttributeValue* shape = op.attributes.find("shape"); shape != nullptr && op.inputs.empty())
        arguments.push_back(sketchLiteral(*shape));
    for (const Attribute& attribute : op.attributes.all()) {
        const bool implied = attribute.name == "name" || attribute.name == "parameter_name" ||
                             (attribute.name == "dtype" && formatAttribute(attribute.value) == "float32");
        if (!(source && implied) && !(attribute.name == "shape" && op.inputs.empty()))
            arguments.push_back(attribute.name + "=" + sketchLiteral(attribute.value));
    }
    return fmt::format("{}{}{}({})\n", join(results, ", "), results.empty() ? "" : " = ",
                       !source ? op.shortType()
                       : feed  ? "input"
                               : "parameter",
                       join(arguments, ", "));
}

} // namespace

std::string writeSketch(const Program& program) {
    std::string text;
    for (const Op& op : program.blocks.front().ops)
        text += sketchLine(program, op);
    // A sketch needs an op, also for a rank that only has to be there.
    return text.empty() ? "idle = input([1])\n" : text;
}

} // namespace shardscope
