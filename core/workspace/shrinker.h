#pragma once

// What the reductions of `shrinkJob` share. Each proposes smaller scenarios, and a run of each decides.

#include "workspace/program_cache.h"
#include "workspace/shrink.h"

#include <set>

namespace shardscope {

/// A temporary folder of programs, which goes with this object.
class ScratchPrograms {
public:
    ScratchPrograms() = default;
    ScratchPrograms(const ScratchPrograms&) = delete;
    ScratchPrograms& operator=(const ScratchPrograms&) = delete;
    ~ScratchPrograms();

    /// The same bytes get the same file.
    Result<std::filesystem::path> store(const std::string& bytes);
    bool holds(const std::filesystem::path& file) const { return !file.empty() && file.parent_path() == m_folder; }

private:
    std::filesystem::path m_folder;
};

/// The program, each rank's, and the one-device program.
std::vector<ProgramSource*> sourcesOf(Scenario& scenario);

class Shrinker {
public:
    Shrinker(WorkspacePtr workspace, const Finding& finding, int tries, Progress& progress);
    Result<Shrunk> run();

    /// The smallest job so far.
    const Workspace& open() const { return *m_best.workspace; }
    const Scenario& scenario() const { return *open().scenario; }
    const Finding& finding() const { return m_best.finding; }
    bool aboutCalls() const { return finding().code == "hang" || finding().code == "collective_mismatch"; }
    bool exhausted() const { return m_best.tries >= m_mostTries || m_progress.stopRequested(); }
    Progress& progress() { return m_quiet; }

    /// Runs it, and goes on from it if it has the finding. `kept` lists the ranks that it has left, if it has fewer.
    bool attempt(Scenario candidate, std::span<const Rank> kept = {});
    /// The same for one whose unnamed values have got names, of which the finding's may be one.
    bool attemptRenamed(Scenario candidate);
    /// Null if it cannot be read.
    ProgramPtr read(const ProgramSource& source) { return m_programs.read(source).value_or(nullptr); }
    /// Null unless it is a sketch or a ProgramDesc, which are what can be written again.
    ProgramPtr load(const ProgramSource& source);
    bool store(const Program& program, ProgramSource& source);

private:
    /// What makes a finding of a smaller job the same one.
    std::string signatureOf(const Finding& finding, const Workspace& workspace) const;
    void nameTemporaries();

    Progress& m_progress;
    /// It only passes on a request to stop, so that the phases of single runs are not shown.
    Progress m_quiet;
    ProgramCache m_programs;
    int m_mostTries;
    Shrunk m_best;
    std::string m_signature;
    std::vector<Rank> m_culprits;
    /// The texts of the scenarios that were run.
    std::set<std::string> m_tried;
};

// Each gives whether it took anything away.

/// Steps, counts, sections, faults and annotations.
bool shrinkSettings(Shrinker& shrinker);
bool shrinkMeshes(Shrinker& shrinker);
/// For a hang or a mismatch: puts a sketch of each rank's calls in place of its program.
bool distilCalls(Shrinker& shrinker);
/// Puts a sketch in place of each PIR program that has no control flow.
bool sketchPir(Shrinker& shrinker);
bool shrinkRanks(Shrinker& shrinker);
bool shrinkOps(Shrinker& shrinker);
/// Turns a sketch's intermediate values into inputs.
bool cutComputations(Shrinker& shrinker);
bool shrinkLengths(Shrinker& shrinker);

} // namespace shardscope
