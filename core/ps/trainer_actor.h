#pragma once

#include "ps/server_actor.h"
#include "sim/history.h"
#include "sim/interpreter.h"

#include <deque>
#include <functional>

namespace shardscope::ps {

struct TrainerResults {
    Fetched fetched;
    std::vector<ActionResult> actions;
    History history;
    /// The first step whose values the history has no room for.
    std::optional<int> forgetsFrom;
    std::int64_t ops = 0;
    Work work;
    Bytes peakMemory = 0;
    std::optional<Error> error;
};

/// One trainer with one thread. It works through a list of tasks, and starts none while a reply is outstanding.
class TrainerActor final : public Actor {
public:
    TrainerActor(const World& world, int index);

    Yield resume(Context& context, const Wakeup& wakeup) override;
    std::unique_ptr<Actor> clone() const override { return std::make_unique<TrainerActor>(*this); }

    TrainerResults& results() { return m_results; }

private:
    /// A task is handed its actor, so that a copy of the list works on the copy.
    using Task = std::function<Result<void>(TrainerActor&)>;
    using Packets = std::vector<Packet>;

    /// What waits to be sent to one table.
    struct Queue {
        int pushes = 0;
        std::map<Key, Floats> rows;
        Floats sum;
        /// GEO: the rows that were trained, and the values that the servers are known to have.
        std::set<Key> touched;
        Floats baseline;
    };

    /// The tasks that a task adds run next, in the order added.
    void then(Task task) { m_added.push_back(std::move(task)); }
    template <typename Function>
    void thenDo(Function function) {
        then([function](TrainerActor& self) -> Result<void> {
            function(self);
            return {};
        });
    }

    // trainer_actor.cpp: the program and its table ops.
    void start();
    Result<void> beginMain();
    void beginStep();
    void endStep();
    void feed(const JobInputs& inputs, int step, int part);
    Result<void> runOps();
    Result<void> runOp(const Instruction& instruction);
    Result<void> askForRows(const Instruction& instruction);
    Result<void> queueRows(const Op& op);
    Result<void> queueSend(const Op& op);
    Result<void> infer(const TableAction& action);
    void fetch(const std::vector<std::string>& names, Fetched& fetched);
    void recordWrites(std::optional<SiteId> writer);
    Result<Tensor> known(VarId variable);

    // trainer_client.cpp: what it says to the servers.
    void send(int server, Packet packet);
    void sendAll(Command command, int table, const TableAction* action = nullptr, double number = 0);
    void sendSlices(Command command, int table, const Floats& values, bool awaited);
    Result<Floats> gather(const std::vector<std::string>& names, std::int64_t count);
    void scatter(const std::vector<std::string>& names, const Floats& values);
    Result<void> upload(const SendContext& context);
    Result<void> push(const SendContext& context, bool flush);
    Result<void> pushDeltas(const SendContext& context, bool flush);
    Result<void> takePulled(const SendContext& context);
    void thenBarrier();
    void thenPull();
    void thenExchange(int steps);
    void thenAct(int steps);
    void act(const TableAction& action);
    double sumOfReplies() const;
    const Table& tableOf(const SendContext& context) const { return m_world->plan.tables[context.table]; }

    const World* m_world;
    int m_index;
    /// Set only while it is being resumed.
    Context* m_context = nullptr;
    Interpreter m_interpreter;
    /// The interpreter as training left it, while an inference runs.
    std::optional<Interpreter> m_training;
    std::deque<Task> m_tasks;
    std::vector<Task> m_added;
    LaneId m_lane = -1;
    Moment m_now = 0;
    /// -1 in the startup.
    int m_step = -1;
    int m_outstanding = 0;
    SiteId m_waitSite = 0;
    /// By server; null for one that was not asked.
    std::vector<std::shared_ptr<const Packet>> m_replies;
    std::map<int, Queue> m_queues;
    Bytes m_keptBytes = 0;
    TrainerResults m_results;
};

} // namespace shardscope::ps
