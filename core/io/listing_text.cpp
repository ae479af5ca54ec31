#include "io/listing_text.h"

#include "base/text.h"

#include <algorithm>

namespace shardscope::formats {
namespace {

constexpr std::size_t kNone = std::string_view::npos;

bool opens(char c) {
    return c == '(' || c == '[' || c == '{' || c == '<';
}

/// The quote that ends the one at `open`. One without a partner is an ordinary character.
std::size_t closingQuote(std::string_view text, std::size_t open) {
    for (std::size_t at = open + 1; at < text.size(); at += text[at] == '\\' ? 2 : 1)
        if (text[at] == text[open])
            return at;
    return open;
}

} // namespace

std::string withoutColours(std::string_view text) {
    std::string out;
    out.reserve(text.size());
    std::size_t escape = text.find('\x1B');
    for (; escape != kNone; escape = text.find('\x1B')) {
        out += text.substr(0, escape);
        const bool sequence = text.substr(escape + 1).starts_with('[');
        const std::size_t last = sequence ? text.find_first_not_of("0123456789;?", escape + 2) : escape;
        text.remove_prefix(last == kNone ? text.size() : text[last] == '\n' ? last : last + 1);
    }
    out += text;
    return out;
}

std::string plainText(std::string_view text) {
    constexpr std::pair<std::string_view, char> kTypeset[] = {
        {"\u00A0", ' '}, {"‘", '\''}, {"’", '\''}, {"“", '"'}, {"”", '"'}};
    // No escape character is left, so one can mark the bytes to drop.
    std::string out = withoutColours(text);
    for (const auto& [typeset, plain] : kTypeset)
        for (std::size_t at = out.find(typeset); at != kNone; at = out.find(typeset, at))
            out.replace(at, typeset.size(), typeset.size(), '\x1B')[at] = plain;
    if (out.find('\x1B') != kNone)
        std::erase(out, '\x1B');
    return out;
}

std::size_t closingBracket(std::string_view text, std::size_t open) {
    int depth = 0;
    for (std::size_t at = open; at < text.size(); ++at) {
        const char c = text[at];
        if (c == '"' || c == '\'')
            at = closingQuote(text, at);
        else if (opens(c))
            ++depth;
        else if ((c == ')' || c == ']' || c == '}' || c == '>') && --depth == 0)
            return at;
    }
    return kNone;
}

std::vector<std::string_view> splitAtCommas(std::string_view text) {
    std::vector<std::string_view> parts;
    std::size_t start = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const char c = text[at];
        if (c == '"' || c == '\'') {
            at = closingQuote(text, at);
        } else if (opens(c)) {
            at = std::min(closingBracket(text, at), text.size());
        } else if (c == ',') {
            parts.push_back(trimmed(text.substr(start, at - start)));
            start = at + 1;
        }
    }
    if (const std::string_view last = trimmed(text.substr(start)); !last.empty())
        parts.push_back(last);
    return parts;
}

std::optional<std::string_view> bracketAfter(std::string_view text, std::string_view key) {
    const std::size_t at = text.find(key);
    const std::size_t open = at == kNone ? kNone : text.find_first_of("([{<", at + key.size());
    const std::size_t close = open == kNone ? kNone : closingBracket(text, open);
    return close == kNone ? std::nullopt : std::optional(text.substr(open + 1, close - open - 1));
}

std::optional<std::vector<std::int64_t>> integersAfter(std::string_view text, std::string_view key) {
    const auto inside = bracketAfter(text, key);
    if (!inside)
        return std::nullopt;
    std::vector<std::int64_t> numbers;
    for (const std::string_view part : splitAtCommas(*inside)) {
        const AttributeValue value = naturalValue(part);
        if (!std::holds_alternative<std::int64_t>(value))
            return std::nullopt;
        numbers.push_back(std::get<std::int64_t>(value));
    }
    return numbers;
}

AttributeValue naturalValue(std::string_view text) {
    if (text == "True" || text == "true" || text == "False" || text == "false")
        return text.size() == 4;
    if (!text.empty() && contains("-0123456789in", text.substr(0, 1))) {
        // Python 2 prints a long as 3L.
        if (const auto integer = parseInteger(text.substr(0, text.size() - (text.ends_with('L') ? 1 : 0))))
            return *integer;
        if (const auto real = parseReal(text))
            return *real;
    }
    return std::string(text);
}

bool closesBlock(std::string_view line) {
    line = trimmed(line);
    return line.ends_with('}') && std::ranges::count(line, '}') == std::ranges::count(line, '{') + 1;
}

} // namespace shardscope::formats
