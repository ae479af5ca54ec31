#include "workspace/model_report.h"

#include "base/text.h"
#include "base/units.h"
#include "io/model_scenario.h"

#include <algorithm>

namespace shardscope {

bool hasBuiltInModel(const Workspace& workspace) {
    return workspace.job && workspace.scenario && workspace.scenario->section("model") != nullptr;
}

std::optional<ModelReport> reportOfModel(const Workspace& workspace) {
    if (!hasBuiltInModel(workspace))
        return std::nullopt;
    const Result<ModelJob> job = readModelJob(*workspace.scenario);
    const Result<StepPrediction> step =
        job ? predictStep(job->model, job->layout, workspace.job->cluster) : Failure(job.error());
    if (!step)
        return std::nullopt;
    ModelReport report{*job, *step};
    if (!workspace.run || workspace.run->stepTime == kNever)
        return report;
    report.step.utilization *= static_cast<double>(step->stepTime) / static_cast<double>(workspace.run->stepTime);
    report.step.stepTime = workspace.run->stepTime;
    for (int stage = 0; stage < job->layout.pp; ++stage) {
        const Process& process = workspace.recording->processes[stage * job->layout.dp * job->layout.mp];
        MemoryByKind& memory = report.step.stages[stage];
        memory.activations += static_cast<Bytes>(std::ranges::max(process.counters.front().values)) - memory.total();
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
