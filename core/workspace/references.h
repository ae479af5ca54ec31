#pragma once

// What a job's values are held against where no pass gives it a twin, and what to say where there is nothing.

#include "workspace/workspace.h"

namespace shardscope {

/// Compares a run that is not known to be right: with the same job less its edits and restarts if it has any, and else,
/// if it is a sync job that should train as one device does, with that.
Result<void> compareWithReference(Workspace& workspace, Progress& progress);

/// Whether the values were compared with anything: one device, dumps, or the job without its faults.
bool hasReference(const Workspace& workspace);
/// A sentence or two on what they agree with, or on why there is no reference and how to give one. Empty if a value is
/// wrong, or nothing was simulated.
std::string describeReference(const Workspace& workspace);

} // namespace shardscope
