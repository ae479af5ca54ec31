#pragma once

// The few words and figures that head the window and the report.

#include "workspace/workspace.h"

namespace shardscope {

struct RunVerdict {
    /// "Hang", or "Finished with 2 warnings".
    std::string text;
    /// Info if nothing is wrong.
    Severity severity = Severity::Info;
};

struct SummaryFigure {
    std::string caption;
    std::string value;
    /// What it means, or its exact value.
    std::string about;
};

RunVerdict verdictOfRun(const Workspace& workspace);
/// The most telling first.
std::vector<SummaryFigure> summaryFigures(const Workspace& workspace);

} // namespace shardscope
