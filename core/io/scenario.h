#pragma once

#include "parallel/annotations.h"
#include "parallel/training.h"
#include "sim/job.h"

#include <filesystem>

namespace shardscope {

struct YamlField;

/// A program as a scenario names it: a file, or a sketch. Paths are resolved, and empty where none is given.
struct ProgramSource {
    std::filesystem::path file;
    std::string sketch;
    std::filesystem::path startup;
    /// The side file with a PIR program's source lines.
    std::filesystem::path sources;
    /// Of the key; for a sketch, of its first line.
    Location where;
};

/// One entry of `ranks`, for the ranks from `first` to `last`.
struct RankEntry {
    Rank first = 0;
    Rank last = 0;
    ProgramSource program;
    std::map<int, std::vector<Rank>> groups;
    /// Ring ids in the order in which the rank creates them.
    std::vector<int> groupOrder;
    std::optional<int> stage;
    Location where;
};

/// A scenario file's contents. It names its files, and does not hold what is in them.
struct Scenario {
    /// Empty for one that was made for a bare program or a folder.
    std::filesystem::path file;
    /// `title` and `about`: a line for the window, and what to look for.
    std::string title;
    std::string about;

    std::optional<ProgramSource> program;
    /// Sorted, and covering ranks 0 to N once each.
    std::vector<RankEntry> ranks;
    std::optional<ProgramSource> oneDevice;
    std::filesystem::path parameters;
    std::filesystem::path feeds;
    std::optional<int> steps;
    std::vector<std::string> fetch;
    std::uint64_t seed = 0;
    /// A preset's name or a resolved path; "" if none is given.
    std::string cluster;
    std::optional<Fidelity> fidelity;
    double jitter = 0;
    Assumptions assume;

    bool corrected = false;
    /// `paddle`: the release that made the files; "" if not given.
    std::string release;
    /// `meshes`, `shard`, `place`, `recompute` and `checkpoints`.
    Annotations annotations;
    std::optional<Pipeline> pipeline;
    std::optional<Training> train;
    /// `data_parallel`: split axis 0 of each feed over this many ranks.
    std::optional<int> dataParallel;
    int accumulate = 1;
    int zero = 0;
    std::string planner;

    /// The sections that have readers of their own, such as `ps` and `data`, by key and as they were written.
    std::map<std::string, std::shared_ptr<const YamlField>> sections;
    /// Null if the scenario has no such section.
    const YamlField* section(const std::string& key) const;

    /// Where each top-level key stands, for errors that are found later.
    std::map<std::string, Location> keys;
};

Result<Scenario> readScenario(const std::filesystem::path& file);
/// `file` names the text in errors, and paths are relative to it.
Result<Scenario> parseScenario(std::string_view text, const std::filesystem::path& file);
/// YAML that reads back as `scenario` from a file in `folder`.
std::string writeScenario(const Scenario& scenario, const std::filesystem::path& folder);

} // namespace shardscope
