#include "ui/cluster/cluster_panel.h"

#include "base/units.h"
#include "io/cluster_file.h"
#include "io/files.h"
#include "ui/cluster/cluster_form.h"
#include "ui/scene/calibration_scene.h"
#include "ui/scene/cluster_scene.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/file_dialogs.h"
#include "ui/widgets/scene_view.h"
#include "ui/widgets/text_block.h"

#include <QAction>
#include <QBoxLayout>
#include <QCheckBox>
#include <QEvent>
#include <QFileDialog>
#include <QLabel>
#include <QPushButton>
#include <QTabBar>
#include <QTimer>
#include <QUndoStack>

namespace shardscope {
namespace {

constexpr int kHostsTab = 0, kCalibrationTab = 1;

} // namespace

/// An edit while no job is open, which has no scenario to go into.
class ClusterPanel::BenchEdit : public QUndoCommand {
public:
    BenchEdit(ClusterPanel& panel, Cluster cluster, const QString& text)
        : QUndoCommand(text), m_panel(panel), m_other(std::move(cluster)) {}

    void undo() override { redo(); }
    void redo() override { m_panel.showCluster(std::exchange(m_other, m_panel.cluster())); }

private:
    ClusterPanel& m_panel;
    Cluster m_other;
};

ClusterPanel::ClusterPanel(Document& document)
    : Panel(document), m_cluster(*clusterPreset("a100")), m_tabs(new QTabBar), m_view(new SceneView(document)),
      m_form(new ClusterForm), m_status(plainLabel({}, Tone::Dim)),
      m_fromThis(new QCheckBox("Start from this cluster")), m_use(new QPushButton("Use Fitted Cluster")),
      m_cancel(new QPushButton("Cancel")), m_ticker(new QTimer(this)) {
    addActions();
    arrange();
    m_view->installEventFilter(this);
    connect(m_tabs, &QTabBar::currentChanged, this, [this] { showPicture(); });
    connect(m_form, &ClusterForm::edited, this,
            [this](const Cluster& cluster, const QString& what) { apply(cluster, what); });
    connect(m_form, &ClusterForm::refused, this, [this](const QString& reason) { showStatus(reason, true); });
    connect(m_use, &QPushButton::clicked, this, [this] { apply(m_report->cluster, "Use Fitted Cluster"); });
    connect(m_cancel, &QPushButton::clicked, this, [this] {
        m_task.stop();
        showStatus();
    });
    connect(m_ticker, &QTimer::timeout, this, [this] { showStatus(); });
    connect(m_view, &SceneView::clicked, this, [this](QPointF point) {
        if (const auto hit = m_scene ? m_scene->hitAt(point) : std::nullopt; hit && hit->selection.process)
            this->document().select(hit->selection);
    });
    // An edit that failed or was cancelled leaves the job on the cluster that it had.
    connect(&document, &Document::busyChanged, this, [this] {
        if (isVisible() && !this->document().busy() && hasJob())
            showCluster(this->document().workspace()->job->cluster);
    });
}

void ClusterPanel::addActions() {
    connect(addNamedAction(this, "Calibrate…"), &QAction::triggered, this, [this] {
        std::vector<std::filesystem::path> paths;
        for (const QString& file : QFileDialog::getOpenFileNames(this, "Calibrate From Logs, Tables or Traces"))
            paths.emplace_back(file.toStdString());
        if (!paths.empty())
            calibrateFrom(paths);
    });
    connect(addNamedAction(this, "Open Cluster…", "open"), &QAction::triggered, this, [this] {
        if (const QString file = QFileDialog::getOpenFileName(this, "Open Cluster"); !file.isEmpty())
            openCluster(file.toStdString());
    });
    connect(addNamedAction(this, "Save Cluster As…", "save"), &QAction::triggered, this, [this] {
        const QString file = askForFile(this, "Save Cluster", qt(m_cluster.name) + ".yaml", "Clusters");
        if (!file.isEmpty())
            saveCluster(file.toStdString());
    });
}

void ClusterPanel::arrange() {
    m_tabs->addTab("Hosts and Links");
    m_tabs->addTab("Calibration");
    m_tabs->setAccessibleName("Cluster views");
    m_tabs->setDrawBase(false);
    m_tabs->setExpanding(false);
    m_view->setAccessibleName("Cluster picture");
    m_view->setEmptyText("Calibrate… fits a cluster to nccl-tests logs, tables of all-reduce or step times, Paddle's "
                         "op table or a trace");
    m_fromThis->setToolTip("Calibrate from the figures on the right, and not from the preset that suits the files");
    m_status->setObjectName("status");
    m_status->setWordWrap(true);
    m_use->setObjectName("primary");
    setFocusProxy(m_view);

    auto* top = new QHBoxLayout;
    top->setContentsMargins(8, 0, 12, 0);
    top->addWidget(m_tabs);
    top->addStretch();
    top->addWidget(m_fromThis);
    auto* bottom = new QHBoxLayout;
    bottom->setContentsMargins(12, 6, 12, 6);
    bottom->setSpacing(8);
    bottom->addWidget(m_status, 1);
    bottom->addWidget(m_cancel);
    bottom->addWidget(m_use);
    auto* left = new QVBoxLayout;
    left->addLayout(top);
    left->addWidget(m_view, 1);
    left->addLayout(bottom);

    QScrollArea* editor = scrollingColumn("Settings of the cluster");
    editor->setWidget(m_form);
    editor->setFixedWidth(fontMetrics().horizontalAdvance("Arithmetic efficiency 989.55 TFLOPS") + 96);
    auto* row = new QHBoxLayout(this);
    row->setContentsMargins({});
    row->setSpacing(0);
    row->addLayout(left, 1);
    row->addWidget(editor);
}

bool ClusterPanel::hasJob() const {
    return document().workspace() != nullptr && document().workspace()->job;
}

void ClusterPanel::refresh(Changes changes) {
    if (!changes.testFlag(WorkspaceChange))
        return;
    const Workspace* workspace = document().workspace();
    if (workspace != nullptr && workspace->prediction && workspace->prediction->report) {
        m_report = workspace->prediction->report;
        m_tabs->setCurrentIndex(kCalibrationTab);
    }
    const Cluster* shown = workspace != nullptr ? clusterShownBy(*workspace) : nullptr;
    showCluster(shown != nullptr ? *shown : m_cluster);
}

void ClusterPanel::apply(const Cluster& cluster, const QString& what, std::string named) {
    if (!hasJob())
        return document().undoStack()->push(new BenchEdit(*this, cluster, what));
    if (named.empty())
        named = writeInlineCluster(cluster);
    const Workspace& workspace = *document().workspace();
    if (workspace.scenario) {
        Scenario scenario = *workspace.scenario;
        scenario.cluster = std::move(named);
        document().edit(scenario, what);
    } else {
        OpenOptions options = workspace.options;
        options.cluster = std::move(named);
        document().reopen(options, what);
    }
    showCluster(cluster);
}

void ClusterPanel::calibrateFrom(const std::vector<std::filesystem::path>& paths) {
    CalibrationOptions options;
    if (m_fromThis->isChecked())
        options.start = m_cluster;
    if (const Workspace* workspace = document().workspace(); workspace != nullptr && workspace->scenario)
        options.batchSize = workspace->scenario->assume.batchSize.value_or(0);
    m_task.start([paths, options](Progress& progress) { return calibrate(paths, options, progress); },
                 [this](Result<CalibrationReport> report) {
                     if (!report)
                         return showStatus(qt(report.error().text()), true);
                     m_report = std::make_shared<const CalibrationReport>(std::move(*report));
                     m_tabs->setCurrentIndex(kCalibrationTab);
                     if (hasJob())
                         showCluster(m_cluster);
                     else
                         apply(m_report->cluster, "Calibrate");
                 });
    showStatus();
}

void ClusterPanel::openCluster(const std::filesystem::path& file) {
    if (const Result<Cluster> cluster = loadCluster(file.string()))
        apply(*cluster, "Open Cluster", file.string());
    else
        showStatus(qt(cluster.error().text()), true);
}

void ClusterPanel::saveCluster(const std::filesystem::path& file) {
    const Result<void> written = writeFile(file, writeCluster(m_cluster));
    if (written && !hasJob())
        document().undoStack()->setClean();
    showStatus(qt(written ? fmt::format("Saved {} to {}.", m_cluster.name, file.string()) : written.error().text()),
               !written);
}

void ClusterPanel::showCluster(const Cluster& cluster) {
    m_cluster = cluster;
    m_form->setCluster(m_cluster);
    showPicture();
    showStatus();
}

void ClusterPanel::showPicture() {
    const QSizeF room = m_view->size();
    const int ranks = hasJob() ? ranksOnDevices(*document().workspace()) : 0;
    if (m_tabs->currentIndex() == kHostsTab)
        m_scene = std::make_shared<const ClusterScene>(m_cluster, ranks, room);
    else
        m_scene = m_report ? std::make_shared<const CalibrationScene>(*m_report, room) : nullptr;
    m_view->setScene(m_scene);
    m_fromThis->setVisible(m_tabs->currentIndex() == kCalibrationTab);
}

void ClusterPanel::showStatus(const QString& text, bool isError) {
    constexpr int kTickMillis = 100;
    const Progress* progress = m_task.progress();
    const bool offersFit = m_report && fingerprintOf(m_report->cluster) != fingerprintOf(m_cluster);
    m_cancel->setVisible(progress != nullptr);
    m_use->setVisible(progress == nullptr && offersFit);
    if (progress != nullptr)
        m_ticker->start(kTickMillis);
    else
        m_ticker->stop();

    std::string usual = hasJob()
                            ? "A change on the right runs the job again. Undo goes back."
                            : "No job is open. Save this cluster, and name the file under 'cluster:' in a scenario.";
    if (progress != nullptr)
        usual = progress->phase() + "… " + (progress->fraction() > 0 ? formatPercent(progress->fraction()) : "");
    m_status->setStyleSheet(isError ? "color:" + document().theme().failure.name() : QString());
    m_status->setText(text.isEmpty() ? qt(usual) : text);
}

bool ClusterPanel::eventFilter(QObject* watched, QEvent* event) {
    if (event->type() == QEvent::Resize)
        showPicture();
    return Panel::eventFilter(watched, event);
}

std::optional<Panel::Picture> ClusterPanel::picture(bool asSeen) const {
    return m_view->picture(asSeen);
}

Panel* makeClusterPanel(Document& document) {
    return new ClusterPanel(document);
}

} // namespace shardscope
