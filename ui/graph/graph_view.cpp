#include "ui/graph/graph_view.h"

#include "base/text.h"
#include "ui/widgets/menu_text.h"

#include <QApplication>
#include <QClipboard>
#include <QKeyEvent>
#include <QMenu>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr std::size_t kMostFoldings = 16;
/// Following shows the whole picture, or else the cursor's group, if that needs no less than the first zoom.
constexpr double kLeastWholeZoom = 0.68;
constexpr double kReadingZoom = 0.85;

/// The op that first writes a variable, or else the first to read it.
OpRef homeOf(const Dataflow& flow, VarId variable) {
    for (const Version& version : flow.versions())
        if (version.variable == variable && (version.writer.valid() || !version.readers.empty()))
            return version.writer.valid() ? version.writer : version.readers.front();
    return {};
}

/// The middle of a window of `room` on one axis, given nested spans from the whole picture down to the cursor's op.
/// The window holds the widest span that fits, and keeps inside the one around that. It moves by half its length at a
/// time, so that most steps leave the picture where it is.
double middleFor(const std::vector<std::pair<double, double>>& spans, double room) {
    const auto fits =
        std::ranges::find_if(spans, [&](const auto& span) { return span.second - span.first <= room + 0.5; });
    const auto [low, high] = fits == spans.end() ? spans.back() : *fits;
    const double middle = (low + high) / 2;
    if (fits == spans.begin() || fits == spans.end())
        return middle;
    const auto [from, to] = *(fits - 1);
    const double slack = std::max(0.0, (room - (high - low)) / 2 - 32);
    const double page = from + std::round((middle - from) / (room / 2)) * room / 2;
    return std::clamp(std::clamp(page, middle - slack, middle + slack), from + room / 2, to - room / 2);
}

} // namespace

OpRef counterpartOf(const SelectedOp& selected, const ProgramPtr& program) {
    if (selected.program == program)
        return selected.ref;
    const Op& op = selected.op();
    for (int block = 0; block < std::ssize(program->blocks); ++block)
        for (int index = 0; index < std::ssize(program->blocks[block].ops); ++index)
            if (const Op& other = program->op({block, index});
                other.origin.valid() && other.origin == (op.origin.valid() ? op.origin : selected.ref) &&
                other.type == op.type)
                return {block, index};
    return {};
}

GraphView::GraphView(Document& document, QWidget* parent) : SceneView(document, parent), m_document(document) {
    setAccessibleName("Graph");
    connect(this, &SceneView::clicked, this, &GraphView::onClick);
    connect(this, &SceneView::menuRequested, this, &GraphView::showMenu);
    connect(this, &SceneView::doubleClicked, this, [this](QPointF point) {
        if (const graph::Box* box = m_scene && m_scene->tensorAt(point) == nullptr ? m_scene->boxAt(point) : nullptr)
            toggle(box->node);
    });
}

GraphView::Folding* GraphView::folding() {
    const auto found = std::ranges::find(m_foldings, m_marks.standpoint.subject.program,
                                         [](const Folding& folding) { return folding.nesting->ops().programPtr(); });
    return found == m_foldings.end() ? nullptr : &*found;
}

void GraphView::present(GraphMarks marks, Aim aim) {
    const bool otherProgram = marks.standpoint.subject.program != m_marks.standpoint.subject.program;
    if (otherProgram || marks.cursor != m_marks.cursor)
        m_heldShut = -1;
    if (otherProgram) {
        m_adopted.reset();
        m_anchor.reset();
    }
    if (marks.workspace != m_marks.workspace) {
        m_foldings.clear();
        m_chosenZoom.reset();
    }
    m_marks = std::move(marks);
    if (aim == Aim::Cursor && !m_following)
        aim = otherProgram ? Aim::Whole : Aim::Nothing;
    if (aim != Aim::Nothing)
        m_aim = aim;
    synchronise();
}

void GraphView::setFollowing(bool following) {
    // What following had opened stays open, so that the picture does not change under the user.
    if (Folding* own = folding(); own != nullptr && !following && m_drawing && m_drawing->nesting == own->nesting)
        own->open = m_drawing->open;
    m_following = following;
    m_aimedAtCursor = false;
    m_heldShut = -1;
    m_aim = following ? Aim::Cursor : Aim::Nothing;
    synchronise();
}

void GraphView::toggle(graph::NodeId group) {
    Folding* own = folding();
    if (own == nullptr || !m_scene || m_drawing->nesting != own->nesting || group <= graph::kRoot ||
        !(*own->nesting)[group].isGroup())
        return;
    const bool wasOpen = m_drawing->open.contains(group);
    for (const graph::NodeId outer : own->nesting->pathTo(group))
        own->open.insert(outer);
    if (wasOpen)
        own->open.erase(group);
    m_heldShut = wasOpen ? group : m_heldShut == group ? -1 : m_heldShut;
    m_anchor = {group, fromScene(m_scene->boundsOf(m_drawing->boxShowing(group)->rect).topLeft())};
    m_aimedAtCursor = false;
    synchronise();
}

void GraphView::pick(graph::NodeId node) {
    if (!m_scene || m_drawing->subject.program != m_marks.standpoint.subject.program)
        return;
    const graph::Nesting& nesting = *m_drawing->nesting;
    Selection selection{.process = m_marks.standpoint.process >= 0 ? std::optional(m_marks.standpoint.process)
                                                                   : m_document.selection().process};
    if (node >= 0 && nesting[node].op >= 0)
        selection.op = SelectedOp{nesting.ops().programPtr(), nesting.ops()[nesting[node].op].ref};
    m_picked = node;
    m_adopted = selection;
    m_document.select(selection);
    synchronise();
}

void GraphView::setOpen(const std::function<graph::OpenGroups(const graph::Nesting&)>& choose) {
    Folding* own = folding();
    if (own == nullptr)
        return;
    own->open = choose(*own->nesting);
    m_heldShut = graph::kRoot;
    m_aim = Aim::Whole;
    synchronise();
}

void GraphView::expandAll() {
    setOpen(&graph::Nesting::allGroups);
}

void GraphView::collapseAll() {
    setOpen([](const graph::Nesting&) { return graph::OpenGroups(); });
}

void GraphView::showOverview() {
    setOpen(&graph::Nesting::overview);
}

void GraphView::adoptSelection(Folding& folding) {
    const Selection& selection = m_document.selection();
    const graph::Nesting& nesting = *folding.nesting;
    m_marks.selectedVariable = nesting.program().find(selection.variable);
    if (m_adopted == selection)
        return;
    m_adopted = selection;
    OpRef op = selection.op ? counterpartOf(*selection.op, nesting.ops().programPtr()) : OpRef();
    m_picked = op.valid() ? nesting.nodeOf(op) : -1;
    if (!op.valid() && m_marks.selectedVariable != kNoVar)
        op = homeOf(nesting.ops().flow(), m_marks.selectedVariable);
    if (op.valid())
        for (graph::NodeId group = nesting[nesting.nodeOf(op)].parent; group > graph::kRoot;
             group = nesting[group].parent)
            folding.open.insert(group);
}

void GraphView::synchronise() {
    const graph::Subject& subject = m_marks.standpoint.subject;
    if (!subject.program) {
        m_job.stop();
        m_drawing.reset();
        showDrawing();
        return;
    }
    Folding* own = folding();
    if (own == nullptr) {
        m_job.start([this, program = subject.program](Progress&) -> BackgroundTask::Delivery {
            return [this, nesting = std::make_shared<const graph::Nesting>(program)] {
                if (m_foldings.size() >= kMostFoldings)
                    m_foldings.pop_front();
                m_foldings.push_back({nesting, nesting->overview()});
                synchronise();
            };
        });
        return;
    }
    adoptSelection(*own);
    const graph::Nesting& nesting = *own->nesting;
    graph::OpenGroups open = own->open;
    if (m_following && m_marks.standpoint.op.valid() && m_heldShut != graph::kRoot) {
        const graph::NodeId node = nesting.nodeOf(m_marks.standpoint.op);
        for (graph::NodeId group = nesting[node].parent; group > graph::kRoot; group = nesting[group].parent)
            if (group != m_heldShut)
                open.insert(group);
    }
    const bool sameProgram = m_drawing && m_drawing->nesting == own->nesting;
    if (sameProgram)
        showDrawing();
    if (sameProgram && m_drawing->subject == subject && m_drawing->open == open) {
        m_job.stop();
        takeAim();
        return;
    }
    m_job.start([this, subject, open, tree = own->nesting](Progress& progress) -> BackgroundTask::Delivery {
        Result<graph::Drawing> drawing =
            graph::draw(subject, tree, open, graphMeasure(), m_process, progress.stopToken());
        if (!drawing)
            return [this, error = drawing.error()] {
                m_drawing.reset();
                setEmptyText(qt(asSentence(error.text())));
                showDrawing();
            };
        return [this, ready = std::make_shared<const graph::Drawing>(std::move(*drawing))] {
            m_drawing = ready;
            setMinimapScene(std::make_shared<const GraphScene>(ready, GraphMarks(), GraphScene::Framing::Bare));
            synchronise();
        };
    });
}

void GraphView::showDrawing() {
    m_scene.reset();
    if (m_drawing) {
        const graph::Standpoint& at = m_marks.standpoint;
        auto& [workspace, program, process, step, microBatch] = m_timingsOf;
        if (m_marks.workspace && (workspace.lock() != m_marks.workspace ||
                                  std::tie(program, process, step, microBatch) !=
                                      std::tie(at.subject.program, at.process, at.step, at.microBatch))) {
            m_timingsOf = {m_marks.workspace, at.subject.program, at.process, at.step, at.microBatch};
            m_timings = std::make_shared<const std::vector<graph::OpTiming>>(
                graph::timingsOf(*m_marks.workspace, at, m_drawing->nesting->ops()));
        }
        m_marks.timings = m_timings;
        m_marks.selectedNode = m_picked;
        m_scene = std::make_shared<const GraphScene>(m_drawing, m_marks, GraphScene::Framing::Bare);
    }
    setScene(m_scene);
    Q_EMIT sceneChanged();
}

void GraphView::takeAim() {
    if (const auto anchor = std::exchange(m_anchor, std::nullopt)) {
        const QRectF bounds = m_scene->boundsOf(m_drawing->boxShowing(anchor->first)->rect);
        centreOn(bounds.topLeft() + (QRectF(rect()).center() - anchor->second) / zoom(), zoom());
        reveal(bounds);
    }
    const Aim aim = std::exchange(m_aim, Aim::Nothing);
    if (aim == Aim::Cursor)
        aimAtCursor();
    if (aim == Aim::Whole) {
        m_aimedAtCursor = false;
        fit();
    }
    if (aim != Aim::Selection)
        return;
    const graph::Box* box = m_drawing->boxShowing(m_picked);
    if (const OpRef home = homeOf(m_drawing->nesting->ops().flow(), m_marks.selectedVariable);
        box == nullptr && home.valid())
        box = m_drawing->boxShowing(m_drawing->nesting->nodeOf(home));
    if (box == nullptr)
        return;
    if (zoom() < kLeastWholeZoom * 0.75)
        centreOn(m_scene->boundsOf(box->rect).center(), kReadingZoom);
    else
        reveal(m_scene->boundsOf(box->rect).adjusted(0, 0, 0, graph::metric::kTensorRow));
}

void GraphView::aimAtCursor() {
    std::vector<QRectF> nested = {QRectF({}, m_scene->size())};
    if (const graph::Box* lit = m_scene->cursorBox())
        for (const graph::NodeId node : m_drawing->nesting->pathTo(lit->node))
            nested.push_back(m_scene->boundsOf(m_drawing->boxShowing(node)->rect).adjusted(-8, -8, 8, 8));
    const auto fitting = [&](const QRectF& area) {
        return std::min({1.0, width() / area.width(), height() / area.height()});
    };
    double scale = fitting(nested.front());
    if (scale < kLeastWholeZoom && nested.size() > 1) {
        const double ofGroup = fitting(nested[nested.size() - 2]);
        scale = ofGroup >= kLeastWholeZoom ? std::min(ofGroup, kReadingZoom) : kReadingZoom;
    }
    scale = m_chosenZoom.value_or(scale);
    std::vector<std::pair<double, double>> across;
    std::vector<std::pair<double, double>> down;
    for (const QRectF& area : nested) {
        across.emplace_back(area.left(), area.right());
        down.emplace_back(area.top(), area.bottom());
    }
    centreOn({middleFor(across, width() / scale), middleFor(down, height() / scale)}, scale);
    m_aimedAtCursor = true;
}

bool GraphView::event(QEvent* event) {
    const bool fromUser = event->type() == QEvent::Wheel || event->type() == QEvent::KeyPress ||
                          event->type() == QEvent::MouseMove || event->type() == QEvent::NativeGesture;
    if (!fromUser)
        return SceneView::event(event);
    const QRectF before = visibleArea();
    const bool handled = SceneView::event(event);
    if (visibleArea() != before)
        m_aimedAtCursor = false;
    if (visibleArea().size() != before.size() && m_scene) {
        const bool seesAll = visibleArea().adjusted(-2, -2, 2, 2).contains(QRectF({}, m_scene->size()));
        m_chosenZoom = seesAll || zoom() < kLeastWholeZoom * 0.75 ? std::nullopt : std::optional(zoom());
    }
    return handled;
}

void GraphView::resizeEvent(QResizeEvent* event) {
    SceneView::resizeEvent(event);
    if (m_aimedAtCursor && m_scene)
        aimAtCursor();
}

void GraphView::keyPressEvent(QKeyEvent* event) {
    const graph::Box* box = m_scene ? m_drawing->boxShowing(m_picked) : nullptr;
    if (box == nullptr && m_scene)
        box = m_scene->cursorBox();
    if (box != nullptr && (event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter)) {
        toggle(box->node);
    } else if (box != nullptr && event->key() == Qt::Key_Backspace) {
        const graph::NodeId outer = (*m_drawing->nesting)[box->node].parent;
        if (outer > graph::kRoot)
            pick(outer);
        toggle(outer);
    } else {
        SceneView::keyPressEvent(event);
    }
}

void GraphView::onClick(QPointF point) {
    if (!m_scene || m_drawing->subject.program != m_marks.standpoint.subject.program)
        return;
    std::optional<Hit> hit = m_scene->hitAt(point);
    if (!hit || hit->selection.variable.empty()) {
        pick(hit ? m_scene->boxAt(point)->node : -1);
        return;
    }
    if (!hit->selection.process)
        hit->selection.process = m_document.selection().process;
    m_picked = hit->selection.op ? m_scene->boxAt(point)->node : -1;
    m_adopted = hit->selection;
    m_document.select(hit->selection);
    synchronise();
}

void GraphView::showMenu(QPointF point, QPoint globalPosition) {
    if (!m_scene || m_drawing->subject.program != m_marks.standpoint.subject.program)
        return;
    auto* menu = new QMenu(this);
    menu->setAttribute(Qt::WA_DeleteOnClose);
    if (const graph::Box* box = m_scene->boxAt(point)) {
        const graph::OpGraph& ops = m_drawing->nesting->ops();
        const graph::Node& node = (*m_drawing->nesting)[box->node];
        const QString title = menuText(qt(box->caption.title));
        if (const Recording* recording = m_document.recording();
            recording != nullptr && m_marks.standpoint.process >= 0) {
            const auto program = std::ranges::find(recording->programs, ops.programPtr()) - recording->programs.begin();
            const std::optional<Span> span =
                findOpSpan(*recording, m_marks.standpoint.process, static_cast<std::int32_t>(program),
                           ops[node.ops.front()].ref, m_marks.cursor + 1);
            const Located target = span ? Located{selectionOf(*recording, *span), span->end} : Located();
            menu->addAction("Run to " + title, this, [this, target] { m_document.jumpTo(target); })
                ->setEnabled(span.has_value());
        }
        if (node.isGroup())
            menu->addAction((box->open ? "Fold " : "Open ") + title, this, [this, id = box->node] { toggle(id); });
    }
    if (const std::optional<Hit> hit = m_scene->hitAt(point))
        menu->addAction("Copy Description", this, [text = hit->tooltip] { QApplication::clipboard()->setText(text); });
    menu->addSeparator();
    menu->addAction("Expand All", this, &GraphView::expandAll);
    menu->addAction("Collapse All", this, &GraphView::collapseAll);
    menu->addAction("Show Overview", this, &GraphView::showOverview);
    menu->popup(globalPosition);
}

std::optional<Panel::Picture> GraphView::still(bool asSeen) const {
    if (asSeen || !m_scene)
        return picture(asSeen);
    auto titled = std::make_shared<const GraphScene>(m_drawing, m_scene->marks(), GraphScene::Framing::Titled);
    return Panel::Picture{titled, {{}, titled->size()}};
}

} // namespace shardscope
