#pragma once

#include "io/scenario.h"
#include "ps/run.h"

#include <filesystem>

namespace shardscope {

/// Reads the keys of a scenario that steer a parameter-server run, and the saved tables and feeds that they name.
/// It leaves the data to the caller, who knows which program reads it.
Result<ps::RunScript> readRunScript(const Scenario& scenario);

/// The shard files of a saved folder, plain or gzip. `where` names it in errors.
Result<std::shared_ptr<const ps::SavedTables>> readSavedTables(const std::filesystem::path& folder,
                                                               const Location& where);

} // namespace shardscope
