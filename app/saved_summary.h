#pragma once

#include "app/command.h"
#include "workspace/workspace.h"

namespace shardscope {

/// Adds where a saved workspace opens, its bookmarks and notes, and what has changed since it was saved.
void describeSavedView(const Workspace& workspace, Report& report);

} // namespace shardscope
