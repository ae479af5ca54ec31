#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace shardscope::fuzz {

/// One try of the fuzzer.
struct Input {
    std::string bytes;
    /// This process's own.
    std::filesystem::path folder;

    /// For readers that take a file: writes the bytes under this name in `folder`.
    std::filesystem::path saved(const std::filesystem::path& name = "input") const;
};

struct Target {
    std::string_view name;
    /// Any result is fine. A crash, a sanitizer's report, an exception, a hang or a huge allocation is a fault.
    void (*read)(const Input&);
    /// Files to start from, from the top of the checkout. Those in tests/fuzz/seeds/NAME are added.
    std::vector<std::string_view> seeds;
};

/// One for each parser of ours.
const std::vector<Target>& targets();

} // namespace shardscope::fuzz
