#pragma once

// Everything that the `trace` command prints and the Trace panel shows.

#include "analysis/trace_breakdown.h"
#include "analysis/trace_link.h"
#include "analysis/trace_path.h"
#include "analysis/trace_stragglers.h"
#include "io/trace/import.h"

namespace shardscope {

struct RankReport {
    Breakdown whole;
    /// In whole microseconds; see `roundedBreakdownOf`.
    Breakdown rounded;
    /// One for each of `Process::steps`.
    std::vector<Breakdown> steps;
    std::vector<OpTime> ops;
    std::int64_t spans = 0;
    /// By the trace's own categories. Empty for a simulation.
    std::map<std::string, std::int64_t> spansByType;
    std::int64_t memoryEvents = 0;
    Bytes peakMemory = kUnknownBytes;
    /// In a pipeline: the share of the job's steps in which it is idle or waits.
    std::optional<double> bubble;
};

struct TraceReport {
    /// Empty but for a trace of events.
    TraceFacts facts;
    /// By process.
    std::vector<RankReport> ranks;
    /// By lane.
    std::vector<StreamGaps> gaps;
    std::vector<Phase> steps;
    Stragglers stragglers;
    /// Of each step in turn.
    std::vector<PathLeg> criticalPath;
    /// How many steps the stragglers, the what-if and the path rest on; a very long trace has more.
    std::int64_t replayedSteps = 0;
    bool replayedAll = true;
    /// Absent if no program lay beside the trace.
    std::optional<OpLinks> links;

    /// The number that the files give a step.
    int numberOf(const Phase& step) const { return step.step + facts.firstStep; }
};

Result<TraceReport> analyseRecording(const Recording& recording, TraceFacts facts, Progress& progress);

/// What went wrong in the job first, and then what is wrong with the files.
std::vector<Finding> traceFindings(const Recording& recording, const TraceReport& report);

/// The ranks that left no data.
std::vector<Rank> missingRanks(const Recording& recording);

} // namespace shardscope
