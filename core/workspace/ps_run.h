#pragma once

#include "ps/run.h"
#include "workspace/workspace.h"

namespace shardscope {

/// Plans and runs the parameter-server job of `workspace.scenario`.
Result<void> runPsJob(Workspace& workspace, const OpenOptions& options, Progress& progress);

/// The workspace's run, if it is that of a parameter-server job; else null.
const ps::PsRun* psRunOf(const Workspace& workspace);

} // namespace shardscope
