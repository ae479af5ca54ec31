#pragma once

#include "ui/scene/theme.h"
#include "workspace/workspace.h"

#include <QRectF>
#include <QString>

class QPainter;

namespace shardscope {

/// What all views share.
struct ViewState {
    WorkspacePtr workspace;
    Moment cursor = 0;
    /// Where the cursor was before its last move.
    Moment previousCursor = 0;
    Selection selection;
};

/// What is under a point of a scene.
struct Hit {
    Selection selection;
    /// Plain text, never markup.
    QString tooltip;
    QRectF bounds;
};

/// A picture that paints onto any QPainter: a widget, an image, SVG or PDF. It needs no widget.
class Scene {
public:
    virtual ~Scene() = default;

    /// The whole picture, from (0, 0).
    virtual QSizeF size() const = 0;
    /// Paints what touches `visible`, over a ground of `theme.canvas` that is already there.
    virtual void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const = 0;
    virtual std::optional<Hit> hitAt(QPointF) const { return std::nullopt; }
    /// Graphviz source, if the picture is a graph.
    virtual std::optional<std::string> dot() const { return std::nullopt; }
};

/// What `export` may ask of a view, beyond the state.
struct SceneOptions {
    /// For views that fill what they are given; 0 lets the view choose.
    int width = 0;
    /// Open every folded group.
    bool unfolded = false;
    /// A view's own variant, such as what the mesh is coloured by.
    std::string mode;
};

/// Builds a view's whole picture, ready to paint.
using SceneFactory = Result<std::unique_ptr<Scene>> (*)(const ViewState&, const SceneOptions&, Progress&);

inline QString qt(std::string_view utf8) {
    return QString::fromUtf8(utf8.data(), static_cast<qsizetype>(utf8.size()));
}

} // namespace shardscope
