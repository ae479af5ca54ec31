#include "base/text.h"
#include "ui/fork/fork_view.h"
#include "ui/fork/search_pages.h"
#include "ui/trace/comparison_tables.h"
#include "ui/trace/figures_view.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"

#include <QAction>
#include <QBoxLayout>
#include <QFileDialog>
#include <QHeaderView>
#include <QMenu>
#include <QStackedWidget>
#include <QTabBar>

#include <algorithm>

namespace shardscope {
namespace {

/// The open run (B) beside its parent or any other (A), and the searches over many runs.
class ForkPanel : public Panel {
public:
    explicit ForkPanel(Document& document)
        : Panel(document), m_tabs(new QTabBar), m_pages(new QStackedWidget), m_view(new ForkView(document)),
          m_model(new FiguresModel(this)), m_table(new FiguresView(*m_model, document)),
          m_schedule(new SchedulePage(document)), m_shrink(new ShrinkPage(document)) {
        m_tabs->setAccessibleName("Parts of the comparison");
        m_tabs->setExpanding(false);
        for (const char* title : {"Timelines", "Values", "Bytes", "Memory", "Ops", "Busy Time", "Schedule", "Shrink"})
            m_tabs->addTab(title);
        m_table->setAccessibleName("Figures of the two runs");
        for (QWidget* page : std::initializer_list<QWidget*>{m_view, m_table, m_schedule, m_shrink})
            m_pages->addWidget(page);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addWidget(m_tabs);
        column->addWidget(m_pages, 1);
        setUpActions();
        connect(m_tabs, &QTabBar::currentChanged, this, &ForkPanel::showTab);
        connect(m_table, &QTreeView::clicked, this, &ForkPanel::pick);
        connect(m_table, &QTreeView::activated, this, &ForkPanel::pick);
        connect(&document, &Document::opened, this, [this] {
            m_tabs->setCurrentIndex(Timelines);
            if (std::exchange(m_other, nullptr))
                compare();
        });
    }

    bool busy() const override { return m_task.busy() || m_schedule->busy() || m_shrink->busy(); }
    std::optional<Picture> picture(bool /*asSeen*/) const override {
        const auto scene = m_view->scene();
        return scene ? std::optional(Picture{scene, QRectF({}, scene->size())}) : std::nullopt;
    }

protected:
    void refresh(Changes changes) override {
        if (changes.testFlag(WorkspaceChange)) {
            compare();
            if (document().workspace() != nullptr && document().workspace()->parent &&
                m_tabs->currentIndex() >= ScheduleTab)
                m_tabs->setCurrentIndex(Timelines);
        }
        if (changes.testAnyFlags(WorkspaceChange | ThemeChange)) {
            m_schedule->refresh();
            m_shrink->refresh();
            m_table->viewport()->update();
        }
        m_view->update();
    }

private:
    enum Tab { Timelines, Values, BytesSent, Memory, Ops, BusyTime, ScheduleTab, ShrinkTab };

    void setUpActions() {
        const auto add = [this](const QString& text, const QString& icon, auto run) {
            QAction* action = addNamedAction(this, text, icon);
            connect(action, &QAction::triggered, this, run);
            return action;
        };
        add("Fork at the Cursor…", "path", [this] {
            Q_EMIT document().panelWanted("faults");
            if (auto* form = window()->findChild<Panel*>("faults"))
                form->setFocus();
        });
        m_difference = add("Go to the First Differing Value", "follow", [this] {
            if (m_view->scene() && m_runs->comparison && m_runs->comparison->firstDifference)
                document().jumpTo(locate(*document().workspace(), m_runs->comparison->firstDifference->place));
        });
        add("Check the Schedule for Hangs and Races", "ok", [this] {
            m_tabs->setCurrentIndex(ScheduleTab);
            m_schedule->start();
        });
        add("Shrink the Failing Job", "fold", [this] {
            m_tabs->setCurrentIndex(ShrinkTab);
            m_shrink->start();
        });
        auto* menu = new QMenu(this);
        for (const bool folder : {false, true})
            menu->addAction(folder ? "A Folder…" : "A File…", this, [this, folder] {
                const QString path = folder ? QFileDialog::getExistingDirectory(this, "Compare With a Folder")
                                            : QFileDialog::getOpenFileName(this, "Compare With a File");
                if (!path.isEmpty())
                    compare(path.toStdString());
            });
        menu->addAction("Its Parent", this, [this] {
            m_other = nullptr;
            compare();
        });
        addNamedAction(this, "Compare This Run With", "compare")->setMenu(menu);
    }

    /// With a path, it first opens that as A.
    void compare(const std::filesystem::path& path = {}) {
        using Prepared = Result<std::shared_ptr<const ComparedRuns>>;
        take(nullptr, "Comparing…");
        m_task.start(
            [open = document().state().workspace, other = m_other, path](Progress& progress) -> Prepared {
                return prepareComparison(open, path.empty() ? other : SS_TRY(openWorkspace({path}, {}, progress)),
                                         progress);
            },
            [this, chosen = !path.empty()](const Prepared& runs) {
                if (runs && chosen)
                    m_other = (*runs)->comparison->sides[0];
                take(runs.value_or(nullptr), runs ? "" : qt(asSentence(runs.error().text())));
                if (!runs && chosen) {
                    Q_EMIT document().failed(runs.error());
                    compare();
                }
            });
    }

    void take(std::shared_ptr<const ComparedRuns> runs, const QString& emptyText) {
        m_runs = std::move(runs);
        m_view->setRuns(m_runs, emptyText);
        m_difference->setEnabled(m_runs && m_runs->comparison && m_runs->comparison->firstDifference);
        showTab();
    }

    TraceTable tableOfTab(int tab) const {
        if (!m_runs || !m_runs->comparison)
            return {.whenEmpty = "Fork the run, or compare it with another, to see what differs."};
        const RecordingComparison& recordings = m_runs->comparison->recordings;
        if (tab == Values)
            return valueTable(*m_runs->comparison);
        if (tab == Memory)
            return sizeTable(recordings.memoryByProcess, "peak memory of");
        if (tab != BytesSent)
            return comparisonTable(tab == Ops ? ComparisonTableKind::ByOp : ComparisonTableKind::ByRank, recordings,
                                   m_runs->summaries[1]->recording());
        std::vector<SizeChange> rows = {{"in all", recordings.sent.bytes}};
        for (const SizeChange& change : recordings.sentByKind)
            rows.push_back({"in " + change.name, change.bytes});
        for (const SizeChange& change : recordings.sentByProcess)
            rows.push_back({"by " + change.name, change.bytes});
        return sizeTable(rows, recordings.perStep ? "sent per step" : "sent");
    }

    void showTab() {
        const int tab = m_tabs->currentIndex();
        m_pages->setCurrentIndex(tab == Timelines ? 0 : tab < ScheduleTab ? 1 : 2 + tab - ScheduleTab);
        if (m_pages->currentWidget() != m_table)
            return;
        m_table->header()->setSortIndicator(-1, Qt::DescendingOrder);
        m_model->setComparison(tableOfTab(tab));
        m_table->fitColumns(tab != Values);
    }

    void pick(const QModelIndex& index) {
        const TraceRow& row = m_model->table().rows[index.row()];
        if (row.process >= 0)
            document().jumpTo({{.process = row.process}});
        if (m_tabs->currentIndex() != Values)
            return;
        const Recording& recording = *document().recording();
        const auto& name = std::get<std::string>(row.cells[0]);
        const auto* step = std::get_if<std::int64_t>(&row.cells[1]);
        for (ProcessId process = 0; process < std::ssize(recording.processes); ++process) {
            const std::vector<Phase>& steps = recording.processes[process].steps;
            const auto phase = std::ranges::find(steps, step != nullptr ? *step - 1 : INT32_MAX, &Phase::step);
            if (const auto version = recording.values->peek(process, name, phase == steps.end() ? kNever : phase->end))
                return document().jumpTo({{.process = process, .variable = name}, version->written});
        }
    }

    QTabBar* m_tabs;
    QStackedWidget* m_pages;
    ForkView* m_view;
    FiguresModel* m_model;
    FiguresView* m_table;
    SchedulePage* m_schedule;
    ShrinkPage* m_shrink;
    QAction* m_difference = nullptr;
    /// What the user chose as A; null for the parent.
    WorkspacePtr m_other;
    std::shared_ptr<const ComparedRuns> m_runs;
    BackgroundTask m_task;
};

} // namespace

Panel* makeForkPanel(Document& document) {
    return new ForkPanel(document);
}

} // namespace shardscope
