#pragma once

#include "ps/run.h"

#include <filesystem>

namespace shardscope {

/// Reads the keys of a scenario that steer a parameter-server run, and the data and saved tables that they name.
/// `program` declares the slots.
Result<ps::RunScript> readRunScript(const std::filesystem::path& scenario, const Program& program, int trainers);

/// `text` as a gzip file.
Result<std::string> gzipped(std::string_view text);

} // namespace shardscope
