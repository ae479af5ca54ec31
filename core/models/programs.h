#pragma once

// A built-in model written already split, as one program for each pipeline stage.

#include "models/unit.h"
#include "parallel/plan.h"

namespace shardscope {

namespace models {
/// Tells each rank its members of the ring, unless it is alone there.
void addRing(const ParallelLayout& layout, Ring ring, std::vector<RankSpec>& ranks);
} // namespace models

/// The numbers that a recommender reads beside its ids.
inline constexpr std::int64_t kDenseFeatures = 13;

/// Nothing if one pass over the batch on one stage makes the step.
std::optional<Pipeline> pipelineOf(const ModelSpec& model, const ParallelLayout& layout);

/// With the axes dp and mp; and for all ranks, with pp before them.
ProcessMesh meshOfStage(const ParallelLayout& layout, int stage);
NamedMesh meshOfModel(const ParallelLayout& layout);
PassStage firstStageOf(const ProgramPtr& whole);

/// The ranks' programs and rings, and as the twin the same model on one device. The startup programs leave the
/// parameters in `given` as the job supplies them.
Result<ParallelPlan> planModel(const ModelSpec& model, const ParallelLayout& layout, const NamedTensors& given,
                               Progress& progress);

/// Seeded batches that the model can learn from, with a first axis for the step.
NamedTensors drawBatches(const ModelSpec& model, int steps, std::uint64_t seed);

} // namespace shardscope
