#pragma once

#include "workspace/workspace.h"

namespace shardscope {

/// The passes of a parameter-server job, in the form of any other plan's: trainer 0's, and then the forward program
/// with what DistributedInfer makes of it. Null for other jobs.
std::shared_ptr<const ParallelPlan> passesOfPsJob(const Workspace& workspace);

} // namespace shardscope
