#include "ps/server_actor.h"

#include "base/units.h"
#include "ps/shard_files.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

/// A whole tensor's rows for one server, each as a full row that a pull gives back exactly.
Rows rowsOfTensor(const SparseLayout& layout, int server, const Tensor& whole) {
    const std::vector<std::size_t> places = layout.embeddingOffsets();
    const auto width = static_cast<std::int64_t>(layout.embeddingWidth());
    Rows rows{.width = layout.fullSize()};
    for (std::int64_t id = 0; id < whole.shape().front(); ++id) {
        if (layout.serverOf(static_cast<Key>(id)) != server)
            continue;
        rows.keys.push_back(static_cast<Key>(id));
        rows.counts.push_back(static_cast<std::uint32_t>(rows.width));
        rows.values.resize(rows.values.size() + rows.width);
        float* row = &rows.values[rows.values.size() - rows.width];
        if (layout.geo()) {
            for (std::int64_t column = 0; column < width; ++column)
                row[column] = static_cast<float>(whole.at(id * width + column));
            continue;
        }
        layout.embed.start({row + layout.at.embedW, 1}, row + layout.at.embedState, std::nullopt);
        layout.embedx.start({row + layout.at.embedxW, layout.embedxWidth}, row + layout.at.embedxState, std::nullopt);
        for (std::int64_t column = 0; column < width; ++column)
            row[places[column]] = static_cast<float>(whole.at(id * width + column));
    }
    return rows;
}

Finding aboutTable(const Table& table, Severity severity, std::string code, std::string message, std::string fix) {
    return {.severity = severity,
            .code = std::move(code),
            .message = std::move(message),
            .fix = std::move(fix),
            .place = {.table = table.id}};
}

} // namespace

Result<void> ServerActor::maintain(const Packet& request, Packet& reply) {
    if (request.command == Command::Save)
        return save(request, reply);
    if (request.command == Command::Load)
        return load(request);
    SparseStore& store = m_sparse.at(request.table);
    switch (request.command) {
    case Command::SaveCache:
        return saveHotRows(request, reply);
    case Command::CacheThreshold:
        reply.number = m_cacheThresholds[request.table];
        break;
    case Command::Shrink:
        exchangeOf(request).keys = store.size();
        store.shrink();
        break;
    case Command::TableStat:
        reply.number = static_cast<double>(store.size());
        reply.fullRows = store.fullRows();
        break;
    case Command::SetDate:
        store.passDays(request.mode);
        break;
    case Command::Revert:
        store.startPatch();
        break;
    default:
        break;
    }
    return {};
}

Result<void> ServerActor::save(const Packet& request, Packet& reply) {
    const Table& table = m_service->plan().tables[request.table];
    if (table.kind == TableKind::Dense) {
        reply.files = {saveDense(m_dense.at(table.id), m_index, request.path)};
        if (m_service->plan().corrected && table.optimizer.name == "adam")
            reply.files.push_back(savePowers(m_dense.at(table.id), m_index, request.path));
        return {};
    }
    SparseStore& store = m_sparse.at(table.id);
    if (request.mode != kPatchMode)
        m_cacheThresholds[table.id] =
            request.mode == 1 || request.mode == 2 ? cacheThreshold(store, table, m_index) : 0;
    SavedShards saved = saveShards(store, table, m_index, request.path, request.mode);
    if (saved.cutKey) {
        Finding finding =
            aboutTable(table, Severity::Warning, "embedding_not_saved",
                       fmt::format("Server {} saves {} of '{}' without embedx_w, since the score has decayed below "
                                   "embedx_threshold; pulls still return it.",
                                   m_index, formatCount(saved.cutRows, "row"), table.name),
                       "Save before shrinking, or lower embedx_threshold.");
        finding.place.key = saved.cutKey;
        m_service->note(std::move(finding));
    }
    reply.files = std::move(saved.files);
    reply.number = static_cast<double>(exchangeOf(request).keys = saved.rows);
    return {};
}

/// Paddle draws a server for each row from as many as there are cache files, whether or not it has that many.
Result<void> ServerActor::saveHotRows(const Packet& request, Packet& reply) {
    const Table& table = m_service->plan().tables[request.table];
    const std::int64_t asked = table.settings.integer("sparse_table_cache_file_num"), servers = m_service->servers();
    const std::int64_t parts = m_service->plan().corrected ? std::min(asked, servers) : asked;
    SavedShards saved = saveCache(m_sparse.at(table.id), request.path, request.number, parts, m_service->specs().seed);
    for (std::int64_t part = servers; part < parts; ++part)
        if (!saved.files[part].text.empty())
            return m_service->stop(aboutTable(
                table, Severity::Error, "cache_save_aborts",
                fmt::format(
                    "Server {} aborts, sending hot rows of '{}' to server {} of only {}; the trainer then hangs.",
                    m_index, table.name, part, servers),
                fmt::format("Set the number of cache files to {}.", servers)));
    saved.files.resize(std::min(parts, servers));
    reply.files = std::move(saved.files);
    reply.number = static_cast<double>(exchangeOf(request).keys = saved.rows);
    return {};
}

void ServerActor::put(int table, Rows rows, MessageId message) {
    for (std::size_t i = 0; i < rows.keys.size(); ++i)
        m_sparse.at(table).put(rows.keys[i], rows.row(i).first(rows.counts[i]));
    Exchange& exchange = m_service->report().messages[message];
    exchange.ids = exchange.keys = std::ssize(rows.keys);
    m_service->keepRows(message, std::make_shared<const Rows>(std::move(rows)));
}

Result<void> ServerActor::loadSlice(const Packet& request, std::span<const SavedFile> files) {
    DenseStore& store = m_dense.at(request.table);
    const bool corrected = m_service->plan().corrected;
    const Result<void> loaded = loadDense(store, files, 0, static_cast<std::size_t>(store.table().height), corrected);
    if (!loaded && loaded.error().code == kDenseLoadAborts) {
        Finding finding = aboutTable(
            store.table(), Severity::Error, std::string(kDenseLoadAborts),
            fmt::format("Server {} aborts in the load of dense table {}: {}.", m_index, request.table,
                        loaded.error().message),
            "Choose a number of servers that leaves none with exactly one weight, or load on as many as saved.");
        finding.evidence = {"A server with exactly one weight takes the optimizer's single numbers, such as its rate, "
                            "for further columns."};
        finding.place.source = loaded.error().where;
        return m_service->stop(std::move(finding));
    }
    SS_TRY(loaded);
    const auto powers = request.saved->find(powersKey(request.table));
    if (!corrected || powers == request.saved->end())
        return {};
    return loadPowers(store, powers->second[std::min<std::size_t>(m_index, powers->second.size() - 1)]);
}

/// Without files, the rows come from the job's `parameters`.
Result<void> ServerActor::load(const Packet& request) {
    const Table& table = m_service->plan().tables[request.table];
    const auto found = request.saved ? request.saved->find(table.id) : SavedTables::const_iterator();
    std::span<const SavedFile> files;
    if (request.saved && found != request.saved->end())
        files = found->second;
    if (table.kind == TableKind::Dense)
        return loadSlice(request, files);
    const SparseLayout& layout = m_sparse.at(table.id).layout();
    if (layout.geo()) {
        Rows rows = rowsOfTensor(layout, m_index, request.whole);
        for (std::vector<Key>& dirty : m_dirty.at(table.id))
            dirty.insert(dirty.end(), rows.keys.begin(), rows.keys.end());
        put(table.id, std::move(rows), request.id);
    } else if (!request.saved) {
        put(table.id, rowsOfTensor(layout, m_index, m_service->job().parameters.at(table.name)), request.id);
    } else if (files.size() == layout.shards || (layout.corrected && !files.empty())) {
        put(table.id, SS_TRY(readShards(layout, m_index, files, files.size())), request.id);
    } else {
        m_service->note(
            aboutTable(table, Severity::Warning, "shard_count_differs",
                       fmt::format("'{}' has {}, but its saved folder has {}, so Paddle loads no rows and carries on.",
                                   table.name, formatCount(static_cast<std::int64_t>(layout.shards), "shard"),
                                   formatCount(std::ssize(files), "file")),
                       files.empty() ? fmt::format("Name the folder that holds '{:03}'.", table.id)
                                     : fmt::format("Set shard_num to {}.", files.size())));
    }
    return {};
}

Result<void> ServerActor::reload(int table, const std::map<std::string, std::string>& files, Moment now) {
    const std::string prefix = fmt::format("{}/{:03}/part-{:03}", m_service->lastCheckpoint, table, m_index);
    std::vector<SavedFile> own;
    for (auto file = files.lower_bound(prefix); file != files.end() && file->first.starts_with(prefix); ++file)
        own.push_back({file->first, file->second});
    if (own.empty())
        return {};
    if (const auto dense = m_dense.find(table); dense != m_dense.end()) {
        DenseStore& store = dense->second;
        if (const auto powers = files.find(savePowers(store, m_index, m_service->lastCheckpoint).name);
            powers != files.end())
            SS_TRY(loadPowers(store, {powers->first, powers->second}));
        return loadDense(store, own, store.first(), store.weights()->values.size(), m_service->plan().corrected);
    }
    const SparseLayout& layout = m_sparse.at(table).layout();
    Rows rows = SS_TRY(readShards(layout, m_index, own, layout.shards, layout.shardsOf(m_index).first));
    put(table, std::move(rows), logOwn(Command::Load, table, now));
    return {};
}

/// Clients send their unanswered requests again, so the queue and the barrier go on where they were.
bool ServerActor::restart(Context& context, Moment down, Moment up) {
    std::int64_t before = 0, after = 0;
    for (const auto& [table, store] : m_sparse) {
        before += store.size();
        logOwn(Command::Restart, table, down);
    }
    reset();
    recordSizes(context, down, -1);
    const std::string& folder = m_service->lastCheckpoint;
    Finding finding{.severity = Severity::Warning,
                    .code = "server_restarted",
                    .fix = folder.empty() ? "Save a checkpoint with an action." : "Save more often.",
                    .place = {.moment = up, .process = context.self()}};
    for (const Table& table : m_service->plan().tables)
        if (const Result<void> read = folder.empty() ? Result<void>() : reload(table.id, context.files(), up); !read)
            finding.evidence.push_back(read.error().text());
    for (const auto& [table, store] : m_sparse)
        after += store.size();
    finding.message =
        folder.empty()
            ? fmt::format("Server {} restarts with no checkpoint: it loses {}, and its dense weights become zero.",
                          m_index, formatCount(before, "row"))
            : fmt::format("Server {} restarts from '{}' with {} of its {}, and loses every update since that save.",
                          m_index, folder, formatCount(after), formatCount(before, "row"));
    context.report(std::move(finding));
    recordSizes(context, up, -1);
    m_reply.reset();
    m_free = up;
    context.setTimer(up, ++m_token);
    return true;
}

} // namespace shardscope::ps
