#pragma once

#include "ps/config.h"

namespace shardscope::ps {

/// The rate of the job's scheduler after `step` steps. `firstRate` is the startup's, which stands in for a
/// `learning_rate` that the scenario leaves out.
Result<double> scheduledRate(const Config& config, std::int64_t step, double firstRate);

} // namespace shardscope::ps
