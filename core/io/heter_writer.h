#pragma once

#include "heter/split.h"

#include <filesystem>

namespace shardscope {

/// Writes each stage's program, the startup that they share and the tables' protos into `folder`. Gives the files, and
/// writes none if one would replace an input.
Result<std::vector<std::filesystem::path>> writeStages(const ps::Plan& plan, const heter::Split& split,
                                                       const std::filesystem::path& folder,
                                                       std::span<const std::filesystem::path> inputs);

} // namespace shardscope
