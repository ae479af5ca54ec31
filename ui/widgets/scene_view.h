#pragma once

#include "ui/widgets/panel.h"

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
    /// What to say while there is no scene: "Select a tensor to see its shards".
    void setEmptyText(const QString& text);
    /// Shows all of the scene, at 100% at most, and does so again on each resize until the user zooms or pans.
    void fit();
    /// Pans as little as brings this part of the scene into sight.
    void reveal(const QRectF& area);
    /// Puts this point of the scene in the middle, at this zoom.
    void centreOn(QPointF point, double zoom);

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

private:
    Document& m_document;
};

} // namespace shardscope
