#pragma once

#include "ir/program.h"

namespace shardscope {

/// The same op in another dialect, if that has it; else the op as it is. It is for ops that are in the registry, and
/// whose settings are attributes.
Op inDialect(const Op& op, Dialect dialect);

} // namespace shardscope
