#pragma once

#include "base/result.h"

#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <vector>

namespace shardscope {

/// Graphviz cannot be cancelled, so it runs in a child process of this executable. Every `main` that may lay out a
/// graph calls this first: in such a child it does the work and gives the exit code, and elsewhere it gives nothing.
std::optional<int> serveLayoutIfAsked(int argc, char** argv);

namespace graph {

/// All that Graphviz sees: a connected graph of nameless boxes, in which each edge goes down by one layer.
struct LayerProblem {
    struct Edge {
        int from = 0;
        int to = 0;
        /// How much it matters that the edge is straight.
        int weight = 1;
    };

    std::vector<int> widths;
    std::vector<Edge> edges;
};

/// The child process, which starts when it is first needed, and the answers that it has given. Threads take turns.
class LayoutProcess {
public:
    LayoutProcess() = default;
    LayoutProcess(const LayoutProcess&) = delete;
    LayoutProcess& operator=(const LayoutProcess&) = delete;
    ~LayoutProcess() { end(); }

    /// The x of each box's middle. A stop ends the child at once.
    Result<std::vector<double>> solve(const LayerProblem& problem, const std::stop_token& stop);

private:
    Result<void> start();
    void end();

    std::mutex m_mutex;
    int m_child = -1;
    int m_socket = -1;
    std::map<std::vector<std::int32_t>, std::vector<double>> m_answers;
};

} // namespace graph
} // namespace shardscope
