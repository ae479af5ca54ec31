#pragma once

// Limits that a user's CI sets on a run. A figure that is not known never passes.

#include "workspace/run_comparison.h"

namespace shardscope {

struct Budgets {
    struct Limit {
        /// Bytes or nanoseconds; or, if `relative`, the fraction by which a run may exceed the one it is compared with.
        double amount = 0;
        bool relative = false;
    };

    /// What all processes send in a step, what the fullest holds, and how long a step takes.
    std::optional<Limit> bytes;
    std::optional<Limit> memory;
    std::optional<Limit> stepTime;
    /// By how much any element of a fetch or a parameter may differ.
    std::optional<double> difference;
};

/// Reads "2 GiB" or "+5%"; with `isTime`, "40 ms" or "+5%".
std::optional<Budgets::Limit> parseLimit(std::string_view text, bool isTime);

/// An error `over_budget` for each limit that the run exceeds. It needs a recording, and no relative limit.
std::vector<Finding> checkBudgets(const Budgets& budgets, const Workspace& workspace);
/// The same for B, beside A.
std::vector<Finding> checkBudgets(const Budgets& budgets, const RunComparison& comparison);

} // namespace shardscope
