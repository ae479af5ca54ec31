#pragma once

// Who sends how much to which server, and what each server holds: of a run at some moment, or counted from ids alone.

#include "ps/report.h"

namespace shardscope::ps {

struct ServerLoad {
    std::int64_t rows = 0;
    std::int64_t requests = 0;
    /// The rows that its requests read or wrote.
    std::int64_t keys = 0;
    /// Requests and their replies, with envelopes.
    Bytes pulled = 0;
    Bytes pushed = 0;
    /// The memory that its tables take.
    Bytes stored = kUnknownBytes;
};

struct TableLoad {
    int table = 0;
    std::int64_t rows = 0;
    /// Ids in batches, and the keys that pulls or GEO deltas made of them by merging.
    std::int64_t ids = 0;
    std::int64_t keys = 0;
    Bytes pulled = 0;
    Bytes pushed = 0;
};

struct HotKey {
    int table = 0;
    /// "" if it is not known.
    std::string slot;
    KeyTraffic traffic;
};

struct Load {
    Load(int workerCount, int serverCount);

    /// Adds one request with its reply. Commands that are neither pulls nor pushes count only as requests.
    void add(Command command, int table, int worker, int server, std::int64_t keys, Bytes bytes);
    TableLoad& ofTable(int table);
    std::size_t cell(int worker, int server) const { return static_cast<std::size_t>(worker) * servers + server; }
    ServerLoad total() const;
    /// The busiest server's bytes over the mean; 1 is even. NaN without traffic.
    double imbalance() const;

    int workers;
    int servers;
    /// By `cell`.
    std::vector<Bytes> pulled;
    std::vector<Bytes> pushed;
    std::vector<ServerLoad> byServer;
    std::vector<TableLoad> byTable;
    /// The most frequent first.
    std::vector<HotKey> hotKeys;
};

bool hasKeys(const Table& table);
/// Null if the plan has none with that id.
const Table* tableWithId(const Plan& plan, int id);

/// What had been served by `moment`, of one table or of all. It leaves `hotKeys` empty, since those take long to find.
Load loadAt(const PsReport& report, Moment moment, std::optional<int> table = {});
std::vector<HotKey> hotKeysAt(const PsReport& report, Moment moment, std::optional<int> table, std::size_t count);

/// A hot or idle server, a hot key, and rows past `serverMemory`, which may be unknown.
std::vector<Finding> loadFindings(const Plan& plan, const Load& load, Bytes serverMemory);

} // namespace shardscope::ps
