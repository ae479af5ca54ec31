#include "ui/fork/fault_form.h"

#include "base/units.h"
#include "io/faults.h"
#include "ps/report.h"
#include "ui/widgets/controls.h"

#include <QComboBox>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>

#include <set>

namespace shardscope {
namespace {

using FormKind = Intervention::Kind;

void refillChoices(QComboBox& box, const QStringList& items) {
    const QString chosen = box.currentText();
    box.clear();
    box.addItems(items);
    box.setCurrentIndex(std::max(box.findText(chosen), 0));
}

/// Whatever is typed stays one value of the mapping.
std::string quotedField(const QString& text) {
    return "'" + text.trimmed().replace('\'', "''").toStdString() + "'";
}

} // namespace

FaultForm::FaultForm(Document& document)
    : m_document(document), m_form(new QFormLayout(this)),
      m_kind(addChoice("Fault", {"Slow a process", "Kill a process", "Restart a server", "Cap memory", "Slow a link",
                                 "Cut a link", "Drop a message", "Edit a value"})),
      m_who(addChoice("Process")), m_peer(addChoice("Other end")), m_factor(addField("Factor", "4", "times as long")),
      m_memory(addField("Memory", "", "such as 16 GiB")), m_message(addChoice("Message")),
      m_count(addField("How many", "1", "")), m_variable(addField("Variable", "", "or a table")),
      m_key(addField("Key", "", "of a table's row")), m_element(addField("Element", "", "all")),
      m_change(addChoice("Change", {"Set to", "Multiply by", "Add"})), m_operand(addField("Number", "nan", "")),
      m_start(addChoice("From", {"the cursor", "this step", "the start"})), m_length(addField("For", "", "")) {
    m_form->setContentsMargins({});
    m_form->setVerticalSpacing(6);
    m_form->setFieldGrowthPolicy(QFormLayout::AllNonFixedFieldsGrow);
    setFocusProxy(m_kind);
    connect(m_kind, &QComboBox::currentIndexChanged, this, [this] {
        if (kind() == FormKind::Restart && !m_who->currentText().startsWith("server"))
            m_who->setCurrentIndex(std::max(m_who->findText("server", Qt::MatchStartsWith), 0));
        showFields();
    });
    connect(m_who, &QComboBox::currentIndexChanged, this, &FaultForm::takeCursor);
    showFields();
}

QComboBox* FaultForm::addChoice(const QString& label, const QStringList& items) {
    auto* box = new QComboBox;
    box->setAccessibleName(label);
    box->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    box->addItems(items);
    m_form->addRow(plainLabel(label, Tone::Dim), box);
    return box;
}

QLineEdit* FaultForm::addField(const QString& label, const QString& text, const QString& hint) {
    auto* field = new QLineEdit(text);
    field->setAccessibleName(label);
    field->setPlaceholderText(hint);
    m_form->addRow(plainLabel(label, Tone::Dim), field);
    connect(field, &QLineEdit::returnPressed, this, &FaultForm::submitted);
    return field;
}

FormKind FaultForm::kind() const {
    return static_cast<FormKind>(m_kind->currentIndex());
}

void FaultForm::showFields() {
    const auto showFor = [this](QWidget* field, std::initializer_list<FormKind> kinds) {
        m_form->setRowVisible(field, std::ranges::count(kinds, kind()) > 0);
    };
    showFor(m_peer, {FormKind::SlowLink, FormKind::CutLink, FormKind::Drop});
    showFor(m_factor, {FormKind::Slow, FormKind::SlowLink});
    showFor(m_memory, {FormKind::CapMemory});
    showFor(m_message, {FormKind::Drop});
    showFor(m_count, {FormKind::Drop});
    for (QWidget* field : std::initializer_list<QWidget*>{m_variable, m_element, m_change, m_operand})
        showFor(field, {FormKind::Edit});
    m_form->setRowVisible(m_key,
                          kind() == FormKind::Edit && m_document.workspace() != nullptr && m_document.workspace()->ps);
    showFor(m_length, {FormKind::Slow, FormKind::SlowLink, FormKind::CutLink, FormKind::Restart});
    m_length->setPlaceholderText(kind() == FormKind::Restart ? "no time, or 2 ms" : "ever, or 2 ms");
}

void FaultForm::takeWorkspace() {
    QStringList names;
    std::set<std::string> messages;
    if (const Recording* recording = m_document.recording()) {
        for (const Process& process : recording->processes)
            names << qt(process.name);
        std::set<CommKind> kinds;
        std::set<SiteId> sites;
        for (const Call& call : recording->calls)
            kinds.insert(call.kind);
        for (const Flow& flow : recording->flows)
            sites.insert(flow.site);
        for (const CommKind one : kinds)
            messages.emplace(nameOf(one));
        for (const SiteId site : sites)
            messages.insert(recording->sites[site].name);
    }
    refillChoices(*m_who, names);
    refillChoices(*m_peer, QStringList("any") + names);
    names = {"any"};
    for (const std::string& message : messages)
        names << qt(message);
    refillChoices(*m_message, names);
    showFields();
}

void FaultForm::takeSelection() {
    const Selection& selection = m_document.selection();
    const Recording* recording = m_document.recording();
    if (recording == nullptr)
        return;
    if (selection.process)
        m_who->setCurrentIndex(*selection.process);
    if (selection.flow) {
        const Flow& flow = recording->flows[*selection.flow];
        m_who->setCurrentIndex(recording->lanes[flow.from].process);
        m_peer->setCurrentIndex(recording->lanes[flow.to].process + 1);
        m_message->setCurrentText(qt(recording->sites[flow.site].name));
    }
    const auto& tables = m_document.workspace()->ps;
    if (tables && selection.table && selection.key) {
        m_variable->setText(qt(tables->plan->tables[*selection.table].name));
        m_key->setText(QString::number(*selection.key));
        m_who->setCurrentIndex(tables->processOf(ps::serverOf(*tables, *selection.table, *selection.key)));
    } else if (!selection.variable.empty() || selection.span) {
        m_variable->setText(
            qt(selection.variable.empty() ? recording->sites[selection.span->site].label : selection.variable));
        m_element->setText(selection.element ? QString::number(*selection.element) : "");
        m_key->clear();
    }
}

int FaultForm::stepAtCursor() const {
    const Recording* recording = m_document.recording();
    if (recording == nullptr || m_who->currentIndex() < 0 || m_who->currentIndex() >= std::ssize(recording->processes))
        return 0;
    const std::vector<Phase>& own = recording->processes[m_who->currentIndex()].steps;
    int step = 0;
    for (const Phase& phase : own.empty() ? recording->processes.front().steps : own)
        step = phase.start < m_document.cursor() ? std::max(step, phase.step) : step;
    return step;
}

void FaultForm::takeCursor() {
    m_start->setItemText(0, "the cursor, " + qt(formatTime(m_document.cursor())));
    m_start->setItemText(1, QString("the start of step %1").arg(stepAtCursor() + 1));
}

Result<Intervention> FaultForm::fault() const {
    static constexpr std::array kWords = {"slow",      "kill",     "restart", "cap_memory",
                                          "slow_link", "cut_link", "drop",    "edit"};
    static constexpr std::array kChanges = {"set", "scale", "add"};
    std::string who = quotedField(m_who->currentText());
    if (m_form->isRowVisible(m_peer) && m_peer->currentIndex() > 0)
        who = fmt::format("[{}, {}]", who, quotedField(m_peer->currentText()));
    std::string text = fmt::format("{}: {}", kWords[m_kind->currentIndex()], who);
    const auto add = [&](std::string_view key, QLineEdit* field, bool needed) {
        if (m_form->isRowVisible(field) && (needed || !field->text().trimmed().isEmpty()))
            text += fmt::format(", {}: {}", key, quotedField(field->text()));
    };
    add("factor", m_factor, true);
    add("to", m_memory, true);
    add("count", m_count, false);
    add("variable", m_variable, false);
    add("key", m_key, false);
    add("element", m_element, false);
    add(kChanges[m_change->currentIndex()], m_operand, true);
    add("for", m_length, false);
    if (m_form->isRowVisible(m_message) && m_message->currentIndex() > 0)
        text += ", message: " + quotedField(m_message->currentText());

    Intervention fault = SS_TRY(parseFault(text, ""));
    fault.where = {};
    if (m_start->currentIndex() == 0)
        fault.at = m_document.cursor();
    else if (m_start->currentIndex() == 1)
        fault.step = stepAtCursor();
    return fault;
}

} // namespace shardscope
