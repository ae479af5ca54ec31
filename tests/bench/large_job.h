#pragma once

#include "io/scenario.h"

namespace shardscope::bench {

/// One step of a GPT of 128 layers and width 12,288 with recompute, on `dataParallel` x 8 x 16 ranks under 1F1B with 16
/// micro-batches and 3% jitter. 128 gives 16,384 ranks.
Scenario largeScenario(int dataParallel, std::string_view route = "auto");
Job largeJob(int dataParallel);

} // namespace shardscope::bench
