#pragma once

#include "ps/client.h"
#include "ps/run.h"

namespace shardscope::ps {

/// Fails on an action that comes too late, or that names a table which it cannot work on.
Result<void> checkAction(const Plan& plan, const Job& job, const RunScript& script, const TableAction& action);

/// Carries out actions on the servers' tables, one at a time. It is part of the first worker's actor, and asks through
/// that worker's client. An `infer` runs a program, and so is left to the worker: here it only pulls.
class ActionRunner {
public:
    /// It adds each action's result and saves to `run`.
    ActionRunner(Service& service, PsRun& run) : m_service(&service), m_run(&run) {}

    /// `model` is what a `save_inference` saves. `parameters` are the worker's own; any others are pulled.
    void begin(const TableAction& action, ProgramPtr model, NamedTensors parameters);
    /// Does all that can be done at this moment, and says whether the action is over.
    Result<bool> advance(Client& client, Context& context, Moment now);
    /// Those that the last action began with, and those that it pulled.
    const NamedTensors& parameters() const { return m_parameters; }

private:
    /// A chore is handed its runner, so that a copy works on the copy.
    using Chore = std::function<Result<void>(ActionRunner&)>;
    using Take = std::function<void(ActionRunner&, std::span<const PacketPtr>)>;

    /// The chores that a chore adds run next, in the order added.
    void then(Chore chore) { m_added.push_back(std::move(chore)); }
    /// Asks every server about one table, and then hands `take` the replies.
    void thenAsk(Packet request, Take take = {});
    Result<void> act(const TableAction& action, const ProgramPtr& model);
    Result<void> save(const TableAction& action);
    void saveTable(const TableAction& action, const Table& table);
    void commitFiles(const TableAction& action);
    void pullMissingParameters();
    void saveModel(const TableAction& action, const ProgramPtr& model);
    void saveHotRows(const TableAction& action, const Table& table);
    Result<void> load(const TableAction& action);
    Result<void> loadGeo(const TableAction& action, const Table& table);
    void setDate(const TableAction& action);
    void note(const TableAction& action, Severity severity, std::string code, std::string message, std::string fix);
    const Plan& plan() const { return m_service->plan(); }

    Service* m_service;
    PsRun* m_run;
    /// Valid only during `advance`.
    Client* m_client = nullptr;
    Context* m_context = nullptr;
    Moment m_now = 0;
    NamedTensors m_parameters;
    std::deque<Chore> m_chores;
    std::vector<Chore> m_added;
    std::optional<Ticket> m_awaited;
    std::vector<PacketPtr> m_replies;
    /// What the servers have written of the save that is under way.
    std::vector<SavedFile> m_unsaved;
    std::optional<int> m_day;
};

} // namespace shardscope::ps
