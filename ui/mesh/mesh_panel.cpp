#include "ui/mesh/mesh_panel.h"

#include "ui/timeline/summary_source.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/hit_tooltip.h"

#include <QActionGroup>
#include <QMenu>
#include <QMouseEvent>
#include <QPainter>

namespace shardscope {

MeshPanel::MeshPanel(Document& document) : Panel(document), m_source(SummarySource::of(document)) {
    setFocusPolicy(Qt::StrongFocus);
    setAttribute(Qt::WA_OpaquePaintEvent);
    setMinimumSize(140, 110);

    auto* menu = new QMenu(this);
    auto* modes = new QActionGroup(menu);
    for (const auto& choice :
         {std::pair("Colour by State", MeshMode::State), std::pair("Colour by Wait", MeshMode::Wait),
          std::pair("Colour by Bytes", MeshMode::Bytes), std::pair("Colour by Memory", MeshMode::Memory)}) {
        QAction* action = modes->addAction(menu->addAction(choice.first, this, [this, mode = choice.second] {
            m_mode = mode;
            m_fold->setEnabled(mode == MeshMode::State);
            layOut();
        }));
        action->setCheckable(true);
        action->setChecked(choice.second == m_mode);
    }
    addNamedAction(this, "Colour the Ranks", "palette")->setMenu(menu);
    menu->addSeparator();
    m_fold = menu->addAction("Fold Alike Ranks");
    m_fold->setCheckable(true);
    m_fold->setChecked(true);
    connect(m_fold, &QAction::toggled, this, &MeshPanel::layOut);
    connect(&m_source, &SummarySource::ready, this, [this] { refresh(WorkspaceChange); });
}

void MeshPanel::refresh(Changes changes) {
    if (changes & WorkspaceChange) {
        m_summary = m_source.summary();
        m_states = m_summary ? std::make_shared<StateCache>(m_summary) : nullptr;
        layOut();
    }
    update();
}

bool MeshPanel::folds() const {
    return m_fold->isChecked() && m_mode == MeshMode::State;
}

void MeshPanel::layOut() {
    m_layout = nullptr;
    if (m_summary && &m_summary->recording() == document().recording())
        m_layout = std::make_shared<const MeshLayout>(
            layOutMesh(*m_summary, document().workspace()->meshes,
                       MeshScene::roomIn(size(), m_summary->recording().processes.size()), folds()));
    update();
}

std::optional<MeshScene> MeshPanel::scene() const {
    // A hidden panel has not yet heard of a new workspace.
    if (!m_layout || &m_summary->recording() != document().recording())
        return std::nullopt;
    return MeshScene(document().state(), m_summary, m_layout, m_mode, size(), m_states);
}

std::optional<Panel::Picture> MeshPanel::picture(bool asSeen) const {
    const std::optional<MeshScene> seen = scene();
    if (!seen)
        return std::nullopt;
    const std::shared_ptr<const Scene> picture =
        asSeen ? seen->titled() : MeshScene::whole(document().state(), m_summary, m_mode, folds(), 0);
    return Picture{picture, {{}, picture->size()}};
}

bool MeshPanel::busy() const {
    return m_source.busy();
}

bool MeshPanel::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip)
        return Panel::event(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    const std::optional<MeshScene> shown = scene();
    showTooltip(*this, *help, shown ? shown->hitAt(help->pos()) : std::nullopt);
    return true;
}

void MeshPanel::paintEvent(QPaintEvent*) {
    const Theme& theme = document().theme();
    QPainter painter(this);
    painter.fillRect(rect(), theme.canvas);
    if (const std::optional<MeshScene> shown = scene())
        shown->paint(painter, rect(), theme);
    else
        drawEmptyState(painter, rect(),
                       busy() ? "Summarising the recording…" : "Open a job or a trace to see its ranks", theme);
}

void MeshPanel::resizeEvent(QResizeEvent*) {
    layOut();
}

void MeshPanel::selectProcess(std::optional<ProcessId> process) {
    const Selection& now = document().selection();
    document().select({.process = process, .variable = now.call ? "" : now.variable});
}

void MeshPanel::mousePressEvent(QMouseEvent* event) {
    const std::optional<MeshScene> shown = scene();
    if (!shown || event->button() != Qt::LeftButton)
        return event->ignore();
    const std::optional<Hit> hit = shown->hitAt(event->position());
    const bool again = hit && hit->selection.process == document().selection().process;
    selectProcess(hit && !again ? hit->selection.process : std::nullopt);
}

void MeshPanel::keyPressEvent(QKeyEvent* event) {
    const int key = event->key();
    const QPoint direction(int{key == Qt::Key_Right} - int{key == Qt::Key_Left},
                           int{key == Qt::Key_Down} - int{key == Qt::Key_Up});
    if (direction.isNull() || !scene())
        return Panel::keyPressEvent(event);
    const std::optional<ProcessId> from = document().selection().process;
    const MeshCell* cell = from ? &m_layout->cells[m_layout->cellOf[*from]] : &m_layout->cells.front();
    // A rank that is on several meshes is stepped from its first cell, so its other cells are passed over.
    while (from && (cell = m_layout->neighbourOf(*cell, direction)) != nullptr &&
           &m_layout->cells[m_layout->cellOf[m_layout->membersOf(*cell).front()]] != cell) {
    }
    if (cell != nullptr)
        selectProcess(m_layout->membersOf(*cell).front());
}

Panel* makeMeshPanel(Document& document) {
    return new MeshPanel(document);
}

} // namespace shardscope
