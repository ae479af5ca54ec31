#include "base/random.h"
#include "cluster/link_ledger.h"
#include "cluster/parameters.h"
#include "cluster/reshard_time.h"
#include "io/cluster_file.h"
#include "io/model_scenario.h"
#include "models/predict.h"
#include "tests/support/jobs.h"
#include "tests/support/test.h"

namespace shardscope {
namespace {

std::vector<Rank> everyNthRank(int count, int stride = 1) {
    std::vector<Rank> ranks(count);
    for (int i = 0; i < count; ++i)
        ranks[i] = i * stride;
    return ranks;
}

Nanos stepTimeOn(const std::string& cluster, const std::vector<std::string>& sketches) {
    Job job = test::sketchJob(sketches);
    job.cluster = test::must(loadCluster(cluster));
    job.fidelity = Fidelity::Shapes;
    return test::runJob(job).stepTime;
}

} // namespace

class CostModelTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void aProductsShapeCounts() {
        const CostModel costs{.units = 108, .tail = 0.5, .halfDepth = 32};
        QCOMPARE(shapeEfficiency(costs, {0x1p31, 0, DType::Float16, 1024, 1024, 1024}), 64.0 / 118 * 1024 / 1056);
        QCOMPARE(shapeEfficiency(costs, {.flops = 1e9}), 1.0);
        // The same operations and nearly no bytes, as a cube and as a product one row high.
        const auto product = [](std::string_view x, std::string_view y) {
            return stepTimeOn("{device: {memory_bandwidth: 1000TB/s}}",
                              {fmt::format("x = input({})\nw = parameter({})\nz = matmul(x, w)", x, y)});
        };
        QVERIFY(product("[1, 32768]", "[32768, 32768]") > 5 * product("[1024, 1024]", "[1024, 1024]"));
    }

    void theQuickestAlgorithmIsTaken() {
        const Cluster a100 = *clusterPreset("a100");
        const auto algorithm = [](const Cluster& cluster, const std::vector<Rank>& members, Bytes bytes) {
            return priceCall(cluster, CommKind::AllReduce, members, bytes).algorithm;
        };
        QCOMPARE(algorithm(a100, everyNthRank(64, 8), 1024), CallAlgorithm::Tree);
        QCOMPARE(algorithm(a100, everyNthRank(8), 1 << 30), CallAlgorithm::Ring);
        QCOMPARE(algorithm(test::must(loadCluster("{nics_per_host: 1}")), everyNthRank(16), 1 << 30),
                 CallAlgorithm::Hierarchy);
        QCOMPARE(algorithm(*clusterPreset("h100"), everyNthRank(8), 1 << 30), CallAlgorithm::InSwitch);
    }

    void anIdealRingTakesItsTextbookTime() {
        const Cluster ideal = test::must(loadCluster("{device: {launch: 0}, collectives: {overhead: 0, staging: 0}, "
                                                     "within_host: {bandwidth: 1GB/s, latency: 0, ring: 1}}"));
        QCOMPARE(ideal.collectiveTime(CommKind::AllReduce, everyNthRank(4), 4000), 6000);
        QCOMPARE(ideal.collectiveTime(CommKind::AllGather, everyNthRank(4), 1000), 3000);
        QCOMPARE(ideal.collectiveTime(CommKind::ReduceScatter, everyNthRank(4), 4000), 3000);
    }

    void moreBytesNeverTakeLessAndNoLinkIsOverfull() {
        for (int seed = 0; seed < 200; ++seed) {
            const RandomKey random(seed);
            const auto pick = [&](int index, int count) { return static_cast<int>(random.uniform(index) * count); };
            Cluster cluster = *clusterPreset(clusterPresetNames()[pick(0, 4)]);
            clusterParameter("nics_per_host").set(cluster, pick(1, 9));
            const std::vector<Rank> members = everyNthRank(2 + pick(2, 40), 1 + pick(3, 9));
            Nanos last = 0;
            for (Bytes bytes = 1; bytes < Bytes{1} << 34; bytes *= 7) {
                const CallPrice price = priceCall(cluster, static_cast<CommKind>(pick(4, 7)), members, bytes);
                QVERIFY(price.time >= std::max({last, price.withinBusy, price.nicBusy}));
                last = price.time;
            }
        }
    }

    void aCallGivesWayDownToItsFairShare() {
        const Cluster cluster = test::must(loadCluster("{nics_per_host: 1}"));
        constexpr Moment kLength = 2000;
        for (int seed = 0; seed < 50; ++seed) {
            LinkLedger ledger;
            std::vector<bool> taken(kLength);
            for (int call = 0; call < 30; ++call) {
                const RandomKey random = RandomKey(seed).with(call);
                const auto start = static_cast<Moment>(random.uniform(0) * 600);
                const auto busy = 1 + static_cast<Nanos>(random.uniform(1) * 40);
                Moment end = start;
                for (Nanos left = busy; left > 0; ++end) {
                    left -= taken[end] ? 0 : 1;
                    taken[end] = true;
                }
                ledger.addGroup(cluster, std::vector<Rank>{call % 8, 8 + call}, true);
                QCOMPARE(ledger.book(call, {.nicBusy = busy}, start), std::min(end - start - busy, busy * call));
            }
        }
    }

    void aShortSendDoesNotWaitForAllOfALongCall() {
        const Cluster cluster = test::must(loadCluster("a100"));
        LinkLedger ledger;
        ledger.addGroup(cluster, std::vector<Rank>{0, 8}, false);
        ledger.addGroup(cluster, std::vector<Rank>{0, 16}, true);
        QCOMPARE(ledger.book(0, {.nicBusy = 5000}, 0), 0);
        QCOMPARE(ledger.book(1, {.nicBusy = 100}, 10), 100);
    }

    void callsShareANic() {
        const std::vector<std::string> pairs = {"x = input([25000000])\ny = all_reduce(x, group=[0, 2])",
                                                "x = input([25000000])\ny = all_reduce(x, group=[1, 3])"};
        const std::vector<std::string> ranks = {pairs[0], pairs[1], pairs[0], pairs[1]};
        const std::string shared = "{devices_per_host: 2, nics_per_host: 1}";
        // 100 MB at 25 GB/s fill the NIC for 4 ms.
        QCOMPARE(stepTimeOn(shared, ranks) - stepTimeOn("{devices_per_host: 2}", ranks), 4'000'000);
        const Cluster cluster = test::must(loadCluster(shared));
        const std::vector<Rank> pair = {0, 2};
        QCOMPARE(crowdedTime(cluster, CommKind::AllReduce, pair, 100'000'000) -
                     cluster.collectiveTime(CommKind::AllReduce, pair, 100'000'000),
                 4'000'000);
    }

    void aReshardsSendsShareANic() {
        const ReshardPlan plan = test::must(planReshard({.planner = "paddle3",
                                                         .shape = {50'000'000},
                                                         .dtype = DType::Float32,
                                                         .from = {ProcessMesh::line({0, 1}), {Placement::shard(0)}},
                                                         .to = {ProcessMesh::line({2, 3}), {Placement::shard(0)}}}));
        const auto microsOn = [&](const std::string& cluster) {
            return *reshardTime(plan, scheduleOf(plan), test::must(loadCluster(cluster))).total();
        };
        QCOMPARE(std::round(microsOn("{devices_per_host: 2, nics_per_host: 1}") - microsOn("{devices_per_host: 2}")),
                 4000);
    }

    void aSlowHostShowsOnlyWhereOpsAreShort() {
        const std::string host = "{host: {dispatch: 100us, step_overhead: 3ms}}";
        const auto growth = [&](const std::string& sketch) {
            return stepTimeOn(host, {sketch + "\nz = relu(relu(y))"}) - stepTimeOn(host, {sketch + "\nz = relu(y)"});
        };
        QCOMPARE(growth("x = input([4])\ny = relu(x)"), 100'000);
        QVERIFY(growth("x = input([1000000000])\ny = mean(x)") < 10'000);
        QVERIFY(stepTimeOn(host, {"x = input([4])\ny = relu(x)"}) > 3'000'000);
    }

    void theQuickPredictionHasTheSameSlowHost() {
        QCOMPARE(issuedTime(std::vector<Nanos>{1, 2, 52}, 10), 70);
        for (const std::string_view layout : {"dp: 2", "mp: 2, pp: 2"}) {
            const WorkspacePtr workspace = test::openText(fmt::format(
                "model: {{layers: 4, hidden: 1024, heads: 16, sequence: 1024, dtype: float16, global_batch: 4}}\n"
                "parallel: {{{}}}\nfidelity: shapes\n"
                "cluster: {{host: {{dispatch: 40us, skew: 50us, pass_overhead: 2ms, step_overhead: 3ms}}}}",
                layout));
            const ModelJob job = test::must(readModelJob(*workspace->scenario));
            const Nanos quick = test::must(predictStep(job.model, job.layout, workspace->job->cluster)).stepTime;
            const double ratio = static_cast<double>(quick) / static_cast<double>(workspace->run->stepTime);
            QVERIFY2(std::abs(ratio - 1) < 0.02, fmt::format("{}: {}", layout, ratio).c_str());
        }
    }

    void aWrittenClusterReadsBack() {
        const test::Scratch scratch;
        for (int seed = 0; seed < 20; ++seed) {
            Cluster cluster = test::must(
                loadCluster(fmt::format("{{preset: {}, hosts: [3, 2], links: [{{between: [0, 4], bandwidth: 5GB/s}}]}}",
                                        clusterPresetNames()[seed % 4])));
            cluster.name = "a: \"b\" #, ü\n";
            int index = 0;
            for (const ClusterParameter& parameter : clusterParameters())
                if (const double factor = RandomKey(seed).uniform(index++); factor > 0.5)
                    parameter.set(cluster, parameter.get(cluster) * factor);
            const std::string text = writeCluster(cluster);
            QCOMPARE(writeCluster(test::must(loadCluster(scratch.write("c.yaml", text)))), text);
            QCOMPARE(writeCluster(test::must(loadCluster(writeInlineCluster(cluster)))), text);
        }
        QCOMPARE(writeInlineCluster(*clusterPreset("h100")), "h100");
    }

    void aScenarioHoldsItsCluster() {
        const WorkspacePtr workspace =
            test::openText("sketch: y = input([4])\ncluster:\n  preset: v100\n  nics_per_host: 2");
        QCOMPARE(costsOf(workspace->job->cluster).nicsPerHost, 2);
        VERIFY_CONTAINS(workspace->prediction->summary(), "custom v100 from its peak rates: not calibrated");
        const Scenario again = test::must(parseScenario(writeScenario(*workspace->scenario, "."), "s.yaml"));
        QCOMPARE(again.cluster, workspace->scenario->cluster);
        VERIFY_CONTAINS(test::errorOf(parseScenario("sketch: y = input([4])\ncluster: {nic_per_host: 2}", "s.yaml")),
                        "s.yaml:2:11");
    }
};

SHARDSCOPE_TEST(CostModelTest)

} // namespace shardscope

#include "cost_model_test.moc"
