#include "base/communication.h"

#include <algorithm>
#include <array>

namespace shardscope {
namespace {

constexpr std::array<std::string_view, 8> kCommNames = {"all_reduce", "all_gather", "reduce_scatter", "all_to_all",
                                                        "broadcast",  "reduce",     "send",           "recv"};
constexpr std::array<std::string_view, 5> kReduceNames = {"sum", "max", "min", "prod", "avg"};

template <typename Enum, typename Names>
std::optional<Enum> findName(const Names& names, std::string_view name) {
    const auto found = std::find(names.begin(), names.end(), name);
    return found == names.end() ? std::nullopt : std::optional(static_cast<Enum>(found - names.begin()));
}

} // namespace

std::string_view nameOf(CommKind kind) {
    return kCommNames[static_cast<std::size_t>(kind)];
}

std::string_view nameOf(ReduceOp op) {
    return kReduceNames[static_cast<std::size_t>(op)];
}

std::optional<CommKind> parseCommKind(std::string_view name) {
    return findName<CommKind>(kCommNames, name);
}

std::optional<ReduceOp> parseReduceOp(std::string_view name) {
    return name == "mean" ? ReduceOp::Avg : findName<ReduceOp>(kReduceNames, name);
}

} // namespace shardscope
