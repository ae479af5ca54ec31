// Parameter-server runs of the corpus's baseline model: 26 slots of width 9, layers of 512, 256, 128 and 32, Adam.
// ps_baseline.py times real Paddle on the same job.

#include "io/cluster_file.h"
#include "tests/bench/bench.h"
#include "workspace/ps_plan.h"
#include "workspace/ps_run.h"

#include <QTemporaryDir>

#include <chrono>
#include <fstream>

namespace shardscope::bench {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kBatch = 512, kSlots = 26, kFeatures = 13;

fs::path baselineFolder() {
    return test::sharedPath("corpus/paddle/ps-run/baseline");
}

/// As the corpus's make_data.py: each slot has 100,000 ids, drawn log-uniformly.
void writeBaselineData(const fs::path& file) {
    fs::create_directories(file.parent_path());
    std::ofstream out(file);
    const RandomKey random(0);
    std::uint64_t draw = 0;
    for (std::int64_t sample = 0; sample < 200 * kBatch; ++sample) {
        std::string line = fmt::format("1 {} {}", random.uniform(draw++) < 0.25 ? 1 : 0, kFeatures);
        for (std::int64_t feature = 0; feature < kFeatures; ++feature)
            line += fmt::format(" {:.2f}", random.uniform(draw++));
        for (std::int64_t slot = 0; slot < kSlots; ++slot)
            line +=
                fmt::format(" 1 {}", slot * 100'003 + static_cast<std::int64_t>(std::pow(1e5, random.uniform(draw++))));
        out << line << '\n';
    }
}

/// Batches in which no id ever comes twice, spread over 10^11.
class DistinctIds final : public ps::SampleSource, public ps::SampleStream {
public:
    explicit DistinctIds(std::int64_t first = 0, std::int64_t stride = 1) : m_next(first), m_stride(stride) {}

    Result<std::unique_ptr<ps::SampleStream>> open(int trainer, int trainers) const override {
        return std::make_unique<DistinctIds>(trainer, trainers);
    }

    Result<std::optional<NamedTensors>> next() override {
        NamedTensors batch = {
            {"label", Tensor::filled(DType::Float32, {kBatch, 1}, m_next / m_stride / kBatch / kSlots % 2)},
            {"features", Tensor::filled(DType::Float32, {kBatch, kFeatures}, 0.5)}};
        for (std::int64_t slot = 1; slot <= kSlots; ++slot) {
            std::vector<std::int64_t> ids(kBatch);
            for (std::int64_t& id : ids)
                id = std::exchange(m_next, m_next + m_stride) * 982'451'653 % 100'000'000'000;
            batch[fmt::format("slot{}", slot)] = Tensor::of(DType::Int64, {kBatch, 1}, std::move(ids));
        }
        return batch;
    }

private:
    std::int64_t m_next;
    std::int64_t m_stride;
};

/// With a height, the table is declared as `embedding` declares one; else it has none, as with `sparse_embedding`.
Result<std::int64_t> rowsAfterDistinctIds(int trainers, int servers, int steps, std::int64_t height) {
    Progress progress;
    ps::Request request =
        SS_TRY(readPsInputs(SS_TRY(readScenario(baselineFolder() / "scenario.yaml")), false, progress)).request;
    request.config.trainers = trainers;
    request.config.servers = servers;
    Program main = *request.programs.front().main;
    main.variable(main.find("embedding")).shape = Shape{height, 9};
    for (Op& op : main.blocks.front().ops)
        if (height > 0 && op.attributes.flag("is_distributed"))
            op.attributes.set("is_distributed", false);
    request.programs.front().main = std::make_shared<const Program>(std::move(main));
    const auto plan = std::make_shared<const ps::Plan>(SS_TRY(ps::planJob(request)));
    Job job{.cluster = SS_TRY(loadCluster("cpu")), .steps = steps};
    job.ranks.assign(trainers, {plan->trainers.front().programs().main, plan->trainers.front().programs().startup});
    const ps::PsRun run = SS_TRY(ps::runJob(plan, job, {.data = std::make_shared<DistinctIds>()}, progress));
    if (run.outcome != Outcome::Finished || run.report->detailUntil != kNever || !run.assumed.empty())
        return fail("the job did not finish with all its messages and values kept");
    return run.tables.front().count();
}

void measureDistinctIds(benchmark::State& state, int trainers, int servers, int steps, std::int64_t height) {
    if (!needsShared(state))
        return;
    measure(state, [&] {
        const Result<std::int64_t> rows = rowsAfterDistinctIds(trainers, servers, steps, height);
        if (!rows)
            return state.SkipWithError(rows.error().message.c_str());
        state.counters["rows"] = static_cast<double>(*rows);
    });
}

/// From the files on. Afterwards it seeks an activation in every tenth step.
void psBaseline(benchmark::State& state) {
    if (!needsShared(state))
        return;
    const QTemporaryDir scratch;
    const fs::path folder = scratch.path().toStdString();
    for (const char* name : {"scenario.yaml", "main.pdmodel", "startup.pdmodel"})
        fs::copy_file(baselineFolder() / name, folder / name);
    writeBaselineData(folder / "data/part-0");
    Result<WorkspacePtr> opened;
    measure(state, [&] {
        Progress progress;
        opened = openWorkspace({folder}, {}, progress);
    });
    if (!opened)
        return state.SkipWithError(opened.error().text().c_str());
    const Recording& recording = *(*opened)->recording;
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t step = 10; step <= 200; step += 10)
        if (const auto version = recording.values->peek(0, "fc_0.tmp_0", recording.processes[0].steps[step].end);
            !version || !version->value.tensor().known())
            return state.SkipWithError("a step has lost its values");
    state.counters["seek_ms"] =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / 20;
    state.counters["rows"] = static_cast<double>(psRunOf(**opened)->tables.front().count());
}
BENCHMARK(psBaseline)->Iterations(1);

void psDeclaredRows(benchmark::State& state) {
    measureDistinctIds(state, 1, 4, 20, state.range(0));
}
BENCHMARK(psDeclaredRows)->ArgName("height")->Arg(0)->Arg(100'000'000'000)->Iterations(1);

void psTenMillionKeys(benchmark::State& state) {
    measureDistinctIds(state, 64, 16, 12, 0);
}
BENCHMARK(psTenMillionKeys)->Iterations(1);

} // namespace
} // namespace shardscope::bench
