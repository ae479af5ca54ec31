#pragma once

#include "analysis/provenance.h"

namespace shardscope {

/// Elements of one source that went into an element of a result.
struct ElementSource {
    Held held;
    /// The one to follow: the only one, or else the first that is not finite, or else the largest.
    std::int64_t element = 0;
    /// All that were read, as a box; empty if it is just the one.
    Region region;
};

/// Copies, calls and ops that work element by element are known. Any other op is asked by running it again: a move on
/// operands that hold their own positions, and a computation with NaNs in ever smaller parts of each operand.
std::vector<ElementSource> sourcesOfElement(const Recording& recording, const Held& held, const Making& making,
                                            std::int64_t element);

} // namespace shardscope
