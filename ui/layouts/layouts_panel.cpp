// Searches the layouts of the open model, and opens any of them in the debugger.

#include "base/text.h"
#include "base/units.h"
#include "cluster/prediction.h"
#include "io/cluster_file.h"
#include "io/model_scenario.h"
#include "ui/document/background_task.h"
#include "ui/layouts/layouts_model.h"
#include "ui/scene/layouts_scene.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"
#include "workspace/model_report.h"

#include <QAction>
#include <QBoxLayout>
#include <QHeaderView>
#include <QLabel>
#include <QMouseEvent>
#include <QPainter>
#include <QSortFilterProxyModel>
#include <QSpinBox>
#include <QSplitter>
#include <QTimer>
#include <QToolTip>
#include <QTreeView>

namespace shardscope {
namespace {

class LayoutsPlotView : public QWidget {
public:
    explicit LayoutsPlotView(const Document& document) : m_document(document) {
        setObjectName("layoutsPlot");
        setAccessibleName("Plot of step time against memory");
        setMouseTracking(true);
        setMinimumSize(240, 140);
    }

    std::function<void(std::size_t)> clicked;

    void present(const SearchResult* result, int open, const QString& otherwise) {
        m_layouts = result != nullptr ? std::optional(LayoutsPlot(*result, m_document.theme(), open)) : std::nullopt;
        m_emptyText = otherwise;
        layOut();
    }

    void ring(std::optional<std::size_t> candidate) {
        if (!m_layouts)
            return;
        m_figure->setSelected(m_layouts->plot.selected = candidate ? m_layouts->pointOf(*candidate) : std::nullopt);
        update();
    }

protected:
    void paintEvent(QPaintEvent*) override {
        QPainter painter(this);
        painter.fillRect(rect(), m_document.theme().canvas);
        painter.setRenderHint(QPainter::Antialiasing);
        if (m_figure)
            m_figure->paint(painter, m_document.theme());
        else
            drawEmptyState(painter, rect(), m_emptyText, m_document.theme());
    }

    void resizeEvent(QResizeEvent*) override { layOut(); }

    void mouseMoveEvent(QMouseEvent* event) override {
        const std::optional<PlotHit> hit = m_figure ? m_figure->hitAt(event->position()) : std::nullopt;
        setCursor(hit ? Qt::PointingHandCursor : Qt::ArrowCursor);
        QToolTip::showText(event->globalPosition().toPoint(), hit ? plainTooltip(hit->tooltip) : QString(), this);
    }

    void mousePressEvent(QMouseEvent* event) override {
        if (const auto hit =
                m_figure && event->button() == Qt::LeftButton ? m_figure->hitAt(event->position()) : std::nullopt)
            clicked(m_layouts->candidateAt(hit->index));
    }

private:
    void layOut() {
        m_figure.reset();
        if (m_layouts)
            m_figure.emplace(m_layouts->plot, QRectF(rect()).adjusted(12, 6, -12, -6));
        update();
    }

    const Document& m_document;
    std::optional<LayoutsPlot> m_layouts;
    std::optional<PlotFigure> m_figure;
    QString m_emptyText;
};

class LayoutsPanel : public Panel {
public:
    explicit LayoutsPanel(Document& document)
        : Panel(document), m_devices(new QSpinBox), m_status(plainLabel()), m_plot(new LayoutsPlotView(document)),
          m_table(new QTreeView), m_model(new LayoutsModel(this)), m_sorted(new QSortFilterProxyModel(this)) {
        m_devices->setAccessibleName("Devices");
        m_devices->setRange(1, 1 << 20);
        m_devices->setKeyboardTracking(false);
        m_devices->setButtonSymbols(QAbstractSpinBox::NoButtons);
        connect(m_devices, &QSpinBox::valueChanged, this, [this](int devices) {
            m_space.devices = devices;
            search();
        });
        m_status->setAccessibleName("Result of the search");
        m_status->setWordWrap(true);
        m_plot->clicked = [this](std::size_t candidate) { open(static_cast<int>(candidate)); };
        setUpTable();
        setUpActions();

        auto* bar = new QHBoxLayout;
        bar->setContentsMargins(12, 6, 12, 6);
        bar->setSpacing(8);
        bar->addWidget(plainLabel("Devices", Tone::Dim));
        bar->addWidget(m_devices);
        bar->addWidget(m_status, 1);
        auto* halves = new QSplitter;
        halves->setChildrenCollapsible(false);
        halves->addWidget(m_plot);
        halves->addWidget(m_table);
        halves->setSizes({4000, 6000});
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addLayout(bar);
        column->addWidget(halves, 1);
        setFocusProxy(m_table);
    }

    bool busy() const override { return m_task.busy(); }

    std::optional<Picture> picture(bool) const override {
        if (!m_model->result())
            return std::nullopt;
        const std::shared_ptr<const Scene> scene = makeSearchPicture(m_model->result(), m_cluster);
        return Picture{scene, {{}, scene->size()}};
    }

protected:
    void refresh(Changes changes) override {
        if (changes & WorkspaceChange)
            follow();
        if (changes & (WorkspaceChange | ThemeChange))
            present();
    }

private:
    void setUpTable() {
        m_sorted->setSourceModel(m_model);
        m_sorted->setSortRole(LayoutsModel::kSortRole);
        m_table->setAccessibleName("Layouts");
        m_table->setModel(m_sorted);
        m_table->setFrameShape(QFrame::NoFrame);
        m_table->setRootIsDecorated(false);
        m_table->setUniformRowHeights(true);
        m_table->setAllColumnsShowFocus(true);
        m_table->setSortingEnabled(true);
        m_table->sortByColumn(LayoutsModel::Place, Qt::AscendingOrder);
        m_table->header()->setSortIndicatorShown(false);
        m_table->header()->setMinimumSectionSize(24);
        const char* widest[] = {"▸ 8,888", "88.8 ms", "8.88 GiB", "MFU", "888", "mp", "88", "Micro"};
        for (int column = 0; column < LayoutsModel::Extras; ++column)
            m_table->setColumnWidth(column, m_table->fontMetrics().horizontalAdvance(widest[column]) + 18);
        const auto openRow = [this](const QModelIndex& index) { open(m_sorted->mapToSource(index).row()); };
        connect(m_table, &QTreeView::clicked, this, openRow);
        connect(m_table, &QTreeView::activated, this, openRow);
        connect(m_table->selectionModel(), &QItemSelectionModel::currentRowChanged, this,
                [this](const QModelIndex& index) {
                    m_plot->ring(index.isValid() ? std::optional<std::size_t>(m_sorted->mapToSource(index).row())
                                                 : std::nullopt);
                });
    }

    void setUpActions() {
        m_openFastest = addNamedAction(this, "Open the Fastest Layout");
        connect(m_openFastest, &QAction::triggered, this, [this] { open(0); });
        m_stop = addNamedAction(this, "Stop Searching", "close");
        connect(m_stop, &QAction::triggered, this, [this] {
            m_task.stop();
            m_problem = "The search was stopped. Change the number of devices to start another.";
            present();
        });
        m_tick.setInterval(200);
        connect(&m_tick, &QTimer::timeout, this, &LayoutsPanel::showStatus);
    }

    /// Opening another layout of the same model on the same cluster needs no new search.
    void follow() {
        const Workspace* workspace = document().workspace();
        const bool modelled = workspace != nullptr && hasBuiltInModel(*workspace);
        m_devices->setEnabled(modelled);
        m_opening = -1;
        if (!modelled) {
            m_task.stop();
            m_job.reset();
            m_model->setResult(nullptr);
            m_problem = "Open a scenario with a built-in model to search its layouts";
            return;
        }
        const ModelJob job = readModelJob(*workspace->scenario).value();
        const SearchSpace space = readSearchSpace(*workspace->scenario).value();
        const bool sameSearch = m_job && withChoicesOf(*m_job, job) == job && space == m_space &&
                                writeCluster(m_cluster) == writeCluster(workspace->job->cluster);
        m_job = job;
        m_space = space;
        m_cluster = workspace->job->cluster;
        const QSignalBlocker quiet(m_devices);
        m_devices->setValue(space.devices);
        if (!sameSearch)
            search();
    }

    /// `job` with all that a search varies taken from `other`.
    static ModelJob withChoicesOf(ModelJob job, const ModelJob& other) {
        const ParallelLayout kept = std::exchange(job.layout, other.layout);
        job.layout.overlap = kept.overlap;
        job.layout.bucketBytes = kept.bucketBytes;
        job.model.microBatch = other.model.microBatch;
        job.model.recompute = other.model.recompute;
        return job;
    }

    void search() {
        m_model->setResult(nullptr);
        m_task.start([job = *m_job, space = m_space,
                      cluster = m_cluster](Progress& progress) { return searchLayouts(job, space, cluster, progress); },
                     [this](Result<SearchResult> result) {
                         m_problem = result ? QString() : qt(asSentence(result.error().message));
                         m_model->setResult(result ? std::make_shared<const SearchResult>(std::move(*result))
                                                   : nullptr);
                         present();
                         m_table->scrollToTop();
                     });
        m_problem = "Searching…";
        m_tick.start();
        present();
    }

    void present() {
        m_open = m_job ? m_model->markOpen(*m_job) : -1;
        m_plot->present(m_model->result().get(), m_open, m_problem);
        m_table->setVisible(m_model->result() != nullptr);
        m_openFastest->setEnabled(m_model->result() && m_model->result()->fitting > 0);
        m_stop->setVisible(m_task.busy());
        m_table->setCurrentIndex(m_sorted->mapFromSource(m_model->index(m_open, 0)));
        m_plot->ring(m_open < 0 ? std::nullopt : std::optional<std::size_t>(m_open));
        showStatus();
    }

    void showStatus() {
        if (const Progress* progress = m_task.progress())
            return m_status->setText(
                qt(fmt::format("{}: {}", progress->phase(), formatPercent(std::max(progress->fraction(), 0.0)))));
        m_tick.stop();
        const auto& result = m_model->result();
        if (!result)
            return m_status->setText({});
        const std::string place = m_open < 0 ? ""
                                  : result->candidates[m_open].fits
                                      ? "; the open one is number " + formatCount(m_open + 1)
                                      : "; the open one does not";
        m_status->setText(summarizeSearch(*result) +
                          qt(fmt::format("{}. Times are {}.", place, predictionOf(m_cluster).summary())));
    }

    void open(int candidate) {
        if (candidate == m_open || (candidate == m_opening && document().busy()))
            return;
        m_opening = candidate;
        const ModelJob& job = m_model->result()->candidates[candidate].job;
        m_table->setCurrentIndex(m_sorted->mapFromSource(m_model->index(candidate, 0)));
        document().edit(withLayout(*document().workspace()->scenario, job), qt("Open " + describe(job.layout)));
    }

    QSpinBox* m_devices;
    QLabel* m_status;
    LayoutsPlotView* m_plot;
    QTreeView* m_table;
    LayoutsModel* m_model;
    QSortFilterProxyModel* m_sorted;
    QAction* m_openFastest = nullptr;
    QAction* m_stop = nullptr;
    QTimer m_tick;
    BackgroundTask m_task;

    /// What the debugger shows, and what was searched.
    std::optional<ModelJob> m_job;
    SearchSpace m_space;
    Cluster m_cluster;
    /// What to say while there is no result.
    QString m_problem;
    int m_open = -1;
    int m_opening = -1;
};

} // namespace

Panel* makeLayoutsPanel(Document& document) {
    return new LayoutsPanel(document);
}

} // namespace shardscope
