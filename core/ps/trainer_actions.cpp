#include "ps/trainer_actor.h"

#include "base/text.h"
#include "ps/inference.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

using ActionKind = TableAction::Kind;
using Replies = std::span<const PacketPtr>;

std::int64_t sumOf(Replies replies) {
    double sum = 0;
    for (const PacketPtr& reply : replies)
        sum += reply->number;
    return static_cast<std::int64_t>(sum);
}

Tensor wholeTable(const Table& table, Replies replies) {
    Floats values(table.height * table.width);
    for (const PacketPtr& reply : replies)
        for (std::size_t i = 0; i < reply->rows->keys.size(); ++i)
            std::ranges::copy(reply->rows->row(i), &values[reply->rows->keys[i] * reply->rows->width]);
    return Tensor::of(DType::Float32, {table.height, table.width}, std::move(values));
}

} // namespace

void TrainerActor::note(const TableAction& action, Severity severity, std::string code, std::string message,
                        std::string fix) {
    m_world->service.note({.severity = severity,
                           .code = std::move(code),
                           .message = std::move(message),
                           .fix = std::move(fix),
                           .place = {.rank = 0, .moment = m_now, .source = action.where}});
}

void TrainerActor::thenAsk(Packet request, std::function<void(TrainerActor&, Replies)> take) {
    thenAwait(m_world->actionSite, [request = std::move(request)](TrainerActor& self) {
        return self.m_client.ask(*self.m_context, self.m_now, request);
    });
    if (take)
        then([take = std::move(take)](TrainerActor& self) -> Result<void> {
            take(self, self.m_replies);
            return {};
        });
}

Result<void> TrainerActor::act(std::size_t index) {
    const TableAction& action = m_world->script.actions[index];
    const World::Prepared& prepared = m_world->prepared[index];
    m_world->run.actions.push_back({.kind = action.kind});
    switch (action.kind) {
    case ActionKind::SaveInference:
        SS_TRY(save(action));
        then([&action, &prepared](TrainerActor& self) -> Result<void> {
            self.saveModel(action, prepared.model);
            return {};
        });
        return {};
    case ActionKind::Save:
        return save(action);
    case ActionKind::Load:
        load(action);
        return {};
    case ActionKind::SetDate:
        setDate(action);
        return {};
    case ActionKind::StopServer:
        thenAsk(packetOf(Command::Stop, m_world->plan.tables.back().id));
        return {};
    case ActionKind::Infer:
        m_inferring = &action;
        for (const NamedTensors& batch : prepared.batches)
            then([&prepared, &batch](TrainerActor& self) -> Result<void> {
                Thread& thread = self.m_threads.front();
                thread.purpose = Purpose::Inference;
                thread.feeds = batch;
                thread.programs = {prepared.executable};
                return {};
            });
        return {};
    default:
        break;
    }
    for (const Table& table : m_world->plan.tables) {
        if (!action.concerns(table) || (table.kind != TableKind::Sparse && table.kind != TableKind::Geo))
            continue;
        if (action.kind == ActionKind::TableStat)
            thenAsk(packetOf(Command::TableStat, table.id), [&action, &table](TrainerActor& self, Replies replies) {
                ActionResult& result = self.m_world->run.actions.back();
                const bool counts = table.kind == TableKind::Sparse || self.m_world->plan.corrected;
                result.rows[table.name] = counts ? sumOf(replies) : 0;
                for (const PacketPtr& reply : replies)
                    result.fullRows += reply->fullRows;
                if (!self.m_world->plan.corrected && (result.fullRows > 0 || !counts))
                    self.note(action, Severity::Info, "table_stat_incomplete",
                              counts ? fmt::format("Paddle prints an mf size of 0 for '{}', though {} rows have an "
                                                   "embedx part.",
                                                   table.name, result.fullRows)
                                     : fmt::format("Paddle counts no rows in the GEO table '{}'.", table.name),
                              "Count the lines of a checkpoint.");
            });
        else if (table.kind == TableKind::Sparse && action.kind == ActionKind::SaveCache)
            saveHotRows(action, table);
        else if (table.kind == TableKind::Sparse)
            thenAsk(packetOf(action.kind == ActionKind::Shrink ? Command::Shrink : Command::Revert, table.id));
    }
    return {};
}

Result<void> TrainerActor::save(const TableAction& action) {
    for (const Table& table : m_world->plan.tables) {
        const bool dense = table.kind == TableKind::Dense;
        if (!action.concerns(table) || (dense && action.kind == ActionKind::SaveInference))
            continue;
        if (table.kind == TableKind::Geo)
            thenAsk(packetOf(Command::Export, table.id), [&action, &table](TrainerActor& self, Replies replies) {
                self.m_world->run.savedTensors[fmt::format("{}/{}", action.path, table.name)] =
                    wholeTable(table, replies);
                self.m_world->run.actions.back().rows[table.name] = table.height;
            });
        else if (dense || table.kind == TableKind::Sparse)
            saveTable(action, table);
    }
    then([&action](TrainerActor& self) -> Result<void> {
        self.commitFiles(action);
        return {};
    });
    return {};
}

void TrainerActor::saveTable(const TableAction& action, const Table& table) {
    const bool sparse = table.kind == TableKind::Sparse, corrected = m_world->plan.corrected;
    if (sparse && action.mode == kPatchMode && table.settings.integer("enable_revert") == 0)
        return note(action, Severity::Warning, "patch_needs_revert",
                    fmt::format("A patch save writes nothing of '{}', whose enable_revert is off.", table.name),
                    "Set enable_revert in the table's configuration.");
    if (!sparse && !corrected && !action.table.empty())
        note(action, Severity::Info, "dense_save_logs_failure",
             "Saving one dense table makes Paddle log a failure, though the files are written.", "Ignore that line.");
    if (!corrected && table.optimizer.name == "adam" && !sparse)
        note(
            action, Severity::Warning, "adam_powers_not_saved",
            "Dense Adam's two powers are not saved, so a job that loads this corrects its moments as if they were new.",
            "Use adam_d2sum, whose whole state is saved.");
    for (const Setting& setting : table.settings.all())
        if (setting.key.ends_with(".converter") && !table.settings.text(setting.key).empty())
            note(action, Severity::Info, "converter_not_run",
                 fmt::format("'{}' names a converter, which is a shell command and so is not run.", table.name),
                 "Pipe the saved files through it yourself.");
    Packet request = packetOf(Command::Save, table.id);
    request.path = action.path;
    request.mode = action.mode;
    thenAsk(std::move(request), [&table, sparse](TrainerActor& self, Replies replies) {
        for (const PacketPtr& reply : replies)
            self.m_unsaved.insert(self.m_unsaved.end(), reply->files.begin(), reply->files.end());
        if (sparse)
            self.m_world->run.actions.back().rows[table.name] = sumOf(replies);
    });
}

/// Only now do the files take the place of earlier ones, so a server that dies in a save spoils nothing.
void TrainerActor::commitFiles(const TableAction& action) {
    std::map<std::string, std::string>& files = m_context->files();
    std::set<std::string> folders;
    for (const SavedFile& file : m_unsaved)
        folders.insert(file.name.substr(0, file.name.rfind('/') + 1));
    std::erase_if(files,
                  [&](const auto& file) { return folders.contains(file.first.substr(0, file.first.rfind('/') + 1)); });
    for (SavedFile& file : std::exchange(m_unsaved, {}))
        files[file.name] += file.text;
    if (action.kind == ActionKind::Save && action.table.empty() && action.mode != 1 && action.mode != 2 &&
        action.mode != kPatchMode)
        m_world->service.lastCheckpoint = action.path;
}

void TrainerActor::saveModel(const TableAction& action, const ProgramPtr& model) {
    const std::string folder = action.path + "/dnn_plugin/";
    m_world->run.savedPrograms[folder + "__model__"] = model;
    std::vector<std::string> remote;
    for (const std::string& name : parametersReadBy(*model)) {
        const std::vector<Table>& tables = m_world->plan.tables;
        const auto table = std::ranges::find(tables, name, &Table::name);
        if (table != tables.end() && table->kind == TableKind::Sparse)
            remote.push_back(fmt::format("'{}'", name));
        else if (const Tensor value = parameter(name); value.known())
            m_world->run.savedTensors[folder + name] = value;
    }
    if (!remote.empty())
        note(
            action, Severity::Warning, "inference_needs_server",
            fmt::format("The saved model looks up {}, whose rows are only in the servers' shards, so it cannot predict "
                        "without a server.",
                        listInWords(remote)),
            "Predict through DistributedInfer, or merge the shards into one table.");
}

void TrainerActor::saveHotRows(const TableAction& action, const Table& table) {
    thenAsk(packetOf(Command::CacheThreshold, table.id), [&action, &table](TrainerActor& self, Replies thresholds) {
        double sum = 0, count = 0;
        for (const PacketPtr& reply : thresholds) {
            sum += std::max(reply->number, 0.0);
            count += reply->number >= 0 ? 1 : 0;
        }
        Packet request = packetOf(Command::SaveCache, table.id);
        request.path = action.path;
        request.number = self.m_world->run.actions.back().threshold = sum / std::max(count, 1.0);
        self.thenAsk(std::move(request), [&action, &table](TrainerActor& trainer, Replies replies) {
            for (const PacketPtr& reply : replies)
                trainer.m_unsaved.insert(trainer.m_unsaved.end(), reply->files.begin(), reply->files.end());
            trainer.m_world->run.actions.back().rows[table.name] = sumOf(replies);
            trainer.commitFiles(action);
        });
    });
}

void TrainerActor::load(const TableAction& action) {
    std::shared_ptr<const SavedTables> saved = action.saved;
    if (!saved) {
        SavedTables own;
        for (const Table& table : m_world->plan.tables)
            for (const auto& [name, text] : m_context->files())
                if (name.starts_with(fmt::format("{}/{:03}/", action.path, table.id)))
                    own[table.id].push_back({name, text});
        saved = std::make_shared<const SavedTables>(std::move(own));
    }
    for (const Table& table : m_world->plan.tables) {
        if (!action.concerns(table))
            continue;
        if (table.kind == TableKind::Geo)
            note(action, Severity::Warning, "geo_table_not_loaded",
                 fmt::format("Servers load nothing into the GEO table '{}', and say nothing of it.", table.name),
                 "Give the exported table to the trainers, in 'parameters'.");
        Packet request = packetOf(Command::Load, table.id);
        request.saved = saved;
        if (table.kind == TableKind::Sparse || table.kind == TableKind::Dense)
            thenAsk(std::move(request));
    }
}

/// As designed, show and click decay once for each day that has passed.
void TrainerActor::setDate(const TableAction& action) {
    const int days = std::max(action.day - m_day.value_or(action.day), 0);
    m_day = action.day;
    if (!m_world->plan.corrected)
        note(action, Severity::Info, "date_has_no_effect",
             m_world->plan.config.gpu ? "The table keeps the date, but never decays its rows by it."
                                      : "Outside GPU-PS and PSLib builds, set_date only writes to the log.",
             "Age rows with a save in mode 3, and decay them with shrink.");
    for (const Table& table : m_world->plan.tables) {
        Packet request = packetOf(Command::SetDate, table.id);
        request.mode = m_world->plan.corrected ? days : 0;
        if (table.kind == TableKind::Sparse && action.concerns(table) &&
            (m_world->plan.corrected || m_world->plan.config.gpu))
            thenAsk(std::move(request));
    }
}

} // namespace shardscope::ps
