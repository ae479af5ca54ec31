#include "analysis/value_comparison.h"

#include "ps/report.h"
#include "recording/queries.h"
#include "sim/run_findings.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

using ChangeKind = ValueChange::Kind;

/// Calls `visit` with each output of each op that a process ran, lane by lane in order, until it gives false.
void forEachOutput(const Recording& recording, LaneId lane, Moment until,
                   const std::function<bool(const Span&, const std::string&)>& visit) {
    forEachSpan(recording, lane, 0, 0, until, [&](const Span& span) {
        const Site& site = recording.sites[span.site];
        if (site.program < 0 || !site.op.valid() || span.open)
            return true;
        const Program& program = *recording.programs[site.program];
        return std::ranges::all_of(program.op(site.op).allOutputs(),
                                   [&](VarId output) { return visit(span, program.variable(output).name); });
    });
}

void addMissing(const std::string& name, std::optional<int> step, bool inFirst, std::vector<ValueChange>& changes) {
    changes.push_back(
        {.name = name, .step = step, .kind = inFirst ? ChangeKind::OnlyInFirst : ChangeKind::OnlyInSecond});
}

std::vector<ps::Key> lastKeysOf(const PsReport& report, int table) {
    std::vector<ps::Key> keys;
    for (int server = 0; server < report.servers; ++server)
        std::ranges::copy(ps::keysAt(report, table, server, kNever), std::back_inserter(keys));
    std::ranges::sort(keys);
    return keys;
}

} // namespace

std::string_view nameOf(ValueChange::Kind kind) {
    static constexpr std::array<std::string_view, 6> names = {"same",      "differs",   "other shape",
                                                              "only in A", "only in B", "unknown"};
    return names[static_cast<std::size_t>(kind)];
}

ValueChange compareTensors(std::string name, const Tensor& first, const Tensor& second) {
    ValueChange change{.name = std::move(name), .count = second.count()};
    if (first.sized() && second.sized() && first.shape() != second.shape() &&
        (first.count() != 1 || second.count() != 1))
        change.kind = ChangeKind::OtherShape;
    else if (!first.known() || !second.known())
        change.kind = ChangeKind::Unknown;
    if (change.kind != ChangeKind::Same || change.count == 0)
        return change;
    change.values = {first.at(0), second.at(0)};
    if (identical(first, second))
        return change;
    const bool integers = !isFloating(first.dtype()) && !isFloating(second.dtype());
    for (std::int64_t i = 0; i < change.count; ++i) {
        const double a = first.at(i), b = second.at(i);
        if (integers ? first.integerAt(i) == second.integerAt(i) : a == b || (std::isnan(a) && std::isnan(b)))
            continue;
        const double distance = std::isnan(a - b) ? HUGE_VAL : std::max(std::abs(a - b), integers ? 1.0 : 0.0);
        if (++change.differing == 1 || distance > change.largest) {
            change.element = i;
            change.largest = distance;
            change.values = {a, b};
        }
    }
    change.kind = change.differing > 0 ? ChangeKind::Differs : ChangeKind::Same;
    return change;
}

std::vector<ValueChange> compareResults(const Run& first, const Run& second) {
    std::vector<ValueChange> changes;
    std::map<std::string, std::array<std::span<const Tensor>, 2>> fetched;
    for (const auto& [name, values] : first.fetched)
        fetched[name][0] = values;
    for (const auto& [name, values] : second.fetched)
        fetched[name][1] = values;
    for (const auto& [name, sides] : fetched) {
        for (std::size_t step = 0; step < std::max(sides[0].size(), sides[1].size()); ++step) {
            if (step >= sides[0].size() || step >= sides[1].size())
                addMissing(name, static_cast<int>(step), step < sides[0].size(), changes);
            else
                changes.emplace_back(compareTensors(name, sides[0][step], sides[1][step])).step =
                    static_cast<int>(step);
        }
    }
    for (const auto& [name, value] : first.parameters) {
        if (const auto other = second.parameters.find(name); other != second.parameters.end())
            changes.push_back(compareTensors(name, value, other->second));
        else
            addMissing(name, std::nullopt, true, changes);
    }
    for (const auto& [name, value] : second.parameters)
        if (!first.parameters.contains(name))
            addMissing(name, std::nullopt, false, changes);
    return changes;
}

std::vector<ValueChange> compareTables(const PsReport& first, const PsReport& second) {
    std::vector<ValueChange> changes;
    for (const ps::Table& table : first.plan->tables) {
        const auto other = std::ranges::find(second.plan->tables, table.name, &ps::Table::name);
        const auto hasKeys = [](const ps::Table& one) {
            return one.kind == ps::TableKind::Sparse || one.kind == ps::TableKind::Geo;
        };
        if (!hasKeys(table) || other == second.plan->tables.end() || !hasKeys(*other))
            continue;
        if (first.detailUntil != kNever || second.detailUntil != kNever) {
            changes.push_back({.name = "table " + table.name, .kind = ChangeKind::Unknown});
            continue;
        }
        const std::array keys = {lastKeysOf(first, table.id), lastKeysOf(second, other->id)};
        std::vector<ps::Key> common;
        std::ranges::set_intersection(keys[0], keys[1], std::back_inserter(common));
        const std::array rows = {ps::rowsAt(first, table.id, common, kNever),
                                 ps::rowsAt(second, other->id, common, kNever)};
        std::array<std::vector<float>, 2> fields;
        for (std::size_t row = 0; row < common.size(); ++row) {
            // A row that has no embedx part yet reads as zeros there.
            const std::size_t end = fields[0].size() + std::max(rows[0][row].values.size(), rows[1][row].values.size());
            for (const int side : {0, 1}) {
                std::ranges::copy(rows[side][row].values, std::back_inserter(fields[side]));
                fields[side].resize(end);
            }
        }
        const auto count = [&](int side) {
            return Tensor::filled(DType::Int64, {}, static_cast<double>(keys[side].size()));
        };
        const auto flat = [&](int side) {
            return Tensor::of(DType::Float32, {std::ssize(fields[side])}, fields[side]);
        };
        changes.push_back(compareTensors("rows of " + table.name, count(0), count(1)));
        changes.push_back(compareTensors("table " + table.name, flat(0), flat(1)));
    }
    return changes;
}

std::optional<FirstDifference> firstDifference(const Recording& first, const Recording& second,
                                               const Progress& progress) {
    if (!first.values || !second.values ||
        !std::ranges::equal(first.processes, second.processes, {}, &Process::name, &Process::name))
        return std::nullopt;
    std::optional<FirstDifference> found;
    for (ProcessId process = 0; process < std::ssize(second.processes); ++process) {
        for (const LaneId lane : second.processes[process].lanes) {
            const std::vector<LaneId>& others = first.processes[process].lanes;
            const auto other =
                std::ranges::find(others, second.lanes[lane].name, [&](LaneId one) { return first.lanes[one].name; });
            if (other == others.end())
                continue;
            // By variable: when each write began and ended in the first, and how many the second has had.
            std::map<std::string_view, std::pair<std::vector<std::pair<Moment, Moment>>, std::size_t>> writes;
            forEachOutput(first, *other, kNever, [&](const Span& span, const std::string& name) {
                writes[name].first.emplace_back(span.start, span.end);
                return true;
            });
            const Moment until = found ? *found->place.moment - 1 : kNever;
            forEachOutput(second, lane, until, [&](const Span& span, const std::string& name) {
                auto& [spans, seen] = writes[name];
                if (seen == spans.size() || span.end > until)
                    return true;
                const std::pair<Moment, Moment> firstSpan = spans[seen++];
                const auto was = first.values->peek(process, name, firstSpan.second);
                const auto is = second.values->peek(process, name, span.end);
                // An op that was cut short wrote nothing, and what stands there is older.
                if (!was || !is || was->written <= firstSpan.first || is->written <= span.start)
                    return true;
                ValueChange change = compareTensors(name, was->value.tensor(), is->value.tensor());
                if (change.kind != ChangeKind::Differs)
                    return !progress.stopRequested();
                Place place = placeOf(second, process, span.site, span.end);
                place.variable = name;
                place.element = change.element;
                if (!place.rank)
                    place.process = process;
                found = {std::move(change),
                         std::move(place),
                         second.processes[process].name,
                         second.sites[span.site].name,
                         process,
                         {firstSpan.second, span.end}};
                return false;
            });
        }
    }
    return found;
}

} // namespace shardscope
