#include "ui/tables/request_bar.h"

#include "ui/tables/counting_dialog.h"
#include "ui/widgets/controls.h"
#include "workspace/tables_report.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QFileDialog>
#include <QLabel>
#include <QSpinBox>

namespace shardscope {

RequestBar::RequestBar(Document& document) : m_document(document) {
    auto* row = new QHBoxLayout(this);
    row->setContentsMargins({});
    row->setSpacing(12);
    m_servers = addNumber("Servers", 4096, [](TablesRequest& request, int value) { request.servers = value; });
    m_trainers = addNumber("Trainers", 4096, [](TablesRequest& request, int value) { request.trainers = value; });
    m_batch = addNumber("Batch", 1'000'000, [](TablesRequest& request, int value) { request.batchSize = value; });
    m_width = addNumber("Width", 9999, [](TablesRequest& request, int value) { request.width = value; });
    m_mode = new QComboBox;
    m_mode->addItems({"sync", "half_async", "async", "geo"});
    addControl("Mode", m_mode);
    connect(m_mode, &QComboBox::activated, this, [this](int mode) {
        change("Mode", [mode](TablesRequest& request) { request.mode = static_cast<ps::Mode>(mode); });
    });
    m_geoSteps = addNumber("GEO steps", 1'000'000, [](TablesRequest& request, int value) { request.geoSteps = value; });
    // A change that failed or was cancelled must not leave its value showing.
    connect(&document, &Document::busyChanged, this, &RequestBar::refresh);
}

void RequestBar::addControl(const QString& name, QWidget* control) {
    control->setAccessibleName(name);
    auto* pair = new QWidget;
    auto* row = new QHBoxLayout(pair);
    row->setContentsMargins({});
    row->setSpacing(5);
    row->addWidget(plainLabel(name, Tone::Dim));
    row->addWidget(control);
    layout()->addWidget(pair);
}

QSpinBox* RequestBar::addNumber(const QString& name, int most, const std::function<void(TablesRequest&, int)>& set) {
    auto* box = new QSpinBox;
    box->setRange(1, most);
    box->setKeyboardTracking(false);
    addControl(name, box);
    connect(box, &QSpinBox::valueChanged, this,
            [this, name, set](int value) { change(name, [&](TablesRequest& request) { set(request, value); }); });
    return box;
}

void RequestBar::change(const QString& what, const std::function<void(TablesRequest&)>& edit) {
    TablesRequest request = m_document.workspace()->tables->request;
    edit(request);
    m_document.derive([request](Progress& progress) { return openTables(request, progress); }, "Change " + what);
}

void RequestBar::refresh() {
    if (m_document.workspace() == nullptr || !m_document.workspace()->tables || m_document.busy())
        return;
    const TablesReport& report = *m_document.workspace()->tables;
    const ps::Config& config = report.plan->config;
    const bool counted = report.estimate.has_value();
    const auto set = [](QSpinBox* box, std::int64_t value, bool shown) {
        const QSignalBlocker quiet(box);
        box->setValue(static_cast<int>(value));
        box->parentWidget()->setVisible(shown);
    };
    set(m_servers, config.servers, true);
    set(m_trainers, config.trainers, counted);
    set(m_batch, report.batchSize, counted);
    // It is offered only where no file says it.
    const auto keyed = std::ranges::find_if(report.plan->tables, ps::hasKeys);
    const bool open =
        report.request.width || std::ranges::count(m_document.workspace()->assumed, "--width", &Assumed::key) > 0;
    set(m_width, keyed != report.plan->tables.end() ? keyed->width : 1, open);
    set(m_geoSteps, config.kSteps, counted && config.mode == ps::Mode::Geo);
    m_mode->setCurrentIndex(static_cast<int>(config.mode));
    m_mode->parentWidget()->setVisible(counted || report.saved.empty());
}

void RequestBar::chooseData(bool folder) {
    const QStringList chosen = folder ? QStringList{QFileDialog::getExistingDirectory(this, "Add a Folder of Data")}
                                      : QFileDialog::getOpenFileNames(this, "Add Data Files");
    if (chosen.isEmpty() || chosen.front().isEmpty())
        return;
    change("Data", [&](TablesRequest& request) {
        for (const QString& path : chosen)
            request.data.emplace_back(path.toStdString());
    });
}

void RequestBar::chooseOptions() {
    askHowToCount(this, m_document.state().workspace, [this](const TablesRequest& request) {
        m_document.derive([request](Progress& progress) { return openTables(request, progress); },
                          "Change Counting Options");
    });
}

void RequestBar::chooseMergedFile() {
    const QString file =
        QFileDialog::getSaveFileName(this, "Merge Shards", "table.npz", "NumPy archive or CSV (*.npz *.csv)");
    if (file.isEmpty())
        return;
    const std::vector<SavedTable>& saved = m_document.workspace()->tables->saved;
    const std::optional<int> table = m_document.selection().table;
    std::vector<const SavedTable*> chosen;
    for (const SavedTable& one : saved)
        if (!table || one.id == *table || saved.size() == 1)
            chosen.push_back(&one);
    m_merging.start([keep = m_document.state().workspace, chosen,
                     path = file.toStdString()](Progress&) { return writeMergedTables(chosen, path); },
                    [this](const Result<void>& written) {
                        if (!written)
                            Q_EMIT m_document.failed(written.error());
                    });
}

} // namespace shardscope
