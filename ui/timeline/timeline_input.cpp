// What the mouse and the keys do in the timeline.

#include "ui/timeline/timeline_view.h"
#include "ui/widgets/hit_tooltip.h"
#include "ui/widgets/menu_text.h"

#include <QApplication>
#include <QMenu>
#include <QMouseEvent>
#include <QScrollBar>

#include <cmath>

namespace shardscope {
namespace {

constexpr double kZoomStep = 1.35;
constexpr int kChevronWidth = 19;

/// The ruler, and a few pixels on either side of the cursor's line.
bool holdsCursor(const TimelineFrame& frame, QPointF point) {
    if (point.y() < frame.body.top())
        return point.x() >= frame.body.left() - 8;
    return point.y() < frame.legend.top() && std::abs(point.x() - frame.xOf(frame.state.cursor)) <= 3;
}

} // namespace

bool TimelineView::event(QEvent* event) {
    if (event->type() == QEvent::ToolTip) {
        const auto* help = static_cast<QHelpEvent*>(event);
        const std::optional<TimelineScene> shown = scene();
        showTooltip(*this, *help, shown ? shown->hitAt(help->pos()) : std::nullopt);
        return true;
    }
    // Esc drops the area before the window takes it to mean the selection.
    if (event->type() == QEvent::ShortcutOverride && m_area &&
        static_cast<QKeyEvent*>(event)->key() == Qt::Key_Escape) {
        event->accept();
        return true;
    }
    if (event->type() == QEvent::NativeGesture && m_summary) {
        const auto* gesture = static_cast<QNativeGestureEvent*>(event);
        if (gesture->gestureType() == Qt::ZoomNativeGesture) {
            zoomAbout(gesture->position().x(), 1 + gesture->value());
            return true;
        }
    }
    return QWidget::event(event);
}

void TimelineView::wheelEvent(QWheelEvent* event) {
    if (!m_summary)
        return;
    const QPointF turned = event->angleDelta();
    const bool fromTouchpad = event->device()->type() == QInputDevice::DeviceType::TouchPad;
    const bool overNames = event->position().x() < frame().body.left();
    const bool pans = fromTouchpad || overNames || turned.y() == 0 || event->modifiers().testFlag(Qt::ShiftModifier);
    if (!pans || event->modifiers().testFlag(Qt::ControlModifier))
        return zoomAbout(event->position().x(), std::pow(kZoomStep, turned.y() / 120));
    if (turned.x() != 0)
        panBy(-turned.x() / 1.5);
    m_scrollBar->setValue(m_scrollBar->value() - qRound(turned.y() / 2));
}

void TimelineView::mousePressEvent(QMouseEvent* event) {
    if (!m_summary || (event->button() != Qt::LeftButton && event->button() != Qt::MiddleButton))
        return event->ignore();
    // The page in sight becomes the user's own, so that it cannot turn under the pointer.
    showTime(shownWindow());
    m_dragFrom = event->position();
    m_drag = event->button() == Qt::MiddleButton ? Drag::Panning : Drag::Pressed;
}

void TimelineView::mouseMoveEvent(QMouseEvent* event) {
    const std::optional<TimelineScene> shown = scene();
    if (!shown)
        return;
    const TimelineFrame& now = shown->frame();
    const QPointF at = event->position();
    if (m_drag == Drag::Pressed) {
        const bool held = holdsCursor(now, m_dragFrom);
        if ((at - m_dragFrom).manhattanLength() < (held ? 2 : QApplication::startDragDistance() / 2))
            return;
        m_drag = event->modifiers().testFlag(Qt::ShiftModifier) ? Drag::Area : held ? Drag::Cursor : Drag::Panning;
    }
    switch (m_drag) {
    case Drag::Panning:
        setCursor(Qt::ClosedHandCursor);
        panBy(m_dragFrom.x() - at.x());
        m_scrollBar->setValue(m_scrollBar->value() + qRound(m_dragFrom.y()) - qRound(at.y()));
        m_dragFrom = at;
        break;
    case Drag::Cursor:
        m_document.setCursor(now.momentAt(std::clamp<double>(at.x(), now.body.left(), now.body.right() + 1)));
        showTime(now.window);
        break;
    case Drag::Area: {
        QRectF box = QRectF(m_dragFrom, at).normalized();
        if (m_dragFrom.y() < now.body.top()) // from the ruler: every row in sight
            box = {box.left(), 0, box.width(), static_cast<qreal>(height())};
        m_area = std::make_shared<const TimelineArea>(shown->areaIn(box));
        update();
        break;
    }
    case Drag::None:
    case Drag::Pressed:
        setCursor(holdsCursor(now, at) ? Qt::SplitHCursor : Qt::ArrowCursor);
    }
}

void TimelineView::mouseReleaseEvent(QMouseEvent* event) {
    unsetCursor();
    const Drag drag = std::exchange(m_drag, Drag::None);
    if (drag == Drag::Pressed)
        click(event->position());
    else if (drag == Drag::Area && m_area)
        setArea(m_area->to > m_area->from && !m_area->tracks.empty() ? std::optional(*m_area) : std::nullopt);
}

void TimelineView::click(QPointF point) {
    const std::optional<TimelineScene> shown = scene();
    if (!shown)
        return;
    const TimelineFrame& now = shown->frame();
    const std::optional<Hit> hit = shown->hitAt(point);
    if (point.y() < now.body.top()) {
        if (hit && hit->selection.finding && hit->selection == Selection{.finding = hit->selection.finding}) {
            Located target = locate(*now.state.workspace, now.state.workspace->findings[*hit->selection.finding].place);
            target.selection.finding = hit->selection.finding;
            m_document.jumpTo(target);
        } else if (holdsCursor(now, point)) {
            m_document.setCursor(now.momentAt(point.x()));
            showTime(now.window);
        }
        return;
    }
    if (const TimelineGroup* group = now.groupAt(point.y()); group != nullptr && point.x() < kChevronWidth)
        return toggleFold(group->process);
    const bool again = hit && point.x() < now.body.left() && hit->selection == m_document.selection();
    m_document.select(hit && !again ? hit->selection : Selection());
}

void TimelineView::mouseDoubleClickEvent(QMouseEvent* event) {
    const std::optional<TimelineScene> shown = scene();
    if (!shown || event->button() != Qt::LeftButton)
        return;
    const TimelineFrame& now = shown->frame();
    const QPointF point = event->position();
    const std::optional<Hit> hit = shown->hitAt(point);
    if (point.y() < now.body.top()) {
        if (const Phase* step = phaseAt(m_summary->steps(), now.momentAt(point.x()));
            step && point.x() >= now.body.left())
            showTime({static_cast<double>(step->start), static_cast<double>(step->end - step->start)});
    } else if (point.x() >= now.body.left()) {
        m_document.jumpTo({hit ? hit->selection : m_document.selection(),
                           hit && hit->selection.span ? hit->selection.span->end : now.momentAt(point.x())});
    } else if (const TimelineGroup* group = now.groupAt(point.y())) {
        toggleFold(group->process);
    } else if (const TimelineRow* band = now.rowAt(point.y())) {
        const ProcessId process = band->process;
        m_arrangement.detail = TimelineDetail::Strips;
        arrange(m_arrangement);
        m_scrollBar->setValue(m_layout->groupOf(process)->top - now.body.height() / 2);
    }
}

void TimelineView::contextMenuEvent(QContextMenuEvent* event) {
    const std::optional<TimelineScene> shown = scene();
    if (!shown)
        return;
    const std::optional<Hit> hit = shown->hitAt(event->pos());
    auto* menu = new QMenu(this);
    menu->setAttribute(Qt::WA_DeleteOnClose);
    // Its entries name rows of this recording.
    connect(&m_document, &Document::workspaceChanged, menu, &QWidget::close);
    menu->addAction("Move the Cursor Here", this,
                    [this, moment = shown->frame().momentAt(event->pos().x())] { m_document.setCursor(moment); });
    if (hit && hit->selection.span && event->pos().y() >= shown->frame().body.top())
        menu->addAction("Zoom to This Span", this, [this, selection = hit->selection] {
            setArea(std::nullopt);
            m_document.select(selection);
            zoomToSelection();
        });
    if (const TimelineRow* row = shown->frame().rowAt(event->pos().y())) {
        const ProcessId process = row->process;
        const QString name = menuText(qt(m_summary->recording().processes[process].name));
        menu->addAction((m_arrangement.pinned.contains(process) ? "Unpin " : "Pin ") + name, this,
                        [this, process] { togglePin(process); });
        if (const TimelineGroup* group = m_layout->groupOf(process))
            menu->addAction((group->unfolded ? "Fold " : "Unfold ") + name, this,
                            [this, process] { toggleFold(process); });
    }
    menu->addAction("Show All of the Time", this, &TimelineView::fit);
    menu->popup(event->globalPos());
}

void TimelineView::selectNeighbour(Direction direction) {
    const Recording& recording = m_summary->recording();
    const Span from = *m_document.selection().span;
    std::optional<Span> next;
    if (direction == Direction::Backwards) {
        next = latestSpan(recording, from.lane, from.depth, from.start);
        if (next == from) // an instant
            next = latestSpan(recording, from.lane, from.depth, from.start - 1);
    } else {
        forEachSpan(recording, from.lane, from.depth, from.end, kNever, [&](const Span& span) {
            if (span.row > from.row || span.start > from.start)
                next = span;
            return !next;
        });
    }
    if (next) {
        m_document.select(selectionOf(recording, *next));
        reveal(*next);
    }
}

void TimelineView::keyPressEvent(QKeyEvent* event) {
    if (!m_summary || (event->modifiers() & (Qt::ControlModifier | Qt::AltModifier)))
        return QWidget::keyPressEvent(event);
    const bool back = event->key() == Qt::Key_A || event->key() == Qt::Key_Left;
    switch (event->key()) {
    case Qt::Key_W:
    case Qt::Key_Plus:
    case Qt::Key_Equal:
        return zoomBy(kZoomStep);
    case Qt::Key_S:
    case Qt::Key_Minus:
        return zoomBy(1 / kZoomStep);
    case Qt::Key_Left:
    case Qt::Key_Right:
        if (m_document.selection().span)
            return selectNeighbour(back ? Direction::Backwards : Direction::Forwards);
        [[fallthrough]];
    case Qt::Key_A:
    case Qt::Key_D:
        return panBy(width() * (back ? -0.1 : 0.1));
    case Qt::Key_Up:
        return m_scrollBar->triggerAction(QScrollBar::SliderSingleStepSub);
    case Qt::Key_Down:
        return m_scrollBar->triggerAction(QScrollBar::SliderSingleStepAdd);
    case Qt::Key_PageUp:
        return m_scrollBar->triggerAction(QScrollBar::SliderPageStepSub);
    case Qt::Key_PageDown:
        return m_scrollBar->triggerAction(QScrollBar::SliderPageStepAdd);
    case Qt::Key_Escape:
        return setArea(std::nullopt);
    default:
        QWidget::keyPressEvent(event);
    }
}

} // namespace shardscope
