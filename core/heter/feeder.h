#pragma once

#include "heter/run.h"
#include "sim/inputs.h"

namespace shardscope::heter {

/// Gives each micro-batch its data, and each parameter its first value.
///
/// A step's given feeds are cut into equal parts, one for each micro-batch of each thread. Where they cannot be, and
/// where feeds are drawn or read from files, each micro-batch takes a whole batch, as under Paddle's `batch_size`.
class Feeder {
public:
    static Result<std::unique_ptr<Feeder>> make(const Setup& setup);

    Result<NamedTensors> batchFor(MicroBatch batch);
    /// What the startup and the job's `parameters` give, but for the sparse tables.
    Result<NamedTensors> initialValues(const ps::Plan& plan) const;

    const JobInputs& inputs() const { return *m_inputs; }
    /// The micro-batches of all threads in one step.
    int parts() const { return m_parts; }
    bool cutsBatches() const { return m_job.pipeline.has_value(); }
    /// Of the first batch that was asked for.
    std::int64_t rows() const { return m_rows; }
    const std::vector<Assumed>& assumed() const { return m_assumed; }

private:
    explicit Feeder(const Setup& setup);
    Result<NamedTensors> read(int trainer);

    const Setup& m_setup;
    Job m_job;
    int m_parts;
    /// Holds the one-device program's sites, which no row names.
    Recording m_scratch;
    std::shared_ptr<const Executable> m_main;
    std::optional<JobInputs> m_inputs;
    std::vector<std::unique_ptr<ps::SampleStream>> m_streams;
    std::int64_t m_rows = 0;
    std::vector<Assumed> m_assumed;
};

} // namespace shardscope::heter
