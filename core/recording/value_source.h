#pragma once

#include "recording/track.h"
#include "tensor/value.h"

#include <optional>

namespace shardscope {

/// An index into `Recording::processes`. In a simulation the ranks come first, so there it equals the rank.
using ProcessId = std::int32_t;

/// One immutable version of a variable.
struct ValueVersion {
    Value value;
    /// The end of the op that wrote it; for a feed or a loaded parameter, when it was put there.
    Moment written = 0;
    /// The op that wrote it, if one did.
    std::optional<SiteId> writer;
};

/// Declared here and implemented by the simulator; a trace has none. Safe to call from any thread.
class ValueSource {
public:
    virtual ~ValueSource() = default;
    /// The latest version written at or before `moment`. For the one before it, ask again at `written - 1`.
    virtual std::optional<ValueVersion> peek(ProcessId process, std::string_view variable, Moment moment) const = 0;
};

} // namespace shardscope
