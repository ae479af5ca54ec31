#pragma once

#include "heter/world.h"
#include "ps/action_runner.h"
#include "sim/history.h"
#include "sim/interpreter.h"

#include <deque>

namespace shardscope::heter {

struct WorkerResults {
    WorkerLoad load;
    /// Those that it received, each with its boundary.
    std::vector<std::pair<int, Passage>> passages;
    /// By name and step: one for each micro-batch.
    std::map<std::string, std::map<int, std::vector<Tensor>>> fetched;
    /// When its startup ended, and each of its barriers.
    Moment ready = kNever;
    std::vector<Moment> barriers;
    std::vector<ClientRound> rounds;
    int peakQueue = 0;
    History history;
    std::int64_t ops = 0;
    Work work;
    Bytes peakMemory = 0;
};

/// A trainer, or a worker of a later stage. Each thread that is routed to it has a queue of its own and runs one task
/// at a time. The threads share the device: the task that has waited longest gets it, and keeps it until it ends or has
/// to wait for the servers.
class WorkerActor final : public Actor {
public:
    WorkerActor(World& world, int stage, int index);

    Yield resume(Context& context, const Wakeup& wakeup) override;
    void halt(Context& context, std::span<const Completion> stalled, Moment end) override;
    std::unique_ptr<Actor> clone() const override { return std::make_unique<WorkerActor>(*this); }

    WorkerResults& results() { return m_results; }

private:
    struct Pending {
        /// An index into the results' tasks.
        std::size_t task = 0;
        std::shared_ptr<const Parcel> parcel;
    };
    struct Thread {
        enum class State : std::uint8_t { Free, Computing, AtServers, WantsDevice };

        int id = 0;
        LaneId lane = -1;
        State state = State::Free;
        /// Its front is the task under way, unless the thread is free.
        std::deque<Pending> queue;
        std::size_t turn = 0;
        ps::Ticket ticket = 0;
        /// The end of its last row.
        Moment since = 0;
        /// In a trainer: its step, and how many of that step's micro-batches are still out.
        int step = 0;
        int out = 0;
    };
    /// A micro-batch that is between its forward and its backward half here.
    struct Resident {
        int slot = 0;
        Moment began = 0;
        bool endsPass = false;
        NamedTensors data;
    };
    /// What the whole worker waits for. Tasks start only while it is `Working`.
    enum class Gate : std::uint8_t {
        Starting,
        Gathering,
        Working,
        Closing,
        Meeting,
        Acting,
        Parting,
        Reporting,
        Polling,
        Refreshing,
        Over
    };

    // worker.cpp: queues, passes and the coordinator.
    void start();
    Result<void> advance();
    void passGate();
    void goOn();
    void leave();
    Result<bool> act();
    Result<bool> infer();
    void receive(std::shared_ptr<const Parcel> parcel);
    void enqueue(Thread& thread, MicroBatch batch, bool backward, std::shared_ptr<const Parcel> parcel);
    void beginPass();
    void beginGroup(Thread& thread);
    void endMicroBatch(Thread& thread, MicroBatch batch);
    Result<void> closePass();
    void report();
    void hear(const Note& note);
    void poll();
    void endGate(SiteId site);
    void addRow(Thread& thread, Moment end, SiteId site);
    void count(std::size_t counter, double value);
    Yield state() const;

    // worker_ops.cpp: one task.
    Result<void> beginTask(Thread& thread);
    Result<void> proceed(Thread& thread);
    Result<void> runTurn(Thread& thread, const Turn& turn);
    Result<Work> compute(const Instruction& instruction, MicroBatch batch);
    Result<void> callServers(Thread& thread, const Instruction& instruction);
    void takeReply(Thread& thread);
    void sendParcel(Thread& thread, int boundary);
    void endHalf(Thread& thread);
    void showAgain(VarId id, int slot);
    void recordWrites(int slot, Moment time, std::optional<SiteId> writer);
    void setParameters(const NamedTensors& values);
    Value forServers(VarId id);
    void fault(const Thread& thread, const Error& error);

    const StageCode& code() const { return m_world->stages[m_stage]; }
    const Program& program() const { return *code().executable->program; }
    Task& taskOf(const Thread& thread) { return m_results.load.tasks[thread.queue.front().task]; }
    Process& process() { return m_context->recording().processes[m_results.load.process]; }

    World* m_world;
    int m_stage;
    int m_index;
    /// Valid only while it is being resumed.
    Context* m_context = nullptr;
    Moment m_now = 0;
    Interpreter m_interpreter;
    ps::Client m_client;
    ps::ActionRunner m_actions;
    /// The first action that this pause has not looked at.
    std::size_t m_nextAction = 0;
    std::optional<Inference> m_inference;
    /// Until when the inference's ops have the device.
    Moment m_inferring = 0;
    std::vector<Thread> m_threads;
    int m_freeSlots = 1;
    int m_queued = 0;
    std::map<MicroBatch, Resident> m_residents;
    int m_nextSlot = 0;
    /// By variable: the micro-batch whose value the history shows.
    std::vector<int> m_shown;

    Gate m_gate = Gate::Starting;
    ps::Ticket m_gateTicket = 0;
    /// In party B: done when the last client has had its last round.
    ps::Ticket m_lastRound = 0;
    bool m_roundsOver = false;
    /// Flushes that nothing waits for.
    std::vector<ps::Ticket> m_flushes;
    /// A *pass* is the steps between two flushes or barriers: one step, one round, those up to a pause, or all.
    int m_nextStep = 0;
    int m_passEnd = 0;
    std::int64_t m_leftInPass = 0;
    std::optional<Note> m_inbox;
    Moment m_firstPoll = 0;
    bool m_failed = false;
    WorkerResults m_results;
};

} // namespace shardscope::heter
