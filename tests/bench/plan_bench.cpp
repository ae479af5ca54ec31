// The Paddle 2 passes alone, to show that they grow with the program and hardly with the ranks. plan_gpt.py compares
// the whole command with real Paddle.

#include "parallel/plan.h"
#include "tests/bench/bench.h"
#include "tests/support/desc_model.h"

#include <numeric>

namespace shardscope {
namespace {

constexpr int kStages = 4, kTensorRanks = 8;

/// Residual pairs of a column-split and a row-split layer, shared out over four stages of dp x 8 ranks.
PlanRequest stackedLayers(int layers, int dataRanks) {
    PlanRequest request{.pipeline = Pipeline{Schedule::OneFOneB, 8}};
    Annotations& annotations = request.annotations;
    for (int stage = 0; stage < kStages; ++stage) {
        std::vector<Rank> ranks(static_cast<std::size_t>(dataRanks) * kTensorRanks);
        std::iota(ranks.begin(), ranks.end(), stage * dataRanks * kTensorRanks);
        annotations.meshes.push_back(
            {std::to_string(stage), ProcessMesh::make({dataRanks, kTensorRanks}, ranks, {"dp", "mp"}).value()});
    }
    test::DescModel model;
    std::string x = model.feed("x", {8 * dataRanks, 128, 1024});
    annotations.shards.push_back({x, "0", {"dp", {}, {}}});
    for (int layer = 0; layer < layers; ++layer) {
        const std::string mesh = std::to_string(layer * kStages / layers), name = fmt::format("layer{}", layer);
        std::vector<int> ops(6);
        std::iota(ops.begin(), ops.end(), model.opCount());
        const std::string wide = model.unary("gelu", model.linear(x, name + ".up", 4096));
        x = model.op("elementwise_add", {{"X", x}, {"Y", model.linear(wide, name + ".down", 1024)}}, model.shapeOf(x));
        annotations.places.push_back({0, std::move(ops), mesh});
        annotations.shards.push_back({name + ".up.w", mesh, {{}, "mp"}});
        annotations.shards.push_back({name + ".down.w", mesh, {"mp", {}}});
        annotations.shards.push_back({x, mesh, {"dp", {}, {}}});
    }
    model.loss(x);
    model.train(1);
    request.main = std::make_shared<const Program>(std::move(model.main));
    request.startup = std::make_shared<const Program>(std::move(model.startup));
    return request;
}

void planPaddle2Layers(benchmark::State& state) {
    const PlanRequest request = stackedLayers(static_cast<int>(state.range(0)), static_cast<int>(state.range(1)));
    bench::measure(state, [&] {
        Progress progress;
        if (const Result<ParallelPlan> plan = planPaddle2(request, progress); !plan || !plan->findings.empty())
            state.SkipWithError(plan ? plan->findings.front().message.c_str() : plan.error().message.c_str());
    });
    state.counters["ops"] = static_cast<double>(request.main->opCount());
    state.counters["ranks"] = static_cast<double>(state.range(1) * kTensorRanks * kStages);
}

BENCHMARK(planPaddle2Layers)
    ->ArgNames({"layers", "dp"})
    ->Args({48, 4})
    ->Args({192, 4})
    ->Args({48, 512})
    ->Unit(benchmark::kMillisecond);

} // namespace
} // namespace shardscope
