#include "app/tables_report.h"

#include "base/text.h"
#include "base/units.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_text.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::size_t kTopKeysListed = 10;

std::string titledTable(std::string_view title, const TextTable& table) {
    return table.rows.empty() ? "" : fmt::format("\n{}\n{}", title, formatTable(table, "  "));
}

Json sizeOrNull(Bytes bytes) {
    return bytes < 0 ? Json() : Json(bytes);
}

Json namedFloats(std::span<const ps::RowField> fields, std::span<const float> row) {
    Json named = Json::object();
    for (const ps::RowField& field : fields)
        if (field.count > 0 && field.offset + field.count <= row.size())
            named[field.name] = field.count == 1
                                    ? Json(row[field.offset])
                                    : Json(ps::Floats(&row[field.offset], &row[field.offset] + field.count));
    return named;
}

void addLoad(const ps::Plan& plan, const ps::Load& load, Report& report) {
    Json& json = report.json;
    for (const ps::ServerLoad& server : load.byServer)
        json["by_server"].push_back({{"rows", server.rows},
                                     {"stored_bytes", sizeOrNull(server.stored)},
                                     {"requests", server.requests},
                                     {"rows_served", server.keys},
                                     {"pulled_bytes", server.pulled},
                                     {"pushed_bytes", server.pushed}});
    report.text += titledTable("Servers", serversTable(load));
    if (load.workers == 0)
        return;
    for (int worker = 0; worker < load.workers; ++worker) {
        const auto row = [&](const std::vector<Bytes>& cells) {
            return std::vector(&cells[load.cell(worker, 0)], &cells[load.cell(worker, 0)] + load.servers);
        };
        json["by_trainer"].push_back({{"pulled_bytes", row(load.pulled)}, {"pushed_bytes", row(load.pushed)}});
    }
    json["pulled_bytes"] = load.total().pulled;
    json["pushed_bytes"] = load.total().pushed;
    json["imbalance"] = load.imbalance();
    const auto top = std::span(load.hotKeys).first(std::min(load.hotKeys.size(), kTopKeysListed));
    json["top_keys"] = Json::array();
    for (const ps::HotKey& hot : top)
        json["top_keys"].push_back({{"key", std::to_string(hot.traffic.key)},
                                    {"table", nameOfTable(plan, hot.table)},
                                    {"slot", hot.slot.empty() ? Json() : Json(hot.slot)},
                                    {"server", hot.traffic.server},
                                    {"ids", hot.traffic.ids},
                                    {"share", hot.traffic.share},
                                    {"staleness", hot.traffic.staleness < 0 ? Json() : Json(hot.traffic.staleness)}});
    report.text += titledTable("Top keys", hotKeysTable(plan, top));
}

void addSaved(const TablesReport& tables, Report& report) {
    TextTable text{.header = {"saved", "files", "rows", "fields"}};
    for (const SavedTable& table : tables.saved) {
        std::vector<std::string> names;
        for (const ps::RowField& field : table.fields)
            names.push_back(field.count == 1 ? field.name : fmt::format("{}[{}]", field.name, field.count));
        text.rows.push_back(
            {table.name, formatCount(table.files), formatCount(std::ssize(table.rows)), join(names, " ")});
        report.json["saved"].push_back(
            {{"name", table.name}, {"files", table.files}, {"rows", table.rows.size()}, {"fields", names}});
    }
    report.text += titledTable("Saved tables", text);
}

} // namespace

Report reportTables(const Workspace& workspace, std::optional<int> table, bool withSettings, Moment moment) {
    const ps::Plan& plan = *tablesPlanOf(workspace);
    const TablesReport* tables = workspace.tables.get();
    std::optional<ps::Load> load = tables != nullptr ? tables->load : std::nullopt;
    if (workspace.ps && workspace.recording) {
        load = ps::loadAt(*workspace.ps, moment, table);
        load->hotKeys = ps::hotKeysAt(*workspace.ps, moment, table, kTopKeysListed);
    }
    const std::string source = tables != nullptr ? tables->source : "run";
    Report report{.json = {{"kind", source},
                           {"mode", ps::nameOf(plan.mode)},
                           {"trainers", plan.config.trainers},
                           {"servers", plan.config.servers}},
                  .text = fmt::format("{}: {}; {}\n", workspace.title, source, describeCluster(plan)),
                  .findings = workspace.findings};
    if (tables != nullptr && tables->estimate) {
        report.text += describeData(*tables) + "\n";
        report.json["samples"] = tables->estimate->samples;
        report.json["batches"] = tables->estimate->batches;
    }
    report.text += titledTable("Tables", tablesTable(plan, load ? &*load : nullptr));
    for (const ps::Table& one : plan.tables) {
        Json entry = {{"id", one.id}, {"name", one.name}, {"kind", describeTable(one)}};
        if (load && ps::hasKeys(one) && (!table || tables != nullptr || one.id == *table))
            entry.update({{"rows", load->ofTable(one.id).rows}, {"ids", load->ofTable(one.id).ids}});
        for (const ps::Setting& setting : one.settings.all())
            entry[setting.source == ps::Source::Given ? "given" : "defaults"][setting.key] =
                formatAttribute(setting.value);
        report.json["tables"].push_back(std::move(entry));
    }
    if (tables != nullptr)
        addSaved(*tables, report);
    if (load)
        addLoad(plan, *load, report);
    if (withSettings || !load)
        report.text += titledTable("Settings", settingsTable(plan, table, false));
    TextTable assumed;
    for (const Assumed& one : workspace.assumed) {
        assumed.rows.push_back({one.key, one.text});
        report.json["assumed"].push_back({{"key", one.key}, {"value", one.value}, {"text", one.text}});
    }
    report.text += titledTable("Assumed", assumed);
    return report;
}

Report reportSweep(const Sweep& sweep) {
    const std::string& key = sweepKeyNames()[static_cast<std::size_t>(sweep.key)];
    Report report{.json = {{"sweep", key}}, .text = formatTable(tableOfSweep(sweep))};
    for (const SweepPoint& point : sweep.points) {
        Json entry = {{"value", point.label}};
        if (!point.problem.empty())
            entry["problem"] = point.problem;
        else
            entry.update({{"pulled_bytes", point.total.pulled},
                          {"pushed_bytes", point.total.pushed},
                          {"requests", point.total.requests},
                          {"busiest_server_bytes", point.most.pulled + point.most.pushed},
                          {"imbalance", point.imbalance},
                          {"most_rows", point.most.rows},
                          {"most_stored_bytes", sizeOrNull(point.most.stored)},
                          {"codes", point.codes}});
        if (point.time != kNever)
            entry.update({{"time_us", static_cast<double>(point.time) / 1e3},
                          {"loss", point.loss},
                          {"staleness", point.staleness},
                          {"losses", point.losses}});
        report.json["points"].push_back(std::move(entry));
    }
    return report;
}

Report reportKey(const Workspace& workspace, int table, ps::Key key) {
    const PsReport& run = *workspace.ps;
    const int server = ps::serverOf(run, table, key), shard = ps::shardOf(run, table, key);
    Report report{
        .json = {{"key", std::to_string(key)}, {"server", server}, {"shard", shard}, {"events", Json::array()}},
        .text = fmt::format("Key {} of {} belongs to server {}, shard {}.\n", key, nameOfTable(*run.plan, table),
                            server, shard),
        .findings = workspace.findings};
    const std::vector<ps::RowField> fields = ps::storedFields(run, table);
    TextTable life{.header = lifeHeader()};
    for (const ps::KeyEvent& event : ps::lifeOf(run, table, key)) {
        const ps::Exchange& message = run.messages[event.message];
        life.rows.push_back(lifeRow(workspace, event));
        report.json["events"].push_back({{"time_us", static_cast<double>(event.time) / 1e3},
                                         {"event", nameOf(event.kind)},
                                         {"step", message.step + 1},
                                         {"staleness", event.staleness < 0 ? Json() : Json(event.staleness)},
                                         {"carried", namedFloats(carriedFields(run, message), event.carried)},
                                         {"row", namedFloats(fields, event.after)},
                                         {"why", event.why}});
    }
    report.text += life.rows.empty() ? "No message has it.\n" : titledTable("Its life", life);
    return report;
}

Result<Report> reportMessage(const Workspace& workspace, std::optional<int> table, std::int64_t number) {
    const PsReport& run = *workspace.ps;
    const std::vector<ps::MessageId> order = messageOrder(run, table);
    if (number < 1 || number > std::ssize(order))
        return fail("there is no message {}: the run has {}, counted from 1", number, formatCount(std::ssize(order)));
    const ps::MessageId id = order[number - 1];
    const ps::Exchange& message = run.messages[id];
    Report report{.json = {{"command", ps::nameOf(message.command)},
                           {"table", nameOfTable(*run.plan, message.table)},
                           {"trainer", message.worker},
                           {"server", message.server},
                           {"ids", message.ids},
                           {"keys", message.keys},
                           {"request_bytes", message.request.total()},
                           {"reply_bytes", message.reply.total()}},
                  .text = fmt::format("Message {} of {}: {}\n{}", formatCount(number), formatCount(std::ssize(order)),
                                      describeMessage(workspace, message), formatTable(factsOfMessage(message), "  ")),
                  .findings = workspace.findings};
    if (!message.rows)
        return report;
    const std::vector<ps::RowField> fields = carriedFields(run, message);
    TextTable rows{.header = columnNames(fields)};
    rows.header.insert(rows.header.begin(), "key");
    for (std::size_t index = 0; index < message.rows->keys.size(); ++index) {
        const std::string key = std::to_string(message.rows->keys[index]);
        const ps::Floats values = carriedRow(run, id, index);
        report.json["rows"].push_back({{"key", key}, {"fields", namedFloats(fields, values)}});
        std::vector<std::string>& row = rows.rows.emplace_back(std::vector{key});
        std::ranges::transform(values, std::back_inserter(row), formatWeight);
        row.resize(rows.header.size());
    }
    report.text += titledTable("Rows", rows);
    return report;
}

Result<std::optional<Report>> describeTablesInput(const std::string& path, Progress& progress) {
    const std::optional<TablesRequest> request = tablesRequestOf({path});
    if (!request)
        return std::nullopt;
    return reportTables(*SS_TRY(openTables(*request, progress)), {}, false);
}

} // namespace shardscope
