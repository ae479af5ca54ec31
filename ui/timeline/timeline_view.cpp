#include "ui/timeline/timeline_view.h"

#include "ui/widgets/controls.h"

#include <QPainter>
#include <QScrollBar>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

/// Times are whole nanoseconds, so there is nothing to see in less.
constexpr double kShortestWindow = 20;
/// Pages overlap, so that some of what led up to the cursor stays in sight.
constexpr double kPage = 0.8;

} // namespace

TimelineView::TimelineView(Document& document, QWidget* parent)
    : QWidget(parent), m_document(document), m_scrollBar(new QScrollBar(Qt::Vertical, this)) {
    setFocusPolicy(Qt::StrongFocus);
    setAttribute(Qt::WA_OpaquePaintEvent);
    setMouseTracking(true);
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Expanding);
    setMinimumSize(240, 90);
    setAccessibleName("Lanes");
    m_scrollBar->hide();
    m_scrollBar->setSingleStep(20);
    m_scrollBar->setCursor(Qt::ArrowCursor);
    connect(m_scrollBar, &QScrollBar::valueChanged, this, qOverload<>(&QWidget::update));
}

void TimelineView::setSummary(SummaryPtr summary, const QString& emptyText) {
    m_summary = std::move(summary);
    m_emptyText = emptyText;
    m_search = nullptr;
    m_criticalPath = nullptr;
    m_layout = nullptr;
    setArea(std::nullopt);
    if (m_summary) {
        const auto count = static_cast<ProcessId>(m_summary->totals().size());
        if (m_paths != m_document.workspace()->paths || m_paths.empty()) {
            m_paths = m_document.workspace()->paths;
            m_arrangement = {};
            m_window.reset();
            m_scrollBar->setValue(0);
        }
        std::erase_if(m_arrangement.pinned, [&](ProcessId process) { return process >= count; });
        if (m_window)
            showTime(*m_window);
    }
    m_focus = m_document.selection().process;
    arrange(m_arrangement);
}

void TimelineView::selectionChanged() {
    const std::optional<ProcessId> focus = m_document.selection().process;
    if (std::exchange(m_focus, focus) != focus && m_summary) {
        if (m_layout->detail == TimelineDetail::HeatMap)
            layOut();
        invalidate();
        const TimelineGroup* group = focus ? m_layout->groupOf(*focus) : nullptr;
        const std::vector<const TimelineGroup*> inSight = frame().visibleGroups();
        if (group != nullptr && std::ranges::find(inSight, group) == inSight.end())
            scrollTo(group->top, group->height);
    }
    update();
}

void TimelineView::setSearch(std::shared_ptr<const SpanSearch> search) {
    m_search = std::move(search);
    invalidate();
}

void TimelineView::setCriticalPath(std::vector<Span> path) {
    m_criticalPath = path.empty() ? nullptr : std::make_shared<const std::vector<Span>>(std::move(path));
    invalidate();
}

void TimelineView::setArea(std::optional<TimelineArea> area) {
    m_area = area ? std::make_shared<const TimelineArea>(std::move(*area)) : nullptr;
    update();
    Q_EMIT areaChanged();
}

void TimelineView::arrange(TimelineArrangement arrangement) {
    m_arrangement = std::move(arrangement);
    layOut();
    Q_EMIT arrangementChanged();
}

void TimelineView::togglePin(ProcessId process) {
    if (m_arrangement.pinned.erase(process) == 0)
        m_arrangement.pinned.insert(process);
    arrange(m_arrangement);
}

void TimelineView::toggleFold(ProcessId process) {
    const TimelineGroup* group = m_layout ? m_layout->groupOf(process) : nullptr;
    if (group == nullptr)
        return;
    // A second toggle undoes the first, and the process is again like the others.
    if (m_arrangement.unfolded.erase(process) == 0)
        m_arrangement.unfolded[process] = !group->unfolded;
    arrange(m_arrangement);
}

void TimelineView::layOut() {
    invalidate();
    if (!m_summary) {
        m_scrollBar->hide();
        return;
    }
    const int room = height() - TimelineFrame::chromeHeight(*m_summary, height());
    m_layout = std::make_shared<const TimelineLayout>(layOutTimeline(*m_summary, m_arrangement, room, m_focus));
    const TimelineFrame placed = frame();
    m_scrollBar->setRange(0, placed.mostScroll());
    m_scrollBar->setPageStep(std::max(placed.body.height() - m_layout->pinnedHeight, 1));
    m_scrollBar->setGeometry(width() - 11, placed.body.top(), 11, placed.body.height());
    m_scrollBar->setVisible(placed.mostScroll() > 0);
}

void TimelineView::invalidate() {
    m_baseKey.reset();
    update();
}

void TimelineView::scrollTo(int top, int height) {
    if (top < m_layout->pinnedHeight)
        return;
    const int lowest = top + height - frame().body.height();
    m_scrollBar->setValue(std::min(std::max(m_scrollBar->value(), lowest), top - m_layout->pinnedHeight));
}

double TimelineView::wholeLength() const {
    return m_summary ? static_cast<double>(std::max<Moment>(m_summary->recording().end, 1)) : 1;
}

TimeWindow TimelineView::shownWindow() const {
    if (!m_window)
        return {0, wholeLength()};
    TimeWindow window = *m_window;
    if (m_document.cursor() == m_cursorAtChoice || window.contains(m_document.cursor()))
        return window;
    const auto cursor = static_cast<double>(m_document.cursor());
    const double page = window.length * kPage;
    const double pages =
        cursor > window.to() ? std::ceil((cursor - window.to()) / page) : -std::ceil((window.from - cursor) / page);
    window.from = std::clamp(window.from + pages * page, 0.0, wholeLength() - window.length);
    return window;
}

void TimelineView::showTime(TimeWindow window) {
    window.length = std::max(window.length, kShortestWindow);
    if (window.length >= wholeLength())
        return fit();
    m_window = {std::clamp(window.from, 0.0, wholeLength() - window.length), window.length};
    m_cursorAtChoice = m_document.cursor();
    update();
}

void TimelineView::fit() {
    m_window.reset();
    update();
}

void TimelineView::zoomAbout(double x, double factor) {
    const TimelineFrame now = frame();
    const double share = std::clamp((x - now.body.left()) / now.body.width(), 0.0, 1.0);
    const double length = std::max(now.window.length / factor, kShortestWindow);
    showTime({now.window.from + share * (now.window.length - length), length});
}

void TimelineView::zoomBy(double factor) {
    if (!m_summary)
        return;
    const TimelineFrame now = frame();
    const QPoint pointer = mapFromGlobal(QCursor::pos());
    if (underMouse() && now.body.contains(pointer))
        zoomAbout(pointer.x(), factor);
    else
        zoomAbout(now.window.contains(now.state.cursor) ? now.xOf(now.state.cursor) : now.body.center().x(), factor);
}

void TimelineView::panBy(double pixels) {
    const TimelineFrame now = frame();
    showTime({now.window.from + pixels * now.grid().nanosPerPixel, now.window.length});
}

void TimelineView::zoomToSelection() {
    const auto around = [this](Moment start, Moment end, double margin) {
        const auto length = static_cast<double>(end - start);
        showTime({static_cast<double>(start) - length * margin, length * (1 + 2 * margin)});
    };
    if (m_area)
        around(m_area->from, m_area->to, 0.05);
    else if (const std::optional<Span>& span = m_document.selection().span; span && m_summary)
        around(span->start, span->end, 1);
    else if (const Phase* step = m_summary ? phaseAt(m_summary->steps(), m_document.cursor()) : nullptr)
        around(step->start, step->end, 0.02);
}

void TimelineView::reveal(const Span& span) {
    if (!m_summary)
        return;
    const TimeWindow window = shownWindow();
    if (!window.contains(span.start))
        showTime({static_cast<double>(span.start) - window.length * 0.3, window.length});
    const auto rowOf = [&] {
        return std::ranges::find_if(m_layout->rows, [&](const TimelineRow& row) {
            return std::ranges::find(row.tracks, TrackRef{span.lane, span.depth}) != row.tracks.end();
        });
    };
    if (rowOf() == m_layout->rows.end()) {
        m_arrangement.unfolded[m_summary->recording().lanes[span.lane].process] = true;
        arrange(m_arrangement);
    }
    if (const auto row = rowOf(); row != m_layout->rows.end())
        scrollTo(row->top, row->height);
}

TimelineFrame TimelineView::frame() const {
    TimelineFrame frame{.state = m_document.state(),
                        .summary = m_summary,
                        .layout = m_layout,
                        .window = shownWindow(),
                        .scroll = m_scrollBar->value(),
                        .search = m_search,
                        .criticalPath = m_criticalPath,
                        .area = m_area};
    frame.place(rect());
    return frame;
}

std::optional<TimelineScene> TimelineView::scene() const {
    // A hidden panel has not yet heard of a new workspace.
    if (!m_summary || &m_summary->recording() != m_document.recording())
        return std::nullopt;
    return TimelineScene(frame());
}

void TimelineView::resizeEvent(QResizeEvent*) {
    layOut();
}

void TimelineView::paintEvent(QPaintEvent*) {
    const Theme& theme = m_document.theme();
    QPainter painter(this);
    const std::optional<TimelineScene> shown = scene();
    if (!shown) {
        painter.fillRect(rect(), theme.canvas);
        drawEmptyState(painter, rect(), m_emptyText, theme);
        return;
    }
    const BaseKey key{shown->frame().window, shown->frame().scroll, &theme, devicePixelRatioF()};
    if (std::exchange(m_baseKey, key) != key) {
        if (m_base.size() != size() * key.pixelRatio)
            m_base = QPixmap(size() * key.pixelRatio);
        m_base.setDevicePixelRatio(key.pixelRatio);
        m_base.fill(theme.canvas);
        QPainter basePainter(&m_base);
        shown->paintBase(basePainter, theme);
    }
    painter.drawPixmap(0, 0, m_base);
    shown->paintOverlay(painter, theme);
}

} // namespace shardscope
