#pragma once

#include "base/result.h"

#include <filesystem>
#include <string>
#include <string_view>

namespace shardscope {

/// All of a file's bytes.
Result<std::string> readFile(const std::filesystem::path& file);

/// Text as people save it, as UTF-8 with "\n" line ends: it drops a byte-order mark and decodes UTF-16.
std::string decodeText(std::string_view bytes);

/// Replaces `file` atomically, and makes its folder if need be. If it fails, an earlier file is left whole.
Result<void> writeFile(const std::filesystem::path& file, std::string_view bytes);

} // namespace shardscope
