#pragma once

#include "ps/run.h"
#include "workspace/workspace.h"

namespace shardscope {

/// Where a finished sync job should train as one device does on the joined batch, runs that too and compares the
/// parameters. That takes given feeds, one thread, a dense model with no state but its weights, and SGD, or Adam as
/// designed. Other jobs are left alone.
Result<void> compareSyncWithOneDevice(Workspace& workspace, const ps::RunScript& script, Progress& progress);

} // namespace shardscope
