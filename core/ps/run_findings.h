#pragma once

#include "ps/service.h"

namespace shardscope::ps {

/// What the messages of a finished run show: hot and idle servers, hot keys, tables past a server's memory, requests
/// that nobody answered, and the defects of Paddle's queues and optimizers that the run met.
std::vector<Finding> findingsOfTraffic(const PsReport& report, const Recording& recording, const Cluster& cluster,
                                       std::span<const TableRows> tables);

} // namespace shardscope::ps
