#pragma once

#include "ps/load.h"
#include "ps/table_store.h"

#include <absl/container/flat_hash_map.h>

namespace shardscope::ps {

/// What some ids would cost a plan's servers.
struct LoadEstimate {
    Load load;
    std::int64_t samples = 0;
    std::int64_t batches = 0;
    /// For each table with keys: its rows (`value`) after some number of samples (`time`).
    std::vector<Series> growth;
    /// For each table with keys: the occurrences (`value`) of its n-th most frequent key (`time`), for some n.
    std::vector<Series> popularity;
};

/// Counts the messages that a stream of ids causes, with no program and no clock. Trainers take batches in turn. It
/// takes memory for each distinct key, and none for each sample.
class LoadCounter {
public:
    static Result<LoadCounter> of(const Plan& plan, int batchSize);

    /// Adds an id to the sample that is being read. `table` is an index into the plan's tables.
    void addId(std::size_t table, Key key, std::size_t slot, bool clicked);
    void endSample();
    /// Ends the last batch and flushes every queue. `slotNames` are by the `slot` of `addId`.
    LoadEstimate finish(std::span<const std::string> slotNames);

private:
    struct KeyCounts {
        std::int64_t ids = 0;
        std::uint32_t clicks = 0;
        std::uint32_t pulls = 0;
        std::uint32_t pushes = 0;
        /// The batch that had it last, and the push that did, each counted from 1.
        std::uint32_t batch = 0;
        std::uint32_t push = 0;
        std::uint32_t slot = 0;
    };
    struct Queue {
        int batches = 0;
        std::vector<Key> keys;
        /// The push after which this GEO trainer last fetched.
        std::uint32_t fetched = 0;
    };
    struct Counted {
        const Table* table = nullptr;
        std::optional<SparseLayout> layout;
        /// How many batches go into one push.
        std::int64_t period = 1;
        std::int64_t ids = 0;
        absl::flat_hash_map<Key, KeyCounts> keys;
        /// The distinct keys of the batch that is being read.
        std::vector<Key> batch;
        std::vector<Queue> queues;
        std::uint32_t pushes = 0;
        /// GEO: by push and then server, the keys that no later push has had.
        std::vector<std::int64_t> latest;
        Series growth;
    };

    LoadCounter(const Plan& plan, int batchSize);
    void endBatch();
    void push(Counted& counted, int trainer);
    void send(Command command, const Counted& counted, int trainer, int server, std::int64_t keys, std::int64_t floats);
    std::vector<std::int64_t> spread(const Counted& counted, std::span<const Key> keys) const;
    void store(Counted& counted, std::span<const std::string> slotNames);

    int m_batchSize;
    int m_inBatch = 0;
    std::vector<Counted> m_tables;
    LoadEstimate m_result;
};

} // namespace shardscope::ps
