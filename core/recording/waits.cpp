#include "recording/waits.h"

#include <algorithm>

namespace shardscope {
namespace {

using Edges = std::vector<std::vector<int>>;

/// Appends the nodes that `start` reaches and `seen` lacks, each after all that it reaches.
void visitFrom(int start, const Edges& edges, std::vector<bool>& seen, std::vector<int>& order) {
    std::vector<std::pair<int, std::size_t>> path = {{start, 0}};
    seen[start] = true;
    while (!path.empty()) {
        auto& [node, next] = path.back();
        if (next == edges[node].size()) {
            order.push_back(node);
            path.pop_back();
        } else if (const int target = edges[node][next++]; !seen[target]) {
            seen[target] = true;
            path.emplace_back(target, 0);
        }
    }
}

/// Kosaraju's algorithm. Components of one node are left out.
std::vector<std::vector<int>> stronglyConnected(const Edges& edges) {
    Edges reversed(edges.size());
    std::vector<bool> seen(edges.size());
    std::vector<int> order;
    for (int node = 0; node < std::ssize(edges); ++node) {
        for (const int target : edges[node])
            reversed[target].push_back(node);
        if (!seen[node])
            visitFrom(node, edges, seen, order);
    }
    seen.assign(edges.size(), false);
    std::vector<std::vector<int>> components;
    for (auto node = order.rbegin(); node != order.rend(); ++node) {
        std::vector<int> component;
        if (!seen[*node])
            visitFrom(*node, reversed, seen, component);
        if (component.size() > 1)
            components.push_back(std::move(component));
    }
    return components;
}

} // namespace

bool agree(const Attempt& a, const Attempt& b) {
    const bool sameData = (a.count < 0 || b.count < 0 || a.count == b.count) &&
                          (a.dtype == DType::Unknown || b.dtype == DType::Unknown || a.dtype == b.dtype);
    if (isPointToPoint(a.kind) && isPointToPoint(b.kind))
        return sameData;
    return sameData && a.kind == b.kind && a.reduce == b.reduce && a.root == b.root;
}

std::vector<ProcessId> dissenters(const Stall& stall) {
    struct Camp {
        Attempt fullest;
        std::vector<ProcessId> members;
    };
    std::vector<Camp> camps;
    for (const Attempt& attempt : stall.attempts) {
        auto camp = std::ranges::find_if(camps, [&](const Camp& other) { return agree(other.fullest, attempt); });
        if (camp == camps.end())
            camp = camps.insert(camp, {attempt});
        camp->fullest.count = std::max(camp->fullest.count, attempt.count);
        camp->fullest.dtype = std::max(camp->fullest.dtype, attempt.dtype);
        camp->members.push_back(attempt.process);
    }
    if (camps.size() < 2)
        return {};
    std::ranges::stable_sort(camps, std::greater<>(), [](const Camp& camp) { return camp.members.size(); });
    std::vector<ProcessId> minority;
    for (std::size_t i = camps[0].members.size() == camps[1].members.size() ? 0 : 1; i < camps.size(); ++i)
        minority.insert(minority.end(), camps[i].members.begin(), camps[i].members.end());
    std::ranges::sort(minority);
    return minority;
}

std::vector<ProcessId> absentees(const Recording& recording, const Stall& stall) {
    std::vector<ProcessId> members = recording.groups[recording.calls[stall.call].group];
    std::vector<ProcessId> came;
    for (const Attempt& attempt : stall.attempts)
        came.push_back(attempt.process);
    std::ranges::sort(members);
    std::ranges::sort(came);
    std::vector<ProcessId> absent;
    std::ranges::set_difference(members, came, std::back_inserter(absent));
    return absent;
}

std::optional<Span> finalWait(const Recording& recording, ProcessId process) {
    for (const LaneId lane : recording.processes[process].lanes)
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth)
            if (const std::size_t rows = recording.lanes[lane].tracks[depth].size(); rows > 0)
                if (const Span last = rowSpan(recording, lane, depth, rows - 1); last.open)
                    return last;
    return std::nullopt;
}

WaitGraph::WaitGraph(const Recording& recording) : stuckIn(recording.processes.size(), -1) {
    // Stalls are nodes too, after the processes, so that n waiters for m absentees cost n + m edges.
    const auto processes = static_cast<int>(recording.processes.size());
    Edges edges(processes);
    std::map<CallId, int> stallOfCall;
    for (const Stall& stall : recording.stalls) {
        stallOfCall[stall.call] = static_cast<int>(absent.size());
        edges.push_back(absent.emplace_back(absentees(recording, stall)));
    }
    for (ProcessId process = 0; process < processes; ++process) {
        const auto wait = finalWait(recording, process);
        if (recording.processes[process].end != ProcessEnd::Waiting || !wait || !wait->call ||
            !stallOfCall.contains(*wait->call))
            continue;
        stuckIn[process] = stallOfCall[*wait->call];
        edges[process].push_back(processes + stuckIn[process]);
    }
    cycles = stronglyConnected(edges);
    for (std::vector<ProcessId>& cycle : cycles) {
        std::erase_if(cycle, [&](int node) { return node >= processes; });
        std::ranges::sort(cycle);
    }
    std::ranges::sort(cycles);
}

void markCulprits(Recording& recording) {
    for (Process& process : recording.processes)
        process.culprit = process.culprit || process.end == ProcessEnd::Failed;
    if (recording.stalls.empty())
        return;
    const WaitGraph graph(recording);
    const auto mark = [&](ProcessId process) { recording.processes[process].culprit = true; };
    for (const std::vector<ProcessId>& cycle : graph.cycles)
        std::ranges::for_each(cycle, mark);
    for (std::size_t stall = 0; stall < recording.stalls.size(); ++stall) {
        std::ranges::for_each(dissenters(recording.stalls[stall]), mark);
        for (const ProcessId process : graph.absent[stall])
            if (graph.stuckIn[process] < 0 && recording.processes[process].end != ProcessEnd::Undecided)
                mark(process);
    }
}

} // namespace shardscope
