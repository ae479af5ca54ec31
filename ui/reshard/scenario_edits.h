#pragma once

// What editing the picture of an open job does to its annotations.

#include "workspace/workspace.h"

namespace shardscope {

/// The scenario's name for a mesh, or the job's; "" if it has none.
std::string meshNameIn(const Workspace& workspace, const ProcessMesh& mesh);

/// Annotates the tensor with this layout, in place of any annotation that it had.
Scenario withTensorLayout(const Workspace& workspace, const std::string& variable, std::size_t axes,
                          const Layout& layout);
/// Pins `reader` to the layout's mesh, and makes it read the tensor in this layout.
Scenario withOperandLayout(const Workspace& workspace, OpRef reader, const std::string& variable, std::size_t axes,
                           const Layout& layout);
/// Replaces a mesh for all that is on it. Specs follow a renamed axis, and lose one that is gone.
Scenario withMeshReplaced(const Workspace& workspace, const ProcessMesh& before, const ProcessMesh& after);

/// Whether the scenario says how some op reads this tensor.
bool hasOperandLayout(const Workspace& workspace, const std::string& variable);

/// For each axis of `after`, the axis of `before` that it continues: the one of its name or else, if that was renamed,
/// the one in its place. -1 for a new axis.
std::vector<int> continuedAxes(const ProcessMesh& before, const ProcessMesh& after);
/// The layout on another mesh, replicated along any new axis.
Layout movedTo(const Layout& layout, const ProcessMesh& mesh);

} // namespace shardscope
