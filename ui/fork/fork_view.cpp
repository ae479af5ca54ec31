#include "ui/fork/fork_view.h"

#include "ui/widgets/controls.h"
#include "ui/widgets/hit_tooltip.h"

#include <QMouseEvent>
#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {

ForkView::ForkView(Document& document) : m_document(document) {
    setAccessibleName("Timelines of the two runs");
    setFocusPolicy(Qt::StrongFocus);
}

void ForkView::setRuns(std::shared_ptr<const ComparedRuns> runs, const QString& emptyText) {
    m_runs = std::move(runs);
    m_emptyText = emptyText;
    m_window = {0, m_runs ? static_cast<double>(m_runs->end()) : 1};
    update();
}

std::shared_ptr<const ForkScene> ForkView::scene() const {
    // The selection points into the open recording, which a hidden panel may not have caught up with.
    if (!m_runs || &m_runs->summaries[1]->recording() != m_document.recording())
        return nullptr;
    return std::make_shared<const ForkScene>(m_document.state(), m_runs, size(), m_window);
}

void ForkView::showTime(double from, double length) {
    const auto whole = static_cast<double>(m_runs->end());
    length = std::clamp(length, std::min(whole, 100.0), whole);
    m_window = {std::clamp(from, 0.0, whole - length), length};
    update();
}

void ForkView::zoomAbout(double time, double factor) {
    showTime(time - (time - m_window.from) / factor, m_window.length / factor);
}

bool ForkView::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip)
        return QWidget::event(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    const auto shown = scene();
    showTooltip(*this, *help, shown ? shown->hitAt(help->pos()) : std::nullopt);
    return true;
}

void ForkView::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(this);
    painter.fillRect(rect(), m_document.theme().canvas);
    if (const auto shown = scene())
        shown->paint(painter, rect(), m_document.theme());
    else
        drawEmptyState(painter, rect(), m_emptyText, m_document.theme());
}

void ForkView::wheelEvent(QWheelEvent* event) {
    if (const auto shown = scene())
        zoomAbout(shown->frame().grid().timeAt(event->position().x() - shown->frame().body.left()),
                  std::pow(1.25, event->angleDelta().y() / 120.0));
}

void ForkView::mousePressEvent(QMouseEvent* event) {
    m_pressedAt = event->position();
    m_pressedFrom = m_window.from;
    m_dragged = false;
}

void ForkView::mouseMoveEvent(QMouseEvent* event) {
    const double moved = event->position().x() - m_pressedAt.x();
    m_dragged = m_dragged || std::abs(moved) > 4;
    if (const auto shown = scene(); shown && m_dragged)
        showTime(m_pressedFrom - moved * shown->frame().grid().nanosPerPixel, m_window.length);
}

void ForkView::mouseReleaseEvent(QMouseEvent* event) {
    const auto shown = scene();
    const QPointF point = event->position();
    if (!shown || m_dragged || event->button() != Qt::LeftButton)
        return;
    if (shown->differenceBounds().contains(point))
        return m_document.jumpTo(locate(*m_document.workspace(), m_runs->comparison->firstDifference->place));
    const std::optional<Hit> hit = shown->hitAt(point);
    const bool onAxis = point.x() >= shown->frame().body.left() && point.y() >= shown->axisTop();
    m_document.jumpTo({hit ? hit->selection : m_document.selection(),
                       onAxis ? std::optional(shown->frame().momentAt(point.x())) : std::nullopt});
}

void ForkView::keyPressEvent(QKeyEvent* event) {
    const int key = m_runs ? event->key() : 0;
    const auto cursor = static_cast<double>(m_document.cursor());
    if (key == Qt::Key_F)
        showTime(0, HUGE_VAL);
    else if (key == Qt::Key_Plus || key == Qt::Key_Equal || key == Qt::Key_Minus)
        zoomAbout(std::clamp(cursor, m_window.from, m_window.to()), key == Qt::Key_Minus ? 0.5 : 2);
    else if (key == Qt::Key_Left || key == Qt::Key_Right)
        showTime(m_window.from + m_window.length / (key == Qt::Key_Left ? -5 : 5), m_window.length);
    else
        QWidget::keyPressEvent(event);
}

} // namespace shardscope
