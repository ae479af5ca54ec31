#include "analysis/trace_graph.h"

#include "analysis/trace_breakdown.h"
#include "analysis/trace_path.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace shardscope {
namespace {

constexpr std::size_t kMostNodes = 1 << 20;
using Window = std::pair<Moment, Moment>;
using Chain = std::vector<std::uint32_t>;

enum class PassWork : std::uint8_t { Compute, Send, Recv };
/// The pass that a span is named for (1 forward, 2 backward, 0 neither), and what it does there.
using Strand = std::pair<int, PassWork>;

class GraphBuilder {
public:
    GraphBuilder(const Recording& recording, std::size_t mostNodes) : m_recording(recording), m_mostNodes(mostNodes) {}

    /// The windows are by process.
    WorkGraph build(std::span<const Window> windows) {
        for (ProcessId process = 0; process < std::ssize(windows); ++process)
            if (!addNodes(process, windows[process]))
                return {.tooLong = true};
        if (m_nodes.empty())
            return {};
        m_graph.start = kNever;
        for (const WorkNode& node : m_nodes) {
            m_graph.start = std::min(m_graph.start, node.span.start);
            m_graph.end = std::max(m_graph.end, node.span.end);
        }
        addMeetings();
        addMessages();
        addPassChains();
        for (std::uint32_t id = 0; id < m_nodes.size(); ++id)
            addFollowed(id);
        for (const Meeting& meeting : m_graph.meetings)
            exposeHiddenWait(meeting);
        m_graph.order.resize(m_nodes.size());
        std::iota(m_graph.order.begin(), m_graph.order.end(), 0);
        std::ranges::stable_sort(m_graph.order, {}, [this](std::uint32_t id) { return m_nodes[id].begins; });
        return std::move(m_graph);
    }

private:
    bool isInferredMeeting(const Site& site) const {
        return m_recording.calls.empty() && site.kind == SpanKind::Annotation && site.label == "Backward";
    }

    /// On a device every span is a node. On a host only the outermost ops are, as the others lie inside them.
    bool addNodes(ProcessId process, Window window) {
        const bool onDevice = hasDevice(m_recording, process);
        std::vector<Chain>& chains = m_chains.emplace_back();
        for (const LaneId lane : m_recording.processes[process].lanes) {
            if (onDevice && m_recording.lanes[lane].kind == LaneKind::Host)
                continue;
            std::vector<Span> spans;
            for (int depth = 0; depth < std::ssize(m_recording.lanes[lane].tracks); ++depth) {
                const Track& track = m_recording.lanes[lane].tracks[depth];
                std::size_t row = std::ranges::lower_bound(track.starts, window.first) - track.starts.begin();
                for (; row < track.size() && track.starts[row] < window.second; ++row) {
                    const Site& site = m_recording.sites[track.sites[row]];
                    if ((site.kind != SpanKind::Annotation && site.kind != SpanKind::Wait) || isInferredMeeting(site))
                        spans.push_back(rowSpan(m_recording, lane, depth, row));
                    if (m_nodes.size() + spans.size() > m_mostNodes)
                        return false;
                }
            }
            std::ranges::stable_sort(spans, {}, &Span::start);
            const std::size_t first = chains.size();
            for (const Span& span : spans) {
                const std::size_t chain = first + (onDevice ? span.depth : 0);
                chains.resize(std::max(chains.size(), chain + 1));
                if (!chains[chain].empty() && span.start < m_nodes[chains[chain].back()].span.end)
                    continue;
                chains[chain].push_back(static_cast<std::uint32_t>(m_nodes.size()));
                m_nodes.push_back({.span = span, .process = process, .begins = span.start});
            }
        }
        return true;
    }

    void addMeetings() {
        std::map<std::pair<bool, std::size_t>, Meeting> meetings;
        std::vector<std::size_t> passes(m_chains.size());
        for (std::uint32_t id = 0; id < m_nodes.size(); ++id) {
            const WorkNode& node = m_nodes[id];
            if (node.span.call)
                meetings[{false, *node.span.call}].members.push_back(id);
            else if (isInferredMeeting(m_recording.sites[node.span.site]))
                meetings[{true, passes[node.process]++}].members.push_back(id);
        }
        for (auto& [key, meeting] : meetings) {
            std::ranges::stable_sort(meeting.members, {}, [this](std::uint32_t id) { return m_nodes[id].span.start; });
            const Moment met = m_nodes[meeting.members.back()].span.start;
            meeting.inferred = key.first;
            meeting.pointToPoint = !key.first && isPointToPoint(m_recording.calls[key.second].kind);
            const auto leftEarly = [&](std::uint32_t id) { return m_nodes[id].span.end < met; };
            if (meeting.members.size() < 2 || (meeting.inferred && std::ranges::any_of(meeting.members, leftEarly)))
                continue;
            for (const std::uint32_t id : meeting.members) {
                m_nodes[id].meeting = static_cast<std::int32_t>(m_graph.meetings.size());
                m_nodes[id].begins = met;
            }
            m_graph.meetings.push_back(std::move(meeting));
        }
    }

    /// The number of the chain's nodes that end by `moment`.
    std::size_t endedBy(const Chain& chain, Moment moment) const {
        return std::ranges::upper_bound(chain, moment, {}, [this](std::uint32_t id) { return m_nodes[id].span.end; }) -
               chain.begin();
    }

    /// A message ties the last node that ended before it left to the first that starts after it came.
    void addMessages() {
        const auto& flows = m_recording.flows;
        for (auto flow = std::ranges::lower_bound(flows, m_graph.start, {}, &Flow::sent);
             flow != flows.end() && flow->sent <= m_graph.end; ++flow) {
            const ProcessId from = m_recording.lanes[flow->from].process;
            const ProcessId to = m_recording.lanes[flow->to].process;
            if (from == to || m_chains[from].empty() || m_chains[to].empty())
                continue;
            const Chain& sender = m_chains[from].front();
            const Chain& receiver = m_chains[to].front();
            const std::size_t before = endedBy(sender, flow->sent);
            const auto after = std::ranges::lower_bound(receiver, flow->arrived, {},
                                                        [this](std::uint32_t id) { return m_nodes[id].span.start; });
            if (before > 0 && after != receiver.end())
                m_messages.emplace(*after, sender[before - 1]);
        }
    }

    /// Megatron's timers name each transfer for its pass, as in "forward-send". Such a transfer is tied only to the
    /// compute of that pass and to the transfers of its own name, whatever else happened to end before it.
    void addPassChains() {
        m_strands.resize(m_nodes.size());
        for (std::uint32_t id = 0; id < m_nodes.size(); ++id) {
            const WorkNode& node = m_nodes[id];
            const std::string& name = m_recording.sites[node.span.site].name;
            const int pass = name.starts_with("forward-") ? 1 : name.starts_with("backward-") ? 2 : 0;
            if (pass == 0)
                continue;
            m_strands[id] = {pass, !node.span.call                                           ? PassWork::Compute
                                   : m_recording.calls[*node.span.call].root == node.process ? PassWork::Send
                                                                                             : PassWork::Recv};
            m_passChains[{node.process, m_strands[id]}].push_back(id);
        }
        for (auto& [key, chain] : m_passChains)
            std::ranges::stable_sort(chain, {}, [this](std::uint32_t id) { return m_nodes[id].span.end; });
    }

    void addFollowed(std::uint32_t id) {
        // Streams are timed apart, so an effect can seem to start just before its cause ends.
        const Nanos slack = m_recording.measured ? 50'000 : 0;
        WorkNode& node = m_nodes[id];
        const auto precedes = [&](std::uint32_t other) {
            const WorkNode& earlier = m_nodes[other];
            return std::pair(earlier.begins, other) < std::pair(node.span.start, id) &&
                   (node.meeting < 0 || earlier.meeting != node.meeting) &&
                   earlier.span.end - std::min(slack, earlier.length() / 4) <= node.span.start;
        };
        m_candidates.clear();
        Moment ownLaneFree = 0;
        const auto follow = [&](const Chain& chain, bool takesTransfers) {
            std::size_t count = endedBy(chain, node.span.start + slack);
            while (count > 0 && !precedes(chain[count - 1]))
                --count;
            if (count > 0 && (takesTransfers || m_strands[chain[count - 1]].second == PassWork::Compute))
                m_candidates.push_back(chain[count - 1]);
            if (count > 0 && m_nodes[chain[count - 1]].span.lane == node.span.lane)
                ownLaneFree = std::max(ownLaneFree, m_nodes[chain[count - 1]].span.end);
        };
        const auto [pass, job] = m_strands[id];
        if (job == PassWork::Compute)
            for (const Chain& chain : m_chains[node.process])
                follow(chain, false);
        if (pass != 0) {
            follow(m_passChains[{node.process, {pass, PassWork::Compute}}], true);
            follow(m_passChains[{node.process, {pass, job == PassWork::Send ? PassWork::Send : PassWork::Recv}}], true);
        }
        for (auto [message, end] = m_messages.equal_range(id); message != end; ++message)
            if (precedes(message->second))
                m_candidates.push_back(message->second);

        node.firstFollowed = static_cast<std::uint32_t>(m_graph.follows.size());
        Moment ready = m_graph.start;
        for (const std::uint32_t other : m_candidates) {
            const WorkNode& earlier = m_nodes[other];
            // A collective that ended behind this stream's own work did not hold it up.
            const bool isCollective = earlier.meeting >= 0 && !m_graph.meetings[earlier.meeting].pointToPoint;
            if (isCollective && earlier.span.lane != node.span.lane && earlier.span.end < ownLaneFree)
                continue;
            m_graph.follows.push_back(other);
            ready = std::max(ready, earlier.span.end);
        }
        node.endFollowed = static_cast<std::uint32_t>(m_graph.follows.size());
        node.delay = node.span.start - ready;
    }

    /// Some profilers start a transfer's span only when all members are there. Members that were ready far apart and
    /// yet start together were waiting for each other, and that is no delay of their own.
    void exposeHiddenWait(const Meeting& meeting) {
        Moment firstReady = kNever;
        Moment lastReady = 0;
        for (const std::uint32_t id : meeting.members) {
            firstReady = std::min(firstReady, m_nodes[id].span.start - m_nodes[id].delay);
            lastReady = std::max(lastReady, m_nodes[id].span.start - m_nodes[id].delay);
        }
        const WorkNode& first = m_nodes[meeting.members.front()];
        if (first.begins - first.span.start < (lastReady - firstReady) / 10)
            for (const std::uint32_t id : meeting.members)
                m_nodes[id].delay = first.begins - lastReady;
    }

    const Recording& m_recording;
    std::size_t m_mostNodes;
    WorkGraph m_graph;
    std::vector<WorkNode>& m_nodes = m_graph.nodes;
    /// By process: nodes that run one after another.
    std::vector<std::vector<Chain>> m_chains;
    std::multimap<std::uint32_t, std::uint32_t> m_messages;
    std::vector<std::uint32_t> m_candidates;
    /// By node.
    std::vector<Strand> m_strands;
    std::map<std::pair<ProcessId, Strand>, Chain> m_passChains;
};

} // namespace

WorkGraph workGraph(const Recording& recording, Moment from, Moment to) {
    return GraphBuilder(recording, kMostNodes).build(std::vector(recording.processes.size(), Window(from, to)));
}

std::vector<WorkGraph> stepGraphs(const Recording& recording) {
    std::vector<WorkGraph> graphs;
    const std::vector<Phase> steps = jobSteps(recording);
    if (steps.empty())
        if (WorkGraph all = workGraph(recording, 0, kNever); !all.nodes.empty() || all.tooLong)
            graphs.push_back(std::move(all));
    std::size_t nodes = 0;
    for (const Phase& step : steps) {
        // A device runs behind its host, so a step's work goes on until the next step starts.
        std::vector<Window> windows;
        for (const Process& process : recording.processes) {
            const auto own = std::ranges::find(process.steps, step.step, &Phase::step);
            windows.push_back(own == process.steps.end()
                                  ? Window()
                                  : Window(own->start, own + 1 == process.steps.end() ? kNever : own[1].start));
        }
        WorkGraph graph = GraphBuilder(recording, kMostNodes - nodes).build(windows);
        graph.step = step.step;
        nodes += graph.nodes.size();
        if (!graph.nodes.empty() || graph.tooLong)
            graphs.push_back(std::move(graph));
        if (!graphs.empty() && graphs.back().tooLong)
            break;
    }
    return graphs;
}

std::vector<PathLeg> criticalPath(const WorkGraph& graph) {
    std::vector<PathLeg> legs;
    const auto endOf = [](const WorkNode& node) { return node.span.end; };
    const WorkNode* node = graph.nodes.empty() ? nullptr : &*std::ranges::max_element(graph.nodes, {}, endOf);
    while (node != nullptr) {
        if (node->meeting >= 0)
            node = &graph.nodes[graph.meetings[node->meeting].members.back()];
        const Moment to = legs.empty() ? node->span.end : std::min(node->span.end, legs.back().from);
        legs.push_back({node->span, std::min(node->begins, to), to, std::max<Nanos>(node->delay, 0)});
        const auto followed = graph.followed(*node);
        const auto last =
            std::ranges::max_element(followed, {}, [&](std::uint32_t id) { return endOf(graph.nodes[id]); });
        node = last == followed.end() ? nullptr : &graph.nodes[*last];
    }
    std::ranges::reverse(legs);
    return legs;
}

std::vector<PathLeg> criticalPath(const Recording& recording, Moment from, Moment to) {
    return criticalPath(workGraph(recording, from, to));
}

} // namespace shardscope
