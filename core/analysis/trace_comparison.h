#pragma once

// Two recordings side by side: before and after a change, or measured and simulated.

#include "recording/recording.h"

#include <array>

namespace shardscope {

struct OpChange {
    /// Empty in a sum over processes.
    std::string process;
    /// Empty in a sum over ops, whose times are those in which the process does anything.
    std::string op;
    /// In the first recording and in the second. A side without calls does not have the op, or the process.
    std::array<std::int64_t, 2> calls = {};
    std::array<Nanos, 2> time = {};

    Nanos change() const { return time[1] - time[0]; }
};

struct SizeChange {
    /// Of a process, or of a kind of call or message; empty for the whole.
    std::string name;
    /// Unknown on a side that lacks the process.
    std::array<Bytes, 2> bytes = {kUnknownBytes, kUnknownBytes};
};

struct RecordingComparison {
    std::array<bool, 2> measured = {};
    /// Calls are totals over this many steps. So are times, unless both have steps: they are then per step.
    std::array<std::int64_t, 2> steps = {};
    bool perStep = false;
    /// The mean step where both have steps, and else the whole length.
    std::array<Nanos, 2> length = {};
    std::vector<OpChange> byProcess;
    /// Over the processes that both have; these two lists put the largest change first.
    std::vector<OpChange> byOp;
    std::vector<OpChange> byOpAndProcess;

    /// Per step where times are; see ResourceUse.
    SizeChange sent;
    std::vector<SizeChange> sentByKind;
    std::vector<SizeChange> sentByProcess;
    SizeChange peakMemory;
    std::vector<SizeChange> memoryByProcess;
};

/// Processes are paired by name. Ops are too, after what differs between tools is dropped: "pd_op.add_", "aten::add"
/// and "add dygraph" are all add, and a kernel that takes part in an all-reduce is all_reduce.
RecordingComparison compareRecordings(const Recording& first, const Recording& second);

} // namespace shardscope
