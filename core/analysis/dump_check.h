#pragma once

#include "analysis/divergence.h"
#include "analysis/twin.h"

namespace shardscope {

/// Tensors that a real run saved, by variable. One with an axis more than its variable has a value for each step;
/// any other is of the first step, or, if it is a weight, of the step that it comes closest to.
struct Dump {
    /// Whose they are. Without any, they are whole values, and the job's layouts cut them.
    std::vector<ProcessId> processes;
    NamedTensors tensors;
    Location where;
};

/// Finds the first value, in the order in which they were made, of which no version in its step is as in the dumps.
TwinComparison compareWithDumps(const Recording& recording, const NamedLayouts& layouts, std::span<const Dump> dumps);

} // namespace shardscope
