#include "ui/scene/timeline_scene.h"

#include "base/text.h"
#include "base/units.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr int kMargin = 16;
constexpr int kPictureWidth = 1400;

bool shows(const TimelineRow& row, const Span& span) {
    return std::ranges::find(row.tracks, TrackRef{span.lane, span.depth}) != row.tracks.end();
}

/// Marks spans on whichever rows in sight show them.
class SpanMarker {
public:
    SpanMarker(QPainter& painter, const TimelineFrame& frame) : m_painter(painter), m_frame(frame) {
        for (const TimelineRow* row : frame.visibleRows())
            for (const TrackRef track : row->tracks)
                m_rows.try_emplace(track, row);
    }

    /// Empty if it is out of sight.
    QRect rectOf(const Span& span) const {
        const auto row = m_rows.find({span.lane, span.depth});
        if (row == m_rows.end() || static_cast<double>(span.end) < m_frame.window.from ||
            static_cast<double>(span.start) > m_frame.window.to())
            return {};
        return m_frame.rectOf(*row->second, span.start, span.end) & m_frame.clipOf(row->second->top);
    }

    void outline(const Span& span, const QColor& color, qreal width) const {
        if (const QRect rect = rectOf(span); !rect.isEmpty())
            drawBox(m_painter, QRectF(rect).adjusted(-1, -1, rect.width() > 2 ? 0 : 1, 1), Qt::NoBrush, color, 2,
                    width);
    }

private:
    QPainter& m_painter;
    const TimelineFrame& m_frame;
    std::map<TrackRef, const TimelineRow*> m_rows;
};

/// A line under each of its spans, and from each to the next.
void paintCriticalPath(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    const SpanMarker marker(painter, frame);
    painter.setPen(QPen(theme.text, 1, Qt::DotLine));
    QRect last;
    for (const Span& span : *frame.criticalPath) {
        const QRect rect = marker.rectOf(span);
        if (rect.isEmpty() || rect == last)
            continue;
        painter.fillRect(rect.left(), rect.bottom() - 1, rect.width(), 3, theme.text);
        if (!last.isEmpty() && last.bottom() != rect.bottom())
            painter.drawLine(QLineF(last.right() + 0.5, last.bottom() + 0.5, rect.left() + 0.5, rect.bottom() + 0.5));
        last = rect;
    }
}

void paintArea(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    QRect box;
    for (const TimelineRow* row : frame.visibleRows())
        if (!row->tracks.empty() && std::ranges::binary_search(frame.area->tracks, row->tracks.front()))
            box |= frame.rectOf(*row, frame.area->from, frame.area->to);
    QColor veil = theme.accent;
    veil.setAlpha(44);
    if (!box.isEmpty())
        drawBox(painter, box.adjusted(0, -1, 0, 1), veil, theme.accent, 0);
}

void paintCursor(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    const Moment cursor = frame.state.cursor;
    const bool inSight = frame.window.contains(cursor);
    const qreal x = std::round(std::clamp<double>(frame.xOf(cursor), frame.body.left(), frame.body.right() + 1));
    QString text = preciseTime(static_cast<double>(cursor), frame.grid().nanosPerPixel, frame.window.to());
    if (inSight)
        painter.fillRect(QRectF(x - 1, frame.ruler.top() + 4, 2, frame.legend.top() - frame.ruler.top() - 4),
                         theme.cursor);
    else
        text = static_cast<double>(cursor) < frame.window.from ? "‹ " + text : text + " ›";
    const QFont font = Theme::font(10, QFont::DemiBold);
    const qreal width = std::ceil(textWidth(text, font)) + 12;
    const qreal left = std::min(std::max(x - width / 2, frame.body.left() - 8.0), frame.bounds.right() - 1 - width);
    const QRectF flag(std::round(left), frame.ruler.top() + 2, width, kTickRowHeight - 3);
    paintTickLabels(painter, frame, flag, theme);
    drawBox(painter, flag, theme.cursor, {}, 4);
    drawLabel(painter, flag, text, font, Theme::textOn(theme.cursor), Qt::AlignCenter);
}

std::string describeMembers(const Recording& recording, const std::vector<ProcessId>& members) {
    std::vector<Rank> ranks;
    for (const ProcessId member : members)
        if (recording.processes[member].rank >= 0)
            ranks.push_back(recording.processes[member].rank);
    return ranks.size() == members.size() ? describeRanks(ranks)
                                          : formatCount(std::ssize(members), "process", "processes");
}

void describeCall(const Recording& recording, const Span& span, std::vector<std::string>& lines) {
    const Call& call = recording.calls[*span.call];
    const std::vector<ProcessId>& group = recording.groups[call.group];
    const std::string size = call.bytes >= 0 ? " of " + formatBytes(call.bytes) : "";
    if (isPointToPoint(call.kind) && group.size() == 2)
        lines.push_back(fmt::format("send{} from {} to {}", size, recording.processes[group[0]].name,
                                    recording.processes[group[1]].name));
    else
        lines.push_back(fmt::format("{}{} among {}", nameOf(call.kind), size, describeMembers(recording, group)));
    if (span.open) {
        const std::vector<ProcessId> absent = absentFrom(recording, *span.call, kNever);
        lines.push_back(absent.empty() ? "the members' calls differ"
                                       : describeMembers(recording, absent) + " never came");
    } else if (recording.sites[span.site].kind == SpanKind::Communication) {
        const Moment transfer = std::clamp(call.transferStart, span.start, span.end);
        lines.push_back(fmt::format("waited {}, transferred for {}", formatTime(transfer - span.start),
                                    formatTime(span.end - transfer)));
        if (call.lastArrival >= 0)
            lines.push_back(recording.processes[call.lastArrival].name + " came last");
    }
}

} // namespace

QString describeSpan(const Recording& recording, const Span& span) {
    const Site& site = recording.sites[span.site];
    const Lane& lane = recording.lanes[span.lane];
    const Process& process = recording.processes[lane.process];
    constexpr std::size_t kLongestName = 400; // some kernels' names fill pages
    std::vector<std::string> lines = {site.name.size() > kLongestName ? site.name.substr(0, kLongestName) + "…"
                                                                      : site.name};
    if (!site.label.empty())
        lines.push_back(site.label);
    std::string where = process.name + ", " + lane.name;
    for (const std::vector<Phase>* phases : {&process.steps, &process.parts})
        if (const Phase* phase = phaseAt(*phases, span.start + 1))
            where += ", " + nameOf(*phase).toStdString();
    lines.push_back(where);
    const Nanos length = span.end - span.start;
    lines.push_back(span.open ? fmt::format("from {}, and never ends", formatTime(span.start))
                              : fmt::format("{}{} from {}, {}", formatTime(length),
                                            length >= 1000 ? " (" + formatCount(length) + " ns)" : "",
                                            formatTime(span.start), recording.measured ? "measured" : "predicted"));
    if (span.call)
        describeCall(recording, span, lines);
    return qt(join(lines, "\n"));
}

QString describeProcess(const RecordingSummary& summary, ProcessId id) {
    const Recording& recording = summary.recording();
    const Process& process = recording.processes[id];
    const ProcessTotals& totals = summary.totals()[id];
    std::string text = process.name;
    if (process.host >= 0)
        text += fmt::format(", host {}", process.host);
    if (process.stage >= 0 && recording.processes.back().stage > 0)
        text += fmt::format(", stage {}", process.stage);
    if (process.end == ProcessEnd::NoData)
        return qt(text + "\nIt left no data.");
    text +=
        fmt::format("\nIn all: computes {}, waits {}, sends {} ({})", formatTime(totals.compute),
                    formatTime(totals.wait), formatBytes(totals.sent), recording.measured ? "measured" : "predicted");
    const Oddness& oddness = summary.oddness()[id];
    if (oddness.kind == Oddness::Kind::Culprit)
        text += "\nIt is at the root of what went wrong.";
    else if (oddness.odd())
        text += "\nIt " + describe(oddness) + ".";
    return qt(text);
}

std::unique_ptr<TimelineScene> TimelineScene::titled(TimelineFrame frame) {
    frame.place({QPoint(kMargin, kMargin + static_cast<int>(kTitleHeight)), frame.bounds.size()});
    auto scene = std::make_unique<TimelineScene>(std::move(frame));
    scene->m_margin = kMargin;
    return scene;
}

std::unique_ptr<TimelineScene> TimelineScene::whole(TimelineFrame frame, const TimelineArrangement& arrangement,
                                                    int width) {
    frame.layout = std::make_shared<const TimelineLayout>(
        layOutTimeline(*frame.summary, arrangement, std::nullopt, frame.state.selection.process));
    frame.window = {0, static_cast<double>(std::max<Moment>(frame.recording().end, 1))};
    frame.scroll = 0;
    // The chrome grows with the height, and a legend needs some height to appear at all.
    int height = std::max(frame.layout->height, 180);
    while (height < frame.layout->height + TimelineFrame::chromeHeight(*frame.summary, height))
        height = frame.layout->height + TimelineFrame::chromeHeight(*frame.summary, height);
    frame.place({0, 0, std::max(width > 0 ? width : kPictureWidth, 360) - 2 * kMargin, height});
    return titled(std::move(frame));
}

QSizeF TimelineScene::size() const {
    return QSize(m_frame.bounds.right() + 1 + m_margin, m_frame.bounds.bottom() + 1 + m_margin);
}

void TimelineScene::paint(QPainter& painter, const QRectF&, const Theme& theme) const {
    if (m_margin > 0) {
        const Recording& recording = m_frame.recording();
        const Workspace& workspace = *m_frame.state.workspace;
        std::string about = fmt::format(
            "{} over {}, {}",
            formatCount(std::ssize(recording.processes), recording.processes.back().rank >= 0 ? "rank" : "process",
                        recording.processes.back().rank >= 0 ? "ranks" : "processes"),
            formatTime(recording.end), recording.measured ? "as measured" : "as predicted by simulation");
        if (const Finding* error = firstError(workspace.findings))
            about += ". " + error->message;
        drawTitle(painter, QRectF(m_margin, m_margin, m_frame.bounds.width(), kTitleHeight),
                  workspace.title.empty() ? "Timeline" : "Timeline: " + qt(workspace.title), qt(about), theme);
    }
    paintBase(painter, theme);
    paintOverlay(painter, theme);
}

void TimelineScene::paintBase(QPainter& painter, const Theme& theme) const {
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    paintGrid(painter, m_frame, theme);
    paintGutter(painter, m_frame, theme);
    paintRows(painter, m_frame, theme);
    if (m_frame.mostScroll() > 0) {
        // Qt writes no clipping into SVG, so what sticks out of the body is covered.
        const QRect& all = m_frame.bounds;
        painter.fillRect(QRect(all.topLeft(), QPoint(all.right(), m_frame.body.top() - 1)), theme.canvas);
        painter.fillRect(QRect(QPoint(all.left(), m_frame.memory.top()), size().toSize()), theme.canvas);
    }
    paintRuler(painter, m_frame, theme);
    paintFooter(painter, m_frame, theme);
    painter.setClipRect(m_frame.body);
    if (m_frame.search) {
        const SpanMarker marker(painter, m_frame);
        for (const Span& match : m_frame.search->listed())
            if (const QRect rect = marker.rectOf(match); !rect.isEmpty() && rect.width() <= 6)
                painter.fillRect(rect.left(), rect.top(), std::max(rect.width(), 2), rect.height(), theme.accent);
    }
    if (m_frame.criticalPath)
        paintCriticalPath(painter, m_frame, theme);
    painter.restore();
}

void TimelineScene::paintOverlay(QPainter& painter, const Theme& theme) const {
    const Recording& recording = m_frame.recording();
    const Selection& selection = m_frame.state.selection;
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setClipRect(m_frame.body.adjusted(-1, 0, 1, 0));
    const SpanMarker marker(painter, m_frame);
    for (const TimelineRow* row : m_frame.visibleRows()) {
        if (row->kind != TimelineRow::Kind::Spans)
            continue;
        for (const TrackRef track : row->tracks)
            if (const auto span = spanAt(recording, track.lane, track.depth, m_frame.state.cursor);
                span && span->end == m_frame.state.cursor && !span->open && row->height >= 8)
                marker.outline(*span, theme.cursor, 1.5);
        if (selection.call && row->main) {
            const std::vector<ProcessId>& group = recording.groups[recording.calls[*selection.call].group];
            if (std::ranges::find(group, row->process) != group.end())
                if (const auto span = spanOf(recording, *selection.call, row->process))
                    marker.outline(*span, theme.accent, 1.5);
        }
    }
    if (selection.span)
        marker.outline(*selection.span, theme.text, 2);
    if (m_frame.area)
        paintArea(painter, m_frame, theme);
    painter.setClipping(false);
    paintCursor(painter, m_frame, theme);
    paintFindings(painter, m_frame, theme);
    painter.restore();
}

QRect TimelineScene::rectOf(const Span& span) const {
    for (const TimelineRow* row : m_frame.visibleRows())
        if (shows(*row, span))
            return m_frame.rectOf(*row, span.start, span.end);
    return {};
}

TimelineArea TimelineScene::areaIn(const QRectF& box) const {
    TimelineArea area{m_frame.momentAt(box.left()), m_frame.momentAt(box.right())};
    const Recording& recording = m_frame.recording();
    for (const TimelineRow* row : m_frame.visibleRows()) {
        const QRect rect = m_frame.rectOf(*row) & m_frame.clipOf(row->top);
        if (rect.isEmpty() || rect.bottom() + 1 < box.top() || rect.top() > box.bottom())
            continue;
        std::ranges::copy(row->tracks, std::back_inserter(area.tracks));
        for (auto member = row->members.start; member < row->members.end; ++member)
            for (const LaneId lane : recording.processes[m_frame.layout->order[member]].lanes)
                for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth)
                    area.tracks.push_back({lane, depth});
    }
    std::ranges::sort(area.tracks);
    area.tracks.erase(std::unique(area.tracks.begin(), area.tracks.end()), area.tracks.end());
    return area;
}

Hit TimelineScene::processHit(ProcessId process, const QRectF& bounds) const {
    return {{.process = process}, describeProcess(*m_frame.summary, process), bounds};
}

Hit TimelineScene::counterHit(ProcessId process, std::size_t counter, QPointF point) const {
    const Process& owner = m_frame.recording().processes[process];
    const Counter& record = owner.counters[counter];
    const Moment moment = m_frame.momentAt(point.x());
    const std::optional<double> value = counterAt(record, moment);
    return {{.process = process},
            qt(fmt::format("{} of {} at {}: ", record.name, owner.name, formatTime(moment))) +
                (value ? counterText(record, *value) : qt(kUnknownText)),
            {point - QPointF(1, 4), QSizeF(2, 8)}};
}

std::optional<Hit> TimelineScene::rulerHit(QPointF point) const {
    for (const FindingMark& mark : findingMarks(m_frame))
        if (mark.bounds.contains(point))
            return Hit{
                {.finding = mark.finding}, qt(m_frame.state.workspace->findings[mark.finding].message), mark.bounds};
    if (point.x() < m_frame.ruler.left())
        return Hit{m_frame.state.selection,
                   m_frame.recording().measured ? "These times were measured in a real run."
                                                : "These times are predicted by simulation. No real run was measured.",
                   QRect(m_frame.bounds.topLeft(), m_frame.ruler.bottomLeft())};
    const Phase* step = phaseAt(m_frame.summary->steps(), m_frame.momentAt(point.x()));
    if (step == nullptr)
        return std::nullopt;
    return Hit{m_frame.state.selection, nameOf(*step) + ": " + qt(formatTime(step->end - step->start)),
               QRectF(point - QPointF(8, 8), QSizeF(16, 16))};
}

std::optional<Hit> TimelineScene::rowHit(const TimelineRow& row, QPointF point) const {
    const Recording& recording = m_frame.recording();
    const Moment moment = m_frame.momentAt(point.x());
    if (row.kind == TimelineRow::Kind::Counter)
        return counterHit(row.process, row.counter, point);
    if (row.kind == TimelineRow::Kind::Parts) {
        const Phase* part = phaseAt(recording.processes[row.process].parts, moment);
        if (part == nullptr)
            return std::nullopt;
        const std::string what =
            part->kind == Phase::Kind::Update
                ? "the optimizer's update"
                : fmt::format("{} pass of micro-batch {}", part->kind == Phase::Kind::Forward ? "forward" : "backward",
                              part->microBatch);
        return Hit{{.process = row.process},
                   nameOf(*part) + qt(fmt::format(": {}, {}", what, formatTime(part->end - part->start))),
                   m_frame.rectOf(row, part->start, part->end)};
    }
    // The pixel itself comes first. A thin span is hard to hit, so one that is near will do.
    for (const double reach : {0.5, 3.0})
        for (auto track = row.tracks.rbegin(); track != row.tracks.rend(); ++track)
            if (const auto span =
                    m_frame.summary->longestIn(track->lane, track->depth, m_frame.momentAt(point.x() - reach),
                                               m_frame.momentAt(point.x() + reach)))
                return Hit{selectionOf(recording, *span), describeSpan(recording, *span),
                           m_frame.rectOf(row, span->start, span->end)};
    return std::nullopt;
}

std::optional<Hit> TimelineScene::hitAt(QPointF point) const {
    if (!QRectF(m_frame.bounds).contains(point))
        return std::nullopt;
    if (point.y() < m_frame.body.top())
        return rulerHit(point);
    if (point.y() >= m_frame.memory.top())
        return point.y() < m_frame.legend.top() ? std::optional(counterHit(m_frame.memoryProcess(), 0, point))
                                                : std::nullopt;
    const TimelineRow* row = m_frame.rowAt(point.y());
    if (row == nullptr)
        return std::nullopt;
    if (point.x() >= m_frame.body.left())
        return rowHit(*row, point);
    Hit hit = processHit(
        row->process, QRect(QPoint(m_frame.bounds.left(), m_frame.yOf(row->top)), m_frame.rectOf(*row).bottomLeft()));
    if (!row->name.empty())
        hit.tooltip = qt(row->name) + " of " + hit.tooltip;
    return hit;
}

Result<std::unique_ptr<Scene>> makeTimelineScene(const ViewState& state, const SceneOptions& options, Progress&) {
    if (!state.workspace || !state.workspace->recording || state.workspace->recording->processes.empty())
        return fail("nothing ran, so there is no timeline to draw");
    TimelineArrangement arrangement{.detail = options.unfolded ? TimelineDetail::Streams : TimelineDetail::Automatic};
    if (options.mode == "wait" || options.mode == "compute")
        arrangement.order = options.mode == "wait" ? TimelineOrder::Wait : TimelineOrder::Compute;
    else if (!options.mode.empty() && options.mode != "rank")
        return fail("the timeline cannot be sorted by '{}'; use rank, wait or compute", options.mode);
    return TimelineScene::whole({.state = state, .summary = RecordingSummary::build(state.workspace->recording)},
                                arrangement, options.width);
}

} // namespace shardscope
