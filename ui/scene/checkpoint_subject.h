#pragma once

#include "checkpoint/values.h"
#include "workspace/checkpoint_report.h"

namespace shardscope {

enum class CheckpointColors : std::uint8_t { Ranks, Values, Heads };

/// A box of a tensor, and the ranks that hold it. The first is the one that is read.
struct HeldBox {
    Region region;
    std::vector<Rank> ranks;
};

/// One tensor of a checkpoint, as it is and as it would be.
struct CheckpointSubject {
    /// Keeps `tensor` and `fused` alive.
    std::shared_ptr<const CheckpointReport> report;
    const checkpoint::SavedTensor* tensor = nullptr;
    /// Null unless the target says what its columns are.
    const checkpoint::FusedColumns* fused = nullptr;
    /// Null without a target.
    const Layout* target = nullptr;
    checkpoint::Plane plane;
    std::vector<HeldBox> before, after;
    std::vector<checkpoint::Move> moves;
    /// Empty unless they were asked for.
    checkpoint::ValueGrid valuesBefore, valuesAfter;
};

/// `selected` if the checkpoint has it; else one with a finding, a fused one, or the largest that is split.
std::string shownTensorOf(const Workspace& workspace, const std::string& selected);

Result<CheckpointSubject> checkpointSubject(std::shared_ptr<const CheckpointReport> report, const std::string& name,
                                            bool withValues, Progress& progress);

/// "Q3", or "gate 1".
std::string nameOfRun(const checkpoint::FusedWeight& weight, const checkpoint::ColumnRun& run);
/// What move `index` does, or without one, what all do.
std::string describeMoves(const CheckpointSubject& subject, std::optional<std::size_t> index);

} // namespace shardscope
