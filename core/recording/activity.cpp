#include "base/text.h"
#include "base/units.h"
#include "recording/naming.h"
#include "recording/queries.h"

#include <array>

namespace shardscope {
namespace {

ActivityState stateIn(const Recording& recording, const Span& span, Moment moment) {
    const SpanKind kind = recording.sites[span.site].kind;
    if (span.open)
        return ActivityState::Stuck;
    if (kind == SpanKind::Wait || (span.call && moment <= recording.calls[*span.call].transferStart))
        return ActivityState::Waiting;
    return kind == SpanKind::Communication || kind == SpanKind::Sparse ? ActivityState::Communicating
                                                                       : ActivityState::Computing;
}

std::optional<Span> deepestSpanAt(const Recording& recording, LaneId lane, Moment moment) {
    for (int depth = static_cast<int>(recording.lanes[lane].tracks.size()); depth-- > 0;)
        if (auto span = spanAt(recording, lane, depth, moment))
            return span;
    return std::nullopt;
}

ActivityState stateAfterEnd(const Process& process) {
    switch (process.end) {
    case ProcessEnd::Failed:
        return ActivityState::Failed;
    case ProcessEnd::Undecided:
        return ActivityState::Undecided;
    case ProcessEnd::Waiting:
        return ActivityState::Stuck;
    case ProcessEnd::NoData:
        return ActivityState::NoData;
    case ProcessEnd::Finished:
        break;
    }
    return ActivityState::Finished;
}

std::string describeWait(const Recording& recording, const Span& span, Moment moment) {
    const Site& site = recording.sites[span.site];
    const std::string_view verb = span.open ? "is stuck" : "waits";
    if (!span.call)
        return fmt::format("{} in {}", verb, site.name);
    const std::string name =
        site.kind == SpanKind::Wait ? std::string(nameOf(recording.calls[*span.call].kind)) : site.name;
    const std::vector<ProcessId> absent = absentFrom(recording, *span.call, moment);
    if (!absent.empty())
        return fmt::format("{} in {} for {}", verb, name, describeProcesses(recording, absent));
    return span.open ? fmt::format("is stuck in {}, on which the group's members disagree", name)
                     : fmt::format("waits for {} to end", name);
}

std::string describeCall(const Recording& recording, ProcessId process, const Span& span, bool done) {
    const Call& call = recording.calls[*span.call];
    const std::vector<ProcessId>& group = recording.groups[call.group];
    const std::string size = call.bytes < 0 ? "a tensor" : formatBytes(call.bytes);
    if (isPointToPoint(call.kind) && group.size() == 2 && group[0] == process)
        return fmt::format("{} {} to {}", done ? "sent" : "sends", size, recording.processes[group[1]].name);
    if (isPointToPoint(call.kind) && group.size() == 2)
        return fmt::format("{} {} from {}", done ? "received" : "receives", size, recording.processes[group[0]].name);
    return fmt::format("{} {}{} among {}", done ? "ended" : "is in", recording.sites[span.site].name,
                       call.bytes > 0 ? " of " + size : "", describeProcesses(recording, group));
}

} // namespace

std::string_view nameOf(ActivityState state) {
    static constexpr std::array<std::string_view, 9> names = {
        "idle", "computing", "communicating", "waiting", "finished", "stuck", "failed", "undecided", "no data"};
    return names[static_cast<std::size_t>(state)];
}

Activity activityAt(const Recording& recording, ProcessId process, Moment moment) {
    const Process& record = recording.processes[process];
    if (record.end == ProcessEnd::NoData)
        return {ActivityState::NoData};
    // A failed or undecided op is the process's last row, and is already so when that row ends.
    const bool stoppedShort = record.end == ProcessEnd::Failed || record.end == ProcessEnd::Undecided;
    const bool ended = moment > record.endedAt || (moment == record.endedAt && stoppedShort);

    std::optional<Span> current;
    for (const LaneId lane : record.lanes) {
        // Of a simulated process's threads, one that works speaks before one that only waits.
        const auto onlyWaits = [&](const Span& span) {
            return recording.sites[span.site].kind == SpanKind::Wait && !span.call;
        };
        const bool alike = current && recording.lanes[lane].kind == recording.lanes[current->lane].kind;
        if (alike ? recording.measured || !onlyWaits(*current)
                  : current && recording.lanes[lane].kind > recording.lanes[current->lane].kind)
            continue;
        if (auto span = deepestSpanAt(recording, lane, moment); span && !(alike && onlyWaits(*span)))
            current = span;
    }
    if (current && !(ended && stoppedShort))
        return {stateIn(recording, *current, moment), current};

    Activity activity{ended ? stateAfterEnd(record) : ActivityState::Idle};
    if (!record.lanes.empty())
        activity.span = latestSpan(recording, record.lanes.front(), 0, moment);
    return activity;
}

std::string describeActivity(const Recording& recording, ProcessId process, Moment moment) {
    const Activity activity = activityAt(recording, process, moment);
    const Site* site = activity.span ? &recording.sites[activity.span->site] : nullptr;
    const bool done = activity.span && activity.span->end == moment;
    const std::string inOp = site != nullptr ? " in " + site->name : "";
    std::string what;
    switch (activity.state) {
    case ActivityState::Communicating:
        if (activity.span->call) {
            what = describeCall(recording, process, *activity.span, done);
            break;
        }
        [[fallthrough]];
    case ActivityState::Computing:
        what = fmt::format("{} {}", done ? "ran" : "runs", site->name);
        if (!site->label.empty() && site->program >= 0)
            what += " for " + site->label;
        break;
    case ActivityState::Stuck:
        // In a dump, the rank that others wait for is in no call itself.
        if (recording.measured && activity.span && !activity.span->open) {
            what = "makes no call after " + site->name;
            break;
        }
        [[fallthrough]];
    case ActivityState::Waiting:
        what = activity.span ? describeWait(recording, *activity.span, moment) : "is stuck";
        break;
    case ActivityState::Idle:
        what = site != nullptr ? "is idle" : "has not started";
        break;
    case ActivityState::Finished:
        what = "has finished";
        break;
    case ActivityState::Failed:
        what = "failed" + inOp;
        break;
    case ActivityState::Undecided:
        what = "stopped at an unknown condition" + inOp;
        break;
    case ActivityState::NoData:
        what = "left no data";
        break;
    }
    return asSentence(recording.processes[process].name + " " + what);
}

} // namespace shardscope
