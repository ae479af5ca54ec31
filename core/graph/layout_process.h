#pragma once

#include <optional>

namespace shardscope {

/// Graphviz cannot be cancelled, so it runs in a child process of this executable. Every `main` that may lay out a
/// graph calls this first: in such a child it does the work and gives the exit code, and elsewhere it gives nothing.
std::optional<int> serveLayoutIfAsked(int argc, char** argv);

} // namespace shardscope
