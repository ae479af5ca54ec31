#pragma once

// A built-in model as an annotated one-device program, which the ordinary passes split.

#include "models/model.h"
#include "parallel/plan.h"

namespace shardscope {

/// What a scenario says beside its model and layout.
struct ModelEdits {
    /// Each takes the place of the model's own for the same mesh, tensor or op.
    Annotations annotations;
    std::string planner;

    bool empty() const;
};

/// `Route::Passes` or `Route::Direct`. Fails if the job needs the passes, and is too large for them or asks to do
/// without.
Result<Route> chooseRoute(const ModelJob& job, const ModelEdits& edits, const Cluster& cluster);

/// As `planModel`, with the same names and first values.
Result<ParallelPlan> planThroughPasses(const ModelJob& job, const ModelEdits& edits, const NamedTensors& given,
                                       const Cluster& cluster, Progress& progress);

} // namespace shardscope
