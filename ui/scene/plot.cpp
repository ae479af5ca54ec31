#include "ui/scene/plot.h"

#include "ui/scene/paint.h"

#include <QSet>

#include <algorithm>
#include <cmath>
#include <limits>

namespace shardscope {
namespace {

constexpr qreal kPlotLine = 16;
constexpr qreal kPlotSceneMargin = 16;

bool isPlottable(const Plot& plot, QPointF point) {
    return std::isfinite(point.x()) && std::isfinite(point.y()) && (!plot.x.log || point.x() > 0) &&
           (!plot.y.log || point.y() > 0);
}

struct PlotExtent {
    double least = std::numeric_limits<double>::infinity();
    double most = -std::numeric_limits<double>::infinity();

    void add(double value) {
        least = std::min(least, value);
        most = std::max(most, value);
    }
};

/// The smallest distance between two different values, or 1.
double smallestGap(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    PlotExtent gaps;
    for (std::size_t index = 1; index < values.size(); ++index)
        if (values[index] > values[index - 1])
            gaps.add(values[index] - values[index - 1]);
    return gaps.most > 0 ? gaps.least : 1;
}

} // namespace

PlotFigure::PlotFigure(Plot plot, const QRectF& box) : m_plot(std::move(plot)), m_box(box) {
    layOut();
    for (const PlotSeries& series : m_plot.series)
        m_drawn.push_back(thinned(series));
}

void PlotFigure::layOut() {
    const QFont font = Theme::font(11);
    qreal top = m_box.top() + (m_plot.title.isEmpty() && m_plot.y.label.isEmpty() ? 0 : kPlotLine + 2);

    m_legend.resize(m_plot.series.size());
    const auto named = [](const PlotSeries& series) { return !series.name.isEmpty(); };
    if (std::count_if(m_plot.series.begin(), m_plot.series.end(), named) > 1) {
        const qreal lastRow = top + (m_box.height() >= 260 ? kPlotLine : 0);
        constexpr qreal kRestWidth = 56;
        QPointF at(m_box.left(), top);
        for (std::size_t index = 0; index < m_plot.series.size(); ++index) {
            if (!named(m_plot.series[index]))
                continue;
            const qreal width = std::min(22 + std::ceil(textWidth(m_plot.series[index].name, font)), m_box.width() / 2);
            if (at.x() + width > m_box.right() && at.y() < lastRow)
                at = {m_box.left(), at.y() + kPlotLine};
            const qreal reserve = at.y() >= lastRow && index + 1 < m_plot.series.size() ? kRestWidth : 0;
            if (m_leftOut > 0 || at.x() + width + reserve > m_box.right()) {
                ++m_leftOut;
                continue;
            }
            m_legend[index] = {at, QSizeF(width, kPlotLine)};
            at.rx() += width + 10;
        }
        m_legendRest = QRectF(at, QPointF(m_box.right(), at.y() + kPlotLine));
        top = at.y() + kPlotLine;
    }
    top += 8;

    PlotExtent xs;
    PlotExtent ys;
    std::vector<double> barXs;
    bool scattered = false;
    for (int index = 0; index < std::ssize(m_plot.series); ++index) {
        const PlotSeries& series = m_plot.series[index];
        scattered |= series.kind == PlotKind::Scatter;
        if (series.kind == PlotKind::Bars)
            m_barSeries.push_back(index);
        for (const QPointF point : series.points) {
            if (!isPlottable(m_plot, point))
                continue;
            xs.add(point.x());
            ys.add(point.y());
            if (series.kind == PlotKind::Bars)
                barXs.push_back(point.x());
        }
    }
    if (!barXs.empty()) {
        ys.add(m_plot.y.log ? ys.least / 2 : 0);
        const double half = smallestGap(barXs) / 2;
        xs = m_plot.x.log ? PlotExtent{xs.least / 1.3, xs.most * 1.3} : PlotExtent{xs.least - half, xs.most + half};
    }
    for (const PlotLevel& level : m_plot.levels)
        if (std::isfinite(level.y) && (!m_plot.y.log || level.y > 0))
            ys.add(level.y);
    if (m_plot.diagonal)
        xs = ys = {std::min(xs.least, ys.least), std::max(xs.most, ys.most)};

    const qreal bottom = std::max(top + 8, m_box.bottom() - kPlotLine * (m_plot.x.label.isEmpty() ? 1 : 2) - 2);
    m_y = PlotScale::fit(m_plot.y, ys.least, ys.most, static_cast<int>((bottom - top) / 36), true);
    qreal labels = 0;
    for (const PlotTick& tick : m_y.ticks)
        labels = std::max(labels, textWidth(tick.label, font));
    const qreal left = m_box.left() + std::min(std::ceil(labels) + 8, m_box.width() / 3);
    m_area = QRectF(QPointF(left, top), QPointF(std::max(left + 8, m_box.right() - 6), bottom));
    m_x = PlotScale::fit(m_plot.x, xs.least, xs.most, static_cast<int>(m_area.width() / 80),
                         scattered && barXs.empty() && !m_plot.x.high);

    for (double& x : barXs)
        x = m_x.fractionOf(x);
    const double room = m_plot.x.categories.isEmpty() ? smallestGap(barXs) : 1 / (m_x.high - m_x.low);
    m_barRoom = std::min(room * m_area.width() * 0.76, 44.0 * static_cast<double>(m_barSeries.size()));
}

std::vector<PlotFigure::Drawn> PlotFigure::thinned(const PlotSeries& series) const {
    std::vector<Drawn> drawn;
    QSet<QPoint> taken;
    // The first, highest, lowest and last point of the column of pixels being filled.
    std::vector<Drawn> column;
    const auto closeColumn = [&] {
        std::sort(column.begin(), column.end(), [](const Drawn& a, const Drawn& b) { return a.point < b.point; });
        for (const Drawn& point : column)
            if (drawn.empty() || drawn.back().point != point.point)
                drawn.push_back(point);
        column.clear();
    };
    bool gap = true;
    for (int index = 0; index < std::ssize(series.points); ++index) {
        if (!isPlottable(m_plot, series.points[index])) {
            gap = true;
            continue;
        }
        const Drawn point{toPixel(series.points[index]), index, gap};
        gap = false;
        if (series.kind == PlotKind::Scatter) {
            const QPoint cell = (point.at / 2).toPoint();
            if (!taken.contains(cell)) {
                taken.insert(cell);
                drawn.push_back(point);
            }
        } else if (column.empty() || point.afterGap || std::floor(column[0].at.x()) != std::floor(point.at.x())) {
            closeColumn();
            column.assign(4, point);
        } else {
            if (point.at.y() < column[1].at.y())
                column[1] = point;
            if (point.at.y() > column[2].at.y())
                column[2] = point;
            column[3] = point;
        }
    }
    closeColumn();
    return drawn;
}

QPointF PlotFigure::toPixel(QPointF value) const {
    return {m_area.left() + std::clamp(m_x.fractionOf(value.x()), -1.0, 2.0) * m_area.width(),
            m_area.bottom() - std::clamp(m_y.fractionOf(value.y()), -1.0, 2.0) * m_area.height()};
}

std::optional<double> PlotFigure::xAt(QPointF point) const {
    if (!m_area.contains(point))
        return std::nullopt;
    return m_x.valueAt((point.x() - m_area.left()) / m_area.width());
}

QRectF PlotFigure::barOf(int series, QPointF at) const {
    const auto seat = std::find(m_barSeries.begin(), m_barSeries.end(), series) - m_barSeries.begin();
    const qreal width = m_barRoom / static_cast<qreal>(m_barSeries.size());
    const qreal base = m_y.log ? m_area.bottom() : toPixel({m_x.low, 0}).y();
    return QRectF(at.x() - m_barRoom / 2 + width * static_cast<qreal>(seat), at.y(),
                  std::max(1.0, width - (width > 4 ? 1 : 0)), base - at.y())
        .normalized();
}

std::optional<PlotHit> PlotFigure::hitAt(QPointF point) const {
    std::optional<PlotHit> hit;
    qreal nearest = 12;
    for (int series = 0; series < std::ssize(m_drawn); ++series)
        for (const Drawn& drawn : m_drawn[series]) {
            QRectF bounds(drawn.at - QPointF(5, 5), QSizeF(10, 10));
            qreal distance = QLineF(point, drawn.at).length();
            if (m_plot.series[series].kind == PlotKind::Bars) {
                bounds = barOf(series, drawn.at);
                distance = bounds.adjusted(0, -4, 0, 4).contains(point) ? 4 : nearest;
            }
            if (distance < nearest) {
                nearest = distance;
                hit = PlotHit{{series, drawn.point}, {}, bounds};
            }
        }
    if (!hit)
        return hit;
    const PlotSeries& series = m_plot.series[hit->index.series];
    const auto line = [](const PlotAxis& axis, double value) {
        return (axis.label.isEmpty() ? QString() : axis.label + ": ") + formatPlotValue(axis, value);
    };
    const QPointF value = series.points[hit->index.point];
    QStringList lines{series.name, line(m_plot.x, value.x()), line(m_plot.y, value.y()),
                      series.notes.value(hit->index.point)};
    lines.removeAll(QString());
    hit->tooltip = lines.join('\n');
    return hit;
}

PlotScene::PlotScene(Plot plot, QSizeF size)
    : m_size(size), m_figure(std::move(plot), QRectF({}, size).adjusted(kPlotSceneMargin, kPlotSceneMargin,
                                                                        -kPlotSceneMargin, -kPlotSceneMargin)) {}

void PlotScene::paint(QPainter& painter, const QRectF&, const Theme& theme) const {
    m_figure.paint(painter, theme);
}

std::optional<Hit> PlotScene::hitAt(QPointF point) const {
    const std::optional<PlotHit> hit = m_figure.hitAt(point);
    return hit ? std::optional(Hit{{}, hit->tooltip, hit->bounds}) : std::nullopt;
}

} // namespace shardscope
