#pragma once

#include "analysis/counterparts.h"
#include "analysis/divergence.h"

namespace shardscope {

/// Adds the two patterns that show only beside other values: an earlier step's, and another rank's.
void noteStaleOrDrift(Divergence& found, const Recording& ours, Counterparts& counterparts);

} // namespace shardscope
