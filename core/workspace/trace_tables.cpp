#include "workspace/trace_tables.h"

#include "base/units.h"

#include <algorithm>

namespace shardscope {
namespace {

using enum FigureUnit;

TraceCell known(std::int64_t figure) {
    return figure < 0 ? TraceCell() : TraceCell(figure);
}
TraceCell whole(std::int64_t figure) {
    return figure;
}
TraceCell orUnknown(const auto& figure) {
    return figure ? TraceCell(*figure) : TraceCell();
}
TraceCell share(Nanos part, Nanos of) {
    return of <= 0 ? TraceCell() : TraceCell(static_cast<double>(part) / static_cast<double>(of));
}

class Tables {
public:
    Tables(const Recording& recording, const TraceReport& report) : m_recording(recording), m_report(report) {
        for (ProcessId id = 0; id < std::ssize(recording.processes); ++id)
            if (!recording.processes[id].lanes.empty())
                m_withData.push_back(id);
    }

    TraceTable ranks() const {
        TraceTable table{{{"rank"}}};
        addBreakdownColumns(table, {"span", Time, "From its first work to its last."});
        table.columns.push_back(
            {"bubble", Share, "In a pipeline: the share of the steps in which it is idle or waits."});
        for (const ProcessId id : m_withData) {
            const RankReport& rank = m_report.ranks[id];
            Breakdown figures = rank.whole;
            figures.peakMemory = rank.peakMemory;
            // A log or a dump may tell of a rank without timing any of its work.
            if (figures.span == 0)
                addRow(table, id).cells.resize(table.columns.size());
            else
                addBreakdown(addRow(table, id), figures).cells.push_back(orUnknown(rank.bubble));
        }
        for (ProcessId id = 0; id < std::ssize(m_recording.processes); ++id)
            if (m_recording.processes[id].lanes.empty())
                addRow(table, id).cells.resize(table.columns.size());
        return table;
    }

    TraceTable steps() const {
        TraceTable table{{{"rank"}, {"step", Count}}, {}, "The trace marks no steps."};
        addBreakdownColumns(table, {"time", Time, "The step's length on this rank."});
        for (const ProcessId id : m_withData) {
            const std::vector<Phase>& phases = m_recording.processes[id].steps;
            for (std::size_t at = 0; at < phases.size(); ++at)
                if (phases[at].kind == Phase::Kind::Step)
                    addBreakdown(addRow(table, id, {whole(m_report.numberOf(phases[at]))}),
                                 m_report.ranks[id].steps[at])
                        .moment = phases[at].start + 1;
        }
        std::ranges::stable_sort(table.rows, {},
                                 [](const TraceRow& row) { return std::get<std::int64_t>(row.cells[1]); });
        return table;
    }

    TraceTable ops() const {
        TraceTable table{{{"op"},
                          {"runs on"},
                          {"calls", Count},
                          {"total", Time, "Over all ranks, with what is nested inside."},
                          {"mean", Time},
                          {"longest", Time},
                          {"most on", Text, "The rank that spends the most time in it."},
                          {"over mean", Ratio, "That rank's time over the mean of the ranks that run it."}},
                         {},
                         "The trace has no ops."};
        struct Sum {
            OpTime all;
            ProcessId most = -1;
            Nanos mostTime = -1;
            int ranks = 0;
        };
        std::map<std::pair<std::string_view, bool>, Sum> sums;
        for (const ProcessId id : m_withData) {
            for (const OpTime& op : m_report.ranks[id].ops) {
                Sum& sum = sums[{op.name, op.onDevice}];
                sum.all.calls += op.calls;
                sum.all.total += op.total;
                sum.all.longest = std::max(sum.all.longest, op.longest);
                sum.most = op.total > sum.mostTime ? id : sum.most;
                sum.mostTime = std::max(sum.mostTime, op.total);
                ++sum.ranks;
            }
        }
        for (const auto& [key, sum] : sums)
            table.rows.push_back({{std::string(key.first), key.second ? "device" : "host", sum.all.calls, sum.all.total,
                                   sum.all.total / sum.all.calls, sum.all.longest, nameOf(sum.most),
                                   share(sum.mostTime, sum.all.total / sum.ranks)},
                                  sum.most});
        sortDown(table, 3);
        return table;
    }

    TraceTable collectives() const {
        TraceTable table{{{"call"},
                          {"among"},
                          {"at", Time, "When its last member came."},
                          {"size", Size, "What one member puts in."},
                          {"wait", Time, "From the first member to come to the last."},
                          {"transfer", Time, "From the last member to come to the end."},
                          {"came last"}},
                         {},
                         "No communication could be matched across ranks."};
        std::vector<std::string> groups;
        for (const std::vector<ProcessId>& group : m_recording.groups)
            groups.push_back(describeRanks(group));
        std::vector<Moment> firstStarts(m_recording.calls.size(), kNever);
        for (const Lane& lane : m_recording.lanes)
            for (const Track& track : lane.tracks)
                for (std::size_t row = 0; row < track.size(); ++row)
                    if (track.details[row] != kNoDetail &&
                        m_recording.sites[track.sites[row]].kind == SpanKind::Communication)
                        firstStarts[track.details[row]] = std::min(firstStarts[track.details[row]], track.starts[row]);
        for (CallId id = 0; id < m_recording.calls.size(); ++id) {
            const Call& call = m_recording.calls[id];
            const bool met = call.end != kNever;
            const bool hasLast = met && call.lastArrival >= 0;
            table.rows.push_back(
                {{std::string(shardscope::nameOf(call.kind)), groups[call.group], known(met ? call.transferStart : -1),
                  known(call.bytes), known(hasLast ? call.transferStart - firstStarts[id] : -1),
                  known(met ? call.end - call.transferStart : -1), hasLast ? nameOf(call.lastArrival) : TraceCell()},
                 call.lastArrival,
                 std::min(call.transferStart, m_recording.end),
                 id});
        }
        return table;
    }

    TraceTable stragglers() const {
        TraceTable table{{{"rank"},
                          {"collectives", Count},
                          {"came last", Count},
                          {"late", Time, "How long after the median rank it came, where it was last or nearly so."},
                          {"waited", Time, "How long before the last rank it came."},
                          {"steps held up", Count, "The steps of which it held up a twentieth or more."}},
                         {},
                         "No collective ties two ranks together, so none can be called late."};
        for (const ProcessId id : m_withData)
            if (const Lateness& one = m_report.stragglers.lateness[id]; one.meetings > 0)
                addRow(table, id, {one.meetings, one.timesLast, one.late, one.waited, whole(one.stepsHeldUp)});
        sortDown(table, 3);
        return table;
    }

    TraceTable whatIf() const {
        TraceTable table{
            {{"made typical"},
             {"step", Time, "The mean step, replayed with these ranks taking the job's usual time for each op."},
             {"saves", Time},
             {"of the step", Share},
             {"slowdown", Ratio, "The ideal step with only these ranks as recorded, over the ideal step."}},
            {},
            "A what-if needs at least two ranks that wait for each other."};
        const auto& figures = m_report.stragglers.whatIf;
        if (!figures)
            return table;
        const auto add = [&](std::string name, Nanos step, TraceCell slowdown) -> TraceRow& {
            return table.rows.emplace_back(
                TraceRow{{std::move(name), step, figures->recorded - step,
                          share(figures->recorded - step, figures->recorded), std::move(slowdown)}});
        };
        for (const Suspect& suspect : figures->suspects) {
            TraceRow& row = add(suspect.name(), suspect.stepIfTypical, suspect.slowdown);
            row.process = suspect.processes.front();
            row.marked = suspect.processes == m_report.stragglers.processes;
        }
        sortDown(table, 2);
        add("nothing, as recorded", figures->recorded, {});
        add("no host delays", figures->noDelay, figures->slowdown());
        add("all ranks, and no host delays", figures->ideal, 1.0);
        std::rotate(table.rows.begin(), table.rows.end() - 3, table.rows.end());
        return table;
    }

    TraceTable path() const {
        TraceTable table{{{"rank"},
                          {"span"},
                          {"count", Count},
                          {"time", Time, "On the critical path, over all steps."},
                          {"of the path", Share}},
                         {},
                         "There is no critical path: the trace has no work, or over a million spans in a step."};
        std::map<std::pair<ProcessId, std::string_view>, std::tuple<std::int64_t, Nanos, Moment>> sums;
        Nanos total = 0;
        const auto add = [&](const PathLeg& leg, std::string_view name, Nanos time) {
            auto& [count, sum, moment] =
                sums.try_emplace({m_recording.lanes[leg.span.lane].process, name}, 0, 0, leg.to).first->second;
            ++count;
            sum += time;
            total += time;
        };
        for (const PathLeg& leg : m_report.criticalPath) {
            add(leg, m_recording.sites[leg.span.site].name, leg.to - leg.from);
            if (leg.delay > 0)
                add(leg, "(between spans)", leg.delay);
        }
        for (const auto& [key, sum] : sums)
            addRow(table, key.first,
                   {std::string(key.second), std::get<0>(sum), std::get<1>(sum), share(std::get<1>(sum), total)})
                .moment = std::get<2>(sum);
        sortDown(table, 3);
        return table;
    }

    TraceTable streams() const {
        TraceTable table{{{"rank"},
                          {"stream"},
                          {"host wait", Time, "Gaps before work that the host launched after the stream fell idle."},
                          {"launch gaps", Time, "Other gaps of under 30 µs."},
                          {"other gaps", Time},
                          {"longest queue", Count, "The most kernels launched and not yet started."}},
                         {},
                         "The trace has no device streams."};
        for (const ProcessId id : m_withData) {
            for (const LaneId lane : m_recording.processes[id].lanes) {
                const StreamGaps& gaps = m_report.gaps[lane];
                const bool launched = gaps.longestQueue > 0;
                if (m_recording.lanes[lane].kind != LaneKind::Host)
                    addRow(table, id,
                           {m_recording.lanes[lane].name, known(launched ? gaps.hostWait : -1), gaps.kernelWait,
                            gaps.other, known(launched ? gaps.longestQueue : -1)});
            }
        }
        return table;
    }

    TraceTable clocks() const {
        TraceTable table{
            {{"rank"},
             {"offset", Time, "What is added to the rank's own times."},
             {"basis"},
             {"fitted", Time, "The offset that makes its collectives end with those of the ranks before it."},
             {"residual", Time, "The median distance between those ends that remains."},
             {"ends compared", Count}},
            {},
            "These ranks were on one clock from the start."};
        for (const ProcessId id : m_report.facts.clocks.empty() ? std::vector<ProcessId>() : m_withData) {
            const RankClock& clock = m_report.facts.clocks[id];
            addRow(table, id,
                   {clock.offset, std::string(shardscope::nameOf(clock.basis)), orUnknown(clock.fitted),
                    orUnknown(clock.residual), clock.samples})
                .marked = clock.basis == RankClock::Basis::Chosen;
        }
        return table;
    }

    TraceTable files() const {
        TraceTable table{{{"file"},
                          {"format"},
                          {"ranks"},
                          {"events", Count},
                          {"spans", Count},
                          {"skipped", Count},
                          {"repaired", Count},
                          {"note"}},
                         {},
                         "No file of events was read."};
        const auto sum = [](const auto& causes) {
            std::int64_t total = 0;
            for (const auto& [cause, count] : causes)
                total += count;
            return total;
        };
        for (const ImportedFile& file : m_report.facts.files) {
            const auto count = [&](std::int64_t figure) { return known(file.counts.events > 0 ? figure : -1); };
            table.rows.push_back(
                {{file.file.name(), file.format, file.ranks.empty() ? TraceCell() : formatRanks(file.ranks),
                  count(file.counts.events), count(file.counts.spans), count(sum(file.counts.skipped)),
                  count(sum(file.counts.repaired)),
                  !file.leftOut.empty()   ? "left out: " + file.leftOut
                  : file.counts.truncated ? "cut short"
                                          : ""},
                 file.ranks.empty() ? -1 : file.ranks.front()});
        }
        return table;
    }

private:
    TraceCell nameOf(ProcessId id) const { return m_recording.processes[id].name; }

    TraceRow& addRow(TraceTable& table, ProcessId id, std::vector<TraceCell> cells = {}) const {
        cells.insert(cells.begin(), nameOf(id));
        return table.rows.emplace_back(
            TraceRow{.cells = std::move(cells),
                     .process = id,
                     .marked = std::ranges::binary_search(m_report.stragglers.processes, id)});
    }

    static void addBreakdownColumns(TraceTable& table, const TraceColumn& length) {
        table.columns.insert(table.columns.end(),
                             {length,
                              {"compute", Time, "Covered by compute on any stream."},
                              {"communication", Time, "Covered by communication, with its waiting."},
                              {"waiting", Time, "In a collective whose last member had not come."},
                              {"overlap", Time, "Compute and communication at once."},
                              {"idle", Time, "Nothing runs on the device, or where there is none, no op."},
                              {"peak memory", Size}});
    }

    static TraceRow& addBreakdown(TraceRow& row, const Breakdown& figures) {
        row.cells.insert(row.cells.end(), {figures.span, figures.compute, figures.communication, figures.waiting,
                                           figures.overlap, figures.idle, known(figures.peakMemory)});
        row.breakdown = figures;
        return row;
    }

    static void sortDown(TraceTable& table, std::size_t column) {
        std::ranges::stable_sort(table.rows, std::greater(),
                                 [column](const TraceRow& row) { return std::get<std::int64_t>(row.cells[column]); });
    }

    const Recording& m_recording;
    const TraceReport& m_report;
    std::vector<ProcessId> m_withData;
};

} // namespace

std::vector<std::string> traceTableNames() {
    return {"ranks", "steps", "ops", "collectives", "stragglers", "what-if", "path", "streams", "clocks", "files"};
}

TraceTable traceTable(TraceTableKind kind, const Recording& recording, const TraceReport& report) {
    static constexpr TraceTable (Tables::*kMakers[])()
        const = {&Tables::ranks,  &Tables::steps, &Tables::ops,     &Tables::collectives, &Tables::stragglers,
                 &Tables::whatIf, &Tables::path,  &Tables::streams, &Tables::clocks,      &Tables::files};
    return (Tables(recording, report).*kMakers[static_cast<std::size_t>(kind)])();
}

std::string cellText(const TraceCell& cell, FigureUnit unit) {
    if (const auto* text = std::get_if<std::string>(&cell))
        return *text;
    if (const auto* real = std::get_if<double>(&cell))
        return unit == Share ? (*real < 0 ? "-" : "") + formatPercent(std::abs(*real)) : fmt::format("{:.2f}×", *real);
    if (const auto* figure = std::get_if<std::int64_t>(&cell); figure != nullptr && unit == FigureUnit::SizeChange)
        return (*figure < 0 ? "-" : "") + formatBytes(std::abs(*figure));
    if (const auto* figure = std::get_if<std::int64_t>(&cell))
        return unit == Time   ? (*figure < 0 ? "-" : "") + formatTime(std::abs(*figure))
               : unit == Size ? formatBytes(*figure)
                              : formatCount(*figure);
    return std::string(kUnknownText);
}

std::string exactCellText(const TraceCell& cell, FigureUnit unit) {
    if (const auto* text = std::get_if<std::string>(&cell))
        return *text;
    if (const auto* real = std::get_if<double>(&cell))
        return fmt::format("{:.6g}", *real);
    if (const auto* figure = std::get_if<std::int64_t>(&cell))
        return unit == Time ? fmt::format("{}{}.{:03}", *figure < 0 ? "-" : "", std::abs(*figure) / 1000,
                                          std::abs(*figure) % 1000)
                            : std::to_string(*figure);
    return {};
}

TextTable asTextTable(const TraceTable& table, bool exact) {
    TextTable text;
    for (const TraceColumn& column : table.columns)
        text.header.push_back(column.name + (exact && column.unit == Time   ? " (us)"
                                             : exact && column.unit == Size ? " (bytes)"
                                                                            : ""));
    for (const TraceRow& row : table.rows) {
        if (row.marked && text.markedRow < 0)
            text.markedRow = static_cast<int>(text.rows.size());
        std::vector<std::string>& cells = text.rows.emplace_back();
        for (std::size_t at = 0; at < row.cells.size(); ++at)
            cells.push_back((exact ? exactCellText : cellText)(row.cells[at], table.columns[at].unit));
    }
    return text;
}

} // namespace shardscope
