#pragma once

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

/// Arranges the welcome page, the panels and the bars around one document. main_window_menus.cpp has its commands.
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
    bool saveScenario(bool askWhere);
    /// Offers to save edits. False if the user would rather stay.
    bool mayDiscardEdits();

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
};

} // namespace shardscope
