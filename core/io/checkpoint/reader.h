#pragma once

#include "checkpoint/checkpoint.h"

namespace shardscope::checkpoint {

/// Reads where each tensor's pieces lie, and none of their values. `path` is a folder, a file of tensors, one
/// ID.metadata of a distcp folder, or an Engine's prefix. `attributes` is the folder of the dist_attr files, if
/// they are not beside the model_state files.
Result<Checkpoint> readCheckpoint(const std::filesystem::path& path, const std::filesystem::path& attributes = {});

/// What to give `readCheckpoint` if `path` is a sharded checkpoint, or one rank's file of one.
std::optional<std::filesystem::path> shardedCheckpointAt(const std::filesystem::path& path);

} // namespace shardscope::checkpoint
