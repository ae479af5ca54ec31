#include "analysis/trace_path.h"
#include "base/units.h"
#include "ui/document/background_task.h"
#include "ui/timeline/summary_source.h"
#include "ui/timeline/timeline_view.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"

#include <QActionGroup>
#include <QBoxLayout>
#include <QGuiApplication>
#include <QHeaderView>
#include <QLabel>
#include <QLineEdit>
#include <QMenu>
#include <QTimer>
#include <QToolButton>
#include <QTreeWidget>
#include <QWidgetAction>

namespace shardscope {
namespace {

/// The spans of the selected area by name.
class AreaTotals : public QWidget {
public:
    explicit AreaTotals(TimelineView& view) : m_heading(plainLabel()), m_table(new QTreeWidget) {

        m_table->setObjectName("areaTotals");
        m_table->setAccessibleName("Totals of the marked area");
        m_table->setHeaderLabels({"Name", "Count", "Time", "Mean"});
        m_table->setRootIsDecorated(false);
        m_table->setUniformRowHeights(true);
        m_table->header()->setStretchLastSection(false);
        m_table->header()->setSectionResizeMode(0, QHeaderView::Stretch);
        for (int column = 1; column < kColumns; ++column) {
            m_table->headerItem()->setTextAlignment(column, Qt::AlignRight | Qt::AlignVCenter);
            m_table->header()->setSectionResizeMode(column, QHeaderView::ResizeToContents);
        }
        QAction* close = addNamedAction(this, "Clear the Area", "close");
        connect(close, &QAction::triggered, &view, [&view] { view.setArea(std::nullopt); });
        auto* top = new QHBoxLayout;
        top->setContentsMargins(8, 0, 4, 0);
        top->addWidget(m_heading, 1);
        top->addWidget(buttonFor(close));
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addLayout(top);
        column->addWidget(m_table);
    }

    void fill(const Recording& recording, const TimelineArea& area, const Theme& theme) {
        constexpr std::size_t kMostRows = 500;
        const std::vector<NameTotal> totals = totalsByName(recording, area.tracks, area.from, area.to);
        m_table->clear();
        std::int64_t spans = 0;
        for (const NameTotal& total : totals) {
            spans += total.count;
            if (static_cast<std::size_t>(m_table->topLevelItemCount()) == kMostRows)
                continue;
            auto* item =
                new QTreeWidgetItem(m_table, {qt(total.name), qt(formatCount(total.count)), qt(formatTime(total.time)),
                                              qt(formatTime(total.time / total.count))});
            item->setData(0, Qt::DecorationRole, theme.colorOf(total.kind, total.role));
            item->setToolTip(0, plainTooltip(qt(total.name)));
            item->setToolTip(2, qt(formatCount(total.time) + " ns"));
            for (int column = 1; column < kColumns; ++column)
                item->setTextAlignment(column, Qt::AlignRight | Qt::AlignVCenter);
        }
        m_table->setIconSize({10, 10});
        m_heading->setText(
            qt(fmt::format("{} in {}{}", formatCount(spans, "span"), formatTime(area.to - area.from),
                           totals.size() > kMostRows ? fmt::format("; the first {} names", kMostRows) : "")));
    }

private:
    static constexpr int kColumns = 4;

    QLabel* m_heading;
    QTreeWidget* m_table;
};

class TimelinePanel : public Panel {
public:
    explicit TimelinePanel(Document& document)
        : Panel(document), m_source(SummarySource::of(document)), m_view(new TimelineView(document)),
          m_totals(new AreaTotals(*m_view)) {
        auto* row = m_parts;
        row->setContentsMargins({});
        row->setSpacing(0);
        row->addWidget(m_view, 1);
        row->addWidget(m_totals);
        m_totals->hide();
        setFocusProxy(m_view);
        addSearch();
        addRowsMenu();
        m_path = command("Show the Critical Path", "path", Qt::Key_C, [this] { showCriticalPath(); });
        m_path->setCheckable(true);
        command("Zoom the Timeline In", "zoom-in", {}, [this] { m_view->zoomBy(2); });
        command("Zoom the Timeline Out", "zoom-out", {}, [this] { m_view->zoomBy(0.5); });
        command("Zoom to the Selection or Step", "follow", Qt::Key_Z, [this] { m_view->zoomToSelection(); });
        command("Show All of the Time", "fit", Qt::Key_F, [this] { m_view->fit(); });
        connect(m_view, &TimelineView::areaChanged, this, &TimelinePanel::showTotals);
        connect(&m_source, &SummarySource::ready, this, &TimelinePanel::load);
    }

    std::optional<Picture> picture(bool asSeen) const override {
        const std::optional<TimelineScene> seen = m_view->scene();
        if (!seen)
            return std::nullopt;
        const std::shared_ptr<const Scene> scene = asSeen
                                                       ? TimelineScene::titled(seen->frame())
                                                       : TimelineScene::whole(seen->frame(), m_view->arrangement(), 0);
        return Picture{scene, {{}, scene->size()}};
    }

    bool busy() const override { return m_source.busy() || m_typing.isActive() || m_pathJob.busy(); }

protected:
    void refresh(Changes changes) override {
        if (changes & WorkspaceChange)
            load();
        else if (changes & SelectionChange)
            m_view->selectionChanged();
        m_view->update();
    }

    /// The totals go beneath the lanes where the panel is tall, and else beside them.
    void resizeEvent(QResizeEvent*) override {
        const bool tall = height() >= 420;
        m_parts->setDirection(tall ? QBoxLayout::TopToBottom : QBoxLayout::LeftToRight);
        m_totals->setMaximumSize(tall ? QSize(QWIDGETSIZE_MAX, 180) : QSize(340, QWIDGETSIZE_MAX));
        m_totals->setMinimumWidth(tall ? 0 : std::min(340, width() * 2 / 5));
    }

private:
    void load() {
        m_summary = m_source.summary();
        m_view->setSummary(m_summary, m_source.busy() ? "Summarising the recording…"
                                                      : "Open a job or a trace to see its timeline");
        search();
        showCriticalPath();
    }

    void showCriticalPath() {
        m_pathJob.stop();
        m_view->setCriticalPath({});
        if (!m_summary || !m_path->isChecked())
            return;
        m_pathJob.start([this, summary = m_summary](Progress&) -> BackgroundTask::Delivery {
            std::vector<Span> spans;
            for (const WorkGraph& step : stepGraphs(summary->recording()))
                for (const PathLeg& leg : criticalPath(step))
                    spans.push_back(leg.span);
            return [this, spans] { m_view->setCriticalPath(spans); };
        });
    }

    QAction* command(const QString& text, const QString& icon, const QKeySequence& key,
                     const std::function<void()>& run) {
        QAction* action = addNamedAction(this, text, icon, key);
        action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
        connect(action, &QAction::triggered, this, run);
        return action;
    }

    void addSearch() {
        m_query->setPlaceholderText("Find spans");
        m_query->setAccessibleName("Find spans");
        m_query->setClearButtonEnabled(true);
        m_query->setFixedSize(150, 24);
        auto* box = new QWidget;
        auto* row = new QHBoxLayout(box);
        row->setContentsMargins(0, 0, 2, 0);
        row->addWidget(m_matches);
        row->addWidget(m_query);
        m_matches->setObjectName("matches");
        auto* field = new QWidgetAction(this);
        field->setDefaultWidget(box);
        addAction(field);
        m_previous = command("Previous Match", "chevron-up", Qt::ShiftModifier | Qt::Key_N,
                             [this] { find(Direction::Backwards); });
        m_next = command("Next Match", "chevron-down", Qt::Key_N, [this] { find(Direction::Forwards); });
        QAction* focus = addNamedAction(m_view, "Find Spans", {}, Qt::Key_Slash);
        focus->setShortcutContext(Qt::WidgetShortcut);
        connect(focus, &QAction::triggered, m_query, [this] {
            m_query->setFocus();
            m_query->selectAll();
        });
        // A search reads every row, so it waits for a pause in the typing.
        m_typing.setSingleShot(true);
        m_typing.setInterval(150);
        connect(m_query, &QLineEdit::textChanged, &m_typing, qOverload<>(&QTimer::start));
        connect(&m_typing, &QTimer::timeout, this, &TimelinePanel::search);
        connect(m_query, &QLineEdit::returnPressed, this, [this] {
            const bool back = QGuiApplication::keyboardModifiers().testFlag(Qt::ShiftModifier);
            find(back ? Direction::Backwards : Direction::Forwards);
        });
    }

    template <typename Value>
    void addChoices(QMenu& menu, Value TimelineArrangement::*member,
                    std::initializer_list<std::pair<const char*, Value>> choices) {
        auto* group = new QActionGroup(&menu);
        for (const auto& choice : choices) {
            const Value value = choice.second;
            QAction* action = group->addAction(menu.addAction(choice.first, this, [this, member, value] {
                TimelineArrangement arrangement = m_view->arrangement();
                if (std::exchange(arrangement.*member, value) != value && std::is_same_v<Value, TimelineDetail>)
                    arrangement.unfolded.clear();
                m_view->arrange(std::move(arrangement));
            }));
            action->setCheckable(true);
            connect(m_view, &TimelineView::arrangementChanged, action,
                    [this, action, member, value] { action->setChecked(m_view->arrangement().*member == value); });
        }
        menu.addSeparator();
    }

    void addRowsMenu() {
        auto* menu = new QMenu(this);
        addChoices<TimelineDetail>(*menu, &TimelineArrangement::detail,
                                   {{"Fit the Ranks to the Room", TimelineDetail::Automatic},
                                    {"A Row for Each Stream", TimelineDetail::Streams},
                                    {"A Strip for Each Rank", TimelineDetail::Strips},
                                    {"All Ranks as a Heat Map", TimelineDetail::HeatMap}});
        addChoices<TimelineOrder>(*menu, &TimelineArrangement::order,
                                  {{"Sort by Rank", TimelineOrder::Rank},
                                   {"Sort by Wait", TimelineOrder::Wait},
                                   {"Sort by Compute", TimelineOrder::Compute}});
        QAction* pin = menu->addAction("Pin or Unpin the Selected Rank", this, [this] {
            if (const std::optional<ProcessId> process = document().selection().process)
                m_view->togglePin(*process);
        });
        pin->setShortcut(Qt::Key_P);
        pin->setShortcutContext(Qt::WidgetWithChildrenShortcut);
        m_view->addAction(pin);
        addNamedAction(this, "Arrange the Ranks", "layout")->setMenu(menu);
    }

    void search() {
        m_typing.stop();
        const std::string text = m_query->text().trimmed().toStdString();
        m_search =
            m_summary && !text.empty() ? std::make_shared<const SpanSearch>(m_summary->recording(), text) : nullptr;
        const bool found = m_search && m_search->count() > 0;
        m_view->setSearch(found ? m_search : nullptr);
        m_matches->setText(m_search ? qt(formatCount(m_search->count(), "match", "matches")) : QString());
        m_previous->setEnabled(found);
        m_next->setEnabled(found);
    }

    void find(Direction direction) {
        if (m_typing.isActive())
            search();
        if (!m_search || !m_view->scene())
            return;
        const Span from =
            document().selection().span.value_or(Span{.start = static_cast<Moment>(m_view->shownWindow().from)});
        const std::optional<Span> match = m_search->next(from, direction);
        if (!match)
            return;
        document().select(selectionOf(m_summary->recording(), *match));
        m_view->reveal(*match);
        const std::vector<Span>& listed = m_search->listed();
        if (const auto position = std::ranges::find(listed, *match); position != listed.end())
            m_matches->setText(qt(
                fmt::format("{} of {}", formatCount(position - listed.begin() + 1), formatCount(m_search->count()))));
    }

    void showTotals() {
        if (m_view->area() != nullptr)
            m_totals->fill(m_summary->recording(), *m_view->area(), document().theme());
        m_totals->setVisible(m_view->area() != nullptr);
    }

    SummarySource& m_source;
    SummaryPtr m_summary;
    TimelineView* m_view;
    AreaTotals* m_totals;
    QBoxLayout* m_parts = new QBoxLayout(QBoxLayout::LeftToRight, this);
    QLineEdit* m_query = new QLineEdit;
    QLabel* m_matches = plainLabel({}, Tone::Dim);
    QAction* m_previous = nullptr;
    QAction* m_next = nullptr;
    QTimer m_typing;
    QAction* m_path = nullptr;
    BackgroundTask m_pathJob;
    std::shared_ptr<const SpanSearch> m_search;
};

} // namespace

Panel* makeTimelinePanel(Document& document) {
    return new TimelinePanel(document);
}

} // namespace shardscope
