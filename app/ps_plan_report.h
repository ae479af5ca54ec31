#pragma once

#include "app/command.h"

namespace shardscope {

/// What `plan` says of a parameter-server scenario, or of a file that describes tables. Other inputs give nothing.
/// If `out` is not empty, the plan is written to that folder.
Result<std::optional<Report>> reportPsPlan(const std::string& input, bool corrected, const std::string& out,
                                           Progress& progress);

} // namespace shardscope
