#pragma once

#include "analysis/divergence.h"
#include "sim/run.h"

#include <stop_token>

namespace shardscope {

/// A result of the job that is wrong on one process, with the one-device value that it should be a piece of.
struct WrongResult {
    Held value;
    Held twin;
    int step = 0;
};

/// Walks back from wrong results to the op at which the run parts from its twin.
///
/// A value is sound if it, or its sum with its like on other ranks, is a multiple of a block of some one-device tensor.
/// The first op that makes an unsound value of sound ones is at fault, unless it is the twin's own op: then what it
/// was given did not go together, and the walk goes on to where the factor, the partial sum or the block came from.
/// After a stop the answer means nothing.
Divergence traceFirstWrongValue(const Job& job, const Run& run, const Run& twin, std::span<const WrongResult> results,
                                const std::stop_token& stop);

} // namespace shardscope
