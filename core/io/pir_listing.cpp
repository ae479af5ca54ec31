// PIR as Paddle prints it: `(%2) = "pd_op.add" (%0, %1) {attributes} : (types) -> types`.

#include "base/text.h"
#include "io/listing_text.h"
#include "io/pir_builder.h"
#include "io/program_formats.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace shardscope::formats {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kKeywordMark = "%kwarg_";

/// Takes the bracket that `text` starts with, and gives what is inside it.
std::optional<std::string_view> takeBracket(std::string_view& text, char open) {
    text = trimmed(text);
    const std::size_t close = text.starts_with(open) ? closingBracket(text, 0) : kNone;
    if (close == kNone)
        return std::nullopt;
    const std::string_view inside = text.substr(1, close - 1);
    text = trimmed(text.substr(close + 1));
    return inside;
}

AttributeValue attributeValue(std::string_view text, bool inList = false) {
    // Paddle 3.0 names the type first: (Float)0.5, (pd_op.IntArray)[2,3].
    const std::string_view type = takeBracket(text, '(').value_or("");
    if (text.size() >= 2 && text.starts_with('"') && text.ends_with('"'))
        return std::string(text.substr(1, text.size() - 2));
    if (text.starts_with("Place("))
        return std::string(bracketAfter(text, "Place").value_or(text));
    if (!inList && text.starts_with('[') && text.ends_with(']')) {
        std::vector<AttributeValue> items;
        for (const std::string_view item : splitAtCommas(text.substr(1, text.size() - 2)))
            items.push_back(attributeValue(item, true));
        return listOf(items);
    }
    AttributeValue value = naturalValue(text);
    if (const auto* whole = std::get_if<std::int64_t>(&value);
        whole != nullptr && (type == "Float" || type == "Double"))
        return static_cast<double>(*whole);
    return value;
}

/// `mesh_shape:[2],process_ids:[0,1]`, or `otherwise` if the text names no mesh.
Result<ProcessMesh> meshOf(std::string_view text, const ProcessMesh& otherwise) {
    if (!contains(text, "process_ids:"))
        return otherwise;
    const auto shape = integersAfter(text, "shape:"), ranks = integersAfter(text, "process_ids:");
    if (!shape || !ranks)
        return fail("a mesh cannot be read");
    return ranks->empty() ? ProcessMesh() : meshFrom(*shape, *ranks, {});
}

/// The mesh, then `dims_mappings:[0,-1], partial(1,SUM)`.
Result<Layout> layoutOf(std::string_view text, const ProcessMesh& otherwise) {
    constexpr std::array<std::string_view, 7> kReductions = {"SUM", "MAX", "MIN", "PRODUCT", "AVG", "ANY", "ALL"};
    if (!contains(text, "dims_map"))
        return Layout{};
    const auto mapping = integersAfter(text, "dims_map");
    if (!mapping)
        return fail("a dims_mapping cannot be read");
    const ProcessMesh mesh = SS_TRY(meshOf(text, otherwise));
    Layout layout = SS_TRY(layoutFrom(mesh, *mapping));
    for (std::size_t at = text.find("partial("); at != kNone; at = text.find("partial(", at + 1)) {
        const std::vector<std::string_view> parts =
            splitAtCommas(bracketAfter(text.substr(at), "partial").value_or(""));
        for (std::size_t i = 0; i + 1 < parts.size(); i += 2)
            SS_TRY(addPartial(layout, parseInteger(parts[i]).value_or(-1),
                              std::ranges::find(kReductions, parts[i + 1]) - kReductions.begin()));
    }
    return layout;
}

/// `{mesh:{...},operand(0):{...},result(0):{...},chunk_id:-1}`. A list's entry holds a brace for each element.
Result<void> readSharding(std::string_view text, Op& op) {
    OpSharding sharding;
    for (const std::string_view part : splitAtCommas(takeBracket(text, '{').value_or(""))) {
        if (part.starts_with("mesh:")) {
            sharding.mesh = SS_TRY(meshOf(part, {}));
        } else if (part.starts_with("chunk_id:")) {
            if (const std::int64_t chunk = parseInteger(part.substr(9)).value_or(-1); chunk >= 0)
                op.attributes.set("chunk_id", chunk);
        } else if (part.starts_with("operand(") || part.starts_with("result(")) {
            std::vector<Layout>& slot = (part[0] == 'o' ? sharding.inputs : sharding.outputs).emplace_back();
            for (const std::string_view element : split(part, '{'))
                if (contains(element, "}"))
                    slot.push_back(SS_TRY(layoutOf(element, sharding.mesh)));
        }
    }
    op.sharding = std::move(sharding);
    return {};
}

Result<void> readAttributes(std::string_view text, Op& op) {
    for (const std::string_view part : splitAtCommas(text)) {
        const std::size_t colon = part.find(':');
        if (colon == kNone)
            return fail("an attribute of '{}' has no value", op.type);
        if (part.substr(0, colon) == "op_dist_attr")
            SS_TRY(readSharding(part.substr(colon + 1), op));
        else
            op.attributes.append({std::string(part.substr(0, colon)), attributeValue(part.substr(colon + 1))});
    }
    return {};
}

/// `tensor<2x-1xf32>`, `pd_dist.tensor<8xf32, LAYOUT>`, `vec[...]` or `cf.stack`.
Result<Variable> typeOf(std::string_view text) {
    const std::string_view kind = text.substr(0, text.find_first_of("<["));
    const bool rows = kind.ends_with("selectedrows"), array = kind.ends_with("tensor_array") || kind.ends_with("vec");
    if (!rows && !kind.ends_with("tensor"))
        return Variable{.kind = array ? VarKind::Array : VarKind::Other};
    const auto inside = bracketAfter(text, kind);
    if (!inside)
        return fail("a tensor's type is cut short");

    Variable variable{.kind = rows ? VarKind::SelectedRows : VarKind::Dense, .shape = Shape()};
    std::string_view element = inside->substr(0, inside->find(','));
    for (std::size_t cross = element.find('x'); cross != kNone; cross = element.find('x')) {
        const auto length = element.starts_with('?') ? -1 : parseInteger(element.substr(0, cross));
        if (!length)
            break;
        variable.shape->push_back(*length);
        element.remove_prefix(cross + 1);
    }
    variable.dtype = parseDType(element).value_or(DType::Unknown);
    if (Layout layout = SS_TRY(layoutOf(*inside, {})); !layout.mesh.empty())
        variable.layout = std::move(layout);
    return variable;
}

/// "%8" of "inputs=%8"; "" of "<<NULL VALUE>>".
std::string labelOf(std::string_view text) {
    const std::string_view label = text.substr(std::min(text.find('%'), text.size()));
    return std::string(label.substr(0, label.find_first_of(" {")));
}

/// Where the list of results opens, if this is an op's line.
std::size_t opStart(std::string_view line) {
    const std::size_t mark = line.find(") = ");
    const std::size_t open = mark == kNone ? kNone : line.rfind('(', mark);
    if (open == kNone || (open + 1 != mark && line[open + 1] != '%' && line[open + 1] != '<'))
        return kNone;
    const std::string_view rest = line.substr(mark + 4);
    return rest.starts_with('"') || contains(rest.substr(0, rest.find_first_of(" (")), "_op.") ? open : kNone;
}

class ListingReader {
public:
    explicit ListingReader(const std::string& name) : m_builder(ProgramFormat::PirPrinted, name) {}

    Result<Program> read(std::string_view text) {
        Location where{m_builder.program().file};
        for (const std::string_view line : split(text.substr(0, text.find_last_not_of(" \n") + 1), '\n')) {
            ++where.line;
            if (auto done = readLine(trimmed(line), where.line); !done)
                return failAt(where, done.error());
        }
        // Some ops copied without their braces are a program too.
        if (m_open.size() > 1 || (m_braced && !m_ended))
            return fail(where, "the listing is cut short: a closing brace is missing");
        return std::move(m_builder.program());
    }

private:
    struct OpenBlock {
        int block = 0;
        OpRef owner;
    };

    Result<void> readLine(std::string_view line, int number) {
        const bool started = !m_builder.program().variables().empty() || !m_builder.program().blocks[0].ops.empty();
        if (const std::size_t start = opStart(line); start != kNone) {
            if (m_ended)
                return fail("a second program starts here; give each a file of its own");
            return readOp(line.substr(start), number);
        }
        if (m_ended)
            return {};
        if (contains(line, ") -> ") || contains(line, "tensor<") || contains(line, "stop_gradient:["))
            return fail("this is only part of an op; each must be whole on its line");
        if (const std::size_t at = line.find("^%"); at != kNone)
            return readArguments(line.substr(at + 1));
        if (const std::size_t at = line.find(kKeywordMark); at != kNone)
            return readArguments(line.substr(at));
        if (line.ends_with("} else {") && m_open.size() > 1)
            m_open.back().block = m_builder.addBlock(m_open.back().owner);
        else if (closesBlock(line) && m_open.size() > 1)
            closeBlock();
        else if (closesBlock(line))
            m_ended = started;
        else if (line.ends_with('{') && !started)
            m_braced = true;
        return {}; // any other line is the log's own
    }

    /// A `while` is printed without its attributes, so it takes the role of its body.
    void closeBlock() {
        Op& owner = m_builder.program().op(m_open.back().owner);
        const std::vector<Op>& body = m_builder.program().blocks[m_open.back().block].ops;
        if (owner.attributes.all().empty() && !body.empty())
            owner.role = body.front().role;
        m_open.pop_back();
    }

    /// `%arg_0 {stop_gradient:false}, %arg_1 {...}`, or one `%kwarg_NAME {...}`. Neither has its type.
    Result<void> readArguments(std::string_view text) {
        Program& program = m_builder.program();
        const OpenBlock& open = m_open.back();
        for (const std::string_view part : splitAtCommas(text)) {
            PirValue value{labelOf(part)};
            if (value.label.empty())
                return fail("a block's argument has no name");
            value.type.persistable = contains(part, "persistable:true");
            value.type.stopGradient = contains(part, "stop_gradient:true");
            const bool keyword = value.label.starts_with(kKeywordMark);
            const std::string name = keyword ? value.label.substr(kKeywordMark.size()) : "";
            const std::size_t index = program.blocks[open.block].arguments.size();
            const VarId id = SS_TRY(m_builder.addArgument(open.block, std::move(value), name));
            if (!keyword && open.owner.valid())
                takeLoopType(id, program.op(open.owner), index);
        }
        return {};
    }

    /// A loop's variables start as its operands after the condition.
    void takeLoopType(VarId id, const Op& loop, std::size_t index) {
        if (loop.type == "pd_op.while" && index + 1 < loop.inputs.size() && !loop.inputs[index + 1].variables.empty())
            takeType(id, m_builder.program().variable(loop.inputs[index + 1].variables[0]));
    }

    void takeType(VarId id, const Variable& type) {
        Variable& variable = m_builder.program().variable(id);
        variable.kind = type.kind;
        variable.dtype = type.dtype;
        variable.shape = type.shape;
        variable.layout = type.layout;
    }

    Result<void> readOp(std::string_view line, int number) {
        const bool opensBlock = line.ends_with('{');
        std::string_view rest = line.substr(0, line.size() - (opensBlock ? 1 : 0));
        const auto labels = takeBracket(rest, '(');
        if (!labels || rest.size() < 3)
            return fail("this op's line is cut short or damaged");
        rest = trimmed(rest.substr(1));
        const bool quoted = rest.starts_with('"');
        const std::size_t nameEnd = std::min(quoted ? rest.find('"', 1) : rest.find_first_of(" ("), rest.size());
        Op op{.type = std::string(rest.substr(0, nameEnd).substr(quoted ? 1 : 0)), .line = number};
        rest.remove_prefix(std::min(nameEnd + (quoted ? 1 : 0), rest.size()));
        takeBracket(rest, '['); // [id:12]
        const auto operandList = takeBracket(rest, '(');
        const auto attributes = takeBracket(rest, '{');
        const std::size_t arrow = rest.find("->");
        if (op.type.empty() || !operandList || (!opensBlock && (!attributes || arrow == kNone)))
            return fail("this op's line is cut short or damaged");
        SS_TRY(readAttributes(attributes.value_or(""), op));

        std::vector<std::string> operands;
        for (const std::string_view operand : splitAtCommas(*operandList))
            if (operand != "inputs=")
                operands.push_back(labelOf(operand));
        SS_TRY(typeOperands(operands, splitAtCommas(bracketAfter(rest.substr(0, arrow), ":").value_or(""))));
        std::vector<PirValue> results =
            SS_TRY(resultsOf(*labels, arrow == kNone ? std::nullopt : std::optional(rest.substr(arrow + 2))));
        const OpRef ref = SS_TRY(m_builder.addOp(m_open.back().block, std::move(op), operands, std::move(results)));

        const Op& added = m_builder.program().op(ref);
        for (std::size_t index = 0; arrow == kNone && index < added.outputs.size(); ++index)
            for (const VarId id : added.outputs[index].variables)
                takeLoopType(id, added, index);
        if (opensBlock)
            m_open.push_back({m_builder.addBlock(ref), ref});
        return {};
    }

    /// A keyword argument's type shows only where it is used.
    Result<void> typeOperands(const std::vector<std::string>& operands, const std::vector<std::string_view>& types) {
        for (std::size_t index = 0; index < std::min(operands.size(), types.size()); ++index) {
            if (operands[index].empty())
                continue;
            const VarId id = m_builder.variableOf(operands[index]);
            if (!m_builder.program().variable(id).shape)
                takeType(id, SS_TRY(typeOf(types[index])));
        }
        return {};
    }

    static Result<std::vector<PirValue>> resultsOf(std::string_view labels, std::optional<std::string_view> typeList) {
        const std::vector<std::string_view> types = splitAtCommas(typeList.value_or(""));
        std::vector<PirValue> results;
        for (const std::string_view label : splitAtCommas(labels)) {
            const std::size_t index = results.size();
            PirValue& value = results.emplace_back(PirValue{labelOf(label)});
            if (typeList && index >= types.size())
                return fail("this op's line is cut short: result {} has no type", value.label);
            if (typeList && types[index].starts_with("<<NULL"))
                value.label.clear();
            else if (typeList)
                value.type = SS_TRY(typeOf(types[index]));
        }
        return results;
    }

    PirBuilder m_builder;
    std::vector<OpenBlock> m_open = std::vector<OpenBlock>(1);
    bool m_braced = false;
    bool m_ended = false;
};

} // namespace

Result<Program> parsePirListing(std::string_view text, const std::string& name) {
    return ListingReader(name).read(plainText(text));
}

} // namespace shardscope::formats
