#include "tests/bench/bench.h"
#include "tests/bench/large_job.h"
#include "workspace/values_cost.h"
#include "workspace/workspace.h"

#include <ctime>

namespace shardscope::bench {
namespace {

/// All that `run` does: building the programs, the step and the analyses. Gives the ops, or 0 if it did not finish.
double runLargeScenario(std::int64_t ranks, std::string_view route = "auto") {
    Progress progress;
    const Result<WorkspacePtr> workspace =
        openScenario(largeScenario(static_cast<int>(ranks) / 128, route), {}, progress);
    const bool finished = workspace && (*workspace)->run->outcome == Outcome::Finished;
    return finished ? static_cast<double>((*workspace)->run->simulatedOps) : 0;
}

void largeStep(benchmark::State& state, std::string_view route) {
    double ops = 0;
    measure(state, [&] { ops = runLargeScenario(state.range(0), route); });
    if (ops == 0)
        state.SkipWithError("the job did not finish");
    state.counters["ops"] = ops;
}
BENCHMARK_CAPTURE(largeStep, auto, "auto") -> Name("largeStep") -> ArgName("ranks") -> Arg(1024) -> Arg(16384)
    -> Iterations(1);
BENCHMARK_CAPTURE(largeStep, passes, "passes")->Name("largeStepByPasses")->ArgName("ranks")->Arg(16384)->Iterations(1);

/// CPU time at 16,384 ranks over that at 1,024, beside the same ratio of their ops.
void largeStepGrowth(benchmark::State& state) {
    measure(state, [&] {
        const std::clock_t start = std::clock();
        const double fewer = runLargeScenario(1024);
        const std::clock_t middle = std::clock();
        state.counters["work_ratio"] = runLargeScenario(16384) / fewer;
        state.counters["cost_ratio"] = static_cast<double>(std::clock() - middle) / static_cast<double>(middle - start);
    });
}
BENCHMARK(largeStepGrowth)->Iterations(1);

void refuseValuesOfLargeJob(benchmark::State& state) {
    measure(state, [&] {
        Progress progress;
        const Result<WorkspacePtr> workspace =
            openScenario(largeScenario(128), {.fidelity = Fidelity::Values}, progress);
        if (workspace || workspace.error().code != kTooBigForValues)
            state.SkipWithError("the job was not refused");
    });
}
BENCHMARK(refuseValuesOfLargeJob)->Iterations(1);

} // namespace
} // namespace shardscope::bench
