#pragma once

// A fork is the same job run again with other interventions. Since a run is deterministic and a fault changes nothing
// before its start, the two agree bit for bit until then.

#include "sim/interventions.h"
#include "workspace/workspace.h"

namespace shardscope {

/// The faults and the ordering that the workspace's scenario states.
Interventions interventionsOf(const Workspace& workspace);

/// Runs the parent's job with these faults and this ordering in place of its own.
Result<WorkspacePtr> forkWorkspace(const WorkspacePtr& parent, const Interventions& interventions, Progress& progress);

/// What to hold a run against: its parent, or else the same job without faults and in the default ordering. Null if it
/// has neither parent nor interventions.
Result<WorkspacePtr> baselineOf(const WorkspacePtr& workspace, Progress& progress);

/// How the fork's interventions differ from the parent's: "rank 1 is killed at step 3", or "no change".
std::string describeFork(const Workspace& parent, const Workspace& fork);

/// `openWorkspace`, with `added` faults after the scenario's own, and `ordering` in place of its own.
Result<WorkspacePtr> openWithInterventions(const std::vector<std::filesystem::path>& paths, const OpenOptions& options,
                                           std::span<const Intervention> added, const std::optional<Ordering>& ordering,
                                           Progress& progress);

/// Writes the scenario to `file`, unless that is the file which it was read from.
Result<void> saveAsNewScenario(const Scenario& scenario, const std::filesystem::path& file);

} // namespace shardscope
