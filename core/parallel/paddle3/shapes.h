#pragma once

#include "ir/program.h"
#include "tensor/value.h"

#include <functional>

namespace shardscope::pir_plan {

/// Runs a PIR program on shape-only values, and gives each variable that lacks a whole shape or a type the one found.
/// The result has what each variable held, by id.
///
/// With `beforeOp`, feeds have changed shape: every computed variable takes the new shape, and `beforeOp` may adjust
/// each op just before it runs.
Result<std::vector<Value>> inferShapes(Program& program, const std::function<void(Op&)>& beforeOp = {});

} // namespace shardscope::pir_plan
