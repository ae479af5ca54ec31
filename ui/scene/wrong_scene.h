#pragma once

#include "ui/scene/scene.h"

#include <QImage>

namespace shardscope {

/// The first wrong value: what is said of it, beside maps of it, of its reference and of where they differ.
class WrongScene : public Scene {
public:
    /// The workspace must have a divergence.
    WrongScene(WorkspacePtr workspace, qreal width);

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;

private:
    struct Paragraph {
        QString text;
        QFont font;
        bool dim = false;
        QRectF box;
    };

    /// The element that a cell of the maps shows. A cell of a large tensor shows a wrong one if it has any.
    std::int64_t elementAt(int row, int column) const;

    WorkspacePtr m_workspace;
    std::vector<Paragraph> m_paragraphs;
    /// Empty where there is nothing to set side by side.
    std::vector<QRectF> m_maps;
    std::vector<QImage> m_images;
    std::int64_t m_rows = 0;
    std::int64_t m_columns = 0;
    QSize m_cells;
    double m_least = 0;
    double m_greatest = 0;
    QSizeF m_size;
};

} // namespace shardscope
