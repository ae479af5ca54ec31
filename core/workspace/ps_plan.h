#pragma once

#include "base/progress.h"
#include "heter/split.h"
#include "io/scenario.h"
#include "ps/plan.h"

#include <filesystem>

namespace shardscope {

struct PsInputs {
    ps::Request request;
    /// Every file that was read.
    std::vector<std::filesystem::path> inputs;
    /// What a strategy with `auto` chose, and why.
    std::optional<Finding> chosenMode;
};

/// Reads what a scenario's `ps` section names, and plans nothing.
Result<PsInputs> readPsInputs(const Scenario& scenario, bool corrected, Progress& progress, bool allowSplit = true);

struct PlannedPsJob {
    ps::Plan plan;
    /// Every file that was read.
    std::vector<std::filesystem::path> inputs;
    /// The stages of a heter or federated job. They, and not the plan's trainers, hold the programs that run.
    std::optional<heter::Split> split;
};

/// Plans the parameter-server job of a scenario, or of the folder that holds one. It gives nothing for other inputs.
/// Heter and federated jobs are refused without `allowSplit`.
Result<std::optional<PlannedPsJob>> planPsJob(const std::filesystem::path& input, bool corrected, Progress& progress,
                                              bool allowSplit = false);
/// The same for a scenario in memory, which must have `ps`.
Result<PlannedPsJob> planPsJob(const Scenario& scenario, bool corrected, Progress& progress, bool allowSplit = false);

} // namespace shardscope
