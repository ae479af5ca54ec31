#pragma once

// Seeded faults in the programs of a job's ranks.

#include "base/random.h"
#include "sim/job.h"

#include <set>

namespace shardscope::test {

struct Mutant {
    Job job;
    std::string description;
    /// By rank: the changed op and the first reader of each of its results; of an op that is gone, only those readers.
    std::map<Rank, std::set<OpRef>> accepted;
};

std::vector<std::string> mutationKinds();
/// Plants one fault of this kind in block 0, on one rank or on all that have the same op there. Nothing if no op suits.
std::optional<Mutant> mutate(const Job& job, const std::string& kind, RandomKey key);

} // namespace shardscope::test
