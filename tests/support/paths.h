#pragma once

#include <filesystem>

namespace shardscope::test {

/// A path from the top of the checkout, which the build links its samples to.
std::filesystem::path sourcePath(const std::filesystem::path& relative = {});
/// A path in the `shared` folder beside the checkout, which may be absent.
std::filesystem::path sharedPath(const std::filesystem::path& relative = {});
/// The `shardscope` of this build.
std::filesystem::path executablePath();

} // namespace shardscope::test
