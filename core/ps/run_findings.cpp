#include "ps/run_findings.h"

#include "base/units.h"
#include "ps/table_store.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace shardscope::ps {
namespace {

/// With fewer keys than this for each server, an uneven load may be chance.
constexpr std::int64_t kFewestKeysEach = 50;
constexpr double kHotServerRatio = 1.5, kHotKeyShare = 0.1;
/// Paddle's threads were seen to race at 804,001 floats, and not at a few hundred.
constexpr std::int64_t kRacingFloats = 100'000;

bool carriesKeys(const Exchange& message) {
    return message.command == Command::PullSparse || message.command == Command::PushSparse ||
           message.command == Command::GeoDelta;
}

class TrafficReview {
public:
    TrafficReview(const PsReport& report, const Cluster& cluster)
        : m_report(report), m_plan(*report.plan), m_cluster(cluster) {}

    void reviewLoad(const TableRows& rows) {
        std::vector<std::int64_t> keys(m_report.servers);
        std::vector<Nanos> waits(m_report.servers);
        std::vector<const Exchange*> worst(m_report.servers);
        for (const Exchange& message : m_report.messages) {
            if (message.table != rows.table || !carriesKeys(message) || message.serving == kNever)
                continue;
            keys[message.server] += message.keys;
            waits[message.server] += message.serving - message.arrived;
            const Exchange*& longest = worst[message.server];
            if (longest == nullptr || message.serving - message.arrived > longest->serving - longest->arrived)
                longest = &message;
        }
        const std::int64_t total = std::reduce(keys.begin(), keys.end());
        if (m_report.servers < 2 || total < kFewestKeysEach * m_report.servers)
            return;
        TextTable table{{"server", "keys served", "share", "rows", "time in queue"}};
        std::vector<Rank> idle;
        const SparseLayout& layout = rows.byServer.front()->layout();
        for (int server = 0; server < m_report.servers; ++server) {
            table.rows.push_back({std::to_string(server), formatCount(keys[server]),
                                  formatPercent(shareOf(keys[server], total)),
                                  formatCount(rows.byServer[server]->size()), formatTime(waits[server])});
            // The plan has already named the servers that own no shard.
            if (keys[server] == 0 && layout.shardsOf(server).first < layout.shardsOf(server).second)
                idle.push_back(server);
        }
        const std::string routing =
            layout.geo()
                ? fmt::format("Keys are not hashed: a key's server is key mod {}.", layout.servers)
                : fmt::format("Keys are not hashed: a key's shard is key mod {}, and each server has a run of {}.",
                              layout.shards, formatCount(static_cast<std::int64_t>(layout.shardsEach), "shard"));
        const std::string fix = layout.geo() ? "Hash the ids, or change the number of servers."
                                             : "Hash the ids, or choose a shard_num that is small beside their range "
                                               "and shares no factor with their stride.";
        const auto hot = static_cast<int>(std::ranges::max_element(keys) - keys.begin());
        if (const double ratio = shareOf(keys[hot], total) * m_report.servers; ratio >= kHotServerRatio) {
            table.markedRow = hot;
            Finding& finding = warn("hot_server", rows.table, fix,
                                    fmt::format("Server {} serves {} of the keys of '{}', {:.1f} times its share.", hot,
                                                formatPercent(shareOf(keys[hot], total)), rows.name, ratio));
            finding.evidence = {routing};
            finding.table = table;
            finding.place.process = m_report.processOf(hot);
            finding.place.moment = worst[hot]->serving;
            finding.details = {{"server", std::int64_t{hot}}};
        }
        if (!idle.empty()) {
            Finding& finding = warn("idle_server", rows.table, fix,
                                    fmt::format("No key of '{}' goes to server{} {}.", rows.name,
                                                idle.size() > 1 ? "s" : "", formatRanks(idle)));
            finding.evidence = {routing};
            finding.place.process = m_report.processOf(idle.front());
        }
    }

    /// A key with that share of all ids has at least as much of some message, which leaves few keys to count.
    void reviewKeys(const TableRows& rows) {
        std::map<Key, std::int64_t> suspects;
        std::int64_t total = 0;
        for (const bool counting : {false, true}) {
            for (const Exchange& pull : m_report.messages) {
                if (pull.table != rows.table || pull.command != Command::PullSparse || !pull.rows)
                    continue;
                total += counting ? pull.ids : 0;
                for (std::size_t i = 0; i < pull.rows->keys.size() && !(counting && suspects.empty()); ++i) {
                    if (!counting && shareOf(pull.rows->counts[i], pull.ids) >= kHotKeyShare)
                        suspects.try_emplace(pull.rows->keys[i]);
                    else if (const auto found = counting ? suspects.find(pull.rows->keys[i]) : suspects.end();
                             found != suspects.end())
                        found->second += pull.rows->counts[i];
                }
            }
        }
        const auto hottest = std::ranges::max_element(suspects, {}, [](const auto& entry) { return entry.second; });
        if (hottest == suspects.end() || rows.count() < kFewestKeysEach ||
            shareOf(hottest->second, total) < kHotKeyShare)
            return;
        Finding& finding =
            warn("hot_key", rows.table, "If it stands for a missing value, make it the lookup's padding_idx.",
                 fmt::format("Key {} is {} of the ids that '{}' is asked for.", hottest->first,
                             formatPercent(shareOf(hottest->second, total)), rows.name));
        finding.evidence = {fmt::format("Every trainer's gradients for it are summed into one row on server {}.",
                                        serverOf(m_report, rows.table, hottest->first))};
        finding.place.key = hottest->first;
    }

    void reviewMemory(std::span<const TableRows> tables) {
        const Bytes memory = m_cluster.device.memory;
        for (int server = 0; server < m_report.servers && memory > 0 && !tables.empty(); ++server) {
            const auto bytesOf = [&](const TableRows& rows) { return rows.byServer[server]->bytes(); };
            const TableRows& largest = *std::ranges::max_element(tables, {}, bytesOf);
            Bytes used = 0;
            for (const TableRows& rows : tables)
                used += bytesOf(rows);
            if (used <= memory)
                continue;
            Finding& finding =
                warn("table_exceeds_memory", largest.table, "Add servers, or shrink the table.",
                     fmt::format("Server {} has {} of memory, but its rows take {}, most of all those of '{}'.", server,
                                 formatBytes(memory), formatBytes(used), largest.name));
            finding.severity = Severity::Error;
            finding.place.process = m_report.processOf(server);
        }
        for (const TableRows& rows : tables) {
            const SparseLayout& layout = rows.byServer.front()->layout();
            const Bytes each = SparseLayout::bytesOfRow(layout.fullSize());
            const std::int64_t height = m_plan.tables[rows.table].height, fitting = memory / each * m_report.servers;
            if (memory > 0 && height > fitting && !layout.diskAfterDays)
                warn("table_exceeds_memory", rows.table,
                     "Shrink the table regularly, add servers, or use SSDSparseTable.",
                     fmt::format("'{}' is declared with {}, but at {} each the servers' memory holds {}.", rows.name,
                                 formatCount(height, "row"), formatBytes(each), formatCount(fitting)));
        }
    }

    /// A worker that has itself failed reads no reply, and so is not waiting for one.
    void reviewUnanswered(const Recording& recording) {
        const Exchange* barrier = nullptr;
        std::set<Rank> waiting, ended;
        for (const Exchange& message : m_report.messages) {
            if (message.worker < 0 || message.replied != kNever ||
                recording.processes[message.worker].end != ProcessEnd::Waiting)
                continue;
            if (message.command != Command::Barrier || message.served == kNever) {
                Finding& finding = warn(
                    "request_unanswered", std::nullopt, "Restart the server; Paddle's client does not go elsewhere.",
                    fmt::format("Server {} never answers the {} of {}, which waits for ever.", message.server,
                                nameOf(message.command), recording.processes[message.worker].name));
                finding.severity = Severity::Error;
                finding.place = {.moment = message.sent, .process = message.worker};
                return;
            }
            const bool atEnd = static_cast<Meeting>(message.mode) == Meeting::End;
            (atEnd ? ended : waiting).insert(message.worker);
            if (barrier == nullptr || (!atEnd && static_cast<Meeting>(barrier->mode) == Meeting::End))
                barrier = &message;
        }
        if (barrier == nullptr)
            return;
        if (waiting.empty())
            waiting = std::exchange(ended, {});
        std::vector<Rank> absent;
        for (Rank worker = 0; worker < m_report.workers; ++worker)
            if (!waiting.contains(worker))
                absent.push_back(worker);
        if (absent.empty())
            return;
        Finding& finding = warn(
            "barrier_never_reached", std::nullopt,
            ended.empty() ? "Find what stopped them." : "Give every trainer the same number of batches.",
            fmt::format("{} of {} trainers wait at a barrier{} that trainer{} {} will never reach.", waiting.size(),
                        m_report.workers, barrier->step < 0 ? "" : fmt::format(" in step {}", barrier->step + 1),
                        absent.size() > 1 ? "s" : "", formatRanks(absent)));
        finding.severity = Severity::Error;
        finding.place = {.moment = barrier->sent, .process = absent.front()};
        finding.details = {{"absent", std::vector<std::int64_t>(absent.begin(), absent.end())}};
        if (!ended.empty())
            finding.evidence = {fmt::format("The data has run out on trainer{} {}.", ended.size() > 1 ? "s" : "",
                                            formatRanks(std::vector(ended.begin(), ended.end())))};
    }

    void reviewPushes(const Table& table) {
        const Exchange* fullest = nullptr;
        for (const Exchange& push : m_report.messages)
            if (push.table == table.id && push.basedOn >= 0 && (fullest == nullptr || push.batches > fullest->batches))
                fullest = &push;
        if (fullest == nullptr)
            return;
        const bool dense = table.kind == TableKind::Dense, async = m_plan.mode == Mode::Async;
        const std::string name = dense ? fmt::format("dense table {}", table.id) : fmt::format("'{}'", table.name);
        if (async && fullest->batches > 1 && !(dense && serverFlag(m_plan.config, "scale_gradient_by_merge") != 0)) {
            Finding& finding = warn(
                "pushes_summed", table.id,
                fmt::format("FLAGS_pserver_push_{}_merge_limit sets how many; the communicator's settings do not.",
                            dense ? "dense" : "sparse"),
                fmt::format("The client holds gradients back, and sends {} the sum of up to {} batches as one update.",
                            name, fullest->batches));
            finding.severity = Severity::Info;
            finding.place.moment = fullest->sent;
        }
        if (m_plan.corrected)
            return;
        if (async && dense && fullest->batches > 1 && table.height >= kRacingFloats)
            warn("dense_merge_race", table.id,
                 "Set FLAGS_pserver_push_dense_merge_limit to 0, so that nothing is merged.",
                 fmt::format("Paddle sums the gradients of {} on several threads with no lock, and so loses some; this "
                             "run loses none.",
                             name));
        if (dense && table.optimizer.name == "adam")
            warn("dense_adam_race", table.id, "Use adam_d2sum or SGD for repeatable runs.",
                 fmt::format(
                     "The ten chunks of each server race to advance Adam's powers in {}, so real runs differ from "
                     "each other and from one device; here they go in order.",
                     name));
        if (m_plan.mode == Mode::Geo && m_plan.config.trainers > 1 && table.kind != TableKind::Sparse)
            warn("geo_drift_sent_again", std::nullopt, "Lower the rate as the trainers grow in number.",
                 fmt::format(
                     "A GEO trainer sends 1/{} of its drift but keeps the rest and sends it later, so the servers "
                     "near the sum of the trainers' changes, and not their mean.",
                     m_plan.config.trainers));
    }

    std::vector<Finding> findings;

private:
    static double shareOf(std::int64_t part, std::int64_t whole) {
        return static_cast<double>(part) / static_cast<double>(whole);
    }

    Finding& warn(std::string code, std::optional<int> table, std::string fix, std::string message) {
        return findings.emplace_back(Finding{.severity = Severity::Warning,
                                             .code = std::move(code),
                                             .message = std::move(message),
                                             .fix = std::move(fix),
                                             .place = {.table = table}});
    }

    const PsReport& m_report;
    const Plan& m_plan;
    const Cluster& m_cluster;
};

} // namespace

std::vector<Finding> findingsOfTraffic(const PsReport& report, const Recording& recording, const Cluster& cluster,
                                       std::span<const TableRows> tables) {
    TrafficReview review(report, cluster);
    review.reviewUnanswered(recording);
    review.reviewMemory(tables);
    for (const TableRows& rows : tables) {
        review.reviewLoad(rows);
        review.reviewKeys(rows);
    }
    for (const Table& table : report.plan->tables)
        review.reviewPushes(table);
    return std::move(review.findings);
}

} // namespace shardscope::ps
