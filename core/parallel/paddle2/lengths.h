#pragma once

#include "parallel/paddle2/planning.h"

namespace shardscope::paddle2 {

/// Each variable's whole shape, with the lengths that the program leaves open filled in from the given feeds where
/// they settle them. Under a pipeline the shapes are those of a micro-batch.
std::vector<Shape> shapesGivenFeeds(const Planning& job);

} // namespace shardscope::paddle2
