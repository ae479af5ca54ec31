#pragma once

#include "ui/scene/checkpoint_figure.h"
#include "ui/scene/paint.h"

namespace shardscope {

/// One tensor of a checkpoint as it was saved, as the target wants it, and the pieces that go from one to the other.
class CheckpointScene : public Scene {
public:
    /// It fills the width of `room`, and as much of the height as suits it. With a `move`, only the pieces up to that
    /// one have arrived.
    CheckpointScene(std::shared_ptr<const CheckpointSubject> subject, CheckpointColors colors,
                    std::optional<std::size_t> move, QSizeF room);

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;
    const TensorFigure& source() const { return m_source; }
    const TensorFigure& target() const { return m_target; }

private:
    QString subtitle() const;
    std::vector<LegendItem> legend(const Theme& theme) const;
    void paintCaptions(QPainter& painter, const Theme& theme) const;
    void paintMoves(QPainter& painter, const Theme& theme) const;
    QPainterPath ribbonOf(const checkpoint::Move& move) const;

    std::shared_ptr<const CheckpointSubject> m_subject;
    std::optional<std::size_t> m_move;
    TensorFigure m_source, m_target;
    QRectF m_footer;
    QSizeF m_size;
};

} // namespace shardscope
