#include "ui/fork/search_pages.h"

#include "base/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/file_dialogs.h"
#include "ui/widgets/text_block.h"
#include "workspace/forks.h"

#include <QBoxLayout>
#include <QDir>
#include <QLabel>
#include <QPushButton>

#include <algorithm>

namespace shardscope {

SearchPage::SearchPage(Document& document, const QString& verb)
    : m_document(document), m_verb(verb), m_row(new QHBoxLayout), m_start(new QPushButton(verb)),
      m_status(plainLabel({}, Tone::Dim)), m_text(new TextBlock) {
    m_start->setObjectName("primary");
    m_text->setAccessibleName("Result of " + verb);
    m_status->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    m_row->addWidget(m_start);
    m_row->addWidget(m_status, 1);
    auto* page = new QWidget;
    auto* column = new QVBoxLayout(page);
    column->setContentsMargins(12, 12, 12, 12);
    column->setSpacing(10);
    column->addLayout(m_row);
    column->addWidget(m_text);
    column->addStretch();
    QScrollArea* scroll = scrollingColumn(verb);
    scroll->setWidget(page);
    (new QVBoxLayout(this))->addWidget(scroll);
    layout()->setContentsMargins({});

    m_poll.setInterval(200);
    connect(&m_poll, &QTimer::timeout, this,
            [this] { m_status->setText(busy() ? qt(m_task.progress()->phase()) : ""); });
    connect(m_start, &QPushButton::clicked, this, [this] {
        if (!busy())
            return start();
        m_task.stop();
        refresh();
    });
    connect(&document, &Document::opened, this, [this] {
        m_task.stop();
        m_error.clear();
        forget();
        refresh();
    });
}

void SearchPage::start() {
    if (m_document.workspace() == nullptr)
        return;
    m_subject = m_document.state().workspace;
    m_error.clear();
    forget();
    launch(m_document.state().workspace);
    m_poll.start();
    refresh();
}

void SearchPage::refresh() {
    const Workspace* open = m_document.workspace();
    m_start->setText(busy() ? "Cancel" : m_verb);
    m_start->setEnabled(busy() || (open != nullptr && open->scenario && open->run));
    if (!busy()) {
        m_poll.stop();
        m_status->setText(m_subject.expired() || current() ? ""
                                                           : "This result is about the job before the last change.");
    }
    m_text->setContent(
        (m_error.empty() ? "" : "<p>" + TextBlock::styled(asSentence(m_error), m_document.theme().failure) + "</p>") +
        content());
}

QPushButton* SearchPage::addButton(const QString& text) {
    auto* button = new QPushButton(text);
    m_row->insertWidget(m_row->count() - 1, button);
    return button;
}

QString SearchPage::tableHtml(const TextTable& table) const {
    QString html = "<table cellspacing=0 style='margin-top:10px'>";
    const auto addRow = [&](const std::vector<std::string>& cells, const QColor& color) {
        html += "<tr>";
        for (const std::string& cell : cells)
            html += "<td style='padding:2px 22px 2px 0'>" + TextBlock::styled(cell, color) + "</td>";
        html += "</tr>";
    };
    addRow(table.header, m_document.theme().dimText);
    for (const std::vector<std::string>& row : table.rows)
        addRow(row, m_document.theme().text);
    return html + "</table>";
}

QString SearchPage::findingHtml(const Finding& finding) const {
    const Theme& theme = m_document.theme();
    const QColor& tone = finding.severity == Severity::Error ? theme.failure : theme.dimText;
    QString html = "<p>" + TextBlock::styled(fmt::format("{} · {}", nameOf(finding.severity), finding.code), tone) +
                   "<br>" + TextBlock::styled(finding.message, theme.text, "font-weight:600") + "</p>";
    for (std::string line : finding.evidence) {
        std::erase(line, '`');
        html += "<p style='margin:3px 0'>" + TextBlock::styled(line, theme.dimText) + "</p>";
    }
    if (finding.table)
        html += tableHtml(*finding.table);
    return finding.fix.empty() ? html : html + "<p>" + TextBlock::escaped(finding.fix) + "</p>";
}

SchedulePage::SchedulePage(Document& document)
    : SearchPage(document, "Check Schedule"), m_reproduce(addButton("Run the Ordering That Hangs")),
      m_goToRace(addButton("Go to the Race")) {
    connect(m_reproduce, &QPushButton::clicked, this, [this] {
        const Interventions hanging{.ordering = m_check->hangsUnder.value_or(Ordering())};
        m_document.derive([parent = m_document.state().workspace,
                           hanging](Progress& progress) { return forkWorkspace(parent, hanging, progress); },
                          "Reproduce the Hang");
    });
    connect(m_goToRace, &QPushButton::clicked, this,
            [this] { m_document.jumpTo(locate(*m_document.workspace(), race()->place)); });
}

const Finding* SchedulePage::race() const {
    if (!m_check)
        return nullptr;
    const auto found = std::ranges::find(m_check->findings, "stream_race", &Finding::code);
    return found == m_check->findings.end() ? nullptr : &*found;
}

void SchedulePage::launch(const WorkspacePtr& workspace) {
    m_task.start([workspace](Progress& progress) { return checkSchedule(workspace, kDefaultDrawnOrderings, progress); },
                 [this](Result<ScheduleCheck> check) {
                     if (check)
                         m_check = std::move(*check);
                     else
                         m_error = check.error().text();
                     refresh();
                 });
}

QString SchedulePage::content() {
    m_reproduce->setVisible(m_check && m_check->hangsUnder && current() &&
                            (m_check->hangsUnder != interventionsOf(*m_document.workspace()).ordering));
    m_goToRace->setVisible(race() != nullptr && current());
    if (!m_check)
        return TextBlock::styled(
            "Runs the job under both send rules and other legal orderings, to find a hang that only "
            "some of them reach. It also looks for buffers that two streams use without a wait.",
            m_document.theme().dimText);
    QString html;
    for (const Finding& finding : m_check->findings)
        html += findingHtml(finding);
    return html + tableHtml(trialTable(*m_check));
}

ShrinkPage::ShrinkPage(Document& document)
    : SearchPage(document, "Shrink the Job"), m_open(addButton("Open the Small Job")), m_save(addButton("Save As…")) {
    connect(m_open, &QPushButton::clicked, this, [this] { m_document.edit(m_shrunk->scenario(), "Shrink"); });
    connect(m_save, &QPushButton::clicked, this, &ShrinkPage::save);
}

void ShrinkPage::launch(const WorkspacePtr& workspace) {
    ShrinkOptions options;
    if (const auto picked = m_document.selection().finding; picked && *picked < workspace->findings.size())
        options.finding = workspace->findings[*picked].code;
    m_saved.clear();
    m_task.start([workspace, options](Progress& progress) { return shrinkJob(workspace, options, progress); },
                 [this](Result<Shrunk> shrunk) {
                     if (shrunk)
                         m_shrunk = std::move(*shrunk);
                     else
                         m_error = shrunk.error().text();
                     refresh();
                 });
}

void ShrinkPage::save() {
    const QString file = askForFile(this, "Save the Small Job", QDir::current().filePath("small.yaml"), "Scenarios");
    if (file.isEmpty() || !m_shrunk)
        return;
    const auto written = saveShrunk(*m_shrunk, file.toStdString());
    m_error = written ? "" : written.error().text();
    m_saved = written ? file : "";
    refresh();
}

QString ShrinkPage::content() {
    const Theme& theme = m_document.theme();
    m_open->setVisible(m_shrunk && !m_shrunk->needsSaving() && current());
    m_save->setVisible(m_shrunk.has_value());
    if (!m_shrunk)
        return TextBlock::styled("Takes away steps, ranks, ops and elements for as long as the finding stays: the one "
                                 "that is selected, or else the first error.",
                                 theme.dimText);
    QString html = m_saved.isEmpty() ? "" : "<p>Saved as " + TextBlock::escaped(m_saved.toStdString()) + ".</p>";
    html += "<p>" + TextBlock::styled(m_shrunk->finding.message, theme.text, "font-weight:600") + "<br>" +
            TextBlock::styled(verdictOf(*m_shrunk), theme.dimText) + "</p>" + tableHtml(shrinkTable(*m_shrunk));
    if (m_shrunk->needsSaving())
        return html + "<p>Its programs are files of their own, which Save As writes beside the scenario.</p>";
    std::error_code ignored;
    const std::string yaml =
        writeScenario(m_shrunk->scenario(), absolute(m_document.scenarioFile(), ignored).parent_path());
    return html +
           QString("<pre style=\"white-space:pre-wrap; margin-top:12px; font-family:'%1'; font-size:12px\">%2</pre>")
               .arg(Theme::monoFont().family(), qt(yaml).toHtmlEscaped());
}

} // namespace shardscope
