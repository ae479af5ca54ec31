#pragma once

#include "sim/actor.h"

namespace shardscope {

/// The shape-only result of a collective among `members` that all put in something like `input`. It fails if the
/// input cannot be cut into that many parts.
Result<Tensor> collectiveShape(CommKind kind, const Tensor& input, int members, int axis);

/// Each member's result, or null for one that wants none. Terms are reduced in the group's order.
std::vector<std::shared_ptr<const Tensor>> collectiveOutputs(std::span<const CallRequest> requests);

} // namespace shardscope
