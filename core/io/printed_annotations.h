#pragma once

#include "ir/program.h"
#include "parallel/annotations.h"

namespace shardscope {

/// What the user annotated in a printed ProgramDesc, as a scenario would say it; nothing for a program without any.
/// A listing does not name its meshes, so they are "mesh0", "mesh1" and so on, in the order in which ops first use
/// them.
Annotations annotationsOf(const Program& program);

} // namespace shardscope
