#pragma once

// What `info` and `run` say of checkpoints.

#include "app/command.h"

#include <filesystem>

namespace shardscope {

struct Workspace;

/// Reads no values. One rank's file stands for its whole checkpoint.
Result<void> describeCheckpoint(const std::filesystem::path& path, Report& report, Progress& progress);
Result<void> describeLayoutFile(const std::filesystem::path& file, Report& report);

/// Lists the checkpoints that a run saved, and writes them under `out` unless that is empty.
Result<void> reportSavedCheckpoints(const Workspace& workspace, const std::filesystem::path& out, Report& report,
                                    Progress& progress);

} // namespace shardscope
