#include "ui/passes/ps_passes.h"

#include "ps/report.h"

namespace shardscope {

std::shared_ptr<const ParallelPlan> passesOfPsJob(const Workspace& workspace) {
    const ps::Plan* plan = workspace.ps ? workspace.ps->plan.get() : nullptr;
    if (plan == nullptr || plan->trainers.empty() || plan->trainers.front().stages.empty())
        return nullptr;
    const auto passes = std::make_shared<ParallelPlan>();
    for (const ps::Stage& stage : plan->trainers.front().stages)
        passes->stages.push_back({stage.name, stage.summary, {stage.programs.main}});
    passes->source = passes->stages.front().programs.front();
    if (plan->inference && plan->inferenceSource) {
        passes->stages.push_back(
            {"forward only", "The program that was given for inference.", {plan->inferenceSource}});
        passes->stages.push_back({"DistributedInfer",
                                  "Its lookups become pulls, so it predicts from the servers' rows.",
                                  {plan->inference}});
    }
    return passes;
}

} // namespace shardscope
