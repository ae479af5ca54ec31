#include "ps/client.h"

#include "ps/accessor.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

constexpr std::uint64_t kClientTimer = std::uint64_t{1} << 63;

} // namespace

Packet packetOf(Command command, int table, std::shared_ptr<const Rows> rows) {
    Packet packet;
    packet.command = command;
    packet.table = table;
    packet.rows = std::move(rows);
    return packet;
}

Client::Client(Service& service, Options options) : m_service(&service), m_options(options) {}

Client::Stage Client::once(std::function<Result<void>(Client&, Task&)> work) {
    return [work = std::move(work)](Client& self, Task& task) -> Result<bool> {
        SS_TRY(work(self, task));
        return true;
    };
}

Ticket Client::add(std::vector<Stage> stages, bool background) {
    const Ticket ticket = m_nextTicket++;
    m_tasks.emplace(ticket, Task{.ticket = ticket,
                                 .stages = {std::move_iterator(stages.begin()), std::move_iterator(stages.end())},
                                 .background = background});
    return ticket;
}

Ticket Client::begin(Context& context, Moment now, std::vector<Stage> stages) {
    m_context = &context;
    m_now = std::max(m_now, now);
    const Ticket ticket = add(std::move(stages), false);
    advance();
    return ticket;
}

void Client::advance() {
    for (bool moved = true; moved && !m_error;) {
        moved = false;
        for (auto entry = m_tasks.begin(); entry != m_tasks.end();) {
            Task& task = entry->second;
            while (task.outstanding == 0 && !task.stages.empty() && !m_error) {
                const Result<bool> passed = task.stages.front()(*this, task);
                if (!passed)
                    m_error = passed.error();
                if (!passed.value_or(false))
                    break;
                task.stages.pop_front();
                moved = true;
            }
            const bool over = task.background && task.outstanding == 0 && task.stages.empty();
            moved = moved || over;
            entry = over ? m_tasks.erase(entry) : std::next(entry);
        }
    }
    schedulePolls();
}

bool Client::wake(Context& context, const Wakeup& wakeup) {
    const auto* timer = std::get_if<Timer>(&wakeup.cause);
    const auto* message = std::get_if<Message>(&wakeup.cause);
    if (timer != nullptr ? (timer->token & kClientTimer) == 0 : message == nullptr || message->to != m_lane)
        return false;
    m_context = &context;
    m_now = std::max(m_now, wakeup.time);
    if (timer != nullptr) {
        m_timers.erase(m_timers.begin(), m_timers.upper_bound(m_now));
        poll();
    } else {
        auto reply = std::static_pointer_cast<const Packet>(message->payload);
        Exchange& exchange = m_service->report().messages[reply->id];
        exchange.replied = m_now;
        if (const Moment start = std::max(exchange.sent, m_laneFree); start < m_now)
            context.recording().lanes[m_lane].tracks.front().append(start, m_laneFree = m_now, message->site);
        if (!m_error)
            m_error = reply->error;
        Task& task = m_tasks.at(reply->ticket);
        --task.outstanding;
        task.replies[reply->place] = reply;
    }
    advance();
    return true;
}

void Client::wakeAt(Moment time) {
    if (m_timers.insert(time).second)
        m_context->setTimer(time, kClientTimer);
}

bool Client::done(Ticket ticket) const {
    const Task& task = m_tasks.at(ticket);
    return !m_error && task.stages.empty() && task.outstanding == 0;
}

std::vector<std::pair<VarId, Tensor>> Client::take(Ticket ticket) {
    return std::move(m_tasks.extract(ticket).mapped().outputs);
}

std::vector<PacketPtr> Client::takeReplies(Ticket ticket) {
    return std::move(m_tasks.extract(ticket).mapped().replies);
}

void Client::send(Task& task, int server, Packet packet, Exchange exchange) {
    if (task.outstanding++ == 0)
        task.replies.clear();
    const Rows none;
    const Rows& rows = packet.rows ? *packet.rows : none;
    const bool dense = packet.command == Command::PushDense || packet.command == Command::SetDense;
    exchange.command = packet.command;
    exchange.table = packet.table;
    exchange.worker = m_context->self();
    exchange.server = server;
    exchange.step = exchange.step < 0 ? m_step : exchange.step;
    exchange.mode = packet.command == Command::Barrier ? static_cast<int>(packet.meeting) : packet.mode;
    exchange.ids = exchange.keys = std::ssize(rows.keys);
    for (const std::uint32_t count : rows.counts)
        exchange.ids += count - 1;
    exchange.request =
        requestSize(packet.command, exchange.keys, dense ? m_service->stride(packet.table) : std::ssize(rows.values));
    exchange.sent = m_now;
    const Bytes bytes = exchange.request.total();
    packet.id = m_service->log(std::move(exchange));
    packet.ticket = task.ticket;
    packet.place = task.replies.size();
    task.replies.emplace_back();
    m_service->keepRows(packet.id, packet.rows);
    const LaneId to = m_context->recording().processes[m_service->report().processOf(server)].lanes.front();
    m_service->post(*m_context, m_lane, to, bytes, std::move(packet), m_now);
}

void Client::sendAll(Task& task, const Packet& packet) {
    for (int server = 0; server < m_service->servers(); ++server)
        send(task, server, packet);
}

void Client::sendSlices(Task& task, Command command, int table, const Floats& values, const Exchange& exchange) {
    auto next = values.begin();
    for (int server = 0; server < m_service->servers(); ++server) {
        const auto first = std::exchange(next, next + denseSlice(std::ssize(values), server, m_service->servers()));
        send(task, server, packetOf(command, table, std::make_shared<const Rows>(Rows{.values = {first, next}})),
             exchange);
    }
}

void Client::setParameter(const std::string& name, const Tensor& value) {
    if (const auto found = m_parameters.find(name); found != m_parameters.end())
        found->second = value;
}

Result<Floats> Client::gather(int table) const {
    Floats values;
    for (const Variable* variable : m_service->variablesOf(table)) {
        const auto found = m_parameters.find(variable->name);
        if (found == m_parameters.end() || !found->second.known())
            return fail("the values of '{}' are not known; name a startup that sets it", variable->name);
        const Tensor tensor = found->second.cast(DType::Float32);
        if (tensor.count() != elementCount(variable->shape.value_or(Shape())))
            return fail("'{}' is {}, which is not the size that its table has", variable->name, describe(tensor));
        values.insert(values.end(), tensor.elements<float>().begin(), tensor.elements<float>().end());
    }
    return values;
}

void Client::scatter(int table, const Floats& values) {
    auto next = values.begin();
    for (const Variable* variable : m_service->variablesOf(table)) {
        const Shape shape = variable->shape.value_or(Shape());
        const auto first = std::exchange(next, next + elementCount(shape));
        m_refreshed[variable->name] = m_parameters[variable->name] =
            Tensor::of(variable->dtype, shape, Floats(first, next));
    }
}

Result<void> Client::upload(Task& task, int table) {
    const Floats values = SS_TRY(gather(table));
    const Table& described = m_service->plan().tables[table];
    if (described.kind == TableKind::Dense) {
        sendSlices(task, Command::SetDense, table, values, {});
        return {};
    }
    for (int server = 0; server < m_service->servers(); ++server) {
        Rows rows{.width = static_cast<std::size_t>(described.width)};
        for (std::int64_t row = server; row < described.height; row += m_service->servers()) {
            rows.keys.push_back(static_cast<Key>(row));
            rows.values.insert(rows.values.end(), values.begin() + row * described.width,
                               values.begin() + (row + 1) * described.width);
        }
        send(task, server, packetOf(Command::GeoUpload, table, std::make_shared<const Rows>(std::move(rows))));
    }
    return {};
}

Ticket Client::start(Context& context, Moment now, const NamedTensors& parameters, std::vector<int> tables,
                     std::vector<int> uploads) {
    m_lane = context.addLane(LaneKind::Communication, "client");
    const auto isLocal = [&](int table) {
        const TableKind kind = m_service->plan().tables[table].kind;
        return kind != TableKind::Dense && kind != TableKind::Geo;
    };
    std::erase_if(tables, isLocal);
    std::erase_if(uploads, isLocal);
    m_tables = std::move(tables);
    for (const int table : m_tables)
        for (const std::string& name : m_service->contextOf(table).parameters)
            if (const auto found = parameters.find(name); found != parameters.end())
                m_parameters.insert(*found);

    // The servers have their lanes once every process has started.
    std::vector<Stage> stages = {[now](Client& self, Task&) -> Result<bool> {
        if (self.m_now <= now)
            self.wakeAt(now + 1);
        return self.m_now > now;
    }};
    stages.push_back(once([uploads](Client& self, Task& task) -> Result<void> {
        const Service& service = *self.m_service;
        // All trainers start from the same values, so a GEO trainer's own are its baseline.
        for (const int table : service.plan().mode == Mode::Geo ? self.m_tables : std::vector<int>())
            self.m_queues[table].baseline = SS_TRY(self.gather(table));
        for (const int table : uploads)
            SS_TRY(self.upload(task, table));
        for (const Table& table : service.plan().tables) {
            if (table.kind != TableKind::Sparse || self.m_context->self() != 0)
                continue;
            Packet load = packetOf(Command::Load, table.id);
            if (service.job().parameters.contains(table.name))
                self.sendAll(task, load);
            if ((load.saved = service.initialRows))
                self.sendAll(task, load);
        }
        return {};
    }));
    stages.push_back(meeting(Meeting::Plain));
    addPull(stages, m_tables);
    return begin(context, now, std::move(stages));
}

/// Turns need only one server to keep the order.
Client::Stage Client::meeting(Meeting meeting) const {
    return once([meeting](Client& self, Task& task) -> Result<void> {
        Packet packet = packetOf(Command::Barrier, self.m_service->plan().tables.back().id);
        packet.meeting = meeting;
        if (meeting == Meeting::Turn && self.m_service->workers() > 1)
            self.send(task, 0, packet);
        else if (meeting == Meeting::Sync || self.m_service->workers() > 1)
            self.sendAll(task, packet);
        return {};
    });
}

std::vector<int> Client::tablesOf(TableKind kind) const {
    std::vector<int> tables = m_tables;
    std::erase_if(tables, [&](int table) { return m_service->plan().tables[table].kind != kind; });
    return tables;
}

void Client::addPull(std::vector<Stage>& stages, std::vector<int> tables) const {
    stages.push_back(once([tables](Client& self, Task& task) -> Result<void> {
        for (const int table : tables) {
            const bool dense = self.m_service->plan().tables[table].kind == TableKind::Dense;
            self.sendAll(task, packetOf(dense ? Command::PullDense : Command::GeoFetch, table));
        }
        return {};
    }));
    stages.push_back(once([tables](Client& self, Task& task) -> Result<void> {
        const auto servers = static_cast<std::size_t>(self.m_service->servers());
        for (std::size_t index = 0; index < tables.size(); ++index)
            SS_TRY(self.takePulled(tables[index], std::span(task.replies).subspan(index * servers, servers)));
        return {};
    }));
}

Result<void> Client::takePulled(int table, std::span<const PacketPtr> replies) {
    Queue& queue = m_queues[table];
    if (m_service->plan().mode != Mode::Geo) {
        if (std::ranges::equal(queue.slices, replies, {}, {}, &Packet::rows))
            return {};
        Floats values;
        queue.slices.clear();
        for (const PacketPtr& reply : replies) {
            queue.slices.push_back(reply->rows);
            values.insert(values.end(), reply->rows->values.begin(), reply->rows->values.end());
        }
        scatter(table, values);
        return {};
    }
    // Under GEO the trainer takes what the others have added, and keeps the drift that it has not sent.
    Floats values;
    std::size_t next = 0;
    for (const PacketPtr& reply : replies) {
        const Rows& rows = *reply->rows;
        for (std::size_t i = 0; i < rows.values.size(); ++i) {
            const std::size_t place =
                rows.keys.empty() ? next++ : rows.keys[i / rows.width] * rows.width + i % rows.width;
            if (rows.values[i] == queue.baseline[place])
                continue;
            if (values.empty())
                values = SS_TRY(gather(table));
            values[place] += rows.values[i] - std::exchange(queue.baseline[place], rows.values[i]);
        }
    }
    if (!values.empty())
        scatter(table, values);
    return {};
}

Ticket Client::flush(Context& context, Moment now, bool inRankOrder) {
    std::vector<Stage> stages;
    if (inRankOrder)
        stages.push_back(meeting(Meeting::Turn));
    addFlush(stages);
    if (inRankOrder)
        stages.push_back(meeting(Meeting::Plain));
    return begin(context, now, std::move(stages));
}

Ticket Client::refresh(Context& context, Moment now) {
    std::vector<Stage> stages;
    addPull(stages, m_tables);
    return begin(context, now, std::move(stages));
}

Ticket Client::meet(Context& context, Moment now, Meeting meeting) {
    return begin(context, now, {this->meeting(meeting)});
}

Ticket Client::ask(Context& context, Moment now, Packet request) {
    return begin(context, now, {once([request = std::move(request)](Client& self, Task& task) -> Result<void> {
                     self.sendAll(task, request);
                     return {};
                 })});
}

} // namespace shardscope::ps
