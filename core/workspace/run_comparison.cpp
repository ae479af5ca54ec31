#include "workspace/run_comparison.h"

#include "base/units.h"

#include <algorithm>

namespace shardscope {
namespace {

/// Where two tracks first differ, or `kNever`. A row that differs only in length does so where the shorter one ends.
Moment partingOfTracks(const Recording& first, const Track& a, const Recording& second, const Track& b) {
    for (std::size_t row = 0; row < std::min(a.size(), b.size()); ++row) {
        if (a.starts[row] != b.starts[row] || first.sites[a.sites[row]].name != second.sites[b.sites[row]].name)
            return std::min(a.starts[row], b.starts[row]);
        if (a.ends[row] != b.ends[row])
            return std::min(a.ends[row], b.ends[row]);
    }
    return a.size() == b.size() ? kNever : a.size() > b.size() ? a.starts[b.size()] : b.starts[a.size()];
}

Moment partingOf(const Recording& first, const Recording& second) {
    if (!std::ranges::equal(first.processes, second.processes, {}, &Process::name, &Process::name))
        return 0;
    const Track none;
    Moment parting = kNever;
    for (std::size_t process = 0; process < first.processes.size(); ++process) {
        const std::vector<LaneId>&a = first.processes[process].lanes, &b = second.processes[process].lanes;
        for (std::size_t lane = 0; lane < std::max(a.size(), b.size()); ++lane)
            parting = std::min(parting,
                               partingOfTracks(first, lane < a.size() ? first.lanes[a[lane]].tracks.front() : none,
                                               second, lane < b.size() ? second.lanes[b[lane]].tracks.front() : none));
    }
    const auto [a, b] = std::ranges::mismatch(first.flows, second.flows, [](const Flow& one, const Flow& other) {
        return one.sent == other.sent && one.arrived == other.arrived && one.bytes == other.bytes;
    });
    return std::min({parting, a == first.flows.end() ? kNever : a->sent, b == second.flows.end() ? kNever : b->sent});
}

std::string numberText(double number) {
    return fmt::format("{:.7g}", number);
}

ComparedFigure figureOf(std::string name, std::array<std::int64_t, 2> sides, std::string (*format)(std::int64_t)) {
    const bool known = std::ranges::min(sides) >= 0 && std::ranges::max(sides) != kNever;
    return {std::move(name),
            {format(sides[0]), format(sides[1])},
            known ? describeChange(sides[0], sides[1], format) : std::string(kUnknownText),
            !known || sides[0] == sides[1] ? 0
            : sides[1] > sides[0]          ? 1
                                           : -1};
}

ComparedFigure outcomeFigure(const RunComparison& comparison) {
    ComparedFigure figure{"outcome"};
    std::array<bool, 2> finished = {true, true};
    for (const int side : {0, 1}) {
        const auto& run = comparison.sides[side]->run;
        figure.sides[side] = run ? nameOf(run->outcome) : "measured";
        finished[side] = !run || run->outcome == Outcome::Finished;
    }
    figure.verdict = static_cast<int>(finished[0]) - static_cast<int>(finished[1]);
    figure.change = figure.verdict > 0                   ? "B does not finish"
                    : figure.verdict < 0                 ? "only B finishes"
                    : figure.sides[0] == figure.sides[1] ? "same"
                                                         : "";
    return figure;
}

/// It shows the last one-number fetch that both have, which is usually the loss.
ComparedFigure valueFigure(const RunComparison& comparison) {
    using Kind = ValueChange::Kind;
    ComparedFigure figure{"values", {std::string(kUnknownText), std::string(kUnknownText)}};
    const auto differing = std::ranges::count(comparison.values, Kind::Differs, &ValueChange::kind);
    for (const ValueChange& change : comparison.values) {
        if (change.step && change.count == 1 && change.kind <= Kind::Differs) {
            figure.name = fmt::format("{}, step {}", change.name, *change.step + 1);
            figure.sides = {fmt::format("{:.5g}", change.values[0]), fmt::format("{:.5g}", change.values[1])};
        }
    }
    figure.verdict = comparison.sameValues == false ? 1 : 0;
    figure.change = !comparison.sameValues   ? "values not compared"
                    : *comparison.sameValues ? "all values the same"
                    : differing > 0 ? fmt::format("{} of {} results differ", differing, comparison.values.size())
                    : comparison.firstDifference ? "values differ on the way"
                                                 : "other results";
    return figure;
}

} // namespace

bool RunComparison::identical() const {
    return partsAt == kNever && sameValues != false && recordings.sent.bytes[0] == recordings.sent.bytes[1] &&
           std::ranges::all_of(recordings.memoryByProcess,
                               [](const SizeChange& one) { return one.bytes[0] == one.bytes[1]; }) &&
           (!sides[0]->run || !sides[1]->run || sides[0]->run->outcome == sides[1]->run->outcome);
}

Result<RunComparison> compareRuns(const WorkspacePtr& first, const WorkspacePtr& second, Progress& progress) {
    for (const WorkspacePtr& side : {first, second})
        if (!side->recording)
            return fail(Location{side->paths.empty() ? "" : side->paths.front().string()},
                        "nothing ran, so there is no recording to compare");
    progress.begin("Comparing the two runs");
    RunComparison comparison{{first, second}, compareRecordings(*first->recording, *second->recording)};
    for (const int side : {0, 1}) {
        const auto& run = comparison.sides[side]->run;
        if (run && !comparison.sides[side]->recording->measured)
            comparison.stepTime[side] = run->stepTime;
        else if (comparison.recordings.perStep)
            comparison.stepTime[side] = comparison.recordings.length[side];
    }
    comparison.partsAt = partingOf(*first->recording, *second->recording);
    if (!first->run || !second->run)
        return comparison;

    using Kind = ValueChange::Kind;
    comparison.values = compareResults(*first->run, *second->run);
    if (first->ps && second->ps)
        std::ranges::move(compareTables(*first->ps, *second->ps), std::back_inserter(comparison.values));
    const bool computed = first->job && second->job && first->job->fidelity == Fidelity::Values &&
                          second->job->fidelity == Fidelity::Values;
    if (computed)
        comparison.firstDifference = firstDifference(*first->recording, *second->recording, progress);
    const auto count = [&](Kind kind) { return std::ranges::count(comparison.values, kind, &ValueChange::kind); };
    // Two plans of one job rightly hold other pieces on the way to the same results.
    if (count(Kind::Same) + count(Kind::Unknown) < std::ssize(comparison.values) ||
        (comparison.firstDifference && (comparison.values.empty() || first->layouts == second->layouts)))
        comparison.sameValues = false;
    else if (count(Kind::Unknown) == 0 && !comparison.values.empty())
        comparison.sameValues = true;
    if (comparison.sameValues == true)
        comparison.firstDifference.reset();
    return progress.stopRequested() ? cancelled() : Result<RunComparison>(std::move(comparison));
}

std::string describeChange(std::int64_t from, std::int64_t to, std::string (*format)(std::int64_t)) {
    if (from == to)
        return "same";
    const std::string sign = to > from ? "+" : "-";
    const std::int64_t size = std::abs(to - from);
    return sign + format(size) +
           (from > 0
                ? fmt::format(" ({}{})", sign, formatPercent(static_cast<double>(size) / static_cast<double>(from)))
                : "");
}

std::vector<ComparedFigure> headlinesOf(const RunComparison& comparison) {
    const RecordingComparison& recordings = comparison.recordings;
    std::vector<ComparedFigure> figures = {
        outcomeFigure(comparison),
        recordings.perStep ? figureOf("step time", comparison.stepTime, formatTime)
                           : figureOf("time", recordings.length, formatTime),
        figureOf(recordings.perStep ? "sent per step" : "sent", recordings.sent.bytes, formatBytes),
        figureOf("peak memory", recordings.peakMemory.bytes, formatBytes), valueFigure(comparison)};
    // A run that stops short does less of everything, which is no gain.
    for (ComparedFigure& figure : std::span(figures).subspan(1, 3)) {
        if (figures.front().verdict != 0 && figure.verdict != 0) {
            figure.change = figures.front().verdict > 0 ? "B stops short" : "A stops short";
            figure.verdict = 0;
        }
    }
    return figures;
}

std::string describeFirstDifference(const RunComparison& comparison) {
    const auto& first = comparison.firstDifference;
    if (!first)
        return "";
    return fmt::format("The first value to differ is '{}' on {}, from {}{}: element {} is {} in A and {} in B.",
                       first->change.name, first->process, first->op,
                       first->place.step ? fmt::format(" in step {}", *first->place.step + 1) : "",
                       first->change.element, numberText(first->change.values[0]), numberText(first->change.values[1]));
}

TraceTable valueTable(const RunComparison& comparison) {
    using Kind = ValueChange::Kind;
    TraceTable table{.columns = {{"value"},
                                 {"after step", FigureUnit::Count, "A dash stands for the end of the run."},
                                 {"verdict"},
                                 {"differing", FigureUnit::Count, "The elements that are not the same."},
                                 {"of", FigureUnit::Count},
                                 {"in A", FigureUnit::Text, "The element that differs most."},
                                 {"in B", FigureUnit::Text, "The element that differs most."},
                                 {"change", FigureUnit::Text, "The largest difference of any element."}},
                     .whenEmpty = "Neither side has fetched values or parameters. Name some under 'fetch'."};
    for (const ValueChange& change : comparison.values) {
        const bool compared = change.kind <= Kind::Differs;
        const bool shown = change.kind == Kind::Differs || (compared && change.count == 1);
        const auto number = [](bool known, double value) { return known ? TraceCell(numberText(value)) : TraceCell(); };
        table.rows.push_back(
            {.cells = {change.name, change.step ? TraceCell(std::int64_t{*change.step + 1}) : TraceCell(),
                       std::string(nameOf(change.kind)), compared ? TraceCell(change.differing) : TraceCell(),
                       compared ? TraceCell(change.count) : TraceCell(), number(shown, change.values[0]),
                       number(shown, change.values[1]), number(compared, change.largest)},
             .marked = change.kind != Kind::Same && change.kind != Kind::Unknown});
    }
    std::ranges::stable_sort(table.rows, std::greater<>(), &TraceRow::marked);
    return table;
}

TraceTable sizeTable(std::span<const SizeChange> changes, std::string what) {
    TraceTable table{.columns = {{std::move(what)},
                                 {"in A", FigureUnit::Size},
                                 {"in B", FigureUnit::Size},
                                 {"change", FigureUnit::SizeChange, "B minus A."},
                                 {"relative", FigureUnit::Share, "The change, as a share of A."}},
                     .whenEmpty = "Neither side has any."};
    for (const SizeChange& change : changes) {
        const auto [a, b] = change.bytes;
        const bool known = a >= 0 && b >= 0;
        table.rows.push_back(
            {{change.name, a >= 0 ? TraceCell(a) : TraceCell(), b >= 0 ? TraceCell(b) : TraceCell(),
              known ? TraceCell(b - a) : TraceCell(),
              known && a > 0 ? TraceCell(static_cast<double>(b - a) / static_cast<double>(a)) : TraceCell()}});
    }
    return table;
}

} // namespace shardscope
