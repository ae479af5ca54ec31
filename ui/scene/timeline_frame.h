#pragma once

// Everything that one picture of the timeline follows from, and where its parts lie.

#include "ui/scene/paint.h"
#include "ui/scene/scene.h"
#include "ui/scene/timeline_layout.h"

namespace shardscope {

/// The stretch of time that is in sight, in nanoseconds.
struct TimeWindow {
    double from = 0;
    double length = 1;

    double to() const { return from + length; }
    bool contains(Moment moment) const {
        return static_cast<double>(moment) >= from && static_cast<double>(moment) <= to();
    }
    bool operator==(const TimeWindow&) const = default;
};

/// Some tracks over some time, which the user has drawn a box around.
struct TimelineArea {
    Moment from = 0;
    Moment to = 0;
    /// Sorted.
    std::vector<TrackRef> tracks;
};

struct TimelineFrame {
    ViewState state;
    SummaryPtr summary;
    std::shared_ptr<const TimelineLayout> layout;
    TimeWindow window;
    int scroll = 0;
    /// Each may be null.
    std::shared_ptr<const SpanSearch> search;
    std::shared_ptr<const std::vector<Span>> criticalPath;
    std::shared_ptr<const TimelineArea> area;

    /// All of it, and its parts from top to bottom. Those cover the time axis only: the names are to their left. The
    /// last two have no height where there is no room for them.
    QRect bounds, ruler, body, memory, legend;

    /// Sets the five rectangles, once there is a layout.
    void place(const QRect& where);
    /// What the ruler, the memory and the legend take from a timeline this tall.
    static int chromeHeight(const RecordingSummary& summary, int height);

    const Recording& recording() const { return summary->recording(); }
    /// Whose memory is beneath the rows: the selected process, or the one with the highest peak. -1 if none has any.
    ProcessId memoryProcess() const;

    PixelGrid grid() const;
    double xOf(Moment moment) const;
    Moment momentAt(double x) const;
    int mostScroll() const;
    /// Where something at `top` of the layout is on screen.
    int yOf(int top) const;
    /// The part of the body in which it may be painted.
    QRect clipOf(int top) const;
    QRect rectOf(const TimelineRow& row) const;
    /// At least a pixel wide, and cut off a little outside the body.
    QRect rectOf(const TimelineRow& row, Moment start, Moment end) const;

    std::vector<const TimelineRow*> visibleRows() const;
    std::vector<const TimelineGroup*> visibleGroups() const;
    const TimelineRow* rowAt(double y) const;
    const TimelineGroup* groupAt(double y) const;
};

inline constexpr int kTickRowHeight = 18;

/// Measured time is painted in full colour, and predicted time paler.
QColor fillOf(TimeUse use, bool measured, const Theme& theme);
/// "F0", "B3", "O"; and "step 2", "startup".
QString nameOf(const Phase& phase);
/// With as many digits as tell apart two times that are `precision` apart: "1.8402 ms".
QString preciseTime(double time, double precision, double magnitude);

void paintGrid(QPainter& painter, const TimelineFrame& frame, const Theme& theme);
void paintRuler(QPainter& painter, const TimelineFrame& frame, const Theme& theme);
/// Those that would touch `taken` are left out.
void paintTickLabels(QPainter& painter, const TimelineFrame& frame, const QRectF& taken, const Theme& theme);
void paintFindings(QPainter& painter, const TimelineFrame& frame, const Theme& theme);
/// The names of processes and streams, and the ground of their rows.
void paintGutter(QPainter& painter, const TimelineFrame& frame, const Theme& theme);
void paintRows(QPainter& painter, const TimelineFrame& frame, const Theme& theme);
void paintCounter(QPainter& painter, const TimelineFrame& frame, const QRect& box, ProcessId process,
                  std::size_t counter, const Theme& theme);
void paintFooter(QPainter& painter, const TimelineFrame& frame, const Theme& theme);
void paintLastArrival(QPainter& painter, QPointF centre, const Theme& theme);
QString counterText(const Counter& counter, double value);

/// A finding's flag on the ruler.
struct FindingMark {
    std::size_t finding = 0;
    QRectF bounds;
};
std::vector<FindingMark> findingMarks(const TimelineFrame& frame);

} // namespace shardscope
