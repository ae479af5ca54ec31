#include "io/yaml_writer.h"

#include "io/file_content.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cctype>

namespace shardscope {
namespace {

void emitScalar(YAML::Emitter& out, const std::string& text) {
    const auto isPlain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
    const auto isControl = [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7F; };
    // A `|` block keeps one final line end, and takes its indentation from its first line.
    const bool suitsBlock = text.ends_with('\n') && !text.ends_with("\n\n") && !text.starts_with(' ') &&
                            !text.starts_with('\n') && std::ranges::none_of(text, isControl);
    if (suitsBlock)
        out << YAML::Literal << text.substr(0, text.size() - 1);
    else if (std::ranges::all_of(text, isPlain))
        out << text;
    else
        out << YAML::DoubleQuoted << text;
}

void emitField(YAML::Emitter& out, const YamlField& field) {
    if (field.kind == YamlField::Kind::Scalar) {
        emitScalar(out, asUtf8(field.scalar));
        return;
    }
    const bool isList = field.kind == YamlField::Kind::List;
    out << (isList ? YAML::BeginSeq : YAML::BeginMap);
    for (const YamlField& child : field.children) {
        if (!isList)
            out << child.key;
        emitField(out, child);
    }
    out << (isList ? YAML::EndSeq : YAML::EndMap);
}

} // namespace

YamlDraft& YamlDraft::text(std::string key, std::string_view value) {
    if (!value.empty())
        m_root.children.push_back({YamlField::Kind::Scalar, std::move(key), std::string(value)});
    return *this;
}

YamlDraft& YamlDraft::number(std::string key, std::optional<std::int64_t> value) {
    return text(std::move(key), value ? std::to_string(*value) : "");
}

YamlDraft& YamlDraft::flag(std::string key, bool value) {
    return text(std::move(key), value ? "true" : "");
}

YamlDraft& YamlDraft::texts(std::string key, std::span<const std::string> values) {
    std::vector<YamlDraft> items(values.size());
    for (std::size_t i = 0; i < values.size(); ++i)
        items[i].m_root = {.kind = YamlField::Kind::Scalar, .scalar = values[i]};
    return list(std::move(key), std::move(items));
}

YamlDraft& YamlDraft::mapping(std::string key, YamlDraft value) {
    value.m_root.key = std::move(key);
    if (!value.m_root.children.empty())
        m_root.children.push_back(std::move(value.m_root));
    return *this;
}

YamlDraft& YamlDraft::list(std::string key, std::vector<YamlDraft> items) {
    YamlDraft all;
    all.m_root.kind = YamlField::Kind::List;
    for (YamlDraft& item : items)
        all.m_root.children.push_back(std::move(item.m_root));
    return mapping(std::move(key), std::move(all));
}

std::string YamlDraft::write() const {
    YAML::Emitter out;
    emitField(out, m_root);
    return std::string(out.c_str(), out.size()) + '\n';
}

Result<std::string> textUnder(const YamlField& mapping, std::string_view key) {
    const YamlField* field = mapping.find(key);
    return field != nullptr ? field->text() : std::string();
}

Result<std::optional<std::int64_t>> numberUnder(const YamlField& mapping, std::string_view key, std::int64_t least,
                                                std::int64_t most) {
    const YamlField* field = mapping.find(key);
    if (field == nullptr)
        return std::nullopt;
    return SS_TRY(field->integer(least, most));
}

Result<std::optional<int>> countUnder(const YamlField& mapping, std::string_view key, int least) {
    const YamlField* field = mapping.find(key);
    if (field == nullptr)
        return std::nullopt;
    return SS_TRY(field->count(least));
}

Result<bool> flagUnder(const YamlField& mapping, std::string_view key) {
    const YamlField* field = mapping.find(key);
    return field != nullptr ? field->flag() : false;
}

Result<std::span<const YamlField>> itemsUnder(const YamlField& mapping, std::string_view key) {
    const YamlField* field = mapping.find(key);
    return field != nullptr ? field->items() : std::span<const YamlField>();
}

Result<const YamlField*> mappingUnder(const YamlField& mapping, std::string_view key) {
    static const YamlField none{.kind = YamlField::Kind::Mapping};
    const YamlField* field = mapping.find(key);
    if (field == nullptr)
        return &none;
    SS_TRY(field->entries());
    return field;
}

} // namespace shardscope
