// How a worker runs one half of its stage for one micro-batch.

#include "heter/worker.h"

#include "base/text.h"
#include "heter/splitting.h"
#include "sim/active_faults.h"
#include "sim/edits.h"
#include "sim/supply.h"

#include <algorithm>

namespace shardscope::heter {
namespace {

/// Paddle puts the length before each tensor's bytes.
constexpr Bytes kTensorHeader = 8;

} // namespace

Result<void> WorkerActor::beginTask(Thread& thread) {
    Task& task = taskOf(thread);
    m_context->faults().beginStep(m_context->self(), task.batch.step, m_now);
    const Parcel* parcel = thread.queue.front().parcel.get();
    addRow(thread, std::min(task.queued, m_now), m_world->sites.bubble);
    task.start = m_now;
    thread.turn = 0;
    count(1, --m_queued);
    m_results.peakQueue = std::max(m_results.peakQueue, m_queued);

    const auto [entry, fresh] = m_residents.try_emplace(task.batch);
    Resident& resident = entry->second;
    if (fresh) {
        resident.slot = m_nextSlot++;
        resident.began = m_now;
        resident.endsPass = parcel != nullptr ? parcel->endsPass
                                              : task.batch.step + 1 == m_passEnd &&
                                                    task.batch.index + 1 == m_world->config().microBatches;
        resident.data = parcel != nullptr ? parcel->ownData : SS_TRY(m_world->feeder.batchFor(task.batch));
    }
    Store& store = m_interpreter.store();
    store.enter(resident.slot);
    const bool federated = m_world->config().federated;
    for (const auto& [name, tensor] : resident.data)
        if (const VarId id = program().find(name);
            fresh && id != kNoVar && (!federated || code().executable->isRead[id]))
            store.write(id, tensor);
    if (!federated)
        resident.data.clear();
    for (std::size_t i = 0; parcel != nullptr && i < parcel->values.size(); ++i)
        store.write(program().find(m_world->split.boundaries[parcel->boundary].variables[i].variable.name),
                    parcel->values[i]);
    recordWrites(resident.slot, m_now, std::nullopt);
    return {};
}

/// The thread has the device, and its last op is done.
Result<void> WorkerActor::proceed(Thread& thread) {
    while (thread.state == Thread::State::Computing) {
        const Task& task = taskOf(thread);
        const std::vector<Turn>& turns = code().halves[task.backward ? 1 : 0];
        m_interpreter.store().enter(m_residents.at(task.batch).slot);
        if (thread.turn > 0 && turns[thread.turn - 1].kind == Turn::Kind::Message)
            sendParcel(thread, turns[thread.turn - 1].boundary);
        if (thread.turn == turns.size()) {
            endHalf(thread);
            continue;
        }
        const Result<void> ran = runTurn(thread, turns[thread.turn++]);
        if (!ran)
            fault(thread, ran.error());
        return ran;
    }
    return {};
}

Result<void> WorkerActor::runTurn(Thread& thread, const Turn& turn) {
    const Instruction& instruction = *turn.instruction;
    Task& task = taskOf(thread);
    const int slot = m_residents.at(task.batch).slot;
    Store& store = m_interpreter.store();
    ++m_results.ops;
    applyEdits(*m_context, m_interpreter, m_now);
    recordWrites(slot, m_now, std::nullopt);
    for (const VarId id : instruction.inputs)
        showAgain(id, slot);
    if (turn.kind == Turn::Kind::Message)
        for (const Crossing& crossing : m_world->split.boundaries[turn.boundary].variables)
            showAgain(program().find(crossing.variable.name), slot);

    Work work;
    if (turn.kind == Turn::Kind::Compute) {
        work = SS_TRY(compute(instruction, task.batch));
    } else if (turn.kind == Turn::Kind::Table) {
        SS_TRY(callServers(thread, instruction));
        if (thread.state == Thread::State::AtServers)
            return {};
    }
    const Cluster& device = m_world->settings().deviceOf(m_world->split.stages[m_stage].device);
    const Nanos time = m_context->stretch(m_now, turn.fixed > 0 ? turn.fixed : device.computeTime(work));
    task.busy += time;
    m_results.work.flops += work.flops;
    m_results.work.bytes += std::max<Bytes>(work.bytes, 0);
    m_results.peakMemory = std::max(m_results.peakMemory, store.used());
    count(0, static_cast<double>(store.used()));
    // What the forward half makes, the backward half may still need.
    if (task.backward || m_stage == m_world->lastStage())
        for (const VarId id : instruction.frees)
            store.free(id);
    addRow(thread, m_now + time, instruction.site);
    recordWrites(slot, m_now + time, instruction.site);
    m_context->setTimer(m_now + time, static_cast<std::uint64_t>(&thread - m_threads.data()));
    return {};
}

Result<Work> WorkerActor::compute(const Instruction& instruction, MicroBatch batch) {
    std::vector<Value> inputs;
    inputs.reserve(instruction.inputs.size());
    for (const VarId id : instruction.inputs)
        inputs.push_back(m_interpreter.store().read(id));
    if (instruction.updatesOutput)
        inputs.push_back(m_interpreter.store().read(instruction.outputs.front()));
    // Ids that the program computes decide the traffic, so ops on integers alone keep their values in Shapes.
    const bool onIds = !inputs.empty() && std::ranges::all_of(inputs, [](const Value& value) {
        return value.tensor().known() && !isFloating(value.tensor().dtype());
    });
    Evaluation result = SS_TRY(evaluate(program(), *instruction.op, inputs,
                                        {.values = m_world->hasValues() || onIds,
                                         .seed = m_world->job.seed,
                                         .step = batch.step,
                                         .microBatch = batch.thread * m_world->config().microBatches + batch.index,
                                         .batchSize = m_world->feeder.rows()}));
    for (std::size_t i = 0; i < std::min(instruction.outputs.size(), result.outputs.size()); ++i)
        if (!result.outputs[i].missing())
            m_interpreter.write(instruction.outputs[i], std::move(result.outputs[i]));
    supplyOutputs(
        m_world->job, m_world->feeder.inputs(), m_interpreter, instruction,
        {0, batch.step, batch.thread * m_world->config().microBatches + batch.index, m_world->feeder.parts()});
    return result.work;
}

Value WorkerActor::forServers(VarId id) {
    const Value& value = m_interpreter.store().read(id);
    const Tensor& tensor = value.tensor();
    if (m_world->hasValues() || tensor.known() || !tensor.sized() || !isFloating(tensor.dtype()))
        return value;
    const Shape shape =
        value.kind() == Value::Kind::Dense ? tensor.shape() : program().variable(id).shape.value_or(tensor.shape());
    Tensor& zeros = m_world->zeros[shape];
    if (!zeros.known())
        zeros = Tensor::filled(DType::Float32, shape, 0);
    return zeros.withLodOf(tensor);
}

Result<void> WorkerActor::callServers(Thread& thread, const Instruction& instruction) {
    const Task& task = taskOf(thread);
    // A sync table steps on the mean of its pushes, and each worker pushes one sum. This makes it the mean over the
    // step's micro-batches, however unevenly they are routed.
    const int pushers = std::min(m_world->split.stages[m_stage].workers, m_world->threads());
    const bool averages = instruction.op->type == "send" && m_world->service.plan().mode == ps::Mode::Sync;
    const double share = averages && m_world->hasValues()
                             ? static_cast<double>(pushers) / m_world->threads() / m_world->config().microBatches
                             : 1;
    const auto read = [&](VarId id) -> Value {
        Value value = forServers(id);
        if (share == 1 || !value.tensor().known())
            return value;
        std::vector<double> elements = value.tensor().toDoubles();
        for (double& element : elements)
            element *= share;
        Tensor scaled = Tensor::of(value.tensor().dtype(), value.tensor().shape(), std::move(elements));
        return value.kind() == Value::Kind::Dense
                   ? Value(std::move(scaled))
                   : Value::selectedRows(std::move(scaled), {value.rows().begin(), value.rows().end()}, value.height());
    };
    thread.ticket = SS_TRY(m_client.run(*m_context, m_now, program(), *instruction.op, read,
                                        {.step = task.batch.step, .began = m_residents.at(task.batch).began}));
    if (m_client.done(thread.ticket)) {
        for (auto& [id, tensor] : m_client.take(thread.ticket))
            m_interpreter.write(id, m_world->hasValues() ? std::move(tensor) : tensor.withoutElements());
    } else {
        thread.state = Thread::State::AtServers;
        ++m_freeSlots;
    }
    return {};
}

void WorkerActor::takeReply(Thread& thread) {
    const Task& task = taskOf(thread);
    const int slot = m_residents.at(task.batch).slot;
    const SiteId site = code().halves[task.backward ? 1 : 0][thread.turn - 1].instruction->site;
    m_interpreter.store().enter(slot);
    for (auto& [id, tensor] : m_client.take(thread.ticket))
        m_interpreter.write(id, m_world->hasValues() ? std::move(tensor) : tensor.withoutElements());
    m_results.load.atServers += m_now - thread.since;
    addRow(thread, m_now, site);
    recordWrites(slot, m_now, site);
    thread.state = Thread::State::WantsDevice;
}

void WorkerActor::sendParcel(Thread& thread, int boundary) {
    const Boundary& cut = m_world->split.boundaries[boundary];
    const MicroBatch batch = taskOf(thread).batch;
    const Resident& resident = m_residents.at(batch);
    const int workers = m_world->split.stages[cut.to].workers;
    const auto parcel = std::make_shared<Parcel>();
    parcel->passage = {.batch = batch,
                       .from = m_results.load.process,
                       .to = m_world->stages[cut.to].firstProcess + batch.thread % workers,
                       .sent = m_now};
    parcel->boundary = boundary;
    parcel->endsPass = resident.endsPass;
    parcel->ownData = resident.data;
    // `microbatch_id` is a tensor of one float.
    Bytes bytes = kTensorHeader + 4;
    for (const Crossing& crossing : cut.variables) {
        const VarId id = program().find(crossing.variable.name);
        const Bytes size = parcel->values.emplace_back(m_interpreter.store().read(id)).bytes();
        parcel->passage.sizes.push_back(size);
        bytes += kTensorHeader + std::max<Bytes>(size, 0);
    }
    const LaneId lane = m_context->recording().processes[parcel->passage.to].lanes[batch.thread / workers];
    m_context->post({thread.lane, lane, bytes, m_world->sites.messages[boundary], parcel}, m_world->settings().link,
                    m_now);
}

void WorkerActor::endHalf(Thread& thread) {
    taskOf(thread).end = m_now;
    const Task task = taskOf(thread);
    for (const VarId id : code().fetches[task.backward ? 1 : 0])
        m_results.fetched[program().variable(id).name][task.batch.step].push_back(
            m_interpreter.store().read(id).tensor());
    if (!task.backward && m_stage == m_world->lastStage()) {
        thread.queue.front().task = m_results.load.tasks.size();
        m_results.load.tasks.push_back({.batch = task.batch, .backward = true, .queued = m_now, .start = m_now});
        thread.turn = 0;
        return;
    }
    thread.queue.pop_front();
    thread.state = Thread::State::Free;
    ++m_freeSlots;
    if (task.backward)
        endMicroBatch(thread, task.batch);
}

/// Micro-batches take turns under the same names, so the history is told of a value again when its turn comes back.
void WorkerActor::showAgain(VarId id, int slot) {
    const Variable& variable = program().variable(id);
    if (variable.persistable || m_shown[id] == slot)
        return;
    m_shown[id] = slot;
    if (const Value& value = m_interpreter.store().read(id); !value.missing())
        m_results.history.record(variable.name, {value, m_now, std::nullopt});
}

void WorkerActor::recordWrites(int slot, Moment time, std::optional<SiteId> writer) {
    Store& store = m_interpreter.store();
    for (const VarId id : store.takeWritten())
        if (const Value& value = store.read(id); !value.missing()) {
            m_shown[id] = slot;
            m_results.history.record(program().variable(id).name, {value, time, writer});
        }
}

void WorkerActor::setParameters(const NamedTensors& values) {
    for (const auto& [name, value] : values)
        if (const VarId id = program().find(name); id != kNoVar)
            m_interpreter.store().write(id, m_world->hasValues() ? value : value.withoutElements());
    recordWrites(-1, m_now, std::nullopt);
}

void WorkerActor::fault(const Thread& thread, const Error& error) {
    m_failed = true;
    Finding finding{.severity = Severity::Error,
                    .code = "op_failed",
                    .message = asSentence(fmt::format("{} cannot go on: {}", process().name, error.message)),
                    .place = {.rank = process().rank, .moment = m_now, .source = error.where}};
    if (thread.state == Thread::State::Computing && thread.turn > 0) {
        const Task& task = taskOf(thread);
        const Instruction& instruction = *code().halves[task.backward ? 1 : 0][thread.turn - 1].instruction;
        finding.message =
            asSentence(fmt::format("{} cannot run {} in step {}: {}", process().name,
                                   Splitting::describe(*instruction.op), task.batch.step + 1, error.message));
        finding.place = {.rank = process().rank,
                         .step = task.batch.step,
                         .moment = m_now + 1,
                         .op = instruction.ref,
                         .source = program().locationOf(*instruction.op)};
        addRow(m_threads[&thread - m_threads.data()], m_now + 1, instruction.site);
    }
    m_context->report(std::move(finding));
}

} // namespace shardscope::heter
