#pragma once

#include "base/progress.h"
#include "ps/plan.h"

#include <filesystem>

namespace shardscope {

struct PlannedPsJob {
    ps::Plan plan;
    /// Every file that was read.
    std::vector<std::filesystem::path> inputs;
};

/// Plans the parameter-server job of a scenario, or of the folder that holds one. It gives nothing for other inputs.
Result<std::optional<PlannedPsJob>> planPsJob(const std::filesystem::path& input, bool corrected, Progress& progress);

} // namespace shardscope
