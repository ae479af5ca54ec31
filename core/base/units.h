#pragma once

#include "base/ids.h"

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace shardscope {

/// What stands for an unknown figure, which is never shown as zero.
inline constexpr std::string_view kUnknownText = "–";

/// "1.25 GiB". A negative size is unknown.
std::string formatBytes(Bytes bytes);
/// "340 µs", "12.4 ms". `kNever` is unknown.
std::string formatTime(Nanos time);
/// "50 GB/s".
std::string formatBandwidth(double bytesPerSecond);
/// "16,384".
std::string formatCount(std::int64_t count);
/// "1 rank", "16,384 ranks". The plural adds an s unless it is given.
std::string formatCount(std::int64_t count, std::string_view singular, std::string_view plural = {});
/// "31%", "0.4%".
std::string formatPercent(double fraction);
/// "0-3, 6, 8", keeping the order. Long lists end in an ellipsis.
std::string formatRanks(std::span<const Rank> ranks);
/// "rank 3" or "ranks 0-3, 6".
std::string describeRanks(std::span<const Rank> ranks);

/// Reads "80GB", "1.5 GiB", "1e9" or "512". GB is 10^9 bytes and GiB 2^30, in any letter case.
std::optional<Bytes> parseBytes(std::string_view text);

} // namespace shardscope
