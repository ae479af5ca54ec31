#pragma once

// What the user chose that no scenario says: a trace's clocks, the options of tables, a checkpoint's target.

#include "io/yaml_writer.h"
#include "workspace/workspace.h"

namespace shardscope {

YamlDraft settingsOf(const Workspace& workspace);

/// Opens files that have no scenario under the saved settings, which `options` override.
Result<WorkspacePtr> openWithSettings(const std::vector<std::filesystem::path>& paths, const YamlField& settings,
                                      OpenOptions options, Progress& progress);
/// The workspace with the checkpoint's target that was saved, if it has another.
Result<WorkspacePtr> withSavedTarget(WorkspacePtr workspace, const YamlField& settings);

} // namespace shardscope
