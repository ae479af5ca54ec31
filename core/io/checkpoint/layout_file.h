#pragma once

// A YAML file with a scenario's `meshes` and `shard`, and what is `fused`.

#include "checkpoint/conversion.h"

namespace shardscope::checkpoint {

Result<Target> readTarget(const std::filesystem::path& file);
/// `name` is what errors call the text.
Result<Target> parseTarget(std::string_view text, const std::string& name);
/// YAML that reads back as `target`.
std::string writeTarget(const Target& target);

} // namespace shardscope::checkpoint
