#include "base/random.h"
#include "io/cluster_file.h"
#include "io/files.h"
#include "io/timing/timings.h"
#include "models/predict.h"
#include "tests/support/test.h"
#include "tests/support/timings.h"
#include "workspace/calibration.h"

#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>

namespace shardscope {
namespace {

using namespace test;

CalibrationReport fitOf(const std::vector<std::filesystem::path>& paths, const CalibrationOptions& options = {}) {
    Progress progress;
    return must(calibrate(paths, options, progress));
}

std::string refusalOf(const std::filesystem::path& path, const CalibrationOptions& options = {}) {
    Progress progress;
    return errorOf(calibrate({path}, options, progress));
}

} // namespace

class CalibrationTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void anUnknownClusterIsFoundAgain() {
        const Scratch scratch;
        for (int seed = 0; seed < 4; ++seed) {
            const RandomKey random(seed);
            Cluster real = *clusterPreset("h100");
            real.betweenHosts = {50e9 * std::pow(0.3, seed), static_cast<Nanos>(3000 + 30000 * random.uniform(0))};
            real.withinHost.bandwidth *= 0.1 + 0.9 * random.uniform(1);
            const CalibrationReport report =
                fitOf({scratch.write("a.log", ncclLogOf(real, 1, 8) + ncclLogOf(real, 4, 1))});
            QCOMPARE(report.start.name, "h100");
            QVERIFY2(report.kinds.at(0).accuracy.meanError < 0.02, fmt::format("seed {}", seed).c_str());
            // A placement that was never measured.
            const std::vector<Rank> members = {0, 1, 8, 9};
            const auto time = [&](const Cluster& cluster) {
                return static_cast<double>(cluster.collectiveTime(CommKind::AllGather, members, 1 << 26));
            };
            QVERIFY(std::abs(time(report.cluster) / time(real) - 1) < 0.1);
            QCOMPARE(report.cluster.device.launch, real.device.launch);
            QCOMPARE(costsOf(report.cluster).dispatch, 0);
        }
    }

    void heldOutPointsNeverReachTheFit() {
        const Scratch scratch;
        const auto fitWith = [&](int factor) {
            std::string table = "ranks,size,time (us)\n";
            for (int row = 0; row < 12; ++row)
                table += fmt::format("4,{},{}\n", (row + 1) << 20, (40 + 9 * row) * (row % 3 == 1 ? factor : 1));
            return fitOf({scratch.write("t.csv", table + "4,1048576,40\n4,1048576,40\n")});
        };
        const CalibrationReport plain = fitWith(1), spoilt = fitWith(10);
        QCOMPARE(fingerprintOf(spoilt.cluster), fingerprintOf(plain.cluster));
        QCOMPARE(plain.kinds.at(0).accuracy.judged, 4);
        QCOMPARE(plain.points.back().role, CalibratedPoint::Role::Repeat);
        QVERIFY(plain.kinds[0].accuracy.meanError < 0.03);
        QVERIFY(std::abs(spoilt.kinds[0].accuracy.meanError - 0.9) < 0.01);
        QCOMPARE(spoilt.findings.at(0).code, "poor_fit");
    }

    void stepTimesShowASlowHost() {
        const Cluster real = must(loadCluster("{device: {efficiency: 0.6}, host: {dispatch: 50us}}"));
        std::string table = "Layers;Hidden size;Heads;Sequence;Global batch;Micro batch;step_time_ms\n";
        for (const int batch : {1, 2, 3, 4, 6, 8, 12, 16, 24}) {
            const ModelSpec model{.layers = 2,
                                  .hidden = 1024,
                                  .heads = 16,
                                  .sequence = 512,
                                  .dtype = DType::Float16,
                                  .globalBatch = batch,
                                  .microBatch = batch,
                                  .recompute = true,
                                  .dropout = 0.1};
            const Nanos time = must(predictStep(model, {}, real)).stepTime;
            table += fmt::format("2;1024;16;512;{0};{0};{1},{2:06}\n", batch, time / 1'000'000, time % 1'000'000);
        }
        const Scratch scratch;
        const CalibrationReport report = fitOf({scratch.write("steps.csv", table + "2;1024;16;512;4;3;9\n")});
        QCOMPARE(report.kinds.at(0).accuracy.kind, TimingKind::StepOnOneHost);
        QVERIFY(report.kinds[0].accuracy.meanError < 0.04 && report.kinds[0].meanErrorBefore > 0.2);
        VERIFY_CONTAINS(report.findings.at(0).evidence.at(0), "line 11: ");
    }

    void oldLogsAreToldByTheirFigures() {
        const std::string head = "# nThread 1 nGpus 2 minBytes 8\n#   Rank  0 Pid 1 on a device  0 [0x07] Tesla V100\n"
                                 "#   Rank  1 Pid 1 on b device  0 [0x07] Tesla V100\n"
                                 "#  size count type redop time algbw busbw error time algbw busbw error\n";
        const Timings timings = must(parseNcclLog(
            head +
                "8000 2000 float sum 20.0 0.40 0.40 0e+00 21.0 0.38 0.38 0e+00\nb:1:2 [0] NCCL INFO "
                "x\n16000 4000 fl\n" +
                head + "[1,0]<stdout>: \x1b[32m 8000 1000 float sum 10.0 0.80 0.40 0e+00 11.0 0.7 0.35 0e+00\n" + head +
                "8000 1000 float 10.0 0.80 0.40 0e+00 11.0 0.7 0.35 0e+00\n",
            "all_gather.txt"));
        QCOMPARE(timings.device, "Tesla V100");
        QCOMPARE(timings.calls.size(), 3);
        QVERIFY(timings.calls[0].kind == CommKind::AllReduce && timings.calls[0].nanos == 20000);
        QVERIFY(timings.calls[0].hosts == std::vector({1, 1}));
        QVERIFY(timings.calls[1].kind == CommKind::ReduceScatter && timings.calls[1].bytes == 8000);
        QVERIFY(timings.calls[2].kind == CommKind::AllGather && timings.calls[2].bytes == 4000);
        QCOMPARE(timings.skipped.at(0).where.line, 7);
    }

    void aTablesRanksFollowFromItsBusBandwidth() {
        const Timings timings =
            must(parseTimingTable("All-reduce, March\nsize(B),time(ns),busbw(GB/s)\n\"1,000,000\",10000,175\n", "t"));
        QCOMPARE(timings.calls.at(0).ranks, 8);
    }

    void anOpTableGivesEachOpsWork() {
        const Timings timings = must(parseOpTable(R"([
            {"name": "m", "op": "matmul", "paddle_gpu_time": "0.5", "config": "x (Variable) - dtype: float16, shape: [8, 4]\ny (Variable) - dtype: float16, shape: [6, 4]\ntranspose_y (bool): True\n"},
            {"name": "r", "op": "relu", "paddle_gpu_time": "--", "config": ""}])",
                                                  "ops.json"));
        const Work& work = timings.ops.at(0).works.at(0);
        QVERIFY(work.flops == 384 && work.rows == 8 && work.depth == 4 && work.columns == 6);
        QCOMPARE(timings.ops[0].nanos, 5e5);
        QCOMPARE(timings.skipped.at(0).message, "r: it has no forward time");
    }

    void aTracedOpTakesTheTimeOfItsKernels() {
        const Scratch scratch;
        scratch.write("job/main.sketch", "x = input([1024, 1024])\ny = relu(x)\n");
        scratch.write("job/run.json", R"({"traceEvents": [
            {"ph": "X", "cat": "Operator", "name": "relu", "pid": 1, "tid": 1, "ts": 100, "dur": 20},
            {"ph": "X", "cat": "CudaRuntime", "name": "cudaLaunchKernel", "pid": 1, "tid": 1, "ts": 105, "dur": 5, "args": {"correlation id": 7}},
            {"ph": "X", "cat": "Kernel", "name": "relu_kernel", "pid": 0, "tid": 7, "ts": 130, "dur": 9, "args": {"stream": 7, "correlation id": 7}}]})");
        const CalibrationReport report = fitOf({scratch.path("job")});
        QCOMPARE(report.points.size(), 1);
        QCOMPARE(report.points[0].measured, 9000.0);
        VERIFY_CONTAINS(predictionOf(report.cluster).summary(), "no point left to judge by");
    }

    void unusableFilesSayWhy() {
        const Scratch scratch;
        VERIFY_CONTAINS(refusalOf(scratch.write("a.txt", "hello\n")), "a.txt: this is not an nccl-tests log");
        VERIFY_CONTAINS(refusalOf(scratch.path("absent")), "absent");
        VERIFY_CONTAINS(refusalOf(scratch.write("b.csv", "ranks,size,time\n2,8,1\n")), "the time with its unit");
        VERIFY_CONTAINS(refusalOf(scratch.write("c.csv", "size,time (us)\n8,1\n")),
                        "no column for the number of ranks");
        VERIFY_CONTAINS(refusalOf(scratch.write("d.csv", "ranks,size,time (us)\n2,8,nan\n")),
                        "d.csv:2: no timing can be used");
        VERIFY_CONTAINS(refusalOf(scratch.write("e.csv", "ranks,size,time (us)\n2,8,1\n"), {.leaveOutRanks = 4}),
                        "no point was measured on 4 ranks");
    }

    void ranksCorrelateWithTies() {
        QCOMPARE(rankCorrelation(std::vector{1.0, 5.0, 90.0}, std::vector{3.0, 2.0, 1.0}).value(), -1.0);
        QCOMPARE(rankCorrelation(std::vector{1.0, 2.0, 3.0}, std::vector{1.0, 1.0, 2.0}).value(), std::sqrt(3.0) / 2);
        QVERIFY(!rankCorrelation(std::vector{1.0, 2.0, 3.0}, std::vector{1.0, 1.0, 1.0}));
    }

    void aRunNamesTheFitAndItsErrorUntilTheClusterIsEdited() {
        const Scratch scratch;
        const auto log =
            scratch.write("nccl.log", ncclLogOf(must(loadCluster("{between_hosts: {bandwidth: 9GB/s}}")), 2, 2));
        const auto jsonOf = [](const std::vector<std::string>& line) {
            return QJsonDocument::fromJson(runShardscope(line).out.c_str()).object();
        };
        const std::string file = scratch.path("lab.yaml"), plot = scratch.path("fit.svg");
        const QJsonObject fit = jsonOf({"calibrate", log, "--out", file, "--plot", plot, "--json"});
        const double error = fit["errors"]["collectives"]["mean_error"].toDouble(-1);
        QVERIFY(error >= 0 && error < 0.05);
        VERIFY_CONTAINS(must(readFile(plot)), "Predicted over measured");

        const std::string job = scratch.write("job.yaml", "sketch: x = input([4])\ncluster: lab.yaml\n");
        const QJsonValue prediction = jsonOf({"run", job, "--json"}).value("prediction");
        QCOMPARE(prediction["sources"][0].toString(), "nccl.log");
        QVERIFY(std::abs(prediction["mean_error"].toDouble(-1) - error) < 1e-4);
        VERIFY_CONTAINS(runShardscope({"run", job}).out, "predicted for lab, fitted to nccl.log: mean error");

        std::string text = must(readFile(file));
        scratch.write("lab.yaml", text.replace(text.find("launch: 5 us"), 12, "launch: 9 us"));
        QVERIFY(jsonOf({"run", job, "--json"}).value("prediction")["mean_error"].isNull());
        VERIFY_CONTAINS(runShardscope({"run", job}).out, "edited since");
        QCOMPARE(runShardscope({"calibrate", log, "--out", log}).exitCode, 2);
    }

    void publicCollectivesAreWithinTheirTarget() {
        SKIP_WITHOUT_SHARED();
        const auto folder = sharedPath("corpus/public/timing/nccl-tests");
        const CalibrationReport report =
            fitOf({folder / "nccl_N1_G8_cnode3-002.log", folder / "nccl_N10_G1.log", folder / "nccl_N10_G8.log"},
                  {.fitEvery = 2});
        QCOMPARE(report.kinds.at(0).accuracy.judged, 75);
        QVERIFY(report.kinds[0].accuracy.meanError < 0.1);
        QCOMPARE(fitOf({folder / "nccl_N2_G1_cnode2-002_cnode2-008.log"}).points.size(), 10);
    }
};

SHARDSCOPE_TEST(CalibrationTest)

} // namespace shardscope

#include "calibration_test.moc"
