#pragma once

// The passes over the whole job's program, in their order. Each gives a sentence on what it did, or "" if it had
// nothing to do.

#include "parallel/paddle2/planning.h"

namespace shardscope::paddle2 {

/// Under a pipeline, turns a program of one batch into one of a micro-batch.
Result<std::string> cutMicroBatch(Planning& job);
/// Checks the annotations, and spreads meshes and splits over the forward ops.
Result<std::string> completeForward(Planning& job);
/// Gives each gradient op its forward op's mesh and views.
std::string completeBackward(Planning& job);
/// Makes every rank that has work in a block run that block, and know its condition. Only for corrected plans.
std::string widenControlFlow(Planning& job);
/// Puts the optimizer's ops and state where their parameters are.
std::string completeUpdate(Planning& job);
/// Copies segments of the forward pass into the backward one.
Result<std::string> insertRecompute(Planning& job);
/// Adds the all_reduces that settle partial results and gradients. They name a `mesh_axis`, not yet a ring.
std::string synchronise(Planning& job);
/// Adds a `reshard` op wherever an op's view of a tensor is not the tensor's home.
Result<std::string> insertReshards(Planning& job);
/// Gives variables and shape attributes one rank's sizes. All ranks' ops are still there.
std::string partition(Planning& job);

/// Whether the job has a pipeline, and its program was built for one micro-batch.
Result<bool> holdsMicroBatch(const Planning& job);
/// Notes feeds whose batches are split in different ways under a pipeline. The layouts must be complete.
void checkFeedSplits(Planning& job);
/// Whether the op owns a block that computes gradients or updates parameters. One that only sets the learning rate
/// does neither.
bool trainsInBlock(const Program& program, const Op& op);

} // namespace shardscope::paddle2
