#include "ui/scene/paint.h"

#include <QCoreApplication>
#include <QFontMetricsF>
#include <QHash>
#include <QPaintEngine>
#include <QPainter>
#include <QStaticText>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

struct LabelKey {
    QString text;
    /// The theme's fonts differ only in what `styleOf` packs.
    int style = 0;
    /// The room that it was elided to, or -1 for the whole text.
    int room = -1;
    Qt::TextElideMode elide = Qt::ElideNone;

    bool operator==(const LabelKey&) const = default;
};

size_t qHash(const LabelKey& key, size_t seed) {
    return qHashMulti(seed, key.text, key.style, key.room);
}

struct Label {
    QStaticText text;
    qreal width = 0;
    qreal height = 0;
    qreal ascent = 0;
};

int styleOf(const QFont& font) {
    const int size = font.pixelSize() > 0 ? font.pixelSize() : 512 + font.pointSize();
    return ((size * 1024 + font.weight()) * 16 + font.styleHint()) * 2 + (font.italic() ? 1 : 0);
}

QHash<LabelKey, Label>& labels() {
    thread_local QHash<LabelKey, Label> cache;
    // Fonts must not outlive the application.
    [[maybe_unused]] static const bool registered = (qAddPostRoutine([] { labels().clear(); }), true);
    return cache;
}

/// Control characters have no glyph, and XML cannot hold them.
QString printable(QString text, bool keepLines = false) {
    for (QChar& letter : text)
        if ((letter.unicode() < 0x20 && !(keepLines && letter == '\n')) || letter.unicode() >= 0xFFFE)
            letter = letter.isSpace() ? QChar(' ') : QChar(QChar::ReplacementCharacter);
    return text;
}

/// Valid until the next call.
const Label& labelOf(const QString& text, const QFont& font, int room = -1, Qt::TextElideMode elide = Qt::ElideNone) {
    constexpr qsizetype kMostLabels = 30'000;
    constexpr qsizetype kFewestLetters = 3; // the ellipsis is one
    auto& cache = labels();
    const LabelKey key{text, styleOf(font), room, elide};
    if (const auto found = cache.constFind(key); found != cache.constEnd())
        return *found;
    if (cache.size() >= kMostLabels)
        cache.clear();
    const QFontMetricsF metrics(font);
    QString shown = printable(text);
    if (room >= 0) {
        shown = metrics.elidedText(shown, elide, room);
        if (shown.size() < kFewestLetters)
            shown.clear();
    }
    Label label{QStaticText(shown), metrics.horizontalAdvance(shown), metrics.height(), metrics.ascent()};
    label.text.setTextFormat(Qt::PlainText);
    return *cache.insert(key, label);
}

constexpr int kWrap = Qt::TextWordWrap | Qt::AlignLeft | Qt::AlignTop;
constexpr qreal kSwatch = 10;

/// Calls `place` with each item's corner, and gives the height of all rows.
template <typename Place>
qreal flowLegend(std::span<const LegendItem> items, qreal width, const Place& place) {
    const QFont font = Theme::font(11);
    QPointF at;
    for (const LegendItem& item : items) {
        const qreal needed = kSwatch + 5 + textWidth(item.label, font);
        if (at.x() > 0 && at.x() + needed > width)
            at = {0, at.y() + kLegendRowHeight};
        place(item, at);
        at.rx() += std::ceil(needed) + 14;
    }
    return items.empty() ? 0 : at.y() + kLegendRowHeight;
}

qreal headLength(qreal lineWidth) {
    return 4.5 + 2 * lineWidth;
}

} // namespace

qreal textWidth(const QString& text, const QFont& font) {
    return labelOf(text, font).width;
}

qreal drawLabel(QPainter& painter, const QRectF& box, const QString& text, const QFont& font, const QColor& color,
                Qt::Alignment alignment, Qt::TextElideMode elide) {
    if (text.isEmpty() || box.width() < 4)
        return 0;
    const Label* label = &labelOf(text, font);
    if (label->width > box.width() + 0.5) {
        if (elide == Qt::ElideNone || box.width() < 16)
            return 0;
        // Widths go in steps, so that zooming does not fill the cache.
        label = &labelOf(text, font, static_cast<int>(box.width()) / 4 * 4, elide);
    }
    if (label->width <= 0)
        return 0;
    QPointF at(box.left(), box.center().y() - label->height / 2);
    if (alignment & Qt::AlignRight)
        at.setX(box.right() - label->width);
    else if (alignment & Qt::AlignHCenter)
        at.setX(box.center().x() - label->width / 2);
    if (alignment & Qt::AlignTop)
        at.setY(box.top());
    else if (alignment & Qt::AlignBottom)
        at.setY(box.bottom() - label->height);

    painter.setFont(font);
    painter.setPen(color);
    if (painter.paintEngine()->type() == QPaintEngine::Raster)
        painter.drawStaticText(at, label->text);
    else
        painter.drawText(at + QPointF(0, label->ascent), label->text.text());
    return label->width;
}

qreal drawParagraph(QPainter& painter, const QRectF& box, const QString& text, const QFont& font, const QColor& color) {
    painter.setFont(font);
    painter.setPen(color);
    QRectF used;
    painter.drawText(box, kWrap, printable(text, true), &used);
    return std::ceil(used.height());
}

qreal paragraphHeight(const QString& text, const QFont& font, qreal width) {
    return std::ceil(QFontMetricsF(font).boundingRect(QRectF(0, 0, width, 1e6), kWrap, printable(text, true)).height());
}

void drawBox(QPainter& painter, const QRectF& box, const QBrush& fill, const QColor& outline, qreal radius,
             qreal outlineWidth) {
    const qreal inset = outline.isValid() ? outlineWidth / 2 : 0;
    const bool wasSmooth = painter.testRenderHint(QPainter::Antialiasing);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(outline.isValid() ? QPen(outline, outlineWidth) : QPen(Qt::NoPen));
    painter.setBrush(fill);
    painter.drawRoundedRect(box.adjusted(inset, inset, -inset, -inset), radius, radius);
    painter.setRenderHint(QPainter::Antialiasing, wasSmooth);
}

qreal chipWidth(const QString& text) {
    return std::ceil(textWidth(text, Theme::font(11, QFont::Medium))) + 12;
}

QRectF drawChip(QPainter& painter, QPointF topLeft, const QString& text, const QColor& color, const Theme& theme) {
    const QRectF bounds(topLeft, QSizeF(chipWidth(text), kChipHeight));
    drawBox(painter, bounds, theme.tint(color, 0.2));
    drawLabel(painter, bounds, text, Theme::font(11, QFont::Medium), theme.text, Qt::AlignCenter);
    return bounds;
}

qreal drawLegend(QPainter& painter, const QRectF& box, std::span<const LegendItem> items, const Theme& theme) {
    const QFont font = Theme::font(11);
    return flowLegend(items, box.width(), [&](const LegendItem& item, QPointF offset) {
        const QPointF at = box.topLeft() + offset;
        drawBox(painter, {at.x(), at.y() + (kLegendRowHeight - kSwatch) / 2, kSwatch, kSwatch}, item.fill, item.outline,
                2);
        const qreal left = at.x() + kSwatch + 5;
        drawLabel(painter, {left, at.y(), box.right() - left, kLegendRowHeight}, item.label, font, theme.dimText);
    });
}

qreal legendHeight(std::span<const LegendItem> items, qreal width) {
    return flowLegend(items, width, [](const LegendItem&, QPointF) {});
}

void drawColorScale(QPainter& painter, const QRectF& box, const QString& low, const QString& high, const Theme& theme) {
    const QFont font = Theme::font(11);
    const qreal left = box.left() + drawLabel(painter, box, low, font, theme.dimText) + 6;
    const qreal right = box.right() - drawLabel(painter, box, high, font, theme.dimText, Qt::AlignRight) - 6;
    if (right <= left)
        return;
    QLinearGradient gradient(left, 0, right, 0);
    for (int stop = 0; stop <= 8; ++stop)
        gradient.setColorAt(stop / 8.0, Theme::magnitudeColor(stop / 8.0));
    drawBox(painter, {left, box.center().y() - 4, right - left, 8}, gradient, {}, 2);
}

void drawArrowHead(QPainter& painter, QPointF from, QPointF tip, const QColor& color, qreal length) {
    const qreal distance = QLineF(from, tip).length();
    if (distance <= 0)
        return;
    const QPointF along = (tip - from) * (length / distance);
    const QPointF across(-along.y() * 0.42, along.x() * 0.42);
    const QPointF corners[] = {tip, tip - along + across, tip - along - across};
    painter.setPen(Qt::NoPen);
    painter.setBrush(color);
    painter.drawConvexPolygon(corners, 3);
}

void drawArrow(QPainter& painter, QPointF from, QPointF to, const QColor& color, qreal width) {
    QLineF line(from, to);
    const qreal head = std::min(headLength(width), line.length());
    if (line.length() > head) {
        line.setLength(line.length() - head * 0.8);
        painter.setPen(QPen(color, width, Qt::SolidLine, Qt::FlatCap));
        painter.drawLine(line);
    }
    drawArrowHead(painter, from, to, color, head);
}

void drawArrow(QPainter& painter, const QPainterPath& path, const QColor& color, qreal width) {
    const qreal length = path.length();
    if (length <= 0)
        return;
    const qreal head = std::min(headLength(width), length);
    const QPointF tip = path.currentPosition();
    const QPointF neck = path.pointAtPercent(path.percentAtLength(length - head));
    // The line stops inside the head, so that a thick one does not blunt the point.
    QPainterPath line = path;
    const QPointF stop = neck + (tip - neck) * 0.3;
    line.setElementPositionAt(line.elementCount() - 1, stop.x(), stop.y());
    painter.strokePath(line, QPen(color, width, Qt::SolidLine, Qt::FlatCap, Qt::RoundJoin));
    drawArrowHead(painter, neck, tip, color, head);
}

void drawTitle(QPainter& painter, const QRectF& box, const QString& title, const QString& subtitle,
               const Theme& theme) {
    drawLabel(painter, {box.left(), box.top(), box.width(), 22}, title, Theme::font(15, QFont::DemiBold), theme.text);
    drawLabel(painter, {box.left(), box.top() + 22, box.width(), 16}, subtitle, Theme::font(11), theme.dimText);
}

} // namespace shardscope
