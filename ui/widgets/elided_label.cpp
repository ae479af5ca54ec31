#include "ui/widgets/elided_label.h"

#include "ui/scene/paint.h"
#include "ui/widgets/controls.h"

#include <QHelpEvent>
#include <QPainter>
#include <QToolTip>

#include <cmath>

namespace shardscope {

ElidedLabel::ElidedLabel(const Document& document, QFont::Weight weight, QWidget* parent)
    : QWidget(parent), m_document(document), m_font(Theme::font(12, weight)) {}

void ElidedLabel::setText(const QString& text, const QString& caption) {
    if (text == m_text && caption == m_caption)
        return;
    m_text = text;
    m_caption = caption;
    setAccessibleName((caption + ' ' + text).trimmed());
    update();
}

qreal ElidedLabel::captionWidth() const {
    return m_caption.isEmpty() ? 0 : std::ceil(textWidth(m_caption, Theme::font())) + 6;
}

void ElidedLabel::fitText() {
    m_wantedWidth = static_cast<int>(captionWidth() + textWidth(m_text, m_font)) + 1;
    updateGeometry();
}

bool ElidedLabel::event(QEvent* event) {
    if (event->type() == QEvent::ToolTip && toolTip().isEmpty() && captionWidth() + textWidth(m_text, m_font) > width())
        QToolTip::showText(static_cast<QHelpEvent*>(event)->globalPos(), plainTooltip(accessibleName()), this);
    return QWidget::event(event);
}

void ElidedLabel::paintEvent(QPaintEvent*) {
    const Theme& theme = m_document.theme();
    QPainter painter(this);
    QRectF box = rect();
    // The value matters more than its caption.
    if (captionWidth() + textWidth(m_text, m_font) <= width()) {
        drawLabel(painter, box, m_caption, Theme::font(), theme.dimText);
        box.setLeft(captionWidth());
    }
    drawLabel(painter, box, m_text, m_font, theme.text);
}

} // namespace shardscope
