#pragma once

#include "ui/scene/plot.h"
#include "workspace/calibration.h"

namespace shardscope {

/// Predicted over measured time for every point, the errors beside it, and the figures of the held-out points below.
class CalibrationScene : public Scene {
public:
    /// The picture fills `room`, unless that is too small to read.
    explicit CalibrationScene(const CalibrationReport& report, QSizeF room = {1000, 620});

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

private:
    QString m_title;
    QString m_method;
    QString m_notes;
    TextTable m_table;
    QSizeF m_size;
    qreal m_tableTop = 0;
    std::vector<PlotFigure> m_plots;
};

} // namespace shardscope
