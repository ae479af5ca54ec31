#pragma once

#include "graph/drawing.h"
#include "ui/scene/paint.h"
#include "ui/scene/scene.h"
#include "workspace/standpoint.h"

namespace shardscope {

/// What is painted over a drawing. Changing it needs no new layout.
struct GraphMarks {
    WorkspacePtr workspace;
    graph::Standpoint standpoint;
    Moment cursor = 0;
    /// Null where nothing ran.
    std::shared_ptr<const std::vector<graph::OpTiming>> timings;
    /// Fill boxes by the time spent in them, and not by role.
    bool tintByTime = false;
    std::multimap<OpRef, std::size_t> findings;
    /// Ops to stand out, such as those that a pass changed.
    std::set<OpRef> emphasised;
    graph::NodeId selectedNode = -1;
    VarId selectedVariable = kNoVar;
};

/// "Rank 3", and "step 1 · micro-batch 2 · 142 ops".
QString graphTitleOf(const GraphMarks& marks);
QString graphSubtitleOf(const GraphMarks& marks);

/// Measures with the fonts that the scene paints with. Make one on the thread that uses it.
graph::Measure graphMeasure();

/// A program's ops and groups, with shapes and placements on the edges.
class GraphScene : public Scene {
public:
    /// A still image carries its own title and legend.
    enum class Framing : std::uint8_t { Bare, Titled };

    GraphScene(std::shared_ptr<const graph::Drawing> drawing, GraphMarks marks, Framing framing);

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;
    std::optional<std::string> dot() const override;

    const graph::Drawing& drawing() const { return *m_drawing; }
    const GraphMarks& marks() const { return m_marks; }
    QRectF boundsOf(const graph::Rect& rect) const;
    /// The innermost, so a frame only where nothing in it is. Null if there is none.
    const graph::Box* boxAt(QPointF point) const;
    const graph::TensorLabel* tensorAt(QPointF point) const;
    /// The box that shows the cursor's op, or null.
    const graph::Box* cursorBox() const { return m_cursorBox; }
    /// Only the marks that this program can have.
    std::vector<LegendItem> legend(const Theme& theme) const;

private:
    struct Brush;
    /// The share of a node's ops that have run, and the time spent in them.
    struct Tally {
        double done = 1;
        Nanos spent = 0;
    };

    Tally tallyOf(graph::NodeId node) const;
    void paintFrame(const Brush& brush, const graph::Box& box) const;
    void paintBox(const Brush& brush, const graph::Box& box) const;
    void paintMarks(const Brush& brush, const graph::Box& box) const;
    void paintEdges(const Brush& brush, const QRectF& visible) const;
    bool isSelected(VersionId version) const;

    std::shared_ptr<const graph::Drawing> m_drawing;
    GraphMarks m_marks;
    Framing m_framing;
    QPointF m_origin;
    QSizeF m_size;
    const graph::Box* m_cursorBox = nullptr;
    const graph::Box* m_selectedBox = nullptr;
    /// By box: the worst finding in it.
    std::map<graph::NodeId, Severity> m_flagged;
    std::set<graph::NodeId> m_emphasised;
    Nanos m_mostSpent = 0;
};

/// A `SceneFactory`. Modes: "cursor" also opens the groups around the cursor's op, and "time" tints by time.
Result<std::unique_ptr<Scene>> makeGraphScene(const ViewState& state, const SceneOptions& options, Progress& progress);

} // namespace shardscope
