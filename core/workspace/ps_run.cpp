#include "workspace/ps_run.h"

#include "base/units.h"
#include "io/cluster_file.h"
#include "io/npz.h"
#include "io/ps_run_files.h"
#include "workspace/ps_plan.h"

#include <algorithm>

namespace shardscope {
namespace {

Result<void> refuseWhatIsNotBuilt(const Scenario& scenario, const OpenOptions& options) {
    const Location& where = scenario.keys.at("ps");
    if (options.corrected || scenario.corrected)
        return fail(where, "a corrected parameter-server job can be planned, but not yet run");
    if ((options.fidelity ? options.fidelity : scenario.fidelity) == Fidelity::Shapes)
        return fail(where, "a parameter-server job runs only with values, since its ids decide its traffic");
    const std::vector<std::string> read = {"title",     "about",  "program", "startup", "sources", "parameters",
                                           "feeds",     "steps",  "fetch",   "seed",    "cluster", "fidelity",
                                           "corrected", "assume", "paddle",  "ps",      "data"};
    for (const auto& [key, place] : scenario.keys)
        if (std::ranges::count(read, key) == 0)
            return fail(place, "a parameter-server job cannot be run with '{}'", key);
    return {};
}

/// The batches that every trainer has, or that the feeds have steps for; 0 if nothing says.
int batchCount(const Job& job, const ps::RunScript& script) {
    if (!script.batches.empty())
        return static_cast<int>(
            std::ranges::min_element(script.batches, {}, [](const auto& own) { return own.size(); })->size());
    const Program& main = *job.ranks.front().main;
    for (const auto& [name, tensor] : job.feeds)
        if (const VarId id = main.find(name);
            id != kNoVar && main.variable(id).shape.value_or(tensor.shape()).size() < tensor.shape().size())
            return static_cast<int>(tensor.shape().front());
    return 0;
}

Result<Job> jobOf(const Scenario& scenario, const OpenOptions& options, const ps::Plan& plan) {
    const ps::ProgramPair& programs = plan.trainers.front().programs();
    Job job{.seed = scenario.seed, .fetch = scenario.fetch, .assume = scenario.assume};
    job.ranks.assign(plan.config.trainers, RankSpec{programs.main, programs.startup});
    const std::string& cluster = options.cluster.empty() ? scenario.cluster : options.cluster;
    job.cluster = SS_TRY(loadCluster(cluster.empty() ? "a100" : cluster));
    if (!scenario.parameters.empty())
        job.parameters = SS_TRY(readNpz(scenario.parameters));
    if (!scenario.feeds.empty())
        job.feeds = SS_TRY(readNpz(scenario.feeds));
    return job;
}

} // namespace

Result<void> runPsJob(Workspace& workspace, const OpenOptions& options, Progress& progress) {
    const Scenario& scenario = workspace.scenario.value();
    SS_TRY(refuseWhatIsNotBuilt(scenario, options));
    const std::optional<PlannedPsJob> planned = SS_TRY(planPsJob(scenario.file, false, progress));
    if (!planned)
        return fail("a parameter-server job runs only from a saved scenario");
    const ps::Plan& plan = planned->plan;
    if (plan.refused || plan.trainers.empty()) {
        const Finding* why = firstError(plan.findings);
        return fail(scenario.keys.at("ps"), "Paddle refuses this job. {} See 'shardscope plan'",
                    why != nullptr ? why->message : "");
    }
    const auto job = std::make_shared<Job>(SS_TRY(jobOf(scenario, options, plan)));
    const ps::RunScript script = SS_TRY(readRunScript(scenario.file, *job->ranks.front().main, plan.config.trainers));
    const int batches = batchCount(*job, script);
    job->steps = options.steps.value_or(scenario.steps.value_or(std::max(batches, 1)));

    progress.begin(fmt::format("Training on {} and {}", formatCount(plan.config.trainers, "trainer"),
                               formatCount(plan.config.servers, "server")));
    const auto run = std::make_shared<ps::PsRun>(SS_TRY(ps::runJob(plan, *job, script, progress)));
    for (auto& [name, bytes] : run->files)
        if (name.ends_with(".gz"))
            bytes = SS_TRY(gzipped(bytes));
    if (options.cluster.empty() && scenario.cluster.empty())
        run->assumed.push_back({"cluster", "a100", "No cluster is named, so each process has a host with an A100."});
    if (!script.batches.empty() && batches < job->steps)
        run->assumed.push_back(
            {"data", "repeated", fmt::format("A trainer's files end after step {}, so they repeat.", batches)});

    workspace.job = job;
    workspace.run = run;
    workspace.recording = run->recording;
    workspace.release = ps::kRelease;
    workspace.findings = plan.findings;
    workspace.findings.insert(workspace.findings.end(), run->findings.begin(), run->findings.end());
    workspace.assumed.insert(workspace.assumed.end(), run->assumed.begin(), run->assumed.end());
    return {};
}

const ps::PsRun* psRunOf(const Workspace& workspace) {
    // A scenario with `ps` gets its run from `runPsJob` alone.
    const bool served = workspace.scenario && workspace.scenario->keys.contains("ps");
    return served ? static_cast<const ps::PsRun*>(workspace.run.get()) : nullptr;
}

} // namespace shardscope
