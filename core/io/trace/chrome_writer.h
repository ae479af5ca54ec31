#pragma once

#include "recording/recording.h"

namespace shardscope {

/// Chrome's trace-event JSON, as Perfetto reads it: a process for each of ours and a thread for each lane, with steps,
/// counters and messages. Times are exact to the nanosecond, and count from the recording's start.
std::string encodeChromeJson(const Recording& recording);

} // namespace shardscope
