#include "ui/widgets/text_block.h"

#include "ui/scene/scene.h"

#include <QScrollBar>
#include <QWheelEvent>

#include <cmath>

namespace shardscope {

TextBlock::TextBlock(QWidget* parent) : QTextBrowser(parent) {
    setOpenLinks(false);
    setAcceptDrops(false);
    setFrameShape(QFrame::NoFrame);
    setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    setWordWrapMode(QTextOption::WrapAtWordBoundaryOrAnywhere);
    setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    viewport()->setAutoFillBackground(false);
    document()->setDocumentMargin(0);
    setFixedHeight(0);
    // Qt scrolls to the text cursor when it first shows the block, which may not have its height yet.
    connect(verticalScrollBar(), &QScrollBar::valueChanged, this, [this] { verticalScrollBar()->setValue(0); });
}

void TextBlock::setContent(const QString& html) {
    if (std::exchange(m_html, html) == html)
        return;
    document()->setHtml(html);
    fitHeight();
}

void TextBlock::fitHeight() {
    setFixedHeight(document()->isEmpty() ? 0 : static_cast<int>(std::ceil(document()->size().height())));
}

void TextBlock::resizeEvent(QResizeEvent* event) {
    if (event->size().width() == event->oldSize().width())
        return;
    QTextBrowser::resizeEvent(event);
    fitHeight();
}

void TextBlock::wheelEvent(QWheelEvent* event) {
    event->ignore();
}

bool TextBlock::event(QEvent* event) {
    // Nothing is typed here, so the window's keys keep working. Only Copy is ours.
    if (event->type() == QEvent::ShortcutOverride && !static_cast<QKeyEvent*>(event)->matches(QKeySequence::Copy))
        return false;
    return QTextBrowser::event(event);
}

QString TextBlock::escaped(std::string_view text) {
    return qt(text).toHtmlEscaped().replace('\n', "<br>");
}

QString TextBlock::styled(std::string_view text, const QColor& color, const QString& style) {
    return "<span style='color:" + color.name() + ";" + style + "'>" + escaped(text) + "</span>";
}

QScrollArea* scrollingColumn(const QString& accessibleName) {
    auto* area = new QScrollArea;
    area->setAccessibleName(accessibleName);
    area->setWidgetResizable(true);
    area->setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOn);
    area->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    QScrollBar* bar = area->verticalScrollBar();
    bar->setEnabled(false);
    QObject::connect(bar, &QScrollBar::rangeChanged, bar, [bar](int from, int to) { bar->setEnabled(to > from); });
    return area;
}

} // namespace shardscope
