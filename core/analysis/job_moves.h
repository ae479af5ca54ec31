#pragma once

// The moves of a planned job: their plans, their bytes, and the ops that carry them out.

#include "parallel/plan.h"
#include "sharding/reshard.h"

namespace shardscope {

/// Whether the job was planned without Paddle's reshard defects: it was corrected, or placed by our own rules.
bool avoidsReshardDefects(const ParallelPlan& plan);

/// What plans the move again. A length that only a run decides becomes `batch`, rounded up to what both layouts divide.
ReshardRequest requestOf(const TensorMove& move, const Cluster& cluster, bool corrected, std::int64_t batch = 1);

struct MoveTraffic {
    /// Received by all ranks together; unknown if the move cannot be planned.
    Bytes bytes = kUnknownBytes;
    Bytes cheapest = kUnknownBytes;
    /// It meets one of Paddle's defects.
    bool defective = false;
};

/// By move. Moves that differ only in their tensor are planned once. A stop leaves the rest unknown.
std::vector<MoveTraffic> trafficOf(const ParallelPlan& plan, const Cluster& cluster, bool corrected,
                                   std::int64_t batch = 1, const std::stop_token& stop = {});

/// The move to look at first: the largest, among those that go wrong if any does.
std::optional<std::size_t> largestOf(const std::vector<MoveTraffic>& traffic);

/// Whether the move takes an op's result to the tensor's own layout, as opposed to taking an operand from it.
bool movesResult(const ParallelPlan& plan, const TensorMove& move);

/// Whether a pass inserted `op` to carry out `move`.
bool carriesOut(const Op& op, const TensorMove& move);

/// "matmul (op 3)", for an op of `ParallelPlan::source`; "" if there is none.
std::string describeSourceOp(const ParallelPlan& plan, OpRef op);

/// The annotation that gives a tensor this layout, on a mesh of this name.
ShardAnnotation annotationOf(std::string variable, std::string mesh, const Layout& layout, std::size_t tensorAxes);

} // namespace shardscope
