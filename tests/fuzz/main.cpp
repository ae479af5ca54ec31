// `shardscope_fuzz` lists the targets. `shardscope_fuzz TARGET FOLDER [FLAGS]` seeds FOLDER and fuzzes from it, and
// `shardscope_fuzz TARGET FILE` tries one input again. The flags are libFuzzer's.

#include "tests/fuzz/targets.h"
#include "tests/support/paths.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>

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

/// Takes the target's name out of the arguments.
void chooseTarget(int& argc, char**& argv) {
    if (argc < 3) {
        for (const Target& target : targets())
            fmt::print("{}\n", target.name);
        std::exit(0);
    }
    const auto found = std::ranges::find(targets(), std::string_view(argv[1]), &Target::name);
    if (found == targets().end()) {
        fmt::print(stderr, "There is no target '{}'. Run this without arguments for the list.\n", argv[1]);
        std::exit(2);
    }
    chosenTarget = &*found;
    if (fs::is_directory(argv[2]))
        copySeeds(*found, argv[2]);
    // The folder is made first, so that its name outlives the handler.
    scratchFolder();
    std::atexit([] { fs::remove_all(scratchFolder()); });
    argv[1] = argv[0];
    --argc;
    ++argv;
}

} // namespace

fs::path Input::saved(const fs::path& name) const {
    fs::path file = folder / name;
    create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << bytes;
    return file;
}

} // namespace shardscope::fuzz

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
    shardscope::fuzz::chooseTarget(*argc, *argv);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    shardscope::fuzz::chosenTarget->read({std::string(data, data + size), shardscope::fuzz::scratchFolder()});
    return 0;
}
// NOLINTEND(readability-identifier-naming)
