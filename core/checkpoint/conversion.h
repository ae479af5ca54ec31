#pragma once

// From the layout that a checkpoint has to the one that is wanted. No value is read.

#include "checkpoint/rearrange.h"

namespace shardscope::checkpoint {

/// What the user asked of one tensor.
struct WantedLayout {
    std::string tensor;
    Layout layout;
    std::size_t tensorAxes = 0;
    Location where;
};

/// What a fused weight's columns are, which no checkpoint records.
struct FusedWeight {
    /// A tensor's name, in which `*` stands for any text.
    std::string pattern;
    /// With heads it is Q, K and V; without, an FFN weight of `parts` parts.
    std::optional<std::int64_t> heads, kvHeads;
    std::int64_t parts = 2;
    /// Over how many ranks an FFN weight was fused; by default as many as split its columns.
    std::optional<std::int64_t> ranks;
    Location where;

    bool matches(const std::string& name) const;
};

/// A layout file's contents. Without meshes it asks for no new layout.
struct Target {
    std::vector<NamedMesh> meshes;
    std::vector<WantedLayout> wanted;
    /// The first that matches a tensor holds.
    std::vector<FusedWeight> fused;
};

struct FusedColumns {
    FusedWeight weight;
    std::vector<ColumnRun> before, after;
};

struct Conversion {
    /// The checkpoint, with the columns of FFN weights in the order that the new ranks need.
    Checkpoint result;
    /// For every tensor, or empty if the target has no meshes.
    NamedLayouts layouts;
    std::map<std::string, FusedColumns, std::less<>> fused;
    std::vector<Finding> findings;
};

/// State of a parameter's shape that is not named follows that parameter. Anything else that is not named is
/// replicated, with a warning.
Result<Conversion> planConversion(const Checkpoint& checkpoint, const Target& target);

/// Every tensor on `mesh`, split along the axes on which it is split now. Those go to the mesh's last axes, as tensor
/// parallelism does; a tensor that Paddle could not split that way is replicated.
Target targetOnMesh(const Checkpoint& checkpoint, const ProcessMesh& mesh);
/// `target` with this layout for one tensor, and for the state that was laid out like it.
Result<Target> withLayoutOf(const Checkpoint& checkpoint, Target target, const std::string& name, const Layout& layout);
/// Reads a number of ranks, or any mesh that `parseMesh` does. One axis is called mp, and two dp and mp.
Result<ProcessMesh> parseTargetMesh(std::string_view text);

/// The axes on which the stored pieces do not all span the tensor.
std::vector<int> splitAxesOf(const SavedTensor& tensor);
/// The layouts that the tensors were saved with; nothing unless each has one.
std::optional<NamedLayouts> savedLayouts(const Checkpoint& checkpoint);

/// A box that one stored piece gives to one new piece.
struct Move {
    Rank from = 0;
    /// All hold the same piece.
    std::vector<Rank> to;
    /// They differ only where a fused weight's columns change their order.
    Region source, target;
};
/// In the order of the new pieces. `tensor` is as it was saved.
std::vector<Move> movesOf(const SavedTensor& tensor, const Conversion& conversion);

} // namespace shardscope::checkpoint
