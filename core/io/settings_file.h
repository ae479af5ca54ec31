#pragma once

// The YAML files whose keys are ours: scenarios, clusters and checkpoint layouts.

#include "io/yaml_field.h"

#include <filesystem>

namespace shardscope {

/// The file's bytes. One that is too large, or only a Git LFS pointer, is refused.
Result<std::string> readSettingsFile(const std::filesystem::path& file);

/// `parseYaml`, with our own keys in lower case. Keys that are the user's names, such as variables under `shard`, stay
/// as written. It also refuses ranges such as `0-99999` that list too many numbers in all.
Result<YamlField> parseSettings(std::string_view bytes, const std::string& name);

} // namespace shardscope
