#include "ps/trainer_actor.h"

#include <algorithm>
#include <utility>

namespace shardscope::ps {
namespace {

/// How many pushes Paddle's client sums before it sends, where a step is slower than its 10 ms poll.
constexpr int kSparsePushesMerged = 7;
constexpr int kDensePushesMerged = 13;

std::vector<Packet> packetsFor(int servers, Command command, int table, bool awaited) {
    Packet packet;
    packet.command = command;
    packet.table = table;
    packet.wantsReply = awaited;
    return std::vector<Packet>(servers, packet);
}

} // namespace

void TrainerActor::send(int server, Packet packet) {
    if (m_outstanding == 0)
        std::ranges::fill(m_replies, nullptr);
    m_outstanding += packet.wantsReply ? 1 : 0;
    m_waitSite = m_world->siteOf(packet);
    const LaneId lane = m_context->recording().processes[m_world->trainers() + server].lanes.front();
    const Bytes bytes = m_world->bytesOf(packet, false);
    m_context->post({m_lane, lane, bytes, m_waitSite, std::make_shared<const Packet>(std::move(packet))},
                    m_world->job.cluster.betweenHosts, m_now);
}

void TrainerActor::sendAll(Command command, int table, const TableAction* action, double number) {
    Packet packet = packetsFor(1, command, table, true).front();
    packet.action = action;
    packet.number = number;
    for (int server = 0; server < m_world->servers(); ++server)
        send(server, packet);
}

void TrainerActor::sendSlices(Command command, int table, const Floats& values, bool awaited) {
    Packets packets = packetsFor(m_world->servers(), command, table, awaited);
    auto next = values.begin();
    for (int server = 0; server < m_world->servers(); ++server) {
        const auto first = std::exchange(next, next + denseSlice(std::ssize(values), server, m_world->servers()));
        packets[server].values.assign(first, next);
        send(server, std::move(packets[server]));
    }
}

Result<Floats> TrainerActor::gather(const std::vector<std::string>& names, std::int64_t count) {
    Floats values;
    for (const std::string& name : names) {
        const Tensor tensor = SS_TRY(known(m_world->main->program->find(name))).cast(DType::Float32);
        values.insert(values.end(), tensor.elements<float>().begin(), tensor.elements<float>().end());
    }
    if (std::ssize(values) != count)
        return fail("the table of '{}' has {} values, but the trainer has {}", names.front(), count, values.size());
    return values;
}

void TrainerActor::scatter(const std::vector<std::string>& names, const Floats& values) {
    auto next = values.begin();
    for (const std::string& name : names) {
        const VarId id = m_world->main->program->find(name);
        const Tensor old = m_interpreter.store().read(id).tensor();
        const auto first = std::exchange(next, next + old.count());
        m_interpreter.store().write(id, Tensor::of(old.dtype(), old.shape(), Floats(first, next)));
    }
    recordWrites(std::nullopt);
}

/// All trainers start from the same values, so a GEO trainer's own are its baseline.
Result<void> TrainerActor::upload(const SendContext& context) {
    const Table& table = tableOf(context);
    if (table.kind == TableKind::Sparse)
        return {};
    const Floats values = SS_TRY(gather(context.parameters, table.height * table.width));
    if (m_world->plan.mode == Mode::Geo)
        m_queues[table.id].baseline = values;
    if (m_index != 0)
        return {};
    if (table.kind == TableKind::Dense) {
        sendSlices(Command::SetDense, table.id, values, true);
        return {};
    }
    Packets packets = packetsFor(m_world->servers(), Command::GeoUpload, table.id, true);
    for (std::int64_t row = 0; row < table.height; ++row) {
        Packet& packet = packets[row % m_world->servers()];
        packet.keys.push_back(static_cast<Key>(row));
        packet.values.insert(packet.values.end(), values.begin() + row * table.width,
                             values.begin() + (row + 1) * table.width);
    }
    for (int server = 0; server < m_world->servers(); ++server)
        send(server, std::move(packets[server]));
    return {};
}

Result<void> TrainerActor::push(const SendContext& context, bool flush) {
    if (m_world->plan.mode == Mode::Geo)
        return pushDeltas(context, flush);
    if (m_queues[context.table].pushes < (flush ? 1 : context.sparse ? kSparsePushesMerged : kDensePushesMerged))
        return {};
    const Queue queue = std::exchange(m_queues[context.table], Queue());
    if (!context.sparse) {
        sendSlices(Command::PushDense, context.table, queue.sum, flush);
        return {};
    }
    Packets packets = packetsFor(m_world->servers(), Command::PushSparse, context.table, flush);
    for (const auto& [key, row] : queue.rows) {
        Packet& packet = packets[m_world->layouts.at(context.table).serverOf(key)];
        packet.keys.push_back(key);
        packet.values.insert(packet.values.end(), row.begin(), row.end());
    }
    for (int server = 0; server < m_world->servers(); ++server)
        send(server, std::move(packets[server]));
    return {};
}

/// A round sends a 1/T share of the drift. Dense rounds repeat during a flush, and so send all of it.
Result<void> TrainerActor::pushDeltas(const SendContext& context, bool flush) {
    const Table& table = tableOf(context);
    Queue& queue = m_queues[table.id];
    Floats values = SS_TRY(gather(context.parameters, table.height * table.width));
    const auto shares = static_cast<float>(flush && !context.sparse ? 1 : m_world->trainers());
    const auto takeDelta = [&](std::size_t i) {
        const float delta = (values[i] - queue.baseline[i]) / shares;
        queue.baseline[i] += delta;
        return delta;
    };
    if (!context.sparse) {
        for (std::size_t i = 0; i < values.size(); ++i)
            values[i] = takeDelta(i);
        sendSlices(Command::PushDense, table.id, values, true);
        return {};
    }
    const auto width = static_cast<std::size_t>(table.width);
    Packets packets = packetsFor(m_world->servers(), Command::GeoDelta, table.id, true);
    for (const Key key : std::exchange(queue.touched, {})) {
        Packet& packet = packets[key % packets.size()];
        packet.keys.push_back(key);
        for (std::size_t column = 0; column < width; ++column)
            packet.values.push_back(takeDelta(key * width + column));
    }
    for (int server = 0; server < m_world->servers(); ++server)
        if (!packets[server].keys.empty())
            send(server, std::move(packets[server]));
    return {};
}

Result<void> TrainerActor::takePulled(const SendContext& context) {
    const Table& table = tableOf(context);
    Floats values = SS_TRY(gather(context.parameters, table.height * table.width));
    Floats& baseline = m_queues[table.id].baseline;
    const auto width = static_cast<std::size_t>(table.width);
    std::size_t next = 0;
    for (const auto& reply : m_replies) {
        for (std::size_t i = 0; i < reply->values.size(); ++i) {
            const std::size_t place = context.sparse ? reply->keys[i / width] * width + i % width : next++;
            const float pulled = reply->values[i];
            // Under GEO the trainer keeps the drift that it has not sent.
            values[place] =
                baseline.empty() ? pulled : values[place] + (pulled - std::exchange(baseline[place], pulled));
        }
    }
    scatter(context.parameters, values);
    return {};
}

void TrainerActor::thenBarrier() {
    if (m_world->trainers() > 1)
        thenDo([](TrainerActor& self) { self.sendAll(Command::Barrier, self.m_world->plan.tables.back().id); });
}

void TrainerActor::thenPull() {
    for (const SendContext& context : m_world->plan.sends) {
        if (tableOf(context).kind == TableKind::Sparse)
            continue;
        thenDo([&context](TrainerActor& self) {
            self.sendAll(context.sparse ? Command::GeoFetch : Command::PullDense, context.table);
        });
        then([&context](TrainerActor& self) { return self.takePulled(context); });
    }
}

void TrainerActor::thenExchange(int steps) {
    const int every = m_world->script.flushEvery;
    const bool flush = steps == m_world->job.steps || (every > 0 && steps % every == 0);
    const bool geo = m_world->plan.mode == Mode::Geo;
    const std::int64_t period = std::max<std::int64_t>(1, m_world->plan.communicator.integer("max_merge_var_num"));
    if (!flush && (every > 0 || (geo && steps % period != 0)))
        return;
    // In a flush the trainers take turns, so that the servers get their pushes in rank order.
    for (int turn = 0; turn < m_world->trainers(); ++turn) {
        if (flush)
            thenBarrier();
        for (const SendContext& context : m_world->plan.sends)
            if (turn == m_index)
                then([&context, flush](TrainerActor& self) { return self.push(context, flush); });
    }
    if (flush)
        thenBarrier();
    thenPull();
}

void TrainerActor::thenAct(int steps) {
    for (const TableAction& action : m_world->script.actions) {
        if (action.after != steps)
            continue;
        thenBarrier();
        if (m_index == 0)
            thenDo([&action](TrainerActor& self) { self.act(action); });
        thenBarrier();
        if (action.kind == TableAction::Kind::Load)
            thenPull();
    }
}

double TrainerActor::sumOfReplies() const {
    double sum = 0;
    for (const auto& reply : m_replies)
        sum += reply->number;
    return sum;
}

void TrainerActor::act(const TableAction& action) {
    using Kind = TableAction::Kind;
    m_results.actions.push_back({.kind = action.kind});
    if (action.kind == Kind::Infer)
        return then([&action](TrainerActor& self) { return self.infer(action); });
    constexpr Command kCommands[] = {Command::Save, Command::SaveCache, Command::Load, Command::Shrink,
                                     Command::TableStat};
    const Command command = kCommands[static_cast<std::size_t>(action.kind)];
    for (const Table& table : m_world->plan.tables) {
        const bool sparse = table.kind == TableKind::Sparse && (action.table.empty() || action.table == table.name);
        if (!sparse && !(table.kind == TableKind::Dense && (action.kind == Kind::Save || action.kind == Kind::Load)))
            continue;
        if (action.kind == Kind::SaveCache) {
            thenDo([&action, &table](TrainerActor& self) { self.sendAll(Command::CacheThreshold, table.id, &action); });
            thenDo([](TrainerActor& self) {
                double sum = 0, count = 0;
                for (const auto& reply : self.m_replies) {
                    sum += std::max(reply->number, 0.0);
                    count += reply->number >= 0 ? 1 : 0;
                }
                self.m_results.actions.back().threshold = sum / std::max(count, 1.0);
            });
        }
        thenDo([&action, &table, command](TrainerActor& self) {
            self.sendAll(command, table.id, &action, self.m_results.actions.back().threshold);
        });
        if (sparse && action.kind != Kind::Load && action.kind != Kind::Shrink)
            thenDo([&table](TrainerActor& self) {
                self.m_results.actions.back().rows[table.name] = static_cast<std::int64_t>(self.sumOfReplies());
            });
    }
}

} // namespace shardscope::ps
