#include "workspace/heter_report.h"

#include "base/units.h"
#include "heter/joints.h"
#include "io/cluster_file.h"
#include "io/faults.h"
#include "io/heter_scenario.h"
#include "io/npz.h"
#include "io/ps_batches.h"
#include "io/ps_run_files.h"
#include "io/ps_saves.h"
#include "io/yaml_field.h"
#include "sim/value_vault.h"
#include "workspace/given_values.h"
#include "workspace/ps_plan.h"

#include <algorithm>
#include <limits>

namespace shardscope {
namespace {

/// Past this, computing every value would take more than a few seconds.
constexpr double kMostHeterFlops = 3e10;

/// One pass: the whole steps that the trainer with the least data can make, and at least one.
Result<int> stepsInData(const heter::Setup& setup, Progress& progress) {
    const ps::Config& config = setup.request.config;
    progress.begin("Counting the batches");
    int fewest = std::numeric_limits<int>::max();
    for (int trainer = 0; trainer < config.trainers; ++trainer) {
        const auto stream = SS_TRY(setup.samples->open(trainer, config.trainers));
        int batches = 0;
        for (; batches < fewest && SS_TRY(stream->next()); ++batches)
            if (progress.stopRequested())
                return cancelled();
        fewest = batches;
    }
    return std::max(fewest / setup.settings.threads / config.microBatches, 1);
}

Result<heter::Setup> heterSetupOf(const Scenario& scenario, const OpenOptions& options, Progress& progress) {
    const std::vector<std::string> read = {"title",  "about", "program", "startup", "sources",  "parameters", "feeds",
                                           "steps",  "fetch", "seed",    "cluster", "fidelity", "corrected",  "assume",
                                           "paddle", "ps",    "data",    "faults",  "ordering", "dumps",      "supply"};
    heter::Setup setup{.request = SS_TRY(readPsInputs(scenario, options.corrected, progress)).request};
    for (const auto& [key, place] : scenario.keys)
        if (std::ranges::count(read, key) == 0 && !options.planOnly)
            return fail(place, "a heter or federated job cannot be run with '{}'", key);
    const Program& main = *setup.request.programs.front().main;
    Job& job = setup.job;
    job = {.seed = scenario.seed, .fetch = scenario.fetch, .assume = scenario.assume};
    const std::string& cluster = options.cluster.empty() ? scenario.cluster : options.cluster;
    job.cluster = SS_TRY(loadCluster(cluster.empty() ? "a100" : cluster));
    setup.settings = SS_TRY(readHeterSettings(scenario, setup.request.config, job.cluster));
    // The servers are CPUs, on the stages' network.
    job.cluster.device = setup.settings.deviceOf("cpu").device;
    job.cluster.costs = setup.settings.deviceOf("cpu").costs;
    if (!scenario.parameters.empty())
        job.parameters = SS_TRY(readNpz(scenario.parameters));
    if (!scenario.feeds.empty())
        job.feeds = SS_TRY(readNpz(scenario.feeds));
    if (const YamlField* data = scenario.section("data"))
        setup.samples = SS_TRY(readSampleSource(*data, scenario.file.parent_path(), main));
    job.steps = options.steps.value_or(scenario.steps.value_or(stepsInFeeds(job, main)));
    if (!options.planOnly)
        setup.script = SS_TRY(readRunScript(scenario));
    if (setup.samples && !options.steps && !scenario.steps && !options.planOnly)
        job.steps = SS_TRY(stepsInData(setup, progress));
    job.interventions = SS_TRY(readInterventions(scenario));
    // As two ranks of the uncut program, since several workers share each batch.
    Job whole = job;
    whole.ranks.assign(2, RankSpec{setup.request.programs.front().main});
    SS_TRY(supplyOutputs(scenario, whole));
    job.interventions = whole.interventions;
    job.valueBudget = options.valueBudget.value_or(kDefaultValueBudget);
    return setup;
}

/// The split as passes, so that the graph, the inspector and the comparison of passes know each op's origin.
std::shared_ptr<const ParallelPlan> passesOf(const HeterReport& report) {
    const heter::Planned& planned = report.planned;
    ParallelPlan plan{.release = std::string(ps::kRelease), .source = planned.source};
    plan.stages.push_back({"one device", "The program as it was read, with the scenario's devices.", {planned.source}});
    plan.ranks = planned.split ? heter::ranksOf(planned, nullptr) : std::vector{RankSpec{planned.source}};
    if (planned.split) {
        PassStage& cut = plan.stages.emplace_back(PassStage{"split", planned.split->steps.back().summary});
        for (const RankSpec& rank : plan.ranks)
            cut.programs.push_back(rank.main);
    }
    return std::make_shared<const ParallelPlan>(std::move(plan));
}

std::vector<CutRange> cutRangesOf(const HeterReport& report) {
    const std::vector<int>& forward = report.outline.forward;
    std::vector<CutRange> cuts;
    if (const std::optional<heter::Design>& design = report.design) {
        for (int cut = 0; cut + 1 < design->stages(); ++cut)
            cuts.push_back(
                {{forward.begin() + design->starts[cut], forward.begin() + design->endOf(cut + 1, report.outline)},
                 design->starts[cut + 1] - design->starts[cut],
                 {design->devices[cut], design->devices[cut + 1]}});
        return cuts;
    }
    std::vector<int> ops = heter::possibleJoints(*report.setup.request.programs.front().main);
    const auto above = std::ranges::find(ops, heter::jointOf(*report.planned.source)) - ops.begin() + 1;
    if (above > std::ssize(ops))
        return {CutRange()};
    ops.push_back(*std::ranges::upper_bound(forward, ops.back()));
    return {{std::move(ops), static_cast<int>(above), {"party A", "party B"}}};
}

void assumeMachines(const HeterReport& report, const Scenario& scenario, std::vector<Assumed>& assumed) {
    const YamlField* section = scenario.section("ps")->find("heter");
    if (section != nullptr && (section->find("devices") != nullptr || section->find("stage_times") != nullptr))
        return;
    const heter::Settings& settings = report.setup.settings;
    assumed.push_back(
        {"ps.heter.devices", "cpu",
         fmt::format("Each worker has a host of its own, on a link of {}: a generic CPU{}.",
                     formatBandwidth(settings.link.bandwidth),
                     report.design ? fmt::format(", or for a GPU or XPU one {}", settings.deviceOf("gpu").device.model)
                                   : "")});
}

} // namespace

double HeterReport::boundOf(const heter::Design& other) const {
    if (!profile || !flows)
        return 0;
    const std::vector<heter::StageCost> costs = heter::costsOf(other, *profile, setup.settings);
    return heter::boundOf(costs, setup.settings, heter::paceOf(setup.request.config)).rate *
           static_cast<double>(flows->throughput.rows);
}

heter::Design HeterReport::designWithCut(int cut, int above) const {
    return heter::withCutAt(design.value(), outline, cut, design.value().starts[cut] + above);
}

Moment HeterReport::busyMoment() const {
    const std::vector<heter::Passage>& back = flows.value().passages.back();
    return back.empty() ? 0 : back.front().sent;
}

ProcessId HeterReport::processOf(int stage) const {
    ProcessId process = 0;
    for (int before = 0; before < stage; ++before)
        process += planned.split.value().stages[before].workers;
    return process;
}

Result<void> runHeterJob(Workspace& workspace, const OpenOptions& options, Progress& progress) {
    const Scenario& scenario = workspace.scenario.value();
    const auto report = std::make_shared<HeterReport>();
    report->setup = SS_TRY(heterSetupOf(scenario, options, progress));
    heter::Setup& setup = report->setup;
    progress.begin("Cutting the program into stages");
    report->planned = SS_TRY(heter::planStages(setup.request, setup.settings));
    report->outline = heter::outlineOf(*report->planned.source);
    if (!setup.request.config.federated && report->outline.size() > 0)
        report->design = heter::designOf(setup, report->planned);
    if (report->planned.split)
        report->cuts = cutRangesOf(*report);
    workspace.heter = report;
    workspace.plan = passesOf(*report);
    workspace.release = ps::kRelease;
    workspace.findings = report->planned.plan->findings;
    if (!report->planned.split || options.planOnly)
        return {};

    if (Result<heter::Profile> profile = heter::profileOf(setup))
        report->profile = std::move(*profile);
    const ps::Config& config = setup.request.config;
    const double flops = (report->profile ? report->profile->flops : 0) * config.trainers * setup.settings.threads *
                         config.microBatches * setup.job.steps;
    std::optional<Fidelity> wanted = options.fidelity ? options.fidelity : scenario.fidelity;
    if (!wanted && !setup.script.actions.empty())
        wanted = Fidelity::Values;
    setup.job.fidelity = wanted.value_or(flops > kMostHeterFlops ? Fidelity::Shapes : Fidelity::Values);
    if (!wanted && setup.job.fidelity == Fidelity::Shapes)
        workspace.assumed.push_back(
            {"fidelity", "shapes",
             fmt::format("Computing every value would take {:.3g} GFLOP, so only shapes are tracked.", flops / 1e9)});
    if (report->profile && report->design)
        report->bound = heter::boundOf(heter::costsOf(*report->design, *report->profile, setup.settings),
                                       setup.settings, heter::paceOf(config));

    progress.begin(fmt::format("Running {}", formatCount(std::ssize(report->planned.split->stages), "stage")));
    heter::HeterRun result = SS_TRY(heter::runStages(setup, report->planned, progress));
    report->flows = std::move(result.flows);
    const auto job = std::make_shared<Job>(setup.job);
    job->ranks = workspace.plan->ranks;
    if (const int parts = config.trainers * setup.settings.threads * config.microBatches; parts > 1)
        job->pipeline = Pipeline{.schedule = Schedule::FThenB, .microBatches = config.microBatches};
    workspace.job = job;
    SS_TRY(encodeSaves(result.run, progress));
    workspace.ps = result.run.report;
    workspace.run = std::make_shared<const ps::PsRun>(std::move(result.run));
    workspace.recording = workspace.run->recording;
    std::ranges::copy(workspace.run->findings, std::back_inserter(workspace.findings));
    std::ranges::copy(workspace.run->assumed, std::back_inserter(workspace.assumed));
    assumeMachines(*report, scenario, workspace.assumed);
    return {};
}

Scenario scenarioWithCut(const Workspace& workspace, int cut, int above) {
    const HeterReport& report = *workspace.heter;
    if (report.design)
        return scenarioWith(workspace, report.designWithCut(cut, above));
    const ps::Request& request = report.setup.request;
    const int joint = report.cuts[cut].ops[above - 1];
    return withJoint(withWorkers(workspace.scenario.value(),
                                 std::array{request.config.trainers, request.config.heterWorkers.front()}),
                     joint == heter::jointOf(*request.programs.front().main) ? std::nullopt : std::optional(joint));
}

Scenario scenarioWith(const Workspace& workspace, const heter::Design& design) {
    const HeterReport& report = *workspace.heter;
    const auto sameCuts = [&](const heter::Design& other) {
        return other.starts == design.starts && other.devices == design.devices;
    };
    Scenario scenario = withWorkers(workspace.scenario.value(), design.workers);
    if (sameCuts(report.design.value()))
        return scenario;
    const bool asWritten = sameCuts(heter::designOf(*report.setup.request.programs.front().main, report.outline, {}));
    return withMoves(std::move(scenario),
                     asWritten ? std::vector<heter::Move>() : heter::movesOf(design, report.outline));
}

} // namespace shardscope
