#include "base/text.h"
#include "ui/fork/fault_form.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"
#include "ui/widgets/text_block.h"
#include "workspace/forks.h"

#include <QAction>
#include <QBoxLayout>
#include <QComboBox>
#include <QFormLayout>
#include <QLabel>
#include <QPushButton>
#include <QSpinBox>
#include <QToolButton>

namespace shardscope {
namespace {

/// Adds a fault, takes one away, or changes the ordering. Each makes a fork, as one step of the undo stack.
class FaultsPanel : public Panel {
public:
    explicit FaultsPanel(Document& document)
        : Panel(document), m_page(new QWidget), m_form(new FaultForm(document)), m_error(plainLabel()),
          m_list(new QVBoxLayout), m_sends(new QComboBox), m_streams(new QComboBox), m_seed(new QSpinBox) {
        auto* fork = new QPushButton("Fork");
        fork->setObjectName("primary");
        m_error->setAccessibleName("Why the fault cannot be made");
        m_error->setWordWrap(true);
        m_error->hide();
        m_list->setSpacing(4);

        auto* column = new QVBoxLayout(m_page);
        column->setContentsMargins(12, 10, 4, 10);
        column->setSpacing(8);
        column->addWidget(m_form);
        column->addWidget(fork);
        column->addWidget(m_error);
        column->addSpacing(6);
        column->addWidget(plainLabel("In this run", Tone::Heading));
        column->addLayout(m_list);
        column->addSpacing(6);
        column->addWidget(plainLabel("Ordering", Tone::Heading));
        column->addLayout(makeOrderingForm());
        column->addStretch();
        QScrollArea* scroll = scrollingColumn("Faults and ordering");
        scroll->setWidget(m_page);
        (new QVBoxLayout(this))->addWidget(scroll);
        layout()->setContentsMargins({});
        setFocusProxy(m_form);

        connect(fork, &QPushButton::clicked, this, &FaultsPanel::addFault);
        connect(m_form, &FaultForm::submitted, this, &FaultsPanel::addFault);
    }

protected:
    void refresh(Changes changes) override {
        if (changes.testFlag(WorkspaceChange))
            takeWorkspace();
        // A fork keeps part of the selection, which must not undo what was just chosen in the form.
        const Workspace* open = document().workspace();
        if (changes.testFlag(SelectionChange) &&
            !(changes.testFlag(WorkspaceChange) && open != nullptr && open->parent))
            m_form->takeSelection();
        m_form->takeCursor();
        if (changes.testFlag(ThemeChange))
            m_error->setStyleSheet("color:" + document().theme().failure.name());
    }

private:
    QFormLayout* makeOrderingForm() {
        m_sends->addItems({"held until received", "buffered"});
        m_streams->addItems({"side by side", "one at a time"});
        m_seed->setRange(0, 1'000'000);
        m_seed->setSpecialValueText("none");
        m_seed->setKeyboardTracking(false);
        auto* form = new QFormLayout;
        form->setVerticalSpacing(6);
        const std::pair<const char*, QWidget*> rows[] = {
            {"Sends", m_sends}, {"Collectives", m_streams}, {"Drawn order", m_seed}};
        for (const auto& [label, field] : rows) {
            field->setAccessibleName(label);
            field->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
            form->addRow(plainLabel(label, Tone::Dim), field);
        }
        const auto reorder = [this] {
            Interventions changed = m_stated;
            changed.ordering = {static_cast<Ordering::Sends>(m_sends->currentIndex()),
                                static_cast<Ordering::Streams>(m_streams->currentIndex()),
                                static_cast<std::uint64_t>(m_seed->value())};
            if (changed.ordering != m_stated.ordering)
                forkWith(changed, "Change the Ordering");
        };
        connect(m_sends, &QComboBox::activated, this, reorder);
        connect(m_streams, &QComboBox::activated, this, reorder);
        connect(m_seed, &QSpinBox::valueChanged, this, reorder);
        return form;
    }

    void forkWith(const Interventions& interventions, const QString& text) {
        document().derive([parent = document().state().workspace, interventions](
                              Progress& progress) { return forkWorkspace(parent, interventions, progress); },
                          text);
    }

    void addFault() {
        const Result<Intervention> fault = m_form->fault();
        m_error->setVisible(!fault);
        if (!fault)
            return m_error->setText(qt(asSentence(fault.error().message)));
        Interventions changed = m_stated;
        changed.faults.push_back(*fault);
        forkWith(changed, "Fork");
    }

    void takeWorkspace() {
        const Workspace* open = document().workspace();
        m_page->setEnabled(open != nullptr && open->scenario && open->run);
        m_stated = open != nullptr ? interventionsOf(*open) : Interventions();
        m_error->hide();
        m_form->takeWorkspace();
        m_sends->setCurrentIndex(static_cast<int>(m_stated.ordering.sends));
        m_streams->setCurrentIndex(static_cast<int>(m_stated.ordering.streams));
        const QSignalBlocker blocker(m_seed);
        m_seed->setValue(static_cast<int>(std::min<std::uint64_t>(m_stated.ordering.seed, m_seed->maximum())));

        while (const std::unique_ptr<QLayoutItem> item{m_list->takeAt(0)})
            delete item->widget();
        if (m_stated.faults.empty())
            m_list->addWidget(plainLabel("No faults.", Tone::Dim));
        for (std::size_t index = 0; index < m_stated.faults.size(); ++index)
            m_list->addWidget(makeRow(index));
    }

    QWidget* makeRow(std::size_t index) {
        auto* row = new QWidget;
        QLabel* text = plainLabel(qt(asSentence(describe(m_stated.faults[index]))));
        text->setWordWrap(true);
        QAction* remove = addNamedAction(row, QString("Remove Fault %1").arg(index + 1), "close");
        connect(remove, &QAction::triggered, this, [this, index] {
            Interventions changed = m_stated;
            changed.faults.erase(changed.faults.begin() + static_cast<std::ptrdiff_t>(index));
            forkWith(changed, "Remove a Fault");
        });
        auto* line = new QHBoxLayout(row);
        line->setContentsMargins({});
        line->addWidget(text, 1);
        line->addWidget(buttonFor(remove), 0, Qt::AlignTop);
        return row;
    }

    QWidget* m_page;
    FaultForm* m_form;
    QLabel* m_error;
    QVBoxLayout* m_list;
    QComboBox* m_sends;
    QComboBox* m_streams;
    QSpinBox* m_seed;
    Interventions m_stated;
};

} // namespace

Panel* makeFaultsPanel(Document& document) {
    return new FaultsPanel(document);
}

} // namespace shardscope
