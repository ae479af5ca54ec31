#pragma once

// What all pictures share, so that they look like one family. Text is always plain, and stays text in SVG and PDF.

#include "ui/scene/theme.h"

#include <QPainterPath>
#include <QRectF>
#include <QString>

#include <span>

class QPainter;

namespace shardscope {

/// The width of one line, from the same cache as `drawLabel`.
qreal textWidth(const QString& text, const QFont& font);

/// One line inside `box`: it elides, and vanishes where too little is left to read. Gives the width that was drawn.
/// Laid-out text is cached, which makes this about four times as fast as `QPainter::drawText`.
qreal drawLabel(QPainter& painter, const QRectF& box, const QString& text, const QFont& font, const QColor& color,
                Qt::Alignment alignment = Qt::AlignLeft | Qt::AlignVCenter, Qt::TextElideMode elide = Qt::ElideRight);

/// Text that wraps at words, from the top of `box`. Gives its height.
qreal drawParagraph(QPainter& painter, const QRectF& box, const QString& text, const QFont& font, const QColor& color);
qreal paragraphHeight(const QString& text, const QFont& font, qreal width);

/// A rounded box whose outline lies inside `box`. An invalid `outline` draws none.
void drawBox(QPainter& painter, const QRectF& box, const QBrush& fill, const QColor& outline = {}, qreal radius = 4,
             qreal outlineWidth = 1);

/// A word on a tint of `color`, such as "S0,R" or "simulated". Gives its bounds.
inline constexpr qreal kChipHeight = 18;
QRectF drawChip(QPainter& painter, QPointF topLeft, const QString& text, const QColor& color, const Theme& theme);
qreal chipWidth(const QString& text);

struct LegendItem {
    QString label;
    QBrush fill;
    /// Invalid for none.
    QColor outline = {};
};

/// Swatches and their labels from the top left of `box`, wrapping at its width. Gives the height used.
inline constexpr qreal kLegendRowHeight = 18;
qreal drawLegend(QPainter& painter, const QRectF& box, std::span<const LegendItem> items, const Theme& theme);
qreal legendHeight(std::span<const LegendItem> items, qreal width);

/// The magnitude colours as a bar between the labels of its two ends, all on one line in `box`.
void drawColorScale(QPainter& painter, const QRectF& box, const QString& low, const QString& high, const Theme& theme);

void drawArrow(QPainter& painter, QPointF from, QPointF to, const QColor& color, qreal width = 1.25);
/// Along a curve, with the head at its end.
void drawArrow(QPainter& painter, const QPainterPath& path, const QColor& color, qreal width = 1.25);
/// A head whose point is at `tip`, coming from the direction of `from`.
void drawArrowHead(QPainter& painter, QPointF from, QPointF tip, const QColor& color, qreal length = 7);

/// What lets a picture be read as a still image: a heading and a dim line below it, `kTitleHeight` tall in all.
inline constexpr qreal kTitleHeight = 44;
void drawTitle(QPainter& painter, const QRectF& box, const QString& title, const QString& subtitle, const Theme& theme);

} // namespace shardscope
