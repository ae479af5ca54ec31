#pragma once

#include "sim/run.h"

namespace shardscope {

/// Gives members to the rings that a job's programs use and its scenario does not list: from the endpoints in the
/// startup programs, where those say; else a ring is taken to hold the ranks that use it.
void findRings(std::vector<RankSpec>& ranks, std::vector<Assumed>& assumed);

/// If the one rank of `job` communicates, adds the peers that it needs, as copies of it.
void addAlikePeers(Job& job, std::vector<Assumed>& assumed);

} // namespace shardscope
