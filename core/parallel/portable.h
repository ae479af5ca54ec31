#pragma once

#include "sim/job.h"

namespace shardscope {

/// A built-in model's ranks use short cuts that only Shardscope's engine knows: ops that find their piece in a layout,
/// collectives along any axis, and PIR ops among a ProgramDesc's. This spells those out in Paddle 2's own ops, to the
/// same values. Ranks that still run the same ops share a program.
std::vector<RankSpec> portableRanks(std::vector<RankSpec> ranks);

} // namespace shardscope
