#include "io/csv.h"
#include "io/files.h"
#include "ui/document/background_task.h"
#include "ui/trace/comparison_tables.h"
#include "ui/trace/figures_view.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "ui/widgets/file_dialogs.h"
#include "ui/widgets/panel.h"

#include <QAction>
#include <QBoxLayout>
#include <QClipboard>
#include <QFileDialog>
#include <QGuiApplication>
#include <QHeaderView>
#include <QMenu>
#include <QTabBar>

#include <algorithm>

namespace shardscope {
namespace {

/// In the order of TraceTableKind.
constexpr const char* kTabs[] = {"Ranks",   "Steps",         "Ops",     "Collectives", "Stragglers",
                                 "What If", "Critical Path", "Streams", "Clocks",      "Files"};
constexpr int kOwnTabs = static_cast<int>(std::size(kTabs));
/// They follow those while there is a comparison, in the order of ComparisonTableKind.
constexpr const char* kComparisonTabs[] = {"Change by Op", "Change by Rank", "Change by Op and Rank"};

class TracePanel : public Panel {
public:
    explicit TracePanel(Document& document)
        : Panel(document), m_tabs(new QTabBar), m_model(new FiguresModel(this)),
          m_view(new FiguresView(*m_model, document)), m_summary(new ElidedLabel(document)) {
        m_tabs->setAccessibleName("Tables of the trace");
        m_tabs->setExpanding(false);
        // With those of a comparison, there are thirteen to fit on a laptop's screen.
        m_tabs->setStyleSheet("QTabBar::tab { padding: 6px 7px; }");
        for (const char* title : kTabs)
            m_tabs->addTab(title);
        connect(m_tabs, &QTabBar::currentChanged, this, &TracePanel::fill);
        setUpView();
        m_model->offsetEdited = [this](Rank rank, std::optional<Nanos> offset) { setOffset(rank, offset); };

        setUpComparing();
        m_copy = addNamedAction(this, "Copy the Table as CSV", "copy");
        connect(m_copy, &QAction::triggered, this, [this] { QGuiApplication::clipboard()->setText(qt(csv())); });
        m_export = addNamedAction(this, "Export the Table as CSV…", "export");
        connect(m_export, &QAction::triggered, this, &TracePanel::exportTable);

        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addWidget(m_tabs);
        auto* line = new QHBoxLayout;
        line->setContentsMargins(8, 0, 8, 0);
        line->addWidget(m_summary, 1);
        column->addLayout(line);
        column->addWidget(m_view, 1);
    }

    bool busy() const override { return m_job.busy() || m_comparing.busy(); }

protected:
    void refresh(Changes changes) override {
        if (changes.testFlag(WorkspaceChange))
            takeWorkspace();
        if (changes.testFlag(SelectionChange))
            reveal();
        if (changes.testFlag(ThemeChange)) {
            m_view->viewport()->update();
            m_view->header()->viewport()->update();
        }
    }

private:
    /// Nothing on a tab of the comparison.
    std::optional<TraceTableKind> kind() const {
        if (m_tabs->currentIndex() >= kOwnTabs)
            return std::nullopt;
        return static_cast<TraceTableKind>(m_tabs->currentIndex());
    }
    std::string csv() const { return encodeCsv(asTextTable(m_model->table(), true)); }

    void setUpView() {
        m_view->setAccessibleName("Figures of the trace");
        connect(m_view, &QTreeView::clicked, this, &TracePanel::pick);
        connect(m_view, &QTreeView::activated, this, &TracePanel::pick);
        connect(m_model, &QAbstractItemModel::modelReset, this, &TracePanel::reveal);
    }

    void setUpComparing() {
        m_summary->setAccessibleName("Summary of the comparison");
        m_compare = addNamedAction(this, "Compare With…", "compare");
        auto* menu = new QMenu(this);
        const auto offer = [&](const QString& text, bool folder) {
            connect(menu->addAction(text), &QAction::triggered, this, [this, folder] {
                const QString path = folder ? QFileDialog::getExistingDirectory(this, "Compare With a Folder")
                                            : QFileDialog::getOpenFileName(this, "Compare With a File");
                if (!path.isEmpty())
                    compareWith(path.toStdString());
            });
        };
        offer("A Folder…", true);
        offer("A File…", false);
        m_stopComparing = menu->addAction("Stop Comparing");
        connect(m_stopComparing, &QAction::triggered, this, &TracePanel::stopComparing);
        connect(m_compare, &QAction::triggered, this,
                [this, menu] { menu->popup(mapToGlobal(QPoint(width() - menu->sizeHint().width(), 0))); });
    }

    void compareWith(const std::filesystem::path& other) {
        // Command search reaches the action of a hidden panel too, which may be behind the document.
        const Workspace* workspace = document().workspace();
        if (workspace == nullptr || !workspace->recording)
            return;
        if (workspace->recording != m_recording)
            takeWorkspace();
        m_comparing.start([this, other, first = m_recording](Progress& progress) -> BackgroundTask::Delivery {
            return [this, made = compareWithInput(*first, other, progress)] {
                if (made)
                    showComparison(*made);
                else if (!made.error().cancelled())
                    Q_EMIT document().failed(made.error());
                showSummary();
            };
        });
        showSummary();
    }

    void showComparison(const ComparisonTables& comparison) {
        const bool isFirst = !m_comparison;
        m_comparison = comparison;
        if (isFirst)
            for (const char* title : kComparisonTabs)
                m_tabs->addTab(title);
        if (kind())
            m_tabs->setCurrentIndex(kOwnTabs);
        else
            fill();
    }

    void stopComparing() {
        m_comparing.stop();
        if (!kind())
            m_tabs->setCurrentIndex(0);
        while (m_tabs->count() > kOwnTabs)
            m_tabs->removeTab(kOwnTabs);
        m_comparison.reset();
        showSummary();
    }

    void showSummary() {
        m_summary->setText(m_comparing.busy() ? "Opening the other recording…"
                           : m_comparison     ? qt(m_comparison->summary)
                                              : "");
        m_summary->setVisible(m_comparing.busy() || !kind());
        m_stopComparing->setEnabled(m_comparing.busy() || m_comparison.has_value());
    }

    /// A trace comes with its report. A simulation's is made here, only if somebody looks.
    void takeWorkspace() {
        m_job.stop();
        const Workspace* workspace = document().workspace();
        if (workspace == nullptr || workspace->recording != m_recording)
            stopComparing();
        m_recording = workspace != nullptr ? workspace->recording : nullptr;
        m_compare->setEnabled(m_recording != nullptr);
        m_report = workspace != nullptr ? workspace->trace : nullptr;
        if (m_recording && !m_report) {
            m_job.start([this, recording = m_recording](Progress& progress) -> BackgroundTask::Delivery {
                Result<TraceReport> made = analyseRecording(*recording, {}, progress);
                return [this, report = made ? std::make_shared<const TraceReport>(std::move(*made)) : nullptr] {
                    m_report = report;
                    fill();
                };
            });
        }
        fill();
    }

    void fill() {
        const TraceTable nothing{.whenEmpty = m_recording ? "Adding up…"
                                                          : "Open a trace, or run a job, to see where its time goes."};
        m_view->header()->setSortIndicator(-1, Qt::DescendingOrder);
        if (const std::optional<TraceTableKind> own = kind())
            m_model->setTable(*own, m_report ? traceTable(*own, *m_recording, *m_report) : nothing);
        else
            m_model->setComparison(m_comparison->tables[m_tabs->currentIndex() - kOwnTabs]);
        showSummary();
        const bool hasRows = m_model->rowCount() > 0;
        m_view->hint =
            kind() == TraceTableKind::Clocks ? "Double-click an offset to set it in µs. Clear it to fit it again." : "";
        m_copy->setEnabled(hasRows);
        m_export->setEnabled(hasRows);
        m_view->fitColumns();
    }

    void pick(const QModelIndex& index) {
        const TraceRow row = m_model->table().rows[index.row()];
        Located target{.moment = row.moment};
        if (row.process >= 0)
            target.selection.process = row.process;
        if (const auto spans = row.call ? spansOf(*m_recording, *row.call) : std::vector<Span>(); !spans.empty())
            target.selection = selectionOf(*m_recording, *std::ranges::max_element(spans, {}, &Span::start));
        if (target.moment || target.selection.process)
            document().jumpTo(target);
    }

    /// Only tables with a row for each rank or call can point at the selection.
    void reveal() {
        const Selection& selection = document().selection();
        const bool byRank =
            kind() == TraceTableKind::Ranks || kind() == TraceTableKind::Stragglers || kind() == TraceTableKind::Clocks;
        if (!byRank && kind() != TraceTableKind::Collectives)
            return;
        const std::vector<TraceRow>& rows = m_model->table().rows;
        const auto row = std::ranges::find_if(rows, [&](const TraceRow& one) {
            return byRank ? one.process == selection.process : one.call == selection.call;
        });
        const int number = static_cast<int>(row - rows.begin());
        if (row == rows.end())
            m_view->selectionModel()->clear();
        else if (m_view->currentIndex().row() != number)
            m_view->setCurrentIndex(m_model->index(number, 0));
    }

    void setOffset(Rank rank, std::optional<Nanos> offset) {
        OpenOptions options;
        for (Rank other = 0; other < std::ssize(m_report->facts.clocks); ++other)
            if (const RankClock& clock = m_report->facts.clocks[other];
                clock.basis == RankClock::Basis::Chosen && other != rank)
                options.clockOffsets[other] = clock.offset;
        if (offset)
            options.clockOffsets[rank] = *offset;
        document().reopen(options, "Change Clock Offset");
    }

    void exportTable() {
        const std::string name = (kind() ? traceTableNames()[m_tabs->currentIndex()] : "comparison") + ".csv";
        const QString file = askForFile(this, "Export the Table", qt(name), "CSV");
        if (file.isEmpty())
            return;
        if (const Result<void> written = writeFile(file.toStdString(), csv()); !written)
            Q_EMIT document().failed(written.error());
    }

    QTabBar* m_tabs;
    FiguresModel* m_model;
    FiguresView* m_view;
    ElidedLabel* m_summary;
    QAction* m_compare = nullptr;
    QAction* m_stopComparing = nullptr;
    QAction* m_copy = nullptr;
    QAction* m_export = nullptr;
    std::shared_ptr<const Recording> m_recording;
    std::shared_ptr<const TraceReport> m_report;
    std::optional<ComparisonTables> m_comparison;
    BackgroundTask m_job;
    BackgroundTask m_comparing;
};

} // namespace

Panel* makeTracePanel(Document& document) {
    return new TracePanel(document);
}

} // namespace shardscope
