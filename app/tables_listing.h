#pragma once

// The long lists of the Tables perspective, for the command line.

#include "app/command.h"
#include "workspace/tables_report.h"

namespace shardscope {

struct TablesListing {
    /// "rows", "messages" or "series": its key in JSON.
    std::string name;
    std::string title;
    std::vector<std::string> header;
    /// A cell that is not known is null.
    std::vector<std::vector<Json>> rows;
    /// How many there are, of which `rows` may be only the first.
    std::int64_t total = 0;

    /// With `exact`, numbers have all their digits and an unknown cell is empty, for CSV.
    TextTable table(bool exact) const;
    Report report() const;
};

struct ListingScope {
    std::optional<int> table;
    std::optional<int> server;
    std::optional<ps::Key> key;
    Moment moment = 0;
    std::size_t most = SIZE_MAX;
};

/// One table's rows with their named fields, or a dense table's weights with their optimizer's state.
Result<TablesListing> listTableRows(const WorkspacePtr& workspace, const ListingScope& scope);
/// These need a run. Messages have the numbers that `--message` takes.
TablesListing listTableMessages(const Workspace& workspace, const ListingScope& scope);
/// The points of the plots: loss, staleness, GEO drift and growth.
TablesListing listTableSeries(const Workspace& workspace, const ListingScope& scope);

} // namespace shardscope
