#pragma once

#include "checkpoint/checkpoint.h"

namespace shardscope::checkpoint {

struct WriteOptions {
    /// A folder for a sharded format, else a file.
    std::filesystem::path out;
    Format format = Format::Pickle;
    Release release = Release::Paddle33;
    /// For distcp: its data files are safetensors.
    bool safetensors = false;
    /// An earlier checkpoint at `out` may be replaced. The input never is.
    bool replace = false;
    /// Reads the output again, and compares every value with the input's.
    bool verify = false;
    /// Further files of a folder, by name: an Engine's programs.
    std::map<std::string, std::string> companions;
};

/// The code of the error for an `out` that exists and may not be replaced.
inline constexpr const char* kExistsCode = "output_exists";

/// Fails if no release of Paddle has such a format.
Result<void> checkOptions(const WriteOptions& options);
/// The input's own format and release where it is sharded, else the distcp of 3.3.
WriteOptions optionsLike(const Checkpoint& checkpoint);

/// Streams `checkpoint` to `options.out`, which appears whole or not at all. A sharded format needs a layout for every
/// tensor. The findings say what the format cannot hold, and what Paddle would load wrongly.
Result<std::vector<Finding>> writeCheckpoint(const Checkpoint& checkpoint, const NamedLayouts& layouts,
                                             const WriteOptions& options, Progress& progress);

} // namespace shardscope::checkpoint
