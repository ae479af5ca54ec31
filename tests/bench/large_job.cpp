#include "tests/bench/large_job.h"

#include "base/random.h"
#include "io/program_reader.h"

#include <algorithm>
#include <numeric>

namespace shardscope::bench {
namespace {

constexpr int kTensorParallel = 8;
constexpr int kStages = 16;
constexpr int kLayersPerStage = 8;
enum Ring { TensorRing = 1, DataRing, PipelineRing };

/// Half a layer, forwards or backwards: two matmuls among small ops, and the all_reduce that joins the ranks' terms.
std::string halfLayer(int layer) {
    return fmt::format("a = scale(h, scale=0.5)\nb = matmul(a, up{0})\nb = gelu(b)\nb = scale(b, scale=2.0)\n"
                       "b = tanh(b)\nb = relu(b)\nb = scale(b, scale=0.5)\nc = matmul(b, down{0})\n"
                       "c = all_reduce(c, ring_id={1})\nc = scale(c, scale=0.5)\nc = relu(c)\nh = add(h, c)\n",
                       layer, static_cast<int>(TensorRing));
}

ProgramPtr stageProgram(int stage) {
    const auto recv = [](int from) {
        return fmt::format("h = recv([2048, 12288], dtype=\"float16\", ring_id={}, peer={})\n", +PipelineRing, from);
    };
    const auto send = [](int to) { return fmt::format("send(h, ring_id={}, peer={})\n", +PipelineRing, to); };
    std::string parameters, layers, update;
    for (int layer = 0; layer < 2 * kLayersPerStage; ++layer) {
        parameters += fmt::format("up{0} = parameter([12288, 4608], dtype=\"float16\")\n"
                                  "down{0} = parameter([4608, 12288], dtype=\"float16\")\n",
                                  layer);
        layers += halfLayer(layer);
        update +=
            fmt::format("g = all_reduce(up{0}, ring_id={1})\ng = all_reduce(down{0}, ring_id={1})\n", layer, +DataRing);
    }
    const bool first = stage == 0;
    const bool last = stage == kStages - 1;
    const std::string source = "x = input([2048, 12288], dtype=\"float16\")\nh = relu(x)\n";
    const std::string forward =
        parameters + (first ? source : recv(stage - 1)) + layers + (last ? "" : send(stage + 1));
    const std::string backward = (last ? "" : recv(stage + 1)) + layers + (first ? "" : send(stage - 1));

    Program program = parseSketch(forward + backward + update).value();
    const auto lines = [](const std::string& text) { return std::ranges::count(text, '\n'); };
    for (Op& op : program.blocks[0].ops)
        op.role = op.line <= lines(forward)                     ? OpRole::Forward
                  : op.line <= lines(forward) + lines(backward) ? OpRole::Backward
                                                                : OpRole::Optimize;
    return std::make_shared<const Program>(std::move(program));
}

} // namespace

Job largeJob(int dataParallel) {
    Job job{.cluster = clusterPreset("a100").value(),
            .fidelity = Fidelity::Shapes,
            .pipeline = Pipeline{Schedule::OneFOneB, 16}};
    std::vector<Rank> ranks(static_cast<std::size_t>(kStages) * dataParallel * kTensorParallel);
    std::iota(ranks.begin(), ranks.end(), 0);
    const ProcessMesh mesh = ProcessMesh::make({kStages, dataParallel, kTensorParallel}, ranks).value();
    std::vector<ProgramPtr> programs;
    for (int stage = 0; stage < kStages; ++stage)
        programs.push_back(stageProgram(stage));

    std::map<std::vector<Rank>, Members> groups;
    for (const Rank rank : ranks) {
        const int stage = static_cast<int>(mesh.coordinatesOf(rank).front());
        RankSpec spec{.main = programs[stage], .stage = stage, .speed = 0.97 + 0.06 * RandomKey(1).uniform(rank)};
        for (const auto& [ring, axis] : {std::pair(PipelineRing, 0), {DataRing, 1}, {TensorRing, 2}}) {
            const auto [entry, added] = groups.try_emplace(mesh.groupAlong(rank, axis));
            if (added)
                entry->second = std::make_shared<const std::vector<Rank>>(entry->first);
            spec.groups[ring] = entry->second;
        }
        job.ranks.push_back(std::move(spec));
    }
    return job;
}

} // namespace shardscope::bench
