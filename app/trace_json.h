#pragma once

#include "app/command.h"
#include "workspace/trace_report.h"

namespace shardscope {

Json traceJson(const Recording& recording, const TraceReport& report);

/// For `info`: a trace's format, ranks and counts.
Result<void> describeTrace(const std::filesystem::path& file, Report& report, Progress& progress);

} // namespace shardscope
