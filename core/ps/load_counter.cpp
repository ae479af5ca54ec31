#include "ps/load_counter.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

/// An async client whose trainer is slower than its 10 ms poll sends the sum of this many pushes.
constexpr std::int64_t kSparseMerge = 7, kDenseMerge = 13;
constexpr std::size_t kHotKeysKept = 50;

} // namespace

LoadCounter::LoadCounter(const Plan& plan, int batchSize)
    : m_batchSize(batchSize), m_result{Load(plan.config.trainers, plan.config.servers)} {}

Result<LoadCounter> LoadCounter::of(const Plan& plan, int batchSize) {
    LoadCounter counter(plan, batchSize);
    for (const Table& table : plan.tables) {
        Counted& counted = counter.m_tables.emplace_back();
        counted.table = &table;
        counted.queues.resize(plan.config.trainers);
        counted.growth = {.table = table.id, .points = {Point{}}};
        if (hasKeys(table))
            counted.layout = SS_TRY(SparseLayout::of(table, plan.config.servers));
        if (plan.mode == Mode::Geo && table.kind != TableKind::Sparse)
            counted.period = std::max<std::int64_t>(1, plan.config.kSteps);
        else if (plan.mode == Mode::Geo || plan.mode == Mode::Async)
            counted.period = table.kind == TableKind::Sparse ? kSparseMerge : kDenseMerge;
    }
    return counter;
}

void LoadCounter::addId(std::size_t table, Key key, std::size_t slot, bool clicked) {
    Counted& counted = m_tables[table];
    KeyCounts& counts = counted.keys[key];
    ++counted.ids;
    ++counts.ids;
    counts.clicks += clicked ? 1 : 0;
    counts.slot = static_cast<std::uint32_t>(slot);
    if (const auto batch = static_cast<std::uint32_t>(m_result.batches + 1); counts.batch != batch) {
        counts.batch = batch;
        counts.pulls += counted.table->kind == TableKind::Sparse ? 1 : 0;
        counted.batch.push_back(key);
    }
}

void LoadCounter::endSample() {
    ++m_result.samples;
    // A point for each sample at first, and then for each further hundredth.
    for (Counted& counted : m_tables)
        if (counted.layout && m_result.samples * 100 >= counted.growth.points.back().time * 101)
            counted.growth.points.push_back({m_result.samples, 0, static_cast<double>(counted.keys.size())});
    if (++m_inBatch == m_batchSize)
        endBatch();
}

std::vector<std::int64_t> LoadCounter::spread(const Counted& counted, std::span<const Key> keys) const {
    std::vector<std::int64_t> counts(m_result.load.servers);
    if (counted.layout)
        for (const Key key : keys)
            ++counts[counted.layout->serverOf(key)];
    return counts;
}

void LoadCounter::send(Command command, const Counted& counted, int trainer, int server, std::int64_t keys,
                       std::int64_t floats) {
    m_result.load.add(command, counted.table->id, trainer, server, keys,
                      requestSize(command, keys, floats).total() + replySize(command, keys, floats).total());
}

void LoadCounter::endBatch() {
    const int servers = m_result.load.servers;
    const auto trainer = static_cast<int>(m_result.batches++ % m_result.load.workers);
    m_inBatch = 0;
    for (Counted& counted : m_tables) {
        const Table& table = *counted.table;
        if (!counted.layout && (table.kind != TableKind::Dense || table.height == 0))
            continue;
        if (table.kind == TableKind::Sparse && counted.layout) {
            const std::vector<std::int64_t> keys = spread(counted, counted.batch);
            const auto width = static_cast<std::int64_t>(counted.layout->pulledSize());
            for (int server = 0; server < servers; ++server)
                if (keys[server] > 0)
                    send(Command::PullSparse, counted, trainer, server, keys[server], keys[server] * width);
        }
        Queue& queue = counted.queues[trainer];
        queue.keys.insert(queue.keys.end(), counted.batch.begin(), counted.batch.end());
        counted.batch.clear();
        if (++queue.batches >= counted.period)
            push(counted, trainer);
        if (table.kind == TableKind::Dense && table.optimizer.name != "sum")
            for (int server = 0; server < servers; ++server)
                send(Command::PullDense, counted, trainer, server, 0, table.height / servers + 1);
    }
}

void LoadCounter::push(Counted& counted, int trainer) {
    const int servers = m_result.load.servers;
    const Table& table = *counted.table;
    Queue& queue = counted.queues[trainer];
    queue.batches = 0;
    if (!counted.layout) {
        for (int server = 0; server < servers; ++server) {
            send(Command::PushDense, counted, trainer, server, 0, table.height / servers + 1);
            if (table.optimizer.name == "sum") // GEO pulls only when it exchanges
                send(Command::PullDense, counted, trainer, server, 0, table.height / servers + 1);
        }
        return;
    }
    const bool geo = table.kind == TableKind::Geo;
    const auto cell = [&](std::uint32_t push, int server) { return std::size_t{push - 1} * servers + server; };
    const std::uint32_t number = ++counted.pushes;
    std::vector<std::int64_t> keys(servers);
    for (const Key key : queue.keys) {
        KeyCounts& counts = counted.keys[key];
        if (counts.push == number)
            continue;
        const int server = counted.layout->serverOf(key);
        if (geo && counts.push > 0)
            --counted.latest[cell(counts.push, server)];
        counts.push = number;
        ++counts.pushes;
        ++keys[server];
    }
    queue.keys.clear();
    if (!geo) {
        const auto width = static_cast<std::int64_t>(counted.layout->pushedSize());
        for (int server = 0; server < servers; ++server)
            send(Command::PushSparse, counted, trainer, server, keys[server], keys[server] * width);
        return;
    }
    // A fetch brings each row that any trainer has changed since this one's last fetch, once.
    counted.latest.insert(counted.latest.end(), keys.begin(), keys.end());
    for (int server = 0; server < servers; ++server) {
        if (keys[server] > 0)
            send(Command::GeoDelta, counted, trainer, server, keys[server], keys[server] * table.width);
        std::int64_t dirty = 0;
        for (std::uint32_t since = queue.fetched + 1; since <= number; ++since)
            dirty += counted.latest[cell(since, server)];
        send(Command::GeoFetch, counted, trainer, server, dirty, dirty * table.width);
    }
    queue.fetched = number;
}

void LoadCounter::store(Counted& counted, std::span<const std::string> slotNames) {
    Load& load = m_result.load;
    const Table& table = *counted.table;
    if (!counted.layout) {
        const auto arrays = std::ranges::count(table.optimizer.arrays, true, &OptimizerArray::perWeight);
        for (int server = 0; server < load.servers && table.kind == TableKind::Dense; ++server)
            load.byServer[server].stored +=
                4 * std::max<Bytes>(1, arrays) * denseSlice(table.height, server, load.servers);
        return;
    }
    const SparseLayout& layout = *counted.layout;
    const bool geo = table.kind == TableKind::Geo;
    std::vector<std::int64_t> rows(load.servers);
    std::vector<std::pair<std::int64_t, Key>> ranked;
    ranked.reserve(counted.keys.size());
    for (const auto& [key, counts] : counted.keys) {
        const int server = layout.serverOf(key);
        const bool full =
            layout.score(static_cast<float>(counts.ids), static_cast<float>(counts.clicks)) >= layout.embedxThreshold;
        ++rows[server];
        if (!geo)
            load.byServer[server].stored += SparseLayout::bytesOfRow(full ? layout.fullSize() : layout.headSize());
        ranked.emplace_back(-counts.ids, key);
    }
    for (int server = 0; server < load.servers; ++server) {
        if (geo) { // trainer 0 uploads every row at the start
            rows[server] = std::max(rows[server], (table.height + load.servers - 1 - server) / load.servers);
            load.byServer[server].stored += rows[server] * SparseLayout::bytesOfRow(layout.fullSize());
        }
        load.byServer[server].rows += rows[server];
        load.ofTable(table.id).rows += rows[server];
    }
    load.ofTable(table.id).ids = counted.ids;

    std::ranges::sort(ranked);
    Series& popularity = m_result.popularity.emplace_back(Series{.table = table.id});
    for (std::int64_t place = 1; place <= std::ssize(ranked); place += 1 + place / 20)
        popularity.points.push_back({place, 0, static_cast<double>(-ranked[place - 1].first)});
    for (std::size_t place = 0; place < std::min(kHotKeysKept, ranked.size()); ++place) {
        const Key key = ranked[place].second;
        const KeyCounts& counts = counted.keys[key];
        load.hotKeys.push_back({table.id,
                                slotNames[counts.slot],
                                {.key = key,
                                 .server = layout.serverOf(key),
                                 .ids = counts.ids,
                                 .share = static_cast<double>(counts.ids) / static_cast<double>(counted.ids),
                                 .pulls = counts.pulls,
                                 .pushes = counts.pushes}});
    }
    if (counted.growth.points.back().time < m_result.samples)
        counted.growth.points.push_back({m_result.samples, 0, static_cast<double>(counted.keys.size())});
    m_result.growth.push_back(std::move(counted.growth));
}

LoadEstimate LoadCounter::finish(std::span<const std::string> slotNames) {
    if (m_inBatch > 0)
        endBatch();
    for (ServerLoad& server : m_result.load.byServer)
        server.stored = 0;
    for (Counted& counted : m_tables) {
        for (int trainer = 0; trainer < m_result.load.workers; ++trainer)
            if (counted.queues[trainer].batches > 0)
                push(counted, trainer);
        store(counted, slotNames);
    }
    std::ranges::stable_sort(m_result.load.hotKeys, std::greater(), [](const HotKey& key) { return key.traffic.ids; });
    return std::move(m_result);
}

} // namespace shardscope::ps
