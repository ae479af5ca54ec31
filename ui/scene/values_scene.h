#pragma once

#include "ui/scene/paint.h"
#include "ui/scene/rank_values.h"

#include <QImage>

namespace shardscope {

/// One variable on each rank, as heat maps side by side on one scale. A map has a column for each position of the last
/// axis, and a row for each position of all the others.
class ValuesScene : public Scene {
public:
    /// With a `subtitle` it has a title and margins, and so reads as a still image.
    ValuesScene(RankValues values, ProcessId focus, qreal width, QString subtitle = {});

    const RankValues& values() const { return m_values; }
    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

private:
    struct Tile {
        QRectF box;
        /// A pixel for each element, or for each block of elements of a large tensor. Null without elements.
        QImage cells;
        /// The cells that just changed, unless all did.
        std::vector<QPoint> changed;
    };

    void colorIn(Tile& tile, const RankValue& value) const;
    void paintTile(QPainter& painter, const Tile& tile, const RankValue& value, const Theme& theme) const;
    std::vector<LegendItem> legend(const Theme& theme) const;

    RankValues m_values;
    ProcessId m_focus;
    QString m_subtitle;
    std::vector<Tile> m_tiles;
    QRectF m_footer;
    QSizeF m_size;
    qreal m_captionHeight = 0;
};

} // namespace shardscope
