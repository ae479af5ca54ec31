#pragma once

#include "ui/scene/timeline_frame.h"

#include <unordered_map>

namespace shardscope {

/// What runs between the timeline's rows: a band for each collective, and an arrow for each send and flow.
class TimelineLinks {
public:
    TimelineLinks(QPainter& painter, const TimelineFrame& frame, const Theme& theme)
        : m_painter(painter), m_frame(frame), m_recording(frame.recording()), m_theme(theme) {}

    /// Each row in sight, from top to bottom, before anything is painted.
    void add(const TimelineRow& row, const ZoomedTrack& zoomed);
    void paintBehind();
    void paintOver();

private:
    struct Member {
        ProcessId process = -1;
        QRect rect;
    };

    std::vector<CallId> widestCollectives() const;
    void paintBand(const Call& call, const std::vector<Member>& members);
    void paintJoin(const Call& call, const std::vector<Member>& members);
    QRect deepestAt(LaneId lane, Moment moment) const;
    void paintArrows();

    QPainter& m_painter;
    const TimelineFrame& m_frame;
    const Recording& m_recording;
    const Theme& m_theme;
    /// Each call's members in sight, from top to bottom.
    std::map<CallId, std::vector<Member>> m_calls;
    std::vector<CallId> m_collectives;
    /// Each lane's depths in sight.
    std::unordered_map<LaneId, std::vector<std::pair<int, QRect>>> m_laneRows;
};

} // namespace shardscope
