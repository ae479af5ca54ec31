#include "io/yaml_field.h"

#include "base/text.h"
#include "base/units.h"
#include "io/files.h"
#include "io/limits.h"
#include "io/program_formats.h"

#include <fmt/format.h>
#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace shardscope {
namespace {

using Kind = YamlField::Kind;

Failure tooDeep(const Location& where) {
    return fail(where, "lists and aliases are nested too deeply here: the limit is {} levels",
                formats::kDeepestNesting);
}

class Converter {
public:
    Converter(const std::string& text, const std::string& name)
        : m_text(text), m_name(name), m_valuesLeft(1'000'000 + std::ssize(text)),
          m_lettersLeft((64 << 20) + 16 * std::ssize(text)) {}

    Location placeOf(const YAML::Mark& mark) const {
        return mark.is_null() ? Location{m_name} : Location{m_name, mark.line + 1, mark.column + 1};
    }

    Result<YamlField> convert(const YAML::Node& node, std::string key, const Location& keyPlace, int depth) {
        YamlField field{
            .key = std::move(key), .keyPlace = keyPlace, .where = node.IsNull() ? keyPlace : placeOf(node.Mark())};
        // Aliases can make a small file endless.
        if (depth > formats::kDeepestNesting)
            return tooDeep(field.where);
        m_lettersLeft -= std::ssize(field.key) + (node.IsScalar() ? std::ssize(node.Scalar()) : 0);
        if (--m_valuesLeft < 0 || m_lettersLeft < 0)
            return fail(field.where, "aliases or long keys repeat too much here: they may add a million values and "
                                     "64 MiB of text");
        if (node.IsScalar()) {
            field.kind = Kind::Scalar;
            field.scalar = node.Scalar();
            moveIntoBlock(field.where, node.Mark().pos);
        } else if (node.IsSequence()) {
            field.kind = Kind::List;
            for (const YAML::Node& item : node)
                field.children.push_back(SS_TRY(convert(item, field.key, placeOf(item.Mark()), depth + 1)));
        } else if (node.IsMap()) {
            field.kind = Kind::Mapping;
            SS_TRY(convertEntries(node, field, depth));
        }
        return field;
    }

private:
    Result<void> convertEntries(const YAML::Node& node, YamlField& field, int depth) {
        std::map<std::string, int> lines;
        std::vector<YamlField> merged;
        for (const auto& entry : node) {
            const Location place = placeOf(entry.first.Mark());
            if (!entry.first.IsScalar())
                return fail(place, "a key must be a name or a number");
            YamlField child = SS_TRY(convert(entry.second, entry.first.Scalar(), place, depth + 1));
            if (child.key == "<<" && (child.kind == Kind::Mapping || child.kind == Kind::List)) {
                for (YamlField& source : child.kind == Kind::List ? std::span(child.children) : std::span(&child, 1)) {
                    SS_TRY(source.entries());
                    std::ranges::move(source.children, std::back_inserter(merged));
                }
                continue;
            }
            if (const auto [earlier, added] = lines.emplace(child.key, place.line); !added)
                return fail(place, "'{}' is given twice, here and on line {}", child.key, earlier->second);
            field.children.push_back(std::move(child));
        }
        for (YamlField& child : merged)
            if (lines.emplace(child.key, 0).second)
                field.children.push_back(std::move(child));
        return {};
    }

    void moveIntoBlock(Location& where, std::size_t offset) const {
        if (offset >= m_text.size() || m_text[offset] != '|')
            return;
        const std::size_t first = m_text.find_first_not_of(" \n", m_text.find('\n', offset));
        if (first == std::string::npos)
            return;
        ++where.line;
        where.column = static_cast<int>(first - m_text.rfind('\n', first));
    }

    const std::string& m_text;
    const std::string& m_name;
    std::int64_t m_valuesLeft;
    std::int64_t m_lettersLeft;
};

/// The slips that YAML's own messages explain badly.
std::string hintAbout(std::string_view shown, int line) {
    if (shown.substr(0, shown.find_first_not_of(" \t")).find('\t') != std::string_view::npos)
        return "; indent with spaces, not tabs";
    if (shown.find("\u00A0") != std::string_view::npos || shown.find("\u3000") != std::string_view::npos)
        return fmt::format("; type a plain space in place of the no-break or full-width one on line {}", line);
    return shown.find("：") != std::string_view::npos ? "; write ': ' in place of the full-width '：'" : "";
}

std::string hintFor(std::string_view text, int line) {
    const std::vector<std::string_view> lines = split(text, '\n');
    return line < 1 || line > std::ssize(lines) ? "" : hintAbout(lines[line - 1], line);
}

} // namespace

Result<YamlField> parseYaml(std::string_view bytes, const std::string& name) {
    if (std::ssize(bytes) > limits::kLargestYaml)
        return fail(Location{name}, "the text is past the limit of {} for YAML", formatBytes(limits::kLargestYaml));
    const std::string text = decodeText(bytes);
    Converter converter(text, name);
    try {
        // LoadAll never ends on some damaged text, so later documents are looked for by their marker.
        YamlField root = SS_TRY(converter.convert(YAML::Load(text), "", {name, 1, 1}, 0));
        bool ended = false;
        int number = 0;
        for (const std::string_view line : split(text, '\n')) {
            const bool marker = trimmed(line) == "---" || trimmed(line) == "...";
            if (++number > root.where.line && marker && line[0] != ' ')
                ended = true;
            else if (ended && !trimmed(line).empty() && !trimmed(line).starts_with('#'))
                return fail(Location{name, number}, "a second YAML document starts here, and a file may hold only one");
        }
        return root;
    } catch (const YAML::DeepRecursion& error) {
        return tooDeep(converter.placeOf(error.mark));
    } catch (const YAML::Exception& error) {
        const Location where = converter.placeOf(error.mark);
        // A key that is not seen as one runs on into the next line.
        std::string hint = hintFor(text, where.line);
        if (hint.empty())
            hint = hintFor(text, where.line - 1);
        return fail(where, "this is not valid YAML: {}{}", error.msg, hint);
    }
}

Failure YamlField::mustBe(std::string_view wanted) const {
    constexpr std::size_t kLongestShown = 60;
    const bool brief = scalar.size() <= kLongestShown && scalar.find('\n') == std::string::npos;
    const std::string found = kind == Kind::Null      ? "empty"
                              : kind == Kind::List    ? "a list"
                              : kind == Kind::Mapping ? "a mapping"
                              : brief                 ? fmt::format("'{}'", scalar)
                                                      : "text";
    return fail(where, "{} must be {}, but is {}", key.empty() ? "the file" : fmt::format("'{}'", key), wanted, found);
}

Result<std::string> YamlField::text() const {
    if (kind != Kind::Scalar)
        return mustBe("text");
    return scalar;
}

Result<bool> YamlField::flag() const {
    const std::string word = lowerCase(scalar);
    if (word == "true" || word == "yes" || word == "on")
        return true;
    if (word == "false" || word == "no" || word == "off")
        return false;
    return mustBe("true or false");
}

Result<std::int64_t> YamlField::integer(std::int64_t least, std::int64_t most) const {
    auto number = parseInteger(scalar);
    if (const auto whole = parseReal(scalar); !number && whole && std::abs(*whole) < 0x1p53)
        number = std::trunc(*whole) == *whole ? std::optional(static_cast<std::int64_t>(*whole)) : std::nullopt;
    if (!number)
        return mustBe("a whole number");
    if (*number < least || *number > most)
        return mustBe(*number < least ? fmt::format("at least {}", least) : fmt::format("at most {}", most));
    return *number;
}

Result<int> YamlField::count(int least, int most) const {
    return static_cast<int>(SS_TRY(integer(least, most)));
}

Result<double> YamlField::real() const {
    const auto number = parseReal(scalar);
    if (!number || !std::isfinite(*number))
        return mustBe("a number");
    return *number;
}

Result<std::size_t> YamlField::choice(const std::vector<std::string>& choices) const {
    for (std::size_t index = 0; index < choices.size(); ++index)
        if (lowerCase(choices[index]) == lowerCase(scalar))
            return index;
    Failure failure =
        mustBe(fmt::format("{} or {}", join(std::span(choices).first(choices.size() - 1), ", "), choices.back()));
    failure.value().message += suggestion(scalar, choices);
    return failure;
}

Result<std::span<const YamlField>> YamlField::items() const {
    if (kind == Kind::Mapping)
        return mustBe("a list");
    return kind == Kind::Scalar ? std::span(this, 1) : std::span(children);
}

Result<std::vector<std::string>> YamlField::texts() const {
    std::vector<std::string> out;
    for (const YamlField& item : SS_TRY(items()))
        out.push_back(SS_TRY(item.text()));
    return out;
}

Result<std::span<const YamlField>> YamlField::entries() const {
    if (kind == Kind::Scalar || kind == Kind::List) {
        Failure failure = mustBe("a mapping of 'key: value'");
        failure.value().message += hintAbout(scalar, where.line);
        return failure;
    }
    return std::span(children);
}

Result<void> YamlField::allowKeys(const std::vector<std::string>& known) const {
    constexpr std::size_t kMostListed = 8;
    for (const YamlField& entry : SS_TRY(entries())) {
        if (std::ranges::find(known, entry.key) != known.end())
            continue;
        std::string hint = suggestion(entry.key, known);
        if (entry.key.find(':') != std::string::npos)
            hint = "; a colon needs a space after it";
        else if (hint.empty() && known.size() <= kMostListed)
            hint = "; the keys are " + listInWords(known, kMostListed);
        return fail(entry.keyPlace, "unknown key '{}'{}{}", entry.key, key.empty() ? "" : fmt::format(" in '{}'", key),
                    hint);
    }
    return {};
}

const YamlField* YamlField::find(std::string_view name) const {
    const auto found = std::ranges::find(children, name, &YamlField::key);
    return kind != Kind::Mapping || found == children.end() || found->kind == Kind::Null ? nullptr : &*found;
}

Result<const YamlField*> YamlField::require(std::string_view name) const {
    if (const YamlField* found = find(name))
        return found;
    return fail(keyPlace, "'{}' needs '{}'", key, name);
}

} // namespace shardscope
