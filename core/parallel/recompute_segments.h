#pragma once

#include "ir/program.h"
#include "parallel/annotations.h"

namespace shardscope {

/// Indices into block 0, ascending.
using OpSegment = std::vector<int>;

/// The runs of forward ops to recompute: those that are listed, those between checkpoints, or those that the program's
/// own name scopes mark. Listed ops go by their origin.
Result<std::vector<OpSegment>> recomputeSegments(const Program& program, const Annotations& annotations);

} // namespace shardscope
