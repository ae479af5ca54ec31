#include "io/model_scenario.h"
#include "tests/support/test.h"

#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>

namespace shardscope {
namespace {

using namespace test;

constexpr std::string_view kSevenBillion =
    "model: {layers: 32, hidden: 4096, heads: 32, sequence: 2048, dtype: float16, global_batch: 2}\n";

QJsonObject jsonOfCommand(const CommandResult& result) {
    return QJsonDocument::fromJson(QByteArray::fromStdString(result.out)).object();
}

} // namespace

class SearchTest : public QObject {
    Q_OBJECT

private slots:
    void triesEveryWayToUseTheDevices() {
        const ModelJob base{{.layers = 4, .hidden = 8, .heads = 2, .globalBatch = 4}, {}};
        const SearchSpace space{
            .devices = 4, .microBatch = {1}, .zero = {0}, .recompute = {0}, .sequenceParallel = {0}};
        QStringList tried;
        for (const auto& [model, layout] : layoutsOf(base, space, 8))
            tried << QString::fromStdString(
                fmt::format("{}{}{}{}", layout.dp, layout.mp, layout.pp, layout.virtualStages));
        QCOMPARE(tried.join(' '), "4111 2121 2122 1141 2211 1221 1222");
    }

    void ranksWhatFitsAndAgreesWithSinglePredictions() {
        const ModelJob base = must(readModelJob(must(parseScenario(kSevenBillion, "s.yaml"))));
        const Cluster cluster = *clusterPreset("v100");
        Progress progress;
        const SearchResult result = must(searchLayouts(
            base, {.devices = 4, .mp = {1, 2}, .microBatch = {1}, .sequenceParallel = {1}}, cluster, progress));
        QVERIFY(result.fitting > 1 && result.fitting < result.candidates.size());
        for (std::size_t i = 0; i < result.candidates.size(); ++i) {
            const Candidate& one = result.candidates[i];
            QCOMPARE(one.prediction.memory.total() <= cluster.device.memory, i < result.fitting);
            QVERIFY(i == 0 || !one.fits || one.prediction.stepTime >= result.candidates[i - 1].prediction.stepTime);
            const auto beats = [&](const Candidate& other) {
                return other.prediction.memory.total() <= one.prediction.memory.total();
            };
            QCOMPARE(one.onFrontier, one.fits && std::ranges::none_of(std::span(result.candidates).first(i), beats));
            const StepPrediction alone = must(predictStep(one.job.model, one.job.layout, cluster));
            QVERIFY(alone.stepTime == one.prediction.stepTime && alone.memory.total() == one.prediction.memory.total());
        }
    }

    void theBestLayoutRunsAsPredicted() {
        const Scratch scratch;
        const std::string model =
            "model: {layers: 2, hidden: 2048, heads: 16, sequence: 2048, dtype: float16, global_batch: 2}\n";
        const std::string file = scratch.write("job.yaml", model + "search: {devices: 2}").string();
        const std::string best = scratch.path("best.yaml").string(), plot = scratch.path("plot.svg").string();
        const CommandResult found =
            runShardscope({"search", file, "--recompute", "false", "--out", best, "--plot", plot, "--json"});
        QCOMPARE(found.exitCode, 0);
        const QJsonObject first = jsonOfCommand(found)["layouts"].toArray().first().toObject();
        QVERIFY(std::filesystem::file_size(plot) > 1000);
        // Without `parallel`, a run takes the best layout by itself.
        for (const std::string& scenario : {best, file}) {
            const QJsonObject run = jsonOfCommand(runShardscope({"run", scenario, "--json"}));
            QVERIFY(std::abs(run["step_time_us"].toDouble() / first["step_time_us"].toDouble() - 1) < 0.03);
            QCOMPARE(run["model"].toObject()["mp"], first["mp"]);
            QCOMPARE(run["model"].toObject()["memory_bytes"].toObject()["total"], run["peak_memory_bytes"]);
        }
    }

    void saysWhenNothingFitsOrNothingIsAsked() {
        const Scratch scratch;
        const std::string file = scratch.write("job.yaml", kSevenBillion).string();
        const CommandResult full = runShardscope({"search", file, "--devices", "1"});
        QCOMPARE(full.exitCode, 1);
        VERIFY_CONTAINS(full.out, "No layout fits: the smallest needs");
        VERIFY_CONTAINS(runShardscope({"search", file}).err, "give --devices");
        VERIFY_CONTAINS(runShardscope({"search", file, "--devices", "37"}).err, "no layout uses exactly 37 devices");
        VERIFY_CONTAINS(runShardscope({"search", file, "--devices", "2", "--zero", "1,7"}).err, "'--zero' must be");
    }
};

SHARDSCOPE_TEST(SearchTest)

} // namespace shardscope

#include "search_test.moc"
