#pragma once

#include "ps/action_runner.h"
#include "ps/drawn_feeds.h"
#include "ps/value_log.h"
#include "sim/inputs.h"

namespace shardscope::ps {

using ExecutablePtr = std::shared_ptr<const Executable>;

/// What the trainers of one run share.
struct World {
    /// What an `infer` or a `save_inference` action needs, made before the run.
    struct Prepared {
        ExecutablePtr executable;
        std::vector<NamedTensors> batches;
        ProgramPtr model;
    };

    const Plan& plan;
    const Job& job;
    const RunScript& script;
    const JobInputs& inputs;
    Service& service;
    ValueLog& values;
    /// Trainer 0 adds its actions' results and saves.
    PsRun& run;
    Progress& progress;
    /// A step runs each main program in turn, on the same batch.
    std::vector<ExecutablePtr> startups;
    std::vector<ExecutablePtr> mains;
    /// By action.
    std::vector<Prepared> prepared;
    int threads = 1;
    Members ring;
    /// Of a trainer's wait between steps: for its flush, for the others, and for an action.
    SiteId flushSite = 0;
    SiteId meetSite = 0;
    SiteId actionSite = 0;
    DrawnFeeds drawn = {};
};

struct TrainerResults {
    Fetched fetched;
    int steps = 0;
    /// The steps after which its data began again, or 0.
    int repeatsAfter = 0;
    std::int64_t ops = 0;
    Work work;
    Bytes peakMemory = 0;
    std::optional<Error> error;
};

/// A trainer: threads that share its parameters without a lock, and one client. Threads interleave op by op, and an
/// update that comes in the middle of a batch is seen by that batch's later ops.
class TrainerActor final : public Actor {
public:
    TrainerActor(const World& world, int index);

    Yield resume(Context& context, const Wakeup& wakeup) override;
    void halt(Context& context, std::span<const Completion> stalled, Moment end) override;
    std::unique_ptr<Actor> clone() const override { return std::make_unique<TrainerActor>(*this); }

    TrainerResults& results() { return m_results; }
    Tensor parameter(const std::string& name) const;

private:
    enum class Purpose : std::uint8_t { Startup, Training, Inference };
    struct Thread {
        LaneId lane = -1;
        /// It is between batches until the chores are done, or for good.
        bool parked = true;
        bool ended = false;
        int steps = 0;
        Batch batch;
        Purpose purpose = Purpose::Startup;
        NamedTensors feeds;
        /// The programs that this batch has still to run, and the one that it is in.
        std::deque<ExecutablePtr> programs;
        std::optional<Interpreter> interpreter;
        ValueLog::PassId pass = -1;
        std::set<std::string> fetched;
        Moment busyUntil = 0;
        /// An op that waits for the servers or for a collective, and when it began.
        const Instruction* waitsIn = nullptr;
        std::optional<Ticket> ticket;
        std::optional<Completion> completion;
        Moment waitsSince = 0;
    };
    /// Work between steps, on the first thread. A chore is handed its actor, so that a copy works on the copy.
    using Chore = std::function<Result<void>(TrainerActor&)>;

    // trainer_actor.cpp: the threads.
    void start();
    Result<bool> advance(Thread& thread);
    Result<void> beginBatch(Thread& thread);
    Result<std::optional<NamedTensors>> nextBatch(const Thread& thread);
    NamedTensors feedsAt(const Thread& thread, int step) const;
    void beginPass(Thread& thread);
    void endPass(Thread& thread);
    void endBatch(Thread& thread);
    Result<void> runOp(Thread& thread, const Instruction& instruction);
    bool endWait(Thread& thread);
    void occupy(Thread& thread, Nanos duration);
    void give(Thread& thread, VarId variable, const Value& value);
    void recordWrites(Thread& thread, Moment time, SiteId writer, bool computed);
    /// Sets a parameter for all threads but `writer`.
    void share(const std::string& name, const Value& value, const Thread* writer);
    void replace(const std::string& name, const Value& value);
    int indexOf(const Thread& thread) const { return static_cast<int>(&thread - m_threads.data()); }
    Process& process() { return m_context->recording().processes[m_index]; }

    // trainer_chores.cpp: what it does between steps.
    /// The chores that a chore adds run next, in the order added.
    void then(Chore chore) { m_added.push_back(std::move(chore)); }
    void thenAwait(SiteId site, std::function<Ticket(TrainerActor&)> ask);
    void thenMeet(Meeting meeting);
    void thenRefresh();
    Result<bool> doChores();
    NamedTensors parameters() const;
    Result<void> connect();
    bool pausesAfter(int steps) const;
    void pause(int steps);
    Result<void> thenBeginDataPass(const Thread& thread);
    void thenEndDataPass();
    void thenGoOn();
    Result<void> finish();
    void thenAct(int steps, bool last);
    Result<void> act(std::size_t index);

    const World* m_world;
    int m_index;
    /// Set only while it is being resumed.
    Context* m_context = nullptr;
    Moment m_now = 0;
    Client m_client;
    std::vector<Thread> m_threads;
    std::map<std::string, Value> m_state;
    std::shared_ptr<SampleStream> m_samples;
    std::int64_t m_batchesRead = 0;
    double m_firstRate = 0;
    /// Under GPU-PS: the steps after which the devices need the rows of a new pass over the data.
    int m_dataPassEnd = 0;

    std::deque<Chore> m_chores;
    std::vector<Chore> m_added;
    std::optional<Ticket> m_awaited;
    SiteId m_awaitedSite = 0;
    Moment m_awaitedSince = 0;
    ActionRunner m_actions;
    bool m_acting = false;
    std::set<std::size_t> m_actionsDone;
    const TableAction* m_inferring = nullptr;
    bool m_finishing = false;
    TrainerResults m_results;
};

} // namespace shardscope::ps
