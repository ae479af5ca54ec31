#pragma once

// What is said about a built-in model, beside its run.

#include "models/search.h"
#include "workspace/workspace.h"

namespace shardscope {

struct ModelReport {
    ModelJob job;
    /// Where the job ran to its end, the time and the peaks of memory are the run's.
    StepPrediction step;
    /// The one that it took: `Route::Passes` or `Route::Direct`.
    Route route = Route::Direct;
};

bool hasBuiltInModel(const Workspace& workspace);
/// Whether it holds a built-in model that the passes can take, so that its tensors can be annotated.
bool canAnnotateModel(const Workspace& workspace);
/// The one that a workspace with a built-in model took.
Route routeOfModel(const Workspace& workspace);
/// A few milliseconds. Nothing unless the workspace holds a built-in model.
std::optional<ModelReport> reportOfModel(const Workspace& workspace);

/// "GPT, 175B parameters".
std::string describeModel(const ModelSpec& model, std::int64_t parameters);
/// "dp 16 × mp 8 × pp 8, micro-batch 1, ZeRO 1".
std::string describeLayout(const ModelJob& job);

/// The kinds of memory, in the order in which they are stacked.
struct MemoryKind {
    std::string_view name;
    Bytes MemoryByKind::*bytes;
};
std::span<const MemoryKind> memoryKinds();
/// "weights 5.1 GiB, gradients 5.1 GiB, optimizer 30 GiB, activations 12 GiB".
std::string describeMemory(const MemoryByKind& memory);

} // namespace shardscope
