#pragma once

#include "analysis/trace_comparison.h"
#include "app/command.h"

namespace shardscope {

/// `trace A --compare B`. If `csvFile` is not empty, it gets a row for each op on each process.
Result<Report> reportComparison(const Recording& first, const Recording& second, const std::string& csvFile);
Result<Report> reportComparison(const RecordingComparison& comparison, const std::string& csvFile);

/// The tables of time, bytes and memory. With `onlyChanged`, the rows that are the same on both sides are left out.
std::string describeChanges(const RecordingComparison& comparison, bool onlyChanged);

} // namespace shardscope
