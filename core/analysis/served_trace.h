#pragma once

#include "analysis/first_wrong.h"

namespace shardscope {

/// Says why a weight of a sync parameter-server or heter job is not what one device has after the same step.
///
/// The workers run the one-device program's own ops on `parts` equal parts of the batch, so each op is held against
/// itself: its results must be the rows of one device's, or have those as their mean. If all are, the servers' update
/// is at fault.
Divergence traceServedWeight(const Recording& ours, const Recording& twin, int parts, const WrongResult& weight);

} // namespace shardscope
