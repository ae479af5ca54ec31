#pragma once

// For the readers: the parts of reading a file that all formats share.

#include "io/files.h"

namespace shardscope {

/// At most the first `limit` bytes. Unlike `readFile`, it fails on a file that is blank or only a Git LFS pointer.
Result<std::string> readContent(const std::filesystem::path& file, std::size_t limit = std::string::npos);

/// Fails, naming `name`, if `bytes` are blank or only a Git LFS pointer.
Result<void> checkHasContent(std::string_view bytes, const std::string& name);

/// Valid UTF-8 stays as it is. Otherwise the text is GBK if it looks so, or else its stray bytes are Windows-1252.
std::string asUtf8(std::string_view bytes);

/// The line and column of a byte of `text`.
Location locate(std::string_view text, std::size_t offset, const std::string& name);

} // namespace shardscope
