#pragma once

#include "sim/run.h"

namespace shardscope {

struct TwinComparison {
    /// Nothing if no result differs but some is unknown: unknown never counts as equal.
    std::optional<bool> matches;
    std::vector<Finding> findings;
};

/// Compares a finished run with the same job on one device.
///
/// The verdict rests on the job's results: its fetches and parameters after each step, or, if it fetches nothing, the
/// outputs that no op reads. Where one differs, the finding names the first forward value or parameter that does.
/// Gradients are left out, since under a mean loss an activation's is rightly n times the twin's on each of n ranks.
TwinComparison compareWithTwin(const Job& job, const Run& run, const Run& twin);

} // namespace shardscope
