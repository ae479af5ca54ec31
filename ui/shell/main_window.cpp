#include "ui/shell/main_window.h"

#include "ui/document/cursor.h"
#include "ui/shell/command_search.h"
#include "ui/shell/export_dialog.h"
#include "ui/shell/notices.h"
#include "ui/shell/style.h"
#include "ui/shell/summary_bar.h"
#include "ui/shell/transport_bar.h"
#include "ui/welcome/library.h"
#include "ui/welcome/welcome_page.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "workspace/values_cost.h"

#include <QApplication>
#include <QBoxLayout>
#include <QCloseEvent>
#include <QFileInfo>
#include <QMenuBar>
#include <QMimeData>
#include <QPushButton>
#include <QScreen>
#include <QSettings>
#include <QStackedWidget>
#include <QTabBar>
#include <QToolButton>
#include <QUndoStack>

#include <algorithm>

namespace shardscope {
namespace {

QStringList localFilesOf(const QMimeData& data) {
    QStringList files;
    for (const QUrl& url : data.urls())
        if (url.isLocalFile())
            files << url.toLocalFile();
    return files;
}

/// In a narrow window, the button for command search gives its room to the perspectives' tabs.
class TopBar : public QFrame {
public:
    explicit TopBar(QPushButton& search) : m_search(search), m_caption(search.text()) {}

protected:
    void resizeEvent(QResizeEvent*) override { m_search.setText(width() >= 1280 ? m_caption : QString()); }

private:
    QPushButton& m_search;
    QString m_caption;
};

QByteArray contentsOf(const QString& path) {
    QFile file(path);
    return !path.isEmpty() && file.open(QIODevice::ReadOnly) ? file.readAll() : QByteArray();
}

} // namespace

MainWindow::MainWindow() {
    QApplication::setOrganizationName("Shardscope");
    QApplication::setApplicationName("Shardscope");
    const QString theme = QSettings().value("theme").toString();
    m_document.setTheme(theme == "Dark" ? Theme::dark() : theme == "Light" ? Theme::light() : systemTheme());
    applyTheme(m_document.theme(), *this);
    connect(&m_document, &Document::themeChanged, this, [this] { applyTheme(m_document.theme(), *this); });
    setWindowIcon(applicationIcon());
    setAcceptDrops(true);
    setMinimumSize(980, 600);

    m_area = new PanelArea(m_document);
    m_welcome = new WelcomePage(m_document, m_area->find("reshard") != nullptr);
    m_pages = new QStackedWidget;
    m_pages->addWidget(m_welcome);
    m_pages->addWidget(m_area);
    m_banner = new Banner(m_document, this);
    m_recovery = new Banner(m_document, this);

    m_menus = new QMenuBar;
    m_menus->setNativeMenuBar(false);
    fillFileMenu(*m_menus->addMenu("&File"));
    QMenu& edit = *m_menus->addMenu("&Edit");
    fillEditMenu(edit);
    m_summary = new SummaryBar(m_document, edit);
    fillViewMenu(*m_menus->addMenu("&View"));
    m_transport = new TransportBar(m_document, *m_menus->addMenu("&Run"));
    fillHelpMenu(*m_menus->addMenu("&Help"));

    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->setSpacing(0);
    column->addWidget(makeTopBar());
    column->addWidget(m_summary);
    column->addWidget(m_banner);
    column->addWidget(m_recovery);
    column->addWidget(m_pages, 1);
    column->addWidget(m_transport);
    m_search = new CommandSearch(this);
    connect(m_search, &CommandSearch::panelWanted, this, &MainWindow::showPanel);
    connect(&m_document, &Document::panelWanted, this, &MainWindow::showPanel);
    connect(new ProgressCard(m_document, *m_pages), &ProgressCard::shownChanged, m_summary, &SummaryBar::setStale);

    connect(m_summary, &SummaryBar::findingsWanted, this, [this] { m_area->reveal("findings", true); });
    connect(m_welcome, &WelcomePage::openWanted, this, &MainWindow::open);
    connect(m_welcome, &WelcomePage::fileDialogWanted, this, &MainWindow::chooseFiles);
    connect(m_welcome, &WelcomePage::folderDialogWanted, this, &MainWindow::chooseFolder);
    connect(m_welcome, &WelcomePage::workbenchWanted, this, [this] { showPerspective("reshard"); });
    connect(&m_document, &Document::opened, this, &MainWindow::showOpened);
    connect(&m_document, &Document::failed, this, [this](const Error& error) {
        m_banner->say(qt(error.text()));
        // Where an edit asked for Values, what is open stays, and there is nothing else to open.
        const std::vector<std::filesystem::path> refused = {error.where.file};
        if (error.code == kTooBigForValues && refused != m_document.paths())
            m_banner->offer("Open with Shapes",
                            [this, refused] { m_document.open(refused, {.fidelity = Fidelity::Shapes}); });
    });
    connect(&m_document, &Document::workspaceChanged, this, [this] {
        m_banner->hide();
        refreshChrome();
    });
    connect(m_document.undoStack(), &QUndoStack::cleanChanged, this, &MainWindow::refreshChrome);

    connect(&m_document, &Document::busyChanged, this, [this] { m_reloading = false; });
    // An editor saves in several steps, so wait for the file to settle.
    m_settle.setSingleShot(true);
    m_settle.setInterval(150);
    connect(&m_watcher, &QFileSystemWatcher::fileChanged, &m_settle, qOverload<>(&QTimer::start));
    connect(&m_watcher, &QFileSystemWatcher::directoryChanged, &m_settle, qOverload<>(&QTimer::start));
    connect(&m_settle, &QTimer::timeout, this, &MainWindow::reloadIfChanged);

    // The desktop adds a frame and a title bar, which must not push the transport bar off the screen.
    constexpr QSize kFrame(8, 40);
    if (!restoreGeometry(QSettings().value("geometry").toByteArray()))
        resize((screen()->availableSize() - kFrame).boundedTo({1600, 1000}));
    showWelcome();
}

MainWindow::~MainWindow() {
    // The children refer to the document, which as a member would otherwise go first.
    m_document.disconnect();
    m_document.undoStack()->disconnect();
    while (auto* child = findChild<QWidget*>(QString(), Qt::FindDirectChildrenOnly))
        delete child;
}

QWidget* MainWindow::makeTopBar() {
    m_tabs = new QTabBar;
    m_tabs->setObjectName("perspectives");
    m_tabs->setAccessibleName("Perspectives");
    m_tabs->setExpanding(false);
    m_tabs->setUsesScrollButtons(false);
    m_tabs->setElideMode(Qt::ElideRight);
    m_tabs->setStyleSheet("QTabBar::tab { padding: 7px; }");
    m_tabs->setFocusPolicy(Qt::TabFocus);
    connect(m_tabs, &QTabBar::currentChanged, this,
            [this](int tab) { showPerspective(m_tabs->tabData(tab).toString()); });
    m_title = new ElidedLabel(m_document, QFont::DemiBold);
    m_title->setObjectName("title");
    m_menus->setSizePolicy(QSizePolicy::Fixed, QSizePolicy::Fixed);
    auto* search = new QPushButton(themedIcon("search"), " Commands     Ctrl+K");
    search->setObjectName("search");
    search->setAccessibleName("Search Commands");
    search->setFocusPolicy(Qt::TabFocus);
    connect(search, &QPushButton::clicked, m_searchAction, &QAction::trigger);

    auto* bar = new TopBar(*search);
    bar->setObjectName("topBar");
    bar->setFixedHeight(40);
    auto* row = new QHBoxLayout(bar);
    row->setContentsMargins(8, 0, 8, 0);
    row->setSpacing(2);
    row->addWidget(buttonFor(m_home));
    row->addWidget(m_menus, 0, Qt::AlignVCenter);
    // Menus and tabs are both plain words, so a line tells them apart.
    auto* rule = new QFrame;
    rule->setObjectName("rule");
    rule->setFixedSize(1, 18);
    row->addSpacing(3);
    row->addWidget(rule);
    row->addSpacing(3);
    row->addWidget(m_tabs, 0, Qt::AlignBottom);
    row->addSpacing(12);
    row->addWidget(m_title, 1);
    row->addWidget(buttonFor(m_back));
    row->addWidget(buttonFor(m_forward));
    row->addSpacing(6);
    row->addWidget(search);
    row->addSpacing(4);
    row->addWidget(buttonFor(m_switchTheme));
    return bar;
}

void MainWindow::open(const std::vector<std::filesystem::path>& paths) {
    if (!paths.empty() && mayDiscardEdits())
        m_document.open(paths);
}

bool MainWindow::busy() const {
    const auto* exporting = findChild<ExportDialog*>(QString(), Qt::FindDirectChildrenOnly);
    return m_document.busy() || m_saving.busy() || m_reporting.busy() || (exporting != nullptr && exporting->busy()) ||
           std::ranges::any_of(m_area->entries(), [](const PanelArea::Entry& entry) {
               return entry.panel->isVisible() && entry.panel->busy();
           });
}

std::vector<const Perspective*> MainWindow::offered() const {
    const Workspace* workspace = m_document.workspace();
    std::vector<const Perspective*> found;
    for (const Perspective& perspective : perspectives())
        if (m_area->find(perspective.main) != nullptr &&
            (workspace != nullptr ? perspective.fit(*workspace) != Fit::None : perspective.standsAlone))
            found.push_back(&perspective);
    return found;
}

bool MainWindow::showPerspective(const QString& id) {
    const auto choices = offered();
    const auto chosen = std::ranges::find(choices, id, &Perspective::id);
    if (chosen == choices.end())
        return false;
    // The docks are sized as shares of the area, so the bars around it come first.
    m_pages->setCurrentWidget(m_area);
    m_summary->setVisible(m_document.workspace() != nullptr);
    m_transport->setVisible(m_document.recording() != nullptr);
    layout()->activate();
    m_pages->layout()->activate();
    m_area->arrange(**chosen);
    refreshChrome();
    if (!m_tabs->hasFocus())
        m_area->find((*chosen)->main)->panel->setFocus();
    return true;
}

Panel* MainWindow::showPanel(const QString& id) {
    const PanelArea::Entry* entry = m_area->find(id);
    if (entry == nullptr || entry->panel->isVisible())
        return entry != nullptr ? entry->panel : nullptr;
    const auto choices = offered();
    if (const auto own = std::ranges::find(choices, id, &Perspective::main); own != choices.end())
        showPerspective((*own)->id);
    else if (m_pages->currentWidget() != m_area && !choices.empty())
        showPerspective(choices.front()->id);
    m_area->reveal(id);
    return entry->panel;
}

void MainWindow::showOpened() {
    const Workspace* workspace = m_document.workspace();
    const SavedView* saved = workspace != nullptr ? workspace->saved.get() : nullptr;
    if (saved != nullptr && m_document.paths() == pathsOf({m_abandoned})) {
        restoreDraft();
        return;
    }
    m_workspaceFile = saved != nullptr ? qt(saved->file.string()) : QString();
    m_savedRun = m_document.state().workspace;
    m_savedMarks = m_document.marks();
    // A workspace holds its own scenario, and must not choose the file that Save Scenario replaces.
    const bool hasOwnFile = workspace != nullptr && workspace->scenario && m_workspaceFile.isEmpty() &&
                            QFileInfo::exists(qt(workspace->scenario->file.string()));
    watchFile(hasOwnFile ? qt(workspace->scenario->file.string()) : QString());
    const auto choices = offered();
    if (workspace == nullptr || choices.empty()) {
        showWelcome();
        return;
    }
    rememberInput(m_document.paths());
    // After a hang or a failure, every view starts on the rank that it happened to.
    if (const ProcessId troubled = processAtCursor(m_document.state(), false); troubled > 0 && saved == nullptr)
        m_document.select({.process = troubled});
    if (workspace->trace && saved == nullptr && !workspace->findings.empty())
        if (const Finding& worst = workspace->findings.front(); worst.code == "straggler")
            m_document.select({.process = locate(*workspace, worst.place).selection.process});
    const bool finished = workspace->run && workspace->run->outcome == Outcome::Finished;
    if (const std::optional<Located> wrong = wrongValueOf(*workspace); wrong && finished && saved == nullptr)
        m_document.jumpTo(*wrong);
    m_area->shrinkRevealed();
    showPerspective((*std::ranges::max_element(choices, {}, [&](auto* one) { return one->fit(*workspace); }))->id);
    if (saved != nullptr)
        showSavedView(*saved);
    else if (firstError(workspace->findings) != nullptr || (workspace->trace && !workspace->findings.empty()))
        m_area->reveal("findings", true);
}

void MainWindow::showWelcome() {
    m_pages->setCurrentWidget(m_welcome);
    m_welcome->setFocus();
    refreshChrome();
}

void MainWindow::refreshChrome() {
    const Workspace* workspace = m_document.workspace();
    const bool atWork = m_pages->currentWidget() == m_area;
    const auto choices = offered();
    if (atWork && workspace != nullptr && !choices.empty() && std::ranges::count(choices, m_area->perspective()) == 0) {
        showPerspective(choices.front()->id);
        return;
    }
    m_summary->setVisible(atWork && workspace != nullptr);
    m_transport->setVisible(atWork && m_document.recording() != nullptr);

    QList<std::pair<QString, QString>> tabs;
    if (!atWork)
        tabs.emplace_back("", "Welcome");
    for (const Perspective* perspective : choices)
        tabs.emplace_back(perspective->id, perspective->title);
    const QSignalBlocker blocker(m_tabs);
    while (m_tabs->count() > tabs.size())
        m_tabs->removeTab(m_tabs->count() - 1);
    for (int tab = 0; tab < tabs.size(); ++tab) {
        if (tab == m_tabs->count())
            m_tabs->addTab({});
        m_tabs->setTabData(tab, tabs[tab].first);
        m_tabs->setTabText(tab, tabs[tab].second);
        if (atWork ? tabs[tab].first == m_area->perspective()->id : tab == 0)
            m_tabs->setCurrentIndex(tab);
    }

    const QString title = workspace != nullptr ? qt(workspace->title) : QString();
    const bool edited = !m_document.undoStack()->isClean();
    m_title->setText(title, edited ? "Edited" : "");
    setWindowTitle(title.isEmpty() ? "Shardscope" : title + (edited ? " (edited)" : "") + " – Shardscope");
    for (const auto& enable : m_enablers)
        enable();
}

void MainWindow::watchFile(const QString& file) {
    if (const QStringList old = m_watcher.files() + m_watcher.directories(); !old.empty())
        m_watcher.removePaths(old);
    m_watched = file;
    m_watchedBytes = contentsOf(m_watched);
    // Saving by renaming ends the watch on a file; its folder's goes on.
    if (QFileInfo::exists(m_watched))
        m_watcher.addPaths({m_watched, QFileInfo(m_watched).absolutePath()});
}

void MainWindow::reloadIfChanged() {
    if (!QFileInfo::exists(m_watched))
        return;
    m_watcher.addPath(m_watched);
    const QByteArray bytes = contentsOf(m_watched);
    if (std::exchange(m_watchedBytes, bytes) == bytes)
        return;
    if (m_document.undoStack()->isClean() && (!m_document.busy() || m_reloading)) {
        m_document.reload();
        m_reloading = true;
    } else {
        m_banner->say(m_watched + " has changed on disk. Reload (Ctrl+R) shows it; Undo then brings back your edits.",
                      Severity::Warning);
    }
}

bool MainWindow::event(QEvent* event) {
    // Space plays, except on a button that has the focus.
    if (event->type() == QEvent::ShortcutOverride && static_cast<QKeyEvent*>(event)->key() == Qt::Key_Space &&
        qobject_cast<QAbstractButton*>(focusWidget()) != nullptr) {
        event->accept();
        return true;
    }
    return QWidget::event(event);
}

void MainWindow::closeEvent(QCloseEvent* event) {
    if (!mayDiscardEdits()) {
        event->ignore();
        return;
    }
    m_document.cancel();
    m_area->saveLayout();
    QSettings().setValue("geometry", saveGeometry());
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
    if (!localFilesOf(*event->mimeData()).empty())
        event->acceptProposedAction();
}

void MainWindow::dropEvent(QDropEvent* event) {
    event->acceptProposedAction();
    open(pathsOf(localFilesOf(*event->mimeData())));
}

} // namespace shardscope
