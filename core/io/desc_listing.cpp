// ProgramDesc as Python prints it: "{ // block 0", then a line for each variable and each op.

#include "base/text.h"
#include "io/listing_text.h"
#include "io/program_formats.h"

#include <algorithm>
#include <cctype>

namespace shardscope::formats {
namespace {

constexpr std::size_t kNone = std::string_view::npos;
constexpr std::string_view kBlockMark = "{ // block", kOpMark = "(inputs={", kDistMark = ", dist_attr = {";

// ProgramDesc's AttrType, for what the value alone does not show.
constexpr int kFlags = 7, kBlock = 8, kBlocks = 10, kVariable = 13, kVariables = 14, kScalar = 16, kScalars = 17;

bool isNameChar(char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '@' || c == '.';
}

/// The text of a string as Python shows it in a list: 'x', or u'x' in Python 2.
std::optional<std::string> unquoted(std::string_view text) {
    if (text.starts_with('u') || text.starts_with('b'))
        text.remove_prefix(1);
    if (text.size() < 2 || (text[0] != '\'' && text[0] != '"') || text.back() != text[0])
        return std::nullopt;
    std::string out;
    for (std::size_t at = 1; at + 1 < text.size(); ++at) {
        const bool escaped = text[at] == '\\' && at + 2 < text.size();
        at += escaped ? 1 : 0;
        out += escaped && text[at] == 'n' ? '\n' : escaped && text[at] == 't' ? '\t' : text[at];
    }
    return out;
}

AttributeValue itemValue(std::string_view text) {
    if (auto quoted = unquoted(text))
        return std::move(*quoted);
    if (text.starts_with("Scalar(")) { // Scalar(float64(0.5))
        text.remove_prefix(text.rfind('(') + 1);
        text = text.substr(0, text.find(')'));
    }
    AttributeValue value = naturalValue(text);
    // Python prints a float32 with all the digits of a double: 0.8999999761581421.
    if (const auto* real = std::get_if<double>(&value); real != nullptr && static_cast<float>(*real) == *real)
        return widened(static_cast<float>(*real));
    return value;
}

Attribute attributeOf(std::string_view name, std::string_view text) {
    Attribute attribute{std::string(name)};
    const std::size_t open = text.find('[');
    const std::string_view kind = text.substr(0, open);
    const bool list = open != kNone && closingBracket(text, open) == text.size() - 1 &&
                      (kind.empty() || kind == "block" || kind == "blocks" || kind == "Var" || kind == "Vars");
    // These are text even where they look like something else.
    if (name == "str_value" || name == "name" || name == "op_device" || name.ends_with("_name")) {
        if (!list || name == "str_value") {
            attribute.value = std::string(text);
            return attribute;
        }
    }
    if (!list) {
        attribute.value = text.starts_with('\'') ? AttributeValue(std::string(text)) : itemValue(text);
        attribute.descType = text.starts_with("Scalar(") ? kScalar : -1;
        return attribute;
    }

    std::vector<AttributeValue> items;
    for (const std::string_view item : splitAtCommas(text.substr(open + 1, text.size() - open - 2)))
        items.push_back(itemValue(item));
    const bool single = (kind == "block" || kind == "Var") && items.size() == 1;
    attribute.value = single ? items[0] : listOf(items);
    if (kind.starts_with("block"))
        attribute.descType = single ? kBlock : kBlocks;
    else if (kind.starts_with("Var"))
        attribute.descType = single ? kVariable : kVariables;
    else if (text.starts_with("[Scalar("))
        attribute.descType = kScalars;
    else if (!items.empty() && std::holds_alternative<bool>(items[0]))
        attribute.descType = kFlags;
    return attribute;
}

/// Values are unquoted and may be empty, so one ends only where the next ", name = " starts.
std::size_t endOfValue(std::string_view text, std::size_t start) {
    if (start < text.size() && text[start] == '[')
        if (const std::size_t close = closingBracket(text, start); close != kNone)
            start = close;
    for (std::size_t comma = text.find(", ", start); comma != kNone; comma = text.find(", ", comma + 1)) {
        std::size_t end = comma + 2;
        while (end < text.size() && isNameChar(text[end]))
            ++end;
        if (end == text.size() ? end == comma + 2 : end > comma + 2 && text.substr(end).starts_with(" ="))
            return comma;
    }
    return text.size();
}

Result<void> readAttributes(std::string_view text, Op& op) {
    for (std::size_t at = 0; (at = text.find_first_not_of(", ", at)) != kNone;) {
        const std::size_t equals = text.find(" =", at);
        if (equals == kNone)
            return fail("an attribute of '{}' has no value", op.type);
        const std::size_t start = std::min(equals + 3, text.size()), end = endOfValue(text, start);
        Attribute attribute = attributeOf(text.substr(at, equals - at), text.substr(start, end - start));
        at = end;
        if (attribute.name == "op_callstack") {
            if (const auto* lines = std::get_if<std::vector<std::string>>(&attribute.value))
                setCallStack(op, std::vector<std::string_view>(lines->begin(), lines->end()));
            continue;
        }
        op.attributes.append(std::move(attribute));
        const Attribute& added = op.attributes.all().back();
        if (added.descType != kBlock && added.descType != kBlocks)
            continue;
        const auto blocks = op.attributes.integers(added.name);
        if (!blocks)
            return fail("attribute '{}' of '{}' does not give a block's number", added.name, op.type);
        for (const std::int64_t block : *blocks)
            op.blocks.push_back(static_cast<int>(std::clamp<std::int64_t>(block, -1, 1 << 30)));
    }
    return {};
}

/// `process_mesh (annotated): {shape: [2], process_ids: [0,1], dim_names: [mp]}`; empty if it is not set.
Result<ProcessMesh> meshOf(std::string_view annotation) {
    const std::string_view text = annotation.substr(std::min(annotation.find("process_mesh"), annotation.size()));
    const auto shape = integersAfter(text, "shape:"), ranks = integersAfter(text, "process_ids:");
    if (!ranks || ranks->empty())
        return ProcessMesh();
    std::vector<std::string> names;
    for (const std::string_view name : splitAtCommas(bracketAfter(text, "dim_names:").value_or("")))
        names.push_back(unquoted(name).value_or(std::string(name)));
    return meshFrom(shape.value_or(Shape()), *ranks, std::move(names));
}

/// `text` starts with `dims_mapping (annotated): [0, -1]`.
Result<Layout> layoutOf(const ProcessMesh& mesh, std::string_view text) {
    const auto mapping = integersAfter(text, "):");
    if (!mapping)
        return fail("a dims_mapping in this dist_attr cannot be read");
    Layout layout = SS_TRY(layoutFrom(mesh, *mapping));
    for (const std::int64_t axis : integersAfter(text, "partial on dims:").value_or(Shape()))
        SS_TRY(addPartial(layout, axis, 0));
    return layout;
}

bool isAnnotated(std::string_view text, std::string_view key) {
    const std::string_view marks = bracketAfter(text, key).value_or("");
    return contains(marks, "annotated") && !contains(marks, "non-annotated");
}

/// Where the name starts, if this is a variable's line: `persist trainable param NAME : TYPE`.
std::size_t variableNameAt(std::string_view line) {
    for (const std::string_view word : {"var ", "param "})
        for (std::size_t at = line.find(word); at != kNone; at = line.find(word, at + 1))
            if ((at == 0 || !isNameChar(line[at - 1])) && line.find(" : ", at) != kNone)
                return at + word.size();
    return kNone;
}

Result<Variable> variableOf(std::string_view line, std::size_t nameAt) {
    constexpr std::pair<std::string_view, int> kTypes[] = {{"LOD_TENSOR", 7},      {"DENSE_TENSOR", 7},
                                                           {"SELECTED_ROWS", 8},   {"FEED_MINIBATCH", 9},
                                                           {"FETCH_LIST", 10},     {"STEP_SCOPES", 11},
                                                           {"LOD_RANK_TABLE", 12}, {"LOD_TENSOR_ARRAY", 13},
                                                           {"PLACE_LIST", 14},     {"DENSE_TENSOR_ARRAY", 13},
                                                           {"READER", 15},         {"RAW", 17},
                                                           {"STRING", 25},         {"STRINGS", 26},
                                                           {"VOCAB", 27},          {"SPARSE_COO", 30},
                                                           {"SPARSE_CSR", 31}};
    const std::size_t colon = line.find(" : ", nameAt - 1), dist = std::min(line.find(kDistMark, colon), line.size());
    const std::string_view before = line.substr(0, nameAt), type = line.substr(colon, dist - colon).substr(2);
    Variable variable{.name = std::string(trimmed(line.substr(nameAt - 1, colon + 1 - nameAt))),
                      .kind = VarKind::Other,
                      .persistable = contains(before, "persist "),
                      .parameter = before.ends_with("param "),
                      .stopGradient = bracketAfter(type, ".stop_gradient") == "True"};
    // Paddle 1.8 and 2.0 put "fluid.VarType." before the type.
    std::string_view kind = trimmed(type.substr(0, std::min(type.find(".shape"), type.find(')'))));
    kind.remove_prefix(kind.rfind('.') + 1);
    for (const auto& [name, code] : kTypes)
        variable.descType = kind == name ? code : variable.descType;
    variable.kind = variable.descType == 7    ? VarKind::Dense
                    : variable.descType == 8  ? VarKind::SelectedRows
                    : variable.descType == 13 ? VarKind::Array
                    : variable.descType == 15 ? VarKind::Reader
                                              : VarKind::Other;
    if (variable.kind == VarKind::Dense || variable.kind == VarKind::SelectedRows) {
        const auto dtype = bracketAfter(type, contains(type, ".astype") ? ".astype" : ".dtype");
        variable.shape = integersAfter(type, ".shape");
        if (!variable.shape || !dtype)
            return fail("the shape or dtype of '{}' cannot be read", variable.name);
        variable.dtype = parseDType(*dtype).value_or(DType::Unknown);
    }

    const std::string_view annotation = line.substr(dist);
    if (const ProcessMesh mesh = SS_TRY(meshOf(annotation)); !mesh.empty()) {
        const std::size_t mapping = std::min(annotation.rfind("dims_mapping"), annotation.size());
        variable.layout = SS_TRY(layoutOf(mesh, annotation.substr(mapping)));
        variable.annotated = isAnnotated(annotation, "process_mesh") || isAnnotated(annotation, "dims_mapping");
    }
    return variable;
}

class ListingReader {
public:
    explicit ListingReader(const std::string& name) {
        m_program.format = ProgramFormat::DescPrinted;
        m_program.file = name;
        m_program.blocks.clear();
    }

    Result<Program> read(std::string_view text) {
        const std::vector<std::string_view> lines = split(text, '\n');
        for (std::size_t index = 0; index < lines.size(); ++index)
            if (auto done = readLine(lines[index], static_cast<int>(index) + 1); !done)
                return failAt({m_program.file, static_cast<int>(index) + 1}, done.error());
        if (m_program.blocks.empty())
            return fail(Location{m_program.file}, "the listing has no block");
        if (m_open)
            return fail(Location{m_program.file, static_cast<int>(lines.size()) - (lines.back().empty() ? 1 : 0)},
                        "the listing is cut short: block {} has no closing brace", m_program.blocks.size() - 1);
        // An op may name a variable that a later block declares.
        for (const OpText& op : m_ops)
            if (auto done = readOp(op); !done)
                return failAt({m_program.file, op.line}, done.error());
        completeBlocks();
        markFeeds();
        return std::move(m_program);
    }

private:
    struct OpText {
        std::string text;
        int block = 0;
        int line = 0;
    };

    Result<void> readLine(std::string_view line, int number) {
        line = line.substr(0, line.find_last_not_of(" \t") + 1);
        const int block = static_cast<int>(m_program.blocks.size()) - 1;
        if (contains(line, kBlockMark))
            return openBlock(line.substr(line.find(kBlockMark) + kBlockMark.size()));
        if (contains(line, kOpMark)) {
            if (!m_open)
                return fail("this op is outside every block");
            m_ops.push_back({std::string(line), block, number});
        } else if (!m_open) {
            return {};
        } else if (!m_ops.empty() && !m_ops.back().text.ends_with(')')) {
            m_ops.back().text += line; // wrapped by a terminal or an editor
        } else if (const std::size_t nameAt = variableNameAt(line); nameAt != kNone) {
            declare(m_program, SS_TRY(variableOf(line, nameAt)), block);
        } else if (contains(line, "=['") || contains(line, "op_role =") || contains(line, ".stop_gradient(") ||
                   contains(line, "(inputs")) {
            return fail("this is only part of an op or a variable; each must be whole on its line");
        } else if (closesBlock(line)) {
            m_open = false;
        }
        return {}; // any other line is the log's own
    }

    /// " 0", or "_idx:0  parent_idx:-1  forward_idx:-1".
    Result<void> openBlock(std::string_view header) {
        const auto number = [&](std::string_view key) {
            const std::size_t at = header.find(key);
            const std::string_view rest = at == kNone ? "" : trimmed(header.substr(at + key.size()));
            const std::int64_t value = parseInteger(rest.substr(0, rest.find(' '))).value_or(-1);
            return static_cast<int>(std::clamp<std::int64_t>(value, -1, 1 << 30));
        };
        const int index = number(header.starts_with("_idx:") ? "_idx:" : " ");
        if (m_open)
            return fail("a block starts here, but block {} has no closing brace", m_program.blocks.size() - 1);
        if (index == 0 && !m_program.blocks.empty())
            return fail("a second program starts here; give each a file of its own");
        if (index != std::ssize(m_program.blocks))
            return fail("block {} should start here", m_program.blocks.size());
        m_program.blocks.push_back({.parent = number("parent_idx:"), .forward = number("forward_idx:")});
        m_open = true;
        return {};
    }

    /// `X=['a', 'b'], Y=[]`.
    Result<std::vector<Slot>> slotsOf(std::string_view text) {
        std::vector<Slot> all;
        for (const std::string_view part : splitAtCommas(text)) {
            const auto names = bracketAfter(part, "=");
            if (!names)
                return fail("an operand or result is not of the form X=['name']");
            std::vector<std::string> arguments;
            for (const std::string_view name : splitAtCommas(*names)) {
                auto text = unquoted(name);
                if (!text)
                    return fail("the variable's name {} is not in quotes", name);
                arguments.push_back(std::move(*text));
            }
            all.push_back(descSlot(m_program, std::string(part.substr(0, part.find('='))), arguments));
        }
        return all;
    }

    /// `{Out=['y']} = relu(inputs={X=['x']}, op_role = 0)`. An op without outputs starts with its type.
    Result<void> readOp(const OpText& source) {
        const std::string_view line = source.text;
        const std::size_t mark = line.find(kOpMark), inputs = mark + kOpMark.size();
        std::size_t typeAt = mark;
        while (typeAt > 0 && isNameChar(line[typeAt - 1]))
            --typeAt;
        Op op{.type = std::string(line.substr(typeAt, mark - typeAt)), .line = source.line};
        const std::size_t inputsEnd = closingBracket(line, inputs - 1);
        if (op.type.empty() || inputsEnd == kNone || inputsEnd + 1 == line.size() || !line.ends_with(')'))
            return fail("this op's line is cut short or damaged");
        op.inputs = SS_TRY(slotsOf(line.substr(inputs, inputsEnd - inputs)));
        if (const std::string_view before = line.substr(0, typeAt); before.ends_with("} = ")) {
            const std::size_t open = before.rfind('{');
            if (open == kNone)
                return fail("this op's line lacks its start");
            op.outputs = SS_TRY(slotsOf(before.substr(open + 1, before.size() - open - 5)));
        }

        const std::string_view rest = line.substr(inputsEnd + 1, line.size() - inputsEnd - 2);
        const std::size_t dist = std::min(rest.find(kDistMark), rest.size());
        SS_TRY(readAttributes(rest.substr(0, dist), op));
        SS_TRY(readSharding(rest.substr(dist), op));
        completeDescOp(m_program, op);
        m_program.blocks[source.block].ops.push_back(std::move(op));
        return {};
    }

    /// After the mesh, each operand and result has `; NAME's dims_mapping (input, annotated, ...): [0, -1]`.
    Result<void> readSharding(std::string_view annotation, Op& op) {
        const ProcessMesh mesh = SS_TRY(meshOf(annotation));
        if (mesh.empty())
            return {};
        OpSharding sharding{.mesh = mesh, .annotated = isAnnotated(annotation, "process_mesh")};
        for (const bool input : {true, false}) {
            for (const Slot& slot : input ? op.inputs : op.outputs) {
                std::vector<Layout>& layouts = (input ? sharding.inputs : sharding.outputs).emplace_back();
                for (const VarId id : slot.variables) {
                    const std::size_t at = annotation.find(
                        fmt::format(" {}'s dims_mapping ({}", m_program.variable(id).name, input ? "input" : "output"));
                    const std::string_view view =
                        at == kNone ? "" : annotation.substr(at, annotation.find(';', at) - at);
                    // On a pinned op, the views that the user did not give are only defaults.
                    const bool set = at != kNone && (!sharding.annotated || isAnnotated(view, "dims_mapping"));
                    layouts.push_back(set ? SS_TRY(layoutOf(mesh, view)) : Layout{});
                }
            }
        }
        op.sharding = std::move(sharding);
        return {};
    }

    /// Listings before Paddle 2.6 do not give a block's parent, which is then the block of the op that runs it.
    void completeBlocks() {
        std::vector<Block>& blocks = m_program.blocks;
        blocks[0].parent = blocks[0].forward = -1;
        for (int index = 0; index < std::ssize(blocks); ++index)
            for (const Op& op : blocks[index].ops)
                for (const int inner : op.blocks)
                    if (inner > index && inner < std::ssize(blocks) && blocks[inner].parent < 0)
                        blocks[inner].parent = index;
    }

    /// A listing omits `need_check_feed`. What is read, never written and not kept can only be fed.
    void markFeeds() {
        std::vector<bool> read(m_program.variables().size()), written(read.size());
        for (const Block& block : m_program.blocks) {
            for (const Op& op : block.ops) {
                for (const VarId id : op.allInputs())
                    read[id] = true;
                for (const VarId id : op.allOutputs())
                    written[id] = true;
            }
        }
        for (const VarId id : m_program.blocks[0].declared) {
            Variable& variable = m_program.variable(id);
            if (read[id] && !written[id] && !variable.persistable && variable.kind == VarKind::Dense &&
                !contains(variable.name, "@GRAD"))
                variable.feed = true;
        }
    }

    Program m_program;
    std::vector<OpText> m_ops;
    bool m_open = false;
};

} // namespace

Result<Program> parseDescListing(std::string_view text, const std::string& name) {
    return ListingReader(name).read(plainText(text));
}

} // namespace shardscope::formats
