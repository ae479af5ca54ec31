#pragma once

// Whether a job can hang, under the orderings that a correct library and device may choose.

#include "sim/interventions.h"
#include "workspace/workspace.h"

namespace shardscope {

struct OrderingTrial {
    Ordering ordering;
    /// A lack of memory is left out of it.
    Outcome outcome = Outcome::Finished;
};

struct ScheduleCheck {
    std::vector<OrderingTrial> trials;
    /// The simplest ordering that hangs.
    std::optional<Ordering> hangsUnder;
    /// Every trial finished, and no two streams race.
    bool sound = false;
    /// The verdict first.
    std::vector<Finding> findings;
};

inline constexpr int kDefaultDrawnOrderings = 16;

/// Runs the workspace's job again without its faults: under both send rules and, where collectives run on side streams,
/// with one at a time, in the order issued and in `drawn` other orders. A job with servers gets `drawn` sets of delays
/// for its messages instead.
Result<ScheduleCheck> checkSchedule(const WorkspacePtr& workspace, int drawn, Progress& progress);

/// A row for each fixed ordering, and one for the drawn ones of each outcome.
TextTable trialTable(const ScheduleCheck& check);

} // namespace shardscope
