#include "ui/scene/report_page.h"
#include "ui/shell/main_window.h"
#include "ui/shell/notices.h"
#include "ui/welcome/library.h"
#include "ui/widgets/file_dialogs.h"

#include <QAction>
#include <QBoxLayout>
#include <QDateTime>
#include <QDir>
#include <QMenu>
#include <QMessageBox>
#include <QPushButton>
#include <QUndoStack>

#include <algorithm>

namespace shardscope {
namespace {

/// An edit of the job trims a bookmark's selection, which is no change that the user made.
bool sameBookmarksAndNotes(const Marks& one, const Marks& other) {
    const auto same = [](const Bookmark& a, const Bookmark& b) { return a.name == b.name && a.moment == b.moment; };
    return one.notes == other.notes && std::ranges::equal(one.bookmarks, other.bookmarks, same);
}

} // namespace

void MainWindow::addSavingCommands(QMenu& menu) {
    const QKeySequence spare = Qt::ControlModifier | Qt::AltModifier | Qt::Key_S;
    QAction* scenario = addCommand(menu, "Save Scenario", "save", {}, [this] { saveScenario(false); });
    QAction* scenarioAs = addCommand(menu, "Save Scenario As…", {}, Qt::ControlModifier | Qt::ShiftModifier | Qt::Key_S,
                                     [this] { saveScenario(true); });
    QAction* workspace =
        addCommand(menu, "Save Workspace", "bookmark", {}, [this] { saveWorkspaceTo(chooseWorkspaceFile(false)); });
    QAction* workspaceAs =
        addCommand(menu, "Save Workspace As…", {}, {}, [this] { saveWorkspaceTo(chooseWorkspaceFile(true)); });
    menu.addSeparator();
    QAction* report =
        addCommand(menu, "Write Report…", {}, Qt::ControlModifier | Qt::ShiftModifier | Qt::Key_E,
                   [this] { writeReportTo(askForFile(this, "Write Report", suggestedFile("html"), "Web pages")); });
    m_enablers.emplace_back([=, this] {
        const Workspace* open = m_document.workspace();
        scenarioAs->setEnabled(open != nullptr && open->scenario);
        scenario->setEnabled(scenarioAs->isEnabled() && (!m_document.undoStack()->isClean() || m_watched.isEmpty()));
        for (QAction* action : {workspace, workspaceAs, report})
            action->setEnabled(open != nullptr);
        // Ctrl+S saves what was opened.
        const bool savesScenario = scenarioAs->isEnabled() && !openedFromWorkspace();
        scenario->setShortcut(savesScenario ? QKeySequence(QKeySequence::Save) : QKeySequence());
        workspace->setShortcut(savesScenario ? spare : QKeySequence(QKeySequence::Save));
    });
}

bool MainWindow::openedFromWorkspace() const {
    return !m_workspaceFile.isEmpty() && m_watched.isEmpty();
}

QString MainWindow::suggestedFile(const QString& extension) const {
    const auto& paths = m_document.paths();
    // Beside a folder and not in it, where it would be taken for one of the inputs.
    QFileInfo input(QDir::cleanPath(!m_workspaceFile.isEmpty() ? m_workspaceFile
                                    : paths.empty()            ? QString("job")
                                                               : qt(paths.front().string())));
    const QString name = input.baseName() == "scenario" ? input.absoluteDir().dirName() : input.completeBaseName();
    const bool isSample = input.absoluteFilePath().startsWith(qt(samplesFolder().string()));
    return (isSample ? QDir::current() : input.absoluteDir()).filePath(name + '.' + extension);
}

QString MainWindow::chooseWorkspaceFile(bool always) {
    return !always && !m_workspaceFile.isEmpty()
               ? m_workspaceFile
               : askForFile(this, "Save Workspace", suggestedFile("shardscope"), "Workspaces");
}

SavedView MainWindow::currentView() const {
    const Workspace& workspace = *m_document.workspace();
    return {.perspective = m_area->perspective() != nullptr ? m_area->perspective()->id.toStdString() : "",
            .cursor = m_document.cursor(),
            .selection = m_document.selection(),
            .marks = m_document.marks(),
            .scenarioText = m_document.scenarioText(),
            .scenarioFile = m_document.scenarioFile(),
            .edited = !m_document.undoStack()->isClean() ||
                      (openedFromWorkspace() && (!workspace.saved || workspace.saved->edited)),
            .file = openedFromWorkspace() ? m_workspaceFile.toStdString() : ""};
}

bool MainWindow::saveWorkspaceTo(const QString& file, bool wait) {
    if (file.isEmpty() || m_document.workspace() == nullptr)
        return false;
    const WorkspacePtr workspace = m_document.state().workspace;
    const SavedView view = currentView();
    // Nothing stops a save, not even closing the window.
    const auto write = [workspace, view, path = file.toStdString()](Progress&) {
        Progress unstoppable;
        return saveWorkspace(*workspace, view, path, unstoppable);
    };
    const auto finish = [this, workspace, marks = view.marks, file](const Result<SavedInputs>& saved) {
        if (!saved) {
            m_banner->say(qt(saved.error().text()));
            return false;
        }
        m_banner->say(qt(describeSave(file.toStdString(), *saved)), Severity::Info);
        rememberInput({file.toStdString()});
        if (workspace != m_document.state().workspace)
            return true;
        m_workspaceFile = QFileInfo(file).absoluteFilePath();
        m_savedRun = workspace;
        m_savedMarks = marks;
        if (openedFromWorkspace())
            m_document.undoStack()->setClean();
        refreshChrome();
        keepDraft();
        return true;
    };
    if (wait) {
        m_saving.stopAndWait();
        Progress unwatched;
        return finish(write(unwatched));
    }
    m_saving.start(write, finish);
    return true;
}

void MainWindow::writeReportTo(const QString& file) {
    if (file.isEmpty() || m_document.workspace() == nullptr)
        return;
    const ReportRequest request{.state = m_document.state(),
                                .marks = m_document.marks(),
                                .theme = &m_document.theme(),
                                .scenarioText = m_document.scenarioText()};
    m_banner->say("Writing the report…", Severity::Info);
    m_banner->offer("Cancel", [this] { m_reporting.stop(); });
    m_reporting.start(
        [request, path = file.toStdString()](Progress& progress) { return writeReport(request, path, progress); },
        [this, file](const Result<std::vector<std::string>>& written) {
            if (written)
                m_banner->say("Wrote the report to " + file + ".", Severity::Info);
            else
                m_banner->say(qt(written.error().text()));
        });
}

bool MainWindow::saveScenario(bool askWhere) {
    QString file = m_watched;
    // The samples stay as they were installed.
    const bool isSample = file.startsWith(qt(samplesFolder().string()));
    if (askWhere || isSample || file.isEmpty()) {
        const QString suggested =
            file.isEmpty() || isSample ? QFileInfo(suggestedFile("yaml")).dir().filePath("scenario.yaml") : file;
        file = askForFile(this, "Save Scenario", suggested, "Scenarios");
        if (file.isEmpty())
            return false;
    }
    if (const Result<void> saved = m_document.saveScenario(file.toStdString()); !saved) {
        m_banner->say(qt(saved.error().text()));
        return false;
    }
    rememberInput(m_document.paths());
    watchFile(file);
    refreshChrome();
    return true;
}

bool MainWindow::hasUnsavedEdits() const {
    return m_document.workspace() != nullptr && !m_document.undoStack()->isClean() &&
           m_savedRun.lock() != m_document.state().workspace;
}

bool MainWindow::hasUnsavedMarks() const {
    return !sameBookmarksAndNotes(m_document.marks(), m_savedMarks);
}

bool MainWindow::mayDiscardEdits() {
    const bool marks = hasUnsavedMarks();
    const bool inWorkspace = marks || openedFromWorkspace();
    // A trace has no scenario that could be saved.
    const bool edits = hasUnsavedEdits() && (inWorkspace || !m_document.scenarioText().empty());
    if (!edits && !marks)
        return true;
    QMessageBox question(QMessageBox::NoIcon, "Unsaved Edits",
                         !inWorkspace ? "The scenario has edits that are not saved."
                         : edits      ? "There are edits that are not saved. Save them in a workspace?"
                                      : "Bookmarks or notes are not saved. Save them in a workspace?",
                         QMessageBox::Save | QMessageBox::Discard | QMessageBox::Cancel, this);
    question.setDefaultButton(QMessageBox::Save);
    const int answer = question.exec();
    if (answer != QMessageBox::Save)
        return answer == QMessageBox::Discard;
    return inWorkspace ? saveWorkspaceTo(chooseWorkspaceFile(false), true) : saveScenario(false);
}

void MainWindow::keepDraft() {
    if (hasUnsavedEdits() || hasUnsavedMarks())
        m_drafts.keep(m_document.state().workspace, currentView());
    else
        m_drafts.drop();
}

void MainWindow::startDrafts(QMenu& menu) {
    // It is not started again while it runs, so steady typing is saved too.
    m_draftDelay.setSingleShot(true);
    m_draftDelay.setInterval(1000);
    connect(&m_draftDelay, &QTimer::timeout, this, &MainWindow::keepDraft);
    const auto changed = [this] {
        if (!m_draftDelay.isActive())
            m_draftDelay.start();
    };
    connect(&m_document, &Document::workspaceChanged, this, changed);
    connect(&m_document, &Document::marksChanged, this, changed);
    connect(m_document.undoStack(), &QUndoStack::cleanChanged, this, changed);

    m_restore = addCommand(menu, "Restore Unsaved Work", {}, {}, [this] {
        if (!m_abandoned.isEmpty())
            open({m_abandoned.toStdString()});
    });
    m_recovery->setAccessibleName("Unsaved work");
    auto* discard = new QPushButton("Discard");
    auto* row = static_cast<QBoxLayout*>(m_recovery->layout());
    row->insertWidget(row->count() - 1, discard);
    connect(discard, &QPushButton::clicked, this, [this] {
        QFile::remove(m_abandoned);
        offerDraft();
    });
    offerDraft();
}

void MainWindow::offerDraft() {
    m_abandoned = Drafts::abandoned();
    m_restore->setEnabled(!m_abandoned.isEmpty());
    m_recovery->hide();
    if (m_abandoned.isEmpty())
        return;
    m_recovery->say(
        QString("Shardscope ended unexpectedly, with unsaved work on “%1” from %2.")
            .arg(Drafts::titleOf(m_abandoned), QFileInfo(m_abandoned).lastModified().toString("yyyy-MM-dd hh:mm")),
        Severity::Warning);
    m_recovery->offer("Restore", [this] { m_restore->trigger(); });
}

void MainWindow::restoreDraft() {
    const QString draft = std::exchange(m_abandoned, {});
    // Shown again under the paths of its own job, it is no longer taken for a workspace file.
    Workspace restored = *m_document.workspace();
    SavedView view = *restored.saved;
    view.file = view.draftOf;
    const bool edited = view.edited || !restored.scenario;
    restored.saved = std::make_shared<const SavedView>(std::move(view));
    m_document.setWorkspace(std::make_shared<const Workspace>(std::move(restored)));
    m_savedMarks = {};
    m_savedRun.reset();
    if (edited)
        m_document.undoStack()->resetClean();
    m_drafts.adopt(draft);
    offerDraft();
}

void MainWindow::showSavedView(const SavedView& view) {
    showPerspective(qt(view.perspective));
    if (!view.marks.bookmarks.empty() || !view.marks.notes.empty())
        m_area->reveal("bookmarks");
    QStringList changes;
    for (const Finding& change : view.changes)
        changes << qt(change.message);
    if (!changes.empty())
        m_banner->say(changes.join(' '), Severity::Warning);
}

} // namespace shardscope
