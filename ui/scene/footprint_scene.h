#pragma once

#include "ui/scene/scene.h"
#include "workspace/model_report.h"

namespace shardscope {

/// A built-in model's memory by kind, for a rank of each pipeline stage, and where its step's time goes.
class FootprintScene : public Scene {
public:
    /// The figures are those of `stage`, or for -1 of the fullest.
    FootprintScene(ModelReport report, const Cluster& cluster, int stage, qreal width);

    QSizeF size() const override { return {m_width, m_stepTop + 104}; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

private:
    QRectF columnOf(int stage) const;
    qreal heightOf(Bytes bytes) const;
    void paintStages(QPainter& painter, const Theme& theme) const;
    void paintKinds(QPainter& painter, const Theme& theme) const;
    void paintStep(QPainter& painter, const Theme& theme) const;

    ModelReport m_report;
    Bytes m_limit;
    int m_stage;
    qreal m_width;
    QString m_layout;
    QString m_source;
    QRectF m_chart;
    /// The bytes at the chart's top.
    Bytes m_scale = 1;
    qreal m_stepTop = 0;
};

/// The stage of the selected process, or -1.
int selectedStage(const ViewState& state);

} // namespace shardscope
