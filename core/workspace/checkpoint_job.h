#pragma once

// A job that starts from a checkpoint, or saves one.

#include "workspace/job_builder.h"

namespace shardscope {

/// Gives the job and its twin the values and the step of the scenario's `load_checkpoint`, if it has one.
Result<void> startFromCheckpoint(BuiltJob& built, const OpenOptions& options, Workspace& workspace, Progress& progress);

/// Takes what each rank held at the steps of the scenario's `save_checkpoint`. Nothing is written to disk.
Result<void> takeCheckpoints(Workspace& workspace, Progress& progress);

/// Writes those under `folder`.
Result<std::vector<Finding>> writeTakenCheckpoints(const Workspace& workspace, const std::filesystem::path& folder,
                                                   Progress& progress);

} // namespace shardscope
