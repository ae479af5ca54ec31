#pragma once

#include "cluster/paddle_cost.h"
#include "sharding/reshard_schedule.h"

namespace shardscope {

struct ReshardTime {
    /// When each rank is done, in microseconds. Empty where there is no time.
    std::map<Rank, double> ranks;
    /// Why there is no time, or what a reader of this one should know.
    std::vector<Finding> findings;

    /// The latest of them.
    std::optional<double> total() const;
};

/// On our own model of the cluster. Calls share NICs as in a run, local steps are free, and a plan that hangs has no
/// time.
ReshardTime reshardTime(const ReshardPlan& plan, const ReshardSchedule& schedule, const Cluster& cluster);

/// As Paddle 2.6.2's CostEstimator prices its own plans. Other plans are run in order, at its price for each op.
Result<ReshardTime> paddleReshardTime(const ReshardPlan& plan, const ReshardSchedule& schedule,
                                      const PaddleCluster& cluster);

} // namespace shardscope
