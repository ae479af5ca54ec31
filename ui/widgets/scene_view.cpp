#include "ui/widgets/scene_view.h"

#include "ui/scene/export.h"
#include "ui/scene/paint.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/hit_tooltip.h"

#include <QApplication>
#include <QMouseEvent>
#include <QPainter>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr double kLargestZoom = 8;
constexpr double kZoomStep = 1.25;
/// This much of the scene always stays in sight, so that it cannot be lost.
constexpr double kKeptInSight = 60;
constexpr QSizeF kLargestMinimap(150, 130);

/// How far to move [low, high] to bring it inside [from, to]. If it is too long, its start wins.
double shiftInto(double low, double high, double from, double to) {
    if (low <= from && high >= to)
        return 0;
    return low < from ? from - low : high > to ? std::max(to - high, from - low) : 0;
}

} // namespace

SceneView::SceneView(Document& document, QWidget* parent) : QWidget(parent), m_document(document) {
    setFocusPolicy(Qt::StrongFocus);
    setAttribute(Qt::WA_OpaquePaintEvent);
    setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Expanding);
    setMinimumSize(80, 60);
    const auto repaintAll = [this] {
        m_minimapOf = {};
        update();
    };
    connect(&document, &Document::themeChanged, this, repaintAll);
    connect(&document, &Document::workspaceChanged, this, repaintAll);
}

void SceneView::setScene(std::shared_ptr<const Scene> scene) {
    m_scene = std::move(scene);
    if (m_fitted)
        fit();
    else
        moveOrigin(m_origin);
}

void SceneView::setMinimapScene(std::shared_ptr<const Scene> scene) {
    m_minimapScene = std::move(scene);
    m_minimapOf = {};
}

void SceneView::setEmptyText(const QString& text) {
    m_emptyText = text;
    update();
}

double SceneView::fittingZoom() const {
    if (!m_scene || m_scene->size().isEmpty())
        return 1;
    return std::clamp(std::min(width() / m_scene->size().width(), height() / m_scene->size().height()), 1e-6, 1.0);
}

void SceneView::fit() {
    m_fitted = true;
    m_zoom = fittingZoom();
    const QSizeF spare = m_scene ? QSizeF(size()) - m_scene->size() * m_zoom : QSizeF(0, 0);
    moveOrigin({spare.width() / 2, spare.height() / 2});
}

void SceneView::moveOrigin(QPointF origin) {
    const QSizeF shown = m_scene ? m_scene->size() * m_zoom : QSizeF(size());
    const auto limited = [](double at, double length, double room) {
        const double kept = std::min({kKeptInSight, std::max(length, 0.0), room});
        return std::round(std::min(std::max(at, kept - length), room - kept));
    };
    m_origin = {limited(origin.x(), shown.width(), width()), limited(origin.y(), shown.height(), height())};
    update();
}

void SceneView::reveal(const QRectF& area) {
    const QRectF shown(fromScene(area.topLeft()), area.size() * m_zoom);
    if (!QRectF(rect()).adjusted(-1, -1, 1, 1).contains(shown)) {
        const QRectF room = QRectF(rect()).adjusted(24, 24, -24, -24);
        m_fitted = false;
        moveOrigin(m_origin + QPointF(shiftInto(shown.left(), shown.right(), room.left(), room.right()),
                                      shiftInto(shown.top(), shown.bottom(), room.top(), room.bottom())));
    }
    // What lies under the minimap is not in sight.
    const QRectF now(fromScene(area.topLeft()), shown.size());
    const QRectF map = minimapBounds();
    if (const qreal overlap = now.right() - map.left() + 16; map.intersects(now) && overlap < now.left())
        moveOrigin(m_origin - QPointF(overlap, 0));
}

void SceneView::centreOn(QPointF point, double zoom) {
    m_fitted = false;
    m_zoom = std::clamp(zoom, 1e-6, kLargestZoom);
    moveOrigin(QRectF(rect()).center() - point * m_zoom);
}

void SceneView::zoomBy(double factor) {
    zoomAbout(QRectF(rect()).center(), factor);
}

void SceneView::zoomAbout(QPointF widgetPoint, double factor) {
    const QPointF anchor = toScene(widgetPoint);
    m_fitted = false;
    m_zoom = std::clamp(m_zoom * factor, std::min(m_zoom, fittingZoom() / 2), kLargestZoom);
    moveOrigin(widgetPoint - anchor * m_zoom);
}

double SceneView::zoom() const {
    return m_zoom;
}

QRectF SceneView::visibleArea() const {
    return {toScene({0, 0}), QSizeF(size()) / m_zoom};
}

QPointF SceneView::toScene(QPointF widgetPoint) const {
    return (widgetPoint - m_origin) / m_zoom;
}

QPointF SceneView::fromScene(QPointF scenePoint) const {
    return scenePoint * m_zoom + m_origin;
}

std::optional<Panel::Picture> SceneView::picture(bool asSeen) const {
    if (!m_scene)
        return std::nullopt;
    const QRectF whole({}, m_scene->size());
    return Panel::Picture{m_scene, asSeen ? whole & visibleArea() : whole};
}

QRectF SceneView::minimapBounds() const {
    if (!m_scene || m_scene->size().isEmpty() || width() < 360 || height() < 220)
        return {};
    const QSizeF whole = m_scene->size();
    const QRectF seen = visibleArea() & QRectF({}, whole);
    const QSizeF shown = whole * m_zoom;
    const bool wouldFit = shown.width() <= width() && shown.height() <= height();
    if (wouldFit || seen.width() * seen.height() > 0.5 * whole.width() * whole.height())
        return {};
    // A long thin scene is stretched across, so that there is something to aim at.
    const QSizeF room = kLargestMinimap.boundedTo(QSizeF(width() / 6.0, height() / 4.0));
    const QSize size = whole.scaled(room, Qt::KeepAspectRatio).expandedTo({28, 28}).toSize();
    return {QPointF(width() - size.width() - 12, height() - size.height() - 12), size};
}

void SceneView::paintMinimap(QPainter& painter) {
    const QRectF bounds = minimapBounds();
    if (bounds.isEmpty())
        return;
    const Theme& theme = m_document.theme();
    const QSizeF whole = m_scene->size();
    if (m_minimapOf != whole || m_minimap.size() != (bounds.size() * devicePixelRatioF()).toSize()) {
        m_minimapOf = whole;
        const double scale = 2 * std::min(bounds.width() / whole.width(), bounds.height() / whole.height());
        const double ratio = devicePixelRatioF();
        m_minimap = QPixmap::fromImage(
            renderScene(m_minimapScene ? *m_minimapScene : *m_scene, {{}, whole}, theme, scale * ratio)
                .scaled((bounds.size() * ratio).toSize(), Qt::IgnoreAspectRatio, Qt::SmoothTransformation));
        m_minimap.setDevicePixelRatio(ratio);
    }
    drawBox(painter, bounds.adjusted(-4, -4, 4, 4), theme.canvas, theme.border, 6);
    painter.drawPixmap(bounds.topLeft(), m_minimap);
    QTransform toMinimap = QTransform::fromTranslate(bounds.left(), bounds.top());
    toMinimap.scale(bounds.width() / whole.width(), bounds.height() / whole.height());
    QColor veil = theme.accent;
    veil.setAlpha(36);
    drawBox(painter, toMinimap.mapRect(visibleArea() & QRectF({}, whole)).adjusted(-1, -1, 1, 1), veil, theme.accent,
            2);
}

void SceneView::paintEvent(QPaintEvent*) {
    const Theme& theme = m_document.theme();
    QPainter painter(this);
    painter.fillRect(rect(), theme.canvas);
    painter.setRenderHints(QPainter::Antialiasing | QPainter::TextAntialiasing);
    if (!m_scene) {
        drawEmptyState(painter, rect(), m_emptyText, theme);
        return;
    }
    painter.save();
    painter.translate(m_origin);
    painter.scale(m_zoom, m_zoom);
    m_scene->paint(painter, visibleArea(), theme);
    painter.restore();
    paintMinimap(painter);
}

void SceneView::resizeEvent(QResizeEvent* event) {
    const QSize grown = event->oldSize().isValid() ? event->size() - event->oldSize() : QSize(0, 0);
    if (m_fitted)
        fit();
    else
        moveOrigin(m_origin + QPointF(grown.width() / 2.0, 0));
}

bool SceneView::event(QEvent* event) {
    if (event->type() == QEvent::ToolTip) {
        const auto* help = static_cast<QHelpEvent*>(event);
        const bool onScene = m_scene && !minimapBounds().contains(help->pos());
        std::optional<Hit> hit = onScene ? m_scene->hitAt(toScene(help->pos())) : std::nullopt;
        if (hit)
            hit->bounds = {fromScene(hit->bounds.topLeft()), hit->bounds.size() * m_zoom};
        showTooltip(*this, *help, hit);
        return true;
    }
    if (event->type() == QEvent::NativeGesture) {
        const auto* gesture = static_cast<QNativeGestureEvent*>(event);
        if (gesture->gestureType() == Qt::ZoomNativeGesture) {
            zoomAbout(gesture->position(), 1 + gesture->value());
            return true;
        }
    }
    return QWidget::event(event);
}

void SceneView::wheelEvent(QWheelEvent* event) {
    const QPointF turned = event->angleDelta();
    const bool fromTouchpad = event->device()->type() == QInputDevice::DeviceType::TouchPad;
    const bool pans = fromTouchpad || turned.y() == 0 || event->modifiers().testFlag(Qt::ShiftModifier);
    if (pans && !event->modifiers().testFlag(Qt::ControlModifier)) {
        m_fitted = false;
        moveOrigin(m_origin + turned / 1.5);
    } else {
        zoomAbout(event->position(), std::pow(kZoomStep, turned.y() / 120));
    }
}

void SceneView::mousePressEvent(QMouseEvent* event) {
    if (event->button() != Qt::LeftButton && event->button() != Qt::MiddleButton) {
        event->ignore();
        return;
    }
    m_dragFrom = event->position();
    m_drag = minimapBounds().contains(m_dragFrom) ? Drag::Minimap : Drag::Pressed;
    if (m_drag == Drag::Minimap)
        mouseMoveEvent(event);
}

void SceneView::mouseMoveEvent(QMouseEvent* event) {
    const QPointF moved = event->position() - m_dragFrom;
    if (m_drag == Drag::Pressed && moved.manhattanLength() >= QApplication::startDragDistance()) {
        m_drag = Drag::Panning;
        setCursor(Qt::ClosedHandCursor);
    }
    if (m_drag == Drag::Panning) {
        m_fitted = false;
        m_dragFrom += moved.toPoint();
        moveOrigin(m_origin + moved.toPoint());
    } else if (const QRectF map = minimapBounds(); m_drag == Drag::Minimap && !map.isEmpty()) {
        const QPointF at = event->position() - map.topLeft();
        centreOn({at.x() / map.width() * m_scene->size().width(), at.y() / map.height() * m_scene->size().height()},
                 m_zoom);
    }
}

void SceneView::mouseReleaseEvent(QMouseEvent* event) {
    unsetCursor();
    if (std::exchange(m_drag, Drag::None) == Drag::Pressed && event->button() == Qt::LeftButton && m_scene)
        Q_EMIT clicked(toScene(event->position()));
}

void SceneView::mouseDoubleClickEvent(QMouseEvent* event) {
    if (event->button() == Qt::LeftButton && m_scene && !minimapBounds().contains(event->position()))
        Q_EMIT doubleClicked(toScene(event->position()));
}

void SceneView::contextMenuEvent(QContextMenuEvent* event) {
    if (m_scene)
        Q_EMIT menuRequested(toScene(event->pos()), event->globalPos());
}

void SceneView::keyPressEvent(QKeyEvent* event) {
    const auto pan = [this](double x, double y) {
        m_fitted = false;
        moveOrigin(m_origin + QPointF(x, y));
    };
    switch (event->key()) {
    case Qt::Key_F:
        return fit();
    case Qt::Key_Plus:
    case Qt::Key_Equal:
        return zoomBy(kZoomStep);
    case Qt::Key_Minus:
        return zoomBy(1 / kZoomStep);
    case Qt::Key_0:
        return zoomBy(1 / m_zoom);
    case Qt::Key_Left:
        return pan(60, 0);
    case Qt::Key_Right:
        return pan(-60, 0);
    case Qt::Key_Up:
        return pan(0, 60);
    case Qt::Key_Down:
        return pan(0, -60);
    case Qt::Key_PageUp:
        return pan(0, height() * 0.8);
    case Qt::Key_PageDown:
        return pan(0, height() * -0.8);
    default:
        QWidget::keyPressEvent(event);
    }
}

} // namespace shardscope
