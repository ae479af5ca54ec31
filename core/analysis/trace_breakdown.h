#pragma once

// Where a process's time went. These read any Recording, measured or simulated.

#include "recording/queries.h"

namespace shardscope {

/// Each figure is the time covered by some spans over all of a process's streams, so that simultaneous spans count
/// once. A process without a device is judged by the ops on its threads.
struct Breakdown {
    Nanos span = 0;
    /// Nothing at all runs.
    Nanos idle = 0;
    Nanos compute = 0;
    /// With its waiting.
    Nanos communication = 0;
    /// Compute and communication at once.
    Nanos overlap = 0;
    /// In a call whose last member has not come; and the part of that which no compute hides.
    Nanos waiting = 0;
    Nanos exposedWaiting = 0;
    Bytes peakMemory = kUnknownBytes;

    /// Communication that is neither hidden nor waiting.
    Nanos exposedTransfer() const { return std::max<Nanos>(communication - overlap - exposedWaiting, 0); }
    /// Copies and synchronisation.
    Nanos other() const { return std::max<Nanos>(span - idle - compute - communication + overlap, 0); }
    Breakdown& operator+=(const Breakdown& more);
};

bool hasDevice(const Recording& recording, ProcessId process);

/// Of exactly [from, to].
Breakdown breakdownOf(const Recording& recording, ProcessId process, Moment from, Moment to);
/// From the start of its first work to the end of its last.
Breakdown breakdownOf(const Recording& recording, ProcessId process);
/// The same as HolisticTraceAnalysis counts it: starts round up and ends down to whole microseconds of the clock on
/// which moment 0 is `origin`.
Breakdown roundedBreakdownOf(const Recording& recording, ProcessId process, Nanos origin);

struct OpTime {
    std::string name;
    SpanKind kind = SpanKind::Compute;
    bool onDevice = false;
    std::int64_t calls = 0;
    /// With what is nested inside.
    Nanos total = 0;
    Nanos longest = 0;
};

/// Ops, kernels, copies and communication by name, with the most time first.
std::vector<OpTime> timeByOp(const Recording& recording, ProcessId process);

/// The gaps between the spans of a stream, by cause.
struct StreamGaps {
    /// The host launched the later span only after the earlier one had ended.
    Nanos hostWait = 0;
    /// Other gaps of under 30 µs, which is what a launch costs.
    Nanos kernelWait = 0;
    Nanos other = 0;
    /// The most spans that were launched and had not started.
    std::int64_t longestQueue = 0;
};

/// By lane; all 0 for a host's thread.
std::vector<StreamGaps> streamGaps(const Recording& recording);

/// The steps of the whole job: each from the first process to begin it to the last to end it.
std::vector<Phase> jobSteps(const Recording& recording);

} // namespace shardscope
