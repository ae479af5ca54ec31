#include "workspace/ps_plan.h"

#include "heter/run.h"
#include "io/cluster_file.h"
#include "io/heter_scenario.h"
#include "io/ps_scenario.h"
#include "io/recognise.h"
#include "ps/auto_mode.h"
#include "workspace/bare_inputs.h"

namespace shardscope {
namespace {

namespace fs = std::filesystem;

bool holdsScenario(const fs::path& input) {
    const auto isScenario = [](const fs::path& file) {
        return recognise(file).value_or(FileKind::Unknown) == FileKind::Scenario;
    };
    std::error_code error;
    if (!fs::is_directory(input, error))
        return isScenario(input) || isWorkspaceFile(input);
    for (fs::directory_iterator entry(input, error); !error && entry != fs::directory_iterator();
         entry.increment(error))
        if (entry->is_regular_file(error) && isScenario(entry->path()))
            return true;
    return false;
}

} // namespace

Result<PsInputs> readPsInputs(const Scenario& scenario, bool corrected, Progress& progress, bool allowSplit) {
    for (const char* key : {"ranks", "meshes", "shard", "place", "pipeline", "train", "data_parallel", "model"})
        if (const auto stray = scenario.keys.find(key); stray != scenario.keys.end())
            return fail(stray->second,
                        "'{}' cannot stand beside 'ps', which takes a one-device program with its optimizer", key);
    if (!scenario.program || scenario.section("ps") == nullptr)
        return fail(Location{scenario.file.string()}, "a parameter-server job needs 'program', and keys under 'ps'");

    ProgramCache programs(progress);
    PsSection section = SS_TRY(readPsSection(*scenario.section("ps"), scenario.file, allowSplit));
    PsInputs read{.request = {.config = std::move(section.config), .corrected = corrected || scenario.corrected},
                  .inputs = {scenario.file, section.inference, section.strategy}};
    ps::Request& request = read.request;
    section.others.insert(section.others.begin(), *scenario.program);
    for (const ProgramSource& source : section.others) {
        request.programs.push_back({.main = SS_TRY(programs.read(source))});
        request.programs.back().startup = SS_TRY(programs.readStartup(source));
        read.inputs.insert(read.inputs.end(), {source.file, source.startup});
    }
    if (!section.inference.empty())
        request.inference = SS_TRY(programs.read({.file = section.inference, .where = request.config.where}));
    if (section.choosesMode)
        read.chosenMode = ps::chooseAutoMode(
            request, SS_TRY(loadCluster(scenario.cluster.empty() ? "cpu" : scenario.cluster)).device.memory);
    return read;
}

Result<PlannedPsJob> planPsJob(const Scenario& scenario, bool corrected, Progress& progress, bool allowSplit) {
    PsInputs read = SS_TRY(readPsInputs(scenario, corrected, progress, allowSplit));
    progress.begin("Planning tables and trainers");
    if (!read.request.config.isSplit()) {
        PlannedPsJob planned{SS_TRY(ps::planJob(read.request)), std::move(read.inputs)};
        if (read.chosenMode)
            planned.plan.findings.push_back(*read.chosenMode);
        return planned;
    }
    // Of the settings only the moves change a plan, so any cluster will do.
    const heter::Settings settings = SS_TRY(readHeterSettings(scenario, read.request.config, {}));
    heter::Planned stages = SS_TRY(heter::planStages(read.request, settings));
    return PlannedPsJob{*stages.plan, std::move(read.inputs), std::move(stages.split)};
}

Result<std::optional<PlannedPsJob>> planPsJob(const fs::path& input, bool corrected, Progress& progress,
                                              bool allowSplit) {
    if (!holdsScenario(input))
        return std::nullopt;
    ProgramCache programs(progress);
    std::vector<Assumed> assumed;
    const Result<Scenario> scenario = scenarioOf({input}, programs, assumed);
    if (!scenario || !scenario->keys.contains("ps"))
        return std::nullopt;
    return SS_TRY(planPsJob(*scenario, corrected, progress, allowSplit));
}

} // namespace shardscope
