#pragma once

// Fused or split weights. Nothing is copied: the results point at the bytes of their sources.

#include "checkpoint/checkpoint.h"

namespace shardscope::checkpoint {

struct Fusion {
    /// With heads, the parts are Q, K and V, and each key/value head follows its group of query heads. Without, the
    /// parts stand end to end, as in an FFN.
    std::optional<std::int64_t> heads;
    /// The same as `heads`, if absent.
    std::optional<std::int64_t> kvHeads;
    /// Paddle fuses each rank's own columns, so over 2 ranks a whole FFN weight is gate0 up0 gate1 up1.
    std::int64_t ranks = 1;
};

/// Joins along the last axis.
Result<SavedTensor> fuse(std::span<const SavedTensor* const> parts, const std::string& name, const Fusion& fusion);
/// Undoes `fuse`, for FFN parts of one width or heads of one width.
Result<std::vector<SavedTensor>> splitFused(const SavedTensor& fused, std::span<const std::string> names,
                                            const Fusion& fusion);
/// In how many parts the stored pieces cut the last axis.
std::int64_t columnParts(const SavedTensor& tensor);

/// One head of a QKV weight, or one rank's share of a part of an FFN weight.
struct ColumnRun {
    Interval columns;
    /// For QKV: 0, 1 and 2 are Q, K and V.
    int part = 0;
    /// Among the runs of its part.
    std::int64_t index = 0;
    /// The runs of a group must stay on one rank.
    std::int64_t group = 0;
};
/// From left to right.
Result<std::vector<ColumnRun>> columnRunsOf(std::int64_t width, std::size_t parts, const Fusion& fusion);

struct FusionRequest {
    /// Otherwise it splits.
    bool fuses = true;
    std::vector<std::string> from, to;
    std::optional<std::int64_t> heads, kvHeads, ranks;
};
/// Replaces the tensors `from` by those `to`. After an error, `checkpoint` is of no further use.
Result<std::vector<Finding>> applyFusion(Checkpoint& checkpoint, const FusionRequest& request);
/// "q, k,v" has three.
std::vector<std::string> namesIn(std::string_view list);

} // namespace shardscope::checkpoint
