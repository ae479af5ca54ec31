#pragma once

#include "ps/plan.h"

namespace shardscope::ps {

/// Chooses as a strategy with `auto` does: GEO with 800 steps if the optimizer is SGD and a trainer's `memory` holds
/// five times the parameters and the activations of a batch of 1,024; otherwise async. The finding gives the reason.
Finding chooseAutoMode(Request& request, Bytes memory);

} // namespace shardscope::ps
