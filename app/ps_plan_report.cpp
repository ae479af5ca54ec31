#include "app/ps_plan_report.h"

#include "app/heter_report.h"
#include "app/tables_report.h"
#include "base/text.h"
#include "base/units.h"
#include "io/heter_writer.h"
#include "io/ps_protos.h"
#include "workspace/ps_plan.h"

#include <algorithm>

namespace shardscope {
namespace {

using Texts = std::vector<std::string>;

Json valueJson(const AttributeValue& value) {
    return std::visit(
        []<typename T>(const T& held) {
            if constexpr (std::is_same_v<T, std::monostate>)
                return Json();
            else
                return Json(held);
        },
        value);
}

/// The settings under a prefix, each by the last part of its path.
Json settingsJson(const ps::Settings& settings, std::string_view prefix) {
    Json json = Json::object();
    for (const ps::Setting& setting : settings.all())
        if (setting.key.starts_with(prefix))
            json[std::string(split(setting.key, '.').back())] = valueJson(setting.value);
    return json;
}

/// A rule may also hold the settings of other kinds, which it does not read.
Json ruleJson(const ps::Settings& settings, const std::string& prefix) {
    const std::string name = settings.text(prefix + "name");
    const char* kind = name.ends_with("AdamSGDRule") ? "adam." : name == "SparseNaiveSGDRule" ? "naive." : "adagrad.";
    Json json = {{"name", name}};
    json.update(settingsJson(settings, prefix + kind));
    return json;
}

Json optimizerJson(const ps::Table& table, int servers) {
    Json names = Json::array(), dims = Json::array(), initializers = Json::array(), attributes = Json::object();
    for (const ps::OptimizerArray& array : table.optimizer.arrays) {
        names.push_back(array.name);
        Json parts = Json::array();
        for (const std::string_view part : split(array.initializer, '&')) {
            const auto whole = parseInteger(part);
            const auto real = parseReal(part);
            parts.push_back(whole ? Json(*whole) : real ? Json(*real) : Json(part));
        }
        initializers.push_back(std::move(parts));
    }
    for (int server = 0; server < servers; ++server)
        dims.push_back(table.dims(server, servers));
    for (const auto& [name, value] : table.optimizer.attributes)
        attributes[name] = value;
    return {{"name", table.optimizer.name},
            {"params", names},
            {"dims", dims},
            {"initializers", initializers},
            {"attributes", attributes}};
}

Json tableJson(const ps::Table& table, int servers) {
    const ps::Settings& settings = table.settings;
    Json json = {{"id", table.id},
                 {"class", settings.text("table_class")},
                 {"name", table.name},
                 {"trainer_num", table.trainers},
                 {"sync", table.sync}};
    if (table.kind == ps::TableKind::Barrier || table.kind == ps::TableKind::Tensor)
        return json;
    for (const ps::Setting& setting : settings.all())
        if (setting.key != "table_class" && setting.key.find('.') == std::string::npos)
            json[setting.key] = valueJson(setting.value);
    json["entry"] = table.entry;
    json["table_num"] = table.height;
    json["table_dim"] = table.width;
    Json accessor = {{"class", settings.text("accessor.accessor_class")},
                     {"fea_dim", settings.integer("accessor.fea_dim")},
                     {"embedx_dim", settings.integer("accessor.embedx_dim")}};
    if (table.kind == ps::TableKind::Sparse) {
        accessor["embedx_threshold"] = settings.integer("accessor.embedx_threshold");
        accessor["ctr_accessor_param"] = settingsJson(settings, "accessor.ctr_accessor_param.");
        for (const char* rule : {"embed_sgd_param", "embedx_sgd_param"})
            accessor[rule] = ruleJson(settings, fmt::format("accessor.{}.", rule));
    }
    json["accessor"] = std::move(accessor);
    json["optimizer"] = optimizerJson(table, servers);
    Json defaults = Json::array();
    for (const ps::Setting& setting : settings.all())
        if (setting.source != ps::Source::Given)
            defaults.push_back({{"key", setting.key}, {"value", valueJson(setting.value)}, {"why", setting.why}});
    json["defaults"] = std::move(defaults);
    return json;
}

Texts namesOf(const Program& program, std::span<const VarId> ids) {
    Texts names;
    for (const VarId id : ids)
        names.push_back(program.variable(id).name);
    return names;
}

Texts typesOf(const Program& program) {
    Texts types;
    for (const Op& op : program.blocks.front().ops)
        types.push_back(op.type == "c_allreduce_sum" ? "all_reduce" : op.type);
    return types;
}

Json programJson(const Program& program) {
    Json pulls = Json::array(), reasons = Json::array();
    const std::vector<Op>& ops = program.blocks.front().ops;
    for (std::size_t index = 0; index < ops.size(); ++index) {
        const Op& op = ops[index];
        if (!op.reason.empty())
            reasons.push_back({{"index", index}, {"op", op.type}, {"reason", op.reason}});
        if (op.type == "distributed_lookup_table")
            pulls.push_back({{"table", op.attributes.integer("table_id").value_or(-1)},
                             {"ids", namesOf(program, op.input("Ids"))},
                             {"outputs", namesOf(program, op.output("Outputs"))},
                             {"padding_idx", op.attributes.integer("padding_idx").value_or(-1)},
                             {"is_test", op.attributes.flag("is_test").value_or(false)}});
    }
    return {{"ops", typesOf(program)}, {"pulls", pulls}, {"reasons", reasons}};
}

Json trainerJson(const ps::Trainer& trainer) {
    const Program &main = *trainer.programs().main, &startup = *trainer.programs().startup;
    Json json = programJson(main), pushes = Json::array(), sends = Json::array(), passes = Json::array();
    Texts faked;
    for (const Op& op : startup.blocks.front().ops)
        if (op.type == "fake_init")
            std::ranges::copy(namesOf(startup, op.output("Out")), std::back_inserter(faked));
    for (const Op& op : main.blocks.front().ops) {
        const std::int64_t table = op.attributes.integer("table_id").value_or(-1);
        if (op.type == "distributed_push_sparse")
            pushes.push_back({{"table", table},
                              {"ids", namesOf(main, op.input("Ids"))},
                              {"gradients", namesOf(main, op.output("Outputs"))},
                              {"use_cvm_op", op.attributes.flag("use_cvm_op").value_or(false)},
                              {"show_click", trainer.showClick.empty() ? Json() : Json(trainer.showClick)}});
        else if (op.type == "send")
            sends.push_back({{"table", table}, {"is_sparse", op.attributes.integer("is_sparse").value_or(0)}});
    }
    for (const ps::Stage& stage : trainer.stages) {
        Json removed = Json::array();
        for (const Op& op : stage.removed)
            removed.push_back({{"op", op.type}, {"reason", op.reason}});
        passes.push_back({{"name", stage.name}, {"summary", stage.summary}, {"removed", removed}});
    }
    json["startup_ops"] = typesOf(startup);
    json["fake_init"] = faked;
    json["pushes"] = std::move(pushes);
    json["sends"] = std::move(sends);
    json["passes"] = std::move(passes);
    return json;
}

Json planJson(const ps::Plan& plan) {
    Json json = {{"release", ps::kRelease}};
    if (plan.refused)
        return json;
    json["mode"] = nameOf(plan.mode);
    json["trainers"] = plan.config.trainers;
    json["servers"] = plan.config.servers;
    json["trainer_class"] = plan.trainerClass;
    json["worker_class"] = plan.workerClass;
    Json tables = Json::array(), send = Json::array(), receive = Json::array();
    for (const ps::Table& table : plan.tables)
        tables.push_back(tableJson(table, plan.config.servers));
    for (const ps::SendContext& context : plan.sends) {
        send.push_back({{"name", context.name},
                        {"table", context.table},
                        {"gradients", context.gradients},
                        {"sections", context.sections},
                        {"is_sparse", context.sparse},
                        {"is_distributed", context.distributed},
                        {"is_data_norm", context.dataNorm}});
        if (!context.sparse && !context.stepCounter)
            receive.push_back({{"table", context.table}, {"parameters", context.parameters}});
    }
    json["tables"] = std::move(tables);
    json["send"] = std::move(send);
    json["receive"] = std::move(receive);
    json["communicator"] = settingsJson(plan.communicator, "");
    if (!plan.config.isSplit())
        json["trainer"] = trainerJson(plan.trainers.front());
    for (std::size_t index = 1; index < plan.trainers.size(); ++index)
        json["other_programs"].push_back(trainerJson(plan.trainers[index]));
    if (plan.inference)
        json["inference"] = programJson(*plan.inference);
    return json;
}

std::string section(std::string_view title, const TextTable& table) {
    return table.rows.empty() ? "" : fmt::format("\n{}\n{}", title, formatTable(table, "  "));
}

TextTable settingsTable(const ps::Settings& settings) {
    TextTable table{{"setting", "value", "from"}};
    for (const ps::Setting& setting : settings.all()) {
        const auto* real = std::get_if<double>(&setting.value);
        table.rows.push_back({setting.key,
                              real != nullptr ? fmt::format("{:.7g}", *real) : formatAttribute(setting.value),
                              setting.source == ps::Source::Given ? "given" : setting.why});
    }
    return table;
}

TextTable reasonsTable(const Program& program) {
    TextTable table{{"at", "op", "why"}};
    const std::vector<Op>& ops = program.blocks.front().ops;
    for (std::size_t index = 0; index < ops.size(); ++index)
        if (!ops[index].reason.empty())
            table.rows.push_back({std::to_string(index), ops[index].type, ops[index].reason});
    return table;
}

std::string tablesText(const ps::Plan& plan) {
    TextTable tables{{"id", "class", "size", "update", "holds"}};
    std::string details;
    for (const ps::Table& table : plan.tables) {
        const bool barrier = table.kind == ps::TableKind::Barrier;
        std::string size = barrier                               ? formatCount(table.trainers, "trainer")
                           : table.kind == ps::TableKind::Dense  ? formatCount(table.height, "float")
                           : table.kind == ps::TableKind::Tensor ? "1 counter"
                           : table.height == 0                   ? fmt::format("any x {}", table.width)
                                               : fmt::format("{} x {}", formatCount(table.height), table.width);
        std::string update = table.optimizer.name;
        if (table.kind == ps::TableKind::Sparse) {
            update = table.settings.text("accessor.embed_sgd_param.name");
            if (const std::string second = table.settings.text("accessor.embedx_sgd_param.name"); second != update)
                update += ", " + second;
            details += section(fmt::format("Table {}: {}", table.id, table.name), settingsTable(table.settings));
        }
        tables.rows.push_back({std::to_string(table.id), table.settings.text("table_class"), std::move(size),
                               std::move(update), barrier ? "" : listInWords(plan.sends[table.id].parameters, 3)});
    }
    return section("Tables", tables) + details;
}

std::string planText(const ps::Plan& plan) {
    if (plan.refused)
        return fmt::format("Paddle {} refuses this job.\n", ps::kRelease);
    std::string text = fmt::format("{} and {}, {}{}, as in Paddle {}\n", formatCount(plan.config.trainers, "trainer"),
                                   formatCount(plan.config.servers, "server"), nameOf(plan.mode),
                                   plan.config.gpu ? " with GPU-PS" : "", ps::kRelease);
    text += tablesText(plan) + section("Communicator", settingsTable(plan.communicator));
    for (const ps::Trainer& trainer : plan.trainers) {
        if (plan.config.isSplit())
            break;
        const std::string of = plan.trainers.size() > 1 ? " of " + trainer.programs().main->file : "";
        TextTable passes;
        for (const ps::Stage& stage : trainer.stages)
            passes.rows.push_back({stage.name, stage.summary});
        text += section("Passes" + of, passes) +
                section("Ops added or moved in the trainer" + of, reasonsTable(*trainer.programs().main));
    }
    return plan.inference ? text + section("Ops added or moved for inference", reasonsTable(*plan.inference)) : text;
}

Report describedReport(const std::vector<DescribedTable>& tables) {
    Report report{.text = formatCount(std::ssize(tables), "table") + ", as the file has them\n"};
    for (const DescribedTable& table : tables) {
        TextTable rows;
        Json fields = Json::object();
        for (const auto& [key, values] : table.fields) {
            rows.rows.push_back({key, join(values, ", ")});
            fields[key] = values;
        }
        report.text += section(fmt::format("Table {}", table.id), rows);
        report.json["tables"].push_back({{"id", table.id}, {"fields", fields}});
    }
    return report;
}

} // namespace

Result<std::optional<Report>> reportPsPlan(const std::string& input, bool corrected, const std::string& out,
                                           Progress& progress) {
    const std::optional<PlannedPsJob> job = SS_TRY(planPsJob(input, corrected, progress, true));
    if (!job) {
        const std::vector<DescribedTable> tables = SS_TRY(readDescribedTables(input));
        if (tables.empty())
            return out.empty() ? describeTablesInput(input, progress) : std::nullopt;
        if (!out.empty())
            return fail(Location{input}, "this only describes tables, so there is no plan to write");
        return describedReport(tables);
    }
    Report report{.json = planJson(job->plan), .text = planText(job->plan), .findings = job->plan.findings};
    if (job->split)
        addSplit(*job->split, job->plan.config, report);
    if (!out.empty() && !job->plan.refused) {
        const auto files = SS_TRY(job->split ? writeStages(job->plan, *job->split, out, job->inputs)
                                             : writePsPlan(job->plan, out, job->inputs));
        for (const std::filesystem::path& file : files)
            report.json["written"].push_back(file.string());
        report.text += fmt::format("\nWrote {} to {}.\n", formatCount(std::ssize(files), "file"), out);
    }
    return report;
}

} // namespace shardscope
