#include "workspace/workspace.h"

#include "analysis/hang.h"
#include "analysis/not_finite.h"
#include "analysis/reshard_findings.h"
#include "analysis/twin.h"
#include "base/text.h"
#include "base/units.h"
#include "cluster/prediction.h"
#include "io/heter_scenario.h"
#include "sim/active_faults.h"
#include "workspace/bare_inputs.h"
#include "workspace/calibration.h"
#include "workspace/checkpoint_job.h"
#include "workspace/checkpoint_report.h"
#include "workspace/given_values.h"
#include "workspace/heter_report.h"
#include "workspace/job_builder.h"
#include "workspace/model_job.h"
#include "workspace/ps_run.h"
#include "workspace/references.h"
#include "workspace/saved.h"
#include "workspace/tables_report.h"
#include "workspace/trace_workspace.h"
#include "workspace/values_cost.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// Values keeps every version, which is about a third of what the ops read and write. These keep it to seconds.
constexpr Bytes kMostBytesByDefault = Bytes{3} << 30;
constexpr double kMostFlopsByDefault = 3e10;
constexpr Bytes kMostBytesOnRequest = Bytes{32} << 30;

void append(auto& list, auto more) {
    std::ranges::move(more, std::back_inserter(list));
}

std::string costOfValues(Bytes bytes, double flops) {
    const auto [scale, unit] = flops >= 999.5e12  ? std::pair(1e15, 'P')
                               : flops >= 999.5e9 ? std::pair(1e12, 'T')
                                                  : std::pair(1e9, 'G');
    const double amount = flops / scale;
    return fmt::format("{} and {} {}FLOP", formatBytes(bytes),
                       amount < 999.5 ? fmt::format("{:.3g}", amount)
                                      : formatCount(static_cast<std::int64_t>(std::min(amount, 1e18))),
                       unit);
}

Failure tooBigForValues(Bytes bytes, double flops) {
    return Failure(Error{
        fmt::format(
            "computing every value would take {}, past the limit of {}; use 'fidelity: shapes' or a smaller batch",
            costOfValues(bytes, flops), formatBytes(kMostBytesOnRequest)),
        {},
        std::string(kTooBigForValues)});
}

/// Runs in Shapes first, which is cheap and tells exactly what Values would cost.
Result<Run> runAtBestFidelity(Job& job, std::optional<Fidelity> wanted, std::vector<Assumed>& assumed,
                              Progress& progress) {
    if (const Work least = wanted == Fidelity::Values ? leastCostOfValues(job) : Work();
        least.bytes > kMostBytesOnRequest)
        return tooBigForValues(least.bytes, least.flops);
    progress.begin(fmt::format("Simulating {}", formatCount(std::ssize(job.ranks), "rank")));
    job.fidelity = Fidelity::Shapes;
    Run shapes = SS_TRY(simulate(job, progress));
    const Bytes held = std::min(shapes.peakMemory, 2 * kMostBytesOnRequest) * std::ssize(job.ranks);
    const Bytes bytes = std::max(shapes.totalWork.bytes, 2 * held);
    const std::string cost = costOfValues(bytes, shapes.totalWork.flops);
    if (wanted == Fidelity::Values && bytes > kMostBytesOnRequest)
        return tooBigForValues(bytes, shapes.totalWork.flops);
    if (wanted == Fidelity::Shapes)
        return shapes;
    if (!wanted && shapes.knownStateCount == 0 && !shapes.unknownState.empty()) {
        assumed.push_back({"parameters", "unknown",
                           "Neither a startup program nor a file gives the parameters, so only shapes are tracked."});
        return shapes;
    }
    if (!wanted && (bytes > kMostBytesByDefault || shapes.totalWork.flops > kMostFlopsByDefault)) {
        assumed.push_back({"fidelity", "shapes",
                           fmt::format("Computing every value would take {}, so only shapes are tracked.", cost)});
        return shapes;
    }
    // However small its tensors are, each op's results take a few hundred bytes of history.
    constexpr std::int64_t kManyRanks = 1024, kMostOpsOnManyRanks = 1'000'000;
    if (!wanted && std::ssize(job.ranks) > kManyRanks && shapes.simulatedOps > kMostOpsOnManyRanks) {
        assumed.push_back(
            {"fidelity", "shapes",
             fmt::format("Keeping the values of {} on {} would take minutes, so only shapes are tracked.",
                         formatCount(shapes.simulatedOps, "op"), formatCount(std::ssize(job.ranks), "rank"))});
        return shapes;
    }
    job.fidelity = Fidelity::Values;
    progress.begin(fmt::format("Computing the values of {}", formatCount(std::ssize(job.ranks), "rank")));
    return simulate(job, progress);
}

/// After `dist.to_static` the startup fills parameters with zeros, and the real values stay in the eager layer.
bool startsFromZeros(const Job& job, const Run& run) {
    const Recording& recording = *run.recording;
    const auto first = std::ranges::find(recording.processes.front().steps, 0, &Phase::step);
    if (!job.parameters.empty() || first == recording.processes.front().steps.end())
        return false;
    bool any = false;
    for (const auto& [name, last] : run.parameters) {
        const auto version = recording.values->peek(0, name, first->start);
        if (!version || !version->value.tensor().known())
            continue;
        any = true;
        if (std::ranges::any_of(version->value.tensor().toDoubles(), [](double x) { return x != 0; }))
            return false;
    }
    return any;
}

std::vector<Finding> stateFindings(const Job& job, const Run& run) {
    std::vector<Finding> findings;
    if (job.fidelity == Fidelity::Shapes || job.ranks.empty())
        return findings;
    if (!run.unknownState.empty())
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "unknown_state",
             .message = fmt::format("Nothing gives a value to {}, so what follows from there is unknown.",
                                    listInWords(run.unknownState, 3)),
             .fix = "Name a 'startup' program, or a 'parameters' file that has them.",
             .place = {.variable = run.unknownState.front()}});
    if (startsFromZeros(job, run))
        findings.push_back({.severity = Severity::Warning,
                            .code = "zero_parameters",
                            .message = "Every parameter starts at zero, as in a startup that dist.to_static saved.",
                            .fix = "Give the real values in a 'parameters' file."});
    return findings;
}

bool drawsMasks(const Program& program) {
    const auto draws = [](const Op& op) {
        return canonicalName(op) == "dropout" && !op.attributes.flag("is_test").value_or(false) &&
               op.attributes.real("dropout_prob").value_or(1) > 0;
    };
    return std::ranges::any_of(program.blocks,
                               [&](const Block& block) { return std::ranges::any_of(block.ops, draws); });
}

Result<void> runTwin(Job twin, Workspace& workspace, Progress& progress) {
    if (workspace.job->pipeline && drawsMasks(*twin.ranks.front().main)) {
        workspace.findings.push_back({Severity::Info, "nothing_to_compare",
                                      "Micro-batches draw other dropout masks than one device does, so the values are "
                                      "not compared with it."});
        return {};
    }
    progress.begin("Running the same job on one device");
    const auto batch = std::ranges::find(workspace.run->assumed, "assume.batch_size", &Assumed::key);
    if (batch != workspace.run->assumed.end())
        twin.assume.batchSize = parseInteger(batch->value);
    twin.fidelity = Fidelity::Values;
    workspace.twin = std::make_shared<const Run>(SS_TRY(simulate(twin, progress)));
    progress.begin("Comparing the ranks with one device");
    TwinComparison comparison =
        compareWithTwin(*workspace.job, *workspace.run, *workspace.twin, {}, progress.stopToken());
    if (progress.stopRequested())
        return cancelled();
    workspace.matchesOneDevice = comparison.matches;
    workspace.divergence = comparison.divergence;
    append(workspace.findings, std::move(comparison.findings));
    return {};
}

Result<void> fill(Workspace& workspace, const OpenOptions& options, ProgramCache& programs, Progress& progress) {
    const Scenario& scenario = *workspace.scenario;
    if (namesSplitJob(scenario))
        return runHeterJob(workspace, options, progress);
    if (scenario.keys.contains("ps"))
        return runPsJob(workspace, options, progress);
    SS_TRY(chooseLayout(workspace, options, progress));
    BuiltJob built = SS_TRY(buildJob(scenario, options, programs, progress));
    SS_TRY(startFromCheckpoint(built, options, workspace, progress));
    const auto job = std::make_shared<Job>(std::move(built.job));
    workspace.job = job;
    workspace.plan = built.plan;
    workspace.release = built.plan ? built.plan->release : scenario.release;
    workspace.meshes = std::move(built.meshes);
    workspace.layouts = job->layouts;
    append(workspace.assumed, std::move(built.assumed));
    if (built.plan) {
        append(workspace.findings, built.plan->findings);
        // The moves of a built-in model are those that its layout asks for.
        if (scenario.section("model") == nullptr || !scenario.annotations.shards.empty() ||
            !scenario.annotations.places.empty())
            append(workspace.findings, avoidableTraffic(*built.plan, job->cluster));
    }
    if (options.planOnly)
        return {};

    const auto wanted = options.fidelity ? options.fidelity : scenario.fidelity;
    workspace.run = std::make_shared<const Run>(SS_TRY(runAtBestFidelity(*job, wanted, workspace.assumed, progress)));
    const Run& run = *workspace.run;
    workspace.recording = run.recording;
    workspace.culprits = culpritRanks(*run.recording);
    append(workspace.assumed, run.assumed);
    append(workspace.findings, run.findings);
    append(workspace.findings, diagnoseHang(*run.recording));
    append(workspace.findings, stateFindings(*job, run));
    SS_TRY(takeCheckpoints(workspace, progress));
    const bool ranToEnd = run.outcome == Outcome::Finished;
    if (built.twin && job->fidelity == Fidelity::Values && ranToEnd)
        SS_TRY(runTwin(std::move(*built.twin), workspace, progress));
    return {};
}

std::string titleOf(const Workspace& workspace) {
    if (!workspace.scenario->title.empty() || workspace.paths.empty())
        return workspace.scenario->title;
    std::error_code error;
    fs::path path = fs::weakly_canonical(workspace.paths.front(), error);
    if (path.stem() == "scenario" || !path.has_filename())
        path = path.parent_path();
    return path.filename() == "ranks" ? (path.parent_path().filename() / "ranks").string() : path.filename().string();
}

Result<WorkspacePtr> finish(Workspace workspace, const OpenOptions& options, ProgramCache& programs,
                            Progress& progress) {
    workspace.title = titleOf(workspace);
    if (Result<void> filled = fill(workspace, options, programs, progress); !filled) {
        const Scenario& scenario = *workspace.scenario;
        if (filled.error().cancelled())
            return cancelled();
        if (filled.error().code == "unknown_fetch" && scenario.keys.contains("fetch"))
            return failAt(scenario.keys.at("fetch"), filled.error());
        return failAt({workspace.paths.empty() ? "" : workspace.paths.front().string()}, filled.error());
    }
    if (workspace.job && workspace.job->interventions && workspace.recording)
        SS_TRY(checkFaultTargets(*workspace.job->interventions, *workspace.recording));
    workspace.options = options;
    SS_TRY(compareWithReference(workspace, progress));
    SS_TRY(checkDumps(workspace, progress));
    if (auto spoilt = workspace.run ? findNotFinite(*workspace.run) : std::nullopt)
        workspace.findings.push_back(std::move(*spoilt));
    if (workspace.job)
        workspace.prediction = std::make_shared<const Prediction>(predictionOf(workspace.job->cluster));
    sortBySeverity(workspace.findings);
    return std::make_shared<const Workspace>(std::move(workspace));
}

} // namespace

Result<WorkspacePtr> openWorkspace(const std::vector<fs::path>& paths, const OpenOptions& options, Progress& progress) {
    if (isSavedWorkspace(paths))
        return openSavedWorkspace(paths.front(), options, progress);
    if (const std::optional<TablesRequest> tables = tablesRequestOf(paths))
        return openTables(*tables, progress);
    if (WorkspacePtr saved = SS_TRY(openCheckpoint(paths, options, progress)))
        return saved;
    if (WorkspacePtr timings = SS_TRY(openTimings(paths, options, progress)))
        return timings;
    if (WorkspacePtr traces = SS_TRY(openTraces(paths, options, progress)))
        return traces;
    ProgramCache programs(progress);
    Workspace workspace{.paths = paths};
    workspace.scenario = SS_TRY(scenarioOf(paths, programs, workspace.assumed));
    return finish(std::move(workspace), options, programs, progress);
}

Result<WorkspacePtr> openScenario(const Scenario& scenario, const OpenOptions& options, Progress& progress) {
    ProgramCache programs(progress);
    Workspace workspace{.scenario = scenario};
    if (!scenario.file.empty())
        workspace.paths = {scenario.file};
    else if (scenario.program && !scenario.program->file.empty())
        workspace.paths = {scenario.program->file};
    else if (!scenario.ranks.empty() && !scenario.ranks.front().program.file.empty())
        workspace.paths = {scenario.ranks.front().program.file.parent_path()};
    return finish(std::move(workspace), options, programs, progress);
}

} // namespace shardscope
