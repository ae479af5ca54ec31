#pragma once

#include "workspace/workspace.h"

namespace shardscope::test {

/// Plans and runs a scenario. `folder` is where its paths start.
Result<WorkspacePtr> openText(const std::string& yaml, const std::filesystem::path& folder = {},
                              const OpenOptions& options = {});

/// "" if the run finished with the twin's fetches and parameters, and else what went wrong. It compares the numbers
/// itself, so that it does not rest on the analysis.
std::string differenceFromTwin(const Workspace& workspace);

/// The same for two runs.
std::string differenceBetween(const Run& run, const Run& expected);

/// Runs a plan's ranks with the steps, feeds, parameters and fetches of `job`.
Result<Run> runPlan(const ParallelPlan& plan, Job job);

/// The kinds of a rank's communication ops in program order: "all_reduce send".
std::string callsOf(const Workspace& workspace, Rank rank);

/// Null if there is none.
const Finding* findingOf(const Workspace& workspace, std::string_view code);

} // namespace shardscope::test
