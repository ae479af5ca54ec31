#pragma once

#include "base/ids.h"

namespace shardscope {

struct MemoryByKind {
    Bytes weights = 0;
    Bytes gradients = 0;
    /// Moments, and the float32 master weights of mixed precision.
    Bytes optimizer = 0;
    /// All that does not outlive a step: what the backward pass needs, and working space.
    Bytes activations = 0;

    Bytes total() const { return weights + gradients + optimizer + activations; }
};

} // namespace shardscope
