#include "ps/trainer_actor.h"

#include "base/text.h"
#include "ps/schedule.h"
#include "sim/active_faults.h"
#include "sim/edits.h"
#include "sim/run_findings.h"
#include "sim/supply.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

constexpr const char* kRateName = "learning_rate_0";

Client::Options clientOptions(const World& world) {
    return {.held = world.script.flushEvery > 0,
            .pullsDense = !world.script.predicts && (!world.script.plainExecutor || world.plan.corrected),
            .threads = world.threads};
}

} // namespace

TrainerActor::TrainerActor(const World& world, int index)
    : m_world(&world), m_index(index), m_client(world.service, clientOptions(world)), m_threads(world.threads),
      m_actions(world.service, world.run) {}

Tensor TrainerActor::parameter(const std::string& name) const {
    const auto found = m_state.find(name);
    return found == m_state.end() ? Tensor() : found->second.tensor();
}

void TrainerActor::start() {
    for (Thread& thread : m_threads)
        thread.lane = m_context->addLane(LaneKind::Compute,
                                         m_threads.size() == 1 ? "compute" : fmt::format("thread {}", indexOf(thread)));
    Process& own = process();
    own.name = fmt::format("trainer {}", m_index);
    own.rank = m_index;
    own.host = m_world->plan.config.gpu ? m_world->job.cluster.hostOf(m_index) : m_index;
    own.program = m_world->mains.front()->index;
    own.memoryLimit = m_world->job.cluster.device.memory;
    own.counters = {{"memory"}};
    own.steps.push_back({.kind = Phase::Kind::Startup});
    m_threads.front().programs.assign(m_world->startups.begin(), m_world->startups.end());
    then(&TrainerActor::connect);
}

Yield TrainerActor::resume(Context& context, const Wakeup& wakeup) {
    m_context = &context;
    if (m_results.error)
        return Yield::Failed;
    // The end of a call is known ahead of time, so it does not move the clock.
    if (const auto* completion = std::get_if<Completion>(&wakeup.cause)) {
        m_threads[completion->ticket].completion = *completion;
        context.setTimer(m_threads[completion->ticket].busyUntil = completion->end, 0);
        return Yield::Wait;
    }
    m_now = std::max(m_now, wakeup.time);
    if (std::holds_alternative<Start>(wakeup.cause))
        start();
    m_client.wake(context, wakeup);

    const auto step = [&]() -> Result<bool> {
        bool moved = false;
        for (Thread& thread : m_threads)
            moved = SS_TRY(advance(thread)) || moved;
        moved = SS_TRY(doChores()) || moved;
        if (const std::optional<Error>& error = m_client.error())
            return Failure(*error);
        return moved;
    };
    Result<bool> moved = true;
    while (moved.value_or(false))
        moved = step();
    process().endedAt = process().steps.back().end = m_now;
    if (!moved)
        m_results.error = moved.error();
    const bool over = m_finishing && m_chores.empty() && !m_awaited && !m_acting && !m_threads.front().interpreter;
    return !moved ? Yield::Failed : over ? Yield::Done : Yield::Wait;
}

void TrainerActor::halt(Context& context, std::span<const Completion> stalled, Moment end) {
    m_context = &context;
    if (process().end != ProcessEnd::Waiting)
        return;
    std::vector<Lane>& lanes = context.recording().lanes;
    for (const Thread& thread : m_threads) {
        if (thread.waitsIn == nullptr)
            continue;
        lanes[thread.lane].tracks.front().append(thread.waitsSince, end, thread.waitsIn->site,
                                                 thread.ticket || stalled.empty() ? kNoDetail : stalled.front().call);
        process().endedAt = thread.waitsSince;
    }
    if (m_awaited || m_acting)
        lanes[m_threads.front().lane].tracks.front().append(process().endedAt = m_awaitedSince, end, m_awaitedSite);
    process().steps.back().end = end;
}

/// Does the thread's next thing, if it can.
Result<bool> TrainerActor::advance(Thread& thread) {
    for (const auto& [name, value] : m_client.takeRefreshed())
        replace(name, value);
    if (thread.busyUntil > m_now)
        return false;
    if (thread.waitsIn != nullptr)
        return endWait(thread);
    if (!thread.interpreter) {
        if (!thread.programs.empty())
            beginPass(thread);
        else if (thread.parked)
            return false;
        else
            SS_TRY(beginBatch(thread));
        return true;
    }
    const Instruction* instruction = thread.interpreter->next();
    if (instruction == nullptr) {
        endPass(thread);
        return true;
    }
    const Result<void> ran = runOp(thread, *instruction);
    if (ran)
        return true;
    const Op& op = *instruction->op;
    return m_world->service.stop(
        {.code = "op_failed",
         .message = fmt::format("Trainer {} cannot run {} in {}: {}.", m_index, op.type,
                                thread.purpose == Purpose::Startup     ? "its startup"
                                : thread.purpose == Purpose::Inference ? "an inference"
                                                                       : fmt::format("step {}", thread.steps + 1),
                                ran.error().message),
         .place = shardscope::placeOf(m_context->recording(), m_index, instruction->site, m_now)});
}

NamedTensors TrainerActor::feedsAt(const Thread& thread, int step) const {
    NamedTensors feeds;
    const int part = m_index * m_world->threads + indexOf(thread);
    for (const ExecutablePtr& main : m_world->mains)
        for (const VarId id : m_world->inputs.feedsOf(*main)) {
            const Variable& input = main->program->variable(id);
            feeds[input.name] =
                m_world->drawn.fitted(input.name, m_world->inputs.feed(input, 0, step, part), step, part);
        }
    return feeds;
}

Result<std::optional<NamedTensors>> TrainerActor::nextBatch(const Thread& thread) {
    const RunScript& script = m_world->script;
    if (!script.data)
        return feedsAt(thread, thread.steps);
    std::optional<NamedTensors> batch = m_samples ? SS_TRY(m_samples->next()) : std::nullopt;
    if (!batch && (!m_samples || !script.untilDataEnds)) {
        if (m_samples && m_results.repeatsAfter == 0)
            m_results.repeatsAfter = static_cast<int>((m_batchesRead + m_world->threads - 1) / m_world->threads);
        m_samples = SS_TRY(script.data->open(m_index, m_world->plan.config.trainers));
        batch = SS_TRY(m_samples->next());
        if (!batch)
            return fail("trainer {} gets no sample; each needs a file of its own", m_index);
    }
    ++m_batchesRead;
    return batch;
}

Result<void> TrainerActor::beginBatch(Thread& thread) {
    const bool more = m_world->script.untilDataEnds || thread.steps < m_world->job.steps;
    if (m_world->plan.config.gpu && !m_world->script.predicts && more && thread.steps == m_dataPassEnd &&
        (thread.steps == 0 || !m_world->script.untilDataEnds)) {
        thread.parked = true;
        return thenBeginDataPass(thread);
    }
    std::optional<NamedTensors> feeds = more ? SS_TRY(nextBatch(thread)) : std::nullopt;
    if (!feeds) {
        thread.parked = thread.ended = true;
        m_client.threadLeft(*m_context, m_now);
        return {};
    }
    for (const ExecutablePtr& main : m_world->mains)
        for (const VarId id : m_world->inputs.feedsOf(*main))
            if (const std::string& name = main->program->variable(id).name; !feeds->contains(name))
                return fail("the program reads '{}', which is not among the data's 'slots'", name);
    thread.feeds = std::move(*feeds);
    thread.purpose = Purpose::Training;
    thread.batch = {thread.steps, m_now};
    thread.programs.assign(m_world->mains.begin(), m_world->mains.end());
    if (indexOf(thread) != 0)
        return {};
    process().steps.back().end = m_now;
    process().steps.push_back({.start = m_now, .end = m_now, .step = thread.steps});
    if (m_index == 0 && !m_world->script.untilDataEnds)
        m_world->progress.setFraction(static_cast<double>(thread.steps) / m_world->job.steps);
    // Where the optimizer stays in the trainer, the script steps the scheduler after each batch.
    const Config& config = m_world->plan.config;
    if (const Tensor rate = parameter(kRateName);
        rate.known() && !config.scheduler.empty() && (config.gpu || m_world->plan.mode == Mode::Geo)) {
        m_firstRate = thread.steps == 0 ? rate.at(0) : m_firstRate;
        const double scheduled = SS_TRY(scheduledRate(config, thread.steps, m_firstRate));
        replace(kRateName, Tensor::filled(rate.dtype(), rate.shape(), scheduled));
    }
    return {};
}

void TrainerActor::beginPass(Thread& thread) {
    const ExecutablePtr executable = std::move(thread.programs.front());
    thread.programs.pop_front();
    // Every trainer starts from the same values, but draws masks of its own.
    const int stream = thread.purpose == Purpose::Startup ? 0 : m_index * m_world->threads + indexOf(thread);
    const EvalOptions options{.seed = m_world->job.seed + static_cast<std::uint64_t>(stream),
                              .step = std::max(thread.batch.step, 0),
                              .batchSize = m_world->inputs.batchSize()};
    thread.interpreter.emplace(executable, m_world->job.assume);
    thread.interpreter->begin(OpRole::Forward, options);
    thread.pass = m_world->values.beginPass(executable, options);
    const Program& program = *executable->program;
    for (const auto& [name, value] : m_state)
        give(thread, program.find(name), value);
    // The moment before still shows the last batch.
    occupy(thread, 1);
    for (const auto& [name, tensor] : thread.feeds) {
        give(thread, program.find(name), tensor);
        m_world->values.keep(m_index, name, {tensor, thread.busyUntil});
    }
}

void TrainerActor::give(Thread& thread, VarId variable, const Value& value) {
    if (variable == kNoVar || !thread.interpreter)
        return;
    thread.interpreter->write(variable, value);
    thread.interpreter->store().takeWritten();
    m_world->values.gave(thread.pass, variable, value);
}

void TrainerActor::endPass(Thread& thread) {
    const Program& program = *thread.interpreter->executable().program;
    const auto read = [&](const std::string& name) {
        const VarId id = program.find(name);
        return id == kNoVar ? Value() : thread.interpreter->store().read(id);
    };
    const bool infers = thread.purpose == Purpose::Inference;
    if (infers || (thread.purpose == Purpose::Training && indexOf(thread) == 0))
        for (const std::string& name : infers ? m_inferring->fetch : m_world->job.fetch)
            if (const Value value = read(name);
                (!value.missing() || thread.programs.empty()) && thread.fetched.insert(name).second)
                (infers ? m_world->run.actions.back().fetched : m_results.fetched)[name].push_back(value.tensor());
    PsReport& report = m_world->service.report();
    if (thread.purpose == Purpose::Training && &thread.interpreter->executable() == m_world->mains.front().get())
        if (const Tensor loss = read(report.lossName).tensor(); loss.known() && loss.count() == 1)
            m_world->service.addPoint(report.loss, {.worker = m_index}, {m_now, thread.steps, loss.at(0)});
    thread.interpreter.reset();
    if (thread.programs.empty())
        endBatch(thread);
}

void TrainerActor::endBatch(Thread& thread) {
    thread.feeds.clear();
    thread.fetched.clear();
    if (thread.purpose != Purpose::Training)
        return;
    m_results.steps = std::max(m_results.steps, ++thread.steps);
    m_client.batchDone(*m_context, m_now);
    thread.parked = pausesAfter(thread.steps);
}

void TrainerActor::occupy(Thread& thread, Nanos duration) {
    thread.busyUntil =
        m_now + m_context->stretch(m_now, std::max<Nanos>(1, std::llround(static_cast<double>(duration) /
                                                                          m_world->job.ranks[m_index].speed)));
    m_context->setTimer(thread.busyUntil, 0);
}

Result<void> TrainerActor::runOp(Thread& thread, const Instruction& instruction) {
    const Op& op = *instruction.op;
    Interpreter& interpreter = *thread.interpreter;
    const Cluster& cluster = m_world->job.cluster;
    // The passes leave behind the sum of a shared table's gradients, which nothing writes any more.
    const auto unwritten = [&](VarId id) { return id == kNoVar || interpreter.store().read(id).missing(); };
    if (op.type == "fake_init" || (op.type == "sum" && std::ranges::all_of(instruction.inputs, unwritten))) {
        interpreter.skip();
        m_world->values.ran(thread.pass, false);
        return {};
    }
    ++m_results.ops;
    if (isTableOp(op)) {
        // Sorting ids and merging gradients reads and writes each of them.
        Bytes bytes = 0;
        const auto read = [&](VarId id) {
            const Value& value = interpreter.store().read(id);
            bytes += std::max<Bytes>(value.bytes(), 0);
            return value;
        };
        thread.ticket =
            SS_TRY(m_client.run(*m_context, m_now, *interpreter.executable().program, op, read, thread.batch));
        occupy(thread, cluster.computeTime({.bytes = 2 * bytes}));
    } else if (const std::optional<CommOp>& comm = instruction.comm) {
        if (comm->kind != CommKind::AllReduce || comm->input == kNoVar)
            return fail("a parameter-server trainer makes no calls but the all-reduce of GPU-PS");
        const auto input = std::make_shared<const Tensor>(interpreter.store().read(comm->input).tensor());
        m_context->join(
            {.group = m_context->collectiveGroup(m_world->ring),
             .position = m_index,
             .attempt = {m_index, comm->kind, comm->reduce, -1, input->dtype(), input->count(), instruction.site},
             .arrival = m_now,
             .input = input,
             .ticket = static_cast<std::uint32_t>(indexOf(thread))});
    } else {
        const Work work = SS_TRY(interpreter.execute());
        m_world->values.ran(thread.pass, true);
        m_results.work.flops += work.flops;
        m_results.work.bytes += std::max<Bytes>(work.bytes, 0);
        occupy(thread, cluster.computeTime(work));
        m_context->recording().lanes[thread.lane].tracks.front().append(m_now, thread.busyUntil, instruction.site);
        const BatchPart batch{0, thread.steps, m_index * m_world->threads + indexOf(thread),
                              static_cast<int>(m_world->job.ranks.size()) * m_world->threads};
        const std::vector<VarId> supplied =
            supplyOutputs(m_world->job, m_world->inputs, interpreter, instruction, batch);
        for (const VarId id : supplied)
            m_world->values.gave(thread.pass, id, interpreter.store().read(id));
        recordWrites(thread, thread.busyUntil, instruction.site, supplied.empty());
        return {};
    }
    thread.waitsIn = &instruction;
    thread.waitsSince = m_now;
    return {};
}

bool TrainerActor::endWait(Thread& thread) {
    if (thread.ticket ? !m_client.done(*thread.ticket) : !thread.completion)
        return false;
    const Instruction& instruction = *std::exchange(thread.waitsIn, nullptr);
    Track& track = m_context->recording().lanes[thread.lane].tracks.front();
    track.append(thread.waitsSince, m_now, instruction.site, thread.completion ? thread.completion->call : kNoDetail);
    std::vector<std::pair<VarId, Tensor>> outputs;
    if (const std::optional<Ticket> ticket = std::exchange(thread.ticket, std::nullopt))
        outputs = m_client.take(*ticket);
    if (const auto completion = std::exchange(thread.completion, std::nullopt); completion && instruction.comm)
        outputs = {{instruction.comm->output, *completion->output}};
    for (auto& [variable, tensor] : outputs) {
        m_world->values.gave(thread.pass, variable, tensor);
        thread.interpreter->write(variable, std::move(tensor));
    }
    thread.interpreter->skip();
    m_world->values.ran(thread.pass, false);
    recordWrites(thread, m_now, instruction.site, false);
    return true;
}

void TrainerActor::recordWrites(Thread& thread, Moment time, SiteId writer, bool computed) {
    Interpreter& interpreter = *thread.interpreter;
    const Program& program = *interpreter.executable().program;
    const auto record = [&](bool edited) {
        for (const VarId id : interpreter.store().takeWritten()) {
            const Value value = interpreter.store().read(id);
            const Variable& variable = program.variable(id);
            if (value.missing())
                continue;
            if (edited)
                m_world->values.gave(thread.pass, id, value);
            if (variable.persistable && thread.purpose != Purpose::Inference) {
                share(variable.name, value, &thread);
                m_client.setParameter(variable.name, value.tensor());
            }
            if (computed && !edited && !variable.persistable)
                m_world->values.keepComputed(m_index, variable.name, {value, time, writer}, thread.pass, id);
            else
                m_world->values.keep(m_index, variable.name,
                                     {value, time, edited ? std::nullopt : std::optional(writer)});
        }
    };
    record(false);
    if (m_context->faults().any()) {
        applyEdits(*m_context, interpreter, time);
        record(true);
    }
    // Threads share the parameters, and each holds activations like this one's.
    Bytes shared = 0;
    for (const auto& [name, value] : m_threads.size() > 1 ? m_state : decltype(m_state)())
        shared += std::max<Bytes>(value.bytes(), 0);
    const Bytes own = interpreter.takePeak();
    const Bytes used = own + std::max<Bytes>(own - shared, 0) * (std::ssize(m_threads) - 1);
    m_results.peakMemory = std::max(m_results.peakMemory, used);
    if (Counter& memory = process().counters.front();
        indexOf(thread) == 0 && (memory.values.empty() || memory.values.back() != static_cast<double>(used))) {
        memory.times.push_back(time);
        memory.values.push_back(static_cast<double>(used));
    }
}

void TrainerActor::share(const std::string& name, const Value& value, const Thread* writer) {
    m_state[name] = value;
    for (Thread& thread : m_threads)
        if (&thread != writer && thread.interpreter)
            give(thread, thread.interpreter->executable().program->find(name), value);
}

void TrainerActor::replace(const std::string& name, const Value& value) {
    share(name, value, nullptr);
    m_world->values.keep(m_index, name, {value, m_now});
}

} // namespace shardscope::ps
