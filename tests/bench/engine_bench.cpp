#include "sim/run.h"
#include "tests/bench/bench.h"
#include "tests/bench/large_job.h"

namespace shardscope::bench {
namespace {

void largeStep(benchmark::State& state) {
    const Job job = largeJob(static_cast<int>(state.range(0)) / 128);
    std::int64_t ops = 0;
    measure(state, [&] {
        Progress progress;
        const Result<Run> run = simulate(job, progress);
        if (!run || run->outcome != Outcome::Finished)
            return state.SkipWithError("the job did not finish");
        ops = run->simulatedOps;
    });
    state.counters["ops"] = static_cast<double>(ops);
}
BENCHMARK(largeStep)->ArgName("ranks")->Arg(1024)->Arg(16384)->Iterations(1);

} // namespace
} // namespace shardscope::bench
