#pragma once

// The steps of `openTables`.

#include "io/ps_config.h"
#include "workspace/tables_report.h"

namespace shardscope {

/// Applies the request's options, and then every default that Paddle would. Assumptions are added to `setup`.
Result<ps::Plan> planWithoutProgram(TableSetup& setup, const TablesRequest& request);

/// Streams the files through the report's plan, and sets its `data` and `estimate`.
Result<void> countLoad(std::vector<std::filesystem::path> files, TableSetup& setup, TablesReport& report,
                       Progress& progress);

} // namespace shardscope
