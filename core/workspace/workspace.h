#pragma once

#include "io/scenario.h"
#include "parallel/plan.h"
#include "sim/run.h"
#include "workspace/selection.h"

#include <map>

namespace shardscope {

struct CheckpointReport;
struct Divergence;
struct HeterReport;
struct Prediction;
struct PsReport;
struct SavedView;
struct TablesReport;
struct TraceReport;

struct OpenOptions {
    /// Stop after the passes: the workspace then has no run.
    bool planOnly = false;
    /// Each of these overrides the scenario.
    bool corrected = false;
    std::optional<Fidelity> fidelity;
    std::optional<int> steps;
    std::string cluster;
    /// For traces: what to add to a rank's own times, in place of the offset that is fitted.
    std::map<Rank, Nanos> clockOffsets;
    /// For traces: read only about this much of all the files, for a first picture. 0 reads everything.
    Bytes previewBytes = 0;
    /// See `Job::valueBudget`.
    std::optional<Bytes> valueBudget;
};

/// Everything that came of opening some files. It is immutable: an edit makes a new one.
struct Workspace {
    std::vector<std::filesystem::path> paths;
    std::string title;
    /// As read, or as made up for a bare program or a folder. A trace has none.
    std::optional<Scenario> scenario;
    /// Null where no pass ran.
    std::shared_ptr<const ParallelPlan> plan;
    std::shared_ptr<const Job> job;
    std::shared_ptr<const Run> run;
    /// The run's, or a trace's. Null where nothing ran.
    std::shared_ptr<const Recording> recording;
    /// What was read from traces of events, and what was made of it; else null. See workspace/trace_report.h.
    std::shared_ptr<const TraceReport> trace;
    /// Each of these is null unless the input is of its kind, and is declared in a header of its own.
    std::shared_ptr<const PsReport> ps;
    std::shared_ptr<const HeterReport> heter;
    std::shared_ptr<const CheckpointReport> checkpoint;
    /// Tables without a program: a configuration, ids or saved rows.
    std::shared_ptr<const TablesReport> tables;
    /// Where the predicted times come from, and how far to trust them.
    std::shared_ptr<const Prediction> prediction;
    /// The first value that differs from the reference, if one does.
    std::shared_ptr<const Divergence> divergence;
    /// The cursor, selection and notes of a saved workspace.
    std::shared_ptr<const SavedView> saved;
    /// The run that this one was forked from.
    std::shared_ptr<const Workspace> parent;
    /// What it was opened with.
    OpenOptions options;
    /// The one-device run, where there was one, and whether the values agree with it.
    std::shared_ptr<const Run> twin;
    std::optional<bool> matchesOneDevice;

    /// The release that is modelled, or "".
    std::string release;
    /// Empty if the job names none.
    std::vector<NamedMesh> meshes;
    NamedLayouts layouts;
    /// From the passes, the run and the analyses, the most severe first.
    std::vector<Finding> findings;
    std::vector<Assumed> assumed;
    /// The sorted ranks at the root of a hang or a mismatch.
    std::vector<Rank> culprits;
};

using WorkspacePtr = std::shared_ptr<const Workspace>;

/// Recognises, reads, plans, runs and analyses: a scenario, a program or a folder.
Result<WorkspacePtr> openWorkspace(const std::vector<std::filesystem::path>& paths, const OpenOptions& options,
                                   Progress& progress);
/// The same for a scenario that is in memory, as after an edit.
Result<WorkspacePtr> openScenario(const Scenario& scenario, const OpenOptions& options, Progress& progress);

/// Where a place is: what to select, and the moment to move the cursor to, if it has one.
struct Located {
    Selection selection;
    std::optional<Moment> moment;
};
Located locate(const Workspace& workspace, const Place& place);

/// Where the cursor first stands: at the end if the run went wrong, else after the first op of the first step.
Moment openingMoment(const Workspace& workspace);

} // namespace shardscope
