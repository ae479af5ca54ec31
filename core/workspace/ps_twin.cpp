#include "workspace/ps_twin.h"

#include "analysis/served_trace.h"
#include "analysis/twin.h"
#include "heter/feeder.h"
#include "io/yaml_field.h"
#include "ps/planning.h"
#include "sim/interventions.h"
#include "tensor/pieces.h"
#include "workspace/heter_report.h"
#include "workspace/ps_run.h"

#include <algorithm>

namespace shardscope {
namespace {

/// A rule that is wrong shows in the first steps, and later ones would only add up rounding.
constexpr int kMostTwinSteps = 32;
constexpr double kMostTwinFlops = 3e10;

/// The batches of one step: one for each trainer, or for each micro-batch of each thread.
int partsOfStep(const Workspace& workspace) {
    const ps::Config& config = workspace.ps->plan->config;
    return config.trainers * (workspace.heter ? workspace.heter->setup.settings.threads * config.microBatches : 1);
}

int stepsOfTwin(const Workspace& workspace) {
    return std::min(workspace.job->steps, kMostTwinSteps);
}

const ps::ProgramPair& oneDevicePrograms(const Workspace& workspace) {
    return workspace.ps->plan->trainers.front().stages.front().programs;
}

std::string whyTablesDiffer(const ps::Plan& plan) {
    for (const ps::Table& table : plan.tables) {
        const std::string& rule = table.optimizer.name;
        if (table.kind == ps::TableKind::Sparse)
            return fmt::format("the sparse table '{}' learns by a rule of its own, which one device lacks", table.name);
        if (table.kind != ps::TableKind::Barrier && rule != "sgd" && !(rule == "adam" && plan.corrected))
            return rule == "adam" ? "Paddle's servers have another Adam than one device, unless the job is 'corrected'"
                                  : fmt::format("one device has no rule like the servers' '{}'", rule);
    }
    return "";
}

std::string whyOpsDiffer(const Program& program, int parts) {
    for (const Op& op : program.blocks.front().ops) {
        if (op.type == "dropout" && !op.attributes.flag("is_test").value_or(false))
            return "workers draw other dropout masks than one device";
        if (parts > 1 && op.type == "batch_norm")
            return "batch_norm sees only a part of the batch";
        if (parts > 1 && op.attributes.string("op_namescope").value_or("").find("gradient_clip") != std::string::npos)
            return "each part of the batch clips its own gradient";
    }
    return "";
}

/// Empty if the job should train as one device does.
std::string whyNotAsOneDevice(const Workspace& workspace) {
    const ps::Plan& plan = *workspace.ps->plan;
    const auto threads = plan.config.environment.find("CPU_NUM");
    if (workspace.scenario.value().section("ps")->find("predict") != nullptr)
        return "the job predicts from saved tables";
    if (plan.mode == ps::Mode::Geo)
        return "GEO trainers each learn weights of their own";
    if (plan.mode != ps::Mode::Sync || plan.config.gpu)
        return plan.mode == ps::Mode::Async && !plan.config.gpu
                   ? "async workers train on weights of different ages, which one device never does"
                   : "only in sync mode do the servers step as one device does";
    if (plan.trainers.size() > 1)
        return "several programs share the tables";
    if (!plan.config.scheduler.empty())
        return "the script, and not the program, sets the learning rate";
    if (!workspace.heter && threads != plan.config.environment.end() && threads->second > 1)
        return "the gradients of a trainer's threads are summed, and not averaged";
    if (std::ranges::count(psRunOf(workspace)->actions, ps::TableAction::Kind::Load, &ps::ActionResult::kind) > 0)
        return "an action loads other weights";
    if (workspace.run->totalWork.flops * stepsOfTwin(workspace) / workspace.job->steps > kMostTwinFlops)
        return "running it on one device as well would take too long";
    const std::string tables = whyTablesDiffer(plan);
    return tables.empty() ? whyOpsDiffer(*oneDevicePrograms(workspace).main, partsOfStep(workspace)) : tables;
}

/// By name, what each part of each step was fed, in that order.
using FedParts = std::map<std::string, std::vector<Tensor>>;

Result<FedParts> fedToStages(const Workspace& workspace) {
    const std::unique_ptr<heter::Feeder> feeder = SS_TRY(heter::Feeder::make(workspace.heter->setup));
    const int microBatches = workspace.ps->plan->config.microBatches;
    FedParts fed;
    for (int step = 0; step < stepsOfTwin(workspace); ++step)
        for (int part = 0; part < feeder->parts(); ++part) {
            NamedTensors batch = SS_TRY(feeder->batchFor({part / microBatches, step, part % microBatches}));
            for (auto& [name, tensor] : batch)
                fed[name].push_back(std::move(tensor));
        }
    return fed;
}

FedParts fedToTrainers(const Workspace& workspace) {
    const Recording& recording = *workspace.recording;
    FedParts fed;
    for (const Variable& variable : oneDevicePrograms(workspace).main->variables())
        for (int step = 0; !variable.persistable && step < stepsOfTwin(workspace); ++step)
            for (ProcessId trainer = 0; trainer < partsOfStep(workspace); ++trainer) {
                const std::vector<Phase>& steps = recording.processes[trainer].steps;
                const auto phase = std::ranges::find(steps, step, &Phase::step);
                const auto held =
                    phase == steps.end() ? std::nullopt : heldAt(recording, trainer, variable.name, phase->end);
                if (held && !held->writer)
                    fed[variable.name].push_back(held->tensor);
            }
    return fed;
}

/// One rank that is fed each step's parts as one batch. Nothing unless they are all plain and of one size.
std::optional<Job> joinedJob(const Workspace& workspace, const FedParts& fed) {
    const ps::ProgramPair& programs = oneDevicePrograms(workspace);
    const int parts = partsOfStep(workspace);
    Job alone = *workspace.job;
    alone.steps = stepsOfTwin(workspace);
    alone.pipeline.reset();
    alone.fetch.clear();
    alone.feeds.clear();
    if (alone.interventions)
        alone.interventions =
            std::make_shared<const Interventions>(Interventions{.supplied = alone.interventions->supplied});
    Program main = *programs.main;
    for (const auto& [name, tensors] : fed) {
        const VarId id = main.find(name);
        Shape shape = tensors.front().shape();
        if (id == kNoVar)
            continue;
        if (shape.empty() || std::ssize(tensors) != std::int64_t{parts} * alone.steps ||
            std::ranges::any_of(
                tensors, [&](const Tensor& one) { return !one.known() || one.shape() != shape || !one.lod().empty(); }))
            return std::nullopt;
        shape.front() *= parts;
        main.variable(id).shape = shape;
        shape.insert(shape.begin(), alone.steps);
        alone.feeds[name] = concat(tensors, 0).value().reshaped(shape);
    }
    alone.ranks = {{std::make_shared<const Program>(std::move(main)), programs.startup}};
    return alone;
}

} // namespace

Result<void> compareSyncWithOneDevice(Workspace& workspace, Progress& progress) {
    if (workspace.run->outcome != Outcome::Finished || !whyNotAsOneDevice(workspace).empty())
        return {};
    progress.begin("Running the same job on one device");
    const FedParts fed = workspace.heter ? SS_TRY(fedToStages(workspace)) : fedToTrainers(workspace);
    const std::optional<Job> alone = joinedJob(workspace, fed);
    if (!alone)
        return {};
    Result<Run> twin = simulate(*alone, progress);
    // Ops that have the size of a batch written into them cannot take the joined one.
    if (!twin || twin->outcome != Outcome::Finished)
        return !twin && twin.error().cancelled() ? Result<void>(cancelled()) : Result<void>();
    workspace.twin = std::make_shared<const Run>(std::move(*twin));

    // No worker has a fetch of the whole batch, so the weights alone decide.
    const int parts = partsOfStep(workspace);
    const Job judged{.ranks = workspace.job->ranks, .steps = alone->steps, .pipeline = Pipeline{.microBatches = parts}};
    const TwinComparison comparison =
        compareWithTwin(judged, *workspace.run, *workspace.twin, [&](std::span<const WrongResult> weights) {
            return traceServedWeight(*workspace.recording, *workspace.twin->recording, parts, weights.front());
        });
    workspace.matchesOneDevice = comparison.matches;
    workspace.divergence = comparison.divergence;
    std::ranges::copy(comparison.findings, std::back_inserter(workspace.findings));
    return {};
}

std::string whyNoSyncTwin(const Workspace& workspace) {
    const std::string reason = whyNotAsOneDevice(workspace);
    return !reason.empty()  ? reason
           : workspace.twin ? "not every weight is known"
                            : "the workers' batches cannot be joined into one that the program takes";
}

} // namespace shardscope
