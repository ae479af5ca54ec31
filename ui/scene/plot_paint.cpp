#include "ui/scene/paint.h"
#include "ui/scene/plot.h"

#include <QPainter>

#include <algorithm>
#include <array>
#include <cmath>

namespace shardscope {
namespace {

/// Bars after the first series are patterned, so that they differ by more than colour.
void drawPlotBar(QPainter& painter, const QRectF& bar, std::ptrdiff_t seat, const QColor& color, bool hollow,
                 const Theme& theme) {
    static constexpr std::array patterns = {Qt::NoBrush, Qt::FDiagPattern, Qt::HorPattern, Qt::DiagCrossPattern,
                                            Qt::VerPattern};
    painter.setPen(hollow ? QPen(color, 1, Qt::DashLine) : QPen(Qt::NoPen));
    painter.setBrush(hollow ? theme.tint(color) : color);
    painter.drawRect(bar);
    painter.fillRect(bar, QBrush(theme.tint(color, 0.3), patterns[seat % std::ssize(patterns)]));
}

QPen plotPen(const QColor& color, bool dashed) {
    return {color, 1.6, dashed ? Qt::DashLine : Qt::SolidLine, Qt::FlatCap, Qt::RoundJoin};
}

/// The middle of a pixel, where a line of width 1 is sharp.
qreal onPlotPixel(qreal position) {
    return std::floor(position) + 0.5;
}

} // namespace

void drawPlotMarker(QPainter& painter, QPointF centre, int index, const QColor& fill, const QColor& outline,
                    qreal radius) {
    struct Shape {
        int corners;
        qreal turn;
        qreal size;
        /// How far out every second corner is, for a star.
        qreal inner;
    };
    // Seven, against eight colours, so that a pair repeats only after 56 series.
    static constexpr std::array<Shape, 7> shapes = {{{16, 0, 1, 1},
                                                     {4, 0.125, 1.25, 1},
                                                     {3, 0, 1.35, 1},
                                                     {4, 0, 1.3, 1},
                                                     {3, 0.5, 1.35, 1},
                                                     {8, 0.125, 1.55, 0.45},
                                                     {10, 0, 1.5, 0.5}}};
    const Shape& shape = shapes[static_cast<std::size_t>(index) % shapes.size()];
    QPolygonF corners;
    for (int corner = 0; corner < shape.corners; ++corner) {
        const qreal angle = 2 * M_PI * (shape.turn + static_cast<qreal>(corner) / shape.corners);
        const qreal reach = radius * shape.size * (corner % 2 == 1 ? shape.inner : 1);
        corners << centre + QPointF(std::sin(angle), -std::cos(angle)) * reach;
    }
    painter.setPen(outline.isValid() ? QPen(outline, 1) : QPen(Qt::NoPen));
    painter.setBrush(fill);
    painter.drawPolygon(corners);
}

QColor PlotFigure::colorOf(int series, const Theme& theme) const {
    if (m_plot.series[series].color.isValid())
        return m_plot.series[series].color;
    const QColor color = Theme::shardColor(series);
    const int luma = qGray(color.rgb()); // a thin yellow line vanishes on white, and a dark blue one on black
    return theme.isDark ? (luma < 100 ? color.lighter(130) : color) : (luma > 190 ? color.darker(135) : color);
}

void PlotFigure::paint(QPainter& painter, const Theme& theme) const {
    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    QRectF heading(m_box.topLeft(), QSizeF(m_box.width(), 16));
    if (!m_plot.title.isEmpty())
        heading.adjust(drawLabel(painter, heading, m_plot.title, Theme::font(12, QFont::DemiBold), theme.text) + 8, 0,
                       0, 0);
    drawLabel(painter, heading, m_plot.y.label, Theme::font(11), theme.dimText);
    if (std::all_of(m_drawn.begin(), m_drawn.end(), [](const auto& points) { return points.empty(); })) {
        const QRectF rest(QPointF(m_box.left(), m_area.top()), m_box.bottomRight());
        drawBox(painter, rest, theme.surface);
        drawLabel(painter, rest.adjusted(6, 0, -6, 0), m_plot.emptyText, Theme::font(11), theme.dimText,
                  Qt::AlignCenter);
    } else {
        paintLegend(painter, theme);
        paintAxes(painter, theme);
        for (const bool bars : {true, false})
            for (int index = 0; index < std::ssize(m_plot.series); ++index)
                if ((m_plot.series[index].kind == PlotKind::Bars) == bars)
                    paintSeries(painter, index, theme);
        paintMarks(painter, theme);
    }
    painter.restore();
}

void PlotFigure::paintAxes(QPainter& painter, const Theme& theme) const {
    const QFont font = Theme::font(11);
    qreal lastY = m_box.bottom() + 100;
    for (const PlotTick& tick : m_y.ticks) {
        const qreal y = onPlotPixel(toPixel({m_x.low, tick.value}).y());
        if (lastY - y < 13)
            continue;
        lastY = y;
        painter.setPen(theme.grid);
        painter.drawLine(QLineF(m_area.left(), y, m_area.right(), y));
        drawLabel(painter, {m_box.left(), y - 8, m_area.left() - m_box.left() - 6, 16}, tick.label, font, theme.dimText,
                  Qt::AlignRight);
    }
    const qreal base = onPlotPixel(m_area.bottom());
    painter.setPen(theme.border);
    painter.drawLine(QLineF(m_area.left(), base, m_area.right(), base));

    // Names elide into their own column while that leaves enough to read. Otherwise some labels are left out.
    const qreal column = m_area.width() / static_cast<qreal>(std::max<std::size_t>(1, m_x.ticks.size())) - 6;
    const qreal widest = !m_plot.x.categories.isEmpty() && column >= 44 ? column : m_box.width() / 2;
    qreal free = m_box.left();
    for (const PlotTick& tick : m_x.ticks) {
        const qreal x = onPlotPixel(toPixel({tick.value, m_y.low}).x());
        const qreal width = std::min(textWidth(tick.label, font), widest);
        const qreal left = std::max(m_box.left(), std::min(x - width / 2, m_box.right() - width));
        if (left < free)
            continue;
        free = left + width + 5;
        painter.setPen(theme.border);
        painter.drawLine(QLineF(x, base, x, base + 3));
        drawLabel(painter, {left, base + 3, width, 15}, tick.label, font, theme.dimText, Qt::AlignCenter);
    }
    drawLabel(painter, {m_area.left(), base + 17, m_area.width(), 16}, m_plot.x.label, font, theme.dimText,
              Qt::AlignCenter);
}

void PlotFigure::paintLegend(QPainter& painter, const Theme& theme) const {
    const QFont font = Theme::font(11);
    for (int index = 0; index < std::ssize(m_legend); ++index) {
        const QRectF& box = m_legend[index];
        if (box.isEmpty())
            continue;
        const PlotSeries& series = m_plot.series[index];
        const QColor color = colorOf(index, theme);
        const QPointF centre(box.left() + 9, box.center().y());
        if (series.kind == PlotKind::Bars) {
            drawPlotBar(painter, {centre - QPointF(7, 5), QSizeF(14, 10)},
                        std::find(m_barSeries.begin(), m_barSeries.end(), index) - m_barSeries.begin(), color,
                        series.dashed, theme);
        } else {
            painter.setPen(plotPen(color, series.dashed));
            if (series.kind != PlotKind::Scatter)
                painter.drawLine(centre - QPointF(9, 0), centre + QPointF(9, 0));
            drawPlotMarker(painter, centre, index, series.dashed ? theme.canvas : color, color, 3);
        }
        drawLabel(painter, box.adjusted(22, 0, 0, 0), series.name, font, theme.dimText);
    }
    if (m_leftOut > 0)
        drawLabel(painter, m_legendRest, QString("+%1 more").arg(m_leftOut), font, theme.dimText);
}

void PlotFigure::paintSeries(QPainter& painter, int index, const Theme& theme) const {
    const PlotSeries& series = m_plot.series[index];
    const std::vector<Drawn>& points = m_drawn[index];
    const QColor color = colorOf(index, theme);
    if (series.kind == PlotKind::Bars) {
        const auto seat = std::find(m_barSeries.begin(), m_barSeries.end(), index) - m_barSeries.begin();
        for (const Drawn& point : points)
            drawPlotBar(painter, barOf(index, point.at), seat, color, series.dashed, theme);
        return;
    }
    const bool joined = series.kind != PlotKind::Scatter;
    if (joined) {
        QPainterPath path;
        for (const Drawn& point : points) {
            if (point.afterGap) {
                path.moveTo(point.at);
                continue;
            }
            if (series.kind == PlotKind::Steps)
                path.lineTo(point.at.x(), path.currentPosition().y());
            path.lineTo(point.at);
        }
        QPen pen = plotPen(color, series.dashed);
        if (std::ssize(points) > static_cast<std::ptrdiff_t>(m_area.width()))
            pen.setWidthF(1); // a wide pen is slow on a jagged line
        painter.strokePath(path, pen);
    }
    // A crowded line has a marker now and then, at other places than its neighbours'.
    const bool crowded = joined && static_cast<qreal>(points.size()) * 12 > m_area.width();
    constexpr qreal kMarkerSpacing = 64;
    qreal next = m_area.left() + std::fmod(10 + index * 23, kMarkerSpacing);
    for (std::size_t at = 0; at < points.size(); ++at) {
        const bool alone = points[at].afterGap && (at + 1 == points.size() || points[at + 1].afterGap);
        if (crowded && !alone && points[at].at.x() < next)
            continue;
        next = points[at].at.x() + kMarkerSpacing;
        drawPlotMarker(painter, points[at].at, index, series.dashed ? theme.canvas : color,
                       series.dashed ? color : theme.canvas, points.size() > 200 && !joined ? 2.5 : 3.5);
    }
}

void PlotFigure::paintMarks(QPainter& painter, const Theme& theme) const {
    const QPen guide(theme.dimText, 1, Qt::DashLine);
    const double from = std::max(m_x.low, m_y.low);
    const double to = std::min(m_x.high, m_y.high);
    if (m_plot.diagonal && from < to) {
        painter.setPen(guide);
        painter.drawLine(toPixel({from, from}), toPixel({to, to}));
    }
    for (const PlotLevel& level : m_plot.levels) {
        if (!(level.y >= m_y.low && level.y <= m_y.high))
            continue;
        const qreal y = onPlotPixel(toPixel({m_x.low, level.y}).y());
        painter.setPen(guide);
        painter.drawLine(QLineF(m_area.left(), y, m_area.right(), y));
        const QFont font = Theme::font(11);
        const qreal width = std::min(textWidth(level.label, font) + 6, m_area.width());
        const QRectF box(m_area.right() - width, y - 16 < m_area.top() - 8 ? y + 1 : y - 15, width, 14);
        if (!level.label.isEmpty())
            drawBox(painter, box, theme.canvas, {}, 2);
        drawLabel(painter, box, level.label, font, theme.dimText, Qt::AlignCenter);
    }
    if (m_plot.cursor && *m_plot.cursor >= m_x.low && *m_plot.cursor <= m_x.high) {
        const qreal x = onPlotPixel(toPixel({*m_plot.cursor, m_y.low}).x());
        painter.setPen(QPen(theme.cursor, 1.25));
        painter.drawLine(QLineF(x, m_area.top(), x, m_area.bottom()));
        drawArrowHead(painter, {x, m_area.top() - 6}, {x, m_area.top() + 2}, theme.cursor, 7);
    }
    const std::optional<PlotIndex>& chosen = m_plot.selected;
    if (!chosen || chosen->series < 0 || chosen->series >= std::ssize(m_plot.series))
        return;
    const PlotSeries& series = m_plot.series[chosen->series];
    if (chosen->point < 0 || chosen->point >= std::ssize(series.points))
        return;
    const QPointF at = toPixel(series.points[chosen->point]);
    if (!m_area.adjusted(-1, -1, 1, 1).contains(at))
        return;
    painter.setBrush(Qt::NoBrush);
    if (series.kind == PlotKind::Bars) {
        painter.setPen(QPen(theme.accent, 2));
        return painter.drawRect(barOf(chosen->series, at).adjusted(-1, -1, 1, 1));
    }
    // A halo lifts the ring out of a crowd.
    for (const QPen& pen : {QPen(theme.canvas, 6), QPen(theme.text, 2)}) {
        painter.setPen(pen);
        painter.drawEllipse(at, 7, 7);
    }
}

} // namespace shardscope
