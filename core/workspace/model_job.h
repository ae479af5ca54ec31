#pragma once

#include "workspace/job_builder.h"

namespace shardscope {

/// Gives the job the ranks, batches and twin of the scenario's built-in model.
Result<void> addBuiltInModel(const Scenario& scenario, const OpenOptions& options, Progress& progress, BuiltJob& built);

} // namespace shardscope
