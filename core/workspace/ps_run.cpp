#include "workspace/ps_run.h"

#include "analysis/hang.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/values.h"
#include "io/checkpoint/tensor_file.h"
#include "io/cluster_file.h"
#include "io/faults.h"
#include "io/npz.h"
#include "io/ps_batches.h"
#include "io/ps_run_files.h"
#include "io/ps_saves.h"
#include "ps/inference.h"
#include "workspace/given_values.h"
#include "workspace/ps_plan.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

Result<void> checkPsKeys(const Scenario& scenario, const OpenOptions& options) {
    if ((options.fidelity ? options.fidelity : scenario.fidelity) == Fidelity::Shapes)
        return fail(scenario.keys.at("ps"),
                    "a parameter-server job runs only with values, since its ids decide its traffic");
    const std::vector<std::string> read = {"title",     "about",  "program", "startup", "sources", "parameters",
                                           "feeds",     "steps",  "fetch",   "seed",    "cluster", "fidelity",
                                           "corrected", "assume", "paddle",  "ps",      "data",    "faults",
                                           "ordering",  "jitter", "dumps",   "supply"};
    for (const auto& [key, place] : scenario.keys)
        if (std::ranges::count(read, key) == 0)
            return fail(place, "a parameter-server job cannot be run with '{}'", key);
    return {};
}

Result<Job> psJobOf(const Scenario& scenario, const OpenOptions& options, const ps::Plan& plan,
                    std::vector<Assumed>& assumed) {
    const ps::ProgramPair& programs = plan.trainers.front().programs();
    Job job{.seed = scenario.seed, .fetch = scenario.fetch, .assume = scenario.assume};
    job.ranks.assign(plan.config.trainers, RankSpec{programs.main, programs.startup});
    const RandomKey speeds = RandomKey(scenario.seed).with("jitter");
    for (std::size_t rank = 0; rank < job.ranks.size(); ++rank)
        job.ranks[rank].speed = 1 + scenario.jitter * (2 * speeds.uniform(rank) - 1);
    std::string cluster = options.cluster.empty() ? scenario.cluster : options.cluster;
    if (cluster.empty()) {
        cluster = plan.config.gpu ? "a100" : "cpu";
        assumed.push_back({"cluster", cluster,
                           plan.config.gpu ? "No cluster is named, so each trainer has an A100."
                                           : "No cluster is named, so each process has a CPU host on 10 Gb Ethernet."});
    }
    job.cluster = SS_TRY(loadCluster(cluster));
    job.interventions = SS_TRY(readInterventions(scenario));
    SS_TRY(supplyOutputs(scenario, job));
    job.valueBudget = options.valueBudget.value_or(0);
    if (!scenario.parameters.empty())
        job.parameters = SS_TRY(readNpz(scenario.parameters));
    if (!scenario.feeds.empty())
        job.feeds = SS_TRY(readNpz(scenario.feeds));
    return job;
}

Result<Tensor> readSavedTensor(const fs::path& file, Progress& progress) {
    const checkpoint::Checkpoint saved = SS_TRY(checkpoint::readTensorFile(file));
    if (saved.tensors.size() != 1)
        return fail(Location{file.string()}, "the file must hold one tensor, but has {}", saved.tensors.size());
    return checkpoint::loadTensor(saved.tensors.begin()->second, progress);
}

Result<void> readExportedTables(const ps::Plan& plan, ps::TableAction& load, Progress& progress) {
    for (const ps::Table& table : plan.tables) {
        const fs::path file = fs::path(load.path) / table.name;
        if (std::error_code error; table.kind == ps::TableKind::Geo && fs::is_regular_file(file, error))
            load.exported[table.name] = SS_TRY(readSavedTensor(file, progress));
    }
    return {};
}

/// A new inference job loads each dense variable that has a file in the folder. `save_inference_model` puts them in
/// `dnn_plugin`, where Paddle does not look.
Result<void> loadDenseFiles(const fs::path& folder, const Location& where, const ps::Plan& plan, Job& job,
                            std::vector<Finding>& findings, Progress& progress) {
    std::vector<std::string> missed;
    bool misplaced = false;
    for (const std::string& name : ps::parametersReadBy(*job.ranks.front().main)) {
        const auto table = std::ranges::find(plan.tables, name, &ps::Table::name);
        if (job.parameters.contains(name) || (table != plan.tables.end() && table->kind == ps::TableKind::Sparse))
            continue;
        std::error_code error;
        const fs::path beside = folder / name, inPlugin = folder / "dnn_plugin" / name;
        const fs::path& file = plan.corrected && !fs::is_regular_file(beside, error) ? inPlugin : beside;
        if (!fs::is_regular_file(file, error)) {
            missed.push_back(fmt::format("'{}'", name));
            misplaced = misplaced || fs::is_regular_file(inPlugin, error);
            continue;
        }
        job.parameters[name] = SS_TRY(readSavedTensor(file, progress));
    }
    if (!missed.empty())
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "dense_files_missed",
             .message = fmt::format("DistributedInfer finds no file for {}{}, and predicts with the startup's values.",
                                    listInWords(missed, 3), misplaced ? ", since it does not look in dnn_plugin" : ""),
             .fix = misplaced ? "Copy the files of dnn_plugin into the folder above it."
                              : "Save them with save_inference, or give them in 'parameters'.",
             .place = {.source = where}});
    return {};
}

Result<void> prepareToPredict(const Scenario& scenario, const ps::Plan& plan, Job& job, std::vector<Finding>& findings,
                              Progress& progress) {
    const YamlField& model = *scenario.section("ps")->find("predict");
    if (job.fetch.empty())
        return fail(model.keyPlace, "'predict' needs 'fetch', to say what to predict");
    const Result<ProgramPtr> program = ps::predictingProgram(plan, job.fetch);
    if (!program)
        return failAt(scenario.keys.at("fetch"), program.error());
    for (RankSpec& rank : job.ranks)
        rank.main = *program;
    return loadDenseFiles(scenario.file.parent_path() / model.scalar, model.where, plan, job, findings, progress);
}

/// The data's slots are those of all the job's programs.
Program declaringAllInputs(const ps::Plan& plan, const Program& main) {
    Program all = main;
    for (const ps::Trainer& trainer : plan.trainers)
        for (const Variable& variable : trainer.programs().main->variables())
            if (all.find(variable.name) == kNoVar)
                all.add(variable);
    return all;
}

} // namespace

Result<void> runPsJob(Workspace& workspace, const OpenOptions& options, Progress& progress) {
    const Scenario& scenario = workspace.scenario.value();
    const auto plan = std::make_shared<const ps::Plan>(SS_TRY(planPsJob(scenario, options.corrected, progress)).plan);
    workspace.release = ps::kRelease;
    workspace.findings = plan->findings;
    if (options.planOnly) {
        PsReport report{.plan = plan, .workers = plan->config.trainers, .servers = plan->config.servers};
        report.specs =
            std::make_shared<const ps::TableSpecs>(ps::TableSpecs::of(*plan, scenario.seed).value_or(ps::TableSpecs()));
        report.servedOrder.resize(report.servers);
        workspace.ps = std::make_shared<const PsReport>(std::move(report));
        return {};
    }
    if (plan->refused || plan->trainers.empty()) {
        const Finding* why = firstError(plan->findings);
        return fail(scenario.keys.at("ps"), "Paddle refuses this job. {} See 'shardscope plan'",
                    why != nullptr ? why->message : "");
    }
    SS_TRY(checkPsKeys(scenario, options));
    const auto job = std::make_shared<Job>(SS_TRY(psJobOf(scenario, options, *plan, workspace.assumed)));
    ps::RunScript script = SS_TRY(readRunScript(scenario));
    for (ps::TableAction& action : script.actions)
        if (action.saved && plan->corrected)
            SS_TRY(readExportedTables(*plan, action, progress));
    if (script.predicts)
        SS_TRY(prepareToPredict(scenario, *plan, *job, workspace.findings, progress));
    if (const YamlField* data = scenario.section("data"))
        script.data = SS_TRY(
            readSampleSource(*data, scenario.file.parent_path(), declaringAllInputs(*plan, *job->ranks.front().main)));
    script.untilDataEnds = script.data && !options.steps && !scenario.steps;
    job->steps = options.steps.value_or(scenario.steps.value_or(stepsInFeeds(*job, *job->ranks.front().main)));

    progress.begin(fmt::format("{} on {} and {}", script.predicts ? "Predicting" : "Training",
                               formatCount(plan->config.trainers, "trainer"),
                               formatCount(plan->config.servers, "server")));
    const auto run = std::make_shared<ps::PsRun>(SS_TRY(ps::runJob(plan, *job, script, progress)));
    SS_TRY(encodeSaves(*run, progress));
    if (script.untilDataEnds)
        job->steps = std::max(run->steps, 1);

    workspace.job = job;
    workspace.run = run;
    workspace.ps = run->report;
    workspace.recording = run->recording;
    workspace.culprits = culpritRanks(*run->recording);
    workspace.findings.insert(workspace.findings.end(), run->findings.begin(), run->findings.end());
    if (!run->recording->stalls.empty())
        std::ranges::move(diagnoseHang(*run->recording), std::back_inserter(workspace.findings));
    workspace.assumed.insert(workspace.assumed.end(), run->assumed.begin(), run->assumed.end());
    return {};
}

const ps::PsRun* psRunOf(const Workspace& workspace) {
    // A scenario with `ps` gets its run from `runPsJob` or `runHeterJob` alone.
    const bool served = workspace.scenario && workspace.scenario->keys.contains("ps");
    return served ? static_cast<const ps::PsRun*>(workspace.run.get()) : nullptr;
}

} // namespace shardscope
