#pragma once

// The heart of the `cheapest` planner: every rank receives exactly what it needs and lacks.

#include "sharding/reshard_builder.h"

namespace shardscope::reshard {

struct Holding {
    Rank rank = 0;
    BufferId buffer = kNoBuffer;
};

/// Ranks that are to end with `region` between them. A single rank gets all of it. Several hold terms of it: each
/// piece goes to one of them, and the others have `neutral` there.
struct Demand {
    std::vector<Rank> ranks;
    Region region;
    double neutral = 0;
};

/// Holdings whose regions are the cells of a grid over the tensor (each any number of times, with the same values),
/// and the demands that they are to meet.
struct Market {
    std::vector<Holding> holdings;
    std::vector<Demand> demands;
};

/// Adds the steps and sets the results. Markets are independent: terms of a Partial that stay apart have one each.
void meetDemands(Builder& builder, const std::vector<Market>& markets);

} // namespace shardscope::reshard
