#pragma once

// What the openers of dumps, logs and execution traces share.

#include "workspace/trace_workspace.h"

namespace shardscope {

/// The rank of each file: the number in its name or, unless they all have different ones, its place in the list.
std::vector<Rank> ranksOfFiles(std::span<const TraceFile> files, Workspace& workspace);

/// The `damaged_input` warning: where a file stops making sense, and how many of its records were left out.
void reportDamage(const TraceFile& file, std::optional<std::int64_t> cutAt, std::int64_t skipped, Workspace& workspace);
void reportUnreadable(const Error& error, Workspace& workspace);

/// Adds the findings and the culprits. The recording is kept only if the workspace has none yet.
void addRecording(std::shared_ptr<const Recording> recording, std::vector<Finding> findings, Workspace& workspace);

} // namespace shardscope
