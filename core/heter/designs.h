#pragma once

#include "base/progress.h"
#include "heter/model.h"

namespace shardscope::heter {

struct DesignSpace {
    Machines available;
    int mostStages = 3;
    /// The numbers of trainers to try.
    std::vector<int> trainers;
    /// Where the stages' times are measured, only their workers can change.
    std::optional<Design> fixedCuts;
};

struct RankedDesign {
    Design design;
    /// Its bound, in micro-batches a second.
    double rate = 0;
};

struct Ranking {
    /// The highest bound first.
    std::vector<RankedDesign> designs;
    std::int64_t weighed = 0;
    /// Of those, the ones that a worker's memory cannot hold.
    std::int64_t tooLarge = 0;
    /// Every cut was weighed. A long program is searched on a grid instead, and then op by op around the best.
    bool complete = true;
    /// The highest bound among those that were weighed and are not listed.
    double unlistedRate = 0;
};

/// The designs with the highest bounds. Each has the available workers dealt to the stages that need them most.
Ranking rankDesigns(const Profile& profile, const Settings& settings, Pace pace, const DesignSpace& space,
                    Progress& progress);

/// The design without the workers that do not raise its bound.
Design withoutSpareWorkers(Design design, const Profile& profile, const Settings& settings, Pace pace);

} // namespace shardscope::heter
