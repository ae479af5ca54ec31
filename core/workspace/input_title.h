#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace shardscope {

/// What to call inputs that have no scenario to name them. A folder's `about.txt` names it by its first line. Otherwise
/// it is the name of the file or folder, or of the folder that holds the first of several.
std::string titleOfInputs(std::span<const std::filesystem::path> paths);

} // namespace shardscope
