#include "analysis/hang.h"
#include "tests/support/jobs.h"

namespace shardscope {

using namespace test;
using Ranks = std::vector<Rank>;

class HangTest : public QObject {
    Q_OBJECT

    struct Verdict {
        Ranks culprits;
        std::vector<Finding> findings;
    };

    static Verdict verdictOf(const Job& job) {
        const Run run = runJob(job);
        return {culpritRanks(*run.recording), diagnoseHang(*run.recording)};
    }

    static Verdict verdictOf(std::vector<std::string> sketches) {
        for (std::string& sketch : sketches)
            sketch.insert(0, "x = input([4])\n");
        return verdictOf(sketchJob(sketches));
    }

private slots:
    void thoseWhoWaitForACycleAreNotCulprits() {
        const std::string all = "y = all_reduce(x)\n";
        const std::string pair = "z = all_reduce(x, group=[2, 3])\n";
        const Verdict verdict = verdictOf({all, all, pair + all, all + pair});
        QCOMPARE(verdict.culprits, (Ranks{2, 3}));
        VERIFY_CONTAINS(findingOf(verdict.findings, "hang").message, "Ranks 2, 3 wait for each other");
    }

    void theEndOfAChainOfWaitsIsTheCulprit() {
        const Verdict verdict =
            verdictOf({"y = recv([4], from=1)", "y = recv([4], from=2)\nsend(y, to=0)", "y = relu(x)"});
        QCOMPARE(verdict.culprits, Ranks{2});
        QCOMPARE(verdict.findings.size(), 1U);
        QCOMPARE(verdict.findings.front().evidence,
                 (std::vector<std::string>{"Rank 0 waits in recv for rank 1.", "Rank 1 waits in recv for rank 2."}));
    }

    void aSendToOneselfHangs() { QCOMPARE(verdictOf({"send(x, to=0)\ny = recv([4], from=0)"}).findings.size(), 1U); }

    void theMinorityOfAMismatchIsToBlameAndInATieAll() {
        const std::string sum = "y = all_reduce(x)";
        const std::string longer = "z = input([5])\ny = all_reduce(z)";
        QCOMPARE(verdictOf({sum, longer, sum}).culprits, Ranks{1});
        QCOMPARE(verdictOf({sum, longer, sum, longer}).culprits, (Ranks{0, 1, 2, 3}));
        QCOMPARE(verdictOf({sum, sum, "y = all_reduce(x, op=\"max\")"}).culprits, Ranks{2});
        QCOMPARE(verdictOf({"send(x, to=1)", "y = recv([3], from=0)"}).findings.front().code, "collective_mismatch");
    }

    void aCallThatIsLeftOutIsNamedThoughItsNeighboursMatch() {
        const auto broadcasts = [](std::string_view names) {
            std::string text;
            for (const char name : names)
                text += fmt::format("{0} = input([4])\n{0}2 = broadcast({0}, root=0)\n", name);
            return text;
        };
        const Verdict verdict = verdictOf({broadcasts("abcdefgh"), broadcasts("abdefgh"), broadcasts("abcdefgh")});
        const Finding& finding = verdict.findings.front();
        QCOMPARE(finding.message,
                 "Rank 1 leaves out the broadcast of 'c', which is call 3 of this group on ranks 0, 2.");
        QCOMPARE(finding.place.variable, "c");
        QCOMPARE(finding.table->rows[finding.table->markedRow],
                 (std::vector<std::string>{"3", "broadcast of 'c'", "broadcast of 'd'"}));
    }

    void groupsCreatedInDifferentOrdersHang() {
        Job job = sketchJob(std::vector<std::string>(2, "x = input([1])"));
        for (RankSpec& rank : job.ranks)
            rank.groups = {{1, std::make_shared<const Ranks>(Ranks{0, 1})},
                           {2, std::make_shared<const Ranks>(Ranks{1, 0})}};
        job.ranks[0].createdRings = {1, 2};
        job.ranks[1].createdRings = {2, 1};
        VERIFY_CONTAINS(findingOf(verdictOf(job).findings, "hang").message, "create their groups in different orders");
        job.ranks[1].createdRings = {1, 2};
        QVERIFY(verdictOf(job).findings.empty());
    }

    void waitingForAFailedRankIsNoSecondError() {
        const Verdict verdict = verdictOf({"y = all_reduce(x)", "z = reshape(x, [3])\ny = all_reduce(z)"});
        QCOMPARE(verdict.culprits, Ranks{1});
        QVERIFY(verdict.findings.empty());
    }
};

SHARDSCOPE_TEST(HangTest)

} // namespace shardscope

#include "hang_test.moc"
