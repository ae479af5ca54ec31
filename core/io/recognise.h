#pragma once

#include "base/result.h"

#include <filesystem>

namespace shardscope {

enum class FileKind : std::uint8_t {
    Program,
    Scenario,
    Values,
    Cluster,
    Trace,
    Checkpoint,
    Layout,
    Workspace,
    Unknown
};

/// What a file is, from the start of its content and never from its name. It fails if the file cannot be read, is
/// empty, or is only a Git LFS pointer.
Result<FileKind> recognise(const std::filesystem::path& file);

/// Whether it is a saved workspace. Unlike `recognise`, it reads only a few lines.
bool isWorkspaceFile(const std::filesystem::path& file);

} // namespace shardscope
