// What stands around the timeline's rows: the ruler, the names, the counters and the legend.

#include "base/units.h"
#include "ui/scene/colors.h"
#include "ui/scene/timeline_frame.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

/// The smallest of 1, 2, 5, 10, 20... that is at least `least`.
double roundStep(double least) {
    const double power = std::pow(10.0, std::floor(std::log10(std::max(least, 1.0))));
    for (const double multiple : {1.0, 2.0, 5.0})
        if (power * multiple >= least)
            return power * multiple;
    return power * 10;
}

QFont tickFont(const TimelineFrame& frame) {
    QFont font = Theme::font(10);
    font.setItalic(!frame.recording().measured);
    return font;
}

/// Each tick's place and label.
std::vector<std::pair<int, QString>> ticksOf(const TimelineFrame& frame) {
    const PixelGrid grid = frame.grid();
    const double magnitude = frame.window.to();
    const double widest = textWidth(preciseTime(magnitude, grid.nanosPerPixel * 50, magnitude), tickFont(frame));
    const double step = roundStep(grid.nanosPerPixel * std::max(widest + 24, 80.0));
    std::vector<std::pair<int, QString>> ticks;
    for (auto tick = static_cast<std::int64_t>(std::ceil(frame.window.from / step));; ++tick) {
        const double time = static_cast<double>(tick) * step;
        const auto x = static_cast<int>(std::lround(frame.xOf(static_cast<Moment>(time))));
        if (x > frame.body.right())
            return ticks;
        ticks.emplace_back(x, tick == 0 ? "0" : preciseTime(time, step, magnitude));
    }
}

void paintSteps(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    const QFont font = Theme::font(10, QFont::Medium);
    const std::vector<FindingMark> marks = findingMarks(frame);
    double done = frame.body.left() - 1;
    for (const Phase& step : frame.summary->steps()) {
        const double left = std::round(std::max<double>(frame.xOf(step.start), frame.body.left()));
        const double right = std::round(std::min<double>(frame.xOf(step.end), frame.body.right() + 1));
        if (right <= done + 2 || right <= left)
            continue;
        const double from = std::max(left, done + 1);
        done = right - 1;
        QRectF box(from, frame.ruler.top() + kTickRowHeight, right - from - 1,
                   frame.ruler.height() - kTickRowHeight - 2);
        painter.fillRect(box, theme.tint(theme.waiting, step.step % 2 == 0 ? 0.2 : 0.12));
        box.adjust(5, 0, -2, 0);
        for (const FindingMark& mark : marks) {
            if (mark.bounds.right() > box.left() && mark.bounds.left() < box.left() + 40)
                box.setLeft(mark.bounds.right() + 3);
            else if (mark.bounds.left() > box.left())
                box.setRight(std::min(box.right(), mark.bounds.left() - 2));
        }
        const Qt::Alignment at = Qt::AlignLeft | Qt::AlignVCenter;
        if (const qreal used = drawLabel(painter, box, nameOf(step), font, theme.text, at, Qt::ElideNone); used > 0)
            drawLabel(painter, box.adjusted(used + 6, 0, 0, 0), qt(formatTime(step.end - step.start)), Theme::font(10),
                      theme.dimText, at, Qt::ElideNone);
        else if (step.kind == Phase::Kind::Step)
            drawLabel(painter, box, QString::number(step.step + 1), font, theme.dimText, at, Qt::ElideNone);
    }
}

void paintChevron(QPainter& painter, QPointF centre, bool open, const QColor& color) {
    const QPointF down[] = {centre + QPointF(-3, -1.5), centre + QPointF(0, 1.5), centre + QPointF(3, -1.5)};
    const QPointF right[] = {centre + QPointF(-1.5, -3), centre + QPointF(1.5, 0), centre + QPointF(-1.5, 3)};
    painter.setPen(QPen(color, 1.2, Qt::SolidLine, Qt::RoundCap, Qt::RoundJoin));
    painter.drawPolyline(open ? down : right, 3);
}

QColor colorOfOddness(const Oddness& oddness, const Theme& theme) {
    return oddness.kind == Oddness::Kind::Culprit ? theme.failure : theme.warning;
}

/// Gives where the name ends.
qreal paintName(QPainter& painter, const TimelineFrame& frame, const TimelineGroup& group, qreal top,
                const Theme& theme) {
    const Oddness& oddness = frame.summary->oddness()[group.process];
    const bool selected = frame.state.selection.process == group.process;
    const QRectF line(frame.bounds.left() + 20, top, frame.body.left() - frame.bounds.left() - 24,
                      std::clamp(group.height, 10, 18));
    if (group.height >= 12)
        paintChevron(painter, {line.left() - 8, line.center().y()}, group.unfolded, theme.dimText);
    const QFont font =
        Theme::font(group.height >= 14 ? 11 : 10, oddness.odd() || selected ? QFont::DemiBold : QFont::Medium);
    const QColor color = oddness.odd() ? colorOfOddness(oddness, theme) : selected ? theme.accent : theme.text;
    qreal right =
        line.left() + drawLabel(painter, line, qt(frame.recording().processes[group.process].name), font, color);
    if (group.pinned) {
        drawBox(painter, {right + 4, line.center().y() - 4, 6, 6}, theme.accent, {}, 3);
        painter.fillRect(QRectF(right + 6.5, line.center().y(), 1, 5), theme.accent);
        right += 10;
    }
    return right;
}

void paintGroups(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    const std::vector<const TimelineGroup*> groups = frame.visibleGroups();
    const std::vector<const TimelineRow*> rows = frame.visibleRows();
    const auto notable = [&](const TimelineGroup* group) {
        return frame.summary->oddness()[group->process].odd() || frame.state.selection.process == group->process;
    };
    constexpr int kLine = 11;
    int namedTo = std::numeric_limits<int>::min();
    for (std::size_t index = 0; index < groups.size(); ++index) {
        const TimelineGroup& group = *groups[index];
        const QRect clip = frame.clipOf(group.top);
        painter.setClipRect(clip);
        const QRect box(frame.bounds.left(), frame.yOf(group.top), frame.bounds.width(), group.height);
        if (notable(&group)) {
            const Oddness& oddness = frame.summary->oddness()[group.process];
            const QColor hue =
                frame.state.selection.process == group.process ? theme.accent : colorOfOddness(oddness, theme);
            painter.fillRect(box, theme.tint(hue, 0.09));
            painter.fillRect(box.left(), box.top(), 3, box.height(), hue);
        }
        if (index + 1 < groups.size() && groups[index + 1]->top - group.top - group.height >= 3)
            painter.fillRect(box.left(), (box.bottom() + frame.yOf(groups[index + 1]->top)) / 2, box.width(), 1,
                             theme.grid);

        // Where names would overlap, those that matter come first.
        bool crowded = box.top() < namedTo;
        for (auto next = index + 1; !notable(&group) && next < groups.size() && groups[next]->top < group.top + kLine;
             ++next)
            crowded = crowded || notable(groups[next]);
        if (crowded)
            continue;
        // The name of a tall process stays in sight while its rows scroll by.
        const int top = std::clamp(clip.top(), box.top(), std::max(box.top(), box.bottom() - 17));
        namedTo = top + kLine;
        const qreal right =
            paintName(painter, frame, group, group.height < 10 ? top - (10 - group.height) / 2 : top, theme);
        for (const TimelineRow* row : rows) {
            if (row->process != group.process || row->name.empty())
                continue;
            QRectF line = frame.rectOf(*row);
            line.setLeft(line.top() < top + 14 ? right + 8 : frame.bounds.left() + 20);
            line.setRight(frame.body.left() - 8);
            drawLabel(painter, line, qt(row->name), Theme::font(10), theme.dimText, Qt::AlignRight | Qt::AlignVCenter);
        }
    }
}

void paintHeatNames(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    std::vector<const TimelineRow*> bands = frame.visibleRows();
    std::erase_if(bands, [](const TimelineRow* row) { return row->kind != TimelineRow::Kind::Heat; });
    if (bands.empty())
        return;
    painter.setClipRect(frame.clipOf(bands.front()->top));
    const qreal top = frame.yOf(bands.front()->top);
    const qreal bottom = frame.rectOf(*bands.back()).bottom() + 1;
    std::vector<QRectF> taken;
    const auto name = [&](const TimelineRow& band, ProcessId process, const QColor& color, bool strong, qreal apart) {
        const qreal middle = QRectF(frame.rectOf(band)).center().y();
        const QRectF line(frame.bounds.left() + 8, std::max(top, std::min(middle - 6, bottom - 12)),
                          frame.body.left() - frame.bounds.left() - 19, 12);
        if (strong)
            drawArrowHead(painter, {0, middle}, {frame.body.left() - 1.0, middle}, color, 7);
        if (std::ranges::any_of(
                taken, [&](const QRectF& other) { return other.adjusted(0, -apart, 0, apart).intersects(line); }))
            return;
        taken.push_back(line);
        if (!strong)
            painter.fillRect(QRectF(frame.body.left() - 6, std::floor(middle), 4, 1), theme.border);
        drawLabel(painter, line, qt(frame.recording().processes[process].name),
                  Theme::font(10, strong ? QFont::DemiBold : QFont::Normal), color, Qt::AlignRight | Qt::AlignVCenter);
    };
    const std::vector<ProcessId>& order = frame.layout->order;
    const auto selected = std::ranges::find(order, frame.state.selection.process.value_or(-1)) - order.begin();
    for (const TimelineRow* band : bands)
        if (const Oddness& oddness = frame.summary->oddness()[band->process]; oddness.odd())
            name(*band, band->process, colorOfOddness(oddness, theme), true, 0);
    for (const TimelineRow* band : bands)
        if (selected >= band->members.start && selected < band->members.end)
            name(*band, order[selected], theme.accent, true, 0);
    name(*bands.front(), order[bands.front()->members.start], theme.dimText, false, 0);
    name(*bands.back(), order[bands.back()->members.end - 1], theme.dimText, false, 0);
    for (const TimelineRow* band : bands)
        name(*band, order[band->members.start], theme.dimText, false, 18);
}

std::vector<LegendItem> legendOf(const TimelineFrame& frame, const Theme& theme) {
    const bool measured = frame.recording().measured;
    const bool hasRoles = frame.summary->has(TimeUse::Backward) || frame.summary->has(TimeUse::Optimize);
    const char* const names[kTimeUses] = {hasRoles ? "forward" : "compute",
                                          "backward",
                                          "optimizer",
                                          "transfer",
                                          "waiting",
                                          "copy",
                                          "table traffic",
                                          "host or range"};
    std::vector<LegendItem> items;
    for (std::size_t index = 0; index < kTimeUses; ++index) {
        const auto use = static_cast<TimeUse>(index);
        if (frame.summary->has(use) && use == TimeUse::Wait)
            items.push_back({names[index], theme.hatch(theme.waiting), theme.waiting});
        else if (frame.summary->has(use))
            items.push_back({names[index], fillOf(use, measured, theme)});
    }
    if (!frame.recording().stalls.empty())
        items.push_back({"never ends", theme.hatch(theme.failure), theme.failure});
    if (frame.criticalPath)
        items.push_back({"critical path", Qt::NoBrush, theme.text});
    return items;
}

} // namespace

void paintTickLabels(QPainter& painter, const TimelineFrame& frame, const QRectF& taken, const Theme& theme) {
    const QFont font = tickFont(frame);
    for (const auto& [x, text] : ticksOf(frame)) {
        const QRectF box(x + 4, frame.ruler.top() + 1, textWidth(text, font), kTickRowHeight - 1);
        if (box.right() <= frame.bounds.right() && !box.intersects(taken.adjusted(-3, 0, 3, 0)))
            drawLabel(painter, box, text, font, theme.dimText);
    }
}

void paintGrid(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    const int height = frame.legend.top() - frame.body.top();
    for (const auto& [x, text] : ticksOf(frame))
        painter.fillRect(x, frame.body.top(), 1, height, theme.grid);
    for (const Phase& step : frame.summary->steps())
        if (frame.window.contains(step.end) && frame.xOf(step.end) - frame.xOf(step.start) >= 24)
            painter.fillRect(qRound(frame.xOf(step.end)) - 1, frame.body.top(), 1, height, theme.border);
}

void paintRuler(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    for (const auto& [x, text] : ticksOf(frame))
        painter.fillRect(x, frame.ruler.top() + 4, 1, kTickRowHeight - 4, theme.border);
    paintSteps(painter, frame, theme);
    const bool measured = frame.recording().measured;
    const QString word = measured ? "measured" : "predicted";
    const QRectF chip(frame.bounds.left() + 10, frame.ruler.center().y() - 7, chipWidth(word), 16);
    if (chip.right() < frame.ruler.left()) {
        painter.setPen(measured ? QPen(Qt::NoPen) : QPen(theme.dimText, 1, Qt::DashLine));
        painter.setBrush(measured ? QBrush(theme.tint(theme.memory, 0.25)) : QBrush(Qt::NoBrush));
        painter.drawRoundedRect(chip.adjusted(0.5, 0.5, -0.5, -0.5), 4, 4);
        drawLabel(painter, chip, word, Theme::font(10, QFont::Medium), measured ? theme.text : theme.dimText,
                  Qt::AlignCenter);
    }
}

void paintFindings(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    for (const FindingMark& mark : findingMarks(frame)) {
        const Severity severity = frame.state.workspace->findings[mark.finding].severity;
        const QColor fill = colorOf(severity, theme);
        drawBox(painter, mark.bounds, fill, theme.canvas, severity == Severity::Warning ? 3 : 7);
        drawLabel(painter, mark.bounds, severity == Severity::Info ? "i" : "!", Theme::font(10, QFont::Bold),
                  Theme::textOn(fill), Qt::AlignCenter);
    }
}

void paintGutter(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    painter.save();
    paintGroups(painter, frame, theme);
    paintHeatNames(painter, frame, theme);
    painter.restore();
    if (frame.layout->pinnedHeight > 0)
        painter.fillRect(frame.bounds.left(), frame.body.top() + frame.layout->pinnedHeight - 1, frame.bounds.width(),
                         1, theme.border);
}

QString counterText(const Counter& counter, double value) {
    return counter.isBytes && value >= 0 ? qt(formatBytes(std::llround(value))) : QString::number(value, 'g', 4);
}

void paintCounter(QPainter& painter, const TimelineFrame& frame, const QRect& box, ProcessId process,
                  std::size_t counter, const Theme& theme) {
    const Process& owner = frame.recording().processes[process];
    const Counter& record = owner.counters[counter];
    const std::size_t peakAt = frame.summary->totals()[process].counterPeaks[counter];
    const double peak = record.values[peakAt];
    const double limit = counter == 0 && record.isBytes ? static_cast<double>(owner.memoryLimit) : -1;
    // A limit far above the peak would flatten the curve, so that one is only named.
    const bool drawsLimit = limit > 0 && limit <= 2 * peak;
    const double highest = std::max(drawsLimit ? std::max(limit, peak) : peak, 1e-30);
    const double bottom = box.bottom() + 1;
    const auto yOf = [&](double value) {
        return std::round(bottom - std::max(value, 0.0) / highest * (box.height() - 4));
    };

    const QColor hue = record.isBytes ? theme.memory : theme.optimize;
    const QColor fill = theme.tint(hue, 0.2);
    const std::vector<double> peaks = frame.summary->counterPeaks(process, counter, frame.grid());
    double previous = -1;
    for (int x = 0, next = 1; x < box.width(); x = next++) {
        if (std::isnan(peaks[x]))
            continue;
        const double y = yOf(peaks[x]);
        while (next < box.width() && yOf(peaks[next]) == y)
            ++next;
        const auto rect = [&](double top, int width, double to) {
            return QRect(box.left() + x, static_cast<int>(top), width, static_cast<int>(to - top));
        };
        painter.fillRect(rect(y, next - x, bottom), fill);
        if (drawsLimit && y < yOf(limit))
            painter.fillRect(rect(y, next - x, yOf(limit)), theme.failure);
        painter.fillRect(rect(y - 1, next - x, y), hue);
        if (previous >= 0)
            painter.fillRect(rect(std::min(y, previous) - 1, 1, std::max(y, previous)), hue);
        previous = y;
    }
    if (drawsLimit) {
        painter.setPen(QPen(theme.failure, 1, Qt::DashLine));
        painter.drawLine(QLineF(box.left(), yOf(limit) - 0.5, box.right() + 1, yOf(limit) - 0.5));
    }

    QString text = "peak " + counterText(record, peak);
    if (limit > 0)
        text += (peak > limit ? ", over the limit of " : ", limit ") + counterText(record, limit);
    const QFont font = Theme::font(10);
    const qreal width = textWidth(text, font) + 8;
    const qreal left = box.right() - width;
    if (frame.window.contains(record.times[peakAt]))
        drawBox(painter, {frame.xOf(record.times[peakAt]) - 4, yOf(peak) - 4, 8, 8}, hue, theme.canvas, 4);
    QColor ground = theme.canvas;
    ground.setAlpha(200);
    const QRectF label(std::max<qreal>(left, box.left()), bottom - 15, width, 13);
    drawBox(painter, label, ground, {}, 3);
    drawLabel(painter, label, text, font, limit > 0 && peak > limit ? theme.failure : theme.dimText, Qt::AlignCenter);
}

void paintFooter(QPainter& painter, const TimelineFrame& frame, const Theme& theme) {
    if (!frame.memory.isEmpty()) {
        const ProcessId process = frame.memoryProcess();
        painter.fillRect(frame.bounds.left(), frame.memory.top(), frame.bounds.width(), 1, theme.grid);
        paintCounter(painter, frame, frame.memory.adjusted(0, 2, 0, 0), process, 0, theme);
        const QRectF line(frame.bounds.left() + 20, frame.memory.center().y() - 10,
                          frame.body.left() - frame.bounds.left() - 24, 12);
        drawLabel(painter, line, "memory", Theme::font(11, QFont::Medium), theme.text);
        drawLabel(painter, line.translated(0, 11), qt(frame.recording().processes[process].name), Theme::font(10),
                  theme.dimText);
    }
    if (frame.legend.isEmpty())
        return;
    QRectF line(frame.legend.left(), frame.legend.center().y() + 1 - kLegendRowHeight / 2, frame.legend.width(),
                kLegendRowHeight);
    std::vector<LegendItem> items = legendOf(frame, theme);
    while (legendHeight(items, line.width()) > kLegendRowHeight)
        items.pop_back();
    drawLegend(painter, line, items, theme);
    for (const LegendItem& item : items)
        line.setLeft(line.left() + std::ceil(textWidth(item.label, Theme::font(11))) + 29);

    const bool heat = frame.layout->detail == TimelineDetail::HeatMap;
    const std::int64_t perBand = heat && !frame.layout->rows.empty() ? frame.layout->rows.back().members.length() : 1;
    if (const auto blank = std::ssize(frame.recording().processes) - std::ssize(frame.layout->order); blank > 0) {
        drawLabel(painter, line, qt(formatCount(blank, "more rank") + " left no data"), Theme::font(11), theme.warning,
                  Qt::AlignRight | Qt::AlignVCenter, Qt::ElideNone);
    } else if (perBand > 1) {
        drawLabel(painter, line, qt(fmt::format("each line is the oddest of about {}", formatCount(perBand, "rank"))),
                  Theme::font(11), theme.dimText, Qt::AlignRight | Qt::AlignVCenter, Qt::ElideNone);
    } else if (!heat && frame.summary->has(TimeUse::Transfer) && !frame.recording().calls.empty() &&
               line.width() > 120) {
        paintLastArrival(painter, {line.left() + 5, line.center().y()}, theme);
        drawLabel(painter, line.adjusted(15, 0, 0, 0), "came last", Theme::font(11), theme.dimText);
    }
}

void paintLastArrival(QPainter& painter, QPointF centre, const Theme& theme) {
    const QPointF corners[] = {centre + QPointF(0, -4.5), centre + QPointF(4, 0), centre + QPointF(0, 4.5),
                               centre + QPointF(-4, 0)};
    painter.setPen(QPen(theme.canvas, 1));
    painter.setBrush(theme.text);
    painter.drawConvexPolygon(corners, 4);
}

} // namespace shardscope
