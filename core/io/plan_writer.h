#pragma once

#include "io/scenario.h"
#include "parallel/plan.h"

namespace shardscope {

/// Writes each rank's main and startup program into `folder` as binary ProgramDescs, with a `scenario.yaml` that holds
/// their groups and runs them on the values of `scenario`. `plan` is null for a job that came already split. Gives the
/// files, and writes none if a program has no such form or a file would replace an input.
Result<std::vector<std::filesystem::path>> writePlan(const Scenario& scenario, const Job& job, const ParallelPlan* plan,
                                                     const std::filesystem::path& folder);

} // namespace shardscope
