#include "workspace/tables_text.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>

namespace shardscope {
namespace {

std::string ifKnown(bool known, const std::string& text) {
    return known ? text : std::string(kUnknownText);
}

std::string timeBetween(Moment from, Moment to) {
    return from == kNever || to == kNever ? "never" : formatTime(to - from);
}

} // namespace

std::string nameOfWorker(const Workspace& workspace, int worker) {
    return workspace.recording ? workspace.recording->processes[worker].name : fmt::format("trainer {}", worker);
}

std::string nameOfTable(const ps::Plan& plan, int table) {
    const ps::Table* found = ps::tableWithId(plan, table);
    return found != nullptr ? found->name : "all tables";
}

std::string formatWeight(float value) {
    return fmt::format("{:g}", value);
}

std::string describeMessage(const Workspace& workspace, const ps::Exchange& message) {
    using enum ps::Command;
    const std::string table = nameOfTable(*workspace.ps->plan, message.table);
    if (message.worker < 0)
        return fmt::format("server {} restarts", message.server);
    const std::string rows = formatCount(message.keys, "row");
    std::string deed;
    switch (message.command) {
    case PullSparse:
    case Export:
        deed = fmt::format("pulls {} of {} from", rows, table);
        break;
    case PushSparse:
        deed = fmt::format("pushes {} of {} to", rows, table);
        break;
    case PullDense:
        deed = fmt::format("pulls the weights of {} from", table);
        break;
    case PushDense:
        deed = fmt::format("pushes the {} of {} to", workspace.ps->plan->mode == ps::Mode::Geo ? "change" : "gradient",
                           table);
        break;
    case SetDense:
        deed = fmt::format("sets the weights of {} on", table);
        break;
    case GeoUpload:
        deed = fmt::format("uploads {} of {} to", rows, table);
        break;
    case GeoDelta:
        deed = fmt::format("sends its change of {} of {} to", rows, table);
        break;
    case GeoFetch:
        deed = fmt::format("fetches {} of {} from", formatCount(message.keys, "changed row"), table);
        break;
    case BeginPass:
        deed = fmt::format("brings {} of {} from the host to", rows, table);
        break;
    case EndPass:
        deed = fmt::format("takes {} of {} back to the host from", rows, table);
        break;
    case Barrier:
        deed = "enters the barrier on";
        break;
    default:
        deed = fmt::format("sends {} for {} to", ps::nameOf(message.command), table);
    }
    return fmt::format("{} {} server {}", nameOfWorker(workspace, message.worker), deed, message.server);
}

TextTable factsOfMessage(const ps::Exchange& message) {
    TextTable facts;
    const auto add = [&](const char* name, const std::string& value) { facts.rows.push_back({name, value}); };
    const auto size = [](const ps::WireSize& wire) {
        return fmt::format("{} B payload + {} B envelope", formatCount(wire.payload), wire.envelope);
    };
    add("Sent", fmt::format("{}, in {}", formatTime(message.sent),
                            message.step < 0 ? "the startup" : fmt::format("step {}", message.step + 1)));
    const std::string batches = message.batches > 1 ? " of " + formatCount(message.batches, "batch", "batches") : "";
    if (message.ids > 0)
        add("Merged",
            fmt::format("{}{} into {}", formatCount(message.ids, "id"), batches, formatCount(message.keys, "key")));
    else if (!batches.empty())
        add("Merged", "the sum" + batches);
    add("Request", size(message.request));
    add("Reply", message.served == kNever ? "none" : size(message.reply));
    if (message.staleness >= 0)
        add("Staleness", fmt::format("{} since it read at {}", formatCount(message.staleness, "push", "pushes"),
                                     formatTime(message.basedOn)));
    add("To the server", timeBetween(message.sent, message.arrived));
    add("In its queue", timeBetween(message.arrived, message.serving));
    add("Served in", timeBetween(message.serving, message.served));
    add("Back", timeBetween(message.served, message.replied));
    return facts;
}

std::vector<ps::RowField> carriedFields(const PsReport& report, const ps::Exchange& message) {
    const ps::Table* table = ps::tableWithId(*report.plan, message.table);
    if (table == nullptr || !ps::hasKeys(*table))
        return {{message.command != ps::Command::PushDense ? "weight"
                 : report.plan->mode == ps::Mode::Geo      ? "change"
                                                           : "gradient"}};
    if (message.command == ps::Command::BeginPass)
        return {};
    if (message.command == ps::Command::PullSparse)
        return ps::pulledFields(report, message.table);
    if (message.command == ps::Command::PushSparse || message.command == ps::Command::GeoDelta)
        return ps::pushedFields(report, message.table);
    return ps::storedFields(report, message.table);
}

ps::Floats carriedRow(const PsReport& report, ps::MessageId message, std::size_t index) {
    const ps::Exchange& exchange = report.messages[message];
    const ps::Rows& rows = *exchange.rows;
    if (rows.keys.empty())
        return {rows.values[index]};
    if (exchange.command == ps::Command::PullSparse)
        return exchange.served == kNever ? ps::Floats() : ps::pulledRow(report, message, rows.keys[index]);
    if ((index + 1) * rows.width > rows.values.size())
        return {};
    const std::span<const float> row = rows.row(index);
    const bool cut = exchange.command == ps::Command::Load && index < rows.counts.size();
    return {row.begin(), cut ? row.begin() + std::min<std::ptrdiff_t>(rows.counts[index], std::ssize(row)) : row.end()};
}

std::string describeData(const TablesReport& report) {
    if (!report.data || !report.estimate)
        return "";
    const DataSummary& data = *report.data;
    std::vector<std::string> leftOut;
    for (std::size_t slot = 0; slot < data.tableOfSlot.size(); ++slot)
        if (data.tableOfSlot[slot] < 0) {
            const DataSlot& known = data.layout.slotList[slot];
            leftOut.push_back(known.name + (known.role == SlotRole::Ids     ? ""
                                            : known.role == SlotRole::Dense ? " (dense)"
                                                                            : " (label)"));
        }
    return fmt::format("{} in {} ({}), {} of {}; {} of ids{}", formatCount(report.estimate->samples, "sample"),
                       formatCount(static_cast<std::int64_t>(data.files), "file"),
                       dataFormatNames()[static_cast<std::size_t>(data.layout.format)],
                       formatCount(report.estimate->batches, "batch", "batches"), formatCount(report.batchSize),
                       formatCount(std::ssize(data.tableOfSlot) - std::ssize(leftOut), "slot"),
                       leftOut.empty() ? "" : "; left out: " + listInWords(leftOut, 4));
}

TextTable tablesTable(const ps::Plan& plan, const ps::Load* load) {
    TextTable text{.header = {"id", "table", "kind"}};
    if (load != nullptr)
        text.header.insert(text.header.end(), {"rows", "ids", "merged into", "pulled", "pushed"});
    for (const ps::Table& table : plan.tables) {
        std::vector<std::string>& row =
            text.rows.emplace_back(std::vector{std::to_string(table.id), table.name, describeTable(table)});
        if (load == nullptr)
            continue;
        const auto found = std::ranges::find(load->byTable, table.id, &ps::TableLoad::table);
        const ps::TableLoad used = found != load->byTable.end() ? *found : ps::TableLoad();
        const bool keyed = ps::hasKeys(table), sent = found != load->byTable.end() && load->workers > 0;
        row.insert(row.end(), {ifKnown(keyed, formatCount(used.rows)), ifKnown(keyed && sent, formatCount(used.ids)),
                               ifKnown(keyed && sent, formatCount(used.keys)), ifKnown(sent, formatBytes(used.pulled)),
                               ifKnown(sent, formatBytes(used.pushed))});
    }
    return text;
}

TextTable serversTable(const ps::Load& load) {
    const bool stored = load.total().stored >= 0;
    TextTable text{.header = {"server", "rows"}};
    if (stored)
        text.header.emplace_back("stored");
    if (load.workers > 0)
        text.header.insert(text.header.end(), {"requests", "rows served", "pulled", "pushed"});
    for (const ps::ServerLoad& server : load.byServer) {
        std::vector<std::string> row = {std::to_string(text.rows.size()), formatCount(server.rows)};
        if (stored)
            row.push_back(formatBytes(server.stored));
        if (load.workers > 0)
            row.insert(row.end(), {formatCount(server.requests), formatCount(server.keys), formatBytes(server.pulled),
                                   formatBytes(server.pushed)});
        text.rows.push_back(std::move(row));
    }
    return text;
}

TextTable hotKeysTable(const ps::Plan& plan, std::span<const ps::HotKey> keys) {
    TextTable text{.header = {"key", "table", "slot", "server", "ids", "share", "pulls", "pushes", "staleness"}};
    for (const ps::HotKey& hot : keys) {
        const ps::KeyTraffic& key = hot.traffic;
        text.rows.push_back({std::to_string(key.key), nameOfTable(plan, hot.table),
                             ifKnown(!hot.slot.empty(), hot.slot), std::to_string(key.server), formatCount(key.ids),
                             formatPercent(key.share), formatCount(key.pulls), formatCount(key.pushes),
                             ifKnown(key.staleness >= 0, fmt::format("{:.1f}", key.staleness))});
    }
    return text;
}

TextTable settingsTable(const ps::Plan& plan, std::optional<int> table, bool onlyDefaults) {
    TextTable text{.header = {"table", "setting", "value", "from"}};
    const auto add = [&](const std::string& owner, const ps::Settings& settings) {
        for (const ps::Setting& setting : settings.all()) {
            const bool given = setting.source == ps::Source::Given;
            const bool plain = setting.why.find("default") != std::string::npos;
            if (!given || !onlyDefaults)
                text.rows.push_back({owner, setting.key, formatAttribute(setting.value),
                                     !given                   ? (plain ? "" : "default: ") + setting.why
                                     : setting.where.line > 0 ? fmt::format("given on line {}", setting.where.line)
                                                              : "given"});
        }
    };
    for (const ps::Table& one : plan.tables)
        if (!table || one.id == *table)
            add(one.name, one.settings);
    if (!table)
        add("communicator", plan.communicator);
    return text;
}

std::vector<std::string> lifeHeader() {
    return {"time", "step", "event", "by", "ids", "staleness", "why"};
}

std::vector<std::string> lifeRow(const Workspace& workspace, const ps::KeyEvent& event) {
    const ps::Exchange& message = workspace.ps->messages[event.message];
    return {formatTime(event.time),
            ifKnown(message.step >= 0, std::to_string(message.step + 1)),
            std::string(nameOf(event.kind)),
            message.worker >= 0 ? nameOfWorker(workspace, message.worker) : fmt::format("server {}", message.server),
            ifKnown(event.count > 0, formatCount(event.count)),
            ifKnown(event.staleness >= 0, formatCount(event.staleness)),
            event.why};
}

} // namespace shardscope
