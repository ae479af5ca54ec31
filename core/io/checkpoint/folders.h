#pragma once

// What the readers of checkpoint folders share.

#include "checkpoint/checkpoint.h"

#include <set>

namespace shardscope::checkpoint {

using RankFiles = std::map<Rank, std::filesystem::path>;

/// Sorted.
Result<std::vector<std::filesystem::path>> filesIn(const std::filesystem::path& folder);
/// The files called `before`, a number and `after`, by that number.
RankFiles numbered(std::span<const std::filesystem::path> files, std::string_view before, std::string_view after);
/// What the names of each Engine checkpoint among `files` start with.
std::vector<std::string> enginePrefixes(std::span<const std::filesystem::path> files);

void reportMissing(Checkpoint& checkpoint, const std::set<Rank>& ranks, std::span<const std::string> files);
void reportStale(Checkpoint& checkpoint, const std::string& tensor, Severity severity, std::string message);
/// Takes over the file and the findings of one rank's `part`.
void noteRead(Checkpoint& checkpoint, const Checkpoint& part);

Result<Checkpoint> readModelState(const std::filesystem::path& folder, const RankFiles& states,
                                  const std::filesystem::path& attributeFolder);
Result<Checkpoint> readEngine(const std::filesystem::path& path, std::span<const std::filesystem::path> files,
                              const std::string& prefix);
Result<Checkpoint> readDistcp(const std::filesystem::path& path, std::span<const std::filesystem::path> files,
                              const std::filesystem::path& metadataFile);

} // namespace shardscope::checkpoint
