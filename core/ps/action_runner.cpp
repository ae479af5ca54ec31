#include "ps/action_runner.h"

#include "base/text.h"
#include "base/units.h"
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

Result<void> checkAction(const Plan& plan, const Job& job, const RunScript& script, const TableAction& action) {
    using enum TableAction::Kind;
    if (!script.untilDataEnds && action.after > job.steps)
        return fail(action.where, "this comes after step {}, but the job has {}", action.after.value_or(0),
                    formatCount(job.steps, "step"));
    if (action.table.empty())
        return {};
    const auto table = std::ranges::find_if(plan.tables, [&](const Table& one) { return action.concerns(one); });
    const bool anyKind = action.kind == Save || action.kind == Load;
    if (table == plan.tables.end() || (!anyKind && table->kind != TableKind::Sparse && table->kind != TableKind::Geo))
        return fail(action.where, "the job has no {}table '{}'", anyKind ? "" : "sparse ", action.table);
    if (action.kind == SaveCache && (table->settings.integer("sparse_table_cache_file_num") < 1 ||
                                     table->settings.integer("enable_sparse_table_cache") == 0))
        return fail(action.where, "saving the cache of '{}' needs it enabled, with at least one cache file",
                    action.table);
    return {};
}

void ActionRunner::note(const TableAction& action, Severity severity, std::string code, std::string message,
                        std::string fix) {
    m_service->note({.severity = severity,
                     .code = std::move(code),
                     .message = std::move(message),
                     .fix = std::move(fix),
                     .place = {.rank = 0, .moment = m_now, .source = action.where}});
}

void ActionRunner::begin(const TableAction& action, ProgramPtr model, NamedTensors parameters) {
    m_parameters = std::move(parameters);
    m_run->actions.push_back({.kind = action.kind});
    then([&action, model = std::move(model)](ActionRunner& self) { return self.act(action, model); });
}

Result<bool> ActionRunner::advance(Client& client, Context& context, Moment now) {
    m_client = &client;
    m_context = &context;
    m_now = now;
    for (;;) {
        if (m_awaited && !client.done(*m_awaited))
            return false;
        if (const std::optional<Ticket> ticket = std::exchange(m_awaited, std::nullopt))
            m_replies = client.takeReplies(*ticket);
        m_chores.insert(m_chores.begin(), m_added.begin(), m_added.end());
        m_added.clear();
        if (m_chores.empty())
            return true;
        const Chore chore = std::move(m_chores.front());
        m_chores.pop_front();
        SS_TRY(chore(*this));
    }
}

void ActionRunner::thenAsk(Packet request, Take take) {
    then([request = std::move(request)](ActionRunner& self) -> Result<void> {
        self.m_awaited = self.m_client->ask(*self.m_context, self.m_now, request);
        return {};
    });
    if (take)
        then([take = std::move(take)](ActionRunner& self) -> Result<void> {
            take(self, self.m_replies);
            return {};
        });
}

Result<void> ActionRunner::act(const TableAction& action, const ProgramPtr& model) {
    switch (action.kind) {
    case ActionKind::SaveInference:
        SS_TRY(save(action));
        pullMissingParameters();
        then([&action, model](ActionRunner& self) -> Result<void> {
            self.saveModel(action, model);
            return {};
        });
        return {};
    case ActionKind::Infer:
        pullMissingParameters();
        return {};
    case ActionKind::Save:
        return save(action);
    case ActionKind::Load:
        return load(action);
    case ActionKind::SetDate:
        setDate(action);
        return {};
    case ActionKind::StopServer:
        thenAsk(packetOf(Command::Stop, plan().tables.back().id));
        return {};
    default:
        break;
    }
    for (const Table& table : plan().tables) {
        if (!action.concerns(table) || (table.kind != TableKind::Sparse && table.kind != TableKind::Geo))
            continue;
        if (action.kind == ActionKind::TableStat)
            thenAsk(packetOf(Command::TableStat, table.id), [&action, &table](ActionRunner& self, Replies replies) {
                ActionResult& result = self.m_run->actions.back();
                const bool counts = table.kind == TableKind::Sparse || self.plan().corrected;
                result.rows[table.name] = counts ? sumOf(replies) : 0;
                for (const PacketPtr& reply : replies)
                    result.fullRows += reply->fullRows;
                if (!self.plan().corrected && (result.fullRows > 0 || !counts))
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

Result<void> ActionRunner::save(const TableAction& action) {
    for (const Table& table : plan().tables) {
        const bool dense = table.kind == TableKind::Dense;
        if (!action.concerns(table) || (dense && action.kind == ActionKind::SaveInference))
            continue;
        if (table.kind == TableKind::Geo)
            thenAsk(packetOf(Command::Export, table.id), [&action, &table](ActionRunner& self, Replies replies) {
                self.m_run->savedTensors[fmt::format("{}/{}", action.path, table.name)] = wholeTable(table, replies);
                self.m_run->actions.back().rows[table.name] = table.height;
            });
        else if (dense || table.kind == TableKind::Sparse)
            saveTable(action, table);
    }
    then([&action](ActionRunner& self) -> Result<void> {
        self.commitFiles(action);
        return {};
    });
    return {};
}

void ActionRunner::saveTable(const TableAction& action, const Table& table) {
    const bool sparse = table.kind == TableKind::Sparse, corrected = plan().corrected;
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
    thenAsk(std::move(request), [&table, sparse](ActionRunner& self, Replies replies) {
        for (const PacketPtr& reply : replies)
            self.m_unsaved.insert(self.m_unsaved.end(), reply->files.begin(), reply->files.end());
        if (sparse)
            self.m_run->actions.back().rows[table.name] = sumOf(replies);
    });
}

/// Only now do the files take the place of earlier ones, so a server that dies in a save spoils nothing.
void ActionRunner::commitFiles(const TableAction& action) {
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
        m_service->lastCheckpoint = action.path;
}

/// No worker of a split job has all the parameters. Each has a table to itself.
void ActionRunner::pullMissingParameters() {
    for (const Table& table : plan().tables) {
        if (table.kind != TableKind::Dense || !plan().config.isSplit())
            continue;
        const Variable* variable = m_service->variablesOf(table.id).front();
        if (m_parameters.contains(variable->name))
            continue;
        thenAsk(packetOf(Command::PullDense, table.id), [variable](ActionRunner& self, Replies replies) {
            Floats values;
            for (const PacketPtr& reply : replies)
                values.insert(values.end(), reply->rows->values.begin(), reply->rows->values.end());
            self.m_parameters[variable->name] =
                Tensor::of(variable->dtype, variable->shape.value_or(Shape()), std::move(values));
        });
    }
}

void ActionRunner::saveModel(const TableAction& action, const ProgramPtr& model) {
    const std::string folder = action.path + "/dnn_plugin/";
    m_run->savedPrograms[folder + "__model__"] = model;
    std::vector<std::string> remote;
    for (const std::string& name : parametersReadBy(*model)) {
        const std::vector<Table>& tables = plan().tables;
        const auto table = std::ranges::find(tables, name, &Table::name);
        if (table != tables.end() && table->kind == TableKind::Sparse)
            remote.push_back(fmt::format("'{}'", name));
        else if (const auto own = m_parameters.find(name); own != m_parameters.end() && own->second.known())
            m_run->savedTensors[folder + name] = own->second;
    }
    if (!remote.empty())
        note(
            action, Severity::Warning, "inference_needs_server",
            fmt::format("The saved model looks up {}, whose rows are only in the servers' shards, so it cannot predict "
                        "without a server.",
                        listInWords(remote)),
            "Predict through DistributedInfer, or merge the shards into one table.");
}

void ActionRunner::saveHotRows(const TableAction& action, const Table& table) {
    thenAsk(packetOf(Command::CacheThreshold, table.id), [&action, &table](ActionRunner& self, Replies thresholds) {
        double sum = 0, count = 0;
        for (const PacketPtr& reply : thresholds) {
            sum += std::max(reply->number, 0.0);
            count += reply->number >= 0 ? 1 : 0;
        }
        Packet request = packetOf(Command::SaveCache, table.id);
        request.path = action.path;
        request.number = self.m_run->actions.back().threshold = sum / std::max(count, 1.0);
        self.thenAsk(std::move(request), [&action, &table](ActionRunner& runner, Replies replies) {
            for (const PacketPtr& reply : replies)
                runner.m_unsaved.insert(runner.m_unsaved.end(), reply->files.begin(), reply->files.end());
            runner.m_run->actions.back().rows[table.name] = sumOf(replies);
            runner.commitFiles(action);
        });
    });
}

/// As designed, the servers take back the tensor that a save exported, and the trainers fetch what it changes.
Result<void> ActionRunner::loadGeo(const TableAction& action, const Table& table) {
    const NamedTensors& tensors = action.saved ? action.exported : m_run->savedTensors;
    const auto found = tensors.find(action.saved ? table.name : fmt::format("{}/{}", action.path, table.name));
    if (!plan().corrected || found == tensors.end()) {
        note(action, Severity::Warning, "geo_table_not_loaded",
             plan().corrected
                 ? fmt::format("The folder has no file for the GEO table '{}', which so keeps its rows.", table.name)
                 : fmt::format("Servers load nothing into the GEO table '{}', and say nothing of it.", table.name),
             "Give the exported table to the trainers, in 'parameters'.");
        return {};
    }
    if (found->second.shape() != Shape{table.height, table.width})
        return fail(action.where, "the saved '{}' is {}, but the table is {} by {}", table.name,
                    describe(found->second), table.height, table.width);
    Packet request = packetOf(Command::Load, table.id);
    request.whole = found->second;
    thenAsk(std::move(request));
    return {};
}

Result<void> ActionRunner::load(const TableAction& action) {
    std::shared_ptr<const SavedTables> saved = action.saved;
    if (!saved) {
        SavedTables own;
        for (const Table& table : plan().tables)
            for (const auto& [name, text] : m_context->files())
                if (name.starts_with(fmt::format("{}/{:03}/", action.path, table.id)))
                    own[table.id].push_back({name, text});
                else if (name.starts_with(fmt::format("{}/{}{:03}/", action.path, kPowersFolder, table.id)))
                    own[powersKey(table.id)].push_back({name, text});
        saved = std::make_shared<const SavedTables>(std::move(own));
    }
    for (const Table& table : plan().tables) {
        if (!action.concerns(table))
            continue;
        if (table.kind == TableKind::Geo)
            SS_TRY(loadGeo(action, table));
        Packet request = packetOf(Command::Load, table.id);
        request.saved = saved;
        if (table.kind == TableKind::Sparse || table.kind == TableKind::Dense)
            thenAsk(std::move(request));
    }
    return {};
}

/// As designed, show and click decay once for each day that has passed.
void ActionRunner::setDate(const TableAction& action) {
    const int days = std::max(action.day - m_day.value_or(action.day), 0);
    m_day = action.day;
    if (!plan().corrected)
        note(action, Severity::Info, "date_has_no_effect",
             plan().config.gpu ? "The table keeps the date, but never decays its rows by it."
                               : "Outside GPU-PS and PSLib builds, set_date only writes to the log.",
             "Age rows with a save in mode 3, and decay them with shrink.");
    for (const Table& table : plan().tables) {
        Packet request = packetOf(Command::SetDate, table.id);
        request.mode = plan().corrected ? days : 0;
        if (table.kind == TableKind::Sparse && action.concerns(table) && (plan().corrected || plan().config.gpu))
            thenAsk(std::move(request));
    }
}

} // namespace shardscope::ps
