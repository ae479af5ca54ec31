#pragma once

#include "checkpoint/conversion.h"
#include "io/checkpoint/writer.h"
#include "workspace/workspace.h"

namespace shardscope {

/// A checkpoint that was opened, that a job started from, or that it saved.
struct CheckpointEntry {
    /// "Saved after step 2".
    std::string title;
    std::shared_ptr<const checkpoint::Checkpoint> saved;
    /// How the scenario asks for it to be written, if the job saved it.
    std::optional<checkpoint::WriteOptions> save;
    /// Whether every value was read, for replicas that differ and for NaN.
    bool valuesChecked = true;
};

struct CheckpointReport {
    /// Never empty.
    std::vector<CheckpointEntry> entries;
    /// The entry that `target` and `conversion` are for.
    std::size_t shown = 0;
    checkpoint::Target target;
    checkpoint::Conversion conversion;

    const checkpoint::Checkpoint& saved() const { return *entries[shown].saved; }
};

/// Null unless `paths` name a checkpoint, perhaps with a layout file. An Engine's checkpoint runs as a job.
Result<WorkspacePtr> openCheckpoint(const std::vector<std::filesystem::path>& paths, const OpenOptions& options,
                                    Progress& progress);

/// Checks `saved`, and adds it and its findings to the workspace. A large one's values are not read.
Result<void> addCheckpoint(Workspace& workspace, CheckpointEntry entry, Progress& progress);

// Each of these gives the workspace with one thing changed. It must have a checkpoint.

Result<WorkspacePtr> withCheckpointTarget(const Workspace& workspace, checkpoint::Target target, std::size_t shown);
Result<WorkspacePtr> withCheckpointValuesChecked(const Workspace& workspace, Progress& progress);
/// The findings say where it differs from `other`, or that it does not.
Result<WorkspacePtr> withCheckpointCompared(const Workspace& workspace, const std::filesystem::path& other,
                                            Progress& progress);
WorkspacePtr withCheckpointFindings(const Workspace& workspace, const std::vector<Finding>& findings);
Result<WorkspacePtr> withCheckpointFusion(const Workspace& workspace, const checkpoint::FusionRequest& request);

/// Writes the shown checkpoint: a sharded format in the target's layout, or without a target in its own.
Result<std::vector<Finding>> writeShownCheckpoint(const CheckpointReport& report, checkpoint::WriteOptions options,
                                                  Progress& progress);

/// "distcp of Paddle 3.3, 12 tensors, 4 ranks, 1.25 GiB".
std::string summaryOf(const checkpoint::Checkpoint& saved);
/// One more than the highest rank that stored a piece or whose file is missing.
Rank rankCountOf(const checkpoint::Checkpoint& saved);

} // namespace shardscope
