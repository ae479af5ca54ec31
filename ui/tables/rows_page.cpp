#include "base/units.h"
#include "ui/tables/grid.h"
#include "ui/tables/page.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_rows.h"
#include "workspace/tables_text.h"

#include <QBoxLayout>
#include <QLineEdit>

#include <algorithm>
#include <map>

namespace shardscope {
namespace {

/// Servers, the shards of one, and the rows of those.
class RowsPage : public TablesPage {
public:
    explicit RowsPage(TablesContext shared) : TablesPage(std::move(shared)) {
        m_find->setPlaceholderText("Go to a key");
        m_find->setAccessibleName("Go to a key");
        m_find->setFixedWidth(190);
        auto* heading = new QHBoxLayout;
        heading->addWidget(m_path, 1);
        heading->addWidget(m_find);
        auto* lists = new QHBoxLayout;
        for (Grid* list : {m_servers, m_shards}) {
            list->setFixedWidth(fontMetrics().horizontalAdvance("server 10,000,000") + 34);
            list->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
            lists->addWidget(list);
        }
        lists->addWidget(m_rows, 1);
        lists->setSpacing(12);
        auto* layout = new QVBoxLayout(this);
        layout->setContentsMargins(12, 4, 8, 0);
        layout->addLayout(heading);
        layout->addLayout(lists, 1);

        m_servers->picked = [this](int server) {
            m_server = server;
            m_shard.reset();
            refresh();
        };
        m_shards->picked = [this](int row) {
            m_shard = row == 0 ? std::nullopt : std::optional(m_shardList[row - 1].first);
            listRows();
        };
        m_rows->picked = [this](int row) { selectKey((*m_shown)[row].first); };
        m_rows->opened = [this](int row) {
            selectKey((*m_shown)[row].first);
            context().turnTo(TablesTab::Key);
        };
        m_rows->scrolled = [this] { fetchRows(); };
        connect(m_find, &QLineEdit::returnPressed, this, [this] { goToTypedKey(); });
    }

    void refresh() override {
        const bool fresh = subjectChanged();
        const ps::Table* table = keyedTable();
        m_source.reset();
        if (table != nullptr)
            m_source.emplace(state().workspace, table->id, state().cursor);
        if (!m_source || !m_source->available()) {
            m_source.reset();
            m_shown = nullptr;
            m_path->setText({});
            m_servers->clearContent({});
            m_shards->clearContent({});
            m_rows->clearContent("There are no rows of a sparse or GEO table here");
            return;
        }
        if (fresh && (m_keysOf.workspace != state().workspace.get() || m_keysOf.table != table->id)) {
            m_keysOf = {};
            m_keys = nullptr;
            m_shard.reset();
            m_values->clear();
        }
        const std::vector<std::int64_t> counts = m_source->rowsByServer();
        followSelection(fresh);
        m_server = std::clamp(m_server, 0, static_cast<int>(counts.size()) - 1);
        m_servers->setContent({{"server", false}, {"rows", true, true}}, counts.size(), [counts](int row, int column) {
            return GridCell{column == 0 ? QString::number(row) : qt(formatCount(counts[row])),
                            counts[row] == 0 ? GridCell::Look::Dim : GridCell::Look::Plain};
        });
        m_servers->showRow(m_server);

        const Subject wanted{state().workspace.get(), table->id, m_server, state().cursor};
        if (std::exchange(m_keysOf, wanted) == wanted || !m_keys)
            listRows();
        if (m_listed == wanted && m_keys)
            return;
        m_listing.request([this, source = *m_source, wanted]() -> std::function<void()> {
            return [this, wanted, keys = std::make_shared<const Keys>(source.keysOf(wanted.server))] {
                if (!isCurrent() || wanted.workspace != m_keysOf.workspace || wanted.table != m_keysOf.table ||
                    wanted.server != m_keysOf.server)
                    return;
                m_keys = keys;
                m_listed = wanted;
                listRows();
            };
        });
    }

    bool busy() const override { return m_listing.busy() || m_fetching.busy(); }
    void takeInput() override { m_find->setFocus(); }

private:
    using Keys = std::vector<std::pair<ps::Key, int>>;
    struct Subject {
        const Workspace* workspace = nullptr;
        int table = -1;
        int server = -1;
        Moment moment = 0;

        bool operator==(const Subject&) const = default;
    };
    /// A row at the cursor, and just before the message there.
    struct Values {
        ps::Floats now;
        ps::Floats before;
    };

    /// Turns to the server of what was picked elsewhere: a key, a server, or a message.
    void followSelection(bool fresh) {
        const Selection& now = state().selection;
        const Selection before = std::exchange(m_selection, now);
        const PsReport* run = state().workspace->ps.get();
        int server = m_server;
        if (const auto place =
                now.key && (fresh || now.key != before.key) ? m_source->placeOf(*now.key) : std::nullopt) {
            server = place->first;
            m_shard = m_shard == place->second ? m_shard : std::nullopt;
        } else if (run != nullptr && now.process != before.process && now.process >= run->workers) {
            server = now.process.value_or(0) - run->workers;
        } else if (const auto message = context().trail.current();
                   message && now.flow && now.flow != before.flow && !now.key) {
            server = run->messages[*message].server;
        }
        if (std::exchange(m_server, server) != server)
            m_shard.reset();
    }

    void listRows() {
        if (!m_source)
            return;
        const bool ready = m_keys && m_listed.server == m_server;
        std::map<int, std::int64_t> counts;
        auto shown = std::make_shared<Keys>();
        for (const auto& key : ready ? std::span(*m_keys) : std::span<const Keys::value_type>()) {
            if (key.second >= 0)
                ++counts[key.second];
            if (!m_shard || key.second == *m_shard)
                shown->push_back(key);
        }
        if (m_shard)
            counts.emplace(*m_shard, 0);
        m_shown = shown;
        m_shardList.assign(counts.begin(), counts.end());
        m_shards->setContent({{"shard", false}, {"rows", true, true}}, m_shardList.size() + 1,
                             [list = m_shardList, all = ready ? std::ssize(*m_keys) : -1](int row, int column) {
                                 const std::int64_t count = row == 0 ? all : list[row - 1].second;
                                 if (column == 1)
                                     return GridCell{count < 0 ? qt(kUnknownText) : qt(formatCount(count))};
                                 return GridCell{row == 0 ? "all" : QString::number(list[row - 1].first)};
                             });
        m_shards->showRow(m_shard ? static_cast<int>(std::distance(counts.begin(), counts.find(*m_shard))) + 1 : 0);

        const PsReport* run = state().workspace->ps.get();
        std::string path = fmt::format("{}  ›  server {}  ›  {}", keyedTable()->name, m_server,
                                       m_shard ? fmt::format("shard {}", *m_shard) : "all shards");
        if (run != nullptr && run->detailUntil != kNever && state().cursor > run->detailUntil)
            path += fmt::format("  (as at {}: later messages keep no keys)", formatTime(run->detailUntil));
        m_path->setText(qt(path));
        m_rows->setEmptyText(!ready ? "Reading the rows…"
                             : run != nullptr
                                 ? "No row is here yet. A row is made by its key's first push, not by a pull."
                                 : "No row is here");
        showRows();
        const std::optional<ps::Key> key = state().selection.key;
        const auto found = std::ranges::lower_bound(*shown, key.value_or(0), {}, &Keys::value_type::first);
        const bool listed = key && found != shown->end() && found->first == *key;
        if (!listed || m_rows->currentIndex().row() != found - shown->begin())
            m_rows->showRow(listed ? static_cast<int>(found - shown->begin()) : -1);
        fetchRows();
    }

    void showRows() {
        m_rows->setContent(withFieldColumns({{"key"}, {"shard"}}, columnNames(m_source->fields())), m_shown->size(),
                           [keys = m_shown, values = m_values](int row, int column) {
                               const auto [key, shard] = (*keys)[row];
                               const auto found = values->find(key);
                               const bool known = found != values->end();
                               if (column < 2)
                                   return GridCell{column == 0 ? QString::number(key)
                                                   : shard < 0 ? qt(kUnknownText)
                                                               : QString::number(shard),
                                                   column == 1 ? GridCell::Look::Dim
                                                   : known && found->second.now != found->second.before
                                                       ? GridCell::Look::Changed
                                                       : GridCell::Look::Plain};
                               return known ? cellOf(found->second, column - 2) : GridCell{};
                           });
    }

    static GridCell cellOf(const Values& values, std::size_t at) {
        if (at >= values.now.size())
            return {qt(kUnknownText), GridCell::Look::Dim, "A short row: its score has not reached embedx_threshold"};
        const QString text = qt(formatWeight(values.now[at]));
        if (at < values.before.size() && values.before[at] == values.now[at])
            return {text};
        return {text, GridCell::Look::Changed,
                at < values.before.size() ? "Just changed from " + qt(formatWeight(values.before[at])) : "Just made"};
    }

    void fetchRows() {
        if (!m_source || !m_shown || !isCurrent())
            return;
        const auto [first, end] = m_rows->rowsOnScreen();
        std::vector<ps::Key> keys;
        for (int row = std::max(0, first - 20); row < std::min<int>(end + 20, static_cast<int>(m_shown->size())); ++row)
            keys.push_back((*m_shown)[row].first);
        if (m_fetchedKeys == keys && m_fetched == m_keysOf && !m_values->empty())
            return;
        m_fetchedKeys = keys;
        m_fetched = m_keysOf;
        const std::optional<ps::MessageId> message = context().trail.current();
        const Moment before =
            message ? std::min(state().cursor, stopOf(state().workspace->ps->messages[*message]) - 1) : state().cursor;
        m_fetching.request([this, keys, asked = m_keysOf, now = *m_source,
                            earlier =
                                TableRowSource(state().workspace, m_keysOf.table, before)]() -> std::function<void()> {
            return [this, keys, asked, rows = now.rowsOf(keys), old = earlier.rowsOf(keys)] {
                if (!isCurrent() || !m_source || asked.workspace != m_keysOf.workspace || asked.table != m_keysOf.table)
                    return;
                m_values->clear();
                for (std::size_t at = 0; at < keys.size(); ++at)
                    (*m_values)[keys[at]] = {rows[at], old[at]};
                showRows();
            };
        });
    }

    void selectKey(ps::Key key) {
        Selection selection = state().selection;
        selection.table = keyedTable()->id;
        selection.key = key;
        document().select(selection);
    }

    void goToTypedKey() {
        const std::optional<ps::Key> key = parseKey(m_find->text().trimmed().toStdString());
        if (!m_source || !key || !m_source->placeOf(*key)) {
            m_path->setText(key ? "The table has no such key" : "A key is a whole number from 0 to 2⁶⁴ − 1");
            return;
        }
        m_selection.key.reset();
        selectKey(*key);
        refresh();
    }

    ElidedLabel* m_path = new ElidedLabel(document(), QFont::DemiBold);
    QLineEdit* m_find = new QLineEdit;
    Grid* m_servers = new Grid(document(), "Servers");
    Grid* m_shards = new Grid(document(), "Shards");
    Grid* m_rows = new Grid(document(), "Rows");

    std::optional<TableRowSource> m_source;
    Selection m_selection;
    int m_server = 0;
    std::optional<int> m_shard;
    /// What is wanted, what `m_keys` are of, and what `m_values` were asked for.
    Subject m_keysOf;
    Subject m_listed;
    Subject m_fetched;
    std::shared_ptr<const Keys> m_keys;
    std::shared_ptr<const Keys> m_shown;
    std::vector<std::pair<int, std::int64_t>> m_shardList;
    std::vector<ps::Key> m_fetchedKeys;
    std::shared_ptr<std::map<ps::Key, Values>> m_values = std::make_shared<std::map<ps::Key, Values>>();
    FollowingTask m_listing;
    FollowingTask m_fetching;
};

} // namespace

TablesPage* makeKeyedRowsPage(TablesContext context) {
    return new RowsPage(std::move(context));
}

} // namespace shardscope
