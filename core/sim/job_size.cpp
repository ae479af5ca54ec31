#include "sim/job_size.h"

#include "base/units.h"

namespace shardscope {

Result<void> checkJobSize(const Job& job) {
    constexpr double kMostOpsOfJob = 1e10, kMostPassesOfJob = 1e9;
    if (job.steps > kMostStepsOfJob)
        return fail("{} are past the limit of {}", formatCount(job.steps, "step"), formatCount(kMostStepsOfJob));
    const double passes = 1.0 * job.steps * (job.pipeline ? job.pipeline->microBatches : 1);
    double ops = 0;
    for (const RankSpec& rank : job.ranks)
        ops += passes * static_cast<double>(rank.main->opCount());
    const double allPasses = passes * static_cast<double>(job.ranks.size());
    if (ops > kMostOpsOfJob || allPasses > kMostPassesOfJob)
        return fail("the job would run {:.3g} ops in {:.3g} micro-batches, past the limit of {:g} ops or {:g} "
                    "micro-batches; use fewer 'steps'",
                    ops, allPasses, kMostOpsOfJob, kMostPassesOfJob);
    return {};
}

} // namespace shardscope
