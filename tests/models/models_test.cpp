#include "base/random.h"
#include "io/model_scenario.h"
#include "models/predict.h"
#include "recording/summary.h"
#include "tests/models/model_jobs.h"

#include <cmath>

namespace shardscope {

using namespace test;

class ModelsTest : public QObject {
    Q_OBJECT

    static void verifyBothRoutes(std::string text) {
        verifyMatches(text);
        verifyMatches(text.insert(text.find("parallel: {") + 11, "route: direct, "));
    }

private slots:
    void eachTechniqueEqualsOneDevice() {
        for (const char* parallel : {"mp: 2, sequence_parallel: true", "pp: 2, virtual_stages: 2", "pp: 3",
                                     "dp: 2, bucket_size: 1", "dp: 2, zero: 1", "dp: 2, zero: 2", "dp: 2, zero: 3"})
            verifyBothRoutes(tinyModel("micro_batch: 2", parallel) + std::string(kPlainSteps));
    }

    void drawnLayoutsEqualOneDevice() {
        for (int trial = 0; trial < 8; ++trial) {
            int draws = 0;
            const auto pick = [&](int count) { return static_cast<int>(RandomKey(trial).bits(draws++) % count); };
            const int pp = 1 + pick(2);
            const std::string model = fmt::format("type: {}, recompute: {}, flash_attention: {}, micro_batch: {}",
                                                  trial % 2 == 0 ? "gpt" : "llama, kv_heads: 2", pick(2) == 0,
                                                  pick(2) == 0, pp == 1 && trial < 4 ? 4 : 2);
            const std::string parallel =
                fmt::format("dp: 2, mp: 2, pp: {}, virtual_stages: {}, sequence_parallel: {}, zero: {}, overlap: {}",
                            pp, 1 + pick(pp), pick(2) == 0, trial % 4, pick(3) > 0);
            verifyBothRoutes(tinyModel(model, parallel) + std::string(trial % 3 == 0 ? "" : kPlainSteps));
        }
    }

    void mixedPrecisionKeepsMasterWeights() {
        for (const std::string dtype : {"float16", "bfloat16"}) {
            const std::string text = tinyModel("micro_batch: 2, dtype: " + dtype, "dp: 2, zero: 1");
            verifyBothRoutes(text);
            const ProgramPtr program = must(openModel(text))->job->ranks[0].main;
            const Variable& master = program->variable(program->find("layer.0.mlp.up.weight.master"));
            QVERIFY(master.dtype == DType::Float32 && master.shape == Shape({8, 64}));
        }
    }

    void dropoutDrawsTheMasksOfOneDevice() {
        verifyBothRoutes(
            tinyModel("micro_batch: 4, dropout: 0.2, recompute: true", "dp: 2, mp: 2, sequence_parallel: true"));
    }

    void recommenderEqualsOneDevice() {
        for (const int tables : {4, 3})
            for (const std::string parallel : {"dp: 2", "dp: 2, mp: 2, pp: 2, zero: 1"})
                verifyBothRoutes(tinyRecommender(tables, parallel) + std::string(kPlainSteps));
    }

    void lossFalls() {
        const WorkspacePtr workspace = must(openModel(
            "model: {layers: 1, hidden: 16, heads: 2, sequence: 8, vocabulary: 8, micro_batch: 4}\nsteps: 12\n"
            "train: {optimizer: adam, learning_rate: 0.02}"));
        const std::vector<Tensor>& losses = workspace->run->fetched.at("loss");
        QVERIFY(std::abs(losses.front().at(0) - std::log(8.0)) < 0.1);
        QVERIFY(losses.back().at(0) < 0.7);
    }

    void predictionAgreesWithTheRun() {
        const std::string gpt = "layers: 4, hidden: 4096, heads: 32, sequence: 2048, dtype: float16, global_batch: 8";
        const std::vector<std::pair<std::string, std::string>> jobs = {
            {gpt, "dp: 2, mp: 4, pp: 2"},
            {gpt + ", recompute: true", "mp: 8, pp: 3"},
            {gpt, "dp: 2, mp: 2, pp: 2, virtual_stages: 2, sequence_parallel: true, zero: 1"},
            {gpt + ", type: llama, flash_attention: true", "dp: 4, mp: 4, zero: 2"},
            {gpt + ", recompute: true", "dp: 4, mp: 4, zero: 3"},
            {gpt, "dp: 8, mp: 2, zero: 1, overlap: false"},
            {"type: dlrm, layers: 3, hidden: 1024, tables: 32, vocabulary: 1000000, embedding: 64, global_batch: 65536",
             "dp: 16"}};
        for (std::size_t trial = 0; trial < 2 * jobs.size(); ++trial) {
            const auto& [model, parallel] = jobs[trial / 2];
            const std::string text = fmt::format("model: {{{}}}\nparallel: {{{}, route: {}}}\nfidelity: shapes", model,
                                                 parallel, trial % 2 == 0 ? "direct" : "passes");
            const WorkspacePtr workspace = must(openModel(text));
            const ModelJob job = must(readModelJob(*workspace->scenario));
            const StepPrediction predicted = must(predictStep(job.model, job.layout, workspace->job->cluster));
            const double time = static_cast<double>(predicted.stepTime) / static_cast<double>(workspace->run->stepTime);
            const double memory =
                static_cast<double>(predicted.memory.total()) / static_cast<double>(workspace->run->peakMemory);
            QVERIFY2(std::abs(time - 1) < 0.03 && std::abs(memory - 1) < 0.01,
                     fmt::format("{}: time {}, memory {}", text, time, memory).c_str());
        }
    }

    /// Rajbhandari et al., 2020, figure 1: 2 + 2 + 12 bytes for each parameter, of which each stage splits one more.
    void zeroSplitsStateAsPublished() {
        const ModelSpec model{
            .layers = 36, .hidden = 4096, .heads = 32, .sequence = 1024, .dtype = DType::Float16, .globalBatch = 128};
        for (int zero = 0; zero <= 3; ++zero) {
            const StepPrediction predicted = must(predictStep(model, {.dp = 64, .zero = zero}, *clusterPreset("a100")));
            const auto near = [&](Bytes bytes, double each, bool split) {
                const double wanted = each * static_cast<double>(predicted.parameters) / (split ? 64 : 1);
                return std::abs(static_cast<double>(bytes) / wanted - 1) < 0.02;
            };
            QVERIFY(near(predicted.memory.optimizer, 12, zero >= 1));
            QVERIFY(near(predicted.memory.gradients, 2, zero >= 2));
            QVERIFY(near(predicted.memory.weights, 2, zero >= 3));
        }
    }

    /// Korthikanti et al., 2022, table 2: sbh (34 + 5as/h) bytes for a layer, and how mp and the sequence split it.
    void activationsAreAsPublished() {
        const auto perLayer = [](ParallelLayout layout, bool recompute) {
            ModelSpec model{.layers = 40,
                            .hidden = 12288,
                            .heads = 96,
                            .sequence = 2048,
                            .dtype = DType::Float16,
                            .recompute = recompute,
                            .dropout = 0.1};
            const Bytes fewer = must(predictStep(model, layout, *clusterPreset("a100"))).memory.activations;
            ++model.layers;
            const Bytes more = must(predictStep(model, layout, *clusterPreset("a100"))).memory.activations;
            return std::round(4.0 * static_cast<double>(more - fewer) / (2048 * 12288)) / 4;
        };
        QCOMPARE(perLayer({}, false), 34.0 + 80);
        QCOMPARE(perLayer({.mp = 8}, false), 10 + (24.0 + 80) / 8);
        QCOMPARE(perLayer({.mp = 8, .sequenceParallel = true}, false), (34.0 + 80) / 8);
        QCOMPARE(perLayer({.mp = 8}, true), 2.0);
    }

    void llamaHasItsPublishedSize() {
        const ModelSpec model{.type = ModelType::Llama, .layers = 32, .hidden = 4096, .heads = 32, .vocabulary = 32000};
        QCOMPARE(must(predictStep(model, {}, *clusterPreset("a100"))).parameters, 6'738'415'616);
    }

    void overlapAndInterleavingSaveTime() {
        const ModelSpec model{
            .layers = 16, .hidden = 4096, .heads = 32, .sequence = 2048, .dtype = DType::Float16, .globalBatch = 64};
        const auto time = [&](ParallelLayout layout) {
            return must(predictStep(model, layout, *clusterPreset("a100"))).stepTime;
        };
        QVERIFY(time({.dp = 16}) < time({.dp = 16, .overlap = false}));
        QVERIFY(time({.dp = 8, .pp = 8, .virtualStages = 2}) < time({.dp = 8, .pp = 8}));
    }

    void oneSlowRankIsTheOnlyOddOne() {
        for (const double factor : {1.1, 1.5}) {
            const WorkspacePtr workspace = must(openModel(fmt::format(
                "model: {{layers: 2, hidden: 8192, heads: 64, sequence: 2048, vocabulary: 1024, global_batch: 256}}\n"
                "parallel: {{dp: 64, mp: 2, pp: 2}}\njitter: 0.03\nfaults: [{{slow: rank 77, factor: {}}}]",
                factor)));
            const auto summary = RecordingSummary::build(workspace->recording);
            QCOMPARE(std::ranges::count_if(summary->oddness(), &Oddness::odd), 1);
            QVERIFY(summary->oddness()[77].kind == Oddness::Kind::ComputesMore);
        }
    }

    /// The calls of mp and dp want the same links, and the order in which the simulator reaches ranks must not show.
    void alikeRanksThatShareLinksAreNotOdd() {
        const WorkspacePtr workspace = must(openModel("model: {type: llama, layers: 4, hidden: 5120, heads: 40, "
                                                      "sequence: 4096, dtype: bfloat16, flash_attention: true, "
                                                      "global_batch: 8, recompute: true}\nparallel: {dp: 4, mp: 2, "
                                                      "zero: 3, sequence_parallel: true, route: direct}"));
        const auto summary = RecordingSummary::build(workspace->recording);
        QCOMPARE(std::ranges::count_if(summary->oddness(), &Oddness::odd), 0);
        for (Rank rank = 1; rank < 8; ++rank)
            QCOMPARE(summary->totals()[rank].wait, summary->totals()[0].wait);
    }

    void badLayoutsNameTheirRule() {
        VERIFY_CONTAINS(errorOf(openModel(tinyModel("", "mp: 3"))),
                        "job.yaml:2:1: heads (4) must be a multiple of mp (3)");
        VERIFY_CONTAINS(errorOf(openModel(tinyModel("", "dp: 3"))), "global_batch (8) must be a multiple of dp");
        VERIFY_CONTAINS(errorOf(openModel(tinyModel("", "pp: 5"))), "4 layers cannot fill");
        VERIFY_CONTAINS(errorOf(openModel(tinyModel("hiden: 3", ""))), "did you mean 'hidden'");
        VERIFY_CONTAINS(errorOf(openModel(tinyModel("", "") + "accumulate: 2")),
                        "'accumulate' cannot stand beside 'model'");
        VERIFY_CONTAINS(errorOf(openModel("sketch: x = input([1])\nparallel: {dp: 2}")),
                        "'parallel' goes with 'model'");
    }

    void aLayoutIsWrittenAsItReadsBack() {
        const Scenario scenario = must(parseScenario(tinyModel("type: llama", ""), "job.yaml"));
        ModelJob job = must(readModelJob(scenario));
        job.model.microBatch = 2;
        job.model.recompute = true;
        job.layout = {2, 2, 2, 2, true, 3, false, 1000};
        const ModelJob back =
            must(readModelJob(must(parseScenario(writeScenario(withLayout(scenario, job), "."), "job.yaml"))));
        QVERIFY(back.model == job.model && back.layout == job.layout);
    }
};

SHARDSCOPE_TEST(ModelsTest)

} // namespace shardscope

#include "models_test.moc"
