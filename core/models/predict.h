#pragma once

// A step's time and memory without running every rank. It prices the ops and calls of the model's own programs
// with the cluster's cost model, as the engine does, for one rank of each stage and without jitter.

#include "cluster/cluster.h"
#include "models/memory.h"
#include "models/model.h"

namespace shardscope {

/// The ops and calls of a model under a layout. It does not depend on the cluster.
struct StepProfile;

struct StepPrediction {
    Nanos stepTime = 0;
    /// Of the fullest rank, at its peak.
    MemoryByKind memory;
    /// The same for a rank of each pipeline stage.
    std::vector<MemoryByKind> stages;
    /// Of the step's time, what the busiest stage computes, and what it spends in collectives that nothing hides. For
    /// the rest it waits for other stages.
    Nanos compute = 0;
    Nanos communication = 0;
    /// The model's own operations, without recomputed ones, over what the devices could do in the step at their peak.
    double utilization = 0;
    /// Of the whole model.
    std::int64_t parameters = 0;
};

/// Milliseconds. Fails, with the reason, if the model cannot be laid out so.
Result<std::shared_ptr<const StepProfile>> profileStep(const ModelSpec& model, const ParallelLayout& layout);
/// Tens of microseconds, so a fit may call it in its loop. It is safe on many threads.
StepPrediction predictStep(const StepProfile& profile, const Cluster& cluster);
Result<StepPrediction> predictStep(const ModelSpec& model, const ParallelLayout& layout, const Cluster& cluster);

} // namespace shardscope
