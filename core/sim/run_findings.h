#pragma once

#include "sim/rank_actor.h"
#include "sim/run.h"

namespace shardscope {

/// The place of a site's op on a rank.
Place placeOf(const Recording& recording, ProcessId process, SiteId site, Moment moment);

/// One finding for each fault, however many ranks met it; and one if any ran out of memory. `results` is by rank.
std::vector<Finding> findingsOfRanks(const Recording& recording, std::span<RankActor* const> ranks,
                                     std::span<RankResults* const> results);

/// Says which op types have no kernel, or in Shapes no shape rule. Nothing if all have.
std::optional<Finding> findUnsupportedOps(std::span<const ProgramPtr> programs, Fidelity fidelity);

} // namespace shardscope
