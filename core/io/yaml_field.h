#pragma once

#include "base/result.h"

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace shardscope {

/// A value of a YAML document, with its key and place. Each getter checks the type, and its error names the key.
struct YamlField {
    enum class Kind : std::uint8_t { Null, Scalar, List, Mapping };

    Kind kind = Kind::Null;
    /// Its own key; for an item of a list, the list's.
    std::string key;
    std::string scalar;
    std::vector<YamlField> children;
    Location keyPlace;
    /// Where the value starts; for a `|` block, where its first line does.
    Location where;

    Result<std::string> text() const;
    Result<bool> flag() const;
    Result<std::int64_t> integer(std::int64_t least, std::int64_t most) const;
    Result<int> count(int least, int most = std::numeric_limits<int>::max()) const;
    /// A finite number.
    Result<double> real() const;
    /// The index of the text among `choices`, in any letter case.
    Result<std::size_t> choice(const std::vector<std::string>& choices) const;

    /// A list's items. One scalar counts as a list of one, and null as an empty list.
    Result<std::span<const YamlField>> items() const;
    Result<std::vector<std::string>> texts() const;
    /// A mapping's values in the order written. Null counts as an empty mapping.
    Result<std::span<const YamlField>> entries() const;
    /// Fails unless this is a mapping whose keys are all among `known`.
    Result<void> allowKeys(const std::vector<std::string>& known) const;
    /// Null if the key is absent or has no value.
    const YamlField* find(std::string_view name) const;
    Result<const YamlField*> require(std::string_view name) const;

    /// "'steps' must be a whole number, but is 'three'".
    Failure mustBe(std::string_view wanted) const;
};

/// One document, with aliases and `<<` merges resolved. A key that is given twice is an error.
Result<YamlField> parseYaml(std::string_view bytes, const std::string& name);

} // namespace shardscope
