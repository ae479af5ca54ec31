#include "app/model_summary.h"

#include "base/units.h"

namespace shardscope {
namespace {

Json memoryByKindJson(const MemoryByKind& memory) {
    Json json = {{"total", memory.total()}};
    for (const MemoryKind& kind : memoryKinds())
        json[std::string(kind.name)] = memory.*kind.bytes;
    return json;
}

} // namespace

Json layoutJson(const ModelJob& job, const StepPrediction& step) {
    return {{"dp", job.layout.dp},
            {"mp", job.layout.mp},
            {"pp", job.layout.pp},
            {"virtual_stages", job.layout.virtualStages},
            {"sequence_parallel", job.layout.sequenceParallel},
            {"zero", job.layout.zero},
            {"micro_batch", job.model.microBatch},
            {"recompute", job.model.recompute},
            {"step_time_us", static_cast<double>(step.stepTime) / 1e3},
            {"utilization", step.utilization},
            {"memory_bytes", memoryByKindJson(step.memory)}};
}

void addModelRows(const Workspace& workspace, TextTable& table) {
    if (const std::optional<ModelReport> report = reportOfModel(workspace)) {
        table.rows.push_back({"by kind", describeMemory(report->step.memory)});
        table.rows.push_back(
            {"model", fmt::format("{}, at {} of peak flops", describeModel(report->job.model, report->step.parameters),
                                  formatPercent(report->step.utilization))});
        table.rows.push_back({"layout", describeLayout(report->job)});
        table.rows.push_back(
            {"route", report->route == Route::Passes ? "split by the passes" : "written directly, without the passes"});
    }
}

void addModelJson(const Workspace& workspace, Json& json) {
    if (const std::optional<ModelReport> report = reportOfModel(workspace)) {
        Json& model = json["model"] = layoutJson(report->job, report->step);
        model["route"] = report->route == Route::Passes ? "passes" : "direct";
        model["parameters"] = report->step.parameters;
        for (const MemoryByKind& stage : report->step.stages)
            model["stage_memory_bytes"].push_back(memoryByKindJson(stage));
    }
}

} // namespace shardscope
