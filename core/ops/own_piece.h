#pragma once

#include "ops/call.h"

namespace shardscope::ops {

/// Ranks that share a program cannot each have their `rank` or `start_index` in it. They write this, and the op looks
/// in the layout of its tensor.
inline constexpr std::int64_t kFromLayout = -1;

/// Where this rank's piece of `variable`, of shape `local`, starts along `axis` of the whole.
inline std::int64_t startOfPiece(const Call& call, VarId variable, const Shape& local, std::size_t axis) {
    const auto piece = call.options.pieceOf ? call.options.pieceOf(variable, local) : std::nullopt;
    return piece ? piece->region[axis].start : 0;
}

} // namespace shardscope::ops
