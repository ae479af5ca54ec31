#pragma once

#include "ps/dense_store.h"
#include "ps/service.h"
#include "ps/table_store.h"

#include <deque>

namespace shardscope::ps {

/// Serves requests one at a time, in the order of their arrival.
class ServerActor final : public Actor {
public:
    ServerActor(Service& service, int index);

    Yield resume(Context& context, const Wakeup& wakeup) override;
    bool restart(Context& context, Moment down, Moment up) override;
    std::unique_ptr<Actor> clone() const override { return std::make_unique<ServerActor>(*this); }

    std::shared_ptr<const SparseStore> takeRows(int table);
    DenseStore& dense(int table) { return m_dense.at(table); }

private:
    struct Request {
        PacketPtr packet;
        LaneId from = -1;
        /// When all of it is in: the link brings in one message at a time.
        Moment complete = 0;
    };
    /// A pull, and how many pushes its table had had by then.
    struct Reading {
        MessageId message = 0;
        int version = 0;
    };

    // server_actor.cpp: the queue, training traffic and the barrier.
    void reset();
    void beginNext(Context& context, Moment now);
    void endCurrent(Context& context, Moment now);
    void answer(Context& context, const Request& request, Packet reply, Moment now);
    Nanos costOf(const Exchange& exchange);
    Result<void> serve(const Packet& request, Packet& reply);
    Result<void> serveRows(const Packet& request, Packet& reply);
    void noteStaleness(const Packet& request);
    void releaseWaiters(Context& context, Moment now);
    void recordSizes(Context& context, Moment now, int step);
    void makeEdits(Context& context, Moment now);
    /// Logs something that no worker asked for.
    MessageId logOwn(Command command, int table, Moment now);
    Exchange& exchangeOf(const Packet& request) { return m_service->report().messages[request.id]; }
    /// It follows the scheduler only where there is a step table to count the batches.
    float rateOf(const DenseStore& store) const;

    // server_files.cpp: saves and loads.
    Result<void> maintain(const Packet& request, Packet& reply);
    Result<void> save(const Packet& request, Packet& reply);
    Result<void> saveHotRows(const Packet& request, Packet& reply);
    Result<void> load(const Packet& request);
    Result<void> loadSlice(const Packet& request, std::span<const SavedFile> files);
    void put(int table, Rows rows, MessageId message);
    Result<void> reload(int table, const std::map<std::string, std::string>& files, Moment now);

    Service* m_service;
    int m_index;
    LaneId m_lane = -1;
    std::deque<Request> m_queue;
    /// The reply to the front of the queue, while that is being served; and the token of the timer that ends it.
    std::optional<Packet> m_reply;
    std::uint64_t m_token = 0;
    Moment m_linkFree = 0;
    Moment m_free = 0;
    bool m_stopped = false;

    std::map<int, SparseStore> m_sparse;
    std::map<int, DenseStore> m_dense;
    /// By GEO table and worker: the rows that changed since it last fetched, with repeats.
    std::map<int, std::vector<std::vector<Key>>> m_dirty;
    /// By GPU-PS table and worker: the rows that its pass brought to this device.
    std::map<std::pair<int, ProcessId>, std::int64_t> m_rowsOfPass;
    std::map<int, double> m_cacheThresholds;
    std::int64_t m_batchesCounted = 0;
    std::map<int, int> m_versions;
    /// By table and worker.
    std::map<std::pair<int, ProcessId>, std::vector<Reading>> m_readings;
    std::map<int, std::int64_t> m_recordedRows;
    /// By dense table: how often it had changed when it was last recorded.
    std::map<int, std::int64_t> m_recordedChanges;

    std::map<Meeting, std::vector<Request>> m_waiters;
    /// Those whose turn has not come, the next one last.
    std::vector<Request> m_turns;
};

} // namespace shardscope::ps
