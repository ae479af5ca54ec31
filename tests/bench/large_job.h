#pragma once

#include "sim/job.h"

namespace shardscope::bench {

/// One step of a transformer-like job in Shapes, on `dataParallel` x 8 x 16 ranks under 1F1B with 16 micro-batches and
/// 3% jitter. Each rank runs about 6,200 ops, of which 580 communicate: 128 gives 16,384 ranks and 100M ops.
Job largeJob(int dataParallel);

} // namespace shardscope::bench
