#pragma once

#include "base/ids.h"

#include <string_view>
#include <vector>

namespace shardscope::ps {

using Key = std::uint64_t;
using Floats = std::vector<float>;

enum class Command : std::uint8_t {
    PullSparse,
    PushSparse,
    PullDense,
    PushDense,
    SetDense,
    GeoUpload,
    GeoDelta,
    GeoFetch,
    Barrier,
    StepCount,
    Save,
    /// Pulls every row of a GEO table, which servers cannot save.
    Export,
    CacheThreshold,
    SaveCache,
    Load,
    Shrink,
    TableStat,
    SetDate,
    /// Starts a new patch.
    Revert,
    Stop,
    /// GPU-PS copies the rows of a pass from the host to the devices, and back.
    BeginPass,
    EndPass,
    /// No message: a server came back without its rows.
    Restart
};
inline constexpr int kCommandCount = static_cast<int>(Command::Restart) + 1;

/// "pull_sparse".
std::string_view nameOf(Command command);
/// Whether it brings weights to a trainer, and whether it takes gradients or weights to a server.
bool isPull(Command command);
bool isPush(Command command);

struct WireSize {
    /// Keys, counts and floats.
    Bytes payload = 0;
    /// The protobuf envelope, and the RPC's header and metadata.
    Bytes envelope = 0;

    Bytes total() const { return payload + envelope; }
};

/// `keys` are the distinct keys that travel, and `floats` all the floats; for a dense table, its stride.
/// A pull of 8 keys asks with 1 + 12 * 8 bytes of payload.
WireSize requestSize(Command command, std::int64_t keys, std::int64_t floats);
WireSize replySize(Command command, std::int64_t keys, std::int64_t floats);

} // namespace shardscope::ps
