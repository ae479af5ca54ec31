#pragma once

// The text files that servers write and read.

#include "ps/dense_store.h"
#include "ps/service.h"
#include "ps/table_store.h"

namespace shardscope::ps {

struct SavedShards {
    std::vector<SavedFile> files;
    std::int64_t rows = 0;
    /// The first row that lost its embedx part, and how many did.
    std::optional<Key> cutKey;
    std::int64_t cutRows = 0;
};

/// A file for each of the server's shards, even an empty one; for a patch, one for each group of merged shards.
SavedShards saveShards(SparseStore& store, const Table& table, int server, const std::string& folder, int mode);
/// The hot rows, each in a file that is drawn from `parts`.
SavedShards saveCache(const SparseStore& store, const std::string& folder, double threshold, std::int64_t parts,
                      std::uint64_t seed);
/// The least show of the rows that the cache should take; -1 on a server without shards.
double cacheThreshold(const SparseStore& store, const Table& table, int server);

/// The rows of one server, with `counts` holding their lengths. `files` has one for each of `shards` shards, in order
/// and from `firstShard` on.
Result<Rows> readShards(const SparseLayout& layout, int server, std::span<const SavedFile> files, Key shards,
                        Key firstShard = 0);

SavedFile saveDense(DenseStore& store, int server, const std::string& folder);
/// Adam's powers, which only a corrected job saves. Their folder is one that Paddle's servers do not read.
SavedFile savePowers(const DenseStore& store, int server, const std::string& folder);
Result<void> loadPowers(DenseStore& store, const SavedFile& file);

/// The code of `loadDense`'s error for a line that Paddle writes, but that aborts this server.
inline constexpr std::string_view kDenseLoadAborts = "dense_load_aborts";
/// `files` hold `count` lines, the first of which is for the table's weight number `first`.
Result<void> loadDense(DenseStore& store, std::span<const SavedFile> files, std::size_t first, std::size_t count,
                       bool corrected);

} // namespace shardscope::ps
