#pragma once

#include "ui/scene/timeline_frame.h"

namespace shardscope {

/// All processes on one clock. It is cheap to make, so a view makes one for each picture.
class TimelineScene : public Scene {
public:
    /// As in a panel: the frame must be placed at (0, 0).
    explicit TimelineScene(TimelineFrame frame) : m_frame(std::move(frame)) {}
    /// The same under a title, to be read as a still image.
    static std::unique_ptr<TimelineScene> titled(TimelineFrame frame);
    /// All of the time and all of the rows, under a title.
    static std::unique_ptr<TimelineScene> whole(TimelineFrame frame, const TimelineArrangement& arrangement, int width);

    const TimelineFrame& frame() const { return m_frame; }
    QSizeF size() const override;
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

    /// The two layers of `paint`. The base does not change with the cursor, so a view can keep it.
    void paintBase(QPainter& painter, const Theme& theme) const;
    void paintOverlay(QPainter& painter, const Theme& theme) const;

    /// Where a span is; empty if its row is out of sight.
    QRect rectOf(const Span& span) const;
    /// The area that a box covers.
    TimelineArea areaIn(const QRectF& box) const;

private:
    std::optional<Hit> rulerHit(QPointF point) const;
    std::optional<Hit> rowHit(const TimelineRow& row, QPointF point) const;
    Hit processHit(ProcessId process, const QRectF& bounds) const;
    Hit counterHit(ProcessId process, std::size_t counter, QPointF point) const;

    TimelineFrame m_frame;
    int m_margin = 0;
};

/// What a tooltip says about a span.
QString describeSpan(const Recording& recording, const Span& span);
/// "rank 3, host 0, stage 1", and its totals.
QString describeProcess(const RecordingSummary& summary, ProcessId process);

} // namespace shardscope
