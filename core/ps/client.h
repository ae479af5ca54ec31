#pragma once

#include "ps/service.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <deque>
#include <functional>
#include <set>
#include <utility>

namespace shardscope::ps {

/// Whether `Client::run` takes the op: a pull, a push, a `send` or a `send_barrier`.
bool isTableOp(const Op& op);

Packet packetOf(Command command, int table, std::shared_ptr<const Rows> rows = nullptr);

/// Names something that a client was asked to do.
using Ticket = std::uint32_t;

/// The batch that an op belongs to.
struct Batch {
    int step = -1;
    /// When it began, and so read its weights.
    Moment began = 0;
};

/// A worker's link to the servers, with Paddle's queues and their background threads. It is part of its owner's actor.
///
/// Nothing blocks: each call gives a ticket, and any number may be open. The owner hands it every wakeup first, and
/// then looks which tickets are `done` and what `takeRefreshed` has. Calls must come at the time of the wakeup.
class Client {
public:
    using Read = std::function<Value(VarId)>;
    struct Options {
        /// It sends only in a flush.
        bool held = false;
        /// In async mode, a background thread pulls the dense tables after `batchDone`.
        bool pullsDense = true;
        /// How many threads must be in `send_barrier` before their gradients leave.
        int threads = 1;
    };

    Client(Service& service, Options options);

    /// Call it on Start, after adding the owner's lanes. `parameters` has the startup's values, of which it keeps
    /// those of `tables`: the dense and GEO tables that this worker uses. It sets the servers to its own values of
    /// `uploads`, meets all workers, and pulls. Worker 0 also loads the first sparse rows.
    Ticket start(Context& context, Moment now, const NamedTensors& parameters, std::vector<int> tables,
                 std::vector<int> uploads);
    /// True if the wakeup was the client's: a server's reply, or a timer whose token has its top bit set.
    bool wake(Context& context, const Wakeup& wakeup);

    /// A pull is done when its rows are here. A push or a `send` is done at once unless its queue is full.
    /// `send_barrier` flushes, in sync mode meets all workers, and pulls the dense tables.
    Result<Ticket> run(Context& context, Moment now, const Program& program, const Op& op, const Read& read,
                       Batch batch);
    /// Sends all that is queued, and waits for the servers. `inRankOrder` takes turns with all other workers.
    Ticket flush(Context& context, Moment now, bool inRankOrder = false);
    /// Pulls its dense tables.
    Ticket refresh(Context& context, Moment now);
    /// Meets all workers. At a `Sync` barrier each sync dense table takes a step on the mean of its pushes.
    Ticket meet(Context& context, Moment now, Meeting meeting);
    /// Sends one request to every server. `takeReplies` gives what they said.
    Ticket ask(Context& context, Moment now, Packet request);
    /// GPU-PS trains on a copy of the rows that a pass will use. `expect` notes those of one of its batches,
    /// `beginPass` brings them all to the devices, and `endPass` takes them back.
    Result<void> expect(const Program& program, const NamedTensors& batch);
    Ticket beginPass(Context& context, Moment now);
    Ticket endPass(Context& context, Moment now);
    void batchDone(Context& context, Moment now);
    /// One thread fewer will come to `send_barrier`.
    void threadLeft(Context& context, Moment now);

    bool done(Ticket ticket) const;
    /// Each forgets a ticket that is done. A pull gives its op's outputs; other tickets give nothing.
    std::vector<std::pair<VarId, Tensor>> take(Ticket ticket);
    std::vector<PacketPtr> takeReplies(Ticket ticket);
    /// The parameters that the servers changed since the last call.
    NamedTensors takeRefreshed() { return std::exchange(m_refreshed, {}); }
    /// Under GEO the owner's optimizer changes parameters, and tells of it here.
    void setParameter(const std::string& name, const Tensor& value);
    /// After an error no further ticket is done.
    const std::optional<Error>& error() const { return m_error; }

private:
    /// A task runs its stages in order, each once all replies to the one before are in. A stage that gives false
    /// is tried again later. It is handed its client, so that a copy of the task works on the copy.
    struct Task;
    using Stage = std::function<Result<bool>(Client&, Task&)>;
    struct Task {
        Ticket ticket = 0;
        std::deque<Stage> stages;
        int outstanding = 0;
        /// In the order asked.
        std::vector<PacketPtr> replies;
        std::vector<std::pair<VarId, Tensor>> outputs;
        /// Nobody takes it.
        bool background = false;
    };
    /// Pushes that were summed, and wait to be sent.
    struct Merged {
        int batches = 0;
        Batch oldest;
        int step = -1;
        /// Sparse: each key's place in `rows`. Dense: `rows.values` is the sum.
        absl::flat_hash_map<Key, std::uint32_t> places;
        Rows rows;

        /// The place of each id, for which a row of zeros is added if it has none.
        std::vector<std::uint32_t> placesOf(std::span<const std::int64_t> ids, std::int64_t padding);
    };

    struct Queue {
        std::deque<Merged> merged;
        /// As Paddle counts: the items in the queue, and those merged since the last send.
        int items = 0;
        int counted = 0;
        /// Sparse: the keys of the last push, which the next will be much like.
        std::size_t lastKeys = 0;
        /// Dense: what each server last gave.
        std::vector<std::shared_ptr<const Rows>> slices;
        /// GEO: the values that the servers are known to have, and the id sets that the next round has not taken.
        Floats baseline;
        std::deque<std::vector<Key>> waiting;
        std::set<Key> trained;
    };

    // client.cpp: tasks and messages.
    Ticket begin(Context& context, Moment now, std::vector<Stage> stages);
    Ticket add(std::vector<Stage> stages, bool background);
    void advance();
    void send(Task& task, int server, Packet packet, Exchange exchange = {});
    void sendAll(Task& task, const Packet& packet);
    void sendSlices(Task& task, Command command, int table, const Floats& values, const Exchange& exchange);
    void wakeAt(Moment time);
    Result<Floats> gather(int table) const;
    void scatter(int table, const Floats& values);
    Result<void> upload(Task& task, int table);
    /// A stage that never has to be tried again.
    static Stage once(std::function<Result<void>(Client&, Task&)> work);
    Stage meeting(Meeting meeting) const;
    std::vector<int> tablesOf(TableKind kind) const;
    void addPull(std::vector<Stage>& stages, std::vector<int> tables) const;
    Result<void> takePulled(int table, std::span<const PacketPtr> replies);

    // client_ops.cpp: the ops.
    Result<std::vector<Stage>> pull(const Program& program, const Op& op, const Read& read);
    Result<std::vector<Stage>> push(const Program& program, const Op& op, const Read& read, Batch batch);
    Result<std::vector<Stage>> queueSend(const Program& program, const Op& op, const Read& read, Batch batch);
    std::vector<Stage> waitAtBarrier();
    void releaseThreads();
    bool queuesAreLive() const;

    // client_queues.cpp: what runs in the background.
    Merged& enqueue(int table, Batch batch);
    Stage untilRoom(int table) const;
    void schedulePolls();
    void poll();
    void sendMerged(Task& task, int table);
    void addFlush(std::vector<Stage>& stages) const;
    void beginRound();
    bool collectIdSets();
    Result<void> sendDeltas(Task& task, int table, bool flush);

    Service* m_service;
    Options m_options;
    /// Valid only during a call.
    Context* m_context = nullptr;
    Moment m_now = 0;
    LaneId m_lane = -1;
    Moment m_laneFree = 0;
    int m_step = -1;
    std::vector<int> m_tables;
    NamedTensors m_parameters;
    NamedTensors m_refreshed;
    std::map<Ticket, Task> m_tasks;
    Ticket m_nextTicket = 1;
    std::map<int, Queue> m_queues;
    std::map<int, absl::flat_hash_set<Key>> m_keysOfPass;
    std::set<Moment> m_timers;
    /// When each background thread next finds work.
    Moment m_sparsePoll = kNever;
    Moment m_densePoll = kNever;
    Moment m_pullPoll = kNever;
    bool m_pulling = false;
    int m_batchesSincePull = 0;
    /// Batches that the step table has not heard of.
    int m_uncountedBatches = 0;
    /// The threads in `send_barrier`, and how often they have been let go.
    int m_blocked = 0;
    int m_releases = 0;
    /// GEO: the parts of a round that are under way, whether a flush wants it to end, whether a batch has ended since
    /// it began, and when it last got an id set.
    int m_roundParts = 0;
    bool m_flushing = false;
    bool m_trainedSinceRound = false;
    Moment m_lastSet = 0;
    std::optional<Error> m_error;
};

} // namespace shardscope::ps
