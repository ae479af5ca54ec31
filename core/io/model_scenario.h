#pragma once

// The `model` and `parallel` sections of a scenario.

#include "io/scenario.h"
#include "models/model.h"

namespace shardscope {

struct ModelJob {
    ModelSpec model;
    ParallelLayout layout;
};

/// The scenario must have a `model`. Each key is checked by itself; `checkLayout` says whether they go together.
Result<ModelJob> readModelJob(const Scenario& scenario);

/// The scenario with this layout, micro-batch size and recompute. The model's other keys stay as they were written.
Scenario withLayout(Scenario scenario, const ModelJob& job);

} // namespace shardscope
