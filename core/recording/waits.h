#pragma once

// Who waits for whom at the end of a recording. It serves simulations and dumps of real jobs alike.

#include "recording/queries.h"

namespace shardscope {

/// Whether two members' attempts can be parts of one call. Element counts matter, and shapes do not.
bool agree(const Attempt& a, const Attempt& b);

/// The members that differ from most of those who came; in a tie, all of them. Empty if they all agree.
std::vector<ProcessId> dissenters(const Stall& stall);

/// The members that never came.
std::vector<ProcessId> absentees(const Recording& recording, const Stall& stall);

/// The wait in which a process ended, on its first lane that has one.
std::optional<Span> finalWait(const Recording& recording, ProcessId process);

struct WaitGraph {
    explicit WaitGraph(const Recording& recording);

    /// By process: the index of the stall that it is stuck in, or -1.
    std::vector<int> stuckIn;
    /// By stall.
    std::vector<std::vector<ProcessId>> absent;
    /// Each is a sorted set of processes that all wait, in the end, for each other.
    std::vector<std::vector<ProcessId>> cycles;
};

/// Marks the processes at the root of what went wrong: those that failed, that are on a cycle of waits, that never came
/// to a call though nothing held them, or that dissent in a call. Those that merely wait for them are not marked, and
/// nor is one that stopped at an unknown condition.
void markCulprits(Recording& recording);

} // namespace shardscope
