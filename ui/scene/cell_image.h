#pragma once

#include <QImage>
#include <QPaintEngine>
#include <QPainter>

namespace shardscope {

/// Draws an image of one pixel to a cell, with sharp edges. Viewers of SVG and PDF blur a small image as they enlarge
/// it, so those get it enlarged already.
inline void drawCellImage(QPainter& painter, const QRectF& box, const QImage& cells) {
    const bool isVector = painter.paintEngine()->type() != QPaintEngine::Raster;
    painter.drawImage(box, isVector ? cells.scaled((box.size() * 4).toSize()) : cells);
}

} // namespace shardscope
