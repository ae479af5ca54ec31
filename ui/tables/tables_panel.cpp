#include "base/units.h"
#include "ui/tables/page.h"
#include "ui/tables/request_bar.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_text.h"

#include <QAction>
#include <QBoxLayout>
#include <QComboBox>
#include <QLabel>
#include <QMenu>
#include <QStackedWidget>
#include <QTabBar>
#include <QToolButton>

namespace shardscope {
namespace {

class TablesPanel : public Panel {
public:
    explicit TablesPanel(Document& document) : Panel(document) {
        const TablesContext context{document, m_trail, [this](TablesTab tab) { turnTo(tab); }};
        const std::pair<const char*, TablesPage* (*)(TablesContext)> pages[] = {
            {"Traffic", makeTrafficPage},  {"Messages", makeMessagesPage}, {"Rows", makeRowsPage},
            {"Key", makeKeyPage},          {"Plots", makePlotsPage},       {"Sweep", makeSweepPage},
            {"Settings", makeSettingsPage}};
        for (const auto& [title, make] : pages) {
            m_tabs->addTab(title);
            m_pages->addWidget(make(context));
        }
        makeActions();
        m_frames->addWidget(makeContent());
        QLabel* empty =
            plainLabel("Open a parameter-server job, a table configuration, slot data or saved shards to see "
                       "their tables.",
                       Tone::Dim);
        empty->setAlignment(Qt::AlignCenter);
        empty->setWordWrap(true);
        m_frames->addWidget(empty);
        auto* layout = new QVBoxLayout(this);
        layout->setContentsMargins({});
        layout->addWidget(m_frames);

        connect(m_tabs, &QTabBar::currentChanged, this, [this](int index) {
            m_pages->setCurrentIndex(index);
            refreshPage();
        });
        connect(m_table, &QComboBox::activated, this, [this] {
            const QVariant id = m_table->currentData();
            this->document().select({.process = this->document().selection().process,
                                     .table = id.isValid() ? std::optional(id.toInt()) : std::nullopt});
        });
        connect(m_process, &QComboBox::activated, this, [this](int index) {
            const Selection& now = this->document().selection();
            this->document().select(
                {.process = index > 0 ? std::optional(index - 1) : std::nullopt, .table = now.table, .key = now.key});
        });
        connect(&document, &Document::opened, this, [this] {
            m_opened = true;
            if (isVisible())
                refresh(WorkspaceChange);
        });
    }

    std::optional<Picture> picture(bool) const override { return hasTables() ? page().picture() : std::nullopt; }
    bool busy() const override { return hasTables() && page().busy(); }

protected:
    void refresh(Changes changes) override {
        m_trail.follow(document().state());
        m_frames->setCurrentIndex(hasTables() ? 0 : 1);
        if (changes.testFlag(WorkspaceChange))
            showWorkspace();
        if (!hasTables())
            return;
        const Selection& selection = document().selection();
        m_table->setCurrentIndex(selection.table ? std::max(0, m_table->findData(*selection.table)) : 0);
        m_process->setCurrentIndex(selection.process.value_or(-1) + 1);
        if (hasMessages(document().workspace()))
            showMessage();
        // A finding about a key leads to that key.
        if (std::exchange(m_finding, selection.finding) != selection.finding && selection.finding && selection.key)
            turnTo(TablesTab::Key);
        refreshPage();
    }

private:
    bool hasTables() const {
        return document().workspace() != nullptr && tablesPlanOf(*document().workspace()) != nullptr;
    }
    TablesPage& page() const { return *static_cast<TablesPage*>(m_pages->currentWidget()); }
    void refreshPage() {
        if (hasTables() && m_tabs->isTabVisible(m_tabs->currentIndex()))
            page().refresh();
    }
    void turnTo(TablesTab tab) {
        if (m_tabs->isTabVisible(static_cast<int>(tab)))
            m_tabs->setCurrentIndex(static_cast<int>(tab));
    }

    void makeActions() {
        m_previous = addNamedAction(this, "Previous Message", "chevron-left", Qt::Key_BracketLeft);
        m_next = addNamedAction(this, "Next Message", "chevron-right", Qt::Key_BracketRight);
        connect(m_previous, &QAction::triggered, this, [this] { step(Direction::Backwards); });
        connect(m_next, &QAction::triggered, this, [this] { step(Direction::Forwards); });

        auto* data = new QMenu(this);
        data->addAction("Add Data Files…", this, [this] { m_request->chooseData(false); });
        data->addAction("Add a Folder of Data…", this, [this] { m_request->chooseData(true); });
        m_addData = addNamedAction(this, "Add Data");
        m_addData->setMenu(data);
        m_options = addNamedAction(this, "Counting Options…");
        connect(m_options, &QAction::triggered, m_request, &RequestBar::chooseOptions);
        m_merge = addNamedAction(this, "Merge Shards…");
        connect(m_merge, &QAction::triggered, m_request, &RequestBar::chooseMergedFile);

        auto* views = new QMenu(this);
        for (const char* name :
             {"Show Table Traffic", "List the Messages", "Browse the Rows", "Follow a Key",
              "Plot Loss, Staleness and Growth", "Sweep a Setting", "Show Table Settings and Defaults"})
            m_views << views->addAction(name, this, [this, tab = static_cast<TablesTab>(m_views.size())] {
                turnTo(tab);
                page().takeInput();
            });
        addNamedAction(this, "Views of the Tables", "table")->setMenu(views);
    }

    QWidget* makeContent() {
        m_tabs->setAccessibleName("Views of the tables");
        m_tabs->setExpanding(false);
        m_table->setAccessibleName("Table");
        m_process->setAccessibleName("Process");
        m_process->setToolTip("Step through the messages of one trainer or server");
        for (QComboBox* box : {m_table, m_process})
            box->setSizeAdjustPolicy(QComboBox::AdjustToContents);
        m_table->setMaximumWidth(220);
        auto* top = new QHBoxLayout;
        top->setContentsMargins(4, 0, 8, 0);
        top->setSpacing(6);
        top->addWidget(m_tabs, 1);
        top->addWidget(m_table);
        top->addWidget(m_process);

        auto* stepper = new QHBoxLayout(m_stepper);
        stepper->setContentsMargins({});
        stepper->setSpacing(2);
        stepper->addWidget(buttonFor(m_previous));
        stepper->addWidget(buttonFor(m_next));
        auto* second = new QHBoxLayout;
        second->setContentsMargins(12, 4, 8, 4);
        second->setSpacing(12);
        second->addWidget(m_stepper);
        second->addWidget(m_request);
        second->addWidget(m_sentence, 1);

        auto* content = new QWidget;
        auto* column = new QVBoxLayout(content);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addLayout(top);
        column->addLayout(second);
        column->addWidget(m_pages, 1);
        return content;
    }

    void showWorkspace() {
        const Workspace* workspace = document().workspace();
        const bool ran = hasMessages(workspace);
        const TablesReport* tables = workspace != nullptr ? workspace->tables.get() : nullptr;
        const bool counted = tables != nullptr && tables->estimate, saved = tables != nullptr && !tables->saved.empty();
        m_previous->setVisible(ran);
        m_next->setVisible(ran);
        m_addData->setVisible(tables != nullptr && !saved);
        m_options->setVisible(tables != nullptr && (counted || !saved));
        m_merge->setVisible(saved);
        if (!hasTables())
            return;
        {
            const QSignalBlocker quiet(m_tabs);
            const int before = m_tabs->currentIndex();
            const bool offered[] = {true, ran, ran || saved, ran, ran || counted, ran || counted, true};
            for (int tab = 0; tab < m_tabs->count(); ++tab) {
                m_tabs->setTabVisible(tab, offered[tab]);
                m_views[tab]->setEnabled(offered[tab]);
            }
            const TablesTab first = ran || counted ? TablesTab::Traffic : saved ? TablesTab::Rows : TablesTab::Settings;
            const bool gotData = counted && !m_counted;
            m_counted = counted;
            m_tabs->setCurrentIndex(
                std::exchange(m_opened, false) || gotData || !offered[before] ? static_cast<int>(first) : before);
            m_pages->setCurrentIndex(m_tabs->currentIndex());
        }
        m_table->clear();
        m_table->addItem("All tables");
        for (const ps::Table& table : tablesPlanOf(*workspace)->tables)
            m_table->addItem(qt(table.name), table.id);
        m_process->clear();
        m_process->addItem("All processes");
        for (int process = 0; ran && process < workspace->ps->workers + workspace->ps->servers; ++process)
            m_process->addItem(qt(workspace->recording->processes[process].name));
        m_process->setVisible(ran);
        m_stepper->setVisible(ran);
        m_request->setVisible(tables != nullptr);
        m_request->refresh();
        if (!ran)
            m_sentence->setText(qt(counted             ? describeData(*tables)
                                   : tables != nullptr ? tables->source
                                                       : "The job did not run"));
    }

    void showMessage() {
        const Workspace& workspace = *document().workspace();
        const std::optional<ps::MessageId> current = m_trail.current();
        const std::string all = formatCount(std::ssize(m_trail.order()));
        if (current)
            m_sentence->setText(qt(describeMessage(workspace, workspace.ps->messages[*current])),
                                m_trail.place() < 0
                                    ? "Message"
                                    : qt(fmt::format("Message {} of {}", formatCount(m_trail.place() + 1), all)));
        else
            m_sentence->setText("none has reached a server yet; press ] for the first", qt(all + " messages"));
        m_previous->setEnabled(beside(Direction::Backwards).has_value());
        m_next->setEnabled(beside(Direction::Forwards).has_value());
    }

    std::optional<ps::MessageId> beside(Direction direction) const {
        return messageBeside(*document().workspace(), m_trail.order(), document().cursor(), document().selection(),
                             direction);
    }

    void step(Direction direction) {
        m_trail.follow(document().state());
        if (const std::optional<ps::MessageId> next =
                hasMessages(document().workspace()) ? beside(direction) : std::nullopt)
            document().jumpTo(locateMessage(*document().workspace(), *next, document().selection()));
    }

    MessageTrail m_trail;
    QStackedWidget* m_frames = new QStackedWidget;
    QTabBar* m_tabs = new QTabBar;
    QStackedWidget* m_pages = new QStackedWidget;
    QComboBox* m_table = new QComboBox;
    QComboBox* m_process = new QComboBox;
    QWidget* m_stepper = new QWidget;
    RequestBar* m_request = new RequestBar(document());
    ElidedLabel* m_sentence = new ElidedLabel(document());
    QAction* m_previous = nullptr;
    QAction* m_next = nullptr;
    QAction* m_addData = nullptr;
    QAction* m_options = nullptr;
    QAction* m_merge = nullptr;
    QList<QAction*> m_views;
    std::optional<std::size_t> m_finding;
    bool m_opened = true;
    bool m_counted = false;
};

} // namespace

Panel* makeTablesPanel(Document& document) {
    return new TablesPanel(document);
}

} // namespace shardscope
