#pragma once

// New layouts, and fused or split weights. Nothing is copied: the results point at the bytes of their sources.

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

/// What the user asked of one tensor.
struct WantedLayout {
    std::string tensor;
    Layout layout;
    std::size_t tensorAxes = 0;
    Location where;
};

/// A layout for every tensor. Unnamed state of a parameter's shape follows that parameter; anything else that is
/// not named is replicated over `everyone`, with a warning.
Result<NamedLayouts> completeLayouts(const Checkpoint& checkpoint, std::span<const WantedLayout> wanted,
                                     const ProcessMesh& everyone, std::vector<Finding>& findings);

} // namespace shardscope::checkpoint
