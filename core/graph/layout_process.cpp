#include "graph/layout_process.h"

#include <graphviz/gvc.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// A request is 32-bit integers: the counts of boxes and edges, each width, and each edge's ends and weight. The
// answer is a double for each box.

namespace shardscope {
namespace {

constexpr const char* kChildFlag = "--serve-graph-layout";
constexpr double kPointsPerInch = 72;
constexpr std::size_t kMostAnswersKept = 4096;

template <typename T>
bool sendAll(int socket, const std::vector<T>& items) {
    const auto* bytes = reinterpret_cast<const char*>(items.data());
    for (std::size_t left = items.size() * sizeof(T); left > 0;) {
        const ssize_t sent = send(socket, bytes, left, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        bytes += std::max<ssize_t>(sent, 0);
        left -= static_cast<std::size_t>(std::max<ssize_t>(sent, 0));
    }
    return true;
}

template <typename T>
bool receiveAll(int socket, std::vector<T>& items, const std::stop_token& stop) {
    constexpr int kMillisecondsBetweenChecks = 10;
    auto* bytes = reinterpret_cast<char*>(items.data());
    for (std::size_t left = items.size() * sizeof(T); left > 0;) {
        pollfd waiting{socket, POLLIN, 0};
        if (stop.stop_requested())
            return false;
        if (poll(&waiting, 1, stop.stop_possible() ? kMillisecondsBetweenChecks : -1) <= 0)
            continue;
        const ssize_t received = read(socket, bytes, left);
        if (received <= 0)
            return false;
        bytes += received;
        left -= static_cast<std::size_t>(received);
    }
    return true;
}

void setDefault(Agraph_t* graph, int kind, std::string name, const std::string& value) {
    agattr(graph, kind, name.data(), const_cast<char*>(value.c_str()));
}

void set(void* object, std::string name, std::string value) {
    agset(object, name.data(), value.data());
}

std::optional<std::vector<double>> runDot(GVC_t* context, int boxes, const std::vector<std::int32_t>& body) {
    Agraph_t* graph = agopen(nullptr, Agdirected, nullptr);
    setDefault(graph, AGRAPH, "splines", "none");
    setDefault(graph, AGRAPH, "nodesep", "0.2");
    setDefault(graph, AGRAPH, "nslimit", "20");
    setDefault(graph, AGNODE, "shape", "box");
    setDefault(graph, AGNODE, "fixedsize", "true");
    setDefault(graph, AGNODE, "label", "");
    setDefault(graph, AGNODE, "width", "1");
    setDefault(graph, AGEDGE, "weight", "1");
    std::vector<Agnode_t*> nodes;
    for (int box = 0; box < boxes; ++box) {
        nodes.push_back(agnode(graph, std::to_string(box).data(), 1));
        set(nodes.back(), "width", fmt::format("{}", body[box] / kPointsPerInch));
    }
    for (std::size_t i = boxes; i + 2 < body.size(); i += 3)
        set(agedge(graph, nodes[body[i]], nodes[body[i + 1]], nullptr, 1), "weight", std::to_string(body[i + 2]));
    if (gvLayout(context, graph, "dot") != 0)
        return std::nullopt;
    std::vector<double> middles;
    for (Agnode_t* node : nodes)
        middles.push_back(ND_coord(node).x);
    gvFreeLayout(context, graph);
    agclose(graph);
    return middles;
}

} // namespace

std::optional<int> serveLayoutIfAsked(int argc, char** argv) {
    if (argc != 2 || std::strcmp(argv[1], kChildFlag) != 0)
        return std::nullopt;
    static GVC_t* const context = gvContext(); // lives until the child exits
    for (std::vector<std::int32_t> counts(2); receiveAll(STDIN_FILENO, counts, {});) {
        std::vector<std::int32_t> body(counts[0] + 3 * counts[1]);
        if (!receiveAll(STDIN_FILENO, body, {}))
            return 1;
        const auto middles = runDot(context, counts[0], body);
        if (!middles || !sendAll(STDIN_FILENO, *middles))
            return 1;
    }
    return 0;
}

namespace graph {

Result<void> LayoutProcess::start() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
        return fail("cannot start Graphviz: {}", std::strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    std::string name = "shardscope";
    std::string flag = kChildFlag;
    const std::array<char*, 3> arguments = {name.data(), flag.data(), nullptr};
    pid_t child = -1;
    // The relocatable archive starts us through its own loader, which is then what /proc/self/exe names.
    const char* launcher = std::getenv("SHARDSCOPE_LAUNCHER");
    const char* self = launcher != nullptr ? launcher : "/proc/self/exe";
    const int error = posix_spawn(&child, self, &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (error != 0) {
        close(ends[0]);
        return fail("cannot start Graphviz: {}", std::strerror(error));
    }
    m_child = child;
    m_socket = ends[0];
    return {};
}

void LayoutProcess::end() {
    if (m_child < 0)
        return;
    kill(m_child, SIGKILL);
    waitpid(m_child, nullptr, 0);
    close(m_socket);
    m_child = -1;
}

Result<std::vector<double>> LayoutProcess::solve(const LayerProblem& problem, const std::stop_token& stop) {
    std::vector<std::int32_t> request = {static_cast<int>(problem.widths.size()),
                                         static_cast<int>(problem.edges.size())};
    request.insert(request.end(), problem.widths.begin(), problem.widths.end());
    for (const LayerProblem::Edge& edge : problem.edges)
        request.insert(request.end(), {edge.from, edge.to, edge.weight});

    const std::scoped_lock lock(m_mutex);
    if (const auto known = m_answers.find(request); known != m_answers.end())
        return known->second;
    if (stop.stop_requested())
        return cancelled();
    if (m_child < 0)
        SS_TRY(start());
    std::vector<double> middles(problem.widths.size());
    if (!sendAll(m_socket, request) || !receiveAll(m_socket, middles, stop)) {
        end();
        return stop.stop_requested() ? cancelled() : fail("Graphviz could not lay out the graph");
    }
    if (m_answers.size() >= kMostAnswersKept)
        m_answers.clear();
    m_answers.emplace(std::move(request), middles);
    return middles;
}

} // namespace graph
} // namespace shardscope
