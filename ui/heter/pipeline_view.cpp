#include "ui/heter/pipeline_view.h"

#include <QMouseEvent>

#include <algorithm>
#include <cmath>

namespace shardscope {

int selectedOrigin(const Selection& selection) {
    return selection.op ? selection.op->op().origin.index : -1;
}

std::optional<int> selectedStage(const HeterReport& report, const Selection& selection) {
    const int op = selectedOrigin(selection);
    for (int stage = 0; report.planned.split && stage < std::ssize(report.planned.split->stages); ++stage)
        if (const heter::Stage& own = report.planned.split->stages[stage];
            selection.block == stage || std::ranges::binary_search(own.forward.ops, op) ||
            std::ranges::binary_search(own.backward.ops, op))
            return stage;
    return std::nullopt;
}

PipelineView::PipelineView(Document& document) : SceneView(document), m_owner(document) {
    setAccessibleName("Stages and cuts");
    setAccessibleDescription("Up and Down select a block or a cut, and Enter opens it.");
    setMouseTracking(true);
    connect(this, &SceneView::clicked, this, &PipelineView::selectAt);
    connect(this, &SceneView::doubleClicked, this, [this](QPointF point) {
        selectAt(point);
        if (!m_owner.selection().op)
            toggleSelected();
    });
    connect(this, &SceneView::menuRequested, this, &PipelineView::selectAt);
    connect(&document, &Document::workspaceChanged, this, [this] {
        m_held.reset();
        m_look.drag.reset();
    });
}

void PipelineView::redraw() {
    const Workspace* workspace = m_owner.workspace();
    const bool ran = workspace != nullptr && workspace->heter && workspace->heter->flows;
    m_picture = ran ? std::make_shared<const HeterScene>(m_owner.state(), m_look) : nullptr;
    setScene(m_picture);
}

void PipelineView::selectAt(QPointF point) {
    const std::optional<Hit> hit = m_picture ? m_picture->hitAt(point) : std::nullopt;
    m_owner.select(hit ? hit->selection : Selection{.process = m_owner.selection().process});
}

void PipelineView::keepZoom(const std::function<void()>& change) {
    const QPointF centre = visibleArea().center();
    const double before = zoom();
    change();
    redraw();
    if (m_look.openBlocks.empty() && m_look.openCuts.empty())
        fit();
    else if (zoom() < 0.9 * before)
        centreOn(centre, before);
}

void PipelineView::toggleSelected() {
    if (!m_picture)
        return;
    const std::optional<int> stage = selectedStage(report(), m_owner.selection()), cut = m_owner.selection().cut;
    if (!stage && !cut)
        return toggleAll();
    std::set<int>& open = stage ? m_look.openBlocks : m_look.openCuts;
    const int which = stage ? *stage : cut.value_or(0);
    keepZoom([&] {
        if (open.erase(which) == 0)
            open.insert(which);
    });
    reveal(stage ? m_picture->blockBounds(which) : m_picture->cutBounds(which));
}

void PipelineView::toggleAll() {
    if (!m_picture)
        return;
    const auto stages = std::ssize(report().flows.value().stages);
    if (std::ssize(m_look.openBlocks) >= stages)
        return closeAll();
    keepZoom([&] {
        for (int stage = 0; stage < stages; ++stage) {
            m_look.openBlocks.insert(stage);
            m_look.openCuts.insert(stage);
        }
    });
}

void PipelineView::closeAll() {
    keepZoom([this] { m_look = {}; });
}

void PipelineView::stepSelection(int step) {
    const heter::Split& split = report().planned.split.value();
    const Selection& now = m_owner.selection();
    struct Stop {
        int stage = 0;
        int op = -1;
        bool cut = false;
    };
    std::vector<Stop> stops;
    for (int stage = 0; stage < std::ssize(split.stages); ++stage) {
        stops.push_back({.stage = stage});
        for (const int op : m_look.openBlocks.contains(stage) ? split.stages[stage].forward.ops : std::vector<int>())
            stops.push_back({.stage = stage, .op = op});
        if (stage + 1 < std::ssize(split.stages))
            stops.push_back({.stage = stage, .cut = true});
    }
    const auto at = std::ranges::find_if(stops, [&](const Stop& stop) {
        return stop.op >= 0 ? stop.op == selectedOrigin(now) : (stop.cut ? now.cut : now.block) == stop.stage;
    });
    const Stop to = at == stops.end()
                        ? stops.front()
                        : stops[std::clamp<std::ptrdiff_t>(at - stops.begin() + step, 0, std::ssize(stops) - 1)];
    m_owner.select(to.op >= 0 ? selectionOfOp(report(), to.stage, to.op)
                   : to.cut   ? Selection{.cut = to.stage}
                              : Selection{.process = report().processOf(to.stage), .block = to.stage});
    reveal(to.cut ? m_picture->cutBounds(to.stage)
                  : m_picture->opBounds(to.op).value_or(m_picture->blockBounds(to.stage)));
}

void PipelineView::mousePressEvent(QMouseEvent* event) {
    const QPointF point = toScene(event->position());
    m_held = m_picture && event->button() == Qt::LeftButton ? m_picture->handleAt(point) : std::nullopt;
    if (!m_held)
        return SceneView::mousePressEvent(event);
    m_heldAt = point.y();
    m_owner.select({.cut = m_held});
}

void PipelineView::mouseMoveEvent(QMouseEvent* event) {
    const QPointF point = toScene(event->position());
    if (!m_held) {
        if (event->buttons() == Qt::NoButton)
            setCursor(m_picture && m_picture->handleAt(point) ? Qt::SplitVCursor : Qt::ArrowCursor);
        return SceneView::mouseMoveEvent(event);
    }
    const int cut = *m_held;
    const CutRange& range = report().cuts[cut];
    // An op for each row near the start, and faster further out, so that a long stage is within reach.
    const double rows = (point.y() - m_heldAt) / HeterScene::kRow;
    const int span = static_cast<int>(range.ops.size());
    const double ops = rows + std::pow(rows / 10, 3) * std::max(span - 10, 0);
    const int wanted = range.above + static_cast<int>(std::lround(std::clamp<double>(ops, -span, span)));
    m_look.drag = {cut, range.nearest(wanted), point.y()};
    redraw();
}

void PipelineView::mouseReleaseEvent(QMouseEvent* event) {
    if (!std::exchange(m_held, std::nullopt))
        return SceneView::mouseReleaseEvent(event);
    const std::optional<HeterLook::Drag> drag = std::exchange(m_look.drag, std::nullopt);
    redraw();
    if (drag)
        Q_EMIT cutDropped(drag->cut, drag->above);
}

void PipelineView::keyPressEvent(QKeyEvent* event) {
    const int key = event->key();
    if (!m_picture || (event->modifiers() & ~Qt::KeypadModifier) != Qt::NoModifier)
        return SceneView::keyPressEvent(event);
    if (key == Qt::Key_Escape && std::exchange(m_held, std::nullopt)) {
        m_look.drag.reset();
        redraw();
    } else if (key == Qt::Key_Up || key == Qt::Key_Down) {
        stepSelection(key == Qt::Key_Up ? -1 : 1);
    } else if (key == Qt::Key_Return || key == Qt::Key_Enter) {
        toggleSelected();
    } else {
        SceneView::keyPressEvent(event);
    }
}

} // namespace shardscope
