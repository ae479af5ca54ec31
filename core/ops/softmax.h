#pragma once

#include "ops/indexing.h"

namespace shardscope::ops {

/// Calls `function(first, number)` for each line along the axis. The line's elements are `parts.inner` apart from
/// `first`, and `number` is its index in a tensor without that axis.
template <typename Function>
void forEachLine(const AroundAxis& parts, Function function) {
    for (std::int64_t outer = 0; outer < parts.outer; ++outer)
        for (std::int64_t inner = 0; inner < parts.inner; ++inner)
            function(outer * parts.length * parts.inner + inner, outer * parts.inner + inner);
}

/// Turns one contiguous line into its softmax, and gives the logarithm of the sum of its exponentials.
double softmaxOfLine(double* line, std::int64_t length);

/// The logarithm of the softmax along the axis.
Reals logSoftmax(Reals elements, const AroundAxis& parts);

} // namespace shardscope::ops
