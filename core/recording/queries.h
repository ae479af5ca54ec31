#pragma once

// The state at a moment is a search in each lane, never a replay.

#include "recording/recording.h"

#include <functional>

namespace shardscope {

/// One op or event: a row of a track, or one op of a row that is a run.
struct Span {
    LaneId lane = -1;
    int depth = 0;
    std::size_t row = 0;
    Moment start = 0;
    Moment end = 0;
    SiteId site = 0;
    std::optional<CallId> call;
    /// It never ended: `end` is only the end of the recording.
    bool open = false;

    bool operator==(const Span&) const = default;
};

/// A whole row, which may be a run.
Span rowSpan(const Recording& recording, LaneId lane, int depth, std::size_t row);

/// The span that is under way or just done: start < moment <= end.
std::optional<Span> spanAt(const Recording& recording, LaneId lane, int depth, Moment moment);
/// That span, or else the last one to end before `moment`.
std::optional<Span> latestSpan(const Recording& recording, LaneId lane, int depth, Moment moment);

/// Visits in order the spans that touch [from, to], with runs opened, until `visit` gives false.
void forEachSpan(const Recording& recording, LaneId lane, int depth, Moment from, Moment to,
                 const std::function<bool(const Span&)>& visit);

/// One member's part in the call, if it came.
std::optional<Span> spanOf(const Recording& recording, CallId call, ProcessId member);
/// The part of each member that came to the call, in the group's order.
std::vector<Span> spansOf(const Recording& recording, CallId call);
/// The members that have not come to the call by `moment`.
std::vector<ProcessId> absentFrom(const Recording& recording, CallId call, Moment moment);

/// The first span of `process` that runs this op of `program` and ends at or after `from`; failing that, the last one
/// before.
std::optional<Span> findOpSpan(const Recording& recording, ProcessId process, std::int32_t program, OpRef op,
                               Moment from);

enum class ActivityState : std::uint8_t {
    Idle,
    Computing,
    Communicating,
    Waiting,
    Finished,
    /// In a wait that never ends.
    Stuck,
    Failed,
    Undecided,
    NoData,
};
std::string_view nameOf(ActivityState state);

struct Activity {
    ActivityState state = ActivityState::Idle;
    /// What it is in, or else what it last did.
    std::optional<Span> span;
};

/// What a process is doing: its compute lanes count first, then communication, then the host.
Activity activityAt(const Recording& recording, ProcessId process, Moment moment);
/// "Rank 3 waits in all_gather for rank 5."
std::string describeActivity(const Recording& recording, ProcessId process, Moment moment);

/// The phase with start < moment <= end, or the first at moment 0; null if there is none.
const Phase* phaseAt(std::span<const Phase> phases, Moment moment);
std::optional<double> counterAt(const Counter& counter, Moment moment);
/// The process of a rank, or -1.
ProcessId processOfRank(const Recording& recording, Rank rank);

enum class StepUnit : std::uint8_t { Op, Communication, TrainingStep };
enum class Direction : std::uint8_t { Forwards, Backwards };

/// Where one step of the cursor lands: the nearest end of an op, call or training step in these processes (in all, if
/// none is given), or else an end of the recording. From any stop, a step back undoes a step forwards.
Moment nextStop(const Recording& recording, std::span<const ProcessId> processes, Moment from, StepUnit unit,
                Direction direction);

} // namespace shardscope
