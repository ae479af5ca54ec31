#pragma once

#include "app/command.h"
#include "heter/split.h"

namespace shardscope {

/// Adds the stages and messages of a heter or federated job to the report of its tables.
void addSplit(const heter::Split& split, const ps::Config& config, Report& report);

} // namespace shardscope
