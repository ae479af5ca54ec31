#pragma once

#include "workspace/job_builder.h"

namespace shardscope {

/// Gives a scenario that has a `search` and no `parallel` the fastest layout that fits, or else the smallest.
Result<void> chooseLayout(Workspace& workspace, const OpenOptions& options, Progress& progress);

/// Gives the job the ranks, batches and twin of the scenario's built-in model.
Result<void> addBuiltInModel(const Scenario& scenario, const OpenOptions& options, Progress& progress, BuiltJob& built);

} // namespace shardscope
