#pragma once

// The parts of the scenario reader that other readers and its sections share.

#include "io/scenario.h"
#include "io/yaml_field.h"

namespace shardscope {

/// The top-level keys of a scenario.
std::vector<std::string> scenarioKeyNames();

namespace sections {

/// Numbers from 0 to `most`, singly or in ranges: `[0, 2-5]`.
Result<std::vector<int>> readNumbers(const YamlField& field, int most);
/// "3" or "1-3", as first and last.
std::optional<std::pair<std::int64_t, std::int64_t>> parseRange(std::string_view text);

Result<void> readMeshes(const YamlField& field, Scenario& scenario);
Result<void> readShard(const YamlField& field, Scenario& scenario);
Result<void> readPlace(const YamlField& field, Scenario& scenario);
Result<void> readRecompute(const YamlField& field, Scenario& scenario);

} // namespace sections
} // namespace shardscope
