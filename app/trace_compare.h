#pragma once

#include "app/command.h"
#include "recording/recording.h"

namespace shardscope {

/// `trace A --compare B`. If `csvFile` is not empty, it gets a row for each op on each process.
Result<Report> reportComparison(const Recording& first, const Recording& second, const std::string& csvFile);

} // namespace shardscope
