#pragma once

// Lines, points and bars on labelled axes. Fill in a `Plot`, then lay it out in a box of any scene:
//
//     Plot plot{.title = "Loss", .x = {.label = "time", .unit = PlotUnit::Time}};
//     plot.series.push_back({.name = "trainer 0", .points = {{0, 0.7}, {2e6, 0.5}}});
//     PlotFigure(plot, box).paint(painter, theme);

#include "ui/scene/plot_axis.h"
#include "ui/scene/scene.h"

namespace shardscope {

enum class PlotKind : std::uint8_t {
    Line,
    /// Holds each value until the next point, as a count or a queue does.
    Steps,
    Scatter,
    /// From zero, side by side where several series have bars.
    Bars
};

struct PlotSeries {
    /// For the legend, which is shown once two series have names.
    QString name;
    PlotKind kind = PlotKind::Line;
    /// Lines need them in order of x. A NaN is unknown: it leaves a gap, as does a value of 0 or less on a log axis.
    std::vector<QPointF> points;
    /// Invalid for the colour that follows from its index, as its marker and its bars' pattern always do.
    QColor color = {};
    /// For what is predicted, or is only there to compare with.
    bool dashed = false;
    /// A further line for each point's tooltip. May be shorter than `points`.
    QStringList notes = {};
};

/// A dashed horizontal line, such as a memory limit.
struct PlotLevel {
    double y = 0;
    QString label;
};

struct PlotIndex {
    int series = 0;
    int point = 0;

    bool operator==(const PlotIndex&) const = default;
};

struct Plot {
    QString title;
    PlotAxis x = {};
    PlotAxis y = {};
    std::vector<PlotSeries> series = {};
    std::vector<PlotLevel> levels = {};
    /// Draws y = x, for predicted against measured.
    bool diagonal = false;
    /// Where on x the cursor line stands.
    std::optional<double> cursor = {};
    /// The point to ring.
    std::optional<PlotIndex> selected = {};
    QString emptyText = "Nothing to plot";
};

struct PlotHit {
    PlotIndex index;
    /// The series, both values with their units, and the point's note.
    QString tooltip;
    QRectF bounds;
};

/// A plot laid out in a box, with its title, legend and labels inside that box. Points that share a column of pixels
/// are merged, keeping the extremes, so a million of them paint as fast as a thousand.
class PlotFigure {
public:
    PlotFigure(Plot plot, const QRectF& box);

    const Plot& plot() const { return m_plot; }
    const QRectF& box() const { return m_box; }
    /// The part inside the axes.
    const QRectF& area() const { return m_area; }
    /// These two need no new layout.
    void setCursor(std::optional<double> x) { m_plot.cursor = x; }
    void setSelected(std::optional<PlotIndex> index) { m_plot.selected = index; }

    void paint(QPainter& painter, const Theme& theme) const;
    /// The bar under `point`, or else the nearest point within reach.
    std::optional<PlotHit> hitAt(QPointF point) const;
    QPointF toPixel(QPointF value) const;
    /// The value of x under `point`, if that is inside the axes.
    std::optional<double> xAt(QPointF point) const;

private:
    struct Drawn {
        QPointF at;
        int point = 0;
        /// The line does not join it to the one before.
        bool afterGap = false;
    };

    void layOut();
    std::vector<Drawn> thinned(const PlotSeries& series) const;
    QRectF barOf(int series, QPointF at) const;
    QColor colorOf(int series, const Theme& theme) const;
    void paintAxes(QPainter& painter, const Theme& theme) const;
    void paintLegend(QPainter& painter, const Theme& theme) const;
    void paintSeries(QPainter& painter, int index, const Theme& theme) const;
    void paintMarks(QPainter& painter, const Theme& theme) const;

    Plot m_plot;
    QRectF m_box;
    QRectF m_area;
    PlotScale m_x;
    PlotScale m_y;
    /// By series.
    std::vector<std::vector<Drawn>> m_drawn;
    /// By series; empty for one that the legend leaves out.
    std::vector<QRectF> m_legend;
    QRectF m_legendRest;
    int m_leftOut = 0;
    /// The series that have bars, and the width that they share at each x.
    std::vector<int> m_barSeries;
    qreal m_barRoom = 0;
};

/// A picture that is one plot.
class PlotScene : public Scene {
public:
    explicit PlotScene(Plot plot, QSizeF size = {720, 420});

    const PlotFigure& figure() const { return m_figure; }
    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

private:
    QSizeF m_size;
    PlotFigure m_figure;
};

/// The marker of series `index`: a circle, square, triangle, diamond and so on.
void drawPlotMarker(QPainter& painter, QPointF centre, int index, const QColor& fill, const QColor& outline,
                    qreal radius = 3.5);

} // namespace shardscope
