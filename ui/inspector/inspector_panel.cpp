#include "io/trace/span_arguments.h"
#include "ui/document/background_task.h"
#include "ui/inspector/description.h"
#include "ui/inspector/facts_block.h"
#include "ui/inspector/values_view.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"
#include "ui/widgets/text_block.h"
#include "workspace/trace_report.h"

#include <QAction>
#include <QApplication>
#include <QBoxLayout>
#include <QClipboard>
#include <QScrollArea>
#include <QScrollBar>

namespace shardscope {

Result<std::unique_ptr<Scene>> makeValuesScene(const ViewState&, const SceneOptions&, Progress&);

namespace {

/// Says what the selected thing is, why it is here and what it holds. With nothing selected it follows the cursor.
class InspectorPanel : public Panel {
public:
    explicit InspectorPanel(Document& document)
        : Panel(document), m_scroll(scrollingColumn("Description")), m_head(new TextBlock),
          m_values(new ValuesView(document)), m_facts(new FactsBlock),
          m_follow(addNamedAction(this, "Follow the Cursor", "follow")) {
        m_head->setAccessibleName("Subject");
        m_follow->setCheckable(true);
        m_follow->setToolTip("Follow the cursor: show each op as it runs");
        connect(m_follow, &QAction::triggered, this, [this] { toggleFollowing(); });
        QAction* table = addNamedAction(this, "Values as a Table", "table");
        table->setCheckable(true);
        connect(table, &QAction::toggled, m_values, &ValuesView::setTabular);
        connect(addNamedAction(this, "Copy as Text", "copy"), &QAction::triggered, this,
                [this] { QApplication::clipboard()->setText(qt(m_description.text())); });
        connect(m_facts, &FactsBlock::followed, this, [this](const Located& link) { this->document().jumpTo(link); });

        auto* page = new QWidget;
        auto* column = new QVBoxLayout(page);
        column->setContentsMargins(12, 10, 4, 12);
        column->setSpacing(8);
        for (QWidget* part : std::initializer_list<QWidget*>{m_head, m_values, m_facts})
            column->addWidget(part);
        column->addStretch();
        m_scroll->setWidget(page);

        auto* whole = new QVBoxLayout(this);
        whole->setContentsMargins({});
        whole->addWidget(m_scroll);
    }

    std::optional<Picture> picture(bool) const override {
        ViewState state = document().state();
        state.selection.variable = m_values->values().variable;
        Progress progress;
        auto scene = makeValuesScene(state, {}, progress);
        if (!scene)
            return std::nullopt;
        const QRectF whole({}, (*scene)->size());
        return Picture{std::move(*scene), whole};
    }

    bool busy() const override { return m_lookup.busy(); }

protected:
    void refresh(Changes changes) override {
        m_description = describeSubject(document().state(), document().stepsInAllRanks());
        addArguments(changes.testFlag(WorkspaceChange));
        m_follow->setChecked(m_description.followsCursor);
        m_follow->setEnabled(m_description.process >= 0);
        m_head->setContent(headHtml());
        m_values->showValues(m_description.variables, m_description.process);
        m_facts->setFacts(m_description.groups, document().theme());
        if (changes.testFlag(SelectionChange))
            m_scroll->verticalScrollBar()->setValue(0);
    }

private:
    /// The `args` of a trace's selected span, which are read from its file when it is first selected.
    void addArguments(bool workspaceChanged) {
        const Workspace* workspace = document().workspace();
        const auto span = workspace && workspace->trace ? document().selection().span : std::nullopt;
        if (workspaceChanged || span != m_argumentsOf) {
            m_argumentsOf = span;
            m_arguments.clear();
            m_lookup.stop();
            if (span && !workspace->trace->facts.files.empty())
                m_lookup.start(
                    [recording = workspace->recording, trace = workspace->trace, span](Progress& progress) {
                        return readSpanArguments(*recording, trace->facts, *span, progress);
                    },
                    [this](const Result<EventArguments>& found) {
                        for (const auto& [name, value] :
                             found ? *found : EventArguments{{"Not read", found.error().text()}})
                            m_arguments.push_back({name, value});
                        refresh({});
                    });
        }
        if (!m_arguments.empty())
            m_description.groups.push_back({"Arguments", m_arguments});
    }

    /// Off pins the value on show, so that it can be watched as the cursor moves.
    void toggleFollowing() {
        Selection selection{.process = document().selection().process};
        if (m_description.followsCursor)
            selection.variable = m_values->values().variable;
        document().jumpTo({selection});
        m_follow->setChecked(m_description.followsCursor);
    }

    QString headHtml() const {
        const Theme& theme = document().theme();
        if (m_description.title.empty())
            return TextBlock::styled("Select a rank, an op or a tensor to see what it is and what it holds.",
                                     theme.dimText);
        QString html = "<div>" + TextBlock::styled(m_description.title, theme.text, "font-size:15px;font-weight:600") +
                       "</div><div style='margin-top:2px'>" + TextBlock::styled(m_description.subtitle, theme.dimText) +
                       "</div>";
        if (!m_description.sentence.empty())
            html += "<div style='margin-top:6px'>" + TextBlock::styled(m_description.sentence, theme.text) + "</div>";
        return html;
    }

    Description m_description;
    QScrollArea* m_scroll;
    TextBlock* m_head;
    ValuesView* m_values;
    FactsBlock* m_facts;
    QAction* m_follow;
    std::optional<Span> m_argumentsOf;
    std::vector<Fact> m_arguments;
    BackgroundTask m_lookup;
};

} // namespace

Panel* makeInspectorPanel(Document& document) {
    return new InspectorPanel(document);
}

} // namespace shardscope
