#include "ui/widgets/controls.h"

#include <QAction>
#include <QApplication>
#include <QIconEngine>
#include <QLabel>
#include <QMenu>
#include <QPainter>
#include <QPixmapCache>
#include <QSvgRenderer>
#include <QToolButton>

// The resources are in a static library, so something must name them for the linker to keep them.
static void keepIcons() {
    Q_INIT_RESOURCE(icons);
}

namespace shardscope {
namespace {

class TintedIcon : public QIconEngine {
public:
    TintedIcon(QString name, const QColor& color) : m_name(std::move(name)), m_color(color) {}

    QIconEngine* clone() const override { return new TintedIcon(m_name, m_color); }

    void paint(QPainter* painter, const QRect& rect, QIcon::Mode mode, QIcon::State state) override {
        const int side = std::min(rect.width(), rect.height());
        QRect square(0, 0, side, side);
        square.moveCenter(rect.center());
        painter->drawPixmap(square, pixmap(square.size() * painter->device()->devicePixelRatioF(), mode, state));
    }

    QPixmap pixmap(const QSize& size, QIcon::Mode mode, QIcon::State state) override {
        const QColor color = colorFor(mode, state);
        const QString key = QString("icon %1 %2 %3").arg(m_name).arg(size.width()).arg(color.rgba());
        QPixmap pixmap;
        if (size.isEmpty() || QPixmapCache::find(key, &pixmap))
            return pixmap;
        pixmap = QPixmap(size);
        pixmap.fill(Qt::transparent);
        QPainter painter(&pixmap);
        QSvgRenderer(":/icons/" + m_name + ".svg").render(&painter);
        painter.setCompositionMode(QPainter::CompositionMode_SourceIn);
        painter.fillRect(pixmap.rect(), color);
        painter.end();
        QPixmapCache::insert(key, pixmap);
        return pixmap;
    }

private:
    QColor colorFor(QIcon::Mode mode, QIcon::State state) const {
        const QPalette palette = QApplication::palette();
        if (mode == QIcon::Disabled)
            return palette.color(QPalette::Disabled, QPalette::WindowText);
        if (m_color.isValid())
            return m_color;
        if (state == QIcon::On)
            return palette.color(QPalette::Link);
        return palette.color(mode == QIcon::Normal ? QPalette::PlaceholderText : QPalette::WindowText);
    }

    QString m_name;
    QColor m_color;
};

} // namespace

QIcon themedIcon(const QString& name, const QColor& color) {
    keepIcons();
    return QIcon(new TintedIcon(name, color));
}

QIcon applicationIcon() {
    keepIcons();
    return QIcon(":/icons/shardscope.svg");
}

QAction* addNamedAction(QWidget* owner, const QString& text, const QString& icon, const QKeySequence& shortcut) {
    auto* action = new QAction(text, owner);
    if (!icon.isEmpty())
        action->setIcon(themedIcon(icon));
    if (!shortcut.isEmpty()) {
        action->setShortcut(shortcut);
        action->setToolTip(QString("%1 (%2)").arg(action->iconText(), shortcut.toString(QKeySequence::NativeText)));
    }
    owner->addAction(action);
    return action;
}

QToolButton* buttonFor(QAction* action, Qt::ToolButtonStyle style) {
    auto* button = new QToolButton;
    button->setDefaultAction(action);
    button->setToolButtonStyle(style);
    button->setIconSize({16, 16});
    button->setAccessibleName(action->iconText());
    button->setFocusPolicy(Qt::TabFocus);
    if (action->menu() != nullptr)
        button->setPopupMode(QToolButton::InstantPopup);
    return button;
}

QString plainTooltip(const QString& text) {
    constexpr qsizetype kLongestUnwrapped = 90;
    bool wraps = false;
    for (const QString& line : text.split('\n'))
        wraps = wraps || line.size() > kLongestUnwrapped;
    return text.isEmpty()
               ? text
               : QString("<p style='white-space:%1'>%2</p>").arg(wraps ? "pre-wrap" : "pre", text.toHtmlEscaped());
}

QLabel* plainLabel(const QString& text, Tone tone) {
    auto* label = new QLabel;
    label->setTextFormat(Qt::PlainText);
    label->setText(text);
    if (tone != Tone::Normal)
        label->setProperty("tone", tone == Tone::Dim ? "dim" : "heading");
    return label;
}

void drawEmptyState(QPainter& painter, const QRectF& area, const QString& text, const Theme& theme) {
    const qreal margin = std::max(16.0, (area.width() - 420) / 2);
    painter.setFont(Theme::font(12));
    painter.setPen(theme.dimText);
    painter.drawText(area.adjusted(margin, 0, -margin, 0), Qt::AlignCenter | Qt::TextWordWrap, text);
}

} // namespace shardscope
