#pragma once

// From the files that a real job left behind to a workspace.

#include "io/trace/formats.h"
#include "workspace/workspace.h"

namespace shardscope {

/// Null if the paths hold no trace, dump or log, or if they name a scenario, which goes first.
Result<WorkspacePtr> openTraces(const std::vector<std::filesystem::path>& paths, const OpenOptions& options,
                                Progress& progress);

#define EVENT_FORMAT(X, name)
#define JOB_FORMAT(X, name) Result<void> open##X(std::span<const TraceFile>, const OpenOptions&, Workspace&, Progress&);
#include "io/trace/formats.def"
#undef EVENT_FORMAT
#undef JOB_FORMAT

} // namespace shardscope
