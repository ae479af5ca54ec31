#include "workspace/model_report.h"

#include "base/text.h"
#include "base/units.h"
#include "io/model_scenario.h"
#include "models/through_passes.h"

#include <algorithm>

namespace shardscope {

namespace {

/// A bucket is only another name for its members.
MemoryByKind stateOf(const RankSpec& rank) {
    MemoryByKind memory;
    for (const Variable& variable : rank.main->variables()) {
        if (!variable.persistable || variable.name.find("bucket.") != std::string::npos)
            continue;
        const bool isGradient = variable.name.find("@GRAD") != std::string::npos;
        (variable.parameter ? memory.weights
         : isGradient       ? memory.gradients
                            : memory.optimizer) += elementCount(*variable.shape) * sizeOf(variable.dtype);
    }
    return memory;
}

} // namespace

bool hasBuiltInModel(const Workspace& workspace) {
    return workspace.job && workspace.scenario && workspace.scenario->section("model") != nullptr;
}

bool canAnnotateModel(const Workspace& workspace) {
    if (!hasBuiltInModel(workspace))
        return false;
    const Result<ModelJob> job = readModelJob(*workspace.scenario);
    return job && chooseRoute(*job, {.planner = "cheapest"}, workspace.job->cluster);
}

Route routeOfModel(const Workspace& workspace) {
    const Scenario& scenario = workspace.scenario.value();
    return readModelJob(scenario)
        .and_then([&](const ModelJob& job) {
            return chooseRoute(job, {scenario.annotations, scenario.planner}, workspace.job->cluster);
        })
        .value_or(Route::Direct);
}

std::optional<ModelReport> reportOfModel(const Workspace& workspace) {
    if (!hasBuiltInModel(workspace))
        return std::nullopt;
    const Result<ModelJob> job = readModelJob(*workspace.scenario);
    const Result<StepPrediction> step =
        job ? predictStep(job->model, job->layout, workspace.job->cluster) : Failure(job.error());
    if (!step)
        return std::nullopt;
    ModelReport report{*job, *step, routeOfModel(workspace)};
    if (!workspace.run || workspace.run->stepTime == kNever)
        return report;
    report.step.utilization *= static_cast<double>(step->stepTime) / static_cast<double>(workspace.run->stepTime);
    report.step.stepTime = workspace.run->stepTime;
    report.step.stages.clear();
    for (Rank rank = 0; rank < std::ssize(workspace.job->ranks); ++rank) {
        const RankSpec& spec = workspace.job->ranks[rank];
        if (spec.stage != std::ssize(report.step.stages))
            continue;
        MemoryByKind& memory = report.step.stages.emplace_back(stateOf(spec));
        const auto peak = std::ranges::max(workspace.recording->processes[rank].counters.front().values);
        memory.activations = static_cast<Bytes>(peak) - memory.total();
    }
    report.step.memory = std::ranges::max(report.step.stages, {}, &MemoryByKind::total);
    return report;
}

std::string describeModel(const ModelSpec& model, std::int64_t parameters) {
    const auto count = static_cast<double>(parameters);
    const std::string size = count >= 999.5e9   ? fmt::format("{:.3g}T", count / 1e12)
                             : count >= 999.5e6 ? fmt::format("{:.3g}B", count / 1e9)
                             : count >= 1e6     ? fmt::format("{:.3g}M", count / 1e6)
                                                : formatCount(parameters);
    constexpr std::array<std::string_view, 3> kFamilies = {"GPT", "Llama", "DLRM"};
    return fmt::format("{}, {} parameters", kFamilies[static_cast<std::size_t>(model.type)], size);
}

std::string describeLayout(const ModelJob& job) {
    const std::string extras = describeExtras(job);
    return fmt::format("{}, micro-batch {}{}{}", describe(job.layout), job.model.microBatch, extras.empty() ? "" : ", ",
                       extras);
}

std::span<const MemoryKind> memoryKinds() {
    static constexpr MemoryKind kinds[] = {{"weights", &MemoryByKind::weights},
                                           {"gradients", &MemoryByKind::gradients},
                                           {"optimizer", &MemoryByKind::optimizer},
                                           {"activations", &MemoryByKind::activations}};
    return kinds;
}

std::string describeMemory(const MemoryByKind& memory) {
    std::vector<std::string> parts;
    for (const MemoryKind& kind : memoryKinds())
        parts.push_back(fmt::format("{} {}", kind.name, formatBytes(memory.*kind.bytes)));
    return join(parts, ", ");
}

} // namespace shardscope
