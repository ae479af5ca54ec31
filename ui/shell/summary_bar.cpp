#include "ui/shell/summary_bar.h"

#include "base/units.h"
#include "ui/scene/colors.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "workspace/summary.h"

#include <QActionGroup>
#include <QBoxLayout>
#include <QCheckBox>
#include <QMenu>
#include <QPushButton>
#include <QToolButton>

#include <algorithm>

namespace shardscope {
namespace {

struct VerdictLook {
    QString text;
    QString icon;
    QColor color;
};

VerdictLook lookOfVerdict(const Workspace& workspace, const Theme& theme) {
    const RunVerdict verdict = verdictOfRun(workspace);
    if (verdict.severity == Severity::Info)
        return {qt(verdict.text), "ok", theme.memory};
    const bool undecided = workspace.run && workspace.run->outcome == Outcome::Undecided;
    return {qt(verdict.text), undecided ? "question" : qt(nameOf(verdict.severity)), colorOf(verdict.severity, theme)};
}

} // namespace

SummaryBar::SummaryBar(Document& document, QMenu& menu, QWidget* parent)
    : QFrame(parent), m_document(document), m_outcome(new QPushButton), m_figures(new QHBoxLayout),
      m_assumed(new QToolButton), m_fidelity(new QToolButton), m_correctedBox(new QCheckBox("Corrected")),
      m_corrected(addNamedAction(&menu, "Corrected")) {
    setObjectName("summary");
    setAccessibleName("Summary of the run");
    setFixedHeight(38);
    m_outcome->setObjectName("outcome");
    m_outcome->setToolTip("Show the findings");
    m_outcome->setFocusPolicy(Qt::TabFocus);
    m_assumed->setFocusPolicy(Qt::TabFocus);
    connect(m_outcome, &QPushButton::clicked, this, &SummaryBar::findingsWanted);
    connect(m_assumed, &QToolButton::clicked, this, &SummaryBar::findingsWanted);

    m_corrected->setCheckable(true);
    m_corrected->setToolTip("Run the job as designed, without Paddle's defects");
    connect(m_corrected, &QAction::triggered, this, [this](bool on) {
        Scenario scenario = *m_document.workspace()->scenario;
        scenario.corrected = on;
        m_document.edit(scenario, on ? "Run Corrected" : "Run as Paddle Does");
    });
    m_correctedBox->setToolTip(m_corrected->toolTip());
    m_correctedBox->setFocusPolicy(Qt::TabFocus);
    connect(m_correctedBox, &QCheckBox::clicked, m_corrected, &QAction::trigger);
    connect(m_corrected, &QAction::toggled, m_correctedBox, &QCheckBox::setChecked);

    QMenu* fidelities = menu.addMenu("Fidelity");
    auto* group = new QActionGroup(this);
    const auto addFidelity = [&](const QString& text, Fidelity fidelity) {
        QAction* action = group->addAction(fidelities->addAction(text));
        action->setCheckable(true);
        connect(action, &QAction::triggered, this, [this, fidelity] {
            Scenario scenario = *m_document.workspace()->scenario;
            scenario.fidelity = fidelity;
            m_document.edit(scenario, "Change Fidelity");
        });
        return action;
    };
    m_values = addFidelity("Values: Compute Every Number", Fidelity::Values);
    m_shapes = addFidelity("Shapes: Only Bytes, Memory and Time", Fidelity::Shapes);
    m_fidelity->setMenu(fidelities);
    m_fidelity->setPopupMode(QToolButton::InstantPopup);
    m_fidelity->setFocusPolicy(Qt::TabFocus);
    m_fidelity->setToolTip("Fidelity: whether the run computes every number");
    m_fidelity->setAccessibleName("Fidelity");

    auto* row = new QHBoxLayout(this);
    row->setContentsMargins(10, 0, 8, 0);
    row->setSpacing(4);
    m_figures->setSpacing(20);
    row->addWidget(m_outcome);
    row->addSpacing(12);
    row->addLayout(m_figures);
    row->addStretch();
    row->addWidget(m_assumed);
    row->addWidget(m_fidelity);
    row->addSpacing(4);
    row->addWidget(m_correctedBox);

    // An edit that failed or was cancelled must not leave its setting showing, hence `busyChanged`.
    for (const auto signal : {&Document::workspaceChanged, &Document::busyChanged})
        connect(&document, signal, this, &SummaryBar::refresh);
    connect(&document, &Document::themeChanged, this, &SummaryBar::refreshOutcome);
    refresh();
}

void SummaryBar::setStale(bool stale) {
    if (std::exchange(m_stale, stale) != stale)
        refreshOutcome();
}

void SummaryBar::refreshOutcome() {
    if (m_document.workspace() == nullptr)
        return;
    const Theme& theme = m_document.theme();
    const VerdictLook verdict =
        m_stale ? VerdictLook{"Out of date", "clock", theme.dimText} : lookOfVerdict(*m_document.workspace(), theme);
    m_outcome->setText(verdict.text);
    m_outcome->setIcon(themedIcon(verdict.icon, verdict.color));
    m_outcome->setStyleSheet(QString("QPushButton { background: %1; border: 1px solid %1; border-radius: 11px;"
                                     " padding: 3px 10px 3px 6px; font-weight: 600; }"
                                     "QPushButton:hover, QPushButton:focus { border-color: %2; }")
                                 .arg(theme.tint(verdict.color, 0.14).name(), verdict.color.name()));
}

void SummaryBar::addFigure(const QString& caption, const std::string& value, const std::string& tooltip) {
    auto* figure = new ElidedLabel(m_document, QFont::DemiBold);
    figure->setText(qt(value), caption);
    figure->setToolTip(plainTooltip(qt(tooltip)));
    figure->fitText();
    m_figures->addWidget(figure);
}

void SummaryBar::resizeEvent(QResizeEvent* event) {
    QFrame::resizeEvent(event);
    fitFigures();
}

void SummaryBar::fitFigures() {
    constexpr int kMarginsAndGaps = 38;
    int room = width() - kMarginsAndGaps;
    for (const QWidget* fixed : std::initializer_list<QWidget*>{m_outcome, m_assumed, m_fidelity, m_correctedBox})
        room -= fixed->isHidden() ? 0 : fixed->sizeHint().width() + layout()->spacing();
    for (int i = 0; i < m_figures->count(); ++i) {
        QWidget* figure = m_figures->itemAt(i)->widget();
        room -= figure->sizeHint().width() + (i > 0 ? m_figures->spacing() : 0);
        figure->setVisible(i == 0 || room >= 0);
    }
}

void SummaryBar::refresh() {
    const Workspace* workspace = m_document.workspace();
    const bool editable = workspace != nullptr && workspace->scenario && workspace->job;
    for (QAction* action : {m_corrected, m_values, m_shapes})
        action->setEnabled(editable);
    m_fidelity->setVisible(editable);
    m_correctedBox->setVisible(editable && workspace->plan);
    if (workspace == nullptr || m_document.busy())
        return;
    if (editable) {
        const bool values = workspace->job->fidelity == Fidelity::Values;
        m_corrected->setChecked(workspace->scenario->corrected);
        (values ? m_values : m_shapes)->setChecked(true);
        m_fidelity->setText(values ? "Values" : "Shapes");
    }
    refreshOutcome();
    m_assumed->setVisible(!workspace->assumed.empty());
    m_assumed->setText(qt(formatCount(std::ssize(workspace->assumed), "assumption")));
    QStringList assumed;
    for (const Assumed& one : workspace->assumed)
        assumed << qt(one.text);
    m_assumed->setToolTip(plainTooltip(assumed.join('\n')));

    qDeleteAll(findChildren<ElidedLabel*>());
    for (const SummaryFigure& figure : summaryFigures(*workspace))
        addFigure(qt(figure.caption), figure.value, figure.about);
    fitFigures();
}

} // namespace shardscope
