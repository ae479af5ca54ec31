#include "base/text.h"
#include "base/units.h"
#include "graph/stages.h"
#include "ui/graph/graph_view.h"
#include "ui/passes/comparison_models.h"
#include "ui/passes/ps_passes.h"
#include "ui/widgets/controls.h"

#include <QAction>
#include <QBoxLayout>
#include <QCheckBox>
#include <QComboBox>
#include <QHeaderView>
#include <QLabel>
#include <QPainter>
#include <QScopedValueRollback>
#include <QStackedWidget>
#include <QTabBar>
#include <QTableView>
#include <QTreeWidget>

namespace shardscope {
namespace {

enum Page { OpsPage, TensorsPage, GraphPage };

class Table : public QTableView {
public:
    Table(Document& document, const QString& name, QAbstractItemModel* model, QString whenEmpty)
        : m_document(document), m_whenEmpty(std::move(whenEmpty)) {
        setAccessibleName(name);
        model->setParent(this);
        setModel(model);
        setShowGrid(false);

        setSelectionBehavior(SelectRows);
        setSelectionMode(SingleSelection);
        setTabKeyNavigation(false);
        verticalHeader()->hide();
        verticalHeader()->setDefaultSectionSize(2 * fontMetrics().height() + 8);
        horizontalHeader()->setDefaultAlignment(Qt::AlignLeft | Qt::AlignVCenter);
        horizontalHeader()->setHighlightSections(false);
        horizontalHeader()->setMinimumSectionSize(22);
        horizontalHeader()->setSectionResizeMode(QHeaderView::Stretch);
    }

    void showRow(int row) {
        if (row < 0)
            selectionModel()->clear();
        else if (row != currentIndex().row())
            setCurrentIndex(model()->index(row, 0));
    }

protected:
    void paintEvent(QPaintEvent* event) override {
        QTableView::paintEvent(event);
        if (model()->rowCount() == 0) {
            QPainter painter(viewport());
            drawEmptyState(painter, viewport()->rect(), m_whenEmpty, m_document.theme());
        }
    }

private:
    Document& m_document;
    QString m_whenEmpty;
};

class PassesPanel : public Panel {
public:
    explicit PassesPanel(Document& document) : Panel(document) {
        m_frames->addWidget(makeContent());
        QLabel* empty = plainLabel("No pass ran on this job. Open a one-device program with meshes and annotations to "
                                   "step through its passes.",
                                   Tone::Dim);
        empty->setAlignment(Qt::AlignCenter);
        empty->setWordWrap(true);
        m_frames->addWidget(empty);
        auto* layout = new QVBoxLayout(this);
        layout->setContentsMargins(0, 0, 0, 0);
        layout->addWidget(m_frames);
        connectParts();
    }

    std::optional<Picture> picture(bool asSeen) const override {
        return m_tabs->currentIndex() == GraphPage ? m_graph->still(asSeen) : std::nullopt;
    }
    bool busy() const override { return m_job.busy() || m_graph->busy(); }

protected:
    void refresh(Changes changes) override {
        m_ops->setTheme(document().theme());
        m_opTable->viewport()->update();
        const Workspace* workspace = document().workspace();
        if (changes.testFlag(WorkspaceChange)) {
            m_plan =
                workspace != nullptr && workspace->plan && !workspace->plan->stages.empty() ? workspace->plan : nullptr;
            if (workspace != nullptr && !m_plan)
                m_plan = passesOfPsJob(*workspace);
            m_frames->setCurrentIndex(m_plan ? 0 : 1);
            listPasses();
        }
        if (!m_plan)
            return;
        const Rank rank = std::min(document().focusedProcess(), m_ranks->count() - 1);
        if (changes.testFlag(WorkspaceChange) || rank != m_rank) {
            m_rank = rank;
            m_ranks->setCurrentIndex(rank);
            compare();
        } else if (changes.testFlag(SelectionChange)) {
            showSelection();
        }
    }

private:
    QWidget* makeContent() {
        m_ranks->setAccessibleName("Rank");
        m_stages->setAccessibleName("Passes");
        m_stages->setColumnCount(2);
        m_stages->setHeaderLabels({"Pass", "Ops"});
        m_stages->headerItem()->setTextAlignment(1, Qt::AlignRight | Qt::AlignVCenter);
        m_stages->setRootIsDecorated(false);
        m_stages->header()->setStretchLastSection(false);
        m_stages->header()->setSectionResizeMode(0, QHeaderView::Stretch);
        m_stages->setColumnWidth(1, fontMetrics().horizontalAdvance("100,000") + 8);
        m_stages->setFixedWidth(fontMetrics().horizontalAdvance("10. complete backward 100,000") + 24);
        auto* side = new QVBoxLayout;
        side->addWidget(m_ranks);
        side->addWidget(m_stages);

        m_summary->setWordWrap(true);
        m_summary->setTextInteractionFlags(Qt::TextSelectableByMouse);
        m_counts->setWordWrap(true);
        m_against->setAccessibleName("Compare with");
        m_onlyDifferences->setChecked(true);
        auto* heading = new QHBoxLayout;
        heading->addWidget(m_title, 1);
        heading->addWidget(plainLabel("Compare with", Tone::Dim));
        heading->addWidget(m_against);
        for (const char* name : {"Ops", "Tensors", "Graph"})
            m_tabs->addTab(name);
        m_tabs->setAccessibleName("Comparison");
        m_tabs->setExpanding(false);
        auto* tabs = new QHBoxLayout;
        tabs->addWidget(m_tabs);
        tabs->addStretch();
        tabs->addWidget(m_onlyDifferences);

        m_opTable->horizontalHeader()->setSectionResizeMode(OpPairModel::Sign, QHeaderView::Fixed);
        m_opTable->horizontalHeader()->setSectionResizeMode(OpPairModel::Source, QHeaderView::Interactive);
        m_opTable->setColumnWidth(OpPairModel::Source, fontMetrics().horizontalAdvance("modeling.py:1000") + 12);
        m_opTable->setColumnWidth(OpPairModel::Sign, 22);
        for (QWidget* page : std::initializer_list<QWidget*>{m_opTable, m_tensorTable, m_graph})
            m_pages->addWidget(page);
        auto* main = new QVBoxLayout;
        main->addLayout(heading);
        main->addWidget(m_summary);
        main->addWidget(m_counts);
        main->addLayout(tabs);
        main->addWidget(m_pages, 1);

        auto* content = new QWidget;
        auto* row = new QHBoxLayout(content);
        row->setContentsMargins(8, 6, 8, 0);
        row->setSpacing(14);
        side->setSpacing(6);
        main->setSpacing(4);
        row->addLayout(side);
        row->addLayout(main, 1);
        return content;
    }

    void connectParts() {
        for (const int step : {-1, 1}) {
            QAction* action = step < 0 ? addNamedAction(this, "Previous Pass", "chevron-up", Qt::Key_BracketLeft)
                                       : addNamedAction(this, "Next Pass", "chevron-down", Qt::Key_BracketRight);
            action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
            connect(action, &QAction::triggered, this, [this, step] {
                if (QTreeWidgetItem* next = m_stages->topLevelItem(stage() + step))
                    m_stages->setCurrentItem(next);
            });
        }
        connect(m_stages, &QTreeWidget::currentItemChanged, this, &PassesPanel::compare);
        connect(m_against, &QComboBox::activated, this, &PassesPanel::compare);
        connect(m_onlyDifferences, &QCheckBox::toggled, this, &PassesPanel::showComparison);
        connect(m_ranks, &QComboBox::activated, this, [this](int rank) { document().select({.process = rank}); });
        connect(m_tabs, &QTabBar::currentChanged, this, [this](int page) {
            m_pages->setCurrentIndex(page);
            m_onlyDifferences->setVisible(page == OpsPage);
            showGraph(GraphView::Aim::Whole);
        });
        connect(m_opTable->selectionModel(), &QItemSelectionModel::currentChanged, this,
                [this](const QModelIndex& index) {
                    if (index.isValid() && !m_echoing)
                        document().select({.process = document().selection().process, .op = m_ops->opAt(index)});
                });
        connect(m_tensorTable->selectionModel(), &QItemSelectionModel::currentChanged, this,
                [this](const QModelIndex& index) {
                    if (index.isValid() && !m_echoing)
                        document().select(
                            {.process = document().selection().process, .variable = m_tensors->nameAt(index.row())});
                });
    }

    int stage() const { return m_stages->indexOfTopLevelItem(m_stages->currentItem()); }

    void listPasses() {
        const QSignalBlocker quiet(m_stages);
        const int before = stage();
        m_job.stop();
        m_stages->clear();
        m_against->clear();
        m_ranks->clear();
        if (!m_plan)
            return;
        for (Rank rank = 0; rank < std::max<Rank>(1, static_cast<Rank>(m_plan->ranks.size())); ++rank)
            m_ranks->addItem(qt(fmt::format("rank {}", rank)));
        m_against->addItem("the pass before");
        for (const PassStage& pass : m_plan->stages) {
            const QString name = qt(fmt::format("{}. {}", m_against->count(), pass.name));
            m_against->addItem(name);
            auto* item = new QTreeWidgetItem(m_stages, {name});
            item->setToolTip(0, plainTooltip(qt(pass.summary)));
            item->setTextAlignment(1, Qt::AlignRight | Qt::AlignVCenter);
        }
        m_stages->setCurrentItem(
            m_stages->topLevelItem(std::min(before < 0 ? 1 : before, m_stages->topLevelItemCount() - 1)));
    }

    void compare() {
        if (!m_plan || stage() < 0)
            return;
        for (int index = 0; index < m_stages->topLevelItemCount(); ++index)
            m_stages->topLevelItem(index)->setText(
                1, qt(formatCount(graph::programOf(m_plan->stages[index], m_rank)->opCount())));
        const int other = m_against->currentIndex() > 0 ? m_against->currentIndex() - 1 : std::max(stage() - 1, 0);
        const PassStage& before = m_plan->stages[std::min(other, stage())];
        const PassStage& after = m_plan->stages[std::max(other, stage())];
        m_title->setText(m_stages->currentItem()->text(0));
        m_summary->setText(qt(m_plan->stages[stage()].summary));
        const ComparedStages request{
            before.name, after.name, graph::programOf(before, m_rank), graph::programOf(after, m_rank), {}};
        m_job.start([this, request](Progress&) -> BackgroundTask::Delivery {
            auto stages = std::make_shared<ComparedStages>(request);
            stages->comparison = comparePrograms(*request.before, *request.after);
            return [this, stages] {
                m_compared = stages;
                showComparison();
                showGraph(GraphView::Aim::Whole);
            };
        });
    }

    void showComparison() {
        if (!m_compared)
            return;
        const Comparison& comparison = m_compared->comparison;
        const bool alone = m_compared->beforeName == m_compared->afterName && m_compared->before == m_compared->after;
        m_counts->setText(alone ? qt(formatCount(m_compared->after->opCount(), "op") + ".")
                                : qt(fmt::format("From {} to {}: {}.", m_compared->beforeName, m_compared->afterName,
                                                 comparison.summary())));
        m_ops->show(m_compared, m_onlyDifferences->isChecked() && !alone);
        m_tensors->show(m_compared);
        for (const int column : {OpPairModel::Before, OpPairModel::After, OpPairModel::Why, OpPairModel::Source})
            m_opTable->setColumnHidden(column, (alone && column == OpPairModel::Before) || m_ops->isBlank(column));
        constexpr int kReasonColumn = 3;
        m_tensorTable->setColumnHidden(kReasonColumn, std::ranges::all_of(comparison.variables, [](const auto& change) {
                                           return change.reason.empty();
                                       }));
        m_tabs->setTabText(TensorsPage,
                           comparison.variables.empty()
                               ? "Tensors"
                               : qt(fmt::format("Tensors ({})", formatCount(std::ssize(comparison.variables)))));
        showSelection();
    }

    void showSelection() {
        if (!m_compared)
            return;
        const Selection& selection = document().selection();
        const QScopedValueRollback echo(m_echoing, true);
        int row = selection.op ? m_ops->rowOf(*selection.op) : -1;
        if (const OpRef op = selection.op && row < 0 ? counterpartOf(*selection.op, m_compared->after) : OpRef();
            op.valid())
            row = m_ops->rowOf({m_compared->after, op});
        m_opTable->showRow(row);
        m_tensorTable->showRow(m_tensors->rowOf(selection.variable));
        showGraph(GraphView::Aim::Selection);
    }

    void showGraph(GraphView::Aim aim) {
        if (!m_compared || !m_plan || m_tabs->currentIndex() != GraphPage)
            return;
        GraphMarks marks{.workspace = document().state().workspace};
        marks.standpoint.subject = {.program = m_compared->after, .source = m_plan->source};
        if (m_rank < std::ssize(m_plan->ranks))
            marks.standpoint.subject.groups = m_plan->ranks[m_rank].groups;
        for (const OpPair& pair : m_compared->comparison.ops)
            if (pair.difference != Difference::Same && pair.after.valid())
                marks.emphasised.insert(pair.after);
        m_graph->present(std::move(marks), aim);
    }

    QStackedWidget* m_frames = new QStackedWidget;
    QComboBox* m_ranks = new QComboBox;
    QTreeWidget* m_stages = new QTreeWidget;
    QLabel* m_title = plainLabel({}, Tone::Heading);
    QLabel* m_summary = plainLabel();
    QLabel* m_counts = plainLabel({}, Tone::Dim);
    QComboBox* m_against = new QComboBox;
    QCheckBox* m_onlyDifferences = new QCheckBox("Only differences");
    QTabBar* m_tabs = new QTabBar;
    QStackedWidget* m_pages = new QStackedWidget;
    OpPairModel* m_ops = new OpPairModel;
    VariableChangeModel* m_tensors = new VariableChangeModel;
    Table* m_opTable = new Table(document(), "Ops", m_ops, "No op differs");
    Table* m_tensorTable = new Table(document(), "Tensors", m_tensors, "No tensor's shape or placement differs");
    GraphView* m_graph = new GraphView(document());

    std::shared_ptr<const ParallelPlan> m_plan;
    Rank m_rank = 0;
    ComparedStagesPtr m_compared;
    bool m_echoing = false;
    BackgroundTask m_job;
};

} // namespace

Panel* makePassesPanel(Document& document) {
    return new PassesPanel(document);
}

} // namespace shardscope
