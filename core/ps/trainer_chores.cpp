#include "ps/trainer_actor.h"

#include "base/units.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

/// A script that stops the servers with nothing else to do there has no barrier before it.
bool stopsAlone(const RunScript& script, int steps) {
    const auto isThen = [&](const TableAction& action) { return action.after == steps; };
    const auto first = std::ranges::find_if(script.actions, isThen);
    return std::ranges::count_if(script.actions, isThen) == 1 && first->kind == TableAction::Kind::StopServer;
}

} // namespace

void TrainerActor::thenAwait(SiteId site, std::function<Ticket(TrainerActor&)> ask) {
    then([site, ask = std::move(ask)](TrainerActor& self) -> Result<void> {
        self.m_awaited = ask(self);
        self.m_awaitedSite = site;
        self.m_awaitedSince = self.m_now;
        return {};
    });
}

void TrainerActor::thenMeet(Meeting meeting) {
    thenAwait(m_world->meetSite,
              [meeting](TrainerActor& self) { return self.m_client.meet(*self.m_context, self.m_now, meeting); });
}

void TrainerActor::thenRefresh() {
    thenAwait(m_world->flushSite,
              [](TrainerActor& self) { return self.m_client.refresh(*self.m_context, self.m_now); });
}

/// Chores run while every thread is between batches. When none is left, the threads go on.
Result<bool> TrainerActor::doChores() {
    if (std::ranges::any_of(m_threads, [](const Thread& thread) {
            return !thread.parked || thread.interpreter || !thread.programs.empty();
        }))
        return false;
    if (m_awaited || m_acting) {
        if (!(m_awaited ? m_client.done(*m_awaited) : SS_TRY(m_actions.advance(m_client, *m_context, m_now))))
            return false;
        if (const std::optional<Ticket> ticket = std::exchange(m_awaited, std::nullopt))
            m_client.take(*ticket);
        m_acting = false;
        if (m_now > m_awaitedSince)
            m_context->recording().lanes[m_threads.front().lane].tracks.front().append(m_awaitedSince, m_now,
                                                                                       m_awaitedSite);
        return true;
    }
    m_chores.insert(m_chores.begin(), m_added.begin(), m_added.end());
    m_added.clear();
    if (!m_chores.empty()) {
        const Chore chore = std::move(m_chores.front());
        m_chores.pop_front();
        SS_TRY(chore(*this));
    } else if (m_finishing) {
        return false;
    } else if (std::ranges::all_of(m_threads, &Thread::ended)) {
        SS_TRY(finish());
    } else {
        pause(std::ranges::find(m_threads, false, &Thread::ended)->steps);
    }
    return true;
}

NamedTensors TrainerActor::parameters() const {
    NamedTensors all;
    for (const auto& [name, value] : m_state)
        all.emplace(name, value.tensor());
    return all;
}

Result<void> TrainerActor::connect() {
    for (const ExecutablePtr& main : m_world->mains) {
        for (VarId id = 0; id < std::ssize(main->program->variables()); ++id) {
            const Variable& variable = main->program->variable(id);
            const bool remote = std::ranges::any_of(m_world->plan.tables, [&](const Table& table) {
                return table.kind == TableKind::Sparse && table.name == variable.name;
            });
            if (!variable.persistable || !main->isRead[id] || remote)
                continue;
            if (const std::optional<Tensor> given = m_world->inputs.parameter(variable, 0))
                replace(variable.name, *given);
        }
    }
    thenAwait(m_world->flushSite, [](TrainerActor& self) {
        std::vector<int> tables;
        for (const Table& table : self.m_world->plan.tables)
            tables.push_back(table.id);
        return self.m_client.start(*self.m_context, self.m_now, self.parameters(), tables,
                                   self.m_index == 0 ? tables : std::vector<int>());
    });
    return {};
}

/// After the last step of a known number, `finish` does it all.
bool TrainerActor::pausesAfter(int steps) const {
    const RunScript& script = m_world->script;
    if (!script.untilDataEnds && steps == m_world->job.steps)
        return false;
    if (stopsAlone(script, steps))
        return m_index == 0;
    return (script.flushEvery > 0 && steps % script.flushEvery == 0) ||
           std::ranges::count(script.actions, std::optional(steps), &TableAction::after) > 0;
}

void TrainerActor::pause(int steps) {
    if (m_index == 0 && stopsAlone(m_world->script, steps)) {
        for (Thread& thread : m_threads)
            thread.ended = true;
        return;
    }
    if (steps > 0) {
        thenAwait(m_world->flushSite,
                  [](TrainerActor& self) { return self.m_client.flush(*self.m_context, self.m_now, true); });
        thenRefresh();
    }
    if (!stopsAlone(m_world->script, steps))
        thenAct(steps, false);
    thenGoOn();
}

void TrainerActor::thenGoOn() {
    then([](TrainerActor& self) -> Result<void> {
        for (Thread& thread : self.m_threads)
            thread.parked = thread.ended;
        return {};
    });
}

/// A pass is the trainer's share of the data, or else all of its feeds. Paddle loads it whole before the first batch.
Result<void> TrainerActor::thenBeginDataPass(const Thread& thread) {
    thenEndDataPass();
    const RunScript& script = m_world->script;
    std::unique_ptr<SampleStream> samples;
    if (script.data)
        samples = SS_TRY(script.data->open(m_index, m_world->plan.config.trainers));
    int end = thread.steps;
    for (; (samples || end < m_world->job.steps) && !m_world->progress.stopRequested(); ++end) {
        const std::optional<NamedTensors> batch = samples ? SS_TRY(samples->next()) : feedsAt(thread, end);
        if (!batch)
            break;
        for (const ExecutablePtr& main : m_world->mains)
            SS_TRY(m_client.expect(*main->program, *batch));
    }
    m_dataPassEnd = std::max(end, thread.steps + 1);
    thenAwait(m_world->flushSite,
              [](TrainerActor& self) { return self.m_client.beginPass(*self.m_context, self.m_now); });
    thenGoOn();
    return {};
}

void TrainerActor::thenEndDataPass() {
    if (m_dataPassEnd > 0)
        thenAwait(m_world->flushSite,
                  [](TrainerActor& self) { return self.m_client.endPass(*self.m_context, self.m_now); });
}

Result<void> TrainerActor::finish() {
    m_finishing = true;
    const RunScript& script = m_world->script;
    const bool alone = m_index == 0 && stopsAlone(script, m_results.steps);
    for (const TableAction& action : script.actions)
        if (m_index == 0 && !alone && action.after > m_results.steps)
            return fail(action.where, "this comes after step {}, but the job has {}", action.after.value_or(0),
                        formatCount(m_results.steps, "step"));
    const bool inRankOrder = script.flushEvery > 0 && !alone;
    thenAwait(m_world->flushSite, [inRankOrder](TrainerActor& self) {
        return self.m_client.flush(*self.m_context, self.m_now, inRankOrder);
    });
    thenEndDataPass();
    if (alone) {
        const auto stop = std::ranges::find(script.actions, std::optional(m_results.steps), &TableAction::after);
        then([index = stop - script.actions.begin()](TrainerActor& self) { return self.act(index); });
        return {};
    }
    thenMeet(Meeting::End);
    thenRefresh();
    if (!script.actions.empty())
        thenMeet(Meeting::Plain);
    thenAct(m_results.steps, true);
    return {};
}

/// After the last step the other trainers have nothing left to wait for.
void TrainerActor::thenAct(int steps, bool last) {
    const std::vector<TableAction>& actions = m_world->script.actions;
    for (std::size_t index = 0; index < actions.size(); ++index) {
        const TableAction& action = actions[index];
        if ((action.after ? action.after != steps : !last) || (last && m_index != 0) ||
            !m_actionsDone.insert(index).second)
            continue;
        if (!last)
            thenMeet(Meeting::Plain);
        if (m_index == 0)
            then([index](TrainerActor& self) { return self.act(index); });
        if (!last)
            thenMeet(Meeting::Plain);
        if (action.kind == TableAction::Kind::Load)
            thenRefresh();
    }
}

Result<void> TrainerActor::act(std::size_t index) {
    const TableAction& action = m_world->script.actions[index];
    const World::Prepared& prepared = m_world->prepared[index];
    if (action.kind != TableAction::Kind::Infer) {
        m_actions.begin(action, prepared.model, parameters());
        m_acting = true;
        m_awaitedSite = m_world->actionSite;
        m_awaitedSince = m_now;
        return {};
    }
    m_world->run.actions.push_back({.kind = action.kind});
    m_inferring = &action;
    for (const NamedTensors& batch : prepared.batches)
        then([&prepared, &batch](TrainerActor& self) -> Result<void> {
            Thread& thread = self.m_threads.front();
            thread.purpose = Purpose::Inference;
            thread.feeds = batch;
            thread.programs = {prepared.executable};
            return {};
        });
    return {};
}

} // namespace shardscope::ps
