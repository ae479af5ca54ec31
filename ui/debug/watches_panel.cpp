#include "analysis/provenance.h"
#include "base/text.h"
#include "base/units.h"
#include "debug/expression.h"
#include "debug/scopes.h"
#include "ui/debug/mark_list.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"

#include <QAction>
#include <QBoxLayout>
#include <QLabel>

namespace shardscope {
namespace {

/// Values that follow the cursor, under the pass, blocks and reshard that it is in.
class WatchesPanel : public Panel {
public:
    explicit WatchesPanel(Document& document)
        : Panel(document), m_scopes(plainLabel({}, Tone::Dim)),
          m_list(
              new MarkList("watch", "max(h) on rank 1", "Value", [&document](const std::string& text) -> Result<void> {
                  if (document.workspace() == nullptr)
                      return fail("nothing is open");
                  SS_TRY(parseWatch(text, *document.workspace()));
                  return {};
              })) {
        m_scopes->setObjectName("scopes");
        m_list->setHint("Watch a tensor, an element, a table's key or a figure such as norm(h) while you step.");
        m_scopes->setWordWrap(true);
        m_scopes->setContentsMargins(10, 6, 8, 0);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addWidget(m_scopes);
        column->addWidget(m_list, 1);

        connect(addNamedAction(this, "Watch the Selection", "plus"), &QAction::triggered, this,
                [this] { watchSelection(); });
        connect(m_list, &MarkList::entered, this, [this](int row, const QString& text) {
            change([&](auto& list) { (row < 0 ? list.emplace_back() : list[row]) = text.toStdString(); });
        });
        connect(m_list, &MarkList::removed, this,
                [this](int row) { change([&](auto& list) { list.erase(list.begin() + row); }); });
        connect(m_list, &MarkList::activated, this, [this](int row) { this->document().jumpTo({m_targets[row]}); });
        connect(&document, &Document::marksChanged, this, [this] { refresh({}); });
    }

protected:
    void refresh(Changes) override {
        const Workspace* workspace = document().workspace();
        const Recording* recording = document().recording();
        const bool ran = recording != nullptr && !recording->processes.empty();
        const ProcessId focus = document().focusedProcess();
        const ViewState& state = document().state();
        std::vector<std::string> scopes = ran ? scopesAt(*workspace, focus, state.cursor) : std::vector<std::string>();
        if (ran)
            scopes.insert(scopes.begin(), recording->processes[focus].name);
        m_scopes->setText(qt(join(scopes, " › ")));

        std::vector<MarkList::Row> rows;
        m_targets.clear();
        for (const std::string& text : ran ? document().marks().watches : std::vector<std::string>()) {
            const Result<Watch> watch = parseWatch(text, *workspace);
            Selection& target = m_targets.emplace_back(Selection{.process = focus});
            if (!watch) {
                rows.push_back(
                    {qt(text), "error", qt(asSentence(watch.error().message)), {}, document().theme().failure});
                continue;
            }
            const Reading now = readWatch(*workspace, *watch, focus, state.cursor);
            const Reading before = readWatch(*workspace, *watch, focus, state.previousCursor);
            const bool changed = now.text != before.text;
            target = {.process = now.process, .variable = watch->expression.variable, .element = now.element};
            if (watch->expression.kind == Expression::Kind::Row) {
                target.table = watch->expression.table;
                target.key = watch->expression.key;
            }
            rows.push_back({qt(text),
                            qt((changed ? "• " : "") + now.text),
                            qt(fmt::format("{} on {}{}{}", now.text, recording->processes[now.process].name,
                                           now.written < 0 ? "" : ", written at " + formatTime(now.written),
                                           changed ? "\nBefore the last move: " + before.text : "")),
                            {},
                            changed ? document().theme().cursor : QColor()});
        }
        m_list->setRows(rows);
    }

private:
    void change(const std::function<void(std::vector<std::string>&)>& edit) {
        Marks marks = document().marks();
        edit(marks.watches);
        document().setMarks(std::move(marks));
    }

    void watchSelection() {
        const Selection& selection = document().selection();
        const Recording* recording = document().recording();
        std::string text = selection.key
                               ? fmt::format("key {} of table {}", *selection.key, selection.table.value_or(0))
                               : selection.variable;
        if (recording == nullptr || text.empty())
            return m_list->propose({});
        const ProcessId process = document().focusedProcess();
        if (const auto held = heldAt(*recording, process, selection.variable, kNever);
            held && selection.element && !selection.key)
            text += formatIndex(held->tensor.shape(), *selection.element) + " on " + recording->processes[process].name;
        change([&](auto& list) { list.push_back(text); });
    }

    QLabel* m_scopes;
    MarkList* m_list;
    std::vector<Selection> m_targets;
};

} // namespace

Panel* makeWatchesPanel(Document& document) {
    return new WatchesPanel(document);
}

} // namespace shardscope
