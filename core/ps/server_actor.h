#pragma once

#include "ps/run.h"
#include "sim/actor.h"
#include "sim/inputs.h"

#include <set>

namespace shardscope::ps {

enum class Command : std::uint8_t {
    PullSparse,
    PushSparse,
    PullDense,
    PushDense,
    SetDense,
    GeoUpload,
    GeoDelta,
    GeoFetch,
    Barrier,
    Save,
    CacheThreshold,
    SaveCache,
    Load,
    Shrink,
    TableStat
};

/// A request, or its reply.
struct Packet final : Payload {
    Command command = Command::Barrier;
    int table = 0;
    std::vector<Key> keys;
    Floats values;
    const TableAction* action = nullptr;
    /// A count of rows, or a cache threshold.
    double number = 0;
    bool wantsReply = true;
    std::optional<Error> error;
};

/// What the processes of one run share. Trainers come first among them, and then servers.
struct World {
    const Plan& plan;
    const Job& job;
    const RunScript& script;
    const JobInputs& inputs;
    std::shared_ptr<const Executable> main;
    std::shared_ptr<const Executable> startup;
    /// By table id.
    std::map<int, SparseLayout> layouts;
    /// By table id, the site of its first command; the others follow it.
    std::vector<SiteId> sites;

    int trainers() const { return plan.config.trainers; }
    int servers() const { return plan.config.servers; }
    SiteId siteOf(const Packet& packet) const { return sites[packet.table] + static_cast<SiteId>(packet.command); }
    /// The floats in each message of a dense table, padding included.
    std::int64_t stride(int table) const { return plan.tables[table].height / servers() + 1; }
    /// The payload on the wire, without its envelope.
    Bytes bytesOf(const Packet& packet, bool reply) const;
};

/// Serves requests one at a time, in the order of their arrival.
class ServerActor final : public Actor {
public:
    ServerActor(const World& world, int index);

    Yield resume(Context& context, const Wakeup& wakeup) override;
    std::unique_ptr<Actor> clone() const override { return std::make_unique<ServerActor>(*this); }

    const std::map<Key, Floats>& rows(int table) const;
    const Floats& weights(int table) { return m_dense.at(table).weights(); }

private:
    struct GeoStore {
        std::map<Key, Floats> rows;
        /// By trainer: the rows that changed since it last fetched.
        std::vector<std::set<Key>> dirty;
    };

    Result<void> serve(Context& context, const Packet& request, int trainer, Packet& reply);
    void serveGeo(const Packet& request, int trainer, Packet& reply);

    const World* m_world;
    int m_index;
    LaneId m_lane = -1;
    Moment m_now = 0;
    std::map<int, SparseStore> m_sparse;
    std::map<int, DenseStore> m_dense;
    std::map<int, GeoStore> m_geo;
    std::vector<LaneId> m_atBarrier;
};

} // namespace shardscope::ps
