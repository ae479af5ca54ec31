#pragma once

#include "base/finding.h"
#include "base/progress.h"
#include "parallel/annotations.h"
#include "sim/job.h"

namespace shardscope {

struct PlanRequest {
    /// The one-device program, or a whole-job PIR program whose types already hold placements.
    ProgramPtr main;
    /// May be null.
    ProgramPtr startup;
    Annotations annotations;
    std::optional<Pipeline> pipeline;
    /// Whole batches by feed name, where feeds are given. They tell a program of one batch from one of a micro-batch.
    std::map<std::string, Shape> feedShapes;
    /// Gradient merge without a pipeline: update after this many steps.
    int accumulate = 1;
    /// The ZeRO stage: 1 splits the optimizer's state over the data-parallel axis.
    int zero = 0;
    /// A reshard planner's name, or "" for the release's own.
    std::string planner;
    /// As designed, without Paddle's defects.
    bool corrected = false;
    Cluster cluster;
};

/// The programs after one pass.
struct PassStage {
    /// "complete", "partition".
    std::string name;
    /// What the pass did to this job, in a sentence.
    std::string summary;
    /// One for the whole job, or one for each rank. Ranks may share a program.
    std::vector<ProgramPtr> programs;
};

/// One tensor's move between layouts.
struct TensorMove {
    std::string variable;
    /// The whole tensor; of one micro-batch under a pipeline.
    Shape shape;
    DType dtype = DType::Float32;
    Layout from;
    Layout to;
    /// The two ops that disagreed, in `ParallelPlan::source`. A parameter or a feed has no producer.
    OpRef producer;
    OpRef consumer;
    /// The planner that made its steps.
    std::string planner;
    /// The consumer has no sharding rule, and so asked for whole operands.
    bool consumerHasNoRule = false;
    std::string reason;
};

struct ParallelPlan {
    /// The release that is modelled: "2.6.2".
    std::string release;
    /// The program that was planned. Every op's `origin` points into it.
    ProgramPtr source;
    /// From the program as it was read to each rank's final one.
    std::vector<PassStage> stages;
    std::vector<RankSpec> ranks;
    std::vector<NamedMesh> meshes;
    /// Every tensor that has a layout, by its name in the ranks' programs. A loss that each rank takes over its own
    /// part of the batch is Partial by avg here, so that assembling it gives the whole value.
    NamedLayouts layouts;
    std::vector<TensorMove> moves;
    std::vector<Finding> findings;
    /// What one device runs, to compare with. It holds a whole batch unless `twinPipeline` is set.
    RankSpec twin;
    std::optional<Pipeline> twinPipeline;
};

/// Static auto-parallel as in Paddle 2.6.2, for a ProgramDesc.
Result<ParallelPlan> planPaddle2(const PlanRequest& request, Progress& progress);
/// As in Paddle 3.3.1, for a PIR program or a sketch.
Result<ParallelPlan> planPaddle3(const PlanRequest& request, Progress& progress);

} // namespace shardscope
