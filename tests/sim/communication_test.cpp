#include "ops/communication.h"
#include "tests/support/jobs.h"

namespace shardscope {

using namespace test;
using Numbers = std::vector<double>;

class CommunicationTest : public QObject {
    Q_OBJECT

    /// Rank 0 has x = [1, 2] and rank 1 has x = [3, 4].
    static Run runOnTwo(const std::string& first, const std::string& second) {
        Job job = sketchJob({"x = input([2])\n" + first, "x = input([2])\n" + second});
        job.feeds["x"] = Tensor::of(DType::Float32, {4}, Numbers{1, 2, 3, 4});
        job.layouts["x"] = Layout::fromMapping(ProcessMesh::line({0, 1}), {0});
        return runJob(job);
    }

    static std::pair<Numbers, Numbers> resultsOf(const std::string& line) {
        const Run run = runOnTwo(line, line);
        return {lastValue(run, 0, "y").toDoubles(), lastValue(run, 1, "y").toDoubles()};
    }

    static std::vector<Span> spans(const Recording& recording, LaneId lane) {
        std::vector<Span> all;
        forEachSpan(recording, lane, 0, 0, kNever, [&](const Span& span) {
            all.push_back(span);
            return true;
        });
        return all;
    }

private slots:
    void eachCollectiveGivesItsValues() {
        using Both = std::pair<Numbers, Numbers>;
        QCOMPARE(resultsOf("y = all_reduce(x)"), (Both{{4, 6}, {4, 6}}));
        QCOMPARE(resultsOf("y = all_reduce(x, op=\"max\")"), (Both{{3, 4}, {3, 4}}));
        QCOMPARE(resultsOf("y = all_reduce(x, op=\"avg\")"), (Both{{2, 3}, {2, 3}}));
        QCOMPARE(resultsOf("y = all_gather(x)"), (Both{{1, 2, 3, 4}, {1, 2, 3, 4}}));
        QCOMPARE(resultsOf("y = reduce_scatter(x)"), (Both{{4}, {6}}));
        QCOMPARE(resultsOf("y = all_to_all(x)"), (Both{{1, 3}, {2, 4}}));
        QCOMPARE(resultsOf("y = broadcast(x, root=1)"), (Both{{3, 4}, {3, 4}}));
        QCOMPARE(resultsOf("y = reduce(x, root=1)"), (Both{{1, 2}, {4, 6}}));
    }

    void aGroupKeepsItsOwnOrder() {
        QCOMPARE(resultsOf("y = all_gather(x, group=[1, 0])").first, (Numbers{3, 4, 1, 2}));
        QCOMPARE(runOnTwo("y = all_gather(x, group=[1, 0])", "y = all_gather(x, group=[0, 1])").outcome, Outcome::Hang);
    }

    void aSendReachesItsRecv() {
        QCOMPARE(lastValue(runOnTwo("send(x, to=1)", "y = recv([2], from=0)"), 1, "y").toDoubles(), (Numbers{1, 2}));
    }

    void elementCountsMatchAndShapesNeedNot() {
        const Run run = runOnTwo("y = all_reduce(x)", "z = reshape(x, [1, 2])\ny = all_reduce(z)");
        QCOMPARE(lastValue(run, 1, "y").shape(), (Shape{1, 2}));
        QCOMPARE(lastValue(run, 1, "y").toDoubles(), (Numbers{4, 6}));
    }

    void oneRingIdMeansDifferentGroupsOnDifferentRanks() {
        Job job = sketchJob(std::vector<std::string>(4, "x = input([1])\ny = all_reduce(x, ring_id=12)"));
        job.feeds["x"] = Tensor::of(DType::Float32, {4}, Numbers{1, 2, 4, 8});
        job.layouts["x"] = Layout::fromMapping(ProcessMesh::line({0, 1, 2, 3}), {0});
        for (Rank rank = 0; rank < 4; ++rank)
            job.ranks[rank].groups[12] = std::make_shared<const std::vector<Rank>>(std::vector{rank % 2, rank % 2 + 2});
        const Run run = runJob(job);
        QCOMPARE(lastValue(run, 2, "y").at(0), 5);
        QCOMPARE(lastValue(run, 1, "y").at(0), 10);
    }

    void sixteenBitSumsRoundAfterEachTerm() {
        Job job = sketchJob(std::vector<std::string>(3, "x = input([1], dtype=\"float16\")\ny = all_reduce(x)"));
        job.feeds["x"] = Tensor::of(DType::Float16, {3}, Numbers{2048, 1, 1});
        job.layouts["x"] = Layout::fromMapping(ProcessMesh::line({0, 1, 2}), {0});
        QCOMPARE(lastValue(runJob(job), 0, "y").at(0), 2048); // 2049 is not a float16
    }

    void theEarlyMemberWaitsForTheLate() {
        const Run run = runOnTwo("y = all_reduce(x)", "a = relu(x)\nb = relu(a)\ny = all_reduce(b)");
        const Call& call = run.recording->calls.front();
        const std::vector<Span> parts = spansOf(*run.recording, 0);
        QCOMPARE(call.lastArrival, 1);
        QCOMPARE(call.bytes, 8);
        QCOMPARE(parts[1].start, call.transferStart);
        QVERIFY(parts[0].start < call.transferStart);
        QCOMPARE(describeActivity(*run.recording, 0, call.transferStart), "Rank 0 waits in all_reduce for rank 1.");
    }

    void aSideStreamOverlapsUntilItsResultIsRead() {
        const std::string lines = "y = all_reduce(x, sync=false)\na = relu(x)\nb = add(a, y)";
        const Run run = runOnTwo(lines, lines);
        const Recording& recording = *run.recording;
        const std::vector<Span> compute = spans(recording, recording.processes[0].lanes[0]);
        const Span call = spans(recording, recording.processes[0].lanes[1]).front();
        QCOMPARE(compute.size(), 4U);
        QCOMPARE(compute[1].start, call.start);
        QCOMPARE(recording.sites[compute[2].site].kind, SpanKind::Wait);
        QCOMPARE(compute[3].start, call.end);
        QCOMPARE(lastValue(run, 0, "b").toDoubles(), (Numbers{5, 8}));
    }

    void aSendHoldsItsSideStream() {
        const auto sendThenRecv = [](int peer, int recvRing) {
            return fmt::format(
                "send(x, ring_id=0, peer={0}, sync=false)\ny = recv([2], ring_id={1}, peer={0}, sync=false)", peer,
                recvRing);
        };
        QCOMPARE(runOnTwo(sendThenRecv(1, 0), sendThenRecv(0, 0)).outcome, Outcome::Hang);
        QCOMPARE(runOnTwo(sendThenRecv(1, 1), sendThenRecv(0, 1)).outcome, Outcome::Finished);
    }

    void aGroupThatMakesNoSenseFailsItsOp() {
        const auto messageOf = [](const std::string& line) { return runOnTwo(line, line).findings.front().message; };
        VERIFY_CONTAINS(messageOf("y = all_reduce(x, group=[0, 1, 7])"), "but the job has only 2 ranks");
        VERIFY_CONTAINS(messageOf("y = all_reduce(x, group=[0])"), "on rank 1: its group is rank 0");
        VERIFY_CONTAINS(messageOf("send(x, to=5)"), "its peer is 5");
        VERIFY_CONTAINS(messageOf("z = input([3])\ny = reduce_scatter(z)"), "cannot be cut into 2 equal parts");
    }

    void everyReleasesNamesAreKnown() {
        const auto read = [](const char* type, Dialect dialect = Dialect::Desc) {
            return communicationOf(Op{.type = type, .dialect = dialect});
        };
        QCOMPARE(read("c_allreduce_max")->reduce, ReduceOp::Max);
        QCOMPARE(read("c_reduce_sum")->kind, CommKind::Reduce);
        QCOMPARE(read("c_reducescatter")->kind, CommKind::ReduceScatter);
        QCOMPARE(read("c_concat")->axis, -1);
        QCOMPARE(read("alltoall")->kind, CommKind::AllToAll);
        QVERIFY(read("pd_op.c_allreduce_sum_", Dialect::Pir)->inPlace);
        QVERIFY(!read("send")); // a parameter server's
        QVERIFY(!read("reduce_sum"));
    }
};

SHARDSCOPE_TEST(CommunicationTest)

} // namespace shardscope

#include "communication_test.moc"
