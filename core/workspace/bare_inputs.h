#pragma once

#include "sim/run.h"
#include "workspace/program_cache.h"

namespace shardscope {

/// The scenario that some files or folders stand for: the one among them, or else one that is made up for their
/// programs. Content tells a main program from a startup; the last number in a file's name gives its rank.
Result<Scenario> scenarioOf(const std::vector<std::filesystem::path>& paths, ProgramCache& programs,
                            std::vector<Assumed>& assumed);

} // namespace shardscope
