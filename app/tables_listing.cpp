#include "app/tables_listing.h"

#include "base/units.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_rows.h"
#include "workspace/tables_text.h"
#include "workspace/tables_weights.h"

#include <algorithm>

namespace shardscope {
namespace {

Json cellOfCount(std::int64_t number) {
    return number < 0 ? Json() : Json(number);
}

Json microsecondsBetween(Moment from, Moment to) {
    return from == kNever || to == kNever ? Json() : Json(static_cast<double>(to - from) / 1e3);
}

void appendRow(TablesListing& listing, std::vector<Json> row, std::span<const float> values) {
    row.insert(row.end(), values.begin(), values.end());
    row.resize(listing.header.size());
    listing.rows.push_back(std::move(row));
}

TablesListing listWeights(const Workspace& workspace, const ps::Table& table, const ListingScope& scope) {
    TablesListing listing{.name = "rows", .title = fmt::format("Weights of dense table {}", table.id)};
    for (int server = scope.server.value_or(0); server <= scope.server.value_or(workspace.ps->servers - 1); ++server) {
        const DenseSlice slice = denseSliceAt(workspace, table.id, server, scope.moment);
        listing.header = {"element", "index", "server"};
        listing.header.insert(listing.header.end(), slice.fields.begin(), slice.fields.end());
        listing.total += slice.count;
        for (std::int64_t row = 0; row < slice.count && listing.rows.size() < scope.most; ++row)
            appendRow(listing, {slice.nameOf(row), slice.first + row, server},
                      slice.rows ? slice.rows->row(row) : std::span<const float>());
    }
    return listing;
}

} // namespace

TextTable TablesListing::table(bool exact) const {
    TextTable text{.header = header};
    for (const std::vector<Json>& row : rows) {
        std::vector<std::string>& cells = text.rows.emplace_back();
        for (const Json& cell : row) {
            if (cell.is_number_float()) {
                const double real = cell.get<double>();
                const bool weight = name == "rows";
                cells.push_back(!weight ? fmt::format("{:.10g}", real)
                                : exact ? fmt::format("{}", static_cast<float>(real))
                                        : formatWeight(static_cast<float>(real)));
            } else {
                cells.push_back(cell.is_string() ? cell.get<std::string>()
                                : cell.is_null() ? std::string(exact ? "" : kUnknownText)
                                                 : cell.dump());
            }
        }
    }
    return text;
}

Report TablesListing::report() const {
    Report result{.json = {{"count", total}, {name, Json::array()}},
                  .text = fmt::format("{}: {}\n{}", title, formatCount(total),
                                      rows.empty() ? "" : formatTable(table(false), "  "))};
    for (const std::vector<Json>& row : rows) {
        Json& entry = result.json[name].emplace_back();
        for (std::size_t column = 0; column < header.size(); ++column)
            entry[header[column]] = row[column];
    }
    if (total > std::ssize(rows))
        result.text += fmt::format("These are the first {}; --csv and --json have all.\n", rows.size());
    return result;
}

Result<TablesListing> listTableRows(const WorkspacePtr& workspace, const ListingScope& scope) {
    const ps::Plan& plan = *tablesPlanOf(*workspace);
    const auto keyed = std::ranges::find_if(plan.tables, ps::hasKeys);
    const ps::Table& table = scope.table                  ? *ps::tableWithId(plan, *scope.table)
                             : keyed != plan.tables.end() ? *keyed
                                                          : plan.tables.front();
    if (workspace->ps && workspace->recording && table.kind == ps::TableKind::Dense)
        return listWeights(*workspace, table, scope);
    const TableRowSource source(workspace, table.id, scope.moment);
    if (!source.available() || (workspace->ps && !ps::hasKeys(table)))
        return fail("there are no rows of '{}': they come from a run, or from saved tables", table.name);
    TablesListing listing{.name = "rows", .title = "Rows of " + table.name, .header = columnNames(source.fields())};
    listing.header.insert(listing.header.begin(), {"key", "server", "shard"});
    if (workspace->ps && scope.moment > workspace->ps->detailUntil)
        listing.title +=
            fmt::format(", as at {}, after which the run keeps no keys", formatTime(workspace->ps->detailUntil));
    for (int server = scope.server.value_or(0); server <= scope.server.value_or(plan.config.servers - 1); ++server) {
        std::vector<std::pair<ps::Key, int>> placed = source.keysOf(server);
        std::erase_if(placed, [&](const auto& one) { return scope.key && one.first != *scope.key; });
        listing.total += std::ssize(placed);
        std::vector<ps::Key> keys;
        for (std::size_t at = 0; at < std::min(placed.size(), scope.most - listing.rows.size()); ++at)
            keys.push_back(placed[at].first);
        const std::vector<ps::Floats> rows = source.rowsOf(keys);
        for (std::size_t at = 0; at < keys.size(); ++at)
            appendRow(listing, {std::to_string(keys[at]), server, cellOfCount(placed[at].second)}, rows[at]);
    }
    return listing;
}

TablesListing listTableMessages(const Workspace& workspace, const ListingScope& scope) {
    const PsReport& run = *workspace.ps;
    TablesListing listing{.name = "messages",
                          .title = "Messages",
                          .header = {"number", "time_us", "step", "from", "command", "table", "server", "ids", "keys",
                                     "request_bytes", "reply_bytes", "queued_us", "staleness"}};
    std::int64_t number = 0;
    for (const ps::MessageId id : messageOrder(run, scope.table)) {
        const ps::Exchange& message = run.messages[id];
        ++number;
        if (stopOf(message) > scope.moment || scope.server.value_or(message.server) != message.server)
            continue;
        ++listing.total;
        if (listing.rows.size() < scope.most)
            listing.rows.push_back(
                {number, microsecondsBetween(0, stopOf(message)), message.step < 0 ? Json() : Json(message.step + 1),
                 nameOfWorker(workspace, message.worker), ps::nameOf(message.command),
                 nameOfTable(*run.plan, message.table), message.server, message.ids, message.keys,
                 message.request.total(), message.served == kNever ? Json() : Json(message.reply.total()),
                 microsecondsBetween(message.arrived, message.serving), cellOfCount(message.staleness)});
    }
    return listing;
}

TablesListing listTableSeries(const Workspace& workspace, const ListingScope& scope) {
    const PsReport& run = *workspace.ps;
    TablesListing listing{.name = "series",
                          .title = "Points",
                          .header = {"series", "table", "trainer", "server", "time_us", "step", "value"}};
    for (const auto& [name, all] :
         {std::pair{"loss", &run.loss}, {"staleness", &run.staleness}, {"drift", &run.drift}, {"rows", &run.growth}}) {
        for (const ps::Series& series : *all) {
            if ((series.table >= 0 && scope.table.value_or(series.table) != series.table) ||
                (series.server >= 0 && scope.server.value_or(series.server) != series.server))
                continue;
            for (const ps::Point& point : series.points) {
                listing.total += point.time <= scope.moment ? 1 : 0;
                if (point.time <= scope.moment && listing.rows.size() < scope.most)
                    listing.rows.push_back(
                        {name, series.table < 0 ? Json() : Json(nameOfTable(*run.plan, series.table)),
                         cellOfCount(series.worker), cellOfCount(series.server), microsecondsBetween(0, point.time),
                         point.step < 0 ? Json() : Json(point.step + 1), point.value});
            }
        }
    }
    return listing;
}

} // namespace shardscope
