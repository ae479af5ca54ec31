// What surrounds the ranks' rows: the heading, the columns' titles, the meters and the legend.

#include "base/units.h"
#include "cluster/prediction.h"
#include "ui/scene/reshard_scene.h"

#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

struct Meter {
    QString title;
    /// So far, in all, and in the cheapest plan. A negative figure is unknown.
    std::int64_t now = 0;
    std::int64_t total = 0;
    std::int64_t cheapest = 0;
    std::string (*format)(std::int64_t) = formatBytes;
    QColor color;
};

void paintMeter(QPainter& painter, const QRectF& box, const Meter& meter, const Theme& theme) {
    const QFont font = Theme::font(11);
    const auto textOf = [&](std::int64_t value) {
        return qt(value < 0 ? std::string(kUnknownText) : meter.format(value));
    };
    drawLabel(painter, {box.left(), box.top(), box.width(), 16}, meter.title, font, theme.dimText);
    constexpr qreal kFigureWidth = 66;
    const qreal track = box.width() - kFigureWidth - 16;
    const auto most = static_cast<double>(std::max<std::int64_t>({meter.total, meter.cheapest, 1}));
    const auto bar = [&](qreal top, double value, const QColor& color) {
        if (value > 0)
            drawBox(painter, {box.left() + kFigureWidth, top + 4, std::max(track * value / most, 3.0), 8}, color, {},
                    2);
    };
    const qreal own = box.top() + 18;
    const qreal least = own + 18;
    for (const qreal top : {own, least})
        bar(top, most, theme.grid);
    bar(own, static_cast<double>(meter.total), theme.tint(meter.color, 0.3));
    bar(own, static_cast<double>(meter.now), meter.color);
    bar(least, static_cast<double>(meter.cheapest), theme.waiting);
    drawLabel(painter, {box.left(), own, kFigureWidth - 4, 16}, textOf(meter.now), Theme::font(12, QFont::DemiBold),
              theme.text);
    drawLabel(painter, {box.left(), least, kFigureWidth - 4, 16}, textOf(meter.cheapest), Theme::font(12),
              theme.dimText);
}

} // namespace

void ReshardScene::paintHeading(QPainter& painter, const Theme& theme) const {
    const ReshardPlan& plan = m_story->plan;
    const ReshardRequest& request = plan.request;
    const Delivery::Outcome outcome = m_story->trace.delivery.outcome;
    const bool broken = m_story->broken();
    const QString status = !broken                               ? "delivers"
                           : outcome == Delivery::Outcome::Hangs ? "hangs"
                           : outcome == Delivery::Outcome::Wrong ? "wrong values"
                                                                 : "fails in Paddle";
    const qreal chipLeft = m_banner.right() - chipWidth(status);
    if (broken || request.from != request.to)
        drawChip(painter, {chipLeft, 15}, status, broken ? theme.failure : theme.memory, theme);
    const std::string title =
        fmt::format("{}{} {}, {}", request.variable.empty() ? "" : request.variable + "  ·  ", nameOf(request.dtype),
                    formatShape(request.shape), formatBytes(elementCount(request.shape) * sizeOf(request.dtype)));
    drawLabel(painter, {kMargin, 12, chipLeft - kMargin - 8, 22}, qt(title), Theme::font(15, QFont::DemiBold),
              theme.text);
    drawLabel(painter, {kMargin, 34, m_banner.width(), 16},
              qt(m_story->subject.cause.empty()
                     ? fmt::format("From {} to {}, as the {} planner moves it.", request.from.placementsText(),
                                   request.to.placementsText(), request.planner)
                     : m_story->subject.cause),
              Theme::font(12), theme.dimText);

    const bool atEnd = m_position >= static_cast<double>(m_story->beats.size());
    const QColor hue = broken ? theme.failure : atEnd ? theme.memory : theme.waiting;
    drawBox(painter, m_banner, theme.tint(hue, 0.12), {}, 5);
    const QRectF line = QRectF(m_banner.topLeft(), QSizeF(m_banner.width(), 28)).adjusted(10, 0, -10, 0);
    drawLabel(painter, line, caption(), Theme::font(12, QFont::Medium), theme.text);
    QRectF note(line.left(), line.top() + 23, line.width(), 16);
    for (const QString& text : bannerNotes()) {
        drawLabel(painter, note, text, Theme::font(11), theme.text);
        note.translate(0, note.height());
    }
}

void ReshardScene::paintColumnTitles(QPainter& painter, const Theme& theme) const {
    const QFont heading = Theme::font(12, QFont::DemiBold);
    drawLabel(painter, {kMargin, m_titlesTop, 54, kChipHeight}, "Source", heading, theme.text);
    drawLabel(painter, {m_columns.back(), m_titlesTop, 54, kChipHeight}, "Target", heading, theme.text);
    for (const Control& control : m_controls) {
        const bool active = control.meshAxis && !layoutOf(control.side).placements[*control.meshAxis].isReplicate();
        drawBox(painter, control.bounds, theme.tint(active ? theme.accent : theme.waiting, 0.2));
        drawLabel(painter, control.bounds.adjusted(6, 0, 0, 0), control.text, Theme::font(11, QFont::Medium),
                  theme.text);
        if (m_options.editable) {
            const QPointF at(control.bounds.right() - 9, control.bounds.center().y());
            QPainterPath chevron;
            chevron.addPolygon({{at + QPointF(-3, -1.5), at + QPointF(0, 1.5), at + QPointF(3, -1.5)}});
            painter.strokePath(chevron, QPen(theme.dimText, 1.25));
        }
    }
    if (m_wantedLeft > 0) {
        const qreal top = m_rows.front().top - 13;
        drawLabel(painter, {m_columns.back(), top, m_frame.width(), 13}, "gets", Theme::font(10), theme.dimText,
                  Qt::AlignCenter);
        drawLabel(painter, {m_wantedLeft, top, m_frame.width(), 13}, "should get", Theme::font(10), theme.dimText,
                  Qt::AlignCenter);
    }
    const std::optional<int> beat = currentBeat();
    const std::vector<std::string>& phases = m_story->plan.phases;
    for (int phase = 0; phase < std::ssize(phases); ++phase) {
        const QRectF box(QPointF(m_columns[phase] + m_frame.width() + 4, m_titlesTop),
                         QPointF(m_columns[phase + 1] - 8, m_titlesTop + kChipHeight));
        const bool current = beat && m_story->beats[*beat].phase == phase;
        const Bytes bytes = m_story->totals[phase + 1].received - m_story->totals[phase].received;
        drawLabel(painter, box, qt(phases.size() > 1 ? fmt::format("{}. {}", phase + 1, phases[phase]) : phases[phase]),
                  heading, current ? theme.cursor : theme.text, Qt::AlignCenter);
        drawLabel(painter, box.translated(0, kChipHeight), bytes == 0 ? "no traffic" : qt(formatBytes(bytes)),
                  Theme::font(11), theme.dimText, Qt::AlignCenter);
    }
}

std::vector<LegendItem> ReshardScene::legend(const Theme& theme) const {
    const QColor first = Theme::shardColor(0);
    const ReshardRequest& request = m_story->plan.request;
    std::vector<LegendItem> items = {{"a tile, by its first owner", first}};
    if (request.from.hasPartial())
        items.push_back({"+ a term, Σ reduced", theme.tint(first, 0.45), first});
    if (request.to.hasPartial())
        items.push_back({"neutral term", theme.tint(theme.waiting, 0.16), theme.border});
    items.push_back({"arrow within a host", theme.dimText});
    items.push_back({"leaves the host", theme.communication});
    if (!m_story->trace.schedule.stuck.empty())
        items.push_back({"never arrives", theme.hatch(theme.waiting), theme.failure});
    items.push_back({qt("the whole tensor: " + m_projection.description()), theme.canvas, theme.border});
    return items;
}

void ReshardScene::paintMeters(QPainter& painter, const Theme& theme) const {
    const ReshardTotals& total = m_story->totals.back();
    ReshardTotals now = total;
    if (const auto over = static_cast<std::size_t>(m_position); over == 0 && !m_story->beats.empty()) {
        now = m_story->totals.front();
    } else if (over < m_story->beats.size()) {
        const ReshardStory::Beat& beat = m_story->beats[over - 1];
        now = {beat.received, beat.betweenHosts, m_story->totals[beat.phase + 1].peakMemory};
    }
    const auto known = [](Nanos time) { return time == kNever ? -1 : time; };
    const bool hangs = !m_story->trace.schedule.stuck.empty();
    const ReshardTotals& cheapest = m_story->cheapest;
    const Meter meters[] = {
        {hangs ? "Planned to be received" : "Received by all ranks", now.received, total.received, cheapest.received,
         formatBytes, theme.compute},
        {"Between hosts", now.betweenHosts, total.betweenHosts, cheapest.betweenHosts, formatBytes,
         theme.communication},
        {"Peak memory on a rank", now.peakMemory, total.peakMemory, cheapest.peakMemory, formatBytes, theme.memory},
        {qt("Time on " + predictionOf(m_story->subject.cluster).brief()), known(m_story->time), known(m_story->time),
         known(m_story->cheapestTime), formatTime, theme.sparse}};

    constexpr qreal kNamesWidth = 78;
    const bool isOwn = !m_story->plan.substituted && m_story->plan.request.planner != "cheapest";
    drawLabel(painter, {kMargin, m_metersTop + 18, kNamesWidth, 16},
              isOwn ? qt(m_story->plan.request.planner) : "this plan", Theme::font(12, QFont::DemiBold), theme.text);
    drawLabel(painter, {kMargin, m_metersTop + 36, kNamesWidth, 16}, "cheapest", Theme::font(12), theme.dimText);
    const qreal width = (m_banner.width() - kNamesWidth + 16) / std::size(meters);
    qreal left = kMargin + kNamesWidth;
    for (const Meter& meter : meters) {
        paintMeter(painter, {left, m_metersTop, width, kMetersHeight}, meter, theme);
        left += width;
    }
    drawLegend(painter, {kMargin, m_metersTop + kMetersHeight, m_banner.width(), kLegendRowHeight}, legend(theme),
               theme);
}

} // namespace shardscope
