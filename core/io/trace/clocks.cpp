// Members come to a collective at different times, but they all leave it together. So the ends of collectives tell how
// far one rank's clock is from another's.

#include "io/trace/assembly.h"

#include <algorithm>

namespace shardscope::trace {
namespace {

using Ends = std::map<ProcessId, std::vector<Nanos>>;

Nanos median(std::vector<Nanos> values) {
    const auto middle = values.begin() + std::ssize(values) / 2;
    std::nth_element(values.begin(), middle, values.end());
    return *middle;
}

Nanos medianDistance(std::vector<Nanos> values, Nanos centre) {
    for (Nanos& value : values)
        value = std::abs(value - centre);
    return median(std::move(values));
}

/// Lists of ends that pair off in order wherever two ranks have equally many. Ranks that were profiled for different
/// stretches have those only step by step.
std::vector<Ends> collectiveEnds(const Draft& draft) {
    std::vector<Ends> lists;
    for (const auto& [key, channel] : draft.channels) {
        const std::size_t count = channel.spans.begin()->second.size();
        const bool even =
            std::ranges::all_of(channel.spans, [&](const auto& entry) { return entry.second.size() == count; });
        std::map<int, Ends> bySteps;
        for (const auto& [process, spans] : channel.spans) {
            const std::vector<Phase>& steps = draft.recording.processes[process].steps;
            for (const CommSpan& span : spans) {
                const auto after = std::ranges::upper_bound(steps, span.start, {}, &Phase::start);
                bySteps[even || after == steps.begin() ? -1 : std::prev(after)->step][process].push_back(span.end);
            }
        }
        for (auto& [step, ends] : bySteps)
            lists.push_back(std::move(ends));
    }
    return lists;
}

/// gloo leaves no span in Paddle's traces, but data-parallel ranks leave the backward pass together.
std::vector<Ends> backwardEnds(const Recording& recording) {
    std::map<int, Ends> bySteps;
    for (const Process& process : recording.processes)
        for (const Phase& part : process.parts)
            if (part.kind == Phase::Kind::Backward && part.microBatch < 0 && process.stage < 0)
                bySteps[part.step][process.rank].push_back(part.end);
    std::vector<Ends> lists;
    lists.reserve(bySteps.size());
    for (auto& [step, ends] : bySteps)
        lists.push_back(std::move(ends));
    return lists;
}

std::pair<Nanos, Nanos> extentOf(const Recording& recording, const Process& process) {
    std::pair extent(kNever, -kNever);
    for (const LaneId lane : process.lanes)
        for (const Track& track : recording.lanes[lane].tracks)
            if (track.size() > 0)
                extent = {std::min(extent.first, track.starts.front()), std::max(extent.second, track.ends.back())};
    for (const Counter& counter : process.counters)
        extent = {std::min(extent.first, counter.times.front()), std::max(extent.second, counter.times.back())};
    return extent;
}

/// By how much the process ends each collective before the first settled rank that is in it too.
std::vector<Nanos> leadsOf(ProcessId process, std::span<const Ends* const> lists,
                           std::span<const std::optional<Nanos>> settled) {
    std::vector<Nanos> leads;
    for (const Ends* ends : lists) {
        const std::vector<Nanos>& own = ends->at(process);
        const auto peer = std::ranges::find_if(
            *ends, [&](const auto& entry) { return settled[entry.first] && entry.second.size() == own.size(); });
        for (std::size_t at = 0; peer != ends->end() && at < own.size(); ++at)
            leads.push_back(peer->second[at] + *settled[peer->first] - own[at]);
    }
    return leads;
}

} // namespace

std::vector<RankClock> fitClocks(const Draft& draft, std::span<const int> clockOf,
                                 const std::map<Rank, Nanos>& chosen) {
    const Recording& recording = draft.recording;
    const bool implied = draft.channels.empty();
    const std::vector<Ends> lists = implied ? backwardEnds(recording) : collectiveEnds(draft);
    std::vector<std::vector<const Ends*>> listsOf(recording.processes.size());
    for (const Ends& ends : lists)
        for (const auto& [process, times] : ends)
            listsOf[process].push_back(&ends);

    std::vector<RankClock> clocks(recording.processes.size());
    std::vector<std::optional<Nanos>> settled(clocks.size());
    std::map<int, ProcessId> firstOnClock;
    std::optional<std::pair<Nanos, Nanos>> reference;
    for (const Process& process : recording.processes) {
        if (process.lanes.empty())
            continue;
        RankClock& clock = clocks[process.rank];
        const auto [first, isNew] = firstOnClock.try_emplace(clockOf[process.rank], process.rank);
        const auto extent = extentOf(recording, process);
        reference = reference.value_or(extent);
        const std::vector<Nanos> leads = leadsOf(process.rank, listsOf[process.rank], settled);
        clock.samples = std::ssize(leads);
        if (!leads.empty())
            clock.fitted = median(leads);
        // A recorded clock stands unless the fit is well clear of its own scatter: ranks of one host share a clock, and
        // still end a few microseconds apart.
        const Nanos noise = implied ? 50'000'000 : leads.size() < 3 ? 1'000'000 : 10'000;
        const bool apart = extent.first > reference->second || extent.second < reference->first;
        if (!isNew) {
            clock.offset = *settled[first->second];
        } else if (clock.fitted &&
                   (apart || (std::abs(*clock.fitted) - noise) / 5 > medianDistance(leads, *clock.fitted))) {
            clock.offset = *clock.fitted;
            clock.basis = RankClock::Basis::Fitted;
        } else if (apart) {
            clock.offset = reference->first - extent.first;
            clock.basis = RankClock::Basis::StartsAligned;
        }
        settled[process.rank] = clock.offset;
        if (const auto own = chosen.find(process.rank); own != chosen.end()) {
            clock.offset = std::clamp(own->second, -kLatestTraceTime / 2, kLatestTraceTime / 2);
            clock.basis = RankClock::Basis::Chosen;
        }
        if (!leads.empty())
            clock.residual = medianDistance(leads, clock.offset);
    }
    return clocks;
}

Nanos moveToOneClock(Recording& recording, std::span<const RankClock> clocks) {
    Nanos origin = kNever;
    for (const Process& process : recording.processes)
        if (!process.lanes.empty())
            origin = std::min(origin, extentOf(recording, process).first + clocks[process.rank].offset);
    for (Process& process : recording.processes) {
        if (process.lanes.empty())
            continue;
        const Nanos shift = clocks[process.rank].offset - origin;
        const auto move = [shift](std::vector<Moment>& times) {
            for (Moment& time : times)
                time += shift;
        };
        for (const LaneId lane : process.lanes) {
            for (Track& track : recording.lanes[lane].tracks) {
                move(track.starts);
                move(track.ends);
            }
        }
        for (Counter& counter : process.counters)
            move(counter.times);
        for (std::vector<Phase>* phases : {&process.steps, &process.parts}) {
            for (Phase& phase : *phases) {
                phase.start += shift;
                phase.end += shift;
            }
        }
        process.endedAt = extentOf(recording, process).second;
        recording.end = std::max(recording.end, process.endedAt);
    }
    for (Flow& flow : recording.flows) {
        flow.sent = std::max<Moment>(flow.sent + clocks[recording.lanes[flow.from].process].offset - origin, 0);
        flow.arrived = std::max(flow.arrived + clocks[recording.lanes[flow.to].process].offset - origin, flow.sent);
    }
    std::ranges::sort(recording.flows, {},
                      [](const Flow& flow) { return std::tuple(flow.sent, flow.arrived, flow.to); });
    return origin;
}

} // namespace shardscope::trace
