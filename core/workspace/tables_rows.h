#pragma once

// The rows of one table by server and shard, alike for a run at some moment and for saved files.

#include "workspace/tables_report.h"

namespace shardscope {

class TableRowSource {
public:
    /// `table` has keys, and is the id of one of the plan's.
    TableRowSource(WorkspacePtr workspace, int table, Moment moment);

    /// False where the workspace has neither a run nor saved rows of this table.
    bool available() const { return m_run != nullptr || m_saved != nullptr; }
    std::vector<ps::RowField> fields() const;
    std::vector<std::int64_t> rowsByServer() const;
    /// The server and shard that have a key, or would. The shard is -1 where it is not known.
    std::optional<std::pair<int, int>> placeOf(ps::Key key) const;
    /// A server's keys with their shards, by key. It takes time in proportion to what was pushed.
    std::vector<std::pair<ps::Key, int>> keysOf(int server) const;
    /// Empty for a key that has no row.
    std::vector<ps::Floats> rowsOf(std::span<const ps::Key> keys) const;

private:
    const SavedRow* savedRow(ps::Key key) const;

    WorkspacePtr m_workspace;
    int m_table;
    Moment m_moment;
    const PsReport* m_run = nullptr;
    const SavedTable* m_saved = nullptr;
};

} // namespace shardscope
