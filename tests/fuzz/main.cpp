// `shardscope_fuzz` lists the targets. `shardscope_fuzz TARGET FOLDER [FLAGS]` seeds FOLDER and fuzzes from it, and
// `shardscope_fuzz TARGET FILE` tries one input again. The flags are libFuzzer's.

#include "tests/fuzz/targets.h"
#include "tests/support/paths.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*tryOne)(const std::uint8_t*, std::size_t));

namespace shardscope::fuzz {
namespace {

namespace fs = std::filesystem;

const Target* chosenTarget = nullptr;

const fs::path& scratchFolder() {
    static const fs::path folder = [] {
        std::string name = (fs::temp_directory_path() / "shardscope-fuzz-XXXXXX").string();
        if (mkdtemp(name.data()) == nullptr)
            std::abort();
        return fs::path(name);
    }();
    return folder;
}

void copySeeds(const Target& target, const fs::path& corpus) {
    std::vector<fs::path> files;
    for (const std::string_view seed : target.seeds)
        files.push_back(test::sourcePath(seed));
    if (const fs::path own = test::sourcePath("tests/fuzz/seeds") / target.name; exists(own))
        files.insert(files.end(), fs::directory_iterator(own), fs::directory_iterator());
    for (std::size_t index = 0; index < files.size(); ++index)
        fs::copy_file(files[index], corpus / fmt::format("seed-{}", index), fs::copy_options::overwrite_existing);
}

int tryOne(const std::uint8_t* data, std::size_t size) {
    chosenTarget->read({std::string(data, data + size), scratchFolder()});
    return 0;
}

int fuzz(int argc, char** argv) {
    if (argc < 3) {
        for (const Target& target : targets())
            fmt::print("{}\n", target.name);
        return 0;
    }
    const auto found = std::ranges::find(targets(), std::string_view(argv[1]), &Target::name);
    if (found == targets().end()) {
        fmt::print(stderr, "There is no target '{}'. Run this without arguments for the list.\n", argv[1]);
        return 2;
    }
    chosenTarget = &*found;
    if (fs::is_directory(argv[2]))
        copySeeds(*found, argv[2]);
    // The driver never returns. The folder is made first, so that its name outlives the handler.
    scratchFolder();
    std::atexit([] { fs::remove_all(scratchFolder()); });
    argv[1] = argv[0];
    --argc;
    ++argv;
    return LLVMFuzzerRunDriver(&argc, &argv, tryOne);
}

} // namespace

fs::path Input::saved(const fs::path& name) const {
    fs::path file = folder / name;
    create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
}

} // namespace shardscope::fuzz

int main(int argc, char** argv) {
    return shardscope::fuzz::fuzz(argc, argv);
}
