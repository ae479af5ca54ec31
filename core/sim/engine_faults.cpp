#include "base/random.h"
#include "sim/engine.h"
#include "sim/value_vault.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace shardscope {

Nanos Engine::stretch(Moment start, Nanos duration) {
    return m_faults.any() ? m_faults.stretch(m_current, start, duration) : duration;
}

/// `kNever` for a call that is lost, or one of whose members does not live to see it end.
Moment Engine::endUnderFaults(const Call& call) {
    using PathShape = ActiveFaults::Path::Shape;
    const ActiveFaults::Path path{m_recording.groups[call.group], call.kind == CommKind::Send ? PathShape::OneWay
                                                                  : call.kind == CommKind::AllToAll
                                                                      ? PathShape::AllPairs
                                                                      : PathShape::Ring};
    Moment firstDeath = kNever;
    for (const ProcessId member : path.members)
        firstDeath = std::min(firstDeath, m_faults.killedAt(member));
    if (firstDeath <= call.transferStart || m_faults.drops(path, call.transferStart, nameOf(call.kind)))
        return kNever;
    const Moment end = m_faults.carry(path, call.transferStart, call.end - call.transferStart);
    return firstDeath < end ? kNever : end;
}

/// `kNever` for a message that is lost. Those between two processes keep their order, as on a connection.
Moment Engine::arrivalUnderFaults(const Message& message, Moment sent, Nanos onWire, Nanos latency) {
    const std::uint64_t seed = m_faults.interventions().ordering.seed;
    if (!m_faults.any() && seed == 0)
        return sent + onWire + latency;
    const std::array ends = {m_current, m_recording.lanes[message.to].process};
    const ActiveFaults::Path path{ends};
    if (sent >= killedAt())
        return kNever;
    if (ends[0] == ends[1])
        return sent + onWire + latency;
    if (m_faults.drops(path, sent, m_recording.sites[message.site].name))
        return kNever;

    // Only a wire that a fault has held up is still busy when the sender's own link is free.
    Wire& wire = m_wires[{ends[0], ends[1]}];
    const Moment start = std::max(sent, wire.free);
    const Moment left = start == kNever ? kNever : m_faults.carry(path, start, onWire);
    wire.free = left;
    if (seed != 0) {
        // Most messages are a little late, and a few by up to a hundred times their own time.
        const double draw = RandomKey(seed).with("delay").uniform(m_recording.flows.size());
        latency += std::llround(100 * std::pow(draw, 6) * static_cast<double>(onWire + latency));
    }
    const Moment arrived = left == kNever ? kNever : m_faults.carry(path, left, latency);
    if (arrived == kNever)
        return kNever;
    return wire.lastArrival = std::max(wire.lastArrival, arrived);
}

void Engine::restartIfDue(Moment now) {
    while (const auto downtime = m_faults.takeRestart(m_current, std::min(now, killedAt()))) {
        if (!m_actors[m_current]->restart(*this, downtime->down, downtime->up))
            continue;
        m_faults.restarted(m_current, *downtime);
        m_upAt[m_current] = std::max(m_upAt[m_current], downtime->up);
    }
}

/// A dead process gets nothing, and one that is restarting gets its messages and timers once it is back.
bool Engine::holdsBack(const Delivery& delivery) {
    const Wakeup& wakeup = delivery.wakeup;
    if (std::holds_alternative<Start>(wakeup.cause))
        return false;
    if (wakeup.time > killedAt()) {
        if (std::holds_alternative<Message>(wakeup.cause))
            m_recording.end = std::max(m_recording.end, wakeup.time);
        return true;
    }
    if (std::holds_alternative<Completion>(wakeup.cause))
        return false;
    restartIfDue(wakeup.time);
    const auto up = m_upAt.find(m_current);
    if (up == m_upAt.end() || up->second <= wakeup.time)
        return false;
    m_timed.emplace(up->second, Delivery{m_current, {up->second, wakeup.cause}});
    return true;
}

/// By process. A server, which is never done, dies if the job outlasts the moment.
std::vector<bool> Engine::findTheDead() {
    std::vector<bool> dead(m_actors.size());
    if (!m_faults.any())
        return dead;
    Moment end = m_recording.end;
    for (m_current = 0; m_current < std::ssize(m_actors); ++m_current)
        end = std::max(end, std::min(m_recording.processes[m_current].endedAt, killedAt()));
    for (m_current = 0; m_current < std::ssize(m_actors); ++m_current) {
        const Yield state = m_states[m_current];
        if (state == Yield::Idle)
            restartIfDue(end);
        Moment& ended = m_recording.processes[m_current].endedAt;
        const Moment death = killedAt();
        dead[m_current] =
            death < ended || (state == Yield::Wait && death != kNever) || (state == Yield::Idle && death < end);
        if (dead[m_current])
            ended = death;
    }
    return dead;
}

void Engine::reportInterventions(const std::vector<bool>& dead) {
    for (ProcessId process = 0; process < std::ssize(dead); ++process)
        if (dead[process])
            m_faults.bury(process);
    const std::vector<Finding> found = m_faults.findings();
    m_findings.insert(m_findings.begin(), found.begin(), found.end());
    if (m_vault && !m_vault->trouble().empty())
        m_findings.push_back({.severity = Severity::Warning,
                              .code = "value_budget_exceeded",
                              .message = fmt::format("Values stay in memory past their budget, since a temporary file "
                                                     "could not be written: {}.",
                                                     m_vault->trouble()),
                              .fix = "Set TMPDIR to a folder with room."});
}

} // namespace shardscope
