#include "ui/heter/suggestions_page.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/heter/steps_page.h"
#include "ui/widgets/controls.h"

#include <QApplication>
#include <QBoxLayout>
#include <QClipboard>
#include <QLabel>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QSpinBox>
#include <QStandardItemModel>
#include <QTableView>

namespace shardscope {

SuggestionsPage::SuggestionsPage(Document& document)
    : m_document(document), m_summary(plainLabel({}, Tone::Dim)), m_model(new QStandardItemModel(this)),
      m_table(makeHeterTable("Suggested designs")), m_code(new QPlainTextEdit), m_apply(new QPushButton("Apply")),
      m_copy(new QPushButton("Copy as device_guard")) {
    auto* top = new QHBoxLayout;
    top->addWidget(plainLabel("Available"));
    for (const char* device : {"cpu", "gpu", "xpu"}) {
        QSpinBox* count = m_counts[device] = new QSpinBox;
        count->setRange(0, 4096);
        count->setKeyboardTracking(false);
        count->setSuffix(QString(" ") + device);
        count->setAccessibleName(QString("Available %1 workers").arg(device));
        connect(count, &QSpinBox::valueChanged, this, &SuggestionsPage::search);
        top->addWidget(count);
    }
    top->addStretch();
    top->addWidget(m_copy);
    top->addWidget(m_apply);
    m_summary->setWordWrap(true);
    m_model->setHorizontalHeaderLabels(
        {"", "Device, ops and workers", "Throughput", "Against now", "Over the cuts", "Limited by"});
    m_table->setModel(m_model);
    m_code->setReadOnly(true);
    m_code->setFont(Theme::monoFont(12));
    m_code->setLineWrapMode(QPlainTextEdit::NoWrap);
    m_code->setTabChangesFocus(true);
    m_code->setAccessibleName("device_guard lines");
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins(8, 6, 8, 4);
    column->setSpacing(6);
    top->setSpacing(6);
    column->addLayout(top);
    column->addWidget(m_summary);
    column->addWidget(m_table, 1);
    column->addWidget(m_code, 1);

    const auto apply = [this] {
        if (const heter::Design* design = selected())
            Q_EMIT chosen(heter::Design(*design));
    };
    connect(m_apply, &QPushButton::clicked, this, apply);
    connect(m_table, &QTableView::activated, this, apply);
    connect(m_copy, &QPushButton::clicked, this, [this] { QApplication::clipboard()->setText(m_code->toPlainText()); });
    connect(m_table->selectionModel(), &QItemSelectionModel::currentRowChanged, this, &SuggestionsPage::showCode);
}

void SuggestionsPage::reload(bool opened) {
    m_report = m_document.workspace() != nullptr ? m_document.workspace()->heter : nullptr;
    if (opened && m_report && m_report->design) {
        heter::Machines machines = m_report->setup.settings.available;
        if (machines.empty())
            machines = m_report->design->machines();
        for (const auto& [device, count] : m_counts) {
            const QSignalBlocker quiet(count);
            count->setValue(machines[device]);
        }
    }
    search();
}

void SuggestionsPage::showEvent(QShowEvent* event) {
    QWidget::showEvent(event);
    if (m_stale)
        search();
}

void SuggestionsPage::search() {
    m_search.stop();
    m_designs.clear();
    m_model->setRowCount(0);
    showCode();
    m_stale = !isVisible();
    if (m_stale || !m_report)
        return;
    heter::Machines available;
    for (const auto& [device, count] : m_counts)
        available[device] = count->value();
    m_summary->setText("Bounding every cut, and simulating the best…");
    m_search.start([report = m_report, available](
                       Progress& progress) { return heter::suggestDesigns(report->setup, available, progress); },
                   [this](const Result<heter::Suggestion>& result) { showResult(result); });
}

void SuggestionsPage::showResult(const Result<heter::Suggestion>& result) {
    m_summary->setText(qt(result ? result->summary() : asSentence(result.error().message)));
    if (!result)
        return;
    const auto add = [&](const std::string& name, const heter::TriedDesign& tried) {
        const heter::Throughput& throughput = tried.throughput;
        const std::string limit = throughput.rate() <= 0
                                      ? "cannot be split"
                                      : describe(throughput.limit, fmt::format("stage {}", throughput.stage));
        QList<QStandardItem*> row;
        for (const std::string& text :
             {name, describe(tried.design, m_report->outline), heter::formatSamples(throughput.samples()),
              result->gainOf(tried), formatBytes(throughput.crossing), limit})
            row.push_back(new QStandardItem(qt(text)));
        m_model->appendRow(row);
        m_designs.push_back(tried.design);
    };
    add("now", result->current);
    for (const heter::TriedDesign& tried : result->best)
        add(std::to_string(m_designs.size()), tried);
    for (int column = 0; column + 1 < m_model->columnCount(); ++column) {
        m_table->resizeColumnToContents(column);
        m_table->setColumnWidth(column, m_table->columnWidth(column) + 14);
    }
    m_table->selectRow(result->best.empty() ? 0 : 1);
}

const heter::Design* SuggestionsPage::selected() const {
    const int row = m_table->currentIndex().row();
    return row >= 0 && row < std::ssize(m_designs) ? &m_designs[row] : nullptr;
}

void SuggestionsPage::showCode() {
    const heter::Design* design = selected();
    m_code->setPlainText(design != nullptr
                             ? qt(heter::deviceGuardLines(*m_report->planned.source, m_report->outline, *design))
                             : QString());
    m_copy->setEnabled(design != nullptr);
    m_apply->setEnabled(design != nullptr && *design != m_report->design);
}

} // namespace shardscope
