#include "base/random.h"
#include "io/faults.h"
#include "tests/bench/bench.h"
#include "tests/bench/large_job.h"
#include "workspace/forks.h"

#include <ctime>

namespace shardscope::bench {
namespace {

/// A run that writes 960 MiB of values, and then 2,000 looks at random moments.
void valuesUnderBudget(benchmark::State& state) {
    std::string yaml =
        "steps: 24\nfidelity: values\nsketch: |\n  x = parameter([1024, 256])\n  h = scale(x, scale=2)\n";
    for (int op = 1; op < 40; ++op)
        yaml += "  h = scale(h, scale=0.9)\n";
    measure(state, [&] {
        Progress progress;
        const Result<WorkspacePtr> workspace =
            parseScenario(yaml, "budget.yaml").and_then([&](const Scenario& scenario) {
                return openScenario(scenario, {.valueBudget = state.range(0) << 20}, progress);
            });
        if (!workspace)
            return state.SkipWithError(workspace.error().text().c_str());
        const Recording& recording = *(*workspace)->recording;
        constexpr int kLooks = 2000;
        const std::clock_t start = std::clock();
        for (int look = 0; look < kLooks; ++look) {
            const RandomKey key = RandomKey(1).with(look);
            benchmark::DoNotOptimize(recording.values->peek(0, fmt::format("h@{}", 1 + key.bits(0) % 39),
                                                            static_cast<Moment>(key.bits(1) % recording.end)));
        }
        state.counters["look_ms"] = 1e3 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / kLooks;
    });
}
BENCHMARK(valuesUnderBudget)->ArgName("MiB")->Arg(64)->Arg(0)->Iterations(1);

/// CPU time of a fork with a slow rank and a slow link, over that of its parent.
void forkOfLargeJob(benchmark::State& state) {
    measure(state, [&] {
        Progress progress;
        const std::clock_t start = std::clock();
        const Result<WorkspacePtr> parent = openScenario(largeScenario(8), {}, progress);
        const std::clock_t middle = std::clock();
        const Interventions faults{
            {parseFault("slow: 700, factor: 2", "").value(), parseFault("slow_link: [8, 9], factor: 4", "").value()}};
        if (!parent || !forkWorkspace(*parent, faults, progress))
            state.SkipWithError("the job did not run");
        state.counters["cost_ratio"] = static_cast<double>(std::clock() - middle) / static_cast<double>(middle - start);
    });
}
BENCHMARK(forkOfLargeJob)->Iterations(1);

} // namespace
} // namespace shardscope::bench
