#pragma once

#include "sim/run.h"

#include <functional>
#include <stop_token>

namespace shardscope {

struct Divergence;
struct WrongResult;

struct TwinComparison {
    /// Nothing if no result differs but some is unknown: unknown never counts as equal.
    std::optional<bool> matches;
    std::vector<Finding> findings;
    /// Null unless they differ.
    std::shared_ptr<const Divergence> divergence;
};

/// Finds where the wrong results of one step come from.
using TraceResults = std::function<Divergence(std::span<const WrongResult>)>;

/// Compares a finished run with the same job on one device.
///
/// The verdict rests on the job's results: its fetches, gradients and parameters in each step, or, if it fetches
/// nothing, the outputs that no op reads. Where one differs, the finding names the first wrong value on the way to it.
/// That is found by `trace`, or else by `traceFirstWrongValue`. After a stop the answer means nothing.
TwinComparison compareWithTwin(const Job& job, const Run& run, const Run& twin, const TraceResults& trace = {},
                               const std::stop_token& stop = {});

} // namespace shardscope
