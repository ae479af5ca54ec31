#pragma once

#include "checkpoint/checkpoint.h"
#include "io/scenario.h"
#include "sim/run.h"

namespace shardscope {

/// Whether rank 0's program lies beside the values of an Engine's checkpoint.
bool hasEnginePrograms(const checkpoint::Checkpoint& saved);

/// The per-rank job that an Engine saved, starting from its values.
Result<Scenario> engineScenario(const checkpoint::Checkpoint& saved, std::vector<Assumed>& assumed, Progress& progress);

/// The programs and the rank_mapping.csv that an Engine saves beside its values; none unless they are ProgramDescs.
std::map<std::string, std::string> engineCompanions(const Job& job, const std::string& prefix);

} // namespace shardscope
