#pragma once

#include "tests/support/test.h"

#include "tests/support/desc_model.h"
#include "workspace/workspace.h"

namespace shardscope::test {

/// Writes the model, and a scenario that has `keys` beside its programs. Gives the scenario's path.
std::filesystem::path writeDescJob(const Scratch& scratch, const DescModel& model, const std::string& keys);
Result<WorkspacePtr> openDescJob(const DescModel& model, const std::string& keys, const OpenOptions& options);

/// x [8, 6] through the layers "a" (12 wide) and "b" (4 wide), with the mean of the squares as its loss. Its forward
/// ops are matmul, add, gelu, matmul, add, square and the reduction.
DescModel twoLayers(double clipNorm = 0, const std::string& reduction = "reduce_mean", std::int64_t batch = 8);

} // namespace shardscope::test
