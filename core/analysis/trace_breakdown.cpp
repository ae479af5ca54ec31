#include "analysis/trace_breakdown.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <map>
#include <queue>

namespace shardscope {
namespace {

/// The length of a union of intervals that come in order of start.
class Cover {
public:
    void add(Moment start, Moment end) {
        if (start > m_end) {
            m_closed = length();
            m_start = start;
            m_end = end;
        }
        m_end = std::max(m_end, end);
    }
    Nanos length() const { return m_closed + (m_end - m_start); }

private:
    Nanos m_closed = 0;
    Moment m_start = -kNever;
    Moment m_end = -kNever;
};

/// Visits the rows of these lanes that touch [from, to], in order of start.
template <typename Visit>
void forEachRowInOrder(const Recording& recording, std::span<const LaneId> lanes, Moment from, Moment to, Visit visit) {
    struct Next {
        Moment start;
        const Track* track;
        std::size_t row;
        bool operator<(const Next& other) const { return start > other.start; }
    };
    std::priority_queue<Next> queue;
    for (const LaneId lane : lanes)
        for (const Track& track : recording.lanes[lane].tracks)
            if (const std::size_t row = std::ranges::lower_bound(track.ends, from) - track.ends.begin();
                row < track.size())
                queue.push({track.starts[row], &track, row});
    while (!queue.empty() && queue.top().start <= to) {
        auto [start, track, row] = queue.top();
        queue.pop();
        const Moment until = queue.empty() ? to : std::min(to, queue.top().start);
        for (; row < track->size() && track->starts[row] <= until; ++row)
            visit(*track, row);
        if (row < track->size())
            queue.push({track->starts[row], track, row});
    }
}

Bytes peakMemoryOf(const Process& process, Moment from, Moment to) {
    if (process.counters.empty() || !process.counters.front().isBytes)
        return kUnknownBytes;
    const Counter& memory = process.counters.front();
    double peak = -1;
    const auto first = std::ranges::upper_bound(memory.times, from) - memory.times.begin();
    for (auto at = std::max<std::ptrdiff_t>(first - 1, 0); at < std::ssize(memory.times) && memory.times[at] <= to;
         ++at)
        peak = std::max(peak, memory.values[at]);
    return static_cast<Bytes>(std::min(peak, 1e18));
}

Breakdown measure(const Recording& recording, ProcessId process, Moment from, Moment to, bool trimmed,
                  std::optional<Nanos> origin) {
    std::vector<LaneId> lanes = recording.processes[process].lanes;
    if (hasDevice(recording, process))
        std::erase_if(lanes, [&](LaneId lane) { return recording.lanes[lane].kind == LaneKind::Host; });
    const Nanos grid = origin ? 1000 : 1;
    const Nanos phase = (origin.value_or(0) % grid + grid) % grid;
    const auto down = [&](Moment moment) { return grid == 1 ? moment : (moment + phase) / grid * grid; };

    Cover any, compute, communication, either, waiting, computeOrWaiting;
    Moment first = kNever;
    Moment last = -kNever;
    forEachRowInOrder(recording, lanes, from, to, [&](const Track& track, std::size_t row) {
        const SpanKind kind = recording.sites[track.sites[row]].kind;
        if (kind == SpanKind::Annotation)
            return;
        const Moment start = down(std::max(track.starts[row], from) + grid - 1);
        const Moment end = down(std::min(track.ends[row], to));
        first = std::min(first, start);
        last = std::max(last, end);
        any.add(start, end);
        if (kind == SpanKind::Compute || kind == SpanKind::Run) {
            compute.add(start, end);
            either.add(start, end);
            computeOrWaiting.add(start, end);
        } else if (kind == SpanKind::Communication || kind == SpanKind::Sparse) {
            communication.add(start, end);
            either.add(start, end);
            if (kind == SpanKind::Communication && track.details[row] != kNoDetail) {
                const Moment met = std::min(down(std::min(recording.calls[track.details[row]].transferStart, to)), end);
                waiting.add(start, std::max(met, start));
                computeOrWaiting.add(start, std::max(met, start));
            }
        }
    });
    const Nanos span = !trimmed ? to - from : first == kNever ? 0 : last - first;
    return {.span = span,
            .idle = span - any.length(),
            .compute = compute.length(),
            .communication = communication.length(),
            .overlap = compute.length() + communication.length() - either.length(),
            .waiting = waiting.length(),
            .exposedWaiting = computeOrWaiting.length() - compute.length(),
            .peakMemory = peakMemoryOf(recording.processes[process], from, to)};
}

} // namespace

Breakdown& Breakdown::operator+=(const Breakdown& more) {
    for (const auto part : {&Breakdown::span, &Breakdown::idle, &Breakdown::compute, &Breakdown::communication,
                            &Breakdown::overlap, &Breakdown::waiting, &Breakdown::exposedWaiting})
        this->*part += more.*part;
    peakMemory = std::max(peakMemory, more.peakMemory);
    return *this;
}

bool hasDevice(const Recording& recording, ProcessId process) {
    return std::ranges::any_of(recording.processes[process].lanes,
                               [&](LaneId lane) { return recording.lanes[lane].kind != LaneKind::Host; });
}

Breakdown breakdownOf(const Recording& recording, ProcessId process, Moment from, Moment to) {
    return measure(recording, process, from, to, false, std::nullopt);
}

Breakdown breakdownOf(const Recording& recording, ProcessId process) {
    return measure(recording, process, 0, recording.end, true, std::nullopt);
}

Breakdown roundedBreakdownOf(const Recording& recording, ProcessId process, Nanos origin) {
    return measure(recording, process, 0, recording.end, true, origin);
}

std::vector<OpTime> timeByOp(const Recording& recording, ProcessId process) {
    absl::flat_hash_map<std::pair<SiteId, bool>, OpTime> bySite;
    for (const LaneId lane : recording.processes[process].lanes) {
        const bool onDevice = recording.lanes[lane].kind != LaneKind::Host;
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth) {
            forEachSpan(recording, lane, depth, 0, recording.end, [&](const Span& span) {
                OpTime& op = bySite[{span.site, onDevice}];
                ++op.calls;
                op.total += span.end - span.start;
                op.longest = std::max(op.longest, span.end - span.start);
                return true;
            });
        }
    }
    std::map<std::tuple<std::string_view, SpanKind, bool>, OpTime> byName;
    for (const auto& [key, part] : bySite) {
        const Site& site = recording.sites[key.first];
        if (site.kind == SpanKind::Annotation || site.kind == SpanKind::Wait)
            continue;
        OpTime& op = byName.try_emplace({site.name, site.kind, key.second}, OpTime{site.name, site.kind, key.second})
                         .first->second;
        op.calls += part.calls;
        op.total += part.total;
        op.longest = std::max(op.longest, part.longest);
    }
    std::vector<OpTime> ops;
    ops.reserve(byName.size());
    for (auto& [key, op] : byName)
        ops.push_back(std::move(op));
    std::ranges::stable_sort(ops, std::greater(), &OpTime::total);
    return ops;
}

std::vector<StreamGaps> streamGaps(const Recording& recording) {
    constexpr Nanos kLaunchCost = 30'000;
    std::vector<StreamGaps> gaps(recording.lanes.size());
    // By lane: when a span started, and when it was launched.
    std::vector<std::vector<std::pair<Moment, Moment>>> launches(gaps.size());
    std::vector<std::priority_queue<Moment, std::vector<Moment>, std::greater<>>> queues(gaps.size());
    for (const Flow& flow : recording.flows) {
        if (recording.lanes[flow.from].kind != LaneKind::Host || recording.lanes[flow.to].kind == LaneKind::Host)
            continue;
        launches[flow.to].emplace_back(flow.arrived, flow.sent);
        auto& queue = queues[flow.to];
        while (!queue.empty() && queue.top() <= flow.sent)
            queue.pop();
        queue.push(flow.arrived);
        gaps[flow.to].longestQueue = std::max<std::int64_t>(gaps[flow.to].longestQueue, std::ssize(queue));
    }
    for (LaneId lane = 0; lane < std::ssize(gaps); ++lane) {
        if (recording.lanes[lane].kind == LaneKind::Host)
            continue;
        std::ranges::sort(launches[lane]);
        auto launch = launches[lane].begin();
        std::optional<Moment> reach;
        forEachRowInOrder(recording, {&lane, 1}, 0, recording.end, [&](const Track& track, std::size_t row) {
            if (recording.sites[track.sites[row]].kind == SpanKind::Wait)
                return;
            const Moment start = track.starts[row];
            while (launch != launches[lane].end() && launch->first < start)
                ++launch;
            const Nanos gap = std::max<Nanos>(start - reach.value_or(start), 0);
            const bool late = launch != launches[lane].end() && launch->first == start && launch->second > reach;
            (late ? gaps[lane].hostWait : gap < kLaunchCost ? gaps[lane].kernelWait : gaps[lane].other) += gap;
            reach = std::max(reach.value_or(0), track.ends[row]);
        });
    }
    return gaps;
}

std::vector<Phase> jobSteps(const Recording& recording) {
    std::map<int, Phase> byNumber;
    for (const Process& process : recording.processes) {
        for (const Phase& step : process.steps) {
            if (step.kind != Phase::Kind::Step)
                continue;
            Phase& whole = byNumber.try_emplace(step.step, step).first->second;
            whole.start = std::min(whole.start, step.start);
            whole.end = std::max(whole.end, step.end);
        }
    }
    std::vector<Phase> steps;
    steps.reserve(byNumber.size());
    for (const auto& [number, step] : byNumber)
        steps.push_back(step);
    return steps;
}

} // namespace shardscope
