// PIR as JSON, and the side file with its source lines.

#include "io/json_syntax.h"
#include "io/pir_builder.h"
#include "io/program_formats.h"

#include <simdjson.h>

#include <algorithm>
#include <array>
#include <limits>

namespace shardscope::formats {
namespace {

// A node that lacks a key or has another type throws, and the op or file that holds it is named in the error.
using Node = simdjson::dom::element;
using List = simdjson::dom::array;
using Integers = std::vector<std::int64_t>;

std::optional<Node> member(Node node, std::string_view key) {
    Node found;
    return node[key].get(found) == simdjson::SUCCESS ? std::optional(found) : std::nullopt;
}

std::vector<Node> itemsOf(Node list) {
    std::vector<Node> items;
    for (const Node item : List(list))
        items.push_back(item);
    return items;
}

/// The items under `key`, which may be absent or null. A parameter's one result is not in a list.
std::vector<Node> itemsOf(Node node, std::string_view key) {
    const auto found = member(node, key);
    if (!found || found->is_null())
        return {};
    return found->is_object() ? std::vector{*found} : itemsOf(*found);
}

std::string textOf(Node node) {
    return std::string(std::string_view(node));
}

Integers integersOf(Node list) {
    Integers numbers;
    for (const Node item : List(list))
        numbers.push_back(std::int64_t(item));
    return numbers;
}

/// A type's or attribute's tag without its dialect: "t_dtensor".
std::string_view tagOf(Node node) {
    const std::string_view tag = node["#"];
    return tag.substr(tag.find('.') + 1);
}

std::string opTypeOf(std::string_view tag) {
    constexpr std::array<std::string_view, 5> kDialects = {"builtin", "pd_op", "cf", "custom_op", "dist_op"};
    if (tag == "p")
        return "builtin.parameter";
    if (tag.size() > 2 && tag[1] == '.' && tag[0] >= '0' && tag[0] < '0' + std::ssize(kDialects))
        return std::string(kDialects[tag[0] - '0']).append(tag.substr(1));
    return std::string(tag);
}

DType dtypeOf(Node type) {
    const std::string_view tag = tagOf(type);
    return tag.starts_with("t_") ? parseDType(tag.substr(2)).value_or(DType::Unknown) : DType::Unknown;
}

/// As a listing has it: "cpu", "gpu:0".
std::string placeOf(Node data) {
    constexpr std::array<std::string_view, 5> kKinds = {"undefined", "cpu", "gpu", "gpu_pinned", "xpu"};
    const std::int64_t kind = data.at(0), device = data.at(1);
    if (kind == 1 || kind == 3)
        return std::string(kKinds[kind]);
    return fmt::format("{}:{}", kind >= 0 && kind < std::ssize(kKinds) ? kKinds[kind] : "custom", device);
}

AttributeValue plainValue(Node data) {
    if (data.is_bool())
        return bool(data);
    if (data.is_int64())
        return std::int64_t(data);
    if (data.is_number())
        return double(data);
    if (data.is_null())
        return {};
    return data.is_string() ? textOf(data) : simdjson::minify(data);
}

AttributeValue attributeValue(Node attribute) {
    const std::string_view tag = tagOf(attribute);
    // JSON has no words for these, so they stand under a key of their own.
    if (const auto special = member(attribute, "VD")) {
        const std::string word = textOf(*special);
        constexpr double kInfinity = std::numeric_limits<double>::infinity();
        return word == "INF" ? kInfinity : word == "-INF" ? -kInfinity : std::numeric_limits<double>::quiet_NaN();
    }
    const auto data = member(attribute, "D");
    if (!data)
        return {};
    if (tag == "a_f32" && data->is_number())
        return widened(static_cast<float>(double(*data)));
    if (tag == "a_f64" && data->is_number())
        return double(*data);
    if (tag == "a_intarray")
        return integersOf(*data);
    if (tag == "a_place")
        return placeOf(*data);
    if (tag == "a_scalar")
        return plainValue(data->at(1));
    if (tag == "a_type" && dtypeOf(*data) != DType::Unknown)
        return std::string(nameOf(dtypeOf(*data)));
    if (tag != "a_array")
        return plainValue(*data);
    std::vector<AttributeValue> items;
    for (const Node item : List(*data))
        items.push_back(attributeValue(item));
    return listOf(items);
}

class JsonReader {
public:
    explicit JsonReader(const std::string& name) : m_builder(ProgramFormat::PirJson, name) {}

    Result<Program> read(Node root) {
        Program& program = m_builder.program();
        try {
            if (std::int64_t version = 0; root["base_code"]["version"].get(version) == simdjson::SUCCESS)
                program.version = version;
            if (auto done = readBlock(root["program"]["regions"].at(0)["blocks"].at(0), 0); !done)
                return fail(Location{program.file}, "{}: {}", m_place, done.error().message);
        } catch (const simdjson::simdjson_error& error) {
            return fail(Location{program.file}, "{} is not as PIR has it: {}", m_place,
                        error.error() == simdjson::NO_SUCH_FIELD         ? "a key is missing"
                        : error.error() == simdjson::INDEX_OUT_OF_BOUNDS ? "a list is too short"
                                                                         : "a value is of the wrong type");
        }
        return std::move(program);
    }

private:
    /// A program names the same few meshes thousands of times, so they are shared.
    Result<ProcessMesh> meshOf(Node attribute) {
        const Node data = attribute["D"];
        const Shape shape = integersOf(data.at(0));
        const Integers ranks = integersOf(data.at(1));
        if (ranks.empty())
            return ProcessMesh();
        std::vector<std::string> names;
        for (const Node name : List(data.at(2)))
            names.push_back(textOf(name));
        if (names.size() != shape.size())
            names.clear();
        for (const ProcessMesh& known : m_meshes)
            if (known.shape() == shape && std::ranges::equal(known.ranks(), ranks) && known.axisNames() == names)
                return known;
        return m_meshes.emplace_back(SS_TRY(meshFrom(shape, ranks, names)));
    }

    Result<Layout> layoutOf(Node attribute) {
        if (attribute.is_null() || tagOf(attribute) != "a_tensor_dist")
            return Layout{};
        const Node data = attribute["D"];
        const ProcessMesh mesh = SS_TRY(meshOf(data.at(0)));
        Layout layout = SS_TRY(layoutFrom(mesh, integersOf(data.at(1))));
        for (const Node partial : List(data.at(2)))
            SS_TRY(addPartial(layout, partial.at(0), partial.at(1)));
        return layout;
    }

    Result<std::vector<std::vector<Layout>>> slotLayoutsOf(Node list) {
        std::vector<std::vector<Layout>> all;
        for (const Node attribute : List(list)) {
            std::vector<Layout>& slot = all.emplace_back();
            const bool several = !attribute.is_null() && tagOf(attribute) == "a_array";
            for (const Node element : several ? itemsOf(attribute, "D") : std::vector{attribute})
                slot.push_back(SS_TRY(layoutOf(element)));
        }
        return all;
    }

    Result<Variable> typeOf(Node type) {
        const std::string_view tag = tagOf(type);
        if (tag == "t_dist_dtensor") {
            Variable variable = SS_TRY(typeOf(type["D"].at(0)));
            if (Layout layout = SS_TRY(layoutOf(type["D"].at(1))); !layout.mesh.empty())
                variable.layout = std::move(layout);
            return variable;
        }
        if (tag == "t_dtensor" || tag == "t_selected_rows")
            return Variable{.kind = tag == "t_dtensor" ? VarKind::Dense : VarKind::SelectedRows,
                            .dtype = dtypeOf(type["D"].at(0)),
                            .shape = integersOf(type["D"].at(1))};
        if (tag == "t_dtensor_array")
            return Variable{.kind = VarKind::Array, .dtype = dtypeOf(type["D"].at(0))};
        return Variable{.kind = tag == "t_vec" ? VarKind::Array : VarKind::Other};
    }

    static std::string labelOf(std::int64_t id) { return id == 0 ? "" : fmt::format("%{}", id); }

    Result<void> readAttribute(Node entry, Op& op) {
        const Node attribute = entry["AT"];
        if (tagOf(attribute) != "a_op_dist") {
            op.attributes.append({textOf(entry["N"]), attributeValue(attribute)});
            return {};
        }
        const Node data = attribute["D"];
        OpSharding& sharding = op.sharding.emplace();
        sharding.mesh = SS_TRY(meshOf(data.at(0)));
        sharding.inputs = SS_TRY(slotLayoutsOf(data.at(1)));
        sharding.outputs = SS_TRY(slotLayoutsOf(data.at(2)));
        if (std::int64_t chunk = -1; data.at(3).get(chunk) == simdjson::SUCCESS && chunk >= 0)
            op.attributes.set("chunk_id", chunk);
        return {};
    }

    /// A parameter's own attributes go by position.
    static void readParameter(Node node, Op& op) {
        const auto flags = [&](std::string_view key, const std::array<const char*, 3>& names) {
            const std::vector<Node> items = itemsOf(node, key);
            for (std::size_t i = 0; i < std::min(items.size(), names.size()); ++i)
                op.attributes.append({names[i], listOf(std::array{plainValue(items[i])})});
        };
        op.attributes.append({"parameter_name", textOf(node["A"].at(3))});
        flags("A", {"is_distributed", "is_parameter", "need_clip"});
        flags("OA", {"persistable", "stop_gradient", "trainable"});
    }

    Result<void> readOp(Node node, int block) {
        m_place = fmt::format("op {} of block {}", m_builder.program().blocks[block].ops.size(), block);
        const std::string_view tag = node["#"];
        Op op{.type = opTypeOf(tag)};
        if (op.type.empty())
            return fail("it has no name");
        if (tag == "p")
            readParameter(node, op);
        for (const std::string_view key : {tag == "p" ? "DA" : "A", tag == "p" ? "QA" : "OA"})
            for (const Node entry : itemsOf(node, key))
                SS_TRY(readAttribute(entry, op));

        std::vector<std::string> operands;
        for (const Node operand : itemsOf(node, "I"))
            operands.push_back(labelOf(operand["%"]));
        std::vector<PirValue> results;
        for (const Node result : itemsOf(node, "O")) {
            PirValue& value = results.emplace_back();
            if (const auto type = member(result, "TT"); type && tagOf(*type) != "NULL") {
                value.label = labelOf(result["%"]);
                value.type = SS_TRY(typeOf(*type));
            }
        }
        const OpRef ref = SS_TRY(m_builder.addOp(block, std::move(op), operands, std::move(results)));
        for (const Node region : itemsOf(node, "regions"))
            for (const Node inner : itemsOf(region, "blocks"))
                SS_TRY(readBlock(inner, m_builder.addBlock(ref)));
        return {};
    }

    Result<void> readBlock(Node node, int block) {
        m_place = fmt::format("block {}", block);
        for (const Node argument : itemsOf(node, "args")) {
            PirValue value{labelOf(argument["#"])};
            value.type = SS_TRY(typeOf(argument["TT"]));
            SS_TRY(m_builder.addArgument(block, std::move(value)));
        }
        for (const Node op : itemsOf(node["ops"].value()))
            SS_TRY(readOp(op, block));
        return {};
    }

    PirBuilder m_builder;
    std::vector<ProcessMesh> m_meshes;
    /// What is being read, for errors.
    std::string m_place = "the top of the file";
};

Result<Node> parseJson(simdjson::dom::parser& parser, std::string_view text, const std::string& name) {
    Node root;
    if (const simdjson::error_code error = parser.parse(text.data(), text.size()).get(root))
        return describeBadJson(text, name, simdjson::error_message(error));
    return root;
}

void collectInFileOrder(Program& program, int block, std::vector<Op*>& ops) {
    for (Op& op : program.blocks[block].ops) {
        ops.push_back(&op);
        for (const int inner : op.blocks)
            collectInFileOrder(program, inner, ops);
    }
}

} // namespace

Result<Program> parsePirJson(std::string_view text, const std::string& name) {
    simdjson::dom::parser parser;
    const Node root = SS_TRY(parseJson(parser, text, name));
    return JsonReader(name).read(root);
}

Result<void> applySources(Program& program, std::string_view json, const std::string& name) {
    simdjson::dom::parser parser;
    const Node root = SS_TRY(parseJson(parser, json, name));
    if (!root.is_array())
        return fail(Location{name}, "source lines must be a list with [file, line] or null for each op");
    const std::vector<Node> entries = itemsOf(root);
    std::vector<Op*> ops;
    collectInFileOrder(program, 0, ops);
    if (entries.size() != ops.size())
        return fail(Location{name}, "these source lines are for {} ops, but {} has {}", entries.size(), program.file,
                    ops.size());
    for (std::size_t index = 0; index < ops.size(); ++index) {
        if (entries[index].is_null())
            continue;
        std::string_view file;
        std::int64_t line = 0;
        if (entries[index].at(0).get(file) != simdjson::SUCCESS ||
            entries[index].at(1).get(line) != simdjson::SUCCESS || line < 0 || line > std::numeric_limits<int>::max())
            return fail(Location{name}, "entry {} must be [file, line] or null", index);
        ops[index]->source = {std::string(file), static_cast<int>(line)};
    }
    return {};
}

} // namespace shardscope::formats
