#pragma once

// The open recording (A) beside another one (B), as tables like the trace's own.

#include "analysis/trace_comparison.h"
#include "workspace/trace_tables.h"
#include "workspace/workspace.h"

namespace shardscope {

enum class ComparisonTableKind : std::uint8_t { ByOp, ByRank, ByOpAndRank };

struct ComparisonTables {
    /// In the order of ComparisonTableKind.
    std::array<TraceTable, 3> tables;
    /// What B is, and how long each side takes.
    std::string summary;
};

/// Rows point to the processes of `pointedTo`.
TraceTable comparisonTable(ComparisonTableKind kind, const RecordingComparison& comparison, const Recording& pointedTo);

/// Opens `other`, and simulates it if it is a scenario. Rows point to the processes of `first`.
Result<ComparisonTables> compareWithInput(const Recording& first, const std::filesystem::path& other,
                                          Progress& progress);

} // namespace shardscope
