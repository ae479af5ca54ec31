#include "tests/support/traces.h"

namespace shardscope {

using namespace test;

class TraceAnalysisTest : public QObject {
    Q_OBJECT

    static MadeUpJob slowRankTwo() {
        return {.extra = [](int rank, int) { return rank == 2 ? 400 : 0; }};
    }

private slots:
    void namesASteadyStraggler() {
        const WorkspacePtr open = slowRankTwo().open({});
        const TraceReport& report = *open->trace;
        QCOMPARE(open->findings.front().message, "Rank 2 keeps the others waiting for 400 µs a step, while in 'gemm'.");
        QCOMPARE(report.ranks[0].steps[1].waiting, 400'000);
        QCOMPARE(report.ranks[0].steps[1].exposedTransfer(), 100'000);
        QCOMPARE(report.ranks[2].whole.waiting, 0);
        // The mean gemm takes 1100 µs.
        QCOMPARE(report.stragglers.whatIf->recorded, 1'500'000);
        QCOMPARE(report.stragglers.whatIf->worst(Suspect::Kind::Rank)->stepIfTypical, 1'200'000);
        Nanos path = 0;
        for (const PathLeg& leg : report.criticalPath) {
            QCOMPARE(open->recording->lanes[leg.span.lane].process, 2);
            path += leg.to - leg.from;
        }
        QCOMPARE(path, open->recording->end);
    }

    void tellsTurnsHostsAndHealthApart() {
        QCOMPARE(MadeUpJob().open({})->findings.front().code, "no_straggler");
        const MadeUpJob turns{.extra = [](int rank, int step) { return rank == step % 4 ? 500 : 0; }};
        QCOMPARE(turns.open({})->findings.front().code, "stragglers_in_turns");
        const MadeUpJob host{.ranksPerHost = 2, .extra = [](int rank, int) { return rank >= 2 ? 500 : 0; }};
        QCOMPARE(host.open({})->trace->stragglers.subject, "host 1");
        MadeUpJob once = slowRankTwo();
        once.steps = 1;
        VERIFY_CONTAINS(once.open({})->findings.front().message, "one step is too little evidence");
    }

    void fitsClocksAndLetsTheUserChoose() {
        MadeUpJob job = slowRankTwo();
        job.skew = {{1, 5'000'000}, {3, -700}};
        const WorkspacePtr fitted = job.open({});
        QCOMPARE(fitted->trace->facts.clocks[1].offset, -5'000'000'000);
        QCOMPARE(fitted->trace->facts.clocks[3].offset, 700'000);
        QCOMPARE(fitted->trace->facts.clocks[3].residual, 0);
        QCOMPARE(fitted->trace->stragglers.processes, std::vector{2});

        const WorkspacePtr chosen = job.open({}, {.clockOffsets = {{3, 1'300'000}}});
        QCOMPARE(chosen->trace->facts.clocks[3].residual, 600'000);
        QCOMPARE(chosen->recording->calls.size(), 4);
        QCOMPARE(chosen->recording->calls.front().lastArrival, 3);
    }

    void findsGroupsThatTheTraceDoesNotName() {
        const MadeUpJob job{
            .steps = 6, .groupSize = 2, .extra = [](int rank, int step) { return rank == 3 ? 130 + 7 * step : 0; }};
        const WorkspacePtr open = job.open({});
        QCOMPARE(open->recording->groups, (std::vector<std::vector<ProcessId>>{{0, 1}, {2, 3}}));
        QCOMPARE(open->recording->calls.size(), 12);
        QCOMPARE(open->trace->facts.clocks[2].offset, 0);
    }

    void infersTheWaitInPaddlesBackwardPass() {
        const WorkspacePtr open = openTrace(sourcePath("samples/which-rank-is-slow"));
        QCOMPARE(open->trace->stragglers.subject, "rank 2");
        QCOMPARE(open->trace->stragglers.meanwhile, "augment");
        QVERIFY(open->trace->ranks[0].whole.waiting > 1'500'000'000);
    }

    void servesSimulationsToo() {
        const Scratch folder;
        const WorkspacePtr open = openTrace(folder.write("scenario.yaml", R"(steps: 3
fidelity: shapes
ranks:
  0-2:
    sketch: |
      x = input([64, 64])
      y = all_reduce(x, group=[0, 1, 2, 3])
  3:
    sketch: |
      x = input([64, 64])
      big = input([4096, 4096])
      slow = matmul(big, big)
      y = all_reduce(x, group=[0, 1, 2, 3])
)"));
        Progress progress;
        const TraceReport report = must(analyseRecording(*open->recording, {}, progress));
        QCOMPARE(report.stragglers.subject, "rank 3");
        QCOMPARE(report.stragglers.meanwhile, "matmul");
    }
};

SHARDSCOPE_TEST(TraceAnalysisTest)

} // namespace shardscope

#include "trace_analysis_test.moc"
