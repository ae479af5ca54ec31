#pragma once

// The one-device twin of a sync parameter-server, heter or federated job.

#include "workspace/workspace.h"

namespace shardscope {

/// Where a finished job should train as one device does on the batches of all its workers together, runs that too and
/// compares the weights after each step. Other jobs are left alone.
Result<void> compareSyncWithOneDevice(Workspace& workspace, Progress& progress);

/// For a job that got no verdict there: "async workers train on weights of different ages".
std::string whyNoSyncTwin(const Workspace& workspace);

} // namespace shardscope
