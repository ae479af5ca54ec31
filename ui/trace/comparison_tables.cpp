#include "ui/trace/comparison_tables.h"

#include "base/units.h"

#include <map>

namespace shardscope {
namespace {

TraceTable tableOf(ComparisonTableKind kind, const std::vector<OpChange>& changes, bool perStep,
                   const Recording& first) {
    const bool hasRank = kind != ComparisonTableKind::ByOp;
    const bool hasOp = kind != ComparisonTableKind::ByRank;
    const std::string time = std::string(hasOp ? "time" : "busy") + (perStep ? " per step" : "");
    TraceTable table{.whenEmpty = "No rank has ops in both recordings."};
    if (hasOp)
        table.columns.push_back({"op"});
    if (hasRank)
        table.columns.push_back({"rank"});
    table.columns.insert(table.columns.end(),
                         {{"calls in A", FigureUnit::Count, "Over the whole of the recording."},
                          {"calls in B", FigureUnit::Count, "Over the whole of the recording."},
                          {time + " in A", FigureUnit::Time},
                          {time + " in B", FigureUnit::Time},
                          {"change", FigureUnit::Time, "B minus A, so it is positive where B takes longer."},
                          {"relative", FigureUnit::Share, "The change, as a share of the time in A."}});

    std::map<std::string_view, ProcessId> processes;
    for (ProcessId id = 0; id < std::ssize(first.processes); ++id)
        processes.emplace(first.processes[id].name, id);
    for (const OpChange& change : changes) {
        TraceRow row;
        if (hasOp)
            row.cells.emplace_back(change.op);
        if (hasRank)
            row.cells.emplace_back(change.process);
        if (const auto process = processes.find(change.process); hasRank && process != processes.end())
            row.process = process->second;
        for (const int side : {0, 1})
            row.cells.emplace_back(change.calls[side]);
        for (const int side : {0, 1})
            row.cells.push_back(change.calls[side] > 0 ? TraceCell(change.time[side]) : TraceCell());
        // An op that never ran took no time, but nothing is known of a rank that one side lacks.
        const bool inBoth = change.calls[0] > 0 && change.calls[1] > 0;
        row.cells.push_back(inBoth || hasOp ? TraceCell(change.change()) : TraceCell());
        row.cells.push_back(inBoth && change.time[0] > 0
                                ? TraceCell(static_cast<double>(change.change()) / static_cast<double>(change.time[0]))
                                : TraceCell());
        table.rows.push_back(std::move(row));
    }
    return table;
}

} // namespace

TraceTable comparisonTable(ComparisonTableKind kind, const RecordingComparison& comparison,
                           const Recording& pointedTo) {
    const std::array lists = {&comparison.byOp, &comparison.byProcess, &comparison.byOpAndProcess};
    return tableOf(kind, *lists[static_cast<std::size_t>(kind)], comparison.perStep, pointedTo);
}

Result<ComparisonTables> compareWithInput(const Recording& first, const std::filesystem::path& other,
                                          Progress& progress) {
    const WorkspacePtr second = SS_TRY(openWorkspace({other}, {}, progress));
    if (!second->recording)
        return fail(Location{other.string()}, "nothing ran, so there is no recording to compare");
    const RecordingComparison comparison = compareRecordings(first, *second->recording);
    ComparisonTables result;
    for (std::size_t kind = 0; kind < result.tables.size(); ++kind)
        result.tables[kind] = comparisonTable(static_cast<ComparisonTableKind>(kind), comparison, first);
    const auto origin = [](const Recording& recording) { return recording.measured ? "measured" : "simulated"; };
    result.summary =
        fmt::format("{} takes {} in A (open, {}) and {} in B ({}, {}).", comparison.perStep ? "A step" : "The whole",
                    formatTime(comparison.length[0]), origin(first), formatTime(comparison.length[1]), second->title,
                    origin(*second->recording));
    // A hang or a damaged file changes what the figures mean, and B has no panel of findings.
    for (const Finding& finding : second->findings)
        if (finding.severity != Severity::Info)
            result.summary += " In B: " + finding.message;
    return result;
}

} // namespace shardscope
