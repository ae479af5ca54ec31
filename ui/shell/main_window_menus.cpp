#include "io/files.h"
#include "io/trace/chrome_writer.h"
#include "ui/debug/bookmarks.h"
#include "ui/document/background_task.h"
#include "ui/shell/command_search.h"
#include "ui/shell/export_dialog.h"
#include "ui/shell/main_window.h"
#include "ui/shell/notices.h"
#include "ui/shell/style.h"
#include "ui/welcome/library.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/file_dialogs.h"
#include "ui/widgets/menu_text.h"

#include <QActionGroup>
#include <QApplication>
#include <QDockWidget>
#include <QFileDialog>
#include <QMenuBar>
#include <QMessageBox>
#include <QSettings>
#include <QStackedWidget>
#include <QTabBar>
#include <QUndoStack>

#include <algorithm>

namespace shardscope {
namespace {

QString lastFolder() {
    const auto recent = recentInputs();
    return recent.empty() ? QDir::currentPath() : QFileInfo(recent.front().front()).absolutePath();
}

} // namespace

QAction* MainWindow::addCommand(QMenu& menu, const QString& text, const QString& icon, const QKeySequence& key,
                                const std::function<void()>& run) {
    QAction* action = addNamedAction(&menu, text, icon, key);
    connect(action, &QAction::triggered, this, run);
    return action;
}

void MainWindow::fillFileMenu(QMenu& menu) {
    addCommand(menu, "Open File…", "file", QKeySequence::Open, [this] { chooseFiles(); });
    addCommand(menu, "Open Folder…", "open", Qt::ControlModifier | Qt::ShiftModifier | Qt::Key_O,
               [this] { chooseFolder(); });
    QMenu* recent = menu.addMenu("Open Recent");
    const auto listRecent = [this, recent] {
        recent->clear();
        for (const QStringList& input : recentInputs())
            addCommand(*recent, menuText(shortNameOf(input)), {}, {}, [this, input] { open(pathsOf(input)); });
        recent->setEnabled(!recent->isEmpty());
        recent->addSeparator();
        addCommand(*recent, "Clear Recent Files", {}, {}, forgetInputs);
    };
    connect(&menu, &QMenu::aboutToShow, this, listRecent);
    connect(&m_document, &Document::opened, this, listRecent, Qt::QueuedConnection);
    listRecent();
    QMenu* samples = menu.addMenu("Open Sample");
    QMenu* group = samples;
    QString heading;
    for (const Sample& sample : findSamples(samplesFolder())) {
        if (std::exchange(heading, sample.group) != sample.group)
            group = samples->addMenu(menuText(heading));
        addCommand(*group, menuText(sample.title), {}, {}, [this, file = sample.scenario] { open({file}); });
    }
    QAction* reload =
        addCommand(menu, "Reload", "reload", Qt::ControlModifier | Qt::Key_R, [this] { m_document.reload(); });
    startDrafts(menu);
    menu.addSeparator();
    addSavingCommands(menu);
    QAction* exportAction = addCommand(menu, "Export…", "export", Qt::ControlModifier | Qt::Key_E, [this] {
        auto* dialog = new ExportDialog(m_document, *m_area, this);
        dialog->setAttribute(Qt::WA_DeleteOnClose);
        connect(dialog, &ExportDialog::written, m_banner, &Banner::say);
        dialog->open();
    });
    QAction* exportTrace = addCommand(menu, "Export Chrome JSON…", {}, {}, [this] {
        const std::shared_ptr<const Recording> recording = m_document.workspace()->recording;
        const QString file = askForFile(this, "Export Chrome JSON", suggestedFile("trace.json"), "Chrome JSON");
        if (file.isEmpty())
            return;
        auto* task = new BackgroundTask(this);
        const auto write = [recording, path = file.toStdString()](Progress&) {
            return writeFile(path, encodeChromeJson(*recording));
        };
        task->start(write, [this, task, file](const Result<void>& written) {
            if (written)
                m_banner->say("Wrote the recording to " + file + ".", Severity::Info);
            else
                m_banner->say(qt(written.error().text()));
            task->deleteLater();
        });
    });
    menu.addSeparator();
    QAction* closeAction = addCommand(menu, "Close", {}, Qt::ControlModifier | Qt::Key_W, [this] {
        if (mayDiscardEdits())
            m_document.setWorkspace(nullptr);
    });
    addCommand(menu, "Quit", {}, Qt::ControlModifier | Qt::Key_Q, [this] { close(); });
    m_enablers.emplace_back([=, this] {
        const Workspace* workspace = m_document.workspace();
        reload->setEnabled(!m_document.paths().empty());
        exportAction->setEnabled(m_pages->currentWidget() == m_area);
        exportTrace->setEnabled(workspace != nullptr && workspace->recording);
        closeAction->setEnabled(workspace != nullptr);
    });
}

void MainWindow::fillEditMenu(QMenu& menu) {
    QAction* undo = m_document.undoStack()->createUndoAction(&menu);
    QAction* redo = m_document.undoStack()->createRedoAction(&menu);
    undo->setIcon(themedIcon("undo"));
    redo->setIcon(themedIcon("redo"));
    undo->setShortcut(Qt::ControlModifier | Qt::Key_Z);
    redo->setShortcuts({Qt::ControlModifier | Qt::ShiftModifier | Qt::Key_Z, Qt::ControlModifier | Qt::Key_Y});
    menu.addActions({undo, redo});
    menu.addSeparator();
    addCommand(menu, "Cancel or Deselect", {}, Qt::Key_Escape, [this] {
        if (m_document.busy())
            m_document.cancel();
        else if (!m_banner->isHidden())
            m_banner->hide();
        else
            m_document.jumpTo({});
    });
    menu.addSeparator();
    QAction* add = addCommand(menu, "Add Bookmark", "bookmark", Qt::ControlModifier | Qt::Key_B, [this] {
        addBookmark(m_document);
        showPanel("bookmarks");
    });
    QAction* next = addCommand(menu, "Next Bookmark", {}, Qt::ControlModifier | Qt::Key_BracketRight,
                               [this] { goToBookmark(m_document, Direction::Forwards); });
    QAction* previous = addCommand(menu, "Previous Bookmark", {}, Qt::ControlModifier | Qt::Key_BracketLeft,
                                   [this] { goToBookmark(m_document, Direction::Backwards); });
    const auto enableBookmarks = [=, this] {
        add->setEnabled(m_document.workspace() != nullptr);
        for (QAction* action : {next, previous})
            action->setEnabled(!m_document.marks().bookmarks.empty());
    };
    connect(&m_document, &Document::marksChanged, this, enableBookmarks);
    enableBookmarks();
    menu.addSeparator();
}

void MainWindow::fillViewMenu(QMenu& menu) {
    m_searchAction =
        addCommand(menu, "Search Commands", "search", Qt::ControlModifier | Qt::Key_K, [this] { searchCommands(); });
    m_home = addCommand(menu, "Welcome Page", "home", Qt::ControlModifier | Qt::Key_0, [this] { showWelcome(); });
    for (const Perspective& perspective : perspectives()) {
        QAction* action =
            addCommand(menu, perspective.title, {}, {}, [this, &perspective] { showPerspective(perspective.id); });
        m_enablers.emplace_back([this, action, &perspective] {
            const auto choices = offered();
            const auto place = static_cast<int>(std::ranges::find(choices, &perspective) - choices.begin());
            action->setVisible(place < std::ssize(choices));
            action->setShortcut(action->isVisible() && place < 9
                                    ? QKeySequence(Qt::ControlModifier | Qt::Key(Qt::Key_1 + place))
                                    : QKeySequence());
        });
    }
    menu.addSeparator();
    m_back = addCommand(menu, "Back", "back", Qt::AltModifier | Qt::Key_Left,
                        [this] { m_document.retrace(Direction::Backwards); });
    m_forward = addCommand(menu, "Forward", "forward", Qt::AltModifier | Qt::Key_Right,
                           [this] { m_document.retrace(Direction::Forwards); });
    const auto enableHistory = [this] {
        m_back->setEnabled(m_document.canRetrace(Direction::Backwards));
        m_forward->setEnabled(m_document.canRetrace(Direction::Forwards));
    };
    connect(&m_document, &Document::historyChanged, this, enableHistory);
    enableHistory();
    menu.addSeparator();

    QMenu* panels = menu.addMenu("Panels");
    for (const PanelArea::Entry& entry : m_area->entries())
        panels->addAction(entry.dock->toggleViewAction());
    QAction* reset = addCommand(menu, "Reset Layout", "layout", {}, [this] { m_area->resetLayout(); });
    m_enablers.emplace_back([this, panels, reset] {
        reset->setEnabled(m_pages->currentWidget() == m_area);
        panels->setEnabled(reset->isEnabled());
    });

    QMenu* themes = menu.addMenu("Theme");
    auto* group = new QActionGroup(themes);
    const std::pair<QString, const Theme*> choices[] = {
        {"Light", &Theme::light()}, {"Dark", &Theme::dark()}, {"System", &systemTheme()}};
    for (const auto& choice : choices) {
        QAction* action = group->addAction(addCommand(*themes, choice.first, {}, {}, [this, choice] {
            QSettings().setValue("theme", choice.first);
            m_document.setTheme(*choice.second);
        }));
        action->setCheckable(true);
        action->setChecked(QSettings().value("theme", "System") == choice.first);
    }
    m_switchTheme =
        addCommand(menu, "Switch Light and Dark", "theme", Qt::ControlModifier | Qt::ShiftModifier | Qt::Key_L,
                   [this, group] { group->actions()[m_document.theme().isDark ? 0 : 1]->trigger(); });
}

void MainWindow::fillHelpMenu(QMenu& menu) {
    addCommand(menu, "Commands and Keys", {}, Qt::Key_F1, [this] { searchCommands(); });
    addCommand(menu, "About Shardscope", "info", {}, [this] {
        QMessageBox::about(
            this, "About Shardscope",
            QString("Shardscope %1\n\nA debugger and simulator for distributed training.\nBuilt with Qt %2.")
                .arg(QApplication::applicationVersion(), qVersion()));
    });
}

void MainWindow::searchCommands() {
    std::vector<CommandSearch::Command> commands;
    CommandSearch::collect(*m_menus, {}, {}, commands);
    const auto choices = offered();
    for (const PanelArea::Entry& entry : m_area->entries())
        if (entry.panel->isVisible() || std::ranges::count(choices, entry.id, &Perspective::main) > 0) {
            CommandSearch::collect(*entry.panel, entry.title, entry.id, commands);
            CommandSearch::collectTabs(*entry.panel, entry.title, entry.id, commands);
        }
    m_search->open(std::move(commands));
}

void MainWindow::chooseFiles() {
    open(pathsOf(QFileDialog::getOpenFileNames(this, "Open", lastFolder())));
}

void MainWindow::chooseFolder() {
    if (const QString folder = QFileDialog::getExistingDirectory(this, "Open a Folder", lastFolder());
        !folder.isEmpty())
        open(pathsOf({folder}));
}

} // namespace shardscope
