#include "sim/engine.h"

#include "recording/waits.h"
#include "sim/collectives.h"
#include "sim/value_vault.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

/// Each request is compared with the one that says most, since one that says little agrees with anything.
bool allAgree(std::span<const CallRequest> requests) {
    Attempt fullest = requests.front().attempt;
    for (const CallRequest& request : requests) {
        if (!agree(fullest, request.attempt))
            return false;
        fullest.count = std::max(fullest.count, request.attempt.count);
        fullest.dtype = std::max(fullest.dtype, request.attempt.dtype);
    }
    return true;
}

ProcessEnd endOf(Yield state) {
    switch (state) {
    case Yield::Wait:
        return ProcessEnd::Waiting;
    case Yield::Undecided:
        return ProcessEnd::Undecided;
    case Yield::Failed:
        return ProcessEnd::Failed;
    case Yield::Idle:
    case Yield::Done:
        break;
    }
    return ProcessEnd::Finished;
}

} // namespace

Engine::Engine(const Cluster& cluster, Recording& recording, Progress& progress)
    : m_cluster(cluster), m_recording(recording), m_progress(progress), m_faults(nullptr, recording) {}

Engine::Engine(const Job& job, Recording& recording, Progress& progress)
    : m_cluster(job.cluster), m_recording(recording), m_progress(progress), m_faults(job.interventions, recording),
      m_vault(job.valueBudget > 0 ? std::make_shared<ValueVault>(job.valueBudget) : nullptr) {}

void Engine::add(std::unique_ptr<Actor> actor) {
    m_timed.emplace(0, Delivery{static_cast<ProcessId>(m_actors.size()), {}});
    m_actors.push_back(std::move(actor));
    m_states.push_back(Yield::Wait);
    m_linkFree.push_back(0);
    m_inboxes.emplace_back();
    m_recording.processes.emplace_back();
}

bool Engine::run() {
    std::vector<Completion> batch;
    while (!stopRequested()) {
        if (!m_ready.empty()) {
            // The members of the latest call go on first, while their lanes are still in the processor's cache. A
            // process's own completions keep their order, which its rows rely on.
            const ProcessId process = m_ready.back();
            batch.swap(m_inboxes[process]);
            m_ready.pop_back();
            for (Completion& completion : batch)
                wake({process, {completion.end, std::move(completion)}});
            batch.clear();
        } else if (!m_contenders.empty()) {
            const GroupId group = std::get<2>(m_contenders.top());
            m_contenders.pop();
            complete(group);
        } else if (!m_timed.empty()) {
            wake(m_timed.extract(m_timed.begin()).mapped());
        } else {
            close();
            return true;
        }
    }
    return false;
}

void Engine::wake(const Delivery& delivery) {
    m_current = delivery.process;
    if (m_faults.any() && holdsBack(delivery))
        return;
    m_recording.end = std::max(m_recording.end, delivery.wakeup.time);
    m_states[m_current] = m_actors[m_current]->resume(*this, delivery.wakeup);
}

GroupId Engine::addGroup(std::vector<Rank> members, bool isChannel) {
    m_groups.push_back({.isChannel = isChannel, .joinedBy = std::vector<std::uint32_t>(members.size())});
    m_links.addGroup(m_cluster, members, isChannel);
    m_recording.groups.push_back(std::move(members));
    return static_cast<GroupId>(m_groups.size() - 1);
}

GroupId Engine::collectiveGroup(const Members& members) {
    if (const auto found = m_groupsByList.find(members); found != m_groupsByList.end())
        return found->second;
    const auto [entry, added] = m_groupsByMembers.try_emplace(*members);
    if (added)
        entry->second = addGroup(*members, false);
    return m_groupsByList[members] = entry->second;
}

GroupId Engine::channel(Rank sender, Rank receiver) {
    const auto [entry, added] = m_channels.try_emplace(std::pair(sender, receiver));
    if (added)
        entry->second = addGroup({sender, receiver}, true);
    return entry->second;
}

void Engine::join(CallRequest request) {
    const GroupId group = request.group;
    GroupState& state = m_groups[group];
    const std::size_t members = state.joinedBy.size();
    const std::size_t index = state.joinedBy[request.position]++ - state.completed;
    if (index == state.open.size())
        state.open.push_back({std::vector<CallRequest>(members)});
    Gathering& gathering = state.open[index];
    gathering.requests[request.position] = std::move(request);
    if (++gathering.joined == members && index == 0)
        begin(group);
}

/// The group's first open call has all its members.
void Engine::begin(GroupId group) {
    const GroupState& state = m_groups[group];
    const Gathering& gathering = state.open.front();
    if (!allAgree(gathering.requests))
        return;
    if (!m_links.isShared(group))
        return complete(group);
    const Moment last = std::ranges::max_element(gathering.requests, {}, &CallRequest::arrival)->arrival;
    m_contenders.emplace(std::max(last, state.lastEnd), describeCall(group, gathering).bytes, group);
}

Call Engine::describeCall(GroupId group, const Gathering& gathering) const {
    Call call{.group = group, .sequence = m_groups[group].completed};
    for (auto request = gathering.requests.rbegin(); request != gathering.requests.rend(); ++request) {
        const Attempt& attempt = request->attempt;
        if (attempt.process < 0)
            continue;
        call.kind = attempt.kind;
        call.root = attempt.root;
        if (attempt.count >= 0 && (attempt.count == 0 || attempt.dtype != DType::Unknown))
            call.bytes = attempt.count * sizeOf(attempt.dtype);
    }
    if (m_groups[group].isChannel) {
        call.kind = CommKind::Send;
        call.root = m_recording.groups[group].front();
    }
    return call;
}

void Engine::complete(GroupId group) {
    GroupState& state = m_groups[group];
    const Gathering& gathering = state.open.front();
    const std::vector<ProcessId>& members = m_recording.groups[group];

    Call call = describeCall(group, gathering);
    const CallRequest& last = *std::ranges::max_element(gathering.requests, {}, &CallRequest::arrival);
    call.lastArrival = last.attempt.process;
    call.transferStart = std::max(last.arrival, state.lastEnd);
    if (call.kind != state.costedKind || call.bytes != state.costedBytes) {
        state.costedKind = call.kind;
        state.costedBytes = call.bytes;
        state.cost = priceCall(m_cluster, call.kind, members, call.bytes);
    }
    call.end = call.transferStart + state.cost.time + m_links.book(group, state.cost, call.transferStart);
    if (m_faults.any())
        call.end = endUnderFaults(call);
    if (call.end == kNever)
        return;

    const auto id = static_cast<CallId>(m_recording.calls.size());
    m_recording.calls.push_back(call);
    std::vector<std::shared_ptr<const Tensor>> outputs;
    if (std::ranges::any_of(gathering.requests, &CallRequest::wantsOutput))
        outputs = collectiveOutputs(gathering.requests);
    for (const CallRequest& request : gathering.requests) {
        const ProcessId process = request.attempt.process;
        if (m_inboxes[process].empty())
            m_ready.push_back(process);
        m_inboxes[process].push_back({request.ticket, id, std::max(request.arrival, state.lastEnd), call.end,
                                      outputs.empty() ? nullptr : outputs[request.position]});
    }
    state.open.erase(state.open.begin());
    ++state.completed;
    state.lastEnd = call.end;
    if (!state.open.empty() && state.open.front().joined == members.size())
        begin(group);
}

void Engine::post(Message message, const Link& link, Moment time) {
    const double seconds = link.bandwidth > 0 ? static_cast<double>(message.bytes) / link.bandwidth : 0;
    const Moment sent = std::max(time, m_linkFree[m_current]);
    m_linkFree[m_current] = sent + std::llround(seconds * 1e9);
    const Moment arrived =
        arrivalUnderFaults(message, sent, m_linkFree[m_current] - sent, std::max<Nanos>(link.latency, 1));
    if (arrived == kNever)
        return;
    m_recording.flows.push_back({message.from, message.to, sent, arrived, message.bytes, message.site});
    const ProcessId receiver = m_recording.lanes[message.to].process;
    m_timed.emplace(arrived, Delivery{receiver, {arrived, std::move(message)}});
}

void Engine::setTimer(Moment time, std::uint64_t token) {
    m_timed.emplace(time, Delivery{m_current, {time, Timer{token}}});
}

LaneId Engine::addLane(LaneKind kind, std::string name) {
    const auto lane = static_cast<LaneId>(m_recording.lanes.size());
    m_recording.lanes.push_back({m_current, kind, std::move(name)});
    m_recording.processes[m_current].lanes.push_back(lane);
    return lane;
}

void Engine::close() {
    const std::vector<bool> dead = findTheDead();
    std::vector<std::vector<Completion>> stalled(m_actors.size());
    for (GroupId group = 0; group < m_groups.size(); ++group) {
        if (m_groups[group].open.empty())
            continue;
        const Gathering& gathering = m_groups[group].open.front();
        Stall stall{static_cast<CallId>(m_recording.calls.size())};
        for (const CallRequest& request : gathering.requests) {
            if (request.attempt.process < 0 || dead[request.attempt.process])
                continue;
            stall.attempts.push_back(request.attempt);
            stalled[request.attempt.process].push_back(
                {request.ticket, stall.call, std::max(request.arrival, m_groups[group].lastEnd), kNever});
        }
        if (stall.attempts.empty())
            continue;
        m_recording.calls.push_back(describeCall(group, gathering));
        m_recording.stalls.push_back(std::move(stall));
    }

    for (const Process& process : m_recording.processes)
        m_recording.end = std::max(m_recording.end, process.endedAt);
    // Waits that never end need room to be seen.
    if (std::ranges::count(m_states, Yield::Wait) > 0 || !m_recording.stalls.empty())
        m_recording.end += std::max<Nanos>(m_recording.end / 4, 10'000);
    for (m_current = 0; m_current < std::ssize(m_actors); ++m_current) {
        m_recording.processes[m_current].end = endOf(m_states[m_current]);
        m_actors[m_current]->halt(*this, stalled[m_current], m_recording.end);
    }
    std::ranges::stable_sort(m_recording.flows, {}, &Flow::sent);
    reportInterventions(dead);
}

} // namespace shardscope
