#include "base/text.h"
#include "base/units.h"
#include "debug/stops.h"
#include "ui/debug/mark_list.h"
#include "ui/document/background_task.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"

#include <QBoxLayout>
#include <QLineEdit>
#include <QMenu>

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::size_t kMostCounted = 999;

class BreakpointsPanel : public Panel {
public:
    explicit BreakpointsPanel(Document& document)
        : Panel(document), m_list(new MarkList("breakpoint", "op matmul on rank 1", "Stops",
                                               [&document](const std::string& text) -> Result<void> {
                                                   if (document.workspace() == nullptr)
                                                       return fail("nothing is open");
                                                   SS_TRY(parseBreakpoint(text, *document.workspace()));
                                                   return {};
                                               })) {
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->addWidget(m_list);

        m_list->setHint(
            "Stop at an op, a write, a message, a NaN or a condition; + lists the kinds. F9 marks the op at "
            "the cursor. F5 runs to the next stop, and Shift+F5 to the one before.");
        auto* forms = new QMenu(this);
        for (const auto& [example, meaning] : breakpointForms())
            connect(forms->addAction(qt(meaning + "\t" + example)), &QAction::triggered, this,
                    [this, text = qt(example)] { m_list->propose(text); });
        connect(addNamedAction(this, "Add a Breakpoint", "plus"), &QAction::triggered, this,
                [this, forms] { forms->popup(m_list->field().mapToGlobal(m_list->field().rect().bottomLeft())); });

        connect(m_list, &MarkList::entered, this, [this](int row, const QString& text) {
            change([&](auto& list) { (row < 0 ? list.emplace_back() : list[row]).text = text.toStdString(); });
        });
        connect(m_list, &MarkList::toggled, this,
                [this](int row, bool on) { change([&](auto& list) { list[row].enabled = on; }); });
        connect(m_list, &MarkList::removed, this,
                [this](int row) { change([&](auto& list) { list.erase(list.begin() + row); }); });
        connect(m_list, &MarkList::activated, this, [this](int row) { goToNextStop(row); });
        connect(&document, &Document::marksChanged, this, [this] {
            m_isStale = true;
            if (isVisible())
                count();
        });
    }

    bool busy() const override { return m_task.busy(); }

protected:
    void refresh(Changes changes) override {
        if (m_isStale || changes.testFlag(WorkspaceChange))
            count();
        else
            showRows();
    }

    void showEvent(QShowEvent* event) override {
        Panel::showEvent(event);
        if (m_isStale)
            count();
    }

private:
    using Counted = std::vector<Result<std::vector<Stop>>>;

    void change(const std::function<void(std::vector<BreakpointMark>&)>& edit) {
        Marks marks = document().marks();
        edit(marks.breakpoints);
        document().setMarks(std::move(marks));
    }

    void count() {
        m_isStale = false;
        m_counted.clear();
        showRows();
        if (document().workspace() == nullptr)
            return;
        m_task.start(
            [workspace = document().state().workspace, marks = document().marks().breakpoints](Progress& progress) {
                Counted counted;
                const StopSearch search{.most = kMostCounted + 1, .goOn = [&] { return !progress.stopRequested(); }};
                for (const BreakpointMark& mark : marks)
                    counted.push_back(parseBreakpoint(mark.text, *workspace).map([&](const Breakpoint& breakpoint) {
                        return findStops(*workspace, {&breakpoint, 1}, search).value_or(std::vector<Stop>());
                    }));
                return counted;
            },
            [this](Counted counted) {
                m_counted = std::move(counted);
                showRows();
            });
    }

    void showRows() {
        std::vector<MarkList::Row> rows;
        for (const BreakpointMark& mark : document().marks().breakpoints) {
            MarkList::Row row{.text = qt(mark.text), .figure = "…", .checked = mark.enabled};
            if (const auto* stops = rows.size() < m_counted.size() ? &m_counted[rows.size()] : nullptr;
                stops && !*stops) {
                row.figure = "error";
                row.tooltip = qt(asSentence(stops->error().message));
                row.color = document().theme().failure;
            } else if (stops != nullptr) {
                const std::vector<Stop>& all = **stops;
                const auto here = std::ranges::find(all, document().cursor(), &Stop::moment);
                const std::string total =
                    all.size() > kMostCounted ? fmt::format("{}+", kMostCounted) : std::to_string(all.size());
                row.figure = qt(all.empty()         ? "none"
                                : here == all.end() ? total
                                                    : fmt::format("{} of {}", here - all.begin() + 1, total));
                row.tooltip =
                    all.empty() ? "This run never stops here." : "Double-click or press Enter to go to its next stop.";
                row.color = here == all.end() ? QColor() : document().theme().cursor;
            }
            rows.push_back(std::move(row));
        }
        m_list->setRows(rows);
    }

    void goToNextStop(int row) {
        if (row >= std::ssize(m_counted) || !m_counted[row] || m_counted[row]->empty())
            return;
        const std::vector<Stop>& stops = *m_counted[row];
        const auto next = std::ranges::upper_bound(stops, document().cursor(), {}, &Stop::moment);
        const Stop stop = next == stops.end() ? stops.front() : *next;
        document().stopAt(stop.target(), qt(stop.sentence));
    }

    MarkList* m_list;
    Counted m_counted;
    bool m_isStale = true;
    BackgroundTask m_task;
};

} // namespace

Panel* makeBreakpointsPanel(Document& document) {
    return new BreakpointsPanel(document);
}

} // namespace shardscope
