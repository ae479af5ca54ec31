#include "models/search.h"
#include "tests/bench/bench.h"

namespace shardscope::bench {
namespace {

/// Every layout of GPT-3 on 1,024 A100s, which is several times the 1,000 of the target.
void searchLayoutsOf175B(benchmark::State& state) {
    const ModelSpec model{
        .layers = 96, .hidden = 12288, .heads = 96, .sequence = 2048, .dtype = DType::Float16, .globalBatch = 1536};
    measure(state, [&] {
        Progress progress;
        const Result<SearchResult> result =
            searchLayouts({model, {}}, {.devices = 1024}, *clusterPreset("a100"), progress);
        if (!result || result->candidates.size() < 1000)
            return state.SkipWithError("fewer than 1,000 layouts were tried");
        state.counters["layouts"] = static_cast<double>(result->candidates.size());
    });
}
BENCHMARK(searchLayoutsOf175B)->Iterations(1)->UseRealTime()->MeasureProcessCPUTime();

} // namespace
} // namespace shardscope::bench
