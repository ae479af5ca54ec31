#pragma once

#include "app/command.h"
#include "heter/split.h"

namespace shardscope {

struct HeterReport;
namespace heter {
struct Throughput;
}

/// Adds the stages and messages of a heter or federated job to the report of its tables.
void addSplit(const heter::Split& split, const ps::Config& config, Report& report);

/// Adds the throughput, the stages' loads, the cuts' bytes and the coordinator's rounds, if the job ran.
void addFlows(const HeterReport& heter, Report& report);
/// `bound` is in micro-batches a second, and 0 if there is none.
Json throughputJson(const heter::Throughput& throughput, double bound);

} // namespace shardscope
