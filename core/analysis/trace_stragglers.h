#pragma once

#include "analysis/trace_replay.h"
#include "base/finding.h"

namespace shardscope {

/// How one process comes to the collectives of the replayed steps.
struct Lateness {
    std::int64_t meetings = 0;
    std::int64_t timesLast = 0;
    /// How long after the median member it came, where it was last or nearly so.
    Nanos late = 0;
    /// How long before the last member it came.
    Nanos waited = 0;
    /// The steps of which it held up a twentieth or more.
    int stepsHeldUp = 0;
};

struct Stragglers {
    enum class Pattern : std::uint8_t { None, Always, InTurns };

    Pattern pattern = Pattern::None;
    /// Sorted. With `InTurns`, all who had a turn.
    std::vector<ProcessId> processes;
    /// "rank 2", "stage 3" or "host 1".
    std::string subject;
    /// The span that they were in while the others waited, or the op that takes them longer; else "".
    std::string meanwhile;
    /// Under three steps cannot tell a slow rank from a late start of the profiler.
    bool tooLittleEvidence = false;
    /// There was no collective to go by, only the backward pass.
    bool inferred = false;
    /// By process.
    std::vector<Lateness> lateness;
    /// Absent if fewer than two processes have data.
    std::optional<WhatIf> whatIf;
    /// `straggler`, `stragglers_in_turns` or `no_straggler`; absent if nothing ties the ranks together.
    std::optional<Finding> finding;
};

std::string_view nameOf(Stragglers::Pattern pattern);

/// Data-parallel ranks are judged by who comes last to collectives. In a pipeline most waiting is by design, so stages
/// and their ranks are judged by replay.
Stragglers findStragglers(const Recording& recording, const Replay& replay);

} // namespace shardscope
