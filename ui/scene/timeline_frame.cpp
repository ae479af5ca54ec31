#include "ui/scene/timeline_frame.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr int kStepRowHeight = 16;
constexpr int kRightMargin = 14;

/// The row of steps is kept where there are none, for the findings' flags stand in it.
constexpr int kRulerHeight = kTickRowHeight + kStepRowHeight;

int memoryHeight(const RecordingSummary& summary, int height) {
    if (height < 150 || summary.fullestProcess() < 0)
        return 0;
    return height < 300 ? 26 : height < 480 ? 44 : 68;
}

int legendRowHeight(int height) {
    return height < 180 ? 0 : height < 300 ? 18 : 26;
}

template <typename Item>
std::vector<const Item*> visibleOf(const std::vector<Item>& items, int pinnedHeight, int scroll, int height) {
    std::vector<const Item*> visible;
    auto item = items.begin();
    for (; item != items.end() && item->top < pinnedHeight; ++item)
        visible.push_back(&*item);
    item = std::partition_point(item, items.end(),
                                [&](const Item& each) { return each.top + each.height <= scroll + pinnedHeight; });
    for (; item != items.end() && item->top < scroll + height; ++item)
        visible.push_back(&*item);
    return visible;
}

template <typename Item>
const Item* itemAt(const std::vector<Item>& items, const TimelineFrame& frame, double y) {
    const double inBody = y - frame.body.top();
    if (inBody < 0 || inBody >= frame.body.height())
        return nullptr;
    const double top = inBody < frame.layout->pinnedHeight ? inBody : inBody + frame.scroll;
    const auto item =
        std::ranges::partition_point(items, [&](const Item& each) { return each.top + each.height <= top; });
    return item != items.end() && item->top <= top ? &*item : nullptr;
}

} // namespace

int TimelineFrame::chromeHeight(const RecordingSummary& summary, int height) {
    return kRulerHeight + memoryHeight(summary, height) + legendRowHeight(height);
}

void TimelineFrame::place(const QRect& where) {
    const int names =
        std::clamp(88 + 6 * static_cast<int>(std::min<std::size_t>(layout->longestRowName, 100)), 104, 220);
    const int left = where.left() + std::min(names, where.width() / 3);
    const int width = std::max(where.right() + 1 - kRightMargin - left, 1);
    bounds = where;
    ruler = {left, where.top(), width, kRulerHeight};
    const int legendHeight = legendRowHeight(where.height());
    legend = {left, where.bottom() + 1 - legendHeight, width, legendHeight};
    // Where every process has its own memory in sight, there is no call for one more chart.
    const bool repeats = layout->height <= where.height() - chromeHeight(*summary, where.height()) &&
                         std::ranges::count(layout->rows, TimelineRow::Kind::Counter, &TimelineRow::kind) >=
                             std::ssize(recording().processes);
    const int chart = repeats ? 0 : memoryHeight(*summary, where.height());
    memory = {left, legend.top() - chart, width, chart};
    body = {left, ruler.bottom() + 1, width, std::max(memory.top() - ruler.bottom() - 1, 0)};
}

ProcessId TimelineFrame::memoryProcess() const {
    const std::vector<Process>& processes = recording().processes;
    if (state.selection.process && memoryOf(processes[*state.selection.process]) != nullptr)
        return *state.selection.process;
    return summary->fullestProcess();
}

PixelGrid TimelineFrame::grid() const {
    return {window.from, window.length / body.width(), body.width()};
}

double TimelineFrame::xOf(Moment moment) const {
    return body.left() + (static_cast<double>(moment) - window.from) / window.length * body.width();
}

Moment TimelineFrame::momentAt(double x) const {
    return std::clamp<Moment>(std::llround(grid().timeAt(x - body.left())), 0, recording().end);
}

int TimelineFrame::mostScroll() const {
    return std::max(layout->height - body.height(), 0);
}

int TimelineFrame::yOf(int top) const {
    return body.top() + top - (top < layout->pinnedHeight ? 0 : scroll);
}

QRect TimelineFrame::clipOf(int top) const {
    return {QPoint(bounds.left(), body.top() + (top < layout->pinnedHeight ? 0 : layout->pinnedHeight)),
            QPoint(bounds.right(), body.bottom())};
}

QRect TimelineFrame::rectOf(const TimelineRow& row) const {
    // A hairline of ground parts the rows that are tall enough to spare it.
    const bool parted = row.height >= 12 && row.kind != TimelineRow::Kind::Heat;
    return {body.left(), yOf(row.top), body.width(), row.height - (parted ? 1 : 0)};
}

QRect TimelineFrame::rectOf(const TimelineRow& row, Moment start, Moment end) const {
    const auto pixel = [&](Moment moment) {
        return static_cast<int>(std::lround(std::clamp<double>(xOf(moment), body.left() - 4, body.right() + 5)));
    };
    const QRect whole = rectOf(row);
    return {pixel(start), whole.top(), std::max(pixel(end) - pixel(start), 1), whole.height()};
}

std::vector<const TimelineRow*> TimelineFrame::visibleRows() const {
    return visibleOf(layout->rows, layout->pinnedHeight, scroll, body.height());
}

std::vector<const TimelineGroup*> TimelineFrame::visibleGroups() const {
    return visibleOf(layout->groups, layout->pinnedHeight, scroll, body.height());
}

const TimelineRow* TimelineFrame::rowAt(double y) const {
    return itemAt(layout->rows, *this, y);
}

const TimelineGroup* TimelineFrame::groupAt(double y) const {
    return itemAt(layout->groups, *this, y);
}

QColor fillOf(TimeUse use, bool measured, const Theme& theme) {
    const QColor hues[kTimeUses] = {theme.compute, theme.backward, theme.optimize, theme.communication,
                                    theme.waiting, theme.memory,   theme.sparse,   theme.waiting};
    const QColor& hue = hues[static_cast<std::size_t>(use)];
    if (use == TimeUse::Wait || use == TimeUse::Annotation)
        return theme.tint(hue, use == TimeUse::Wait ? 0.24 : 0.42);
    return measured ? hue : theme.tint(hue, theme.isDark ? 0.58 : 0.76);
}

QString nameOf(const Phase& phase) {
    const QString batch = phase.microBatch >= 0 ? QString::number(phase.microBatch) : QString();
    switch (phase.kind) {
    case Phase::Kind::Startup:
        return "startup";
    case Phase::Kind::Forward:
        return "F" + batch;
    case Phase::Kind::Backward:
        return "B" + batch;
    case Phase::Kind::Update:
        return "O";
    case Phase::Kind::Step:
        break;
    }
    return QString("step %1").arg(phase.step + 1);
}

QString preciseTime(double time, double precision, double magnitude) {
    static const char* const units[] = {"ns", "µs", "ms", "s"};
    const int unit = std::clamp(static_cast<int>(std::log10(std::max(magnitude, 1.0)) / 3), 0, 3);
    const double size = std::pow(1000.0, unit);
    const int digits = std::clamp(static_cast<int>(std::ceil(std::log10(size / precision) - 1e-6)), 0, 3 * unit);
    return QString::number(time / size, 'f', digits) + " " + units[unit];
}

std::vector<FindingMark> findingMarks(const TimelineFrame& frame) {
    std::vector<FindingMark> marks;
    const std::vector<Finding>& findings = frame.state.workspace->findings;
    for (std::size_t index = 0; index < findings.size(); ++index) {
        const std::optional<Moment> moment = findings[index].place.moment;
        if (!moment || !frame.window.contains(*moment))
            continue;
        // The most severe come first, and keep their place.
        const QRectF bounds(std::round(frame.xOf(*moment)) - 6.5, frame.ruler.bottom() - 14, 14, 14);
        if (std::ranges::none_of(marks, [&](const FindingMark& mark) { return mark.bounds.intersects(bounds); }))
            marks.push_back({index, bounds});
    }
    return marks;
}

} // namespace shardscope
