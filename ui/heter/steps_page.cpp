#include "ui/heter/steps_page.h"

#include "ui/scene/heter_scene.h"
#include "ui/widgets/controls.h"

#include <QBoxLayout>
#include <QHeaderView>
#include <QLabel>
#include <QLineEdit>
#include <QListWidget>
#include <QTableView>

namespace shardscope {

class DecisionModel : public QAbstractTableModel {
public:
    using QAbstractTableModel::QAbstractTableModel;

    void setStep(std::shared_ptr<const heter::Step> step, const QString& filter) {
        beginResetModel();
        m_step = std::move(step);
        m_rows.clear();
        for (std::size_t index = 0; m_step && index < m_step->decisions.size(); ++index)
            if (const heter::Decision& one = m_step->decisions[index];
                filter.isEmpty() ||
                qt(one.where + " " + one.subject + " " + one.verdict).contains(filter, Qt::CaseInsensitive))
                m_rows.push_back(&one);
        endResetModel();
    }
    const heter::Decision& at(int row) const { return *m_rows[row]; }

    int rowCount(const QModelIndex& parent) const override {
        return parent.isValid() ? 0 : static_cast<int>(m_rows.size());
    }
    int columnCount(const QModelIndex& parent) const override { return parent.isValid() ? 0 : 4; }
    QVariant headerData(int column, Qt::Orientation orientation, int role) const override {
        return role == Qt::DisplayRole && orientation == Qt::Horizontal
                   ? QVariant(QStringList{"Where", "Op or variable", "Decision", "Why"}.value(column))
                   : QVariant();
    }
    QVariant data(const QModelIndex& index, int role) const override {
        if (role != Qt::DisplayRole && role != Qt::ToolTipRole)
            return {};
        const heter::Decision& one = at(index.row());
        const QString text = qt(*std::array{&one.where, &one.subject, &one.verdict, &one.reason}[index.column()]);
        return role == Qt::DisplayRole ? text : plainTooltip(text);
    }

private:
    std::shared_ptr<const heter::Step> m_step;
    std::vector<const heter::Decision*> m_rows;
};

QTableView* makeHeterTable(const QString& name) {
    auto* table = new QTableView;
    table->setAccessibleName(name);
    table->setShowGrid(false);
    table->setWordWrap(false);
    table->setTabKeyNavigation(false);
    table->setEditTriggers(QTableView::NoEditTriggers);
    table->setSelectionBehavior(QTableView::SelectRows);
    table->setSelectionMode(QTableView::SingleSelection);
    table->verticalHeader()->hide();
    table->verticalHeader()->setDefaultSectionSize(table->fontMetrics().height() + 6);
    table->horizontalHeader()->setDefaultAlignment(Qt::AlignLeft | Qt::AlignVCenter);
    table->horizontalHeader()->setHighlightSections(false);
    table->horizontalHeader()->setStretchLastSection(true);
    table->horizontalHeader()->setResizeContentsPrecision(200);
    return table;
}

SplitStepsPage::SplitStepsPage(Document& document)
    : m_document(document), m_steps(new QListWidget), m_summary(plainLabel()), m_filter(new QLineEdit),
      m_table(makeHeterTable("Decisions of the step")), m_model(new DecisionModel(this)) {
    m_steps->setAccessibleName("Steps of the split");
    m_steps->setFixedWidth(fontMetrics().horizontalAdvance("7. move sums") + 32);
    m_summary->setWordWrap(true);
    m_filter->setAccessibleName("Filter the decisions");
    m_filter->setPlaceholderText("Filter by name, stage or set");
    m_filter->setClearButtonEnabled(true);
    m_filter->setFixedWidth(220);
    m_table->setModel(m_model);
    auto* heading = new QHBoxLayout;
    heading->addWidget(m_summary, 1);
    heading->addWidget(m_filter);
    auto* main = new QVBoxLayout;
    main->addLayout(heading);
    main->addWidget(m_table, 1);
    auto* row = new QHBoxLayout(this);
    row->setContentsMargins(8, 6, 8, 0);
    row->setSpacing(10);
    row->addWidget(m_steps);
    row->addLayout(main, 1);
    connect(m_steps, &QListWidget::currentRowChanged, this, &SplitStepsPage::showStep);
    connect(m_filter, &QLineEdit::textChanged, this, &SplitStepsPage::showStep);
    connect(m_table->selectionModel(), &QItemSelectionModel::currentRowChanged, this,
            [this](const QModelIndex& index) { pick(index.row()); });
}

void SplitStepsPage::reload() {
    const int row = std::max(m_steps->currentRow(), 0);
    m_steps->clear();
    const Workspace* workspace = m_document.workspace();
    if (workspace != nullptr && workspace->heter && workspace->heter->planned.split)
        for (const heter::Step& step : workspace->heter->planned.split->steps)
            m_steps->addItem(qt(fmt::format("{}. {}", m_steps->count() + 1, step.name)));
    m_steps->setCurrentRow(std::min(row, m_steps->count() - 1));
    showStep();
}

void SplitStepsPage::step(int by) {
    if (m_steps->count() > 0)
        m_steps->setCurrentRow(std::clamp(m_steps->currentRow() + by, 0, m_steps->count() - 1));
}

void SplitStepsPage::showStep() {
    const std::shared_ptr<const HeterReport> report = m_document.workspace() ? m_document.workspace()->heter : nullptr;
    const int row = m_steps->currentRow();
    if (!report || !report->planned.split || row < 0 || row >= std::ssize(report->planned.split->steps)) {
        m_summary->setText("Nothing was split.");
        return m_model->setStep(nullptr, {});
    }
    const heter::Step& step = report->planned.split->steps[row];
    m_summary->setText(qt(step.summary));
    m_model->setStep({report, &step}, m_filter->text().trimmed());
    for (int column = 0; column < 3; ++column) {
        m_table->resizeColumnToContents(column);
        m_table->setColumnWidth(column, std::min(m_table->columnWidth(column) + 10, 260));
    }
}

void SplitStepsPage::pick(int row) {
    if (row < 0)
        return;
    const HeterReport& report = *m_document.workspace()->heter;
    const heter::Decision& one = m_model->at(row);
    const std::optional<ProcessId> process =
        one.stage >= 0 && m_document.recording() != nullptr ? std::optional(report.processOf(one.stage)) : std::nullopt;
    if (one.op.valid())
        m_document.select(process ? selectionOfOp(report, one.stage, one.op.index)
                                  : Selection{.op = SelectedOp{report.planned.source, one.op}});
    else if (report.planned.source->find(one.subject) != kNoVar)
        m_document.select({.process = process, .variable = one.subject});
}

} // namespace shardscope
