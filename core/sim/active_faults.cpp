#include "sim/active_faults.h"

#include "base/text.h"

#include <algorithm>
#include <cctype>
#include <cmath>

namespace shardscope {
namespace {

using FaultKind = Intervention::Kind;

/// Slowed work ends within about a year, so that sums of times cannot overflow.
constexpr double kLongestStretch = 3e16;

void cutTrack(Track& track, Moment end) {
    const auto kept = static_cast<std::size_t>(std::ranges::lower_bound(track.starts, end) - track.starts.begin());
    track.starts.resize(kept);
    track.ends.resize(kept);
    track.sites.resize(kept);
    track.details.resize(kept);
    if (kept > 0)
        track.ends.back() = std::min(track.ends.back(), end);
}

} // namespace

bool isNamed(const Process& process, std::string_view who) {
    const auto numbered = [&](std::string_view word, int number) {
        return number >= 0 && who.starts_with(word) && parseInteger(who.substr(word.size())) == number;
    };
    const auto lower = [](unsigned char letter) { return std::tolower(letter); };
    return std::ranges::equal(who, process.name, {}, lower, lower) || numbered("rank ", process.rank) ||
           numbered("host ", process.host);
}

ActiveFaults::ActiveFaults(std::shared_ptr<const Interventions> interventions, Recording& recording)
    : m_interventions(interventions ? std::move(interventions) : std::make_shared<const Interventions>()),
      m_recording(&recording), m_effects(m_interventions->faults.size()) {}

bool ActiveFaults::hits(std::size_t fault, FaultKind kind, ProcessId process) const {
    const Intervention& given = m_interventions->faults[fault];
    return given.kind == kind && isNamed(m_recording->processes[process], given.who);
}

void ActiveFaults::beginStep(ProcessId process, int step, Moment now) {
    if (any())
        m_stepStarts[process].try_emplace(step, now);
}

/// `kNever` until the step that it waits for has begun.
Moment ActiveFaults::startOf(std::size_t fault, ProcessId process) const {
    const Intervention& given = m_interventions->faults[fault];
    if (!given.step)
        return given.at;
    const Process& own = m_recording->processes[process];
    const ProcessId pacer = own.rank >= 0 || !own.steps.empty() || m_stepStarts.contains(process) ? process : 0;
    if (const auto told = m_stepStarts.find(pacer); told != m_stepStarts.end()) {
        const auto start = told->second.lower_bound(*given.step);
        return start == told->second.end() ? kNever : start->second;
    }
    const std::vector<Phase>& steps = m_recording->processes[pacer].steps;
    const auto phase = std::ranges::lower_bound(steps, *given.step, {}, &Phase::step);
    return phase == steps.end() ? kNever : phase->start;
}

ActiveFaults::Window ActiveFaults::windowOf(std::size_t fault, ProcessId process, ProcessId peer) const {
    const Intervention& given = m_interventions->faults[fault];
    const Moment from = startOf(fault, process);
    return {fault,
            from,
            given.length && from != kNever ? from + *given.length : kNever,
            given.kind == FaultKind::CutLink ? HUGE_VAL : given.factor,
            process,
            peer};
}

void ActiveFaults::note(std::size_t fault, ProcessId process, Moment time, ProcessId peer) {
    Effect& effect = m_effects[fault];
    ++effect.count;
    if (time < effect.first) {
        effect.first = time;
        effect.process = process;
        effect.peer = peer;
    }
}

/// Work goes on at 1/factor of its pace inside a window. 10 µs of it from 0, under a factor of 3 from 4 µs on, ends at
/// 4 + 3 * 6 = 22 µs.
Moment ActiveFaults::advance(Moment start, Nanos duration, std::span<const Window> windows) {
    Moment now = start;
    for (auto left = static_cast<double>(duration); left > 0 && now != kNever;) {
        double factor = 1;
        Moment change = kNever;
        for (const Window& window : windows) {
            if (now < window.from) {
                change = std::min(change, window.from);
            } else if (now < window.to) {
                factor *= window.factor;
                change = std::min(change, window.to);
            }
        }
        const double needed = std::min(left * factor, kLongestStretch);
        if (std::isfinite(factor) && needed <= static_cast<double>(change - now)) {
            now += std::max<Nanos>(1, std::llround(needed));
            break;
        }
        left -= static_cast<double>(change - now) / factor;
        now = change;
    }
    for (const Window& window : windows) {
        if (window.from >= now || window.to <= start || duration == 0)
            continue;
        note(window.fault, window.process, std::max(start, window.from), window.peer);
        m_effects[window.fault].lost += now == kNever && std::isinf(window.factor) ? 1 : 0;
    }
    return now;
}

Nanos ActiveFaults::stretch(ProcessId process, Moment start, Nanos duration) {
    std::vector<Window> windows;
    for (std::size_t fault = 0; fault < m_effects.size(); ++fault)
        if (hits(fault, FaultKind::Slow, process))
            windows.push_back(windowOf(fault, process, -1));
    return windows.empty() ? duration : advance(start, duration, windows) - start;
}

/// The two processes between which the path uses the fault's link, that of `who` first. Only a drop has a direction.
std::optional<std::pair<ProcessId, ProcessId>> ActiveFaults::hopOf(const Intervention& fault, const Path& path) const {
    const std::size_t size = path.members.size();
    const auto isPeer = [&](ProcessId process) {
        const Process& record = m_recording->processes[process];
        return fault.peer.empty() ? !isNamed(record, fault.who) : isNamed(record, fault.peer);
    };
    const bool directed = fault.kind == FaultKind::Drop && path.shape == Path::Shape::OneWay;
    const std::size_t stride = path.shape == Path::Shape::AllPairs || size < 3 ? 1 : size - 2;
    for (std::size_t i = 0; i < (directed ? 1 : size); ++i) {
        if (!isNamed(m_recording->processes[path.members[i]], fault.who))
            continue;
        for (std::size_t distance = 1; distance < size; distance += stride)
            if (const ProcessId other = path.members[(i + distance) % size]; isPeer(other))
                return std::pair(path.members[i], other);
    }
    return std::nullopt;
}

Moment ActiveFaults::carry(const Path& path, Moment start, Nanos duration) {
    std::vector<Window> windows;
    for (std::size_t fault = 0; fault < m_effects.size(); ++fault) {
        const Intervention& given = m_interventions->faults[fault];
        if (given.kind == FaultKind::SlowLink || given.kind == FaultKind::CutLink)
            if (const auto hop = hopOf(given, path))
                windows.push_back(windowOf(fault, hop->first, hop->second));
    }
    return windows.empty() ? start + duration : advance(start, duration, windows);
}

bool ActiveFaults::drops(const Path& path, Moment time, std::string_view name) {
    for (std::size_t fault = 0; fault < m_effects.size(); ++fault) {
        const Intervention& given = m_interventions->faults[fault];
        if (given.kind != FaultKind::Drop || m_effects[fault].lost >= given.count ||
            (!given.message.empty() && given.message != name))
            continue;
        if (const auto hop = hopOf(given, path); hop && time >= startOf(fault, hop->first)) {
            note(fault, hop->first, time, hop->second);
            ++m_effects[fault].lost;
            return true;
        }
    }
    return false;
}

Moment ActiveFaults::killedAt(ProcessId process) const {
    Moment first = kNever;
    for (std::size_t fault = 0; fault < m_effects.size(); ++fault)
        if (hits(fault, FaultKind::Kill, process))
            first = std::min(first, startOf(fault, process));
    return first;
}

std::optional<Bytes> ActiveFaults::memoryCap(ProcessId process, Moment now) {
    std::optional<Bytes> least;
    for (std::size_t fault = 0; fault < m_effects.size(); ++fault) {
        if (!hits(fault, FaultKind::CapMemory, process) || now < startOf(fault, process))
            continue;
        if (m_effects[fault].served.insert(process).second)
            note(fault, process, startOf(fault, process));
        least = std::min(least.value_or(INT64_MAX), m_interventions->faults[fault].bytes);
    }
    return least;
}

void ActiveFaults::edit(ProcessId process, Moment now, const std::function<bool(const Intervention&)>& apply) {
    for (std::size_t fault = 0; fault < m_effects.size(); ++fault) {
        if (hits(fault, FaultKind::Edit, process) && now >= startOf(fault, process) &&
            !m_effects[fault].served.contains(process) && apply(m_interventions->faults[fault])) {
            m_effects[fault].served.insert(process);
            note(fault, process, now);
        }
    }
}

std::optional<ActiveFaults::Downtime> ActiveFaults::takeRestart(ProcessId process, Moment now) {
    std::optional<Downtime> first;
    for (std::size_t fault = 0; fault < m_effects.size(); ++fault) {
        if (!hits(fault, FaultKind::Restart, process) || m_effects[fault].served.contains(process))
            continue;
        if (const Moment down = startOf(fault, process); down <= now && (!first || down < first->down))
            first = Downtime{fault, down, down + m_interventions->faults[fault].length.value_or(1)};
    }
    if (first)
        m_effects[first->fault].served.insert(process);
    return first;
}

void ActiveFaults::bury(ProcessId process) {
    const Moment death = killedAt(process);
    for (std::size_t fault = 0; fault < m_effects.size(); ++fault)
        if (hits(fault, FaultKind::Kill, process) && startOf(fault, process) == death)
            note(fault, process, death);
    Process& record = m_recording->processes[process];
    record.end = ProcessEnd::Failed;
    record.culprit = true;
    record.endedAt = death;
    for (const LaneId lane : record.lanes)
        for (Track& track : m_recording->lanes[lane].tracks)
            cutTrack(track, death);
    for (std::vector<Phase>* phases : {&record.steps, &record.parts}) {
        std::erase_if(*phases, [&](const Phase& phase) { return phase.start > death; });
        for (Phase& phase : *phases)
            phase.end = std::min(phase.end, death);
    }
    for (Counter& counter : record.counters) {
        counter.times.erase(std::ranges::upper_bound(counter.times, death), counter.times.end());
        counter.values.resize(counter.times.size());
    }
}

} // namespace shardscope
