#include "ui/shell/command_search.h"

#include <QApplication>
#include <QBoxLayout>
#include <QGraphicsDropShadowEffect>
#include <QHeaderView>
#include <QKeyEvent>
#include <QLineEdit>
#include <QMenu>
#include <QTabBar>
#include <QToolButton>
#include <QTreeWidget>
#include <QWidgetAction>

#include <algorithm>

namespace shardscope {
namespace {

/// Lower is better, and -1 is no match. Every word must occur; a name that starts with the query comes first.
int rankOf(const QString& query, const QString& name, const QString& path) {
    int rank = name.startsWith(query, Qt::CaseInsensitive) ? 0 : 1;
    for (const QString& word : query.split(' ', Qt::SkipEmptyParts)) {
        if (name.contains(word, Qt::CaseInsensitive))
            continue;
        if (!path.contains(word, Qt::CaseInsensitive))
            return -1;
        rank = 2;
    }
    return rank;
}

} // namespace

CommandSearch::CommandSearch(QWidget* parent) : QFrame(parent), m_query(new QLineEdit), m_list(new QTreeWidget) {
    setObjectName("floating");
    setAccessibleName("Command search");
    setFixedWidth(720);
    auto* shadow = new QGraphicsDropShadowEffect(this);
    shadow->setBlurRadius(36);
    shadow->setOffset(0, 8);
    shadow->setColor(QColor(0, 0, 0, 70));
    setGraphicsEffect(shadow);
    m_query->setPlaceholderText("Type a command");
    m_query->setAccessibleName("Command");
    m_query->setStyleSheet("border: none; background: transparent; font-size: 14px; padding: 6px 2px;");
    m_query->installEventFilter(this);
    m_list->setAccessibleName("Matching commands");
    m_list->setStyleSheet("QTreeView { background: transparent; } QTreeView::item { padding: 5px 4px; }");
    m_list->setColumnCount(3);
    m_list->setHeaderHidden(true);
    m_list->setRootIsDecorated(false);
    m_list->setUniformRowHeights(true);
    m_list->setFocusPolicy(Qt::NoFocus);
    m_list->header()->setStretchLastSection(false);
    m_list->header()->setSectionResizeMode(0, QHeaderView::Stretch);
    m_list->setColumnWidth(1, 230);
    m_list->setColumnWidth(2, 110);
    auto* rule = new QFrame;
    rule->setObjectName("rule");
    rule->setFixedHeight(1);
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins(8, 6, 8, 8);
    for (QWidget* part : std::initializer_list<QWidget*>{m_query, rule, m_list})
        column->addWidget(part);
    connect(m_query, &QLineEdit::textChanged, this, &CommandSearch::filter);
    connect(m_list, &QTreeWidget::itemClicked, this, &CommandSearch::runCurrent);
    hide();
}

void CommandSearch::collect(const QWidget& owner, const QString& path, const QString& panel,
                            std::vector<Command>& into) {
    for (QAction* action : owner.actions()) {
        if (!action->isEnabled() || !action->isVisible() || action->isSeparator())
            continue;
        const QMenu* menu = action->menu();
        if (const auto* holder = qobject_cast<QWidgetAction*>(action)) {
            const auto* button = qobject_cast<QToolButton*>(holder->defaultWidget());
            if (button != nullptr && button->menu() != nullptr)
                collect(*button->menu(), path, panel, into);
        } else if (menu != nullptr) {
            collect(*menu, path.isEmpty() ? action->iconText() : path + " › " + action->iconText(), panel, into);
        } else if (!action->text().isEmpty()) {
            into.push_back({path, action, panel});
        }
    }
}

void CommandSearch::collectTabs(QWidget& owner, const QString& path, const QString& panel, std::vector<Command>& into) {
    for (QTabBar* bar : owner.findChildren<QTabBar*>()) {
        qDeleteAll(bar->findChildren<QAction*>(Qt::FindDirectChildrenOnly));
        for (int tab = 0; bar->isVisibleTo(&owner) && tab < bar->count(); ++tab) {
            const auto isSame = [&](const Command& other) {
                return other.panel == panel && other.action->text() == bar->tabText(tab);
            };
            if (!bar->isTabEnabled(tab) || !bar->isTabVisible(tab) || std::ranges::any_of(into, isSame))
                continue;
            auto* action = new QAction(bar->tabText(tab), bar);
            connect(action, &QAction::triggered, bar, [bar, tab] { bar->setCurrentIndex(tab); });
            into.push_back({path + " › Tabs", action, panel});
        }
    }
}

void CommandSearch::open(std::vector<Command> commands) {
    m_commands = std::move(commands);
    if (isHidden())
        m_focusBefore = QApplication::focusWidget();
    m_query->clear();
    filter();
    move((parentWidget()->width() - width()) / 2, 64);
    show();
    raise();
    m_query->setFocus();
}

void CommandSearch::filter() {
    m_list->clear();
    const QString query = m_query->text().trimmed();
    // Before anything is typed the list is a table of keys, so commands that have one come first.
    const auto rankOfCommand = [&](const Command& command) {
        return query.isEmpty() ? int{command.action->shortcut().isEmpty()}
                               : rankOf(query, command.action->iconText(), command.path);
    };
    for (int rank = 0; rank <= 2; ++rank)
        for (std::size_t i = 0; i < m_commands.size(); ++i) {
            const Command& command = m_commands[i];
            if (!command.action || rankOfCommand(command) != rank)
                continue;
            auto* item = new QTreeWidgetItem(m_list, {command.action->iconText(), command.path,
                                                      command.action->shortcut().toString(QKeySequence::NativeText)});
            item->setData(0, Qt::UserRole, static_cast<int>(i));
            item->setTextAlignment(2, Qt::AlignRight | Qt::AlignVCenter);
            for (const int column : {1, 2})
                item->setForeground(column, QApplication::palette().placeholderText());
        }
    if (m_list->topLevelItemCount() == 0)
        (new QTreeWidgetItem(m_list, {"No command matches"}))->setFlags(Qt::NoItemFlags);
    else
        m_list->setCurrentItem(m_list->topLevelItem(0));
    m_list->setFixedHeight(std::min(m_list->topLevelItemCount(), 12) * m_list->sizeHintForRow(0));
    setFixedHeight(layout()->sizeHint().height() + 2 * frameWidth());
}

void CommandSearch::runCurrent() {
    if (m_list->currentItem() == nullptr)
        return;
    const Command command = m_commands[m_list->currentItem()->data(0, Qt::UserRole).toInt()];
    dismiss();
    if (!command.panel.isEmpty())
        Q_EMIT panelWanted(command.panel);
    if (command.action)
        command.action->trigger();
}

void CommandSearch::dismiss() {
    if (m_focusBefore)
        m_focusBefore->setFocus();
    hide();
}

bool CommandSearch::eventFilter(QObject*, QEvent* event) {
    if (event->type() == QEvent::FocusOut && static_cast<QFocusEvent*>(event)->reason() != Qt::PopupFocusReason)
        hide();
    if (event->type() != QEvent::KeyPress && event->type() != QEvent::ShortcutOverride)
        return false;
    const int key = static_cast<QKeyEvent*>(event)->key();
    const bool moves = key == Qt::Key_Up || key == Qt::Key_Down || key == Qt::Key_PageUp || key == Qt::Key_PageDown;
    const bool runs = key == Qt::Key_Return || key == Qt::Key_Enter;
    if (!moves && !runs && key != Qt::Key_Escape)
        return false;
    if (event->type() == QEvent::ShortcutOverride)
        event->accept();
    else if (moves)
        QApplication::sendEvent(m_list, event);
    else if (runs)
        runCurrent();
    else
        dismiss();
    return true;
}

} // namespace shardscope
