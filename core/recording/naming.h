#pragma once

#include "recording/recording.h"

namespace shardscope {

/// "ranks 0-3, 6"; or, if some are not ranks, their names in words.
std::string describeProcesses(const Recording& recording, std::span<const ProcessId> processes);

} // namespace shardscope
