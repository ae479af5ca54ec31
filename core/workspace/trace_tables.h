#pragma once

// A report's figures in rows and columns, the same in the window, in text and in CSV.

#include "workspace/trace_report.h"

namespace shardscope {

enum class TraceTableKind : std::uint8_t {
    Ranks,
    Steps,
    Ops,
    Collectives,
    Stragglers,
    WhatIf,
    Path,
    Streams,
    Clocks,
    Files
};
/// As on the command line, in the order above.
std::vector<std::string> traceTableNames();

enum class FigureUnit : std::uint8_t { Text, Count, Time, Size, SizeChange, Share, Ratio };

struct TraceColumn {
    std::string name;
    FigureUnit unit = FigureUnit::Text;
    /// What the figure means, as a sentence.
    std::string about;
};

/// Unknown, text, a whole number (nanoseconds for a time), or a share or ratio.
using TraceCell = std::variant<std::monostate, std::string, std::int64_t, double>;

struct TraceRow {
    std::vector<TraceCell> cells;
    /// What the row is about, if anything.
    ProcessId process = -1;
    std::optional<Moment> moment;
    std::optional<CallId> call;
    std::optional<Breakdown> breakdown;
    /// It is a straggler's, or otherwise the row to look at.
    bool marked = false;
};

struct TraceTable {
    std::vector<TraceColumn> columns;
    std::vector<TraceRow> rows;
    /// What to say if there is no row.
    std::string whenEmpty;
};

TraceTable traceTable(TraceTableKind kind, const Recording& recording, const TraceReport& report);

/// "12.4 ms", or a dash.
std::string cellText(const TraceCell& cell, FigureUnit unit);
/// "12400.125": microseconds, bytes or a plain number, and nothing if it is unknown.
std::string exactCellText(const TraceCell& cell, FigureUnit unit);
/// Exact tables name their units in the header.
TextTable asTextTable(const TraceTable& table, bool exact);

} // namespace shardscope
