#include "io/cluster_file.h"
#include "io/files.h"
#include "tests/support/test.h"

#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>

namespace shardscope {
namespace {

using namespace test;

/// Two machines, each with two GPUs and then a NIC. Paddle's own files also write numbers as strings.
constexpr std::string_view kPaddles = R"({"machines": [
 {"devices": [{"global_id": 0, "type": "GPU", "model": "Tesla V100", "memory": "16", "sp_gflops": 15700},
              {"global_id": 1, "type": "GPU"}, {"global_id": 2, "type": "NIC"}],
  "links": [{"source_global_id": 0, "target_global_id": 1, "bandwidth": 200},
            {"source_global_id": 2, "target_global_id": 5, "bandwidth": "12.5"}]},
 {"devices": [{"global_id": 3, "type": "GPU"}, {"global_id": 4, "type": "GPU"}, {"global_id": 5, "type": "NIC"}]}],
 "alpha_latency": {"intra": {"ring": "PHB"}, "switch": 6}})";

} // namespace

class ClusterFileTest : public QObject {
    Q_OBJECT

private slots:
    void ourYamlChangesAPreset() {
        const Scratch scratch;
        const Cluster cluster = must(
            loadCluster(scratch.write("lab.yaml", "\xEF\xBB\xBFpreset: V100\r\n"
                                                  "device: {memory: 16GiB, float16: 100 TFLOPS, efficiency: 50%}\r\n"
                                                  "hosts: [2, 4]\r\n"
                                                  "between_hosts: {bandwidth: 100Gb/s, latency: 8 µs}\r\n"
                                                  "links: [{between: [0, 1], bandwidth: 5 GB/s}]\r\n")));
        QCOMPARE(cluster.name, "lab");
        QCOMPARE(cluster.device.memory, Bytes{16} << 30);
        QCOMPARE(cluster.device.flops16, 100e12);
        QCOMPARE(cluster.device.flops32, clusterPreset("v100")->device.flops32);
        QCOMPARE(cluster.device.efficiency, 0.5);
        QCOMPARE(cluster.hostOf(5), 1);
        QCOMPARE(cluster.link(1, 2).bandwidth, 12.5e9);
        QCOMPARE(cluster.link(1, 2).latency, 8000);
        QCOMPARE(cluster.link(1, 0).bandwidth, 5e9);
    }

    void slipsNameTheirPlace() {
        const Scratch scratch;
        const auto error = [&](std::string_view text) { return errorOf(loadCluster(scratch.write("c.yaml", text))); };
        VERIFY_CONTAINS(error("preset: a100\ndevice: {memory: 80}"),
                        "c.yaml:2:18: 'memory' must be a size above 0 with its unit");
        VERIFY_CONTAINS(error("within_host: {bandwith: 3GB/s}"), "did you mean 'bandwidth'?");
        VERIFY_CONTAINS(error("within_host: {bandwidth: 300GB}"), "such as 300GB/s");
        VERIFY_CONTAINS(error("device: {launch: 5}"), "a time with its unit");
        VERIFY_CONTAINS(error("hosts: [8, 0]"), "c.yaml:1:12");
        VERIFY_CONTAINS(error(""), "c.yaml");
        VERIFY_CONTAINS(error(R"({"machines": [{"devices": [{"type": "GPU"}]}]})"),
                        "machines[0].devices[0].global_id is missing");
        VERIFY_CONTAINS(error(R"({"machines": []})"), "no ranks");
        VERIFY_CONTAINS(error(kPaddles.substr(0, 200)), "c.yaml:3");
        VERIFY_CONTAINS(errorOf(loadCluster("a1000")), "the presets are a100");
    }

    void paddlesJsonServesBothModels() {
        const Scratch scratch;
        const std::string file = scratch.write("cluster", kPaddles);
        const Cluster ours = must(loadCluster(file));
        QCOMPARE(ours.hosts, (std::vector{0, 0, 1, 1}));
        QCOMPARE(ours.device.memory, Bytes{16} << 30);
        QCOMPARE(ours.link(2, 3).bandwidth, 200e9);
        QCOMPARE(ours.link(0, 3).bandwidth, 12.5e9);

        const PaddleCluster paddles = must(loadPaddleCluster(file, {}));
        const auto time = [&](CommKind kind, std::vector<Rank> group) {
            return paddleOpTime(paddles, kind, group, 24'000);
        };
        // Rank 2 is on the second machine, but Paddle takes it for device 2, the first machine's NIC.
        QCOMPARE(must(time(CommKind::Send, {0, 2})).value(), 8.4 + 5.7 + 1);
        QCOMPARE(must(time(CommKind::Send, {0, 3})).value(), 8.4 + 9.6 + 6 + 1);
        QVERIFY(!must(time(CommKind::AllToAll, {0, 1})));
        VERIFY_CONTAINS(errorOf(time(CommKind::Send, {0, 4})), "4 accelerators, and none of them is rank 4");
    }

    void opTimesAreThoseRecordedFromPaddle() {
        SKIP_WITHOUT_SHARED();
        const std::filesystem::path folder = sharedPath("corpus/paddle/reshard");
        const QList<QByteArray> lines =
            QByteArray::fromStdString(must(readFile(folder / "op-costs.jsonl"))).trimmed().split('\n');
        QVERIFY(lines.size() > 100);
        for (const QByteArray& line : lines) {
            const QJsonObject row = QJsonDocument::fromJson(line).object();
            std::vector<Rank> group;
            for (const auto& rank : row["group"].toArray())
                group.push_back(rank.toInt());
            const PaddleCluster cluster = must(loadPaddleCluster(folder / row["cluster"].toString().toStdString(), {}));
            const CommKind kind = parseCommKind(row["op"].toString().toStdString()).value();
            QCOMPARE(must(paddleOpTime(cluster, kind, group, row["bytes"].toInteger())).value(),
                     row["time_us"].toDouble());
        }
    }
};

SHARDSCOPE_TEST(ClusterFileTest)

} // namespace shardscope

#include "cluster_file_test.moc"
