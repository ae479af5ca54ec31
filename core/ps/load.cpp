#include "ps/load.h"

#include "base/units.h"

#include <algorithm>
#include <cmath>

namespace shardscope::ps {
namespace {

std::string tableCalled(const Plan& plan, int id) {
    const Table* table = tableWithId(plan, id);
    return table != nullptr ? table->name : std::to_string(id);
}

void findHotServer(const Load& load, std::vector<Finding>& findings) {
    const auto busiest = std::ranges::max_element(load.byServer, {}, &ServerLoad::keys);
    const double mean = static_cast<double>(load.total().keys) / load.servers;
    const auto most = static_cast<double>(busiest->keys);
    // A few keys are uneven by chance, so it must also lie five standard deviations out.
    constexpr double kHot = 1.5;
    if (most < kHot * mean || most <= mean + 5 * std::sqrt(mean))
        return;
    const auto server = busiest - load.byServer.begin();
    findings.push_back(
        {.severity = Severity::Warning,
         .code = "hot_server",
         .message = fmt::format("Server {} reads and writes {:.1f} times as many rows as the mean, so trainers wait "
                                "for it.",
                                server, most / mean),
         .evidence = {fmt::format("It serves {} of {} and stores {}.", formatCount(busiest->keys),
                                  formatCount(load.total().keys, "row"), formatCount(busiest->rows))},
         .fix = "Paddle does not hash keys: a server takes a run of the values of key mod shard_num. Hash the ids, or "
                "make shard_num a small multiple of the number of servers.",
         .details = {{"server", std::int64_t{server}}, {"ratio", most / mean}}});
}

void findIdleServers(const Load& load, std::vector<Finding>& findings) {
    std::vector<Rank> idle;
    for (int server = 0; server < load.servers; ++server)
        if (load.byServer[server].keys == 0 && load.byServer[server].rows == 0)
            idle.push_back(server);
    if (idle.empty() || std::ssize(idle) == load.servers)
        return;
    const bool one = idle.size() == 1;
    findings.push_back({.severity = Severity::Warning,
                        .code = "idle_server",
                        .message = fmt::format("{} {} {} no key.", one ? "Server" : "Servers", formatRanks(idle),
                                               one ? "gets" : "get"),
                        .fix = "Make shard_num a multiple of the number of servers, and no larger than the ids' range.",
                        .details = {{"servers", std::vector<std::int64_t>(idle.begin(), idle.end())}}});
}

void findHotKeys(const Plan& plan, const Load& load, std::vector<Finding>& findings) {
    constexpr double kHotShare = 0.1;
    constexpr std::int64_t kFewestIds = 50;
    constexpr int kMostReported = 3;
    int reported = 0;
    for (const HotKey& hot : load.hotKeys) {
        const KeyTraffic& key = hot.traffic;
        if (key.share < kHotShare || key.ids < kFewestIds || ++reported > kMostReported)
            continue;
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "hot_key",
             .message = fmt::format("Key {}{} is {} of the ids of '{}', all of it on server {}.", key.key,
                                    hot.slot.empty() ? "" : ", of slot " + hot.slot + ",", formatPercent(key.share),
                                    tableCalled(plan, hot.table), key.server),
             .evidence = {fmt::format("It occurs {}, and is in {} and {}.", formatCount(key.ids, "time"),
                                      formatCount(key.pulls, "pull"), formatCount(key.pushes, "push", "pushes"))},
             .fix = "If it stands for a missing value, make it the embedding's padding_idx. Otherwise expect its row "
                    "to get the stalest and largest updates.",
             .place = {.table = hot.table, .key = key.key},
             .details = {{"key", std::to_string(key.key)}, {"share", key.share}}});
    }
}

} // namespace

Load::Load(int workerCount, int serverCount)
    : workers(workerCount), servers(serverCount), pulled(static_cast<std::size_t>(workers) * servers),
      pushed(pulled.size()), byServer(servers) {}

TableLoad& Load::ofTable(int table) {
    const auto found = std::ranges::lower_bound(byTable, table, {}, &TableLoad::table);
    return found != byTable.end() && found->table == table ? *found : *byTable.insert(found, {.table = table});
}

void Load::add(Command command, int table, int worker, int server, std::int64_t keys, Bytes bytes) {
    ServerLoad& served = byServer[server];
    ++served.requests;
    const bool pull = isPull(command);
    if (!pull && !isPush(command))
        return;
    served.keys += keys;
    (pull ? served.pulled : served.pushed) += bytes;
    (pull ? pulled : pushed)[cell(worker, server)] += bytes;
    TableLoad& used = ofTable(table);
    (pull ? used.pulled : used.pushed) += bytes;
    if (command == Command::PullSparse || command == Command::GeoDelta)
        used.keys += keys;
}

ServerLoad Load::total() const {
    ServerLoad sum{.stored = 0};
    for (const ServerLoad& server : byServer) {
        sum.rows += server.rows;
        sum.requests += server.requests;
        sum.keys += server.keys;
        sum.pulled += server.pulled;
        sum.pushed += server.pushed;
        sum.stored = server.stored < 0 || sum.stored < 0 ? kUnknownBytes : sum.stored + server.stored;
    }
    return sum;
}

double Load::imbalance() const {
    Bytes most = 0;
    for (const ServerLoad& server : byServer)
        most = std::max(most, server.pulled + server.pushed);
    const ServerLoad sum = total();
    return most == 0 ? NAN : static_cast<double>(most) * servers / static_cast<double>(sum.pulled + sum.pushed);
}

bool hasKeys(const Table& table) {
    return table.kind == TableKind::Sparse || table.kind == TableKind::Geo;
}

const Table* tableWithId(const Plan& plan, int id) {
    const auto found = std::ranges::find(plan.tables, id, &Table::id);
    return found == plan.tables.end() ? nullptr : &*found;
}

Load loadAt(const PsReport& report, Moment moment, std::optional<int> table) {
    Load load(report.workers, report.servers);
    for (const Exchange& message : report.messages) {
        if (message.sent != kNever && message.sent > moment)
            break;
        if (message.worker < 0 || message.served == kNever || message.served > moment ||
            (table && message.table != *table))
            continue;
        load.add(message.command, message.table, message.worker, message.server, message.keys,
                 message.request.total() + message.reply.total());
        if (message.command == Command::PullSparse || message.command == Command::GeoDelta)
            load.ofTable(message.table).ids += message.ids;
    }
    for (const Table& stored : report.plan->tables) {
        if (!hasKeys(stored) || (table && stored.id != *table))
            continue;
        for (int server = 0; server < report.servers; ++server) {
            const std::int64_t rows = rowCountAt(report, stored.id, server, moment);
            load.byServer[server].rows += rows;
            load.ofTable(stored.id).rows += rows;
        }
    }
    return load;
}

std::vector<HotKey> hotKeysAt(const PsReport& report, Moment moment, std::optional<int> table, std::size_t count) {
    std::vector<HotKey> keys;
    for (const Table& stored : report.plan->tables)
        if (hasKeys(stored) && (!table || stored.id == *table))
            for (const KeyTraffic& key : topKeys(report, stored.id, count, moment))
                keys.push_back({stored.id, key.slot ? std::to_string(*key.slot) : "", key});
    std::ranges::stable_sort(keys, std::greater(), [](const HotKey& key) { return key.traffic.ids; });
    keys.resize(std::min(keys.size(), count));
    return keys;
}

std::vector<Finding> loadFindings(const Plan& plan, const Load& load, Bytes serverMemory) {
    std::vector<Finding> findings;
    const auto fullest = std::ranges::max_element(load.byServer, {}, &ServerLoad::stored);
    if (serverMemory >= 0 && fullest->stored > serverMemory)
        findings.push_back(
            {.severity = Severity::Error,
             .code = "server_memory",
             .message = fmt::format("Server {} would store {}, but has {}.", fullest - load.byServer.begin(),
                                    formatBytes(fullest->stored), formatBytes(serverMemory)),
             .evidence = {fmt::format("It has {}.", formatCount(fullest->rows, "row"))},
             .fix = "Add servers, raise embedx_threshold, or use a rule with less state than Adam."});
    findHotServer(load, findings);
    findIdleServers(load, findings);
    findHotKeys(plan, load, findings);
    return findings;
}

} // namespace shardscope::ps
