#pragma once

#include "ui/shell/drafts.h"
#include "ui/shell/panel_area.h"

#include <QFileSystemWatcher>
#include <QTimer>

class QMenuBar;
class QStackedWidget;
class QTabBar;

namespace shardscope {

class Banner;
class CommandSearch;
class ElidedLabel;
class SummaryBar;
class TransportBar;
class WelcomePage;

/// Arranges the welcome page, the panels and the bars around one document. main_window_menus.cpp has its commands,
/// and main_window_saving.cpp what it saves and restores.
class MainWindow : public QWidget {
    Q_OBJECT

public:
    MainWindow();
    ~MainWindow() override;

    Document& document() { return m_document; }
    PanelArea& area() { return *m_area; }

    /// Opens in the background, once unsaved edits are dealt with.
    void open(const std::vector<std::filesystem::path>& paths);
    /// False if it is not offered for what is open.
    bool showPerspective(const QString& id);
    /// Shows a panel where it is, or in the perspective whose main picture it is. Null if there is no such panel.
    Panel* showPanel(const QString& id);
    /// Whether the document or a panel on screen is still at work.
    bool busy() const;
    /// Each writes in the background, unless it is to `wait`, and says in the banner how that went.
    bool saveWorkspaceTo(const QString& file, bool wait = false);
    void writeReportTo(const QString& file);

protected:
    bool event(QEvent* event) override;
    void closeEvent(QCloseEvent* event) override;
    void dragEnterEvent(QDragEnterEvent* event) override;
    void dropEvent(QDropEvent* event) override;

private:
    QWidget* makeTopBar();
    void fillFileMenu(QMenu& menu);
    void fillEditMenu(QMenu& menu);
    void fillViewMenu(QMenu& menu);
    void fillHelpMenu(QMenu& menu);
    QAction* addCommand(QMenu& menu, const QString& text, const QString& icon, const QKeySequence& key,
                        const std::function<void()>& run);
    void searchCommands();
    void chooseFiles();
    void chooseFolder();

    void addSavingCommands(QMenu& menu);
    bool saveScenario(bool askWhere);
    bool openedFromWorkspace() const;
    QString suggestedFile(const QString& extension) const;
    QString chooseWorkspaceFile(bool always);
    SavedView currentView() const;
    void showSavedView(const SavedView& view);
    bool hasUnsavedEdits() const;
    bool hasUnsavedMarks() const;
    /// Offers to save edits. False if the user would rather stay.
    bool mayDiscardEdits();
    void startDrafts(QMenu& menu);
    void keepDraft();
    void offerDraft();
    void restoreDraft();

    std::vector<const Perspective*> offered() const;
    void showOpened();
    void showWelcome();
    void refreshChrome();
    void watchFile(const QString& file);
    void reloadIfChanged();

    Document m_document;
    QMenuBar* m_menus = nullptr;
    QTabBar* m_tabs = nullptr;
    ElidedLabel* m_title = nullptr;
    SummaryBar* m_summary = nullptr;
    Banner* m_banner = nullptr;
    QStackedWidget* m_pages = nullptr;
    WelcomePage* m_welcome = nullptr;
    PanelArea* m_area = nullptr;
    TransportBar* m_transport = nullptr;
    CommandSearch* m_search = nullptr;
    QAction* m_home = nullptr;
    QAction* m_back = nullptr;
    QAction* m_forward = nullptr;
    QAction* m_searchAction = nullptr;
    QAction* m_switchTheme = nullptr;
    /// Each is called when what is open or shown changes, and enables the commands that then apply.
    std::vector<std::function<void()>> m_enablers;

    QFileSystemWatcher m_watcher;
    QTimer m_settle;
    QString m_watched;
    QByteArray m_watchedBytes;
    /// The document's work is a reload of ours, which a newer one may replace.
    bool m_reloading = false;

    /// The workspace file that was last opened or saved, and what is in it.
    QString m_workspaceFile;
    std::weak_ptr<const Workspace> m_savedRun;
    Marks m_savedMarks;
    BackgroundTask m_saving;
    BackgroundTask m_reporting;

    Drafts m_drafts;
    QTimer m_draftDelay;
    /// The draft that is on offer.
    QString m_abandoned;
    Banner* m_recovery = nullptr;
    QAction* m_restore = nullptr;
};

} // namespace shardscope
