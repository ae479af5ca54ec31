#include "ui/document/cursor.h"

#include "base/units.h"
#include "ui/scene/rank_values.h"

#include <algorithm>

namespace shardscope {

ProcessId processAtCursor(const ViewState& state, bool anyRank) {
    const Recording* recording = state.workspace ? state.workspace->recording.get() : nullptr;
    if (recording == nullptr || recording->processes.empty())
        return -1;
    if (state.selection.process)
        return *state.selection.process;
    const auto& processes = recording->processes;
    if (state.cursor == recording->end) {
        const auto trouble = [](const Process& process) {
            const bool stopped = process.end != ProcessEnd::Finished && process.end != ProcessEnd::NoData;
            return process.end == ProcessEnd::Failed ? 3 : !stopped ? 0 : process.culprit ? 2 : 1;
        };
        if (const auto worst = std::ranges::max_element(processes, {}, trouble); trouble(*worst) > 0)
            return static_cast<ProcessId>(worst - processes.begin());
    }
    ProcessId latest = 0;
    Moment latestEnd = -1;
    for (ProcessId process = 0; anyRank && process < std::ssize(processes) && latestEnd < state.cursor; ++process) {
        const Moment end = latestOpEnd(*recording, process, state.cursor);
        if (end > latestEnd) {
            latest = process;
            latestEnd = end;
        }
    }
    return latest;
}

std::optional<Span> spanAtCursor(const Recording& recording, ProcessId process, Moment moment) {
    for (const LaneId lane : recording.processes[process].lanes)
        if (const auto span = spanAt(recording, lane, 0, moment); span && span->end == moment && !span->open) {
            const SpanKind kind = recording.sites[span->site].kind;
            if (kind != SpanKind::Wait && kind != SpanKind::Annotation)
                return span;
        }
    return activityAt(recording, process, moment).span;
}

std::string describePosition(const Recording& recording, ProcessId process, Moment moment) {
    const Phase* phase = process < 0 ? nullptr : phaseAt(recording.processes[process].steps, moment);
    if (phase == nullptr && process >= 0) {
        // Between two steps, and after the last, the one before still names the place.
        for (const Phase& earlier : recording.processes[process].steps)
            if (earlier.start < moment)
                phase = &earlier;
    }
    if (phase == nullptr)
        return formatTime(moment);
    return phase->step < 0 ? fmt::format("startup, {}", formatTime(moment))
                           : fmt::format("step {}, {}", phase->step + 1, formatTime(moment));
}

} // namespace shardscope
