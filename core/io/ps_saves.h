#pragma once

// What a parameter-server job saves, as bytes and on disk.

#include "ps/run.h"

#include <filesystem>

namespace shardscope {

/// Packs the files that are named ".gz", and adds the saved tensors and programs to them in Paddle's formats.
Result<void> encodeSaves(ps::PsRun& run, Progress& progress);

/// Writes all of `files` below `folder`, or none: if it fails or is cancelled, every earlier file is as it was. Shards
/// that an earlier save left in the same table's folder are removed, since a load would take them for these.
Result<void> writeSavedFiles(const std::map<std::string, std::string>& files, const std::filesystem::path& folder,
                             Progress& progress);

/// `text` as a gzip file.
Result<std::string> gzipped(std::string_view text);

} // namespace shardscope
