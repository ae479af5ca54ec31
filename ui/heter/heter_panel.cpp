#include "base/units.h"
#include "io/heter_scenario.h"
#include "ui/heter/pipeline_view.h"
#include "ui/heter/steps_page.h"
#include "ui/heter/suggestions_page.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"

#include <QApplication>
#include <QBoxLayout>
#include <QClipboard>
#include <QMenu>
#include <QStackedWidget>
#include <QTabBar>

namespace shardscope {
namespace {

/// The stages of a heter or federated job, the steps that made them, and better ones. Edits go through the scenario.
class HeterPanel final : public Panel {
public:
    explicit HeterPanel(Document& document)
        : Panel(document), m_tabs(new QTabBar), m_change(new ElidedLabel(document)), m_view(new PipelineView(document)),
          m_steps(new SplitStepsPage(document)), m_suggestions(new SuggestionsPage(document)) {
        auto* pages = new QStackedWidget;
        for (QWidget* page : std::initializer_list<QWidget*>{m_view, m_steps, m_suggestions})
            pages->addWidget(page);
        for (const char* name : {"Pipeline", "Split", "Suggestions"})
            m_tabs->addTab(name);
        m_tabs->setAccessibleName("Heter pages");
        m_tabs->setExpanding(false);
        m_change->setObjectName("Effect of the last change");
        auto* top = new QHBoxLayout;
        top->setContentsMargins(8, 0, 8, 0);
        top->setSpacing(16);
        top->addWidget(m_tabs);
        top->addWidget(m_change, 1);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins(0, 0, 0, 0);
        column->setSpacing(0);
        column->addLayout(top);
        column->addWidget(pages, 1);
        setFocusProxy(m_view);
        addActions();

        connect(m_tabs, &QTabBar::currentChanged, pages, &QStackedWidget::setCurrentIndex);
        connect(m_view, &PipelineView::cutDropped, this, &HeterPanel::moveCut);
        connect(m_view, &SceneView::menuRequested, this, [this](QPointF, QPoint at) { m_menu->popup(at); });
        connect(m_suggestions, &SuggestionsPage::chosen, this, [this](const heter::Design& design) {
            m_tabs->setCurrentIndex(PipelinePage);
            apply(design, "Apply Suggestion");
        });
        connect(&document, &Document::opened, this, [this] {
            m_opened = true;
            if (isVisible())
                refresh(WorkspaceChange);
        });
    }

    std::optional<Picture> picture(bool asSeen) const override { return m_view->picture(asSeen); }
    bool busy() const override { return m_suggestions->busy(); }

protected:
    void refresh(Changes changes) override {
        if (changes.testFlag(WorkspaceChange))
            takeWorkspace();
        m_view->redraw();
        enableActions();
    }

private:
    enum Page { PipelinePage, StepsPage, SuggestPage };

    const HeterReport* report() const { return document().workspace() ? document().workspace()->heter.get() : nullptr; }

    QAction* add(const QString& text, const QString& icon, const QKeySequence& key, const std::function<void()>& act) {
        QAction* action = addNamedAction(this, text, icon, key);
        action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
        connect(action, &QAction::triggered, this, act);
        m_menu->addAction(action);
        return action;
    }

    void addActions() {
        m_menu = new QMenu(this);
        m_open = add("Open or Close Block", "unfold", {}, [this] { m_view->toggleSelected(); });
        m_cutUp = add("Move Cut Up", "chevron-up", Qt::ALT | Qt::Key_Up, [this] { nudgeCut(-1); });
        m_cutDown = add("Move Cut Down", "chevron-down", Qt::ALT | Qt::Key_Down, [this] { nudgeCut(1); });
        m_more = add("Add a Worker", "plus", Qt::ALT | Qt::Key_PageUp, [this] { changeWorkers(1); });
        m_fewer = add("Remove a Worker", "minus", Qt::ALT | Qt::Key_PageDown, [this] { changeWorkers(-1); });
        auto* devices = new QMenu(this);
        for (const char* device : {"cpu", "gpu", "xpu"})
            m_devices[device] = devices->addAction("Run on the " + QString(device).toUpper(), this,
                                                   [this, device] { changeDevice(device); });
        m_device = add("Change Device", "layout", {}, [] {});
        m_device->setMenu(devices);
        m_copy = add("Copy as device_guard Lines", "copy", {}, [this] {
            QApplication::clipboard()->setText(
                qt(heter::deviceGuardLines(*report()->planned.source, report()->outline, report()->design.value())));
        });
        auto* pages = new QMenu(this);
        m_suggest =
            pages->addAction("Suggest Cuts and Workers", this, [this] { m_tabs->setCurrentIndex(SuggestPage); });
        for (const int step : {1, -1}) {
            QAction* action = pages->addAction(step > 0 ? "Next Step of the Split" : "Previous Step of the Split", this,
                                               [this, step] {
                                                   if (m_tabs->currentIndex() == StepsPage)
                                                       m_steps->step(step);
                                                   m_tabs->setCurrentIndex(StepsPage);
                                               });
            action->setShortcut(step > 0 ? Qt::Key_BracketRight : Qt::Key_BracketLeft);
            action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
            m_view->addAction(action);
            m_steps->addAction(action);
        }
        pages->addAction("Open or Close All Blocks", m_view, &PipelineView::toggleAll);
        pages->addAction("Fit the Stages", m_view, &SceneView::fit);
        add("More Heter Commands", "more", {}, [] {})->setMenu(pages);
    }

    void takeWorkspace() {
        const HeterReport* now = report();
        const bool opened = std::exchange(m_opened, false);
        if (opened)
            m_view->closeAll();
        const Finding* why = now != nullptr ? firstError(document().workspace()->findings) : nullptr;
        m_view->setEmptyText(why == nullptr ? QString("Open a heter or federated job to see its stages")
                                            : qt(why->message + " " + why->fix));
        const std::optional<heter::Throughput> after =
            now != nullptr && now->flows ? std::optional(now->flows->throughput) : std::nullopt;
        const std::optional<heter::Throughput> before = std::exchange(m_throughput, after);
        if (!opened && before && after && before->samples() > 0)
            m_change->setText(
                qt(fmt::format("{} → {} ({:.2f}×); over the cuts {} → {}", heter::formatSamples(before->samples()),
                               heter::formatSamples(after->samples()), after->samples() / before->samples(),
                               formatBytes(before->crossing), formatBytes(after->crossing))));
        else
            m_change->setText(now == nullptr ? ""
                              : after && (now->design || now->cuts.front().movable())
                                  ? "Drag a cut to move it; double-click a block or a cut to open it."
                              : !now->design ? ""
                                             : "This program cannot be split. Suggestions has cuts that can.");
        m_tabs->setTabVisible(SuggestPage, now != nullptr && now->design);
        m_steps->reload();
        m_suggestions->reload(opened);
        // What was edited stays selected, so that a key can be pressed again.
        if (const std::optional<Selection> kept = std::exchange(m_kept, std::nullopt); kept && after && !opened) {
            const auto stages = std::ssize(now->flows->stages);
            if (kept->block.value_or(0) < stages && kept->cut.value_or(0) + 1 < stages)
                document().select(
                    {.process = now->processOf(kept->block.value_or(0)), .block = kept->block, .cut = kept->cut});
        }
    }

    /// The positions of the selected op, or of all in the selected block.
    std::optional<std::pair<int, int>> selectedOps() const {
        const HeterReport* now = report();
        if (now == nullptr || !now->design)
            return std::nullopt;
        const int op = selectedOrigin(document().selection());
        if (op >= 0 && op < std::ssize(now->outline.owners) && now->outline.owners[op] >= 0)
            return std::pair(now->outline.owners[op], now->outline.owners[op] + 1);
        const std::optional<int> stage = selectedStage(*now, document().selection());
        if (!stage)
            return std::nullopt;
        return std::pair(now->design->starts[*stage], now->design->endOf(*stage, now->outline));
    }

    void enableActions() {
        const HeterReport* now = report();
        const bool editable = now != nullptr && now->design;
        const std::optional<int> stage = now != nullptr ? selectedStage(*now, document().selection()) : std::nullopt;
        const std::optional<int> cut = document().selection().cut;
        const auto moves = [&](int step) {
            const CutRange* range = now != nullptr && cut && *cut < std::ssize(now->cuts) ? &now->cuts[*cut] : nullptr;
            return range != nullptr && range->movable() && range->nearest(range->above + step) != range->above;
        };
        m_open->setEnabled(m_view->scene() != nullptr);
        m_cutUp->setEnabled(moves(-1));
        m_cutDown->setEnabled(moves(1));
        m_more->setEnabled(stage.has_value());
        m_fewer->setEnabled(stage && now->planned.split.value().stages[*stage].workers > 1);
        m_copy->setEnabled(editable);
        m_suggest->setEnabled(editable);
        const std::optional<std::pair<int, int>> ops = selectedOps();
        m_device->setEnabled(ops.has_value());
        for (const auto& [device, action] : m_devices) {
            const heter::Design changed =
                ops ? heter::withDevice(now->design.value(), now->outline, ops->first, ops->second, device)
                    : heter::Design();
            action->setEnabled(changed.stages() > 1 && changed.devices.front() == "cpu" && changed != now->design);
        }
    }

    void apply(const heter::Design& design, const QString& text) {
        if (design != report()->design)
            edit(scenarioWith(*document().workspace(), design), text);
    }

    void edit(const Scenario& scenario, const QString& text) {
        const Selection& selection = document().selection();
        m_kept = Selection{.block = selection.cut ? std::nullopt : selectedStage(*report(), selection),
                           .cut = selection.cut};
        document().edit(scenario, text);
    }

    void moveCut(int cut, int above) {
        if (const CutRange& range = report()->cuts[cut]; range.nearest(above) != range.above)
            edit(scenarioWithCut(*document().workspace(), cut, range.nearest(above)), "Move Cut");
    }

    void nudgeCut(int step) {
        const int cut = document().selection().cut.value();
        moveCut(cut, report()->cuts[cut].above + step);
    }

    void changeDevice(const std::string& device) {
        const std::pair<int, int> ops = selectedOps().value();
        apply(heter::withDevice(report()->design.value(), report()->outline, ops.first, ops.second, device),
              "Change Device");
    }

    void changeWorkers(int step) {
        std::vector<int> workers;
        for (const heter::Stage& stage : report()->planned.split.value().stages)
            workers.push_back(stage.workers);
        workers[selectedStage(*report(), document().selection()).value()] += step;
        edit(withWorkers(document().workspace()->scenario.value(), workers),
             step > 0 ? "Add a Worker" : "Remove a Worker");
    }

    QTabBar* m_tabs;
    ElidedLabel* m_change;
    PipelineView* m_view;
    SplitStepsPage* m_steps;
    SuggestionsPage* m_suggestions;
    QMenu* m_menu = nullptr;
    QAction *m_open = nullptr, *m_cutUp = nullptr, *m_cutDown = nullptr, *m_more = nullptr, *m_fewer = nullptr;
    QAction *m_device = nullptr, *m_copy = nullptr, *m_suggest = nullptr;
    std::map<std::string, QAction*> m_devices;
    /// The next workspace is another job, and not an edit of this one.
    bool m_opened = true;
    std::optional<heter::Throughput> m_throughput;
    std::optional<Selection> m_kept;
};

} // namespace

Panel* makeHeterPanel(Document& document) {
    return new HeterPanel(document);
}

} // namespace shardscope
