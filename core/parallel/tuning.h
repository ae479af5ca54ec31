#pragma once

#include "parallel/plan.h"

namespace shardscope {

/// Asks the passes for what a large-model framework adds to plain auto-parallel: a vocabulary that stays split,
/// gradients that are summed in place and reduced in buckets, and collectives along any axis.
struct Tuning {
    /// The calls of data parallelism go to a side stream, as early as their operands allow.
    bool overlap = true;
    Bytes bucketBytes = Bytes{128} << 20;
    /// Keep only a rank's part of an activation that is gathered, and gather it again for the backward pass.
    bool regathersActivations = false;
};

/// The program must be a ProgramDesc of one block in which only optimizer ops write a variable a second time, and
/// whose first backward op is the `full` that seeds the gradients. Its meshes' data-parallel axis is called "dp".
Result<ParallelPlan> planPaddle3(const PlanRequest& request, const Tuning& tuning, Progress& progress);

/// How the reason for a layout begins if a tuned program's own annotation chose it, or ZeRO did.
inline constexpr std::string_view kModelReason = "The model";
inline constexpr std::string_view kZeroReason = "ZeRO stage";

} // namespace shardscope
