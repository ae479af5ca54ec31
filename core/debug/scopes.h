#pragma once

// Stepping over and out of what holds several ops: a block, a reshard, or a forward, backward or update pass.

#include "workspace/workspace.h"

namespace shardscope {

enum class Stride : std::uint8_t {
    /// To the next op, whatever holds it.
    Into,
    /// To the next op that is in no block or reshard but the present ones.
    Over,
    /// To the next op outside the innermost block or reshard; outside any, to the end of the pass.
    Out,
    /// To the end of the pass.
    Pass,
};

Moment strideFrom(const Workspace& workspace, ProcessId process, Moment from, Stride stride, Direction direction);

/// What holds the op at the cursor, outermost first: "step 1", "backward of micro-batch 2", "while", "reshard of h".
std::vector<std::string> scopesAt(const Workspace& workspace, ProcessId process, Moment moment);

} // namespace shardscope
