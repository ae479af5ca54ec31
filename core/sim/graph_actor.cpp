#include "sim/graph_actor.h"

#include "base/units.h"

#include <algorithm>
#include <set>
#include <utility>

namespace shardscope {
namespace {

struct GraphJob {
    Cluster cluster;
    std::map<Rank, ExecutionGraph> graphs;
    std::map<std::string, Members> groups;
};

/// The host and the device each run one node at a time. Each group has a stream of its own, on which its collectives
/// go in the order of issue. A send does not hold up the nodes that follow it, as in ASTRA-sim.
class GraphActor final : public Actor {
public:
    GraphActor(std::shared_ptr<const GraphJob> job, Rank rank) : m_job(std::move(job)), m_rank(rank) {
        if (const auto own = m_job->graphs.find(rank); own != m_job->graphs.end())
            m_nodes = &own->second;
    }

    Yield resume(Context& context, const Wakeup& wakeup) override {
        if (const auto* timer = std::get_if<Timer>(&wakeup.cause))
            release(context, static_cast<std::uint32_t>(timer->token), wakeup.time);
        else if (const auto* completion = std::get_if<Completion>(&wakeup.cause))
            complete(context, *completion);
        else
            start(context);
        return m_running > 0 || m_calling > 0 ? Yield::Wait : Yield::Done;
    }

    void halt(Context& context, std::span<const Completion> stalled, Moment end) override {
        Process& process = context.recording().processes[m_rank];
        if (m_nodes == nullptr) {
            process.end = ProcessEnd::NoData;
            return;
        }
        for (const Completion& call : stalled)
            addCallRow(context, call, end);
        if (stalled.empty() && m_released < m_nodes->size()) {
            process.end = ProcessEnd::Failed;
            context.report(
                {.severity = Severity::Error,
                 .code = "dependency_cycle",
                 .message = fmt::format("On rank {}, {} can never run: their dependencies form a cycle.", m_rank,
                                        formatCount(static_cast<std::int64_t>(m_nodes->size() - m_released), "node")),
                 .place = {.rank = m_rank}});
        }
        process.steps = {{0, process.end == ProcessEnd::Waiting ? end : process.endedAt, 0}};
    }

    std::unique_ptr<Actor> clone() const override { return std::make_unique<GraphActor>(*this); }

private:
    struct Stream {
        LaneId lane = -1;
        Moment free = 0;
    };

    void start(Context& context) {
        Process& process = context.recording().processes[m_rank];
        process.name = fmt::format("rank {}", m_rank);
        process.rank = m_rank;
        process.host = m_job->cluster.hostOf(m_rank);
        if (m_nodes == nullptr)
            return;
        m_device.lane = context.addLane(LaneKind::Compute, "compute");
        m_followers.resize(m_nodes->size());
        m_unmet.resize(m_nodes->size());
        m_laneOfCall.resize(m_nodes->size());
        std::map<std::string, std::uint32_t> lastOfGroup;
        for (std::uint32_t index = 0; index < m_nodes->size(); ++index) {
            const ExecutionNode& node = (*m_nodes)[index];
            std::vector<std::uint32_t> needs = node.needs;
            if (node.kind == ExecutionNode::Kind::Call && !isPointToPoint(node.comm))
                if (const auto [last, first] = lastOfGroup.try_emplace(node.group, index); !first)
                    needs.push_back(std::exchange(last->second, index));
            m_unmet[index] = needs.size();
            for (const std::uint32_t need : needs)
                m_followers[need].push_back(index);
        }
        for (std::uint32_t index = 0; index < m_nodes->size(); ++index)
            if (m_unmet[index] == 0)
                issue(context, index, 0);
    }

    SiteId siteOf(Context& context, const ExecutionNode& node) {
        const bool isCall = node.kind == ExecutionNode::Kind::Call;
        std::vector<Site>& sites = context.recording().sites;
        const auto [site, added] = m_sites.try_emplace({node.name, node.kind}, sites.size());
        if (added && isCall)
            sites.push_back({std::string(nameOf(node.comm)), node.name, SpanKind::Communication});
        else if (added)
            sites.push_back(
                {node.name, "", node.kind == ExecutionNode::Kind::Host ? SpanKind::Annotation : SpanKind::Compute});
        return site->second;
    }

    void releaseAt(Context& context, std::uint32_t index, Moment time) {
        ++m_running;
        context.setTimer(time, index);
    }

    void release(Context& context, std::uint32_t index, Moment now) {
        --m_running;
        ++m_released;
        Moment& ended = context.recording().processes[m_rank].endedAt;
        ended = std::max(ended, now);
        for (const std::uint32_t follower : m_followers[index])
            if (--m_unmet[follower] == 0)
                issue(context, follower, now);
    }

    void run(Context& context, Stream& stream, std::uint32_t index, Moment now, Nanos duration) {
        const Moment start = std::max(now, stream.free);
        stream.free = start + context.stretch(start, std::max<Nanos>(duration, 1));
        const SiteId site = siteOf(context, (*m_nodes)[index]);
        context.recording().lanes[stream.lane].tracks[0].append(start, stream.free, site);
        releaseAt(context, index, stream.free);
    }

    void issue(Context& context, std::uint32_t index, Moment now) {
        const ExecutionNode& node = (*m_nodes)[index];
        if (node.kind == ExecutionNode::Kind::Call)
            return call(context, index, now);
        const bool onHost = node.kind == ExecutionNode::Kind::Host;
        if (onHost && m_host.lane < 0)
            m_host.lane = context.addLane(LaneKind::Host, "host");
        run(context, onHost ? m_host : m_device, index, now,
            node.duration ? *node.duration : m_job->cluster.computeTime(node.work));
    }

    void call(Context& context, std::uint32_t index, Moment now) {
        const ExecutionNode& node = (*m_nodes)[index];
        const bool paired = isPointToPoint(node.comm);
        const bool sends = node.comm == CommKind::Send;
        const Members members = paired ? nullptr : m_job->groups.at(node.group);
        if (paired ? node.peer == m_rank || !m_job->graphs.contains(node.peer) : members->size() < 2) {
            // The other members left no trace, so only a recorded time says what the call costs.
            if (m_alone.lane < 0)
                m_alone.lane = context.addLane(LaneKind::Communication, "calls without peers");
            const Nanos guess =
                m_job->cluster.transferTime(m_rank, m_rank == 0 ? 1 : 0, std::max<Bytes>(node.bytes, 0));
            return run(context, m_alone, index, now, node.duration.value_or(guess));
        }
        CallRequest request{.arrival = now, .wantsOutput = false, .ticket = index};
        request.group = paired ? context.channel(sends ? m_rank : node.peer, sends ? node.peer : m_rank)
                               : context.collectiveGroup(members);
        request.position =
            paired ? (sends ? 0 : 1) : static_cast<int>(std::ranges::find(*members, m_rank) - members->begin());
        request.attempt = {.process = m_rank,
                           .kind = node.comm,
                           .root = paired ? node.peer : -1,
                           .dtype = DType::UInt8,
                           .count = node.uneven ? -1 : node.bytes,
                           .site = siteOf(context, node)};
        const auto [lane, added] = m_lanes.try_emplace(request.group);
        if (added)
            lane->second = context.addLane(LaneKind::Communication,
                                           paired ? fmt::format("{} {}", sends ? "send to" : "recv from", node.peer)
                                           : node.group.empty() ? "collectives"
                                                                : "group " + node.group);
        m_laneOfCall[index] = lane->second;
        ++m_calling;
        if (sends)
            releaseAt(context, index, now + 1);
        context.join(std::move(request));
    }

    void addCallRow(Context& context, const Completion& call, Moment end) {
        const SiteId site = siteOf(context, (*m_nodes)[call.ticket]);
        context.recording().lanes[m_laneOfCall[call.ticket]].tracks[0].append(call.start, end, site, call.call);
    }

    void complete(Context& context, const Completion& call) {
        --m_calling;
        addCallRow(context, call, call.end);
        Moment& ended = context.recording().processes[m_rank].endedAt;
        ended = std::max(ended, call.end);
        if ((*m_nodes)[call.ticket].comm != CommKind::Send)
            releaseAt(context, call.ticket, call.end);
    }

    std::shared_ptr<const GraphJob> m_job;
    Rank m_rank;
    const ExecutionGraph* m_nodes = nullptr;
    std::vector<std::vector<std::uint32_t>> m_followers;
    std::vector<std::size_t> m_unmet;
    std::vector<LaneId> m_laneOfCall;
    Stream m_host;
    Stream m_device;
    Stream m_alone;
    std::map<GroupId, LaneId> m_lanes;
    std::map<std::pair<std::string, ExecutionNode::Kind>, SiteId> m_sites;
    std::size_t m_running = 0;
    std::size_t m_calling = 0;
    std::size_t m_released = 0;
};

/// The engine prices a call by one size, so where members differ, all take the largest.
void evenOutSizes(std::map<Rank, ExecutionGraph>& graphs) {
    std::map<std::pair<std::string, int>, std::vector<ExecutionNode*>> calls;
    for (auto& [rank, graph] : graphs) {
        std::map<std::string, int> counts;
        for (ExecutionNode& node : graph)
            if (node.kind == ExecutionNode::Kind::Call && !isPointToPoint(node.comm))
                calls[{node.group, counts[node.group]++}].push_back(&node);
    }
    for (const auto& [key, nodes] : calls) {
        const Bytes largest = std::ranges::max(nodes, {}, &ExecutionNode::bytes)->bytes;
        for (ExecutionNode* node : nodes)
            if (std::exchange(node->uneven, false))
                node->bytes = largest;
    }
}

} // namespace

void addGraphActors(Job& job, std::map<Rank, ExecutionGraph> graphs, std::map<std::string, std::vector<Rank>> groups) {
    const auto shared = std::make_shared<GraphJob>();
    shared->cluster = job.cluster;
    std::map<std::string, std::set<Rank>> members;
    for (const auto& [rank, graph] : graphs) {
        members[""].insert(rank);
        for (const ExecutionNode& node : graph)
            if (node.kind == ExecutionNode::Kind::Call)
                members[node.group].insert(rank);
    }
    for (auto& [name, ranks] : members) {
        for (const Rank rank : groups[name])
            if (graphs.contains(rank))
                ranks.insert(rank);
        shared->groups[name] = std::make_shared<const std::vector<Rank>>(ranks.begin(), ranks.end());
    }
    // The engine knows a group by its members, so two names for the same members share one order of calls.
    std::map<std::vector<Rank>, std::string> firstNames;
    for (auto& [rank, graph] : graphs)
        for (ExecutionNode& node : graph)
            if (node.kind == ExecutionNode::Kind::Call)
                node.group = firstNames.try_emplace(*shared->groups[node.group], node.group).first->second;
    evenOutSizes(graphs);
    const Rank ranks = graphs.empty() ? 0 : graphs.rbegin()->first + 1;
    shared->graphs = std::move(graphs);
    for (Rank rank = 0; rank < ranks; ++rank)
        job.actors.push_back(std::make_shared<const GraphActor>(shared, rank));
}

} // namespace shardscope
