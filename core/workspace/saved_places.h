#pragma once

// Moments and selections by name. Rows and indices change from release to release, and so do predicted times, but "the
// second matmul that makes y in step 3 of rank 1" stays what it is.

#include "io/yaml_writer.h"
#include "workspace/workspace.h"

namespace shardscope {

YamlDraft nameMoment(const Workspace& workspace, Moment moment, const Selection& selection);
YamlDraft nameSelection(const Workspace& workspace, const Selection& selection);

/// With `sameTimes` it is the saved time itself; else as far from the end of the same op, if that is still there.
Result<Moment> findMoment(const Workspace& workspace, const YamlField& named, bool sameTimes);
/// What the workspace no longer has is left out.
Result<Selection> findSelection(const Workspace& workspace, const YamlField& named);

} // namespace shardscope
