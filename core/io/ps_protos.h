#pragma once

#include "io/yaml_field.h"
#include "ps/plan.h"

#include <filesystem>

namespace shardscope {

/// A text proto as the tree that YAML gives, so that one reader serves both. A field that repeats is a child each
/// time. It needs no schema, since each release adds fields to the strategy.
Result<YamlField> parseTextProto(std::string_view bytes, const std::string& name);

/// Reads a mapping of a table's fields, checking their names and types. Keys may be nested or dotted. Those that
/// Paddle passes over go to `ignored`.
Result<ps::Settings> readTableFields(const YamlField& table, std::vector<ps::Setting>& ignored);
/// The value for the table's field `key`, if it has that field's type.
Result<AttributeValue> readTableValue(const YamlField& value, std::string_view key);

/// The PSParameter of a server, or else of trainer 0, as a text proto.
Result<std::string> encodePsParameter(const ps::Plan& plan, std::optional<int> server);

/// Writes the protos and programs of a plan, and gives their paths. It never replaces one of `inputs`.
Result<std::vector<std::filesystem::path>> writePsPlan(const ps::Plan& plan, const std::filesystem::path& folder,
                                                       std::span<const std::filesystem::path> inputs);

/// One table of a PSParameter or a pslib description, with its fields as the file has them.
struct DescribedTable {
    std::int64_t id = 0;
    /// By dotted path. A field that repeats has all its values.
    std::vector<std::pair<std::string, std::vector<std::string>>> fields;
};

/// The tables of a PSParameter or a pslib description; none if the file is neither.
Result<std::vector<DescribedTable>> readDescribedTables(const std::filesystem::path& file);

} // namespace shardscope
