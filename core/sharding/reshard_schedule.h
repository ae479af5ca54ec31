#pragma once

// Which steps of a plan meet, in what order they can run, and what they move and hold.

#include "sharding/reshard.h"

namespace shardscope {

struct StepRef {
    Rank rank = 0;
    int step = 0;
};

/// Steps that run together: a local one, a send and then its recv, or a collective's calls in group order.
using ReshardEvent = std::vector<StepRef>;

struct ReshardSchedule {
    /// Each after all that it depends on.
    std::vector<ReshardEvent> events;
    /// The step in which each rank that never finishes waits, by rank.
    std::vector<StepRef> stuck;
    /// Why they wait, as a clause; empty if none does.
    std::string why;
};

/// Every call blocks: a send until its recv, a collective until all members make the same call.
ReshardSchedule scheduleOf(const ReshardPlan& plan);

inline const ReshardStep& stepAt(const ReshardPlan& plan, StepRef ref) {
    return plan.ranks.at(ref.rank).steps[ref.step];
}

/// Data that one rank gets from another in one step.
struct Arrival {
    Rank from = 0;
    Region region;
    Bytes bytes = 0;
};

/// What the step is planned to bring `rank`, whether or not it ever runs. It adds up to `receivedBytes`. A collective
/// counts as if each member sent its part straight to the others.
std::vector<Arrival> arrivalsOf(const ReshardPlan& plan, Rank rank, const ReshardStep& step);

/// Of the bytes that the step brings `rank`, those from other hosts.
Bytes bytesBetweenHosts(const ReshardPlan& plan, Rank rank, const ReshardStep& step);

struct ReshardTotals {
    Bytes received = 0;
    Bytes betweenHosts = 0;
    /// On the rank that needs most. The source piece counts throughout, and any other buffer until its last use.
    Bytes peakMemory = 0;
};

/// The totals before the first phase and after each, so the last is the whole plan's.
std::vector<ReshardTotals> runningTotals(const ReshardPlan& plan);

/// "send [0:4, 0:8] to rank 2, 128 B".
std::string describeStep(const RankReshard& own, const ReshardStep& step);

} // namespace shardscope
