#include "sharding/mesh_algebra.h"
#include "sharding/reshard.h"
#include "tests/bench/bench.h"

#include <numeric>

namespace shardscope {
namespace {

/// Plans a move of a 512 x 512 tensor on 256 ranks and executes it on real values. The target is 0.01 yardsticks.
void reshardAxisSwap(benchmark::State& state, const char* mesh, const char* from, const char* to) {
    const ProcessMesh ranks = parseMesh(mesh).value();
    const ReshardRequest request{.shape = {512, 512},
                                 .from = {ranks, parsePlacements(from).value()},
                                 .to = {ranks, parsePlacements(to).value()},
                                 .hostOf = [](Rank rank) { return rank / 8; }};
    std::vector<float> values(elementCount(request.shape));
    std::iota(values.begin(), values.end(), 0.0F);
    const Tensor whole = Tensor::of(DType::Float32, request.shape, std::move(values));
    std::map<Rank, Tensor> pieces;
    for (const Rank rank : ranks.ranks())
        pieces[rank] = distribute(whole, request.from, rank);

    std::map<Rank, Tensor> results;
    bench::measure(state, [&] { results = executeReshard(planReshard(request).value(), pieces).value(); });
    for (const Rank rank : ranks.ranks())
        if (!identical(results[rank], distribute(whole, request.to, rank)))
            return state.SkipWithError("a rank ends with the wrong values");
}

BENCHMARK_CAPTURE(reshardAxisSwap, line, "0-255", "S0", "S1")->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(reshardAxisSwap, square, "16x16", "S0,S1", "S1,S0")->Unit(benchmark::kMillisecond);

} // namespace
} // namespace shardscope
