#include "recording/summary.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr std::size_t kLeafRows = 16;
constexpr std::size_t kFanOut = 4;
/// A track with about as few rows as a screen has pixels is read directly.
constexpr std::size_t kFewestRowsSummarised = 1024;
constexpr std::size_t kCounterBlock = 64;
/// A run is opened when its ops are this many pixels wide on average.
constexpr double kPixelsPerOpenedOp = 2;

constexpr std::size_t at(TimeUse use) {
    return static_cast<std::size_t>(use);
}

void mergeInto(MergedSpans& into, const MergedSpans& from, float share = 1) {
    for (std::size_t use = 0; use < kTimeUses; ++use)
        into.time[use] += from.time[use] * share;
    into.longest = std::max(into.longest, from.longest);
    into.count += from.count;
}

/// When a row of a call stops waiting for the others.
Moment transferStartOf(const Recording& recording, const Track& track, std::size_t row) {
    const std::uint32_t call = track.details[row];
    return call == kNoDetail ? track.starts[row]
                             : std::clamp(recording.calls[call].transferStart, track.starts[row], track.ends[row]);
}

std::vector<Phase> stepsOfJob(const Recording& recording) {
    std::map<std::int32_t, Phase> byNumber;
    for (const Process& process : recording.processes) {
        for (const Phase& phase : process.steps) {
            Phase& whole = byNumber.try_emplace(phase.step, phase).first->second;
            whole.start = std::min(whole.start, phase.start);
            whole.end = std::max(whole.end, phase.end);
        }
    }
    std::vector<Phase> steps;
    for (auto [number, phase] : byNumber) {
        phase.start = std::max(phase.start, steps.empty() ? 0 : steps.back().end);
        if (phase.end > phase.start)
            steps.push_back(phase);
    }
    return steps;
}

ProcessId fullestOf(const Recording& recording, std::span<const ProcessTotals> totals) {
    ProcessId fullest = -1;
    double highest = -1;
    for (ProcessId id = 0; id < std::ssize(totals); ++id) {
        const Counter* memory = memoryOf(recording.processes[id]);
        if (memory != nullptr && memory->values[totals[id].counterPeaks[0]] > highest) {
            highest = memory->values[totals[id].counterPeaks[0]];
            fullest = id;
        }
    }
    return fullest;
}

} // namespace

const Counter* memoryOf(const Process& process) {
    const bool tracked =
        !process.counters.empty() && process.counters[0].isBytes && !process.counters[0].values.empty();
    return tracked ? process.counters.data() : nullptr;
}

TimeUse timeUseOf(const Site& site) {
    switch (site.kind) {
    case SpanKind::Communication:
        return TimeUse::Transfer;
    case SpanKind::Wait:
        return TimeUse::Wait;
    case SpanKind::Memory:
        return TimeUse::Memory;
    case SpanKind::Sparse:
        return TimeUse::Sparse;
    case SpanKind::Annotation:
        return TimeUse::Annotation;
    case SpanKind::Compute:
    case SpanKind::Run:
        break;
    }
    return site.role == OpRole::Backward   ? TimeUse::Backward
           : site.role == OpRole::Optimize ? TimeUse::Optimize
                                           : TimeUse::Forward;
}

SummaryPtr RecordingSummary::build(std::shared_ptr<const Recording> recording, const std::stop_token& stop) {
    auto summary = std::make_shared<RecordingSummary>();
    summary->m_recording = std::move(recording);
    const Recording& source = summary->recording();
    for (const Site& site : source.sites)
        summary->m_sites.emplace_back(site.kind, timeUseOf(site));
    summary->summariseRuns();
    summary->m_totals.resize(source.processes.size());
    for (ProcessId process = 0; process < std::ssize(source.processes); ++process) {
        if (stop.stop_requested())
            return nullptr;
        summary->summariseProcess(process);
    }
    for (const Flow& flow : source.flows) {
        if (flow.from >= 0 && flow.bytes >= 0)
            summary->m_totals[source.lanes[flow.from].process].addSent(flow.bytes);
        if (flow.arrived != kNever)
            summary->m_longestFlow = std::max(summary->m_longestFlow, flow.arrived - flow.sent);
    }
    summary->m_oddness = oddnessOf(source, summary->m_totals);
    summary->m_steps = stepsOfJob(source);
    summary->m_fullest = fullestOf(source, summary->m_totals);
    return summary;
}

void RecordingSummary::summariseRuns() {
    for (const OpRun& run : m_recording->runs) {
        RunShape& shape = m_runs.emplace_back();
        const double length = run.ends.empty() ? 1 : static_cast<double>(std::max<Nanos>(run.ends.back(), 1));
        double start = 0;
        for (std::size_t op = 0; op < run.ends.size(); ++op) {
            const TimeUse use = m_sites[run.sites[op]].second;
            const double end = static_cast<double>(run.ends[op]) / length;
            if (shape.pieces.empty() || shape.pieces.back().use != use)
                shape.pieces.push_back({end, use});
            shape.pieces.back().end = end;
            shape.share[at(use)] += static_cast<float>(end - start);
            shape.longestShare = std::max(shape.longestShare, static_cast<float>(end - start));
            start = end;
        }
    }
}

void RecordingSummary::addRow(const Track& track, std::size_t row, MergedSpans& into) const {
    const auto [kind, use] = m_sites[track.sites[row]];
    const auto length = static_cast<float>(track.ends[row] - track.starts[row]);
    float longest = length;
    if (kind == SpanKind::Run) {
        const RunShape& shape = m_runs[track.details[row]];
        for (std::size_t part = 0; part < kTimeUses; ++part)
            into.time[part] += shape.share[part] * length;
        longest *= shape.longestShare;
    } else if (kind == SpanKind::Communication) {
        const auto waited = static_cast<float>(transferStartOf(*m_recording, track, row) - track.starts[row]);
        into.time[at(TimeUse::Wait)] += waited;
        into.time[at(TimeUse::Transfer)] += length - waited;
    } else {
        into.time[at(use)] += std::max(length, 1.0F); // an instant must still show
    }
    into.longest = std::max(into.longest, longest);
    ++into.count;
}

RecordingSummary::Pyramid RecordingSummary::pyramidOf(const Track& track) const {
    Pyramid pyramid(1);
    pyramid[0].reserve(track.size() / kLeafRows + 1);
    for (std::size_t first = 0; first < track.size(); first += kLeafRows) {
        const std::size_t last = std::min(first + kLeafRows, track.size());
        Node node{track.starts[first], track.ends[last - 1]};
        for (std::size_t row = first; row < last; ++row)
            addRow(track, row, node.spans);
        pyramid[0].push_back(node);
    }
    while (pyramid.back().size() > 1) {
        std::vector<Node> level;
        for (std::size_t index = 0; index < pyramid.back().size(); ++index) {
            const Node& child = pyramid.back()[index];
            if (index % kFanOut == 0)
                level.push_back({child.start});
            level.back().end = child.end;
            mergeInto(level.back().spans, child.spans);
        }
        pyramid.push_back(std::move(level));
    }
    return pyramid;
}

void RecordingSummary::summariseProcess(ProcessId process) {
    const Process& record = m_recording->processes[process];
    ProcessTotals& totals = m_totals[process];
    for (const LaneId lane : record.lanes) {
        // Nested spans cover the same time, so a lane counts by its fullest depth.
        Nanos laneCompute = 0;
        const std::vector<Track>& tracks = m_recording->lanes[lane].tracks;
        for (int depth = 0; depth < std::ssize(tracks); ++depth) {
            const Track& track = tracks[depth];
            Nanos compute = 0;
            for (std::size_t row = 0; row < track.size(); ++row) {
                const auto [kind, use] = m_sites[track.sites[row]];
                const Nanos length = track.ends[row] - track.starts[row];
                const std::uint32_t detail = track.details[row];
                const bool neverBegan =
                    kind == SpanKind::Communication && detail != kNoDetail && m_recording->calls[detail].end == kNever;
                m_uses[at(use)] = m_uses[at(use)] || (kind != SpanKind::Run && !neverBegan);
                if (kind == SpanKind::Compute || kind == SpanKind::Run) {
                    compute += length;
                } else if (kind == SpanKind::Wait && detail == kNoDetail) {
                    totals.wait += length; // a wait for a call is counted at the call
                } else if (kind == SpanKind::Communication && detail == kNoDetail) {
                    totals.addSent(kUnknownBytes);
                } else if (kind == SpanKind::Communication) {
                    const Call& call = m_recording->calls[detail];
                    totals.wait += transferStartOf(*m_recording, track, row) - track.starts[row];
                    const bool onlyRootSends = isPointToPoint(call.kind) || call.kind == CommKind::Broadcast;
                    if (call.end != kNever && (!onlyRootSends || call.root < 0 || call.root == process))
                        totals.addSent(call.bytes);
                }
            }
            laneCompute = std::max(laneCompute, compute);
            if (track.size() >= kFewestRowsSummarised)
                m_pyramids[{lane, depth}] = pyramidOf(track);
        }
        totals.compute += laneCompute;
    }
    m_uses[at(TimeUse::Wait)] = m_uses[at(TimeUse::Wait)] || totals.wait > 0;
    if (process == 0)
        for (const RunShape& run : m_runs)
            for (const RunPiece& piece : run.pieces)
                m_uses[at(piece.use)] = true;

    for (std::size_t index = 0; index < record.counters.size(); ++index) {
        const std::vector<double>& values = record.counters[index].values;
        const auto peak = std::ranges::max_element(values);
        totals.counterPeaks.push_back(static_cast<std::size_t>(peak - values.begin()));
        if (values.size() < kFewestRowsSummarised)
            continue;
        std::vector<double>& blocks = m_counterBlocks[{process, index}];
        for (std::size_t first = 0; first + kCounterBlock <= values.size(); first += kCounterBlock)
            blocks.push_back(std::ranges::max(std::span(values).subspan(first, kCounterBlock)));
    }
}

const RecordingSummary::Pyramid* RecordingSummary::findPyramid(LaneId lane, int depth) const {
    const auto found = m_pyramids.find({lane, depth});
    return found == m_pyramids.end() ? nullptr : &found->second;
}

/// One track's walk: down the pyramid until a node fits in a pixel, and to the rows only where none does.
class RecordingSummary::Zoom {
public:
    Zoom(const RecordingSummary& summary, LaneId lane, int depth, const PixelGrid& grid, ZoomedTrack& zoomed)
        : m_summary(summary), m_recording(summary.recording()), m_track(m_recording.lanes[lane].tracks[depth]),
          m_lane(lane), m_depth(depth), m_grid(grid), m_zoomed(zoomed), m_pixelsPerNano(1 / grid.nanosPerPixel),
          m_from(static_cast<Moment>(std::floor(grid.from))),
          m_to(static_cast<Moment>(std::ceil(grid.timeAt(grid.width)))) {}

    void walk() {
        if (const Pyramid* pyramid = m_summary.findPyramid(m_lane, m_depth))
            return node(*pyramid, pyramid->size() - 1, 0);
        rows(std::ranges::lower_bound(m_track.ends, m_from) - m_track.ends.begin(), m_track.size());
    }

private:
    double xOf(Moment moment) const { return (static_cast<double>(moment) - m_grid.from) * m_pixelsPerNano; }
    double widthOf(Moment start, Moment end) const { return static_cast<double>(end - start) * m_pixelsPerNano; }

    void node(const Pyramid& pyramid, std::size_t level, std::size_t index) {
        const Node& here = pyramid[level][index];
        if (here.end < m_from || here.start > m_to)
            return;
        if (widthOf(here.start, here.end) <= 2)
            return spread(here.start, here.end, here.spans);
        if (level == 0)
            return rows(index * kLeafRows, std::min((index + 1) * kLeafRows, m_track.size()));
        const std::size_t last = std::min((index + 1) * kFanOut, pyramid[level - 1].size());
        for (std::size_t child = index * kFanOut; child < last; ++child)
            node(pyramid, level - 1, child);
    }

    void rows(std::size_t first, std::size_t last) {
        for (std::size_t row = first; row < last && m_track.starts[row] <= m_to; ++row) {
            const Moment start = m_track.starts[row];
            const Moment end = m_track.ends[row];
            if (end < m_from)
                continue;
            const double width = widthOf(start, end);
            const SpanKind kind = m_summary.m_sites[m_track.sites[row]].first;
            if (kind == SpanKind::Run && width >= 1)
                run(row, width);
            else if (width >= m_zoomed.narrowest)
                m_zoomed.wide.push_back(rowSpan(m_recording, m_lane, m_depth, row));
            else if (kind == SpanKind::Communication)
                thinCall(row);
            else if (kind != SpanKind::Run)
                fill(start, end, m_summary.m_sites[m_track.sites[row]].second);
            else if (MergedSpans* pixel = pixelAt(xOf(start)))
                m_summary.addRow(m_track, row, *pixel);
        }
    }

    void thinCall(std::size_t row) {
        const Moment transfer = transferStartOf(m_recording, m_track, row);
        if (transfer > m_track.starts[row])
            fill(m_track.starts[row], transfer, TimeUse::Wait);
        if (transfer < m_track.ends[row] || transfer == m_track.starts[row])
            fill(transfer, m_track.ends[row], TimeUse::Transfer);
        if (m_track.details[row] != kNoDetail && std::ssize(m_zoomed.thinCalls) < m_grid.width / 4)
            m_zoomed.thinCalls.push_back(rowSpan(m_recording, m_lane, m_depth, row));
    }

    void run(std::size_t row, double width) {
        const std::uint32_t index = m_track.details[row];
        const Moment start = m_track.starts[row];
        const Moment end = m_track.ends[row];
        if (width < m_zoomed.narrowest) {
            Moment from = start;
            for (const RunPiece& piece : m_summary.piecesOf(index)) {
                const Moment to = start + static_cast<Nanos>(piece.end * static_cast<double>(end - start));
                fill(std::exchange(from, to), to, piece.use);
            }
        } else if (width < kPixelsPerOpenedOp * static_cast<double>(m_recording.runs[index].ends.size())) {
            m_zoomed.wide.push_back(rowSpan(m_recording, m_lane, m_depth, row));
        } else {
            forEachSpan(m_recording, m_lane, m_depth, std::max(start, m_from), std::min(end, m_to),
                        [&](const Span& op) {
                            if (op.row == row && widthOf(op.start, op.end) >= m_zoomed.narrowest)
                                m_zoomed.wide.push_back(op);
                            else if (op.row == row)
                                fill(op.start, op.end, m_summary.m_sites[op.site].second);
                            return op.row <= row;
                        });
        }
    }

    MergedSpans* pixelAt(double x) {
        return x >= 0 && x < m_grid.width ? &m_zoomed.merged[static_cast<std::size_t>(x)] : nullptr;
    }

    /// Calls `add` with each pixel that [start, end] touches, and the share of the interval that lies in it.
    template <typename Add>
    void forPixels(Moment start, Moment end, const Add& add) {
        const double left = xOf(start);
        const double right = xOf(end);
        if (right < 0 || left >= m_grid.width)
            return;
        int x = static_cast<int>(std::max(left, 0.0));
        if (left >= 0 && right <= x + 1)
            return add(m_zoomed.merged[x], 1.0F);
        const double perPixel = 1 / (right - left);
        for (; x < m_grid.width && x < right; ++x)
            add(m_zoomed.merged[x],
                static_cast<float>((std::min<double>(right, x + 1) - std::max<double>(left, x)) * perPixel));
    }

    void fill(Moment start, Moment end, TimeUse use) {
        const float length = std::max(static_cast<float>(end - start), 1.0F);
        forPixels(start, end, [&](MergedSpans& pixel, float share) {
            pixel.time[at(use)] += length * share;
            pixel.longest = std::max(pixel.longest, length);
            ++pixel.count;
        });
    }

    void spread(Moment start, Moment end, const MergedSpans& spans) {
        forPixels(start, end, [&](MergedSpans& pixel, float share) { mergeInto(pixel, spans, share); });
    }

    const RecordingSummary& m_summary;
    const Recording& m_recording;
    const Track& m_track;
    LaneId m_lane;
    int m_depth;
    const PixelGrid& m_grid;
    ZoomedTrack& m_zoomed;
    double m_pixelsPerNano;
    Moment m_from;
    Moment m_to;
};

void RecordingSummary::zoom(LaneId lane, int depth, const PixelGrid& grid, ZoomedTrack& zoomed) const {
    Zoom(*this, lane, depth, grid, zoomed).walk();
}

std::optional<Span> RecordingSummary::longestIn(LaneId lane, int depth, Moment from, Moment to) const {
    std::optional<Span> longest;
    forEachSpan(*m_recording, lane, depth, from, to, [&](const Span& span) {
        if (!longest || span.end - span.start > longest->end - longest->start)
            longest = span;
        return true;
    });
    return longest;
}

std::span<const Flow> RecordingSummary::flowsNear(Moment from, Moment to) const {
    const std::vector<Flow>& flows = m_recording->flows;
    return {std::ranges::lower_bound(flows, from - m_longestFlow, {}, &Flow::sent),
            std::ranges::upper_bound(flows, to, {}, &Flow::sent)};
}

std::vector<double> RecordingSummary::counterPeaks(ProcessId process, std::size_t counter,
                                                   const PixelGrid& grid) const {
    const Counter& record = m_recording->processes[process].counters[counter];
    const auto blocks = m_counterBlocks.find({process, counter});
    const auto countUpTo = [&](double time) -> std::size_t {
        return std::ranges::upper_bound(record.times, static_cast<Moment>(std::floor(time))) - record.times.begin();
    };
    std::vector<double> peaks(grid.width, std::nan(""));
    std::size_t next = countUpTo(grid.from);
    for (int x = 0; x < grid.width; ++x) {
        const std::size_t last = countUpTo(grid.timeAt(x + 1));
        for (std::size_t index = next > 0 ? next - 1 : 0; index < last;) {
            const bool whole =
                blocks != m_counterBlocks.end() && index % kCounterBlock == 0 && index + kCounterBlock <= last;
            peaks[x] = std::fmax(peaks[x], whole ? blocks->second[index / kCounterBlock] : record.values[index]);
            index += whole ? kCounterBlock : 1;
        }
        next = last;
    }
    return peaks;
}

} // namespace shardscope
