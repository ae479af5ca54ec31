#pragma once

#include "sim/actor.h"
#include "sim/interpreter.h"

namespace shardscope {

/// Makes the edits that are due at `now` to the variables of the actor's own interpreter. Call it between two ops, and
/// then record what was written. An edit of a variable that has no known value waits until it has one.
void applyEdits(Context& context, Interpreter& interpreter, Moment now);

} // namespace shardscope
