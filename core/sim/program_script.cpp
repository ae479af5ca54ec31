#include "sim/program_script.h"

#include "sim/active_faults.h"
#include "sim/collectives.h"
#include "sim/edits.h"
#include "sim/supply.h"
#include "tensor/pieces.h"

#include <algorithm>

namespace shardscope {
namespace {

Tensor declaredTensor(const Variable& variable) {
    return variable.shape ? Tensor::shapeOnly(variable.dtype, *variable.shape) : Tensor::unsized(variable.dtype);
}

/// An op that only names a variable which is already there takes no time, and has no row.
bool isSilent(const Instruction& instruction, const Program& program) {
    return instruction.control == Control::Declaration ||
           (instruction.control == Control::Feed && instruction.outputs.size() == 1 &&
            program.variable(instruction.outputs.front()).persistable);
}

/// Where part `comm.part` lies in the flat tensor.
Interval partOf(const CommOp& comm, std::int64_t count) {
    return {count / comm.parts * comm.part, count / comm.parts * (comm.part + 1)};
}

int groupSize(const CommOp& comm, const Job& job, Rank rank) {
    if (!comm.group.empty())
        return static_cast<int>(comm.group.size());
    const auto ring = job.ranks[rank].groups.find(comm.ring);
    return static_cast<int>(ring == job.ranks[rank].groups.end() ? job.ranks.size() : ring->second->size());
}

Fault faultOf(const Error& error, const Instruction& instruction, const Program& program) {
    if (error.code != kUnknownCondition)
        return {Yield::Failed, "op_failed", error.message};
    const std::string& name = program.variable(conditionOf(*instruction.op)).name;
    const std::string setting = instruction.control == Control::While ? fmt::format("turns: {{'{}': 3}}", name)
                                                                      : fmt::format("conditions: {{'{}': true}}", name);
    return {Yield::Undecided, error.code, error.message,
            fmt::format("Give the values that it depends on, or settle it with `assume: {{{}}}`.", setting), name};
}

} // namespace

ProgramScript::ProgramScript(const RunSetting& setting, Rank rank, std::shared_ptr<const Executable> main,
                             std::shared_ptr<const Executable> startup)
    : m_setting(&setting), m_rank(rank), m_main(std::move(main)), m_startup(std::move(startup)),
      m_interpreter(m_startup ? m_startup : m_main, setting.job.assume), m_schedule(1) {
    if (const auto& pipeline = setting.job.pipeline)
        m_schedule = scheduleOf(*pipeline, setting.job.ranks[rank].stage, setting.stages);
    std::vector<CommOp> creations;
    for (const int ring : setting.job.ranks[rank].createdRings)
        creations.push_back({.ring = ring});
    m_groupCreations = std::make_shared<const std::vector<CommOp>>(std::move(creations));
}

void ProgramScript::attach(Context& context) {
    m_context = &context;
    m_results.history.keepIn(context.vault());
    if (m_setting->job.ranks.size() > 1)
        m_interpreter.shareResults(context.vault().get(), m_rank);
}

const Action& ProgramScript::next(Moment now) {
    if (m_current.kind == Action::Kind::Compute)
        recordWrites(now, m_current.site);
    while (m_queue.empty())
        plan(now);
    m_current = std::move(m_queue.front());
    m_queue.pop_front();
    return m_current;
}

/// Takes one step towards the next action.
void ProgramScript::plan(Moment now) {
    switch (m_stage) {
    case Stage::New:
        return beginStartup();
    case Stage::InPart:
        meetFaults(now);
        if (const Instruction* instruction = m_interpreter.next())
            return run(*instruction);
        return endPart();
    case Stage::BetweenParts:
        if (m_step < 0)
            beginMain(now);
        return beginPart(now);
    case Stage::Over:
        return m_queue.push_back({.kind = Action::Kind::Finish});
    }
}

void ProgramScript::queuePhase(Action::Kind kind, Phase::Kind phase) {
    const bool ofMicroBatch = phase == Phase::Kind::Forward || phase == Phase::Kind::Backward;
    m_queue.push_back({.kind = kind,
                       .memory = noteMemory(),
                       .phase = {.step = m_step,
                                 .microBatch = static_cast<std::int16_t>(ofMicroBatch ? m_microBatch : -1),
                                 .kind = phase}});
}

void ProgramScript::beginStartup() {
    m_stage = Stage::BetweenParts;
    if (!m_startup && m_groupCreations->empty())
        return;
    queuePhase(Action::Kind::BeginPhase, Phase::Kind::Startup);
    const auto nothing = std::make_shared<const Tensor>(Tensor::shapeOnly(DType::UInt8, {0}));
    for (const CommOp& creation : *m_groupCreations)
        m_queue.push_back({.kind = Action::Kind::Call,
                           .site = m_setting->createGroupSite,
                           .ticket = m_nextTicket++,
                           .comm = &creation,
                           .tensor = nothing});
    if (!m_startup)
        return queuePhase(Action::Kind::EndPhase, Phase::Kind::Startup);
    fillState(false);
    beginPart(0);
}

void ProgramScript::beginMain(Moment now) {
    if (m_startup)
        m_interpreter.changeProgram(m_main);
    fillState(true);
    recordWrites(now, std::nullopt);
    m_step = 0;
}

/// Gives each persistable variable that the program reads its first value: the job's, the startup's, one drawn for a
/// sketch, or else only its shape.
void ProgramScript::fillState(bool isMain) {
    const Executable& executable = m_interpreter.executable();
    const Program& program = *executable.program;
    Store& store = m_interpreter.store();
    const bool draws = program.format == ProgramFormat::Sketch || program.format == ProgramFormat::Built;
    for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
        const Variable& variable = program.variable(id);
        if (!variable.persistable || !executable.isRead[id] || (!isMain && executable.isComputed[id]))
            continue;
        if (variable.kind != VarKind::Dense) {
            if (store.read(id).missing() && variable.kind != VarKind::Array)
                store.write(id, Value::opaque());
            continue;
        }
        // A startup may only broadcast a parameter, which gives it no value.
        bool known = !m_results.unknownState.contains(variable.name);
        if (auto given = m_setting->inputs.parameter(variable, m_rank)) {
            known = true;
            store.write(id, std::move(*given));
        } else if (!known || store.read(id).missing()) {
            known = draws && variable.parameter && variable.shape;
            store.write(id, known ? m_setting->inputs.drawnParameter(variable, m_rank) : declaredTensor(variable));
        }
        if (isMain)
            (known ? m_results.knownState : m_results.unknownState).insert(variable.name);
    }
}

void ProgramScript::beginPart(Moment now) {
    if (m_rank == 0 && m_context != nullptr && m_step >= 0)
        m_setting->progress->setFraction((m_step + static_cast<double>(m_part) / std::ssize(m_schedule)) /
                                         m_setting->job.steps);
    const Job& job = m_setting->job;
    const SchedulePart part = m_step < 0 ? SchedulePart{} : m_schedule[m_part];
    m_microBatch = part.microBatch;
    const Program* program = m_interpreter.executable().program.get();
    m_interpreter.begin(
        part.role, {.values = job.fidelity == Fidelity::Values,
                    .seed = job.seed,
                    .step = m_step < 0 ? 0 : job.firstStep + m_step,
                    .microBatch = m_microBatch,
                    .batchSize = m_setting->inputs.batchSize(),
                    .pieceOf = [inputs = &m_setting->inputs, program, rank = m_rank](VarId id, const Shape& local) {
                        return inputs->pieceOf(program->variable(id), local, rank);
                    }});
    m_stage = Stage::InPart;
    if (m_step < 0)
        return;

    m_interpreter.narrow(part.chunk, m_microBatch == m_schedule.back().microBatch);
    if (m_part == 0)
        m_interpreter.store().dropTemporaries();
    if (part.role == OpRole::Forward && part.chunk <= 0) {
        for (const VarId id : m_setting->inputs.feedsOf(*m_main))
            m_interpreter.store().write(
                id, m_setting->inputs.feed(program->variable(id), m_rank, job.firstStep + m_step, m_microBatch));
        // At `now` itself the previous step has just ended, and should still show its own feeds.
        recordWrites(now + 1, std::nullopt);
    }
    if (m_part == 0)
        queuePhase(Action::Kind::BeginPhase, Phase::Kind::Step);
    if (job.pipeline)
        queuePhase(Action::Kind::BeginPhase, part.role == OpRole::Forward    ? Phase::Kind::Forward
                                             : part.role == OpRole::Backward ? Phase::Kind::Backward
                                                                             : Phase::Kind::Update);
}

void ProgramScript::endPart() {
    const Job& job = m_setting->job;
    const bool endsStep = m_step < 0 || m_part + 1 == m_schedule.size();
    // What a side stream writes must be there before it is fetched, and before its micro-batch is forgotten.
    const bool drained =
        m_current.kind == Action::Kind::Await && m_current.ticket == Action::kNoTicket && m_current.comm == nullptr;
    // The last backward pass leaves its calls to the update, which shares its temporaries.
    const bool handsOn =
        !endsStep && m_schedule[m_part].role == OpRole::Backward && m_microBatch == m_schedule.back().microBatch;
    const auto pending = m_pendingWrites.begin();
    if (pending != m_pendingWrites.end() && !handsOn && (endsStep || pending->first.first == m_microBatch))
        m_queue.push_back({.kind = Action::Kind::Await, .ticket = m_pendingWrites.extract(pending).mapped()});
    else if (endsStep && !drained)
        m_queue.push_back({.kind = Action::Kind::Await});
    if (!m_queue.empty())
        return;

    m_stage = Stage::BetweenParts;
    if (m_step < 0)
        return queuePhase(Action::Kind::EndPhase, Phase::Kind::Startup);
    Store& store = m_interpreter.store();
    for (const std::string& name : job.fetch)
        if (const VarId id = m_main->program->find(name); id != kNoVar && !store.read(id).missing())
            m_results.fetched[name][m_step][m_main->program->variable(id).persistable ? 0 : m_microBatch] =
                store.read(id).tensor();
    // The update goes on with the last micro-batch's temporaries.
    if (m_schedule[m_part].role == OpRole::Backward && !handsOn && m_schedule[m_part].chunk <= 0)
        store.drop(m_microBatch);
    if (job.pipeline)
        queuePhase(Action::Kind::EndPhase, Phase::Kind::Forward);
    if (!endsStep) {
        ++m_part;
        return;
    }
    queuePhase(Action::Kind::EndPhase, Phase::Kind::Step);
    m_part = 0;
    if (++m_step >= job.steps)
        m_stage = Stage::Over;
}

bool ProgramScript::awaitOperands(const Instruction& instruction) {
    if (m_pendingWrites.empty())
        return false;
    for (const auto* list : {&instruction.inputs, &instruction.outputs})
        for (const VarId operand : *list)
            for (const VarId id : {operand, m_interpreter.store().fusedInto(operand)})
                if (const auto pending = m_pendingWrites.extract({m_microBatch, id}))
                    m_queue.push_back({.kind = Action::Kind::Await, .ticket = pending.mapped()});
    return !m_queue.empty();
}

/// A variable that some rank computes, but this one has not, is a fault of the job. One that nobody computes is an
/// optional operand.
std::optional<Fault> ProgramScript::checkOperands(const Instruction& instruction) {
    const bool mayLack = instruction.control != Control::None || instruction.op->type.starts_with("select_input") ||
                         instruction.op->type == "coalesce_tensor" || instruction.op->type == "depend" ||
                         instruction.op->type == "nop";
    const Program& program = *m_interpreter.executable().program;
    for (const VarId id : mayLack || m_step < 0 ? std::span<const VarId>() : instruction.reads) {
        const Variable& variable = program.variable(id);
        if (variable.kind == VarKind::Dense && m_interpreter.store().read(id).missing() &&
            std::ranges::count(instruction.outputs, id) == 0 && m_setting->inputs.isComputed(variable.name) &&
            !variable.name.starts_with('@'))
            return Fault{Yield::Failed, "read_before_write",
                         fmt::format("it reads '{}', which nothing has written there", variable.name),
                         "Look for a missing send, recv or reshard before this op.", variable.name};
    }
    return std::nullopt;
}

void ProgramScript::run(const Instruction& instruction) {
    const Program& program = *m_interpreter.executable().program;
    if (isSilent(instruction, program))
        return m_interpreter.skip();
    if (awaitOperands(instruction))
        return;
    if (auto fault = checkOperands(instruction))
        return fail(instruction, std::move(*fault));
    ++m_results.ops;
    if (instruction.comm) {
        if (const auto called = call(instruction); !called)
            fail(instruction, faultOf(called.error(), instruction, program));
        return;
    }
    if (instruction.waitsFor)
        m_queue.push_back({.kind = Action::Kind::Await, .comm = &*instruction.waitsFor});
    const Result<Work> work = m_interpreter.execute();
    if (!work)
        return fail(instruction, faultOf(work.error(), instruction, program));
    supplyOutputs(instruction);
    m_results.work.flops += work->flops;
    m_results.work.bytes += std::clamp<Bytes>(work->bytes, 0, INT64_MAX / 2 - m_results.work.bytes);
    m_queue.push_back({.kind = Action::Kind::Compute,
                       .site = instruction.site,
                       .duration = m_setting->job.cluster.computeTime(*work),
                       .memory = noteMemory()});
}

Result<void> ProgramScript::call(const Instruction& instruction) {
    const CommOp& comm = *instruction.comm;
    const Program& program = *m_interpreter.executable().program;
    Store& store = m_interpreter.store();
    Tensor tensor;
    if (comm.kind == CommKind::Recv) {
        tensor = comm.output == kNoVar ? Tensor() : declaredTensor(program.variable(comm.output));
        const DType dtype = comm.dtype == DType::Unknown ? tensor.dtype() : comm.dtype;
        tensor = comm.shape ? Tensor::shapeOnly(dtype, *comm.shape) : tensor.cast(dtype);
    } else if (comm.input != kNoVar) {
        const Value& value = store.read(comm.input);
        if (value.missing() && m_step < 0)
            m_results.unknownState.insert(program.variable(comm.input).name);
        tensor = value.missing() ? declaredTensor(program.variable(comm.input)) : value.tensor();
    }
    Tensor expected = tensor.withoutElements();
    if (comm.parts > 1 && tensor.sized())
        tensor = slice(tensor.reshaped({tensor.count()}), 0, partOf(comm, tensor.count()));
    else
        expected = SS_TRY(collectiveShape(comm.kind, tensor, groupSize(comm, m_setting->job, m_rank), comm.axis));

    const std::uint32_t ticket = m_nextTicket++;
    const bool async = !comm.onComputeStream || (comm.kind == CommKind::Send && m_setting->job.pipeline);
    if (comm.output != kNoVar) {
        // The output's memory is taken now. Its value, and its place in the history, come with the call's end.
        m_interpreter.write(comm.output, expected);
        store.takeWritten();
        m_outstanding[ticket] = {&instruction, m_microBatch, std::move(expected)};
        if (async)
            m_pendingWrites[{m_microBatch, comm.output}] = ticket;
    }
    m_interpreter.skip();
    m_queue.push_back({.kind = Action::Kind::Call,
                       .site = instruction.site,
                       .ticket = ticket,
                       .memory = noteMemory(),
                       .comm = &comm,
                       .tensor = std::make_shared<const Tensor>(std::move(tensor)),
                       .async = async});
    return {};
}

void ProgramScript::deliver(const Completion& completion) {
    const auto node = m_outstanding.extract(completion.ticket);
    if (!node)
        return;
    const auto& [instruction, microBatch, expected] = node.mapped();
    const CommOp& comm = *instruction->comm;
    Tensor output = completion.output ? *completion.output : expected;
    if (comm.parts > 1 && expected.sized() && output.count() < expected.count()) {
        const Piece piece{{partOf(comm, expected.count())}, output};
        output = output.count() == piece.region[0].length() ? paste(output.dtype(), {expected.count()}, {&piece, 1})
                                                            : expected;
    }
    if (expected.sized() && output.count() == expected.count())
        output = output.reshaped(expected.shape());
    else if (!output.sized() && expected.sized())
        output = expected;

    // An op that has run but not yet ended keeps its own writes for when it does.
    Store& store = m_interpreter.store();
    const std::vector<VarId> earlier = store.takeWritten();
    store.enter(microBatch);
    const bool wasFreed = !store.holdsMemory(comm.output);
    m_interpreter.write(comm.output, std::move(output));
    recordWrites(completion.end, instruction->site);
    if (wasFreed)
        store.free(comm.output);
    store.enter(m_microBatch);
    store.markWritten(earlier);
}

void ProgramScript::fail(const Instruction& instruction, Fault fault) {
    m_queue.push_back({.kind = Action::Kind::Fault,
                       .site = instruction.site,
                       .fault = std::make_shared<const Fault>(std::move(fault))});
    m_stage = Stage::Over;
}

void ProgramScript::supplyOutputs(const Instruction& instruction) {
    const Job& job = m_setting->job;
    shardscope::supplyOutputs(
        job, m_setting->inputs, m_interpreter, instruction,
        {m_rank, std::max(m_step, 0), m_microBatch, job.pipeline ? job.pipeline->microBatches : 1});
}

void ProgramScript::meetFaults(Moment now) {
    if (m_context == nullptr || !m_context->faults().any())
        return;
    if (const auto cap = m_context->faults().memoryCap(m_rank, now))
        m_memoryLimit = *cap;
    // The feeds of a part that begins now are on record just after it, and their edits must not come before them.
    Store& store = m_interpreter.store();
    const std::vector<VarId> earlier = store.takeWritten();
    applyEdits(*m_context, m_interpreter, now);
    recordWrites(m_current.kind == Action::Kind::BeginPhase ? now + 1 : now, std::nullopt);
    store.markWritten(earlier);
}

Bytes ProgramScript::noteMemory() {
    constexpr std::size_t kHoldersShown = 5;
    const Bytes peak = m_interpreter.takePeak();
    if (m_memoryLimit > 0 && peak > m_memoryLimit && m_results.largestWhenFull.empty())
        m_results.largestWhenFull = m_interpreter.store().largest(kHoldersShown);
    return peak;
}

void ProgramScript::recordWrites(Moment time, std::optional<SiteId> writer) {
    const Program& program = *m_interpreter.executable().program;
    Store& store = m_interpreter.store();
    for (const VarId id : store.takeWritten()) {
        const Value& value = store.read(id);
        if (value.missing())
            continue;
        if (value.bytes() < 0 && m_results.firstUnsized.empty() && m_interpreter.executable().isRead[id])
            m_results.firstUnsized = program.variable(id).name;
        m_results.history.record(program.variable(id).name, {value, time, writer});
    }
}

} // namespace shardscope
