#pragma once

#include "recording/recording.h"

#include <map>

namespace shardscope {

/// What a recording sends and holds. A figure with an unknown term is `kUnknownBytes`.
struct ResourceUse {
    /// The bytes below are means over this many steps, without the startup. With 0 they are totals.
    std::int64_t steps = 0;
    /// What leaves all processes together, if collectives run as rings.
    Bytes sent = 0;
    /// By the name of the call or the message.
    std::map<std::string, Bytes> sentByKind;
    /// The most that any one process held.
    Bytes peakMemory = kUnknownBytes;
    /// By process.
    std::vector<Bytes> sentBy;
    std::vector<Bytes> peakMemoryOf;
};

/// With `perStep` false, or in a recording without steps, it counts everything once.
ResourceUse resourceUseOf(const Recording& recording, bool perStep = true);

} // namespace shardscope
