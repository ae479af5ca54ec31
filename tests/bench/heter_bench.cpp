// The heter split alone, to show that it grows with the program. heter_split.py sets it beside Paddle's passes.

#include "heter/suggest.h"
#include "tests/bench/bench.h"
#include "tests/support/heter_jobs.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <ctime>

namespace shardscope {
namespace {

/// A layer has 8 ops with its gradients and its two updates.
heter::Setup fourStagesOf(int ops) {
    const int layers = ops / 8, quarter = 3 * (layers / 4);
    return heter::withDesign(test::trainingSetup(test::chainOfLayers(std::vector<std::int64_t>(layers + 1, 16), 8)),
                             {{0, quarter, 2 * quarter, 3 * quarter}, {"cpu", "gpu", "xpu", "cpu"}, {1, 1, 1, 1}});
}

/// The CPU seconds that the tables and the split take, as the mean of `times`.
double secondsToSplit(const heter::Setup& setup, int times, benchmark::State& state) {
    std::clock_t taken = 0;
    for (int time = 0; time < times; ++time) {
        // Each split maps its own memory, as in a new process. Else only the large one would pay for that.
        malloc_trim(0);
        const std::clock_t start = std::clock();
        if (const Result<heter::Planned> planned = heter::planStages(setup.request, setup.settings);
            !planned || !planned->split)
            state.SkipWithError("the program was not split");
        taken += std::clock() - start;
    }
    return static_cast<double>(taken) / CLOCKS_PER_SEC / times;
}

void heterSplit(benchmark::State& state) {
    const heter::Setup small = fourStagesOf(1000), large = fourStagesOf(10'000);
    double ofSmall = HUGE_VAL, ofLarge = HUGE_VAL;
    // The best of each, in turns, since a busy machine only ever adds time.
    bench::measure(state, [&] {
        ofSmall = std::min(ofSmall, secondsToSplit(small, 10, state));
        ofLarge = std::min(ofLarge, secondsToSplit(large, 1, state));
    });
    state.counters["ms_1000_ops"] = 1e3 * ofSmall;
    state.counters["ms_10000_ops"] = 1e3 * ofLarge;
    state.counters["ratio"] = ofLarge / ofSmall;
}

BENCHMARK(heterSplit)->Iterations(7)->Unit(benchmark::kMillisecond);

} // namespace
} // namespace shardscope
