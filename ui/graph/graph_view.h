#pragma once

#include "ui/document/background_task.h"
#include "ui/scene/graph_scene.h"
#include "ui/widgets/scene_view.h"

#include <deque>

namespace shardscope {

/// A graph whose groups open in place. It nests and lays out in the background, and shares the document's selection.
///
/// The open groups are those that the user opened and, while it follows, those around the cursor's op. Neither they
/// nor the part in sight depend on where the cursor was before.
class GraphView : public SceneView {
    Q_OBJECT

public:
    /// What to bring into sight once the picture is ready.
    enum class Aim : std::uint8_t { Nothing, Cursor, Selection, Whole };

    explicit GraphView(Document& document, QWidget* parent = nullptr);

    /// The view fills in the timings and the selection.
    void present(GraphMarks marks, Aim aim);
    void setFollowing(bool following);
    void toggle(graph::NodeId group);
    void pick(graph::NodeId node);
    void expandAll();
    void collapseAll();
    /// Back to the groups that were open at first.
    void showOverview();

    bool busy() const { return m_job.busy(); }
    /// Null while there is no picture.
    const GraphScene* scene() const { return m_scene.get(); }
    /// The whole picture with its title and legend, or else the part in sight.
    std::optional<Panel::Picture> still(bool asSeen) const;

signals:
    void sceneChanged();

protected:
    bool event(QEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    struct Folding {
        graph::NestingPtr nesting;
        graph::OpenGroups open;
    };

    /// Null until the program on show is nested.
    Folding* folding();
    void setOpen(const std::function<graph::OpenGroups(const graph::Nesting&)>& choose);
    void adoptSelection(Folding& folding);
    void synchronise();
    void showDrawing();
    void takeAim();
    void aimAtCursor();
    void onClick(QPointF point);
    void showMenu(QPointF point, QPoint globalPosition);

    Document& m_document;
    GraphMarks m_marks;
    /// The latest few programs, so that going between ranks is quick and keeps their folding.
    std::deque<Folding> m_foldings;
    std::shared_ptr<const graph::Drawing> m_drawing;
    std::shared_ptr<const GraphScene> m_scene;
    std::shared_ptr<const std::vector<graph::OpTiming>> m_timings;
    std::tuple<std::weak_ptr<const Workspace>, ProgramPtr, ProcessId, int, int> m_timingsOf;

    bool m_following = false;
    /// The user folded this group around the cursor's op, and it stays so until the cursor moves.
    graph::NodeId m_heldShut = -1;
    graph::NodeId m_picked = -1;
    /// The selection that `m_picked` stands for.
    std::optional<Selection> m_adopted;
    Aim m_aim = Aim::Nothing;
    /// A group that is opening or folding, and where its corner stays in the widget.
    std::optional<std::pair<graph::NodeId, QPointF>> m_anchor;
    /// Following keeps a readable zoom that the user chose.
    std::optional<double> m_chosenZoom;
    bool m_aimedAtCursor = false;

    graph::LayoutProcess m_process;
    BackgroundTask m_job;
};

/// The op of `program` that a selection stands for: itself, or the first that came from it through the passes.
OpRef counterpartOf(const SelectedOp& selected, const ProgramPtr& program);

} // namespace shardscope
