// What clicks on the picture do. On the workbench they change its move, and for an open job the scenario.

#include "base/text.h"
#include "base/units.h"
#include "sharding/mesh_algebra.h"
#include "ui/reshard/mesh_editor.h"
#include "ui/reshard/reshard_panel.h"
#include "ui/reshard/scenario_edits.h"
#include "ui/scene/reshard_subject.h"
#include "ui/widgets/menu_text.h"
#include "ui/widgets/scene_view.h"

#include <QApplication>
#include <QClipboard>
#include <QMenu>

#include <algorithm>

namespace shardscope {
namespace {

bool scenarioNames(const Workspace& workspace, const ProcessMesh& mesh) {
    return std::ranges::count(workspace.scenario->annotations.meshes, mesh, &NamedMesh::mesh) > 0;
}

} // namespace

const ReshardRequest& ReshardPanel::request() const {
    return onBench() ? m_bench.request : m_story->subject.request;
}

const Layout& ReshardPanel::layoutOf(Side side) const {
    return side == Side::Source ? request().from : request().to;
}

ReshardScene::Side ReshardPanel::ownSide() const {
    const ParallelPlan* plan = onBench() ? nullptr : document().workspace()->plan.get();
    const std::optional<std::size_t> move = m_story ? m_story->subject.move : std::nullopt;
    return plan && move && *move < plan->moves.size() && movesResult(*plan, plan->moves[*move]) ? Side::Target
                                                                                                : Side::Source;
}

void ReshardPanel::click(QPointF point) {
    const ReshardScene::Control* control = m_scene->controlAt(point);
    if (!control) {
        if (const std::optional<Rank> rank = m_scene->rankAt(point))
            follow(*rank);
        return;
    }
    say(obstacleTo(control->side));
    if (!obstacleTo(control->side).isEmpty())
        return;
    if (!control->meshAxis &&
        (onBench() ? request().from.mesh == request().to.mesh : document().workspace()->meshes.size() < 2))
        return editMesh(control->side);
    auto* menu = new QMenu(this);
    menu->setAttribute(Qt::WA_DeleteOnClose);
    // A picture that is kept for a request that failed may show an axis that the mesh no longer has.
    if (control->meshAxis && *control->meshAxis < layoutOf(control->side).mesh.axisCount())
        fillPlacementMenu(*menu, control->side, *control->meshAxis);
    else
        fillMeshMenu(*menu, control->side);
    menu->popup(below(control->side, control->meshAxis));
}

/// A second click on a rank lets it go.
void ReshardPanel::follow(Rank rank) {
    const std::optional<Rank> focus = m_scene->focus() == rank ? std::nullopt : std::optional(rank);
    if (onBench()) {
        m_benchFocus = focus;
        return layOutScene();
    }
    const ProcessId process = document().recording() ? processOfRank(*document().recording(), rank) : -1;
    Selection selection{.variable = request().variable, .move = m_story->subject.move};
    if (focus && process >= 0)
        selection.process = process;
    document().select(selection);
}

QString ReshardPanel::obstacleTo(Side side) const {
    if (onBench())
        return {};
    const Workspace& workspace = *document().workspace();
    const ProgramPtr program = annotatableProgram(workspace);
    if (!m_story || m_storyWork.busy() || m_trafficWork.busy() || document().busy())
        return "The job is still being planned.";
    if (!program)
        return "This job has no one-device program to annotate. Use the workbench to try other layouts.";
    if (program->find(request().variable) == kNoVar)
        return qt(fmt::format(
            "A pass made '{}', so its layout follows from the tensors that it comes from: annotate one of those.",
            request().variable));
    const std::optional<std::size_t> move = m_story->subject.move;
    if (!move || side == ownSide())
        return {};
    const std::string op = describeSourceOp(*workspace.plan, workspace.plan->moves[*move].consumer);
    if (side == Side::Source)
        return qt(
            fmt::format("This layout follows from the operands of {}: choose one of those above, or edit the target.",
                        op.empty() ? "its op" : op));
    if (op.empty())
        return "No op of the program asks for this layout, so there is none to annotate.";
    if (workspace.plan->source->op(workspace.plan->moves[*move].consumer).shortType() == "reshard")
        return "The program asks for this layout itself, with dist.reshard. Use the workbench to try another.";
    return {};
}

void ReshardPanel::fillLayoutMenu(QMenu& menu) {
    qDeleteAll(menu.findChildren<QMenu*>(Qt::FindDirectChildrenOnly));
    menu.clear();
    for (const Side side : {Side::Source, Side::Target}) {
        const QString name = side == Side::Source ? "Source" : "Target";
        if (!obstacleTo(side).isEmpty()) {
            menu.addAction(name + " Cannot Be Edited")->setEnabled(false);
            continue;
        }
        fillMeshMenu(*menu.addMenu(name + " Mesh"), side);
        const ProcessMesh& mesh = layoutOf(side).mesh;
        for (int axis = 0; axis < mesh.axisCount(); ++axis)
            fillPlacementMenu(*menu.addMenu(name + " along " + menuText(qt(mesh.axisNames()[axis]))), side, axis);
        menu.addSeparator();
    }
    if (onBench())
        menu.addAction("Swap Source and Target", this, [this] {
            std::swap(m_bench.request.from, m_bench.request.to);
            showBench();
        });
}

void ReshardPanel::fillPlacementMenu(QMenu& menu, Side side, int meshAxis) {
    // An annotation, like Paddle 2, has one mesh axis for each tensor axis.
    const bool likePaddle2 = !onBench() || request().planner.starts_with("paddle2");
    const auto add = [&](const Placement& placement, const std::string& text) {
        Layout layout = layoutOf(side);
        const bool current = layout.placements[meshAxis] == placement;
        if (likePaddle2 && placement.isShard())
            std::ranges::replace(layout.placements, placement, Placement::replicate());
        layout.placements[meshAxis] = placement;
        QAction* action = menu.addAction(qt(text + "\t" + placement.text()), this,
                                         [this, side, layout] { setLayoutOf(side, layout); });
        action->setCheckable(true);
        action->setChecked(current);
    };
    add(Placement::replicate(), "Replicate");
    for (int axis = 0; axis < std::ssize(request().shape); ++axis)
        add(Placement::shard(axis), fmt::format("Split Axis {} (length {})", axis, formatCount(request().shape[axis])));
    if (likePaddle2)
        return;
    menu.addSeparator();
    for (const ReduceOp op : {ReduceOp::Sum, ReduceOp::Avg, ReduceOp::Max, ReduceOp::Min})
        add(Placement::partial(op), fmt::format("Partial ({})", nameOf(op)));
}

void ReshardPanel::fillMeshMenu(QMenu& menu, Side side) {
    menu.addAction("Edit Ranks and Shape…", this, [this, side] { editMesh(side); });
    const Layout& layout = layoutOf(side);
    const std::vector<NamedMesh> others = !onBench() ? document().workspace()->meshes
                                          : side == Side::Source
                                              ? std::vector<NamedMesh>{{"the Target's Mesh", request().to.mesh}}
                                              : std::vector<NamedMesh>{{"the Source's Mesh", request().from.mesh}};
    for (const NamedMesh& other : others)
        if (other.mesh != layout.mesh)
            menu.addAction("Put on " + menuText(qt(other.name)), this,
                           [this, side, moved = movedTo(layout, other.mesh)] { setLayoutOf(side, moved); });
}

void ReshardPanel::editMesh(Side side) {
    const ProcessMesh& mesh = layoutOf(side).mesh;
    const std::string name =
        !onBench() && scenarioNames(*document().workspace(), mesh) ? meshNameIn(*document().workspace(), mesh) : "";
    const QString title = !name.empty()          ? qt(fmt::format("Mesh '{}', for all that is on it", name))
                          : side == Side::Source ? "Source mesh"
                                                 : "Target mesh";
    auto* editor = new MeshEditor(mesh, title, onBench() && request().from.mesh == request().to.mesh, this);
    connect(editor, &MeshEditor::applied, this,
            [this, side](const ProcessMesh& edited, bool bothSides) { setMesh(side, edited, bothSides); });
    editor->adjustSize();
    const QPoint at = below(side, std::nullopt);
    editor->move(std::min(at.x(), mapToGlobal(rect().topRight()).x() - editor->width() - 8), at.y());
    editor->show();
}

void ReshardPanel::setLayoutOf(Side side, const Layout& layout) {
    if (onBench()) {
        (side == Side::Source ? m_bench.request.from : m_bench.request.to) = layout;
        return showBench();
    }
    if (const QString obstacle = obstacleTo(side); !obstacle.isEmpty())
        return say(obstacle);
    const Workspace& workspace = *document().workspace();
    const std::string& variable = request().variable;
    const std::optional<std::size_t> move = m_story->subject.move;
    const QString text = menuText(qt(fmt::format("Place {} as {}", variable, layout.placementsText())));
    commit(move && side != ownSide() ? withOperandLayout(workspace, workspace.plan->moves[*move].consumer, variable,
                                                         request().shape.size(), layout)
                                     : withTensorLayout(workspace, variable, request().shape.size(), layout),
           text);
}

void ReshardPanel::setMesh(Side side, const ProcessMesh& mesh, bool bothSides) {
    if (onBench()) {
        for (const Side one : {Side::Source, Side::Target})
            if (one == side || bothSides)
                (one == Side::Source ? m_bench.request.from : m_bench.request.to) = movedTo(layoutOf(one), mesh);
        return showBench();
    }
    if (const QString obstacle = obstacleTo(side); !obstacle.isEmpty())
        return say(obstacle);
    const Workspace& workspace = *document().workspace();
    // A mesh that the scenario does not name cannot be replaced there, so the tensor gets the new one to itself.
    if (!scenarioNames(workspace, layoutOf(side).mesh))
        return setLayoutOf(side, movedTo(layoutOf(side), mesh));
    commit(withMeshReplaced(workspace, layoutOf(side).mesh, mesh), "Edit Mesh");
}

void ReshardPanel::commit(const Scenario& scenario, const QString& text) {
    if (m_story)
        document().select(
            {.process = document().selection().process, .variable = request().variable, .move = m_story->subject.move});
    document().edit(scenario, text);
}

/// A job's target layout follows from its reader, and so is in the code only if the user asked for it.
void ReshardPanel::copyCode(PaddleApi api) {
    if (!m_story)
        return say("Choose a tensor first.");
    const auto placed = [&](Side side) {
        return PlacedTensor{request().variable.empty() ? "x" : request().variable, request().shape.size(),
                            layoutOf(side), onBench() ? "" : meshNameIn(*document().workspace(), layoutOf(side).mesh)};
    };
    const bool withTarget = ownSide() == Side::Source && request().from != request().to &&
                            (onBench() || hasOperandLayout(*document().workspace(), request().variable));
    const Result<std::string> code =
        paddleCodeFor(api, placed(ownSide()), withTarget ? std::optional(placed(Side::Target)) : std::nullopt);
    if (!code)
        return say(qt(asSentence(code.error().message)));
    QApplication::clipboard()->setText(qt(*code));
    say("Copied:  " + qt(*code).trimmed().section('\n', -1));
}

QPoint ReshardPanel::below(Side side, std::optional<int> meshAxis) const {
    if (m_scene)
        for (const ReshardScene::Control& control : m_scene->controls())
            if (control.side == side && control.meshAxis == meshAxis)
                return m_view->mapToGlobal(m_view->fromScene(control.bounds.bottomLeft()).toPoint() + QPoint(0, 3));
    return m_view->mapToGlobal(QPoint(20, 20));
}

} // namespace shardscope
