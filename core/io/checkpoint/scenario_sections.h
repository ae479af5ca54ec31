#pragma once

// A scenario's `load_checkpoint` and `save_checkpoint`.

#include "io/checkpoint/writer.h"
#include "io/scenario.h"

namespace shardscope::checkpoint {

inline constexpr const char* kLoadKey = "load_checkpoint";
inline constexpr const char* kSaveKey = "save_checkpoint";

struct LoadRequest {
    std::filesystem::path from, attributes;
    /// How many steps were trained before it was saved.
    std::optional<int> step;
    Location where;
};

struct SaveRequest {
    /// After this many steps of training, those before a load included; by default after the last.
    std::optional<int> step;
    /// Its `out` is relative, and empty if the step is to name it.
    WriteOptions options;
    Location where;
};

/// Checks the section and keeps it in the scenario, with the paths that it reads from resolved.
Result<void> keepLoadSection(const YamlField& field, Scenario& scenario);
Result<void> keepSaveSection(const YamlField& field, Scenario& scenario);
/// The kept `load_checkpoint` section, with its paths as a scenario in `folder` must write them.
YamlField loadSectionFrom(YamlField section, const std::filesystem::path& folder);

Result<std::optional<LoadRequest>> loadRequestOf(const Scenario& scenario);
Result<std::vector<SaveRequest>> saveRequestsOf(const Scenario& scenario);

} // namespace shardscope::checkpoint
