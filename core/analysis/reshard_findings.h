#pragma once

#include "parallel/plan.h"

namespace shardscope {

/// Moves that another annotation would remove or shrink, the largest first: a whole-tensor gather, a gather for an op
/// with no sharding rule, the same move made twice, and a plan that moves at least twice what `cheapest` does. Alike
/// moves, as in a model's layers, share one finding. Under 1 MiB it is Info, and from there on a warning.
std::vector<Finding> avoidableTraffic(const ParallelPlan& plan, const Cluster& cluster);

} // namespace shardscope
