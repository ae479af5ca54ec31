#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace shardscope {

enum class CommKind : std::uint8_t { AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast, Reduce, Send, Recv };
enum class ReduceOp : std::uint8_t { Sum, Max, Min, Prod, Avg };

/// "all_reduce": the one name, whatever a release called the op.
std::string_view nameOf(CommKind kind);
std::string_view nameOf(ReduceOp op);
std::optional<CommKind> parseCommKind(std::string_view name);
std::optional<ReduceOp> parseReduceOp(std::string_view name);

inline bool isPointToPoint(CommKind kind) {
    return kind == CommKind::Send || kind == CommKind::Recv;
}

} // namespace shardscope
