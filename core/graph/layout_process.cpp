#include "graph/layout_process.h"

namespace shardscope {

std::optional<int> serveLayoutIfAsked(int, char**) {
    return std::nullopt;
}

} // namespace shardscope
