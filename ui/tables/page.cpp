#include "ui/tables/page.h"

#include "ui/widgets/controls.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_report.h"

#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>

namespace shardscope {

bool hasMessages(const Workspace* workspace) {
    return workspace != nullptr && workspace->ps && workspace->recording;
}

bool MessageTrail::follow(const ViewState& state) {
    const bool ran = hasMessages(state.workspace.get());
    const bool changed = m_workspace.lock() != state.workspace || m_table != state.selection.table ||
                         m_process != state.selection.process;
    if (changed) {
        m_workspace = state.workspace;
        m_table = state.selection.table;
        m_process = state.selection.process;
        m_order = ran ? messageOrder(*state.workspace->ps, m_table, m_process) : std::vector<ps::MessageId>();
    }
    m_current = ran ? messageAt(*state.workspace, m_order, state.cursor, state.selection) : std::nullopt;
    const std::size_t place = m_current ? placeInOrder(*state.workspace->ps, m_order, *m_current) : m_order.size();
    m_place = place < m_order.size() && m_order[place] == m_current ? static_cast<int>(place) : -1;
    return changed;
}

void FollowingTask::request(Work work) {
    if (m_task.busy()) {
        m_next = std::move(work);
        return;
    }
    m_next = nullptr;
    m_task.start([job = std::move(work)](Progress&) { return job(); },
                 [this](const std::function<void()>& deliver) {
                     deliver();
                     if (m_next && !m_task.busy())
                         request(std::exchange(m_next, nullptr));
                 });
}

SceneCanvas::SceneCanvas(Document& document, const QString& name) : m_document(document) {
    setAccessibleName(name);
    setAttribute(Qt::WA_OpaquePaintEvent);
    setFocusPolicy(Qt::ClickFocus);
    setMinimumSize(200, 110);
}

void SceneCanvas::setScene(std::shared_ptr<const Scene> scene, const QString& emptyText) {
    m_scene = std::move(scene);
    m_emptyText = emptyText;
    update();
}

std::optional<Panel::Picture> SceneCanvas::picture() const {
    return m_scene ? std::optional(Panel::Picture{m_scene, {{}, m_scene->size()}}) : std::nullopt;
}

qreal SceneCanvas::scale() const {
    return std::min({1.0, width() / m_scene->size().width(), height() / m_scene->size().height()});
}

bool SceneCanvas::event(QEvent* event) {
    const QEvent::Type type = event->type();
    if (type == QEvent::Resize && resized)
        resized();
    if (type == QEvent::ToolTip && m_scene) {
        const auto* help = static_cast<QHelpEvent*>(event);
        if (const std::optional<Hit> hit = m_scene->hitAt(QPointF(help->pos()) / scale()))
            QToolTip::showText(help->globalPos(), plainTooltip(hit->tooltip), this,
                               QRect(help->pos(), QSize(1, 1)).adjusted(-4, -4, 4, 4));
        else
            QToolTip::hideText();
        return true;
    }
    if ((type == QEvent::MouseButtonPress || type == QEvent::MouseButtonDblClick) && m_scene) {
        const auto* mouse = static_cast<QMouseEvent*>(event);
        const auto& handler = type == QEvent::MouseButtonDblClick && doubleClicked ? doubleClicked : pressed;
        if (mouse->button() == Qt::LeftButton && handler) {
            handler(mouse->position() / scale());
            return true;
        }
    }
    return QWidget::event(event);
}

void SceneCanvas::paintEvent(QPaintEvent*) {
    const Theme& theme = m_document.theme();
    QPainter painter(this);
    painter.fillRect(rect(), theme.canvas);
    if (!m_scene) {
        drawEmptyState(painter, rect(), m_emptyText, theme);
        return;
    }
    painter.scale(scale(), scale());
    m_scene->paint(painter, {{}, m_scene->size()}, theme);
}

bool TablesPage::subjectChanged() {
    const bool changed = m_workspace.lock() != state().workspace || m_table != state().selection.table;
    m_workspace = state().workspace;
    m_table = state().selection.table;
    return changed;
}

const ps::Table* TablesPage::keyedTable() const {
    const ps::Plan& plan = *tablesPlanOf(*state().workspace);
    const ps::Table* chosen = ps::tableWithId(plan, state().selection.table.value_or(-1));
    if (chosen != nullptr && ps::hasKeys(*chosen))
        return chosen;
    const auto first = std::ranges::find_if(plan.tables, ps::hasKeys);
    return first == plan.tables.end() ? nullptr : &*first;
}

} // namespace shardscope
