#include "ui/scene/tables_plots.h"
#include "ui/scene/tables_scene.h"
#include "ui/tables/page.h"
#include "workspace/tables_messages.h"

#include <QBoxLayout>

namespace shardscope {
namespace {

constexpr const char* kNoTraffic = "There are no ids to count. Choose Add Data, or open the configuration together "
                                   "with a data file or folder.";

void fillWith(QWidget& page, QWidget* content) {
    auto* layout = new QVBoxLayout(&page);
    layout->setContentsMargins({});
    layout->addWidget(content);
}

class TrafficPage : public TablesPage {
public:
    explicit TrafficPage(TablesContext context) : TablesPage(std::move(context)) {
        fillWith(*this, m_canvas);
        m_canvas->resized = [this] {
            m_scene = nullptr;
            if (isCurrent())
                refresh();
        };
        m_canvas->pressed = [this](QPointF point) { pick(point, false); };
        m_canvas->doubleClicked = [this](QPointF point) { pick(point, true); };
    }

    void refresh() override {
        if (subjectChanged()) {
            m_scene = nullptr;
            m_hotKeys.clear();
            m_countedAt.reset();
        }
        std::optional<TablesPicture> picture = tablesPictureOf(state(), context().trail.current());
        if (!picture) {
            m_canvas->setScene(nullptr,
                               state().workspace->tables ? kNoTraffic : "The job did not run: see the findings.");
            return;
        }
        if (hasMessages(state().workspace.get())) {
            countKeys();
            picture->load.hotKeys = m_hotKeys;
            picture->counting = m_counting.busy();
        }
        if (m_scene)
            m_scene->setPicture(std::move(*picture));
        else
            m_scene = std::make_shared<TablesScene>(std::move(*picture), m_canvas->size(), false);
        m_canvas->setScene(m_scene);
    }

    bool busy() const override { return m_counting.busy(); }

    std::optional<Panel::Picture> picture() const override {
        if (!m_scene)
            return std::nullopt;
        const auto still =
            std::make_shared<const TablesScene>(m_scene->picture(), m_scene->size() + QSizeF(0, 56), true);
        return Panel::Picture{still, {{}, still->size()}};
    }

private:
    void countKeys() {
        if (std::exchange(m_countedAt, state().cursor) == state().cursor)
            return;
        m_counting.request([this, asked = state()]() -> std::function<void()> {
            constexpr std::size_t kMostShown = 30;
            return [this, asked,
                    keys = ps::hotKeysAt(*asked.workspace->ps, asked.cursor, asked.selection.table, kMostShown)] {
                if (!isCurrent() || asked.workspace != state().workspace ||
                    asked.selection.table != state().selection.table)
                    return;
                m_hotKeys = keys;
                if (isVisible())
                    refresh();
            };
        });
    }

    void pick(QPointF point, bool open) {
        if (!m_scene)
            return;
        const Workspace& workspace = *state().workspace;
        if (const std::optional<Moment> moment = m_scene->momentAt(point)) {
            document().setCursor(*moment);
            return;
        }
        const std::optional<Hit> hit = m_scene->hitAt(point);
        const bool onKey = hit && m_scene->keysBox().contains(point);
        const Selection now = state().selection;
        if (!hasMessages(&workspace))
            return;
        if (open && now.process && *now.process >= workspace.ps->workers)
            return context().turnTo(TablesTab::Rows);
        document().select(hit ? hit->selection : Selection{.table = now.table, .key = now.key});
        if (onKey)
            context().turnTo(TablesTab::Key);
    }

    SceneCanvas* m_canvas = new SceneCanvas(document(), "Traffic between trainers and servers");
    std::shared_ptr<TablesScene> m_scene;
    std::vector<ps::HotKey> m_hotKeys;
    std::optional<Moment> m_countedAt;
    FollowingTask m_counting;
};

class PlotsPage : public TablesPage {
public:
    explicit PlotsPage(TablesContext context) : TablesPage(std::move(context)) {
        fillWith(*this, m_canvas);
        m_canvas->resized = [this] {
            m_scene = nullptr;
            if (isCurrent())
                refresh();
        };
        m_canvas->pressed = [this](QPointF point) {
            if (const auto x = m_scene && hasMessages(document().workspace()) ? m_scene->xAt(point) : std::nullopt)
                document().setCursor(std::llround(*x));
        };
    }

    void refresh() override {
        const Workspace& workspace = *state().workspace;
        if (subjectChanged() || !m_scene)
            m_scene =
                std::make_shared<PlotGridScene>(tablesPlots(workspace, state().selection.table), m_canvas->size());
        if (hasMessages(&workspace))
            m_scene->setCursor(static_cast<double>(state().cursor));
        m_canvas->setScene(m_scene);
    }

    std::optional<Panel::Picture> picture() const override { return m_canvas->picture(); }

private:
    SceneCanvas* m_canvas = new SceneCanvas(document(), "Plots of the tables");
    std::shared_ptr<PlotGridScene> m_scene;
};

} // namespace

TablesPage* makeTrafficPage(TablesContext context) {
    return new TrafficPage(std::move(context));
}

TablesPage* makePlotsPage(TablesContext context) {
    return new PlotsPage(std::move(context));
}

} // namespace shardscope
