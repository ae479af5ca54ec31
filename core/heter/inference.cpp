#include "heter/inference.h"

namespace shardscope::heter {

void Inference::beginBatch(const NamedTensors& parameters) {
    m_interpreter.emplace(m_prepared->executable, m_job->assume);
    m_interpreter->begin(OpRole::Forward, {.seed = m_job->seed});
    for (const NamedTensors* given : {&parameters, &m_prepared->batches[m_batch]})
        for (const auto& [name, tensor] : *given)
            if (const VarId id = m_prepared->executable->program->find(name); id != kNoVar)
                m_interpreter->write(id, tensor);
}

Result<bool> Inference::advance(ps::Client& client, Context& context, Moment now, const NamedTensors& parameters,
                                ps::Fetched& fetched) {
    const Program& program = *m_prepared->executable->program;
    const auto read = [&](VarId id) { return m_interpreter->store().read(id); };
    while (m_batch < m_prepared->batches.size()) {
        if (!m_interpreter)
            beginBatch(parameters);
        if (m_pull) {
            if (!client.done(*m_pull))
                return false;
            for (auto& [id, tensor] : client.take(*m_pull))
                m_interpreter->write(id, std::move(tensor));
            m_pull.reset();
            m_interpreter->skip();
        }
        const Instruction* instruction = m_interpreter->next();
        if (instruction == nullptr) {
            for (const std::string& name : m_action->fetch)
                fetched[name].push_back(read(program.find(name)).tensor());
            m_interpreter.reset();
            ++m_batch;
        } else if (ps::isTableOp(*instruction->op)) {
            m_pull = SS_TRY(client.run(context, now, program, *instruction->op, read, {.began = now}));
        } else {
            m_work.push_back(SS_TRY(m_interpreter->execute()));
        }
    }
    return true;
}

Nanos Inference::takeTime(const Cluster& device) {
    Nanos time = 0;
    for (const Work& work : std::exchange(m_work, {}))
        time += device.computeTime(work);
    return time;
}

} // namespace shardscope::heter
