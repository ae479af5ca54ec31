#include "base/units.h"
#include "ui/scene/tables_plots.h"
#include "ui/tables/grid.h"
#include "ui/tables/page.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_text.h"

#include <QBoxLayout>
#include <QLabel>
#include <QLineEdit>

#include <algorithm>

namespace shardscope {
namespace {

/// The field of a stored row that a pushed or pulled one goes with: "embedx_g[2]" with "embedx_w[2]".
std::string storedNameOf(std::string carried) {
    if (const std::size_t at = carried.find("_g"); at != std::string::npos && carried.starts_with("embed"))
        carried[at + 1] = 'w';
    return carried;
}

/// Every event of one key, and for the event at the cursor its rule and the row before and after.
class KeyPage : public TablesPage {
public:
    explicit KeyPage(TablesContext shared) : TablesPage(std::move(shared)) {
        m_find->setPlaceholderText("Follow a key");
        m_find->setAccessibleName("Follow a key");
        m_find->setFixedWidth(190);
        m_why->setWordWrap(true);
        m_why->setAlignment(Qt::AlignLeft | Qt::AlignTop);
        m_why->setTextInteractionFlags(Qt::TextSelectableByMouse);
        m_why->setAccessibleName("Why");
        m_why->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
        m_why->setMinimumHeight(4 * fontMetrics().lineSpacing());
        auto* heading = new QHBoxLayout;
        heading->addWidget(m_title, 1);
        heading->addWidget(m_find);
        auto* left = new QVBoxLayout;
        left->addWidget(m_events, 3);
        left->addWidget(m_plot, 2);
        auto* right = new QVBoxLayout;
        right->addWidget(m_event);
        right->addWidget(m_why);
        right->addWidget(m_fields, 1);
        auto* columns = new QHBoxLayout;
        columns->addLayout(left, 10);
        columns->addLayout(right, 11);
        columns->setSpacing(16);
        left->setSpacing(4);
        right->setSpacing(4);
        auto* layout = new QVBoxLayout(this);
        layout->setContentsMargins(12, 4, 8, 0);
        layout->addLayout(heading);
        layout->addLayout(columns, 1);

        m_events->picked = [this](int row) {
            goTo((*m_life)[row]);
            showLife();
        };
        m_plot->resized = [this] {
            if (isCurrent())
                layOutPlot();
        };
        m_plot->pressed = [this](QPointF point) {
            if (const std::optional<double> x = m_scene ? m_scene->xAt(point) : std::nullopt)
                document().setCursor(std::llround(*x));
        };
        connect(m_find, &QLineEdit::returnPressed, this, [this] {
            const std::optional<ps::Key> key = parseKey(m_find->text().trimmed().toStdString());
            if (key && keyedTable() != nullptr)
                document().select({.process = state().selection.process, .table = keyedTable()->id, .key = key});
            else
                m_title->setText("A key is a whole number from 0 to 2⁶⁴ − 1");
        });
    }

    void refresh() override {
        const ps::Table* table = keyedTable();
        const bool fresh = subjectChanged();
        if (std::exchange(m_asked, state().selection.key) != state().selection.key || fresh) {
            m_life = nullptr;
            layOutPlot();
            if (table != nullptr)
                load(table->id);
        }
        showLife();
    }

    bool busy() const override { return m_loading.busy(); }
    std::optional<Panel::Picture> picture() const override { return m_plot->picture(); }
    void takeInput() override {
        m_find->setFocus();
        m_find->selectAll();
    }

private:
    using Life = std::vector<ps::KeyEvent>;

    /// With no key selected, it follows the table's most frequent one.
    void load(int table) {
        m_loading.request([this, asked = state(), table]() -> std::function<void()> {
            const PsReport& run = *asked.workspace->ps;
            const std::vector<ps::KeyTraffic> top =
                asked.selection.key ? std::vector<ps::KeyTraffic>() : ps::topKeys(run, table, 1);
            const ps::Key key = asked.selection.key.value_or(top.empty() ? 0 : top.front().key);
            return [this, asked, table, key, life = std::make_shared<const Life>(ps::lifeOf(run, table, key))] {
                if (!isCurrent() || asked.workspace != state().workspace ||
                    asked.selection.key != state().selection.key || asked.selection.table != state().selection.table)
                    return;
                m_life = life;
                m_table = table;
                m_key = key;
                layOutPlot();
                showLife();
            };
        });
    }

    void goTo(const ps::KeyEvent& event) {
        Located target = locateMessage(*state().workspace, event.message, state().selection);
        target.moment = event.time;
        document().jumpTo(target);
    }

    void layOutPlot() {
        m_scene = m_life ? std::make_shared<PlotGridScene>(std::vector{lifePlot(*state().workspace, m_table, *m_life)},
                                                           m_plot->size())
                         : nullptr;
        if (m_scene)
            m_scene->setCursor(static_cast<double>(state().cursor));
        m_plot->setScene(m_scene);
    }

    void showLife() {
        if (!m_life) {
            m_title->setText({});
            m_events->clearContent(keyedTable() != nullptr ? "Following the key…" : "The job has no table with keys");
            explain(nullptr);
            return;
        }
        const PsReport& run = *state().workspace->ps;
        m_title->setText(
            qt(fmt::format("Key {} of {}  ›  server {}  ›  shard {}{}", m_key, nameOfTable(*run.plan, m_table),
                           ps::serverOf(run, m_table, m_key), ps::shardOf(run, m_table, m_key),
                           state().selection.key ? "" : "  (its most frequent)")));
        std::vector<GridColumn> columns = withFieldColumns({}, lifeHeader());
        columns.pop_back(); // the reason stands beside the list
        columns[2].numeric = columns[3].numeric = false;
        columns[3].stretches = true;
        m_events->setEmptyText("No message has this key");
        m_events->setContent(columns, m_life->size(), [shown = state(), life = m_life](int row, int column) {
            const ps::KeyEvent& event = (*life)[row];
            return GridCell{qt(lifeRow(*shown.workspace, event)[column]),
                            event.time > shown.cursor ? GridCell::Look::Dim : GridCell::Look::Plain, qt(event.why)};
        });
        // Several events can share a moment, so a row that the user picked stays.
        auto row = std::ranges::upper_bound(*m_life, state().cursor, {}, &ps::KeyEvent::time) - m_life->begin() - 1;
        if (const int picked = m_events->currentIndex().row();
            picked >= 0 && picked < row && (*m_life)[picked].time == (*m_life)[row].time)
            row = picked;
        m_events->showRow(static_cast<int>(row));
        explain(row >= 0 ? &(*m_life)[row] : nullptr);
        if (m_scene)
            m_scene->setCursor(static_cast<double>(state().cursor));
        m_plot->update();
    }

    void explain(const ps::KeyEvent* event) {
        m_why->setText(event != nullptr ? qt(event->why) : "");
        if (event == nullptr) {
            m_event->setText({});
            m_fields->clearContent(m_life && !m_life->empty() ? "Nothing has happened to it yet. Pick an event." : "");
            return;
        }
        const PsReport& run = *state().workspace->ps;
        const ps::Exchange& message = run.messages[event->message];
        const std::vector<std::string> cells = lifeRow(*state().workspace, *event);
        m_event->setText(qt(fmt::format("{} by {} at {}", cells[2], cells[3], cells[0])));
        std::vector<std::string> names = columnNames(ps::storedFields(run, m_table));
        std::vector<std::optional<float>> carried(names.size());
        const std::vector<ps::RowField> fields = carriedFields(run, message);
        const std::vector<std::string> carriedNames = columnNames(fields);
        for (std::size_t at = 0; at < std::min(event->carried.size(), carriedNames.size()); ++at) {
            const std::size_t row =
                fields.size() == 1 ? at : std::ranges::find(names, storedNameOf(carriedNames[at])) - names.begin();
            if (row < carried.size())
                carried[row] = event->carried[at];
        }
        m_fields->setContent(
            {{"field", false, true}, {"before"}, {ps::isPull(message.command) ? "pulled" : "pushed"}, {"after"}},
            names.size(), [names, carried, shown = *event](int row, int column) {
                const auto at = [&](const ps::Floats& values) {
                    return row < std::ssize(values) ? std::optional(values[row]) : std::nullopt;
                };
                if (column == 0)
                    return GridCell{qt(names[row])};
                const std::optional<float> value = column == 1   ? at(shown.before)
                                                   : column == 2 ? carried[row]
                                                                 : at(shown.after);
                if (!value)
                    return GridCell{column == 2 ? "" : qt(kUnknownText), GridCell::Look::Dim};
                return GridCell{qt(formatWeight(*value)), column == 3 && value != at(shown.before)
                                                              ? GridCell::Look::Changed
                                                              : GridCell::Look::Plain};
            });
    }

    ElidedLabel* m_title = new ElidedLabel(document(), QFont::DemiBold);
    QLineEdit* m_find = new QLineEdit;
    Grid* m_events = new Grid(document(), "Events of the key");
    SceneCanvas* m_plot = new SceneCanvas(document(), "Weights of the key over time");
    ElidedLabel* m_event = new ElidedLabel(document(), QFont::DemiBold);
    QLabel* m_why = plainLabel();
    Grid* m_fields = new Grid(document(), "Fields of the row");

    std::optional<ps::Key> m_asked;
    int m_table = 0;
    ps::Key m_key = 0;
    std::shared_ptr<const Life> m_life;
    std::shared_ptr<PlotGridScene> m_scene;
    FollowingTask m_loading;
};

} // namespace

TablesPage* makeKeyPage(TablesContext context) {
    return new KeyPage(std::move(context));
}

} // namespace shardscope
