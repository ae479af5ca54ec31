#pragma once

#include "ui/scene/checkpoint_subject.h"
#include "ui/scene/scene.h"

namespace shardscope {

/// Where `region` lies if the tensor's plane fills `box`. Empty if it is not in that plane.
QRectF rectInPlane(const QRectF& box, const Shape& shape, checkpoint::Plane plane, const Region& region);

/// The ends of a scale of values, over those that are finite.
struct ValueScale {
    double least = 0;
    double most = 0;
};
std::optional<ValueScale> scaleOf(const checkpoint::ValueGrid& grid);

/// One tensor as a rectangle, with its ranks' boundaries over its regions, values or heads.
struct TensorFigure {
    static constexpr qreal kStrip = 22;
    static constexpr qreal kSideStrip = 92;

    const CheckpointSubject* subject = nullptr;
    /// The target's figure has its labels below or to the right, away from the pieces that arrive.
    bool isTarget = false;
    CheckpointColors colors = CheckpointColors::Ranks;
    /// Whether the ranks are named beside the rows, and not along the columns.
    bool sideways = false;
    QRectF box;

    /// What the names of heads and ranks take, above or below the box.
    qreal labelsHeight() const;
    QRectF rectOf(const Region& region) const;
    /// The moves after `current` are left open.
    void paint(QPainter& painter, std::optional<std::size_t> current, const Theme& theme) const;
    std::optional<Hit> hitAt(QPointF point) const;
    /// The boundaries of ranks that fall within a group of heads.
    std::vector<std::int64_t> badCuts() const;
    QColor colorOfRun(const checkpoint::ColumnRun& run, const Theme& theme) const;

private:
    const std::vector<HeldBox>& held() const { return isTarget ? subject->after : subject->before; }
    const checkpoint::ValueGrid& grid() const { return isTarget ? subject->valuesAfter : subject->valuesBefore; }
    std::span<const checkpoint::ColumnRun> runs() const;
    /// Whether every box spans the figure, so that ranks can be named outside it.
    bool inStrips() const;
    QRectF columnsRect(Interval columns, qreal top, qreal height) const;
    /// Where ranks are not named outside: the name in the corner of their box, and its bounds if it fits.
    std::pair<QString, QRectF> chipOf(const HeldBox& one) const;
    QRectF bandRect(Interval columns) const;

    void paintRegions(QPainter& painter, bool named, const Theme& theme) const;
    void paintValues(QPainter& painter, const Theme& theme) const;
    void paintHeads(QPainter& painter, const Theme& theme) const;
    void paintRanks(QPainter& painter, const Theme& theme) const;
};

} // namespace shardscope
