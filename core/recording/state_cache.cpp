#include "recording/state_cache.h"

#include <algorithm>
#include <cmath>

namespace shardscope {

StateCache::State StateCache::at(ProcessId process, Moment moment) {
    Entry& entry = m_entries[process];
    if (moment >= entry.first && moment <= entry.last)
        return entry.state;
    const Recording& recording = m_summary->recording();
    const Activity activity = activityAt(recording, process, moment);
    entry = {{activity.state}, 0, kNever};
    if (activity.state == ActivityState::Computing)
        entry.state.use = timeUseOf(recording.sites[activity.span->site]);

    // The state can change only at an edge. It is not kept for the edge itself, which may belong to either side.
    const auto stopAt = [&](Moment edge) {
        if (edge <= moment)
            entry.first = std::max(entry.first, std::min(edge + 1, moment));
        if (edge >= moment)
            entry.last = std::min(entry.last, std::max(edge - 1, moment));
    };
    stopAt(recording.processes[process].endedAt);
    for (const LaneId lane : recording.processes[process].lanes) {
        for (const Track& track : recording.lanes[lane].tracks) {
            const std::size_t row = std::ranges::lower_bound(track.ends, moment) - track.ends.begin();
            if (row > 0)
                stopAt(track.ends[row - 1]);
            if (row == track.size())
                continue;
            stopAt(track.starts[row]);
            stopAt(track.ends[row]);
            if (track.starts[row] > moment || track.details[row] == kNoDetail)
                continue;
            const SpanKind kind = recording.sites[track.sites[row]].kind;
            const auto length = static_cast<double>(track.ends[row] - track.starts[row]);
            if (kind == SpanKind::Communication)
                stopAt(recording.calls[track.details[row]].transferStart);
            else if (kind == SpanKind::Run)
                for (const RunPiece& piece : m_summary->piecesOf(track.details[row]))
                    stopAt(track.starts[row] + std::llround(piece.end * length));
        }
    }
    return entry.state;
}

} // namespace shardscope
