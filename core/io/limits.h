#pragma once

// Limits that several readers share. docs/limits.md states them.

#include "base/ids.h"

namespace shardscope::limits {

/// A file that is held in memory whole. Traces, data and checkpoints are streamed or mapped, and may be larger.
inline constexpr Bytes kLargestWholeFile = Bytes{8} << 30;
inline constexpr Bytes kLargestYaml = Bytes{16} << 20;
/// The arrays of one .npz archive. Zeros pack a thousandfold, so no ratio would do here.
inline constexpr Bytes kLargestNpz = Bytes{32} << 30;

/// Traces and data pack 5 to 40 times. Deflate cannot do better than 1,032.
inline constexpr Bytes kUnpackedAtAnyRatio = Bytes{128} << 20;
inline constexpr int kHighestPackingRatio = 250;

} // namespace shardscope::limits
