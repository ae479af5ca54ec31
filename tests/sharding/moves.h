#pragma once

#include "sharding/mesh_algebra.h"
#include "sharding/reshard.h"
#include "tests/support/test.h"

namespace shardscope::test {

/// "S0,R" on "2x2".
inline Layout layoutOn(std::string_view mesh, std::string_view placements) {
    return {must(parseMesh(mesh)), must(parsePlacements(placements))};
}

inline ReshardRequest moveOf(std::string planner, Shape shape, Layout from, Layout to) {
    return {.planner = std::move(planner), .shape = std::move(shape), .from = std::move(from), .to = std::move(to)};
}

} // namespace shardscope::test
