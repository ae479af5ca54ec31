#include "tests/bench/large_job.h"

#include "workspace/workspace.h"

namespace shardscope::bench {

Scenario largeScenario(int dataParallel, std::string_view route) {
    const std::string text =
        fmt::format("model: {{type: gpt, layers: 128, hidden: 12288, heads: 96, sequence: 2048, vocabulary: 51200,\n"
                    "        dtype: float16, global_batch: {}, micro_batch: 1, recompute: true}}\n"
                    "parallel: {{dp: {}, mp: 8, pp: 16, route: {}}}\njitter: 0.03\ncluster: a100\n",
                    16 * dataParallel, dataParallel, route);
    return parseScenario(text, "large.yaml").value();
}

Job largeJob(int dataParallel) {
    Progress progress;
    Job job = *openScenario(largeScenario(dataParallel), {.planOnly = true}, progress).value()->job;
    job.fidelity = Fidelity::Shapes;
    return job;
}

} // namespace shardscope::bench
