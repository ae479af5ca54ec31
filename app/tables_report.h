#pragma once

#include "app/command.h"
#include "workspace/tables_sweep.h"

namespace shardscope {

/// The tables of a run or a configuration, with their load where there is one: in a run, until `moment`.
Report reportTables(const Workspace& workspace, std::optional<int> table, bool withSettings, Moment moment = 0);
Report reportSweep(const Sweep& sweep);
/// These two need a run. People count messages from 1, in the order in which they take effect.
Report reportKey(const Workspace& workspace, int table, ps::Key key);
Result<Report> reportMessage(const Workspace& workspace, std::optional<int> table, std::int64_t number);

/// What `info` and `plan` say of a configuration, data or saved tables; nothing for other inputs.
Result<std::optional<Report>> describeTablesInput(const std::string& path, Progress& progress);

} // namespace shardscope
