#pragma once

#include "recording/recording.h"

namespace shardscope {

/// "rank 1", "ranks 0-3", "server 0", or a bare rank. It gives at least one.
Result<std::vector<ProcessId>> parseProcesses(std::string_view text, const Recording& recording);

} // namespace shardscope
