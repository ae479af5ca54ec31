#pragma once

// A scenario's `supply` and `dumps`: values from a real run, to go on with and to compare with.

#include "workspace/workspace.h"

namespace shardscope {

/// The steps that the job's feeds have; 1 if they do not say.
int stepsInFeeds(const Job& job, const Program& main);

/// Gives the job the outputs of its ops that have no kernel. It must have its ranks.
Result<void> supplyOutputs(const Scenario& scenario, Job& job);

/// Adds the findings of `dumps`, and their first wrong value unless there already is one.
Result<void> checkDumps(Workspace& workspace, Progress& progress);

/// The scenario with these entries, each "FILE" or "PROCESS=FILE", in place of its own `dumps`.
Result<Scenario> withDumps(Scenario scenario, std::span<const std::string> entries);

} // namespace shardscope
