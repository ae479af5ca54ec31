#pragma once

#include <compare>
#include <cstdint>
#include <limits>

namespace shardscope {

/// A process's number in the whole job, from 0.
using Rank = std::int32_t;
using Bytes = std::int64_t;
using Nanos = std::int64_t;

/// A position of the cursor: nanoseconds on the job's clock. Every simulated op and message takes at least 1 ns, so
/// time alone puts causes before their effects. What ends at a moment has happened at that moment.
using Moment = Nanos;

inline constexpr Moment kNever = std::numeric_limits<Moment>::max();
inline constexpr Bytes kUnknownBytes = -1;

/// An op's position in a program.
struct OpRef {
    std::int32_t block = -1;
    std::int32_t index = -1;

    bool valid() const { return block >= 0; }
    auto operator<=>(const OpRef&) const = default;
};

} // namespace shardscope
