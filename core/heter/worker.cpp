#include "heter/worker.h"
#include "sim/active_faults.h"

#include <algorithm>

namespace shardscope::heter {
namespace {

/// A timer's token is the index of a thread, or this.
constexpr std::uint64_t kPollToken = std::uint64_t{1} << 40;
constexpr std::size_t kQueueCounter = 1;

} // namespace

WorkerActor::WorkerActor(World& world, int stage, int index)
    : m_world(&world), m_stage(stage), m_index(index), m_interpreter(code().executable, world.job.assume),
      m_client(world.service, {.held = world.inLockStep() || world.flushEvery() > 0}),
      m_actions(world.service, world.run), m_freeSlots(world.settings().slotsOf(world.split.stages[stage].device)),
      m_shown(program().variables().size(), -1) {
    m_results.load.process = code().firstProcess + index;
    for (int id = index; id < world.threads(); id += world.split.stages[stage].workers) {
        m_threads.push_back({.id = id});
        m_results.load.threads.push_back(id);
    }
    // One that nothing is routed to still comes to the barriers, and needs a lane for that.
    if (m_threads.empty())
        m_threads.push_back({.id = -1});
}

Yield WorkerActor::resume(Context& context, const Wakeup& wakeup) {
    m_context = &context;
    m_now = wakeup.time;
    if (m_failed)
        return Yield::Failed;
    Thread* due = nullptr;
    if (std::holds_alternative<Start>(wakeup.cause)) {
        start();
    } else if (m_client.wake(context, wakeup)) {
        setParameters(m_client.takeRefreshed());
    } else if (const auto* timer = std::get_if<Timer>(&wakeup.cause)) {
        if (timer->token == kPollToken)
            poll();
        else
            due = &m_threads[timer->token];
    } else if (const auto* message = std::get_if<Message>(&wakeup.cause)) {
        if (auto parcel = std::dynamic_pointer_cast<const Parcel>(message->payload))
            receive(std::move(parcel));
        else
            hear(static_cast<const Note&>(*message->payload));
    }
    Result<void> done = due != nullptr ? proceed(*due) : Result<void>();
    if (done)
        done = advance();
    if (done && m_client.error())
        done = Failure(*m_client.error());
    if (!done && !m_failed)
        fault(m_threads.front(), done.error());
    return state();
}

void WorkerActor::start() {
    const Stage& stage = m_world->split.stages[m_stage];
    for (Thread& thread : m_threads)
        thread.lane =
            m_context->addLane(LaneKind::Compute, thread.id < 0 ? "idle" : fmt::format("thread {}", thread.id));
    Process& own = process();
    own.name = m_world->config().federated ? fmt::format("party {} {}", m_stage == 0 ? 'A' : 'B', m_index)
               : m_stage == 0              ? fmt::format("trainer {}", m_index)
                                           : fmt::format("stage {} {} {}", m_stage, stage.device, m_index);
    own.rank = own.host = m_results.load.process;
    own.stage = m_stage;
    own.program = code().executable->index;
    own.counters = {{.name = "memory"}, {.name = "queued micro-batches", .isBytes = false}};
    own.memoryLimit = m_world->settings().deviceOf(stage.device).device.memory;
    m_results.history.keepIn(m_context->vault());
    m_context->faults().beginStep(m_context->self(), -1, 0);
    count(kQueueCounter, 0);

    NamedTensors mine, served;
    for (const auto& [name, value] : m_world->initial)
        if (const VarId id = program().find(name); id != kNoVar && code().executable->isRead[id])
            mine.emplace(name, value);
    setParameters(mine);
    std::vector<int> tables, uploads;
    for (const int table : stage.tables) {
        const ps::SendContext& context = m_world->service.contextOf(table);
        if (context.sparse)
            continue;
        const std::string& name = context.parameters.front();
        if (!mine.contains(name) && m_world->initial.contains(name))
            setParameters({{name, m_world->initial.at(name)}});
        served[name] = forServers(program().find(name)).tensor();
        tables.push_back(table);
        if (m_index == 0 && std::ranges::binary_search(stage.sends, context.gradients.front()))
            uploads.push_back(table);
    }
    m_gateTicket = m_client.start(*m_context, m_now, served, std::move(tables), std::move(uploads));
}

/// Does all that can be done at this moment.
Result<void> WorkerActor::advance() {
    std::erase_if(m_flushes, [&](ps::Ticket ticket) { return m_client.done(ticket) && m_client.take(ticket).empty(); });
    for (Thread& thread : m_threads)
        if (thread.state == Thread::State::AtServers && m_client.done(thread.ticket))
            takeReply(thread);
    while (!m_context->stopRequested()) {
        if (m_gateTicket != 0 && m_client.done(m_gateTicket)) {
            passGate();
            continue;
        }
        if (m_lastRound != 0 && m_client.done(m_lastRound)) {
            m_client.take(std::exchange(m_lastRound, 0));
            m_roundsOver = true;
            m_nextStep = m_world->job.steps;
            SS_TRY(closePass());
            continue;
        }
        if (m_gate == Gate::Acting && SS_TRY(act()))
            continue;
        if (m_gate == Gate::Working && m_leftInPass <= 0 && (m_stage == 0 || m_world->allClosePasses())) {
            SS_TRY(closePass());
            continue;
        }
        Thread* next = nullptr;
        for (Thread& thread : m_threads) {
            const bool ready =
                thread.state == Thread::State::WantsDevice ||
                (thread.state == Thread::State::Free && m_gate == Gate::Working && !thread.queue.empty());
            if (ready && (next == nullptr || thread.queue.front().task < next->queue.front().task))
                next = &thread;
        }
        if (next == nullptr || m_freeSlots == 0)
            break;
        --m_freeSlots;
        if (next->state == Thread::State::Free)
            SS_TRY(beginTask(*next));
        addRow(*next, m_now, m_world->sites.queue);
        next->state = Thread::State::Computing;
        SS_TRY(proceed(*next));
    }
    return {};
}

void WorkerActor::passGate() {
    m_client.take(std::exchange(m_gateTicket, 0));
    setParameters(m_client.takeRefreshed());
    const OwnSites& sites = m_world->sites;
    if (m_gate == Gate::Refreshing) {
        endGate(sites.flush);
        return beginPass();
    }
    if (m_gate == Gate::Meeting) {
        m_gate = Gate::Acting;
        m_nextAction = 0;
        return endGate(sites.flush);
    }
    if (m_gate == Gate::Parting) {
        m_gate = Gate::Refreshing;
        m_gateTicket = m_client.refresh(*m_context, m_now);
        return endGate(sites.action);
    }
    if (m_gate == Gate::Starting) {
        // All begin together, so that no micro-batch waits for a stage that is still pulling.
        m_gate = Gate::Gathering;
        m_gateTicket = m_client.meet(*m_context, m_now, ps::Meeting::Plain);
        return endGate(sites.startup);
    }
    if (m_gate == Gate::Gathering) {
        m_results.ready = m_now;
        if (m_stage > 0 && m_world->actsAfterRounds())
            m_lastRound = m_client.meet(*m_context, m_now, ps::Meeting::Plain);
    } else if (m_world->inLockStep()) {
        m_results.barriers.push_back(m_now);
        if (m_stage == 0)
            m_results.load.atServers += (m_now - m_threads.front().since) * std::ssize(m_threads);
    }
    endGate(m_gate == Gate::Gathering ? sites.startup : m_world->inLockStep() ? sites.barrier : sites.flush);
    if (!m_world->pausesAfter(m_nextStep) || (m_world->actsAfterRounds() && !m_roundsOver))
        return goOn();
    m_gate = Gate::Meeting;
    m_gateTicket = m_client.meet(*m_context, m_now, ps::Meeting::Plain);
}

/// Trainer 0 does what is due, and the others go ahead to wait for it. After the last step they just end.
Result<bool> WorkerActor::act() {
    while (m_results.load.process == 0) {
        if (!SS_TRY(m_actions.advance(m_client, *m_context, m_now)) || !SS_TRY(infer()))
            return false;
        while (m_nextAction < m_world->actions.size() && !m_world->isDue(m_world->actions[m_nextAction], m_nextStep))
            ++m_nextAction;
        if (m_nextAction == m_world->actions.size())
            break;
        // What the servers train is pulled afresh. The rest of a saved model is as the startup left it.
        NamedTensors untrained = m_world->initial;
        for (const ps::SendContext& context : m_world->service.plan().sends)
            untrained.erase(context.parameters.front());
        const PreparedAction& prepared = m_world->prepared[m_nextAction];
        m_actions.begin(m_world->actions[m_nextAction], prepared.model, std::move(untrained));
        if (prepared.executable)
            m_inference.emplace(prepared, m_world->actions[m_nextAction], m_world->job);
        ++m_nextAction;
    }
    endGate(m_world->sites.action);
    m_gate = m_nextStep >= m_world->job.steps ? Gate::Over : Gate::Parting;
    if (m_gate == Gate::Parting)
        m_gateTicket = m_client.meet(*m_context, m_now, ps::Meeting::Plain);
    return true;
}

/// Says whether no inference is under way any more.
Result<bool> WorkerActor::infer() {
    if (m_now < m_inferring || !m_inference)
        return m_now >= m_inferring;
    const bool over = SS_TRY(
        m_inference->advance(m_client, *m_context, m_now, m_actions.parameters(), m_world->run.actions.back().fetched));
    if (!over)
        return false;
    m_inferring = m_now + m_context->stretch(
                              m_now, std::max<Nanos>(m_inference->takeTime(m_world->settings().deviceOf("cpu")), 1));
    m_inference.reset();
    m_context->setTimer(m_inferring, kPollToken);
    return false;
}

/// It has no more steps to make.
void WorkerActor::leave() {
    m_gate = Gate::Over;
    if (!m_world->actsAfterRounds())
        return;
    m_roundsOver = true;
    m_nextStep = m_world->job.steps;
    m_gate = Gate::Closing;
    m_gateTicket = m_client.meet(*m_context, m_now, ps::Meeting::Plain);
}

void WorkerActor::goOn() {
    if (m_nextStep >= m_world->job.steps)
        leave();
    else if (m_stage == 0 && m_world->coordinator >= 0)
        report();
    else
        beginPass();
}

void WorkerActor::beginPass() {
    const auto& coordinator = m_world->settings().coordinator;
    const int steps = m_world->job.steps;
    int length = m_world->inLockStep() ? 1 : coordinator ? coordinator->stepsPerRound : steps;
    for (int fewer = 1; m_world->allClosePasses() && fewer < length; ++fewer)
        if (m_world->pausesAfter(m_nextStep + fewer))
            length = fewer;
    const int first = std::exchange(m_nextStep, std::min(m_nextStep + length, steps));
    m_gate = Gate::Working;
    m_passEnd = m_nextStep;
    m_leftInPass = std::ssize(m_results.load.threads) * m_world->config().microBatches * (m_passEnd - first);
    if (m_stage != 0)
        return;
    for (Thread& thread : m_threads) {
        thread.step = first;
        beginGroup(thread);
    }
}

void WorkerActor::beginGroup(Thread& thread) {
    thread.out = m_world->config().microBatches;
    for (int index = 0; index < thread.out; ++index)
        enqueue(thread, {thread.id, thread.step, index}, false, nullptr);
}

void WorkerActor::endMicroBatch(Thread& thread, MicroBatch batch) {
    const Resident resident = std::move(m_residents.extract(batch).mapped());
    m_interpreter.store().drop(resident.slot);
    count(0, static_cast<double>(m_interpreter.store().used()));
    --m_leftInPass;
    if (!m_world->inLockStep())
        m_client.batchDone(*m_context, m_now);
    if (m_stage == 0 && --thread.out == 0 && ++thread.step < m_passEnd)
        beginGroup(thread);
    if (m_stage > 0 && resident.endsPass && !m_world->allClosePasses())
        m_flushes.push_back(m_client.flush(*m_context, m_now));
}

Result<void> WorkerActor::closePass() {
    m_gate = Gate::Closing;
    for (Thread& thread : m_threads)
        addRow(thread, m_now, m_world->sites.bubble);
    if (!m_world->inLockStep()) {
        m_gateTicket = m_client.flush(*m_context, m_now, m_world->flushEvery() > 0);
        return {};
    }
    static const Op barrier{.type = "send_barrier"};
    m_gateTicket = SS_TRY(m_client.run(*m_context, m_now, program(), barrier, [](VarId) { return Value(); },
                                       {.step = m_passEnd - 1, .began = m_now}));
    return {};
}

void WorkerActor::receive(std::shared_ptr<const Parcel> parcel) {
    Passage& passage = m_results.passages.emplace_back(parcel->boundary, parcel->passage).second;
    passage.arrived = m_now;
    const Boundary& boundary = m_world->split.boundaries[parcel->boundary];
    enqueue(m_threads[passage.batch.thread / m_world->split.stages[m_stage].workers], passage.batch,
            boundary.to < boundary.from, std::move(parcel));
}

void WorkerActor::enqueue(Thread& thread, MicroBatch batch, bool backward, std::shared_ptr<const Parcel> parcel) {
    thread.queue.push_back({m_results.load.tasks.size(), std::move(parcel)});
    m_results.load.tasks.push_back({.batch = batch, .backward = backward, .queued = m_now});
    count(kQueueCounter, ++m_queued);
}

void WorkerActor::report() {
    const CoordinatorSettings& settings = *m_world->settings().coordinator;
    const int round = m_nextStep / settings.stepsPerRound;
    const auto drop = settings.drops.find(m_index);
    const bool drops = drop != settings.drops.end() && drop->second <= round;
    m_results.rounds.push_back({.client = m_index, .round = round, .reported = m_now, .dropped = drops});
    m_gate = drops ? Gate::Over : Gate::Reporting;
    if (drops)
        return;
    const auto note = std::make_shared<Note>();
    note->client = m_index;
    note->round = round;
    m_context->post({m_threads.front().lane, m_context->recording().processes[m_world->coordinator].lanes.front(),
                     kNoteBytes, m_world->sites.report, note},
                    m_world->settings().link, m_now);
}

void WorkerActor::hear(const Note& note) {
    if (note.kind == Note::Kind::Receipt) {
        endGate(m_world->sites.report);
        m_gate = Gate::Polling;
        m_firstPoll = m_now;
        return poll();
    }
    // A newer strategy overwrites an unread one. The looks that would find nothing are left out.
    m_inbox = note;
    if (const Nanos every = m_world->settings().coordinator->poll; m_gate == Gate::Polling)
        m_context->setTimer(m_firstPoll + (m_now - m_firstPoll + every - 1) / every * every, kPollToken);
}

void WorkerActor::poll() {
    const std::optional<Note> note = m_gate == Gate::Polling ? std::exchange(m_inbox, std::nullopt) : std::nullopt;
    if (!note)
        return;
    endGate(m_world->sites.poll);
    ClientRound& round = m_results.rounds.back();
    round.answered = m_now;
    round.strategy = note->strategy;
    round.stale = note->round != round.round;
    if (note->strategy == Strategy::Join) {
        m_gate = Gate::Refreshing;
        m_gateTicket = m_client.refresh(*m_context, m_now);
        return;
    }
    m_nextStep += m_world->settings().coordinator->stepsPerRound;
    if (note->strategy == Strategy::Finish || m_nextStep >= m_world->job.steps)
        leave();
    else
        report();
}

void WorkerActor::endGate(SiteId site) {
    for (Thread& thread : m_threads)
        addRow(thread, m_now, site);
}

void WorkerActor::addRow(Thread& thread, Moment end, SiteId site) {
    if (end <= thread.since)
        return;
    m_context->recording().lanes[thread.lane].tracks.front().append(thread.since, end, site);
    thread.since = end;
    process().endedAt = std::max(process().endedAt, end);
}

void WorkerActor::count(std::size_t counter, double value) {
    Counter& series = process().counters[counter];
    if (!series.times.empty() && series.times.back() == m_now) {
        series.values.back() = value;
    } else if (series.values.empty() || series.values.back() != value) {
        series.times.push_back(m_now);
        series.values.push_back(value);
    }
}

Yield WorkerActor::state() const {
    if (m_failed)
        return Yield::Failed;
    if (m_gate == Gate::Over)
        return Yield::Done;
    const bool serves = m_stage > 0 && m_gate == Gate::Working && !m_world->allClosePasses();
    return serves && m_residents.empty() && m_queued == 0 && m_flushes.empty() ? Yield::Idle : Yield::Wait;
}

void WorkerActor::halt(Context& context, std::span<const Completion> /*stalled*/, Moment end) {
    m_context = &context;
    if (state() != Yield::Wait || context.killedAt() != kNever)
        return;
    const OwnSites& sites = m_world->sites;
    const SiteId site = m_gate == Gate::Working   ? sites.bubble
                        : m_gate < Gate::Working  ? sites.startup
                        : m_gate == Gate::Closing ? (m_world->inLockStep() ? sites.barrier : sites.flush)
                        : m_gate <= Gate::Parting ? sites.action
                                                  : sites.poll;
    const Moment began = process().endedAt;
    for (Thread& thread : m_threads)
        addRow(thread, end, site);
    process().endedAt = began;
}

} // namespace shardscope::heter
