#pragma once

#include "base/finding.h"
#include "base/progress.h"
#include "recording/recording.h"
#include "sim/job.h"

namespace shardscope {

enum class Outcome : std::uint8_t { Finished, Hang, Undecided, Failed };
std::string_view nameOf(Outcome outcome);

/// Something that the input did not say, and what was taken instead.
struct Assumed {
    /// The scenario key that overrides it, such as "assume.batch_size".
    std::string key;
    std::string value;
    /// One sentence.
    std::string text;
};

struct Run {
    Outcome outcome = Outcome::Finished;
    std::shared_ptr<const Recording> recording;
    std::vector<Finding> findings;
    std::vector<Assumed> assumed;
    /// Whole values, one for each step that all ranks finished; under a pipeline, the mean over micro-batches.
    std::map<std::string, std::vector<Tensor>> fetched;
    /// Whole values after the last step.
    NamedTensors parameters;
    /// The mean over the finished steps, without the startup; `kNever` if none finished.
    Nanos stepTime = kNever;
    std::int64_t simulatedOps = 0;
    /// The most that any one device held.
    Bytes peakMemory = kUnknownBytes;
    /// Over all ranks: what computing every value costs, or would cost.
    Work totalWork;
    /// The persistable variables that neither a startup nor `Job::parameters` gave a value, and how many did get one.
    std::vector<std::string> unknownState;
    std::int64_t knownStateCount = 0;
    /// What the actors saved, by path. Nothing is written to disk.
    std::map<std::string, std::string> files;
};

/// Runs a job to its end. A hang or a failed op is an outcome; the result is an error only if the job makes no sense
/// or the run is cancelled.
Result<Run> simulate(const Job& job, Progress& progress);

} // namespace shardscope
