#include "io/ps_scenario.h"

#include "base/text.h"
#include "io/file_content.h"
#include "io/ps_protos.h"
#include "io/ps_strategy.h"
#include "io/settings_file.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using Field = YamlField;
using Reals = std::vector<double>;
using Texts = std::vector<std::string>;

constexpr int kMostProcesses = 4096;

Result<fs::path> readPath(const Field& field, const fs::path& scenario) {
    if (field.kind != Field::Kind::Scalar || field.scalar.empty())
        return field.mustBe("the path of a file");
    std::string written = field.scalar;
    if (std::error_code error; !fs::exists(scenario.parent_path() / written, error))
        std::ranges::replace(written, '\\', '/'); // written on Windows
    return scenario.parent_path() / written;
}

Result<void> readServerFlag(const Field& variable, ps::Config& config) {
    Texts names = ps::serverFlagNames();
    for (std::string& name : names)
        name.insert(0, "FLAGS_pserver_");
    if (std::ranges::count(names, variable.key) == 0)
        config.unmodelled.push_back(
            {.key = variable.key, .why = suggestion(variable.key, names), .where = variable.keyPlace});
    else
        config.environment[variable.key] = parseInteger(variable.scalar) ? SS_TRY(variable.count(0, 1'000'000))
                                           : SS_TRY(variable.flag())     ? 1
                                                                         : 0;
    return {};
}

Result<void> readEnvironment(const Field& field, ps::Config& config) {
    for (const Field& variable : SS_TRY(field.entries())) {
        if (variable.key == "CPU_NUM" || variable.key.starts_with("FLAGS_communicator_"))
            config.environment[variable.key] = SS_TRY(variable.count(variable.key == "CPU_NUM" ? 1 : 0));
        else if (variable.key.starts_with("FLAGS_pserver_"))
            SS_TRY(readServerFlag(variable, config));
        else if (variable.key == "PADDLE_TRAINERS_NUM")
            config.trainers = SS_TRY(variable.count(1, kMostProcesses));
        else if (variable.key == "PADDLE_PSERVERS_IP_PORT_LIST")
            config.servers = static_cast<int>(std::ranges::count(SS_TRY(variable.text()), ',')) + 1;
        else if (variable.key == "PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST" && !config.isSplit())
            return fail(variable.keyPlace, "this is a heter job; give its stages' sizes as 'workers' under 'heter'");
        if (config.servers > kMostProcesses)
            return fail(variable.where, "this lists {} servers, past the limit of {}", config.servers, kMostProcesses);
    }
    return {};
}

/// Numbers, lists of them, or a further scheduler. A switch counts as 0 or 1.
Result<void> readSchedulerArgument(const Field& argument, const std::string& prefix, ps::Config& config) {
    // A scenario's keys are read in lower case.
    const std::string key = prefix + (argument.key == "t_max" ? "T_max" : argument.key);
    if (argument.kind == Field::Kind::Mapping) {
        auto name = SS_TRY(SS_TRY(argument.require("class"))->text());
        config.schedule.set({.key = key + ".class", .value = std::move(name)});
        for (const Field& inner : argument.children)
            SS_TRY(readSchedulerArgument(inner, key + ".", config));
        return {};
    }
    Reals list;
    for (const Field& item : argument.children) {
        const auto number = parseReal(item.scalar);
        if (!number)
            return item.mustBe("a number");
        list.push_back(*number);
    }
    if (!list.empty())
        config.schedule.set({.key = key, .value = list, .where = argument.keyPlace});
    else if (const auto number = parseReal(argument.scalar); number || argument.flag().value_or(false))
        config.schedule.set({.key = key, .value = number.value_or(1), .where = argument.keyPlace});
    return {};
}

Result<void> readHeter(const Field& heter, ps::Config& config) {
    // Its other keys are read, and checked, by the heter job.
    const Field& workers = *SS_TRY(heter.require("workers"));
    for (const Field& count : SS_TRY(workers.items()))
        config.heterWorkers.push_back(SS_TRY(count.count(1, kMostProcesses)));
    if (config.heterWorkers.empty())
        return fail(workers.where, "'workers' needs a number for each stage after the first");
    return {};
}

Result<void> checkSplit(const PsSection& section, bool allowed) {
    const ps::Config& config = section.config;
    if (!allowed)
        return fail(config.where,
                    "this takes a job that is not split; open a heter or federated one with 'plan', 'run' or "
                    "'heter'");
    if (config.mode == ps::Mode::Geo || config.kSteps > 0 || config.gpu)
        return fail(config.where, "Paddle does not split a GEO or GPU-PS job, so it cannot be heter or federated");
    if (!section.others.empty())
        return fail(config.where, "a heter or federated job cuts one program, so it cannot have 'other_programs'");
    if (!config.localSparse.empty() || !config.remoteSparse.empty())
        return fail(config.where, "'local_sparse' and 'remote_sparse' leave optimizer ops in the trainer, and no stage "
                                  "of a heter or federated job runs any; remove them");
    if (config.federated && config.heterWorkers.size() != 1)
        return fail(config.where, "a federated job has one number in 'workers': that of party B");
    return {};
}

} // namespace

Result<PsSection> parsePsSection(std::string_view text, const fs::path& file, bool allowSplit) {
    const Field root = SS_TRY(parseSettings(text, file.string()));
    return readPsSection(*SS_TRY(root.require("ps")), file, allowSplit);
}

Result<PsSection> readPsSection(const Field& section, const fs::path& file, bool allowSplit) {
    // Those after `heter` steer a run, and change nothing in a plan.
    SS_TRY(section.allowKeys({"mode", "geo_steps", "trainers", "servers", "strategy", "environment", "inference",
                              "lr_scheduler", "other_programs", "heter", "coordinator", "initial_rows", "actions",
                              "flush_every", "executor", "predict"}));
    PsSection result;
    ps::Config& config = result.config;
    config.where = section.keyPlace;
    if (const Field* heter = section.find("heter"))
        SS_TRY(readHeter(*heter, config));
    if (const Field* environment = section.find("environment"))
        SS_TRY(readEnvironment(*environment, config));
    if (const Field* trainers = section.find("trainers"))
        config.trainers = SS_TRY(trainers->count(1, kMostProcesses));
    if (const Field* servers = section.find("servers"))
        config.servers = SS_TRY(servers->count(1, kMostProcesses));
    if (const Field* strategy = section.find("strategy");
        strategy != nullptr && strategy->kind == Field::Kind::Scalar) {
        result.strategy = SS_TRY(readPath(*strategy, file));
        const Field saved = SS_TRY(parseTextProto(SS_TRY(readContent(result.strategy)), result.strategy.string()));
        if (saved.children.empty())
            return fail(Location{result.strategy.string()}, "the file holds no strategy");
        SS_TRY(readStrategy(saved, true, config));
        result.choosesMode = SS_TRY(leavesModeOpen(saved, true));
    } else if (strategy != nullptr) {
        SS_TRY(readStrategy(*strategy, false, config));
        result.choosesMode = SS_TRY(leavesModeOpen(*strategy, false));
    }
    if (const Field* mode = section.find("mode")) {
        result.choosesMode = false;
        if (lowerCase(mode->scalar) == "fl")
            config.federated = true;
        else
            config.mode = static_cast<ps::Mode>(SS_TRY(mode->choice({"sync", "half_async", "async", "geo"})));
    }
    if (const Field* steps = section.find("geo_steps")) {
        result.choosesMode = false;
        config.kSteps = SS_TRY(steps->count(0));
    }
    if (const Field* scheduler = section.find("lr_scheduler")) {
        config.scheduler = SS_TRY(SS_TRY(scheduler->require("class"))->text());
        for (const Field& argument : scheduler->children)
            SS_TRY(readSchedulerArgument(argument, "", config));
    }
    if (const Field* inference = section.find("inference"))
        result.inference = SS_TRY(readPath(*inference, file));
    if (const Field* others = section.find("other_programs")) {
        for (const Field& other : SS_TRY(others->items())) {
            SS_TRY(other.allowKeys({"program", "startup"}));
            ProgramSource& source = result.others.emplace_back(ProgramSource{.where = other.where});
            source.file = SS_TRY(readPath(*SS_TRY(other.require("program")), file));
            source.startup = SS_TRY(readPath(*SS_TRY(other.require("startup")), file));
        }
    }
    // DistributedInfer starts a job of its own, which is never split.
    if (section.find("predict") != nullptr) {
        config.heterWorkers.clear();
        config.federated = false;
    }
    if (config.federated && !config.isSplit())
        config.heterWorkers = {config.trainers};
    if (config.isSplit())
        SS_TRY(checkSplit(result, allowSplit));
    return result;
}

} // namespace shardscope
