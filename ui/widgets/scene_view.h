#pragma once

#include "ui/widgets/panel.h"

#include <QPixmap>

namespace shardscope {

/// Shows a scene: zoom about the pointer, drag to pan, F to fit, tooltips from `Scene::hitAt`, and a minimap when
/// most of the scene is out of sight.
class SceneView : public QWidget {
    Q_OBJECT

public:
    explicit SceneView(Document& document, QWidget* parent = nullptr);

    /// Keeps the zoom and position, unless the user has not moved them since `fit`. Call `update` after changing a
    /// scene in place.
    void setScene(std::shared_ptr<const Scene> scene);
    /// The minimap is painted once for a scene's size. A scene that changes with the cursor gives it one that does not.
    void setMinimapScene(std::shared_ptr<const Scene> scene);
    /// What to say while there is no scene: "Select a tensor to see its shards".
    void setEmptyText(const QString& text);
    /// Shows all of the scene, at 100% at most, and does so again on each resize until the user zooms or pans.
    void fit();
    /// Pans as little as brings this part of the scene into sight.
    void reveal(const QRectF& area);
    /// Puts this point of the scene in the middle, at this zoom.
    void centreOn(QPointF point, double zoom);
    /// Zooms about the middle.
    void zoomBy(double factor);

    double zoom() const;
    QRectF visibleArea() const;
    QPointF toScene(QPointF widgetPoint) const;
    QPointF fromScene(QPointF scenePoint) const;
    std::optional<Panel::Picture> picture(bool asSeen) const;

signals:
    /// In the scene's coordinates.
    void clicked(QPointF point);
    void doubleClicked(QPointF point);
    void menuRequested(QPointF point, QPoint globalPosition);

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseReleaseEvent(QMouseEvent* event) override;
    void mouseDoubleClickEvent(QMouseEvent* event) override;
    void contextMenuEvent(QContextMenuEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    enum class Drag : std::uint8_t { None, Pressed, Panning, Minimap };

    double fittingZoom() const;
    void zoomAbout(QPointF widgetPoint, double factor);
    void moveOrigin(QPointF origin);
    /// Empty while no minimap is shown.
    QRectF minimapBounds() const;
    void paintMinimap(QPainter& painter);

    Document& m_document;
    std::shared_ptr<const Scene> m_scene;
    QString m_emptyText;
    double m_zoom = 1;
    /// Where the scene's corner is in the widget.
    QPointF m_origin;
    bool m_fitted = true;
    Drag m_drag = Drag::None;
    QPointF m_dragFrom;
    std::shared_ptr<const Scene> m_minimapScene;
    QPixmap m_minimap;
    QSizeF m_minimapOf;
};

} // namespace shardscope
