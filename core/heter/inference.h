#pragma once

#include "ps/client.h"
#include "ps/run.h"
#include "sim/interpreter.h"

namespace shardscope::heter {

/// What an action needs beside itself.
struct PreparedAction {
    /// For `save_inference`.
    ProgramPtr model;
    /// For `infer`: the uncut forward program, and its feeds.
    std::shared_ptr<const Executable> executable;
    std::vector<NamedTensors> batches;
};

/// An `infer` action under way. DistributedInfer is never split, so trainer 0 runs the whole model by itself.
class Inference {
public:
    Inference(const PreparedAction& prepared, const ps::TableAction& action, const Job& job)
        : m_prepared(&prepared), m_action(&action), m_job(&job) {}

    /// Runs until it has to wait for rows or is over, and says whether it is.
    Result<bool> advance(ps::Client& client, Context& context, Moment now, const NamedTensors& parameters,
                         ps::Fetched& fetched);
    /// What the ops that have run since the last call take on this device.
    Nanos takeTime(const Cluster& device);

private:
    void beginBatch(const NamedTensors& parameters);

    const PreparedAction* m_prepared;
    const ps::TableAction* m_action;
    const Job* m_job;
    std::size_t m_batch = 0;
    std::optional<Interpreter> m_interpreter;
    std::optional<ps::Ticket> m_pull;
    std::vector<Work> m_work;
};

} // namespace shardscope::heter
