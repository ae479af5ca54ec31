#include "ps/server_actor.h"

#include <algorithm>
#include <utility>

namespace shardscope::ps {

Bytes World::bytesOf(const Packet& packet, bool reply) const {
    const Bytes rows = 8 * std::ssize(packet.keys) + 4 * std::ssize(packet.values);
    switch (packet.command) {
    case Command::PullSparse:
        return reply ? rows : 1 + 12 * std::ssize(packet.keys);
    case Command::PullDense:
        return reply ? 4 * stride(packet.table) : 0;
    case Command::PushDense:
    case Command::SetDense:
        return reply ? 0 : 4 + 4 * stride(packet.table);
    case Command::GeoFetch:
        return reply ? 4 + rows : 0;
    case Command::Barrier:
        return reply ? 0 : 1;
    case Command::TableStat:
        return reply ? 16 : 0;
    default:
        return rows;
    }
}

ServerActor::ServerActor(const World& world, int index) : m_world(&world), m_index(index) {
    for (const Table& table : world.plan.tables) {
        if (table.kind == TableKind::Sparse)
            m_sparse.try_emplace(table.id, table, world.layouts.at(table.id), index, world.job.seed);
        else if (table.kind == TableKind::Dense)
            m_dense.try_emplace(table.id, table, index, world.servers());
        else if (table.kind == TableKind::Geo)
            m_geo[table.id].dirty.resize(world.trainers());
    }
}

const std::map<Key, Floats>& ServerActor::rows(int table) const {
    return m_geo.contains(table) ? m_geo.at(table).rows : m_sparse.at(table).rows();
}

Yield ServerActor::resume(Context& context, const Wakeup& wakeup) {
    Recording& recording = context.recording();
    Process& process = recording.processes[context.self()];
    const auto* message = std::get_if<Message>(&wakeup.cause);
    if (message == nullptr) {
        m_lane = context.addLane(LaneKind::Compute, "tables");
        process.name = fmt::format("server {}", m_index);
        process.host = context.self();
        return Yield::Idle;
    }
    const auto& request = static_cast<const Packet&>(*message->payload);
    const auto reply = std::make_shared<Packet>();
    reply->command = request.command;
    reply->table = request.table;
    if (const Result<void> served = serve(context, request, recording.lanes[message->from].process, *reply); !served)
        reply->error = served.error();

    const Cluster& cluster = m_world->job.cluster;
    const Bytes bytes = m_world->bytesOf(*reply, true);
    const Moment start = std::max(m_now, wakeup.time);
    process.endedAt = m_now = start + cluster.computeTime({.bytes = message->bytes + bytes});
    recording.lanes[m_lane].tracks.front().append(start, m_now, message->site, kNoDetail);
    std::vector<LaneId> askers = {message->from};
    if (request.command == Command::Barrier) {
        m_atBarrier.push_back(message->from);
        askers = std::ssize(m_atBarrier) == m_world->trainers() ? std::exchange(m_atBarrier, {}) : decltype(askers)();
    }
    for (const LaneId asker : askers)
        if (request.wantsReply)
            context.post({m_lane, asker, bytes, message->site, reply}, cluster.betweenHosts, m_now);
    return Yield::Idle;
}

Result<void> ServerActor::serve(Context& context, const Packet& request, int trainer, Packet& reply) {
    const int table = request.table;
    const bool dense = m_dense.contains(table);
    switch (request.command) {
    case Command::PullSparse:
        for (const Key key : request.keys)
            m_sparse.at(table).pull(key, reply.values);
        break;
    case Command::PushSparse: {
        const std::size_t size = m_world->layouts.at(table).pushedSize();
        for (std::size_t i = 0; i < request.keys.size(); ++i)
            m_sparse.at(table).push(request.keys[i], std::span(request.values).subspan(i * size, size));
        break;
    }
    case Command::PullDense:
        reply.values = weights(table);
        break;
    case Command::PushDense:
        m_dense.at(table).push(request.values);
        break;
    case Command::SetDense:
        m_dense.at(table).weights() = request.values;
        break;
    case Command::GeoUpload:
    case Command::GeoDelta:
    case Command::GeoFetch:
        serveGeo(request, trainer, reply);
        break;
    case Command::Barrier:
        break;
    case Command::Save:
        if (dense)
            m_dense.at(table).save(request.action->path, context.files());
        else
            reply.number = static_cast<double>(
                m_sparse.at(table).save(request.action->path, request.action->mode, context.files()));
        break;
    case Command::CacheThreshold:
        reply.number = m_sparse.at(table).cacheThreshold();
        if (m_index < m_world->plan.tables[table].settings.integer("sparse_table_cache_file_num"))
            context.files()[fmt::format("{}/{:03}_cache/part-{:03}", request.action->path, table, m_index)].clear();
        break;
    case Command::SaveCache:
        reply.number =
            static_cast<double>(m_sparse.at(table).saveCache(request.action->path, request.number, context.files()));
        break;
    case Command::Load: {
        const auto files = request.action->saved.find(table);
        if (files == request.action->saved.end())
            return fail(request.action->where, "'{}' has no files of table {} in '{:03}'", request.action->path, table,
                        table);
        const Result<void> loaded =
            dense ? m_dense.at(table).load(files->second) : m_sparse.at(table).load(files->second);
        if (!loaded)
            return failAt(request.action->where, loaded.error());
        break;
    }
    case Command::Shrink:
        m_sparse.at(table).shrink();
        break;
    case Command::TableStat:
        reply.number = static_cast<double>(rows(table).size());
        break;
    }
    return {};
}

void ServerActor::serveGeo(const Packet& request, int trainer, Packet& reply) {
    GeoStore& store = m_geo.at(request.table);
    const auto width = static_cast<std::size_t>(m_world->plan.tables[request.table].width);
    for (std::size_t i = 0; i < request.keys.size(); ++i) {
        Floats& row = store.rows[request.keys[i]];
        row.resize(width);
        for (std::size_t column = 0; column < width; ++column)
            row[column] += request.values[i * width + column];
    }
    if (request.command == Command::GeoDelta)
        for (std::set<Key>& dirty : store.dirty)
            dirty.insert(request.keys.begin(), request.keys.end());
    if (request.command != Command::GeoFetch)
        return;
    for (const Key key : std::exchange(store.dirty[trainer], {})) {
        reply.keys.push_back(key);
        reply.values.insert(reply.values.end(), store.rows[key].begin(), store.rows[key].end());
    }
}

} // namespace shardscope::ps
