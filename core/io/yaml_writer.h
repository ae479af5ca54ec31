#pragma once

#include "io/yaml_field.h"

namespace shardscope {

/// Builds a YAML mapping or list. What is empty or absent is left out, as a reader takes it to be.
class YamlDraft {
public:
    YamlDraft& text(std::string key, std::string_view value);
    YamlDraft& number(std::string key, std::optional<std::int64_t> value);
    YamlDraft& flag(std::string key, bool value);
    YamlDraft& texts(std::string key, std::span<const std::string> values);
    YamlDraft& mapping(std::string key, YamlDraft value);
    YamlDraft& list(std::string key, std::vector<YamlDraft> items);

    /// `parseYaml` gives back every text as it was, if it was UTF-8.
    std::string write() const;

private:
    YamlField m_root{.kind = YamlField::Kind::Mapping};
};

/// The text under `key`, or "" if there is none.
Result<std::string> textUnder(const YamlField& mapping, std::string_view key);
Result<std::optional<std::int64_t>> numberUnder(const YamlField& mapping, std::string_view key, std::int64_t least = 0,
                                                std::int64_t most = std::numeric_limits<std::int64_t>::max());
Result<std::optional<int>> countUnder(const YamlField& mapping, std::string_view key, int least = 0);
Result<bool> flagUnder(const YamlField& mapping, std::string_view key);
Result<std::span<const YamlField>> itemsUnder(const YamlField& mapping, std::string_view key);
/// An empty mapping if there is none.
Result<const YamlField*> mappingUnder(const YamlField& mapping, std::string_view key);

} // namespace shardscope
