#include "analysis/resource_use.h"
#include "io/faults.h"
#include "tests/support/jobs.h"
#include "workspace/budgets.h"
#include "workspace/forks.h"

#include <nlohmann/json.hpp>

namespace shardscope {

using namespace test;

class ForksTest : public QObject {
    Q_OBJECT

    static std::string sample(const std::string& name) { return sourcePath("samples/" + name).string(); }
    static RunComparison forked(const WorkspacePtr& parent, const std::string& fault) {
        Progress progress;
        Interventions all = interventionsOf(*parent);
        if (!fault.empty())
            all.faults.push_back(must(parseFault(fault, "fault")));
        const WorkspacePtr fork = must(forkWorkspace(parent, all, progress));
        return must(compareRuns(fork->parent, fork, progress));
    }

private slots:
    void aForkWithNoChangeEqualsItsParent() {
        for (const char* name : {"how-a-gradient-is-summed", "both-send-first", "hang-that-comes-and-goes"}) {
            const WorkspacePtr parent = openPath(sample(name));
            for (const char* fault : {"", "slow: 0, factor: 1", "slow_link: 1, factor: 1", "cut_link: 0, at: 1 min"}) {
                const RunComparison comparison = forked(parent, fault);
                QVERIFY2(comparison.identical(), fault);
                QCOMPARE(comparison.sides[1]->recording->end, parent->recording->end);
            }
        }
        QCOMPARE(forked(openPath(sample("how-a-gradient-is-summed")), "").sameValues, true);
    }

    void serversAndStagesMeetFaultsToo() {
        for (const char* name : {"server-restarts", "a-client-drops-out"}) {
            const WorkspacePtr parent = openPath(sample(name));
            QVERIFY2(forked(parent, "").identical(), name);
            const auto outcome = [&](const std::string& fault) {
                const RunComparison comparison = forked(parent, fault + ", step: 3");
                if (comparison.partsAt == 0 || comparison.identical())
                    throw std::runtime_error(fmt::format("'{}' acts too early, or not at all, in {}", fault, name));
                return comparison.sides[1]->run->outcome;
            };
            QCOMPARE(outcome("slow: rank 0, factor: 9"), Outcome::Finished);
            QCOMPARE(outcome("slow_link: server 0, factor: 9"), Outcome::Finished);
            QCOMPARE(outcome("restart: server 0, for: 1 ms"), Outcome::Finished);
            QCOMPARE(outcome("kill: server 0"), Outcome::Failed);
            QCOMPARE(outcome("kill: rank 0"), Outcome::Failed);
            QCOMPARE(outcome("cut_link: [rank 0, server 0]"), Outcome::Hang);
            QCOMPARE(outcome("drop: [server 0, rank 0]"), Outcome::Hang);
        }
    }

    void aBudgetChangesNoBitOfAnyJob() {
        for (const char* name : {"server-restarts", "a-client-drops-out", "how-a-gradient-is-summed"}) {
            Progress progress;
            const RunComparison comparison =
                must(compareRuns(openPath(sample(name)), openPath(sample(name), {.valueBudget = 1024}), progress));
            QVERIFY2(comparison.identical() && comparison.sameValues == true, name);
        }
    }

    void timeAloneChangesNoValue() {
        const RunComparison slow =
            forked(openPath(sample("how-a-gradient-is-summed")), "slow: 2, factor: 3, at: 300 us");
        QCOMPARE(slow.sameValues, true);
        QVERIFY(!slow.identical() && slow.partsAt >= 300'000 && slow.stepTime[1] > slow.stepTime[0]);
    }

    void anEditIsFollowedToItsFirstReader() {
        const RunComparison edited =
            forked(openPath(sample("how-a-gradient-is-summed")), "edit: 3, variable: w2, element: 1, add: 1, step: 2");
        QCOMPARE(edited.sameValues, false);
        QCOMPARE(edited.partsAt, kNever);
        QCOMPARE(edited.firstDifference->process, "rank 3");
        QCOMPARE(edited.firstDifference->op, "matmul");
        QCOMPARE(edited.values[0].kind, ValueChange::Kind::Same);
        QCOMPARE(edited.values[1].kind, ValueChange::Kind::Differs);
        QCOMPARE(checkBudgets({.difference = 1e-6}, edited).size(), 1U);
        QVERIFY(checkBudgets({.difference = 100}, edited).empty());
    }

    void unknownValuesAreNeverTheSame() {
        const RunComparison shapes =
            forked(openPath(sample("how-a-gradient-is-summed"), {.fidelity = Fidelity::Shapes}), "");
        QVERIFY(!shapes.sameValues);
        VERIFY_CONTAINS(checkBudgets({.difference = 1}, shapes).front().message, "cannot be compared (unknown)");
    }

    void bytesAreCountedAsRingsSendThem() {
        const WorkspacePtr open = openText("steps: 3\nranks:\n  0-3: {sketch: 'x = input([100]); y = all_reduce(x); "
                                           "z = broadcast(x, root=1)'}");
        const ResourceUse use = resourceUseOf(*open->recording);
        QCOMPARE(use.sentByKind.at("all_reduce"), 4 * 600);
        QCOMPARE(use.sentBy, (std::vector<Bytes>{600, 600 + 3 * 400, 600, 600}));
        QVERIFY(checkBudgets({.bytes = Budgets::Limit{3600}}, *open).empty());
        QCOMPARE(checkBudgets({.bytes = Budgets::Limit{3599}}, *open).front().code, "over_budget");
    }

    void budgetsSetTheExitCode() {
        const std::string job = sample("how-a-gradient-is-summed"), slow = "slow: 0, factor: 2";
        QCOMPARE(runShardscope({"run", job, "--max-bytes", "1MB", "--max-memory", "1MB"}).exitCode, 0);
        QCOMPARE(runShardscope({"run", job, "--max-bytes", "1KiB"}).exitCode, 1);
        QCOMPARE(runShardscope({"run", job, "--max-bytes", "+5%"}).exitCode, 2);
        QCOMPARE(
            runShardscope({"diff", job, job, "--fault", slow, "--max-bytes", "+0%", "--max-difference", "0"}).exitCode,
            0);
        QCOMPARE(runShardscope({"diff", job, job, "--fault", slow, "--max-step-time", "+10%"}).exitCode, 1);
        QCOMPARE(runShardscope({"diff", job, sample("both-send-first"), "--max-bytes", "1GB"}).exitCode, 1);
        VERIFY_CONTAINS(runShardscope({"run", job, "--fault", "kill: 7"}).err, "the job has no 'rank 7'");
    }

    void aSavedForkRunsAlike() {
        const Scratch scratch;
        const std::string job = sample("how-a-gradient-is-summed"), saved = scratch.path("fork.yaml").string();
        const auto json = [](const std::vector<std::string>& words) {
            return nlohmann::json::parse(runShardscope(words).out);
        };
        const auto fork = json({"fork", job, "--fault", "slow_link: 0, factor: 5, step: 2", "--out", saved, "--json"});
        QVERIFY(fork["identical"] == false && fork["same_values"] == true);
        QVERIFY(json({"diff", job, saved, "--json"})["step_time_us"] == fork["step_time_us"]);
        QVERIFY(json({"fork", saved, "--json"})["step_time_us"] == fork["step_time_us"]);
        VERIFY_CONTAINS(runShardscope({"fork", saved, "--out", saved}).err, "the job's own scenario");
    }
};

SHARDSCOPE_TEST(ForksTest)

} // namespace shardscope

#include "forks_test.moc"
