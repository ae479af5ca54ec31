#include "ps/server_actor.h"

#include "ps/schedule.h"
#include "sim/active_faults.h"

#include <algorithm>
#include <utility>

namespace shardscope::ps {
namespace {

/// What a request costs beside its bytes: the RPC, a probe of a hash map in host or device memory, a row's text, and
/// a read from an SSD. These are typical figures, and not measured ones.
constexpr Nanos kPerRequest = 20'000, kPerKey = 100, kPerKeyOnGpu = 2, kPerSavedRow = 2'000, kPerDiskRead = 20'000;
/// Between a host and a device, in bytes a nanosecond.
constexpr Bytes kPcieBandwidth = 12;

Packet replyTo(const Packet& request) {
    Packet reply;
    reply.command = request.command;
    reply.table = request.table;
    reply.id = request.id;
    reply.ticket = request.ticket;
    reply.place = request.place;
    return reply;
}

void setCounter(Counter& counter, Moment time, double value) {
    if (!counter.times.empty() && counter.times.back() == time) {
        counter.values.back() = value;
    } else if (counter.values.empty() || counter.values.back() != value) {
        counter.times.push_back(time);
        counter.values.push_back(value);
    }
}

} // namespace

ServerActor::ServerActor(Service& service, int index) : m_service(&service), m_index(index) {
    reset();
}

void ServerActor::reset() {
    m_sparse.clear();
    m_dense.clear();
    m_recordedChanges.clear();
    m_batchesCounted = 0;
    const Plan& plan = m_service->plan();
    for (const auto& [table, layout] : m_service->specs().layouts) {
        m_sparse.try_emplace(table, layout, m_service->specs().seed);
        if (layout.geo())
            m_dirty[table].assign(m_service->workers(), {});
    }
    for (const Table& table : plan.tables)
        if (table.kind == TableKind::Dense)
            m_service->applyOwnRates(
                m_dense.try_emplace(table.id, table, m_index, m_service->servers(), plan.corrected).first->second);
}

std::shared_ptr<const SparseStore> ServerActor::takeRows(int table) {
    return std::make_shared<const SparseStore>(std::move(m_sparse.at(table)));
}

Yield ServerActor::resume(Context& context, const Wakeup& wakeup) {
    Process& process = context.recording().processes[context.self()];
    const Moment now = wakeup.time;
    if (const auto* message = std::get_if<Message>(&wakeup.cause)) {
        auto packet = std::static_pointer_cast<const Packet>(message->payload);
        exchangeOf(*packet).arrived = now;
        const double bandwidth = m_service->link().bandwidth;
        const Nanos receiving = bandwidth > 0 ? std::llround(static_cast<double>(message->bytes) / bandwidth * 1e9) : 0;
        m_linkFree = std::max(m_linkFree + receiving, now);
        m_queue.push_back({std::move(packet), message->from, m_linkFree});
    } else if (const auto* timer = std::get_if<Timer>(&wakeup.cause)) {
        if (timer->token == m_token && m_reply)
            endCurrent(context, now);
    } else {
        m_lane = context.addLane(LaneKind::Compute, "tables");
        process.name = fmt::format("server {}", m_index);
        process.host = m_service->plan().config.gpu ? m_service->job().cluster.hostOf(m_index) : context.self();
        process.memoryLimit = m_service->job().cluster.device.memory;
        process.counters = {{"memory"}, {"queued requests", false}};
        recordSizes(context, now, -1);
    }
    if (!m_reply && !m_queue.empty())
        beginNext(context, now);
    setCounter(process.counters[1], now, static_cast<double>(m_queue.size() - (m_reply ? 1 : 0)));
    return Yield::Idle;
}

void ServerActor::beginNext(Context& context, Moment now) {
    const Packet& request = *m_queue.front().packet;
    const Moment start = std::max({now, m_queue.front().complete, m_free});
    makeEdits(context, start);
    Packet reply = replyTo(request);
    if (const Result<void> served = serve(request, reply); !served)
        reply.error = served.error();
    Exchange& exchange = exchangeOf(request);
    exchange.serving = start;
    const bool dense = request.command == Command::PullDense;
    exchange.reply = replySize(request.command, reply.rows ? std::ssize(reply.rows->keys) : 0,
                               dense        ? m_service->stride(request.table)
                               : reply.rows ? std::ssize(reply.rows->values)
                                            : 0);
    m_free = start + context.stretch(start, costOf(exchange));
    m_reply = std::move(reply);
    context.setTimer(m_free, ++m_token);
}

Nanos ServerActor::costOf(const Exchange& exchange) {
    const bool gpu = m_service->plan().config.gpu;
    const bool text = exchange.command == Command::Save || exchange.command == Command::SaveCache ||
                      exchange.command == Command::Load;
    Nanos cost =
        m_service->job().cluster.computeTime({.bytes = 3 * (exchange.request.payload + exchange.reply.payload)});
    cost += (gpu ? 0 : kPerRequest) + exchange.keys * (text ? kPerSavedRow : gpu ? kPerKeyOnGpu : kPerKey);
    const auto store = m_sparse.find(exchange.table);
    if (store == m_sparse.end())
        return cost;
    cost += store->second.takeDiskReads() * kPerDiskRead;
    if (exchange.command == Command::BeginPass || exchange.command == Command::EndPass)
        cost += exchange.keys * (kPerKey + 4 * static_cast<Bytes>(store->second.layout().fullSize()) / kPcieBandwidth);
    return cost;
}

void ServerActor::endCurrent(Context& context, Moment now) {
    const Request request = std::move(m_queue.front());
    m_queue.pop_front();
    Packet reply = std::exchange(m_reply, std::nullopt).value_or(Packet());
    Exchange& exchange = exchangeOf(*request.packet);
    Recording& recording = context.recording();
    recording.lanes[m_lane].tracks.front().append(exchange.serving, now,
                                                  m_service->siteOf(exchange.command, exchange.table));
    recording.processes[context.self()].endedAt = now;
    if (reply.error)
        return answer(context, request, std::move(reply), now);
    exchange.served = now;
    m_service->report().servedOrder[m_index].push_back(request.packet->id);
    recordSizes(context, now, exchange.step);
    if (reply.command != Command::Barrier) {
        answer(context, request, std::move(reply), now);
        return;
    }
    m_waiters[request.packet->meeting].push_back(request);
    if (request.packet->meeting == Meeting::Plain && !m_turns.empty()) {
        answer(context, m_turns.back(), replyTo(*m_turns.back().packet), now);
        m_turns.pop_back();
    }
    releaseWaiters(context, now);
}

void ServerActor::answer(Context& context, const Request& request, Packet reply, Moment now) {
    m_service->post(context, m_lane, request.from, exchangeOf(*request.packet).reply.total(), std::move(reply), now);
}

/// Only as designed does a trainer that has ended leave sync mode's barrier; in Paddle it just never comes again.
void ServerActor::releaseWaiters(Context& context, Moment now) {
    const auto ended = std::ssize(m_waiters[Meeting::End]);
    for (auto& [meeting, waiters] : m_waiters) {
        const bool sync = meeting == Meeting::Sync || meeting == Meeting::AfterPull;
        const bool excused = meeting != Meeting::End && (!sync || m_service->plan().corrected);
        if (waiters.empty() || std::ssize(waiters) + (excused ? ended : 0) < m_service->workers())
            continue;
        std::vector<Request> released = std::exchange(waiters, {});
        if (meeting == Meeting::Sync) {
            for (auto& [table, store] : m_dense)
                store.release(rateOf(store));
            recordSizes(context, now, -1);
        }
        if (meeting == Meeting::Turn) {
            std::ranges::sort(released, std::greater(),
                              [&](const Request& request) { return exchangeOf(*request.packet).worker; });
            m_turns.assign(released.begin(), released.end() - 1);
            released.erase(released.begin(), released.end() - 1);
        }
        for (const Request& request : released)
            answer(context, request, replyTo(*request.packet), now);
    }
}

float ServerActor::rateOf(const DenseStore& store) const {
    const float first = store.firstRate();
    if (m_batchesCounted == 0)
        return first;
    return static_cast<float>(scheduledRate(m_service->plan().config, m_batchesCounted - 1, first).value_or(first));
}

Result<void> ServerActor::serve(const Packet& request, Packet& reply) {
    const Exchange& exchange = exchangeOf(request);
    if (m_stopped)
        return m_service->stop({.code = "server_stopped",
                                .message = fmt::format("Trainer {} sends {} to server {}, which trainer 0 has stopped.",
                                                       exchange.worker, nameOf(request.command), m_index),
                                .fix = "Let all trainers meet at a barrier before one of them stops the servers.",
                                .place = {.rank = exchange.worker, .moment = exchange.arrived}});
    noteStaleness(request);
    switch (request.command) {
    case Command::PullSparse:
    case Command::PushSparse:
    case Command::GeoUpload:
    case Command::GeoDelta:
    case Command::GeoFetch:
    case Command::Export:
        return serveRows(request, reply);
    case Command::PullDense:
        reply.rows = m_dense.at(request.table).weights();
        m_service->keepRows(request.id, reply.rows);
        return {};
    case Command::PushDense:
        m_dense.at(request.table).push(request.rows->values, rateOf(m_dense.at(request.table)));
        return {};
    case Command::SetDense:
        m_dense.at(request.table).set(request.rows->values);
        return {};
    case Command::StepCount:
        m_batchesCounted += static_cast<std::int64_t>(request.number);
        return {};
    case Command::BeginPass:
        for (const Key key : request.rows->keys)
            m_sparse.at(request.table).reserve(key);
        m_rowsOfPass[{request.table, exchange.worker}] = exchange.keys;
        return {};
    case Command::EndPass:
        exchangeOf(request).keys = std::exchange(m_rowsOfPass[{request.table, exchange.worker}], 0);
        return {};
    case Command::Stop:
        m_stopped = true;
        return {};
    case Command::Barrier:
        return {};
    default:
        return maintain(request, reply);
    }
}

Result<void> ServerActor::serveRows(const Packet& request, Packet& reply) {
    SparseStore& store = m_sparse.at(request.table);
    if (isPush(request.command)) {
        const Rows& rows = *request.rows;
        for (std::size_t i = 0; i < rows.keys.size(); ++i) {
            store.lookAhead(rows.keys, i);
            store.push(rows, i, request.id);
        }
        store.decayOthers(rows);
        if (request.command == Command::GeoDelta)
            for (std::vector<Key>& dirty : m_dirty.at(request.table))
                dirty.insert(dirty.end(), rows.keys.begin(), rows.keys.end());
        return {};
    }
    const auto rows = std::make_shared<Rows>(Rows{.width = store.layout().pulledSize()});
    if (request.command == Command::Export) {
        rows->keys = store.keys();
    } else if (request.command == Command::GeoFetch) {
        rows->keys = std::exchange(m_dirty.at(request.table)[exchangeOf(request).worker], {});
        std::ranges::sort(rows->keys);
        rows->keys.erase(std::unique(rows->keys.begin(), rows->keys.end()), rows->keys.end());
    }
    const std::vector<Key>& keys = request.rows ? request.rows->keys : rows->keys;
    rows->values.resize(keys.size() * rows->width);
    for (std::size_t i = 0; i < keys.size(); ++i) {
        store.lookAhead(keys, i);
        store.pull(keys[i], rows->values.data() + i * rows->width);
    }
    if (!request.rows) {
        exchangeOf(request).ids = exchangeOf(request).keys = std::ssize(keys);
        m_service->keepRows(request.id, rows);
    }
    reply.rows = rows;
    return {};
}

/// A batch pulls its sparse rows after it begins, and has its dense weights and GEO rows from the last pull before.
void ServerActor::noteStaleness(const Packet& request) {
    Exchange& exchange = exchangeOf(request);
    std::vector<Reading>& readings = m_readings[{request.table, exchange.worker}];
    int& version = m_versions[request.table];
    if (isPull(request.command))
        readings.push_back({request.id, version});
    if (exchange.basedOn < 0)
        return;
    const std::vector<Exchange>& messages = m_service->report().messages;
    const bool sparse = request.command == Command::PushSparse;
    auto reading = std::ranges::partition_point(readings, [&](const Reading& one) {
        return sparse ? messages[one.message].sent < exchange.basedOn
                      : messages[one.message].replied <= exchange.basedOn;
    });
    if (!sparse && reading != readings.begin())
        --reading;
    const bool empty = request.rows->values.empty();
    if (empty || reading == readings.end()) {
        exchange.basedOn = -1;
    } else {
        exchange.basedOn = messages[reading->message].served;
        exchange.staleness = version - reading->version;
    }
    // A sync table steps only at the barrier, so none of its gradients is stale.
    if (!empty && (sparse || !m_service->plan().tables[request.table].sync))
        ++version;
}

void ServerActor::recordSizes(Context& context, Moment now, int step) {
    Bytes bytes = 0;
    for (const auto& [table, store] : m_dense) {
        bytes += store.bytes();
        const auto [recorded, added] = m_recordedChanges.try_emplace(table, store.changes());
        if (added || std::exchange(recorded->second, store.changes()) != store.changes())
            m_service->keepDense(store, m_index, now);
    }
    for (const auto& [table, store] : m_sparse) {
        bytes += store.bytes();
        const auto [recorded, added] = m_recordedRows.try_emplace(table, store.size());
        if (added || std::exchange(recorded->second, store.size()) != store.size())
            m_service->addPoint(m_service->report().growth, {.server = m_index, .table = table},
                                {now, step, static_cast<double>(store.size())});
    }
    setCounter(context.recording().processes[context.self()].counters.front(), now, static_cast<double>(bytes));
}

MessageId ServerActor::logOwn(Command command, int table, Moment now) {
    std::vector<Exchange>& messages = m_service->report().messages;
    const MessageId id = m_service->log({.command = command,
                                         .table = table,
                                         .server = m_index,
                                         .sent = messages.empty() ? now : std::min(now, messages.back().sent),
                                         .arrived = now,
                                         .serving = now,
                                         .served = now});
    m_service->report().servedOrder[m_index].push_back(id);
    return id;
}

/// An edit of a key changes the columns that the program sees, and stands in the log as a load.
void ServerActor::makeEdits(Context& context, Moment now) {
    if (!context.faults().any())
        return;
    context.faults().edit(context.self(), now, [&](const Intervention& edit) {
        for (auto& [table, store] : m_sparse) {
            const SparseLayout& layout = store.layout();
            if (layout.name != edit.variable || !edit.key || store.find(*edit.key).empty())
                continue;
            Floats row(store.find(*edit.key).begin(), store.find(*edit.key).end());
            const std::vector<std::size_t> places = layout.embeddingOffsets();
            for (std::size_t column = 0; column < places.size(); ++column)
                if (const auto index = static_cast<std::int64_t>(column);
                    places[column] < row.size() && edit.element.value_or(index) == index)
                    row[places[column]] = static_cast<float>(edit.edited(index, row[places[column]]));
            const auto length = static_cast<std::uint32_t>(row.size());
            put(table, {{*edit.key}, {length}, std::move(row), length}, logOwn(Command::Load, table, now));
            return true;
        }
        return false;
    });
}

} // namespace shardscope::ps
