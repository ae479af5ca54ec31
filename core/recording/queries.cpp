#include "recording/queries.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

const Track& trackOf(const Recording& recording, LaneId lane, int depth) {
    return recording.lanes[lane].tracks[depth];
}

/// The first row that ends at or after `moment`.
std::size_t firstEndingFrom(const Track& track, Moment moment) {
    return std::ranges::lower_bound(track.ends, moment) - track.ends.begin();
}

/// A row that is a run, with its ops stretched to the row's length.
class OpenedRun {
public:
    OpenedRun(const Recording& recording, const Span& row)
        : m_row(row), m_run(recording.runs[trackOf(recording, row.lane, row.depth).details[row.row]]) {}

    std::size_t size() const { return m_run.ends.size(); }
    std::size_t firstEndingFrom(Moment moment) const {
        return std::ranges::lower_bound(m_run.ends, moment, {}, [this](Nanos end) { return stretched(end); }) -
               m_run.ends.begin();
    }
    Span operator[](std::size_t index) const {
        Span span = m_row;
        span.start = index == 0 ? m_row.start : stretched(m_run.ends[index - 1]);
        span.end = stretched(m_run.ends[index]);
        span.site = m_run.sites[index];
        return span;
    }

private:
    Moment stretched(Nanos end) const {
        const double fraction = static_cast<double>(end) / static_cast<double>(m_run.ends.back());
        return m_row.start + static_cast<Nanos>(fraction * static_cast<double>(m_row.end - m_row.start) + 0.5);
    }

    Span m_row;
    const OpRun& m_run;
};

bool isRun(const Recording& recording, const Span& row) {
    return recording.sites[row.site].kind == SpanKind::Run;
}

/// The first op or event of a track that ends at or after `moment`.
std::optional<Span> firstSpanFrom(const Recording& recording, LaneId lane, int depth, Moment moment) {
    const Track& track = trackOf(recording, lane, depth);
    const std::size_t row = firstEndingFrom(track, moment);
    if (row == track.size())
        return std::nullopt;
    const Span span = rowSpan(recording, lane, depth, row);
    if (!isRun(recording, span))
        return span;
    const OpenedRun run(recording, span);
    return run[run.firstEndingFrom(moment)];
}

/// The last one that ends before `moment`.
std::optional<Span> lastSpanBefore(const Recording& recording, LaneId lane, int depth, Moment moment) {
    const Track& track = trackOf(recording, lane, depth);
    const std::size_t next = firstEndingFrom(track, moment);
    for (std::size_t row = next + 1; row-- > 0;) {
        if (row == track.size() || (row == next && track.starts[row] >= moment))
            continue;
        const Span span = rowSpan(recording, lane, depth, row);
        if (isRun(recording, span)) {
            const OpenedRun run(recording, span);
            if (const std::size_t index = run.firstEndingFrom(moment); index > 0)
                return run[index - 1];
        } else if (row < next) {
            return span;
        }
    }
    return std::nullopt;
}

/// Keeps the stop that is nearest to where the cursor is, in one direction.
class NearestStop {
public:
    NearestStop(const Recording& recording, Moment from, Direction direction)
        : m_recording(recording), m_from(from), m_forwards(direction == Direction::Forwards),
          m_best(m_forwards ? recording.end : 0) {}

    Moment best() const { return m_best; }

    void offer(Moment stop) {
        if (m_forwards ? stop > m_from && stop < m_best : stop < m_from && stop > m_best)
            m_best = stop;
    }

    void offerOps(LaneId lane, int depth) {
        const auto span = m_forwards ? firstSpanFrom(m_recording, lane, depth, m_from + 1)
                                     : lastSpanBefore(m_recording, lane, depth, m_from);
        if (span)
            offer(span->end);
    }

    void offerCalls(LaneId lane, int depth) {
        const Track& track = trackOf(m_recording, lane, depth);
        const auto first = static_cast<std::ptrdiff_t>(firstEndingFrom(track, m_forwards ? m_from + 1 : m_from));
        const std::ptrdiff_t stride = m_forwards ? 1 : -1;
        for (auto row = m_forwards ? first : first - 1; row >= 0 && row < std::ssize(track.ends); row += stride) {
            if (m_forwards ? track.ends[row] >= m_best : track.ends[row] <= m_best)
                return;
            const SpanKind kind = m_recording.sites[track.sites[row]].kind;
            if (kind == SpanKind::Communication || kind == SpanKind::Sparse)
                return offer(track.ends[row]);
        }
    }

private:
    const Recording& m_recording;
    Moment m_from;
    bool m_forwards;
    Moment m_best;
};

/// A training step ends when the last of the processes ends it.
void offerStepEnds(const Recording& recording, std::span<const ProcessId> processes, NearestStop& nearest) {
    std::map<std::int32_t, Moment> ends;
    for (const ProcessId process : processes)
        for (const Phase& phase : recording.processes[process].steps)
            ends[phase.step] = std::max(ends[phase.step], phase.end);
    for (const auto& [step, end] : ends)
        nearest.offer(end);
}

} // namespace

Span rowSpan(const Recording& recording, LaneId lane, int depth, std::size_t row) {
    const Track& track = trackOf(recording, lane, depth);
    Span span{lane, depth, row, track.starts[row], track.ends[row], track.sites[row]};
    const SpanKind kind = recording.sites[span.site].kind;
    if ((kind == SpanKind::Communication || kind == SpanKind::Wait) && track.details[row] != kNoDetail)
        span.call = track.details[row];
    if (span.end == recording.end)
        span.open = span.call ? recording.calls[*span.call].end == kNever
                              : kind == SpanKind::Wait &&
                                    recording.processes[recording.lanes[lane].process].end == ProcessEnd::Waiting;
    return span;
}

std::optional<Span> spanAt(const Recording& recording, LaneId lane, int depth, Moment moment) {
    const auto span = firstSpanFrom(recording, lane, depth, moment);
    return span && (span->start < moment || span->end == moment) ? span : std::nullopt;
}

std::optional<Span> latestSpan(const Recording& recording, LaneId lane, int depth, Moment moment) {
    const auto span = spanAt(recording, lane, depth, moment);
    return span ? span : lastSpanBefore(recording, lane, depth, moment);
}

void forEachSpan(const Recording& recording, LaneId lane, int depth, Moment from, Moment to,
                 const std::function<bool(const Span&)>& visit) {
    const Track& track = trackOf(recording, lane, depth);
    for (std::size_t row = firstEndingFrom(track, from); row < track.size() && track.starts[row] <= to; ++row) {
        const Span span = rowSpan(recording, lane, depth, row);
        if (!isRun(recording, span)) {
            if (!visit(span))
                return;
            continue;
        }
        const OpenedRun run(recording, span);
        for (std::size_t index = run.firstEndingFrom(from); index < run.size(); ++index)
            if (const Span op = run[index]; op.start > to || !visit(op))
                return;
    }
}

std::optional<Span> spanOf(const Recording& recording, CallId call, ProcessId member) {
    const Call& record = recording.calls[call];
    // Measured members end a little apart, so look at a few rows from where the transfer starts.
    constexpr std::size_t kRowsAround = 8;
    const Moment near = std::min(record.transferStart, recording.end);
    for (const LaneId lane : recording.processes[member].lanes) {
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth) {
            const Track& track = trackOf(recording, lane, depth);
            const std::size_t middle = firstEndingFrom(track, near);
            for (auto row = middle - std::min(middle, kRowsAround); row < std::min(track.size(), middle + kRowsAround);
                 ++row)
                if (track.details[row] == call && recording.sites[track.sites[row]].kind == SpanKind::Communication)
                    return rowSpan(recording, lane, depth, row);
        }
    }
    return std::nullopt;
}

std::vector<Span> spansOf(const Recording& recording, CallId call) {
    std::vector<Span> spans;
    for (const ProcessId member : recording.groups[recording.calls[call].group])
        if (const auto span = spanOf(recording, call, member); span && (spans.empty() || spans.back() != *span))
            spans.push_back(*span);
    return spans;
}

std::vector<ProcessId> absentFrom(const Recording& recording, CallId call, Moment moment) {
    std::vector<ProcessId> absent;
    // A member without a row in a call that began did come: a dump keeps only its latest calls.
    for (const ProcessId member : recording.groups[recording.calls[call].group])
        if (const auto span = spanOf(recording, call, member);
            (span ? span->start : recording.calls[call].transferStart) >= moment)
            absent.push_back(member);
    return absent;
}

std::optional<Span> findOpSpan(const Recording& recording, ProcessId process, std::int32_t program, OpRef op,
                               Moment from) {
    std::optional<Span> before;
    std::optional<Span> after;
    for (const LaneId lane : recording.processes[process].lanes) {
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth) {
            forEachSpan(recording, lane, depth, 0, kNever, [&](const Span& span) {
                const Site& site = recording.sites[span.site];
                if (site.program != program || site.op != op || site.kind == SpanKind::Wait)
                    return true;
                if (span.end < from && (!before || span.end > before->end))
                    before = span;
                if (span.end >= from && (!after || span.end < after->end))
                    after = span;
                return span.end < from;
            });
        }
    }
    return after ? after : before;
}

const Phase* phaseAt(std::span<const Phase> phases, Moment moment) {
    const auto found = std::ranges::lower_bound(phases, moment, {}, &Phase::end);
    return found != phases.end() && (found->start < moment || found->start == 0) ? &*found : nullptr;
}

std::optional<double> counterAt(const Counter& counter, Moment moment) {
    const auto after = std::ranges::upper_bound(counter.times, moment) - counter.times.begin();
    return after == 0 ? std::nullopt : std::optional(counter.values[after - 1]);
}

ProcessId processOfRank(const Recording& recording, Rank rank) {
    if (rank >= 0 && rank < std::ssize(recording.processes) && recording.processes[rank].rank == rank)
        return rank;
    const auto found = std::ranges::find(recording.processes, rank, &Process::rank);
    return found == recording.processes.end() ? -1 : static_cast<ProcessId>(found - recording.processes.begin());
}

Moment nextStop(const Recording& recording, std::span<const ProcessId> processes, Moment from, StepUnit unit,
                Direction direction) {
    std::vector<ProcessId> all;
    if (processes.empty()) {
        all.resize(recording.processes.size());
        std::iota(all.begin(), all.end(), 0);
        processes = all;
    }
    NearestStop nearest(recording, std::min(from, recording.end), direction);
    if (unit == StepUnit::TrainingStep) {
        offerStepEnds(recording, processes, nearest);
        return nearest.best();
    }
    for (const ProcessId process : processes)
        for (const LaneId lane : recording.processes[process].lanes)
            for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth)
                unit == StepUnit::Op ? nearest.offerOps(lane, depth) : nearest.offerCalls(lane, depth);
    return nearest.best();
}

} // namespace shardscope
