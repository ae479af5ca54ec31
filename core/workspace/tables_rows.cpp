#include "workspace/tables_rows.h"

#include <algorithm>

namespace shardscope {

TableRowSource::TableRowSource(WorkspacePtr workspace, int table, Moment moment)
    : m_workspace(std::move(workspace)), m_table(table), m_moment(moment) {
    if (m_workspace->ps && m_workspace->recording)
        m_run = m_workspace->ps.get();
    if (m_workspace->tables && m_workspace->tables->load)
        for (const SavedTable& saved : m_workspace->tables->saved)
            if (saved.id == table || (saved.id < 0 && m_workspace->tables->saved.size() == 1))
                m_saved = &saved;
}

std::vector<ps::RowField> TableRowSource::fields() const {
    return m_run != nullptr ? ps::storedFields(*m_run, m_table) : m_saved->fields;
}

std::vector<std::int64_t> TableRowSource::rowsByServer() const {
    std::vector<std::int64_t> counts(tablesPlanOf(*m_workspace)->config.servers);
    if (m_run != nullptr) {
        for (int server = 0; server < std::ssize(counts); ++server)
            counts[server] = ps::rowCountAt(*m_run, m_table, server, m_moment);
        return counts;
    }
    for (const SavedRow& row : m_saved->rows)
        if (row.server >= 0 && row.server < std::ssize(counts))
            ++counts[row.server];
    return counts;
}

const SavedRow* TableRowSource::savedRow(ps::Key key) const {
    const auto found = std::ranges::lower_bound(m_saved->rows, key, {}, &SavedRow::key);
    return found != m_saved->rows.end() && found->key == key ? &*found : nullptr;
}

std::optional<std::pair<int, int>> TableRowSource::placeOf(ps::Key key) const {
    if (m_run != nullptr)
        return std::pair(ps::serverOf(*m_run, m_table, key), ps::shardOf(*m_run, m_table, key));
    const SavedRow* row = savedRow(key);
    return row != nullptr ? std::optional(std::pair(row->server, row->shard)) : std::nullopt;
}

std::vector<std::pair<ps::Key, int>> TableRowSource::keysOf(int server) const {
    std::vector<std::pair<ps::Key, int>> keys;
    if (m_run != nullptr) {
        for (const ps::Key key : ps::keysAt(*m_run, m_table, server, m_moment))
            keys.emplace_back(key, ps::shardOf(*m_run, m_table, key));
        return keys;
    }
    for (const SavedRow& row : m_saved->rows)
        if (row.server == server)
            keys.emplace_back(row.key, row.shard);
    return keys;
}

std::vector<ps::Floats> TableRowSource::rowsOf(std::span<const ps::Key> keys) const {
    std::vector<ps::Floats> rows;
    if (m_run != nullptr) {
        for (ps::StoredRow& row : ps::rowsAt(*m_run, m_table, keys, m_moment))
            rows.push_back(std::move(row.values));
        return rows;
    }
    for (const ps::Key key : keys) {
        const SavedRow* row = savedRow(key);
        const std::span<const float> values = row != nullptr ? m_saved->valuesOf(*row) : std::span<const float>();
        rows.emplace_back(values.begin(), values.end());
    }
    return rows;
}

} // namespace shardscope
