#include "tests/support/paths.h"

namespace shardscope::test {
namespace fs = std::filesystem;

fs::path executablePath() {
    return fs::read_symlink("/proc/self/exe").parent_path() / "shardscope";
}

fs::path sourcePath(const fs::path& relative) {
    const fs::path samples = executablePath().parent_path() / "../share/shardscope/samples";
    return fs::canonical(samples).parent_path() / relative;
}

fs::path sharedPath(const fs::path& relative) {
    return sourcePath("samples").parent_path().parent_path() / "shared" / relative;
}

} // namespace shardscope::test
