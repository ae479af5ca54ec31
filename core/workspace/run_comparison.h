#pragma once

// Two runs, or a run and a trace, in values, bytes, memory and time. The first is called A and the second B.

#include "analysis/trace_comparison.h"
#include "analysis/value_comparison.h"
#include "workspace/trace_tables.h"
#include "workspace/workspace.h"

namespace shardscope {

struct RunComparison {
    std::array<WorkspacePtr, 2> sides;
    RecordingComparison recordings;
    /// A run's own mean, or a trace's; `kNever` where no step finished.
    std::array<Nanos, 2> stepTime = {kNever, kNever};
    /// Empty unless both were simulated.
    std::vector<ValueChange> values;
    std::optional<FirstDifference> firstDifference;
    /// Nothing if no value differs but some is unknown, or there is none to compare.
    std::optional<bool> sameValues;
    /// The first moment at which the two recordings do not have the same rows and messages; `kNever` if none.
    Moment partsAt = kNever;

    /// Nothing at all was found to differ.
    bool identical() const;
};

Result<RunComparison> compareRuns(const WorkspacePtr& first, const WorkspacePtr& second, Progress& progress);

/// One line of a comparison's summary, in words.
struct ComparedFigure {
    std::string name;
    std::array<std::string, 2> sides;
    std::string change;
    /// 1 where B is worse or differs, -1 where it is better, and 0 where it is the same or not known.
    int verdict = 0;
};

/// The outcome, the step time, the bytes sent, the peak memory and the values.
std::vector<ComparedFigure> headlinesOf(const RunComparison& comparison);
/// "'y' on rank 1, after matmul in step 2: element 5 is 0.25 in A and nan in B." Or "".
std::string describeFirstDifference(const RunComparison& comparison);

/// Those that differ come first.
TraceTable valueTable(const RunComparison& comparison);
/// `what` heads the column of names.
TraceTable sizeTable(std::span<const SizeChange> changes, std::string what);

/// "+1.2 ms (+31%)", or "same". `format` words a size or a time.
std::string describeChange(std::int64_t from, std::int64_t to, std::string (*format)(std::int64_t));

} // namespace shardscope
