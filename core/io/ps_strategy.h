#pragma once

// Paddle's DistributedStrategy, as a scenario spells it or as `save_to_prototxt` writes it.

#include "io/yaml_field.h"
#include "ps/config.h"

namespace shardscope {

/// `saved` marks the tree of a text proto, which also has the fields of Paddle's other strategies.
Result<void> readStrategy(const YamlField& strategy, bool saved, ps::Config& config);
/// Whether it has `auto`, and names no mode.
Result<bool> leavesModeOpen(const YamlField& strategy, bool saved);

/// One table of `fleet_desc_configs`. This older spelling sets every field, and so has other defaults.
Result<ps::Settings> readFleetDescTable(const YamlField& table, bool cvm, std::vector<ps::Setting>& ignored);
/// Paddle's files write a switch as a flag or as a number.
Result<bool> readSwitch(const YamlField& field);

} // namespace shardscope
