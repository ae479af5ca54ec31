#include "ps/client.h"

#include "ps/accessor.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

constexpr Nanos kMillisecond = 1'000'000;
/// How often the thread that pulls dense tables looks, and how long a GEO round waits on an empty queue.
constexpr Nanos kPullInterval = 2 * kMillisecond, kEmptyWait = 10 * kMillisecond;

} // namespace

bool Client::queuesAreLive() const {
    const Plan& plan = m_service->plan();
    return !m_options.held && !plan.config.gpu && (plan.mode == Mode::Async || plan.mode == Mode::Geo);
}

/// Paddle merges when it polls. Merging on the way in gives the same sums, and holds less.
Client::Merged& Client::enqueue(int table, Batch batch) {
    Queue& queue = m_queues[table];
    const Plan& plan = m_service->plan();
    ++queue.items;
    if (queue.merged.empty() || (plan.tables[table].kind == TableKind::Dense && queuesAreLive() &&
                                 queue.merged.back().batches > serverFlag(plan.config, "push_dense_merge_limit")))
        queue.merged.push_back({.oldest = batch});
    Merged& merged = queue.merged.back();
    if (merged.batches == 0 && queue.lastKeys > 0) {
        const std::size_t room = queue.lastKeys + queue.lastKeys / 8;
        merged.places.reserve(room);
        merged.rows.values.reserve(room * m_service->specs().layouts.at(table).pushedSize());
    }
    ++merged.batches;
    merged.oldest.began = std::min(merged.oldest.began, batch.began);
    merged.step = std::max(merged.step, batch.step);
    return merged;
}

/// A queue that is shorter than its consumer's minimum would block for ever, so the larger of the two counts.
Client::Stage Client::untilRoom(int table) const {
    const Plan& plan = m_service->plan();
    const TableKind kind = plan.tables[table].kind;
    const std::int64_t least = kind == TableKind::Dense ? serverFlag(plan.config, "push_dense_merge_limit") : 1;
    const std::int64_t most = kind == TableKind::Geo
                                  ? std::max<std::int64_t>(1, plan.communicator.integer("send_queue_size"))
                                  : std::max(least, serverFlag(plan.config, "max_async_call_num"));
    return [table, most](Client& self, Task&) -> Result<bool> {
        const Queue& queue = self.m_queues[table];
        return !self.queuesAreLive() || queue.items + std::ssize(queue.waiting) <= most;
    };
}

void Client::batchDone(Context& context, Moment now) {
    m_context = &context;
    m_now = std::max(m_now, now);
    ++m_batchesSincePull;
    schedulePolls();
}

/// The background threads wake at fixed times. Only those at which one will find work are simulated.
void Client::schedulePolls() {
    if (!queuesAreLive() || m_error)
        return;
    const Plan& plan = m_service->plan();
    const auto schedule = [&](Moment& next, Nanos interval) {
        if (next == kNever)
            wakeAt(next = (m_now / interval + 1) * interval);
    };
    const auto intervalOf = [&](const char* flag) {
        return std::max<Nanos>(serverFlag(plan.config, flag) * kMillisecond, 1000);
    };
    for (const auto& [table, queue] : m_queues) {
        const TableKind kind = plan.tables[table].kind;
        if (kind == TableKind::Sparse && queue.items >= 2 && m_sparsePoll == kNever)
            schedule(m_sparsePoll, intervalOf("async_push_sparse_interval_ms"));
        if (kind == TableKind::Dense && queue.items > serverFlag(plan.config, "push_dense_merge_limit"))
            schedule(m_densePoll, intervalOf("async_push_dense_interval_ms"));
    }
    if (plan.mode == Mode::Async && m_options.pullsDense && !m_pulling && !m_tables.empty() &&
        m_batchesSincePull >= std::max(m_options.threads, 1))
        schedule(m_pullPoll, kPullInterval);
}

void Client::poll() {
    const Plan& plan = m_service->plan();
    const auto due = [&](Moment& next) { return next <= m_now && std::exchange(next, kNever) >= 0; };
    const bool sparse = due(m_sparsePoll), dense = due(m_densePoll);
    for (auto& [table, queue] : m_queues) {
        bool sends = false;
        if (plan.tables[table].kind == TableKind::Dense) {
            sends = dense && queue.items > serverFlag(plan.config, "push_dense_merge_limit");
        } else if (plan.tables[table].kind == TableKind::Sparse && sparse && queue.items >= 2) {
            // Paddle counts the item that it put back a second time.
            queue.counted += std::exchange(queue.items, 1) - (plan.corrected && queue.counted > 0 ? 1 : 0);
            sends = queue.counted >= serverFlag(plan.config, "push_sparse_merge_limit");
        }
        if (sends)
            sendMerged(m_tasks.at(add({}, true)), table);
    }
    if (!due(m_pullPoll))
        return;
    m_pulling = true;
    m_batchesSincePull = 0;
    std::vector<Stage> stages;
    addPull(stages, m_tables);
    stages.push_back([](Client& self, Task&) -> Result<bool> { return std::exchange(self.m_pulling, false); });
    add(std::move(stages), true);
}

void Client::sendMerged(Task& task, int table) {
    const Plan& plan = m_service->plan();
    Queue& queue = m_queues[table];
    Merged merged = std::move(queue.merged.front());
    queue.merged.pop_front();
    queue.items = queue.merged.empty() ? 0 : queue.items - merged.batches;
    queue.counted = 0;
    const Exchange exchange{.step = merged.step, .batches = merged.batches, .basedOn = merged.oldest.began};
    if (plan.tables[table].kind == TableKind::Dense) {
        if (m_uncountedBatches > 0) {
            Packet count = packetOf(Command::StepCount, plan.sends.back().table);
            count.number = std::exchange(m_uncountedBatches, 0);
            sendAll(task, count);
        }
        if (serverFlag(plan.config, "scale_gradient_by_merge") != 0 && merged.batches >= 3)
            for (float& value : merged.rows.values)
                value /= static_cast<float>(merged.batches);
        return sendSlices(task, Command::PushDense, table, merged.rows.values, exchange);
    }

    const SparseLayout& layout = m_service->specs().layouts.at(table);
    const Rows& all = merged.rows;
    queue.lastKeys = all.keys.size();
    std::vector<std::vector<std::pair<Key, std::uint32_t>>> byServer(m_service->servers());
    for (std::uint32_t place = 0; place < all.keys.size(); ++place)
        byServer[layout.serverOf(all.keys[place])].emplace_back(all.keys[place], place);
    const bool divides = layout.scalesByShow && (layout.embed.dividesByShow() || layout.embedx.dividesByShow());
    for (int server = 0; server < m_service->servers(); ++server) {
        std::ranges::sort(byServer[server]);
        Rows rows{.width = layout.pushedSize(), .samples = all.samples};
        rows.keys.reserve(byServer[server].size());
        rows.counts.reserve(byServer[server].size());
        rows.values.reserve(byServer[server].size() * rows.width);
        constexpr std::size_t kAhead = 16;
        for (const auto& [key, place] : byServer[server]) {
            if (const std::size_t later = rows.keys.size() + kAhead; later < byServer[server].size())
                __builtin_prefetch(all.row(byServer[server][later].second).data());
            const std::span<const float> row = all.row(place);
            rows.keys.push_back(key);
            rows.counts.push_back(all.counts[place]);
            rows.values.insert(rows.values.end(), row.begin(), row.end());
            if (row[1] == 0 && divides && !plan.corrected)
                m_service->note({.severity = Severity::Warning,
                                 .code = "zero_show",
                                 .message = fmt::format(
                                     "Key {} of '{}' is pushed with a show of 0, by which AdaGrad divides, so its "
                                     "weights stick at their bounds for good.",
                                     key, layout.name),
                                 .fix = "Give every sample a show of at least 1.",
                                 .place = {.moment = m_now, .table = table, .key = key}});
        }
        send(task, server, packetOf(Command::PushSparse, table, std::make_shared<const Rows>(std::move(rows))),
             exchange);
    }
}

/// It ends once no push is in flight: those are the background tasks that have no stage left.
void Client::addFlush(std::vector<Stage>& stages) const {
    stages.push_back([](Client& self, Task&) -> Result<bool> {
        // A round that waits for id sets sees this when it is next tried.
        const bool began = !std::exchange(self.m_flushing, true);
        if (began && self.m_roundParts > 0)
            self.wakeAt(self.m_now);
        return self.m_roundParts == 0;
    });
    stages.push_back(once([](Client& self, Task& task) -> Result<void> {
        for (auto& [table, queue] : self.m_queues) {
            while (!queue.merged.empty())
                self.sendMerged(task, table);
            for (const std::vector<Key>& keys : std::exchange(queue.waiting, {}))
                queue.trained.insert(keys.begin(), keys.end());
        }
        // A GEO trainer with no sparse table has no send, and so never starts to exchange.
        const bool exchanges = self.m_service->plan().mode == Mode::Geo && !self.tablesOf(TableKind::Geo).empty();
        for (const int table : exchanges ? self.m_tables : std::vector<int>())
            SS_TRY(self.sendDeltas(task, table, true));
        self.m_flushing = self.m_trainedSinceRound = false;
        return {};
    }));
    stages.push_back([](Client& self, Task& own) -> Result<bool> {
        return std::ranges::none_of(self.m_tasks, [&](const auto& entry) {
            return entry.second.background && &entry.second != &own && entry.second.stages.empty();
        });
    });
}

/// Rounds follow each other for as long as training does. Each exchanges the dense tables at once, and the sparse ones
/// when it has its id sets.
void Client::beginRound() {
    if (m_roundParts > 0 || m_flushing || !m_trainedSinceRound || !queuesAreLive())
        return;
    m_trainedSinceRound = false;
    m_lastSet = m_now;
    for (const TableKind kind : {TableKind::Dense, TableKind::Geo}) {
        std::vector<Stage> stages;
        if (kind == TableKind::Geo)
            stages.push_back([](Client& self, Task&) -> Result<bool> { return self.collectIdSets(); });
        stages.push_back(once([kind](Client& self, Task& task) -> Result<void> {
            for (const int table : self.tablesOf(kind))
                SS_TRY(self.sendDeltas(task, table, false));
            return {};
        }));
        addPull(stages, tablesOf(kind));
        stages.push_back(once([](Client& self, Task&) -> Result<void> {
            --self.m_roundParts;
            self.beginRound();
            return {};
        }));
        ++m_roundParts;
        add(std::move(stages), true);
    }
}

bool Client::collectIdSets() {
    const Settings& flags = m_service->plan().communicator;
    const std::int64_t most = std::max<std::int64_t>(1, flags.integer("max_merge_var_num"));
    bool full = true;
    for (const int table : tablesOf(TableKind::Geo)) {
        Queue& queue = m_queues[table];
        for (; !queue.waiting.empty() && queue.counted < most; queue.waiting.pop_front(), ++queue.counted) {
            queue.trained.insert(queue.waiting.front().begin(), queue.waiting.front().end());
            m_lastSet = m_now;
            m_trainedSinceRound = true;
        }
        full = full && queue.counted >= most;
    }
    const Moment patience = m_lastSet + flags.integer("send_wait_times") * kEmptyWait;
    if (full || m_flushing || m_now >= patience)
        return true;
    if (m_timers.empty() || *m_timers.begin() > patience)
        wakeAt(patience);
    return false;
}

/// A round sends a 1/T share of the drift. Paddle keeps the rest and sends it again; since dense rounds repeat during a
/// flush, that sends all of it. As designed the rest is dropped, and the servers hold the trainers' mean.
Result<void> Client::sendDeltas(Task& task, int table, bool flush) {
    const Plan& plan = m_service->plan();
    const bool dense = plan.tables[table].kind == TableKind::Dense;
    Queue& queue = m_queues[table];
    const Exchange exchange{.batches = std::exchange(queue.counted, 0), .basedOn = m_now};
    if (!dense && queue.trained.empty())
        return {};
    Floats values = SS_TRY(gather(table));
    const auto shares = static_cast<float>(flush && dense && !plan.corrected ? 1 : plan.config.trainers);
    const bool drops = plan.corrected && shares > 1;
    double squares = 0;
    for (std::size_t i = 0; i < values.size(); ++i)
        squares += static_cast<double>(values[i] - queue.baseline[i]) * (values[i] - queue.baseline[i]);
    m_service->addPoint(m_service->report().drift, {.worker = m_context->self(), .table = table},
                        {m_now, m_step, std::sqrt(squares)});
    const auto takeDelta = [&](std::size_t i) {
        const float delta = (values[i] - queue.baseline[i]) / shares;
        queue.baseline[i] += delta;
        values[i] = drops ? queue.baseline[i] : values[i];
        return delta;
    };
    if (dense) {
        Floats deltas(values.size());
        for (std::size_t i = 0; i < values.size(); ++i)
            deltas[i] = takeDelta(i);
        sendSlices(task, Command::PushDense, table, deltas, exchange);
    } else {
        const auto width = static_cast<std::size_t>(plan.tables[table].width);
        std::vector<Rows> byServer(m_service->servers(), {.width = width});
        for (const Key key : std::exchange(queue.trained, {})) {
            Rows& rows = byServer[key % byServer.size()];
            rows.keys.push_back(key);
            for (std::size_t column = 0; column < width; ++column)
                rows.values.push_back(takeDelta(key * width + column));
        }
        for (int server = 0; server < m_service->servers(); ++server)
            if (!byServer[server].keys.empty())
                send(task, server,
                     packetOf(Command::GeoDelta, table, std::make_shared<const Rows>(std::move(byServer[server]))),
                     exchange);
    }
    if (drops)
        scatter(table, values);
    return {};
}

} // namespace shardscope::ps
