// Sketches: a few typed lines in place of a program.

#include "base/text.h"
#include "io/files.h"
#include "io/listing_text.h"
#include "io/program_formats.h"
#include "io/program_reader.h"

#include <algorithm>
#include <cctype>

namespace shardscope {
namespace {

struct Token {
    enum class Kind : std::uint8_t { Name, Number, Text, Mark, LineEnd, End };

    Kind kind = Kind::End;
    std::string_view text;
    Location where;

    bool is(std::string_view mark) const { return kind == Kind::Mark && text == mark; }
    bool isWord(std::string_view word) const { return kind == Kind::Name && lowerCase(text) == word; }
    bool isNone() const { return isWord("none") || isWord("null"); }
    bool isLiteral() const { return kind == Kind::Number || kind == Kind::Text || isWord("true") || isWord("false"); }
    std::string described() const {
        return kind == Kind::LineEnd || kind == Kind::End ? "the end of the line" : fmt::format("'{}'", text);
    }
};

using Kind = Token::Kind;

/// Signs that an input method or a web page puts in place of the plain ones.
constexpr std::pair<std::string_view, std::string_view> kLookalikes[] = {
    {"，", ","}, {"（", "("}, {"）", ")"}, {"＝", "="}, {"【", "["}, {"】", "]"}, {"\u3000", " "}};

const std::pair<std::string_view, std::string_view>* lookalikeAt(std::string_view text) {
    for (const auto& lookalike : kLookalikes)
        if (text.starts_with(lookalike.first))
            return &lookalike;
    return nullptr;
}

std::size_t wordLength(std::string_view text, bool number) {
    std::size_t length = 1;
    for (; length < text.size() && lookalikeAt(text.substr(length)) == nullptr; ++length) {
        const auto c = static_cast<unsigned char>(text[length]);
        const bool exponentSign = number && (c == '-' || c == '+') && std::tolower(text[length - 1]) == 'e';
        if (std::isalnum(c) == 0 && c != '_' && c != '.' && c != '@' && c < 0x80 && !exponentSign)
            break;
    }
    return length;
}

/// A line may go on while a bracket is open, so only the other line ends become tokens.
Result<std::vector<Token>> tokenise(std::string_view text, const Location& start) {
    const int firstColumn = std::max(start.column, 1);
    Location where{start.file, std::max(start.line, 1), firstColumn};
    std::vector<Token> tokens, open;
    while (!text.empty()) {
        const auto* lookalike = lookalikeAt(text);
        const auto c = static_cast<unsigned char>(lookalike != nullptr ? lookalike->second[0] : text[0]);
        std::size_t length = lookalike != nullptr ? lookalike->first.size() : 1;
        if (c == '#') {
            length = std::min(text.find('\n'), text.size());
        } else if (c == '\n' || c == ';') {
            if (open.empty())
                tokens.push_back({Kind::LineEnd, "", where});
        } else if (c == '"' || c == '\'') {
            length = text.substr(0, text.find('\n')).find(text[0], 1) + 1;
            if (length == 0)
                return fail(where, "this quote is never closed");
            tokens.push_back({Kind::Text, text.substr(1, length - 2), where});
        } else if (std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c >= 0x80) {
            const bool number = std::isdigit(c) != 0 || c == '-' || c == '.';
            length = wordLength(text, number);
            tokens.push_back({number ? Kind::Number : Kind::Name, text.substr(0, length), where});
        } else if (std::isspace(c) == 0) {
            tokens.push_back({Kind::Mark, lookalike != nullptr ? lookalike->second : text.substr(0, 1), where});
            if (c == '(' || c == '[')
                open.push_back(tokens.back());
            else if ((c == ')' || c == ']') && !open.empty())
                open.pop_back();
        }
        for (const char byte : text.substr(0, length))
            where.column += (byte & 0xC0) != 0x80 ? 1 : 0;
        if (c == '\n')
            where = {start.file, where.line + 1, firstColumn};
        text.remove_prefix(length);
    }
    if (!open.empty())
        return fail(open.front().where, "this '{}' is never closed", open.front().text);
    tokens.push_back({Kind::End, "", where});
    return tokens;
}

class SketchParser {
public:
    SketchParser(std::vector<Token> tokens, const std::string& file) : m_tokens(std::move(tokens)) {
        m_program.format = ProgramFormat::Sketch;
        m_program.file = file;
    }

    Result<Program> parse() {
        while (peek().kind != Kind::End) {
            if (peek().kind == Kind::LineEnd)
                take();
            else
                SS_TRY(statement());
        }
        if (m_program.opCount() == 0)
            return fail(peek().where, "the sketch has no ops");
        if (const Result<void> sound = formats::validate(m_program); !sound)
            return fail(m_tokens.front().where, "{}", sound.error().message);
        return std::move(m_program);
    }

private:
    const Token& peek(std::size_t ahead = 0) const { return m_tokens[std::min(m_next + ahead, m_tokens.size() - 1)]; }
    const Token& take() { return m_tokens[std::min(m_next++, m_tokens.size() - 1)]; }
    bool accept(std::string_view mark) { return peek().is(mark) && (take(), true); }

    Failure expected(std::string_view wanted) const {
        const bool arithmetic = peek().is("+") || peek().is("*") || peek().is("/") || peek().is("@") ||
                                (peek().kind == Kind::Number && peek().text == "-");
        return fail(peek().where, "expected {}, but found {}{}", wanted, peek().described(),
                    arithmetic ? "; write arithmetic as ops, such as add(a, b)" : "");
    }

    Result<void> statement() {
        std::vector<Token> results;
        if (!peek(1).is("(")) {
            do {
                if (peek().kind != Kind::Name)
                    return expected("a name");
                if (peek().text != "_" && std::ranges::count(results, peek().text, &Token::text) > 0)
                    return fail(peek().where, "'{}' is assigned twice on one line", peek().text);
                results.push_back(take());
            } while (accept(","));
            if (!accept("="))
                return expected("'=' or '('");
        }
        const Token callee = peek();
        Op op = SS_TRY(call(0));
        if (peek().kind != Kind::LineEnd && peek().kind != Kind::End)
            return expected("the end of the line");
        if (isSource(callee))
            SS_TRY(declareSource(callee, results, op));
        else
            for (const Token& result : results)
                op.outputs.push_back(result.text == "_" ? Slot{} : Slot{"", {assign(result.text)}});
        m_program.blocks[0].ops.push_back(std::move(op));
        return {};
    }

    static bool isSource(const Token& callee) { return callee.text == "input" || callee.text == "parameter"; }

    Result<Op> call(int depth) {
        if (peek().kind != Kind::Name)
            return expected("an op, such as relu(x)");
        const Token& callee = take();
        if (!accept("("))
            return expected(fmt::format("'(' after '{}'", callee.text));
        if (depth > formats::kDeepestNesting)
            return fail(callee.where, "calls are nested too deeply");
        // Python's module names, as in paddle.matmul, are dropped.
        const std::string_view name = callee.text.substr(callee.text.rfind('.') + 1);
        Op op{.type = fmt::format("pd_op.{}", name), .dialect = Dialect::Pir, .line = callee.where.line};
        if (name.ends_with("_grad"))
            op.role = OpRole::Backward;
        while (!accept(")")) {
            SS_TRY(peek().kind == Kind::Name && peek(1).is("=") ? keyword(op) : positional(op, depth));
            if (!accept(",") && !peek().is(")"))
                return expected("',' or ')'");
        }
        return op;
    }

    Result<void> keyword(Op& op) {
        const Token& key = take();
        take();
        const Token& first = peek();
        if (op.attributes.has(key.text))
            return fail(key.where, "'{}' is given twice", key.text);
        if (first.kind == Kind::Name && key.text != "op" && m_program.find(first.text) != kNoVar)
            return fail(first.where, "'{}' is a variable, and those go by position, without '{}='", first.text,
                        key.text);
        AttributeValue value = SS_TRY(literal(0));
        if (key.text == "dtype") {
            const auto dtype = parseDType(formatAttribute(value));
            if (!dtype)
                return fail(first.where, "'{}' is not a dtype, such as float32 or int64", formatAttribute(value));
            value = std::string(nameOf(*dtype));
        }
        op.attributes.append({std::string(key.text), std::move(value)});
        return {};
    }

    Result<void> positional(Op& op, int depth) {
        const Token& first = peek();
        const bool list = first.is("[") || first.is("(");
        const bool listOfVariables = list && peek(1).kind == Kind::Name && !peek(1).isLiteral() && !peek(1).isNone();
        if (first.isLiteral() || (list && !listOfVariables)) {
            const std::string_view type = op.shortType();
            const bool second = op.inputs.size() == 1 && (type == "reshape" || type == "transpose");
            const std::string name = second && type == "transpose" ? "perm" : "shape";
            if (!list || !(op.inputs.empty() || second) || op.attributes.has(name))
                return fail(first.where, "only variables go by position here; give this value a keyword, as in axis=1");
            AttributeValue value = SS_TRY(literal(0));
            op.attributes.append({name, std::move(value)});
            if (!op.attributes.integers(name))
                return fail(first.where, "a {} must be a list of whole numbers", name);
            return {};
        }

        Slot slot;
        if (first.isNone()) {
            take();
        } else if (list) {
            const std::string_view close = take().is("[") ? "]" : ")";
            while (!accept(close)) {
                slot.variables.push_back(SS_TRY(operand(depth)));
                if (!accept(",") && !peek().is(close))
                    return expected(fmt::format("',' or '{}'", close));
            }
        } else {
            slot.variables.push_back(SS_TRY(operand(depth)));
        }
        op.inputs.push_back(std::move(slot));
        return {};
    }

    /// A variable, or a call whose result has no name.
    Result<VarId> operand(int depth) {
        if (peek().kind != Kind::Name)
            return expected("a variable");
        if (peek(1).is("(")) {
            if (isSource(peek()))
                return fail(peek().where, "'{}' needs a line of its own, which names it", peek().text);
            Op inner = SS_TRY(call(depth + 1));
            const VarId result = m_program.add({.name = fmt::format("%{}", m_program.opCount())});
            inner.outputs.push_back({"", {result}});
            m_program.blocks[0].ops.push_back(std::move(inner));
            return result;
        }
        const Token& name = take();
        if (const VarId id = m_program.find(name.text); id != kNoVar)
            return id;
        std::vector<std::string> known;
        for (const Variable& variable : m_program.variables())
            known.push_back(variable.name);
        return fail(name.where, "'{}' is not defined{}", name.text, suggestion(name.text, known));
    }

    Result<AttributeValue> literal(int depth) {
        if (depth == 0 && (peek().is("[") || peek().is("("))) {
            const std::string_view close = take().is("[") ? "]" : ")";
            std::vector<AttributeValue> items;
            while (!accept(close)) {
                // In a shape, Python's None is an unknown length.
                items.push_back(peek().isNone() ? (take(), AttributeValue(std::int64_t{-1})) : SS_TRY(literal(1)));
                if (!accept(",") && !peek().is(close))
                    return expected(fmt::format("',' or '{}'", close));
            }
            return formats::listOf(items);
        }
        if (peek().kind != Kind::Name && !peek().isLiteral())
            return expected(depth == 0 ? "a value" : "a number or a word");
        const Token& token = take();
        if (token.kind == Kind::Number || token.isWord("inf") || token.isWord("nan")) {
            if (const auto integer = parseInteger(token.text))
                return *integer;
            if (const auto real = parseReal(token.text))
                return *real;
            return fail(token.where, "'{}' is not a number", token.text);
        }
        if (token.isWord("true") || token.isWord("false"))
            return token.isWord("true");
        return token.isNone() ? AttributeValue() : AttributeValue(std::string(token.text));
    }

    /// Assigning to an input or a parameter overwrites it. Any other name passes to the new value, and the old one
    /// becomes "h@1", so that each has one shape and one placement.
    VarId assign(std::string_view name) {
        if (const VarId earlier = m_program.find(name); earlier != kNoVar) {
            if (m_program.variable(earlier).shape)
                return earlier;
            m_program.rename(earlier, m_program.freshName(fmt::format("{}@{}", name, ++m_versions[name])));
        }
        return m_program.add({.name = std::string(name)});
    }

    Result<void> declareSource(const Token& callee, const std::vector<Token>& results, Op& op) {
        const auto shape = op.attributes.integers("shape");
        if (results.size() != 1 || !shape || !op.inputs.empty())
            return fail(callee.where, "'{0}' takes a shape and has one result, as in x = {0}([2, 4])", callee.text);
        const bool feed = callee.text == "input";
        if (shape->size() > formats::kMostAxes ||
            std::ranges::any_of(*shape, [&](std::int64_t length) { return length < (feed ? -1 : 0); }))
            return fail(callee.where, "{} is not a shape that {} can have", formatAttribute(*shape),
                        feed ? "an input" : "a parameter");
        const std::string name(results[0].text);
        if (m_program.find(name) != kNoVar)
            return fail(results[0].where, "'{}' is already defined", name);
        const std::vector<std::string> known = {"shape", "dtype", "stop_gradient"};
        for (const Attribute& attribute : op.attributes.all())
            if (std::ranges::find(known, attribute.name) == known.end())
                return fail(callee.where, "'{}' has no keyword '{}'{}", callee.text, attribute.name,
                            suggestion(attribute.name, known));

        const DType dtype = parseDType(op.attributes.string("dtype").value_or("")).value_or(DType::Float32);
        op.type = feed ? "pd_op.data" : "builtin.parameter";
        op.attributes.set(feed ? "name" : "parameter_name", name);
        op.attributes.set("dtype", std::string(nameOf(dtype)));
        const VarId id = m_program.add({.name = name,
                                        .dtype = dtype,
                                        .shape = shape,
                                        .persistable = !feed,
                                        .parameter = !feed,
                                        .stopGradient = op.attributes.flag("stop_gradient").value_or(feed),
                                        .feed = feed});
        op.outputs.push_back({"", {id}});
        return {};
    }

    std::vector<Token> m_tokens;
    std::size_t m_next = 0;
    Program m_program;
    std::map<std::string_view, int> m_versions;
};

} // namespace

Result<Program> parseSketch(std::string_view text, const Location& where) {
    const std::string decoded = formats::plainText(decodeText(text));
    return SketchParser(SS_TRY(tokenise(decoded, where)), where.file).parse();
}

} // namespace shardscope
