#pragma once

#include "heter/run.h"

namespace shardscope::heter {

struct TriedDesign {
    Design design;
    Throughput throughput;
    /// In micro-batches a second.
    double bound = 0;
};

struct Suggestion {
    Machines available;
    TriedDesign current;
    /// The fastest first; of equals, the one with the fewest workers. Empty if nothing fits the machines.
    std::vector<TriedDesign> best;
    std::int64_t weighed = 0;
    /// Of those, the ones that a worker's memory cannot hold.
    std::int64_t tooLarge = 0;
    std::int64_t simulated = 0;
    /// No other cut into as many stages could be faster, since none has a higher bound than the best's throughput.
    bool proven = false;

    /// How it was found and how sure it is, in a sentence or two.
    std::string summary() const;
    /// "2.40×", against the current design.
    std::string gainOf(const TriedDesign& tried) const;
};

/// The job with this design's devices and workers.
Setup withDesign(Setup setup, const Design& design);
/// The design that the job has now.
Design designOf(const Setup& setup, const Planned& planned);

/// Bounds every design in closed form, and simulates them from the highest bound down until none that is left could
/// win, or until the effort is spent. `available` may be empty, for the machines that the job says or else uses.
Result<Suggestion> suggestDesigns(const Setup& setup, Machines available, Progress& progress);

/// "cpu 0-3 ×2, gpu 4-9 ×1".
std::string describe(const Design& design, const Outline& outline);

} // namespace shardscope::heter
