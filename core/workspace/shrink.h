#pragma once

#include "workspace/workspace.h"

namespace shardscope {

struct JobSize {
    /// With servers and workers.
    std::int64_t processes = 0;
    std::int64_t steps = 0;
    /// Of the main programs, over all processes; and the elements of their feeds and parameters.
    std::int64_t ops = 0;
    std::int64_t elements = 0;

    bool operator==(const JobSize&) const = default;
};

JobSize sizeOf(const Workspace& workspace);
/// "2 ranks, 1 step, 4 ops and 2 elements".
std::string describe(const JobSize& size, bool allRanks);

struct ShrinkOptions {
    /// The code of the finding to keep; "" for the first error.
    std::string finding;
    /// The most jobs to run.
    int tries = 2000;
};

class ScratchPrograms;

struct Shrunk {
    /// The smaller job, and the finding in it.
    WorkspacePtr workspace;
    Finding finding;
    JobSize before;
    JobSize after;
    /// For each of its ranks, the number that it had; empty where ranks are not told apart.
    std::vector<Rank> originalRanks;
    int tries = 0;
    /// No reduction is left that keeps the finding. False if the tries ran out first.
    bool minimal = false;
    /// Holds the programs that were cut and are no sketches, until `saveShrunk` gives them files of their own.
    std::shared_ptr<ScratchPrograms> scratch;

    /// With a title, and a line on what it was.
    Scenario scenario() const;
    /// Whether its scenario names such programs.
    bool needsSaving() const;
};

/// Takes away steps, settings, faults, ranks, ops and elements for as long as the finding stays: the same code and fix,
/// at the same kind of op or the same variable, and with no new culprit.
Result<Shrunk> shrinkJob(const WorkspacePtr& workspace, const ShrinkOptions& options, Progress& progress);

/// The sizes before and after.
TextTable shrinkTable(const Shrunk& shrunk);
/// "Nothing more can go (84 runs). What is left was ranks 1, 5."
std::string verdictOf(const Shrunk& shrunk);

/// Writes the scenario, and beside it the programs that were cut. Gives the files.
Result<std::vector<std::filesystem::path>> saveShrunk(const Shrunk& shrunk, const std::filesystem::path& file);

} // namespace shardscope
