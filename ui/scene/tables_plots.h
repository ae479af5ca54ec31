#pragma once

#include "ui/scene/plot.h"
#include "workspace/tables_sweep.h"

namespace shardscope {

/// These are over time for a run, of one table or of all.
Plot queueWaitPlot(const Workspace& workspace, std::optional<int> table);
/// Without a run, over the samples that were read.
Plot growthPlot(const Workspace& workspace, std::optional<int> table);
/// A run's loss, staleness, GEO drift or queue wait, and growth. Without a run: growth, and how skewed the keys are.
std::vector<Plot> tablesPlots(const Workspace& workspace, std::optional<int> table);
/// The weights of one row over time.
Plot lifePlot(const Workspace& workspace, int table, std::span<const ps::KeyEvent> life);
std::vector<Plot> sweepPlots(const Sweep& sweep);

/// Plots in two columns, which share a cursor.
class PlotGridScene : public Scene {
public:
    PlotGridScene(std::vector<Plot> plots, QSizeF size);

    void setCursor(std::optional<double> x);
    /// The x of the point under `point`, or else of `point` itself, in whichever plot it is.
    std::optional<double> xAt(QPointF point) const;

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

private:
    QSizeF m_size;
    std::vector<PlotFigure> m_figures;
};

} // namespace shardscope
