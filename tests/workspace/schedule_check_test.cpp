#include "analysis/stream_races.h"
#include "tests/support/jobs.h"
#include "workspace/forks.h"
#include "workspace/schedule_check.h"

namespace shardscope {

using namespace test;

class ScheduleCheckTest : public QObject {
    Q_OBJECT

    Progress m_progress;

    ScheduleCheck checked(const WorkspacePtr& workspace) { return must(checkSchedule(workspace, 16, m_progress)); }
    static WorkspacePtr sample(const std::string& name) {
        return openPath(sourcePath("samples/" + name), {.fidelity = Fidelity::Shapes});
    }
    static std::string raceIn(const std::string& lines) {
        const std::vector<Finding> found = findStreamRaces(
            sketchJob({"w = parameter([4]); x = input([4]); y = all_reduce(w, ring_id=1, sync=false); " + lines}));
        return found.empty() ? "" : found.front().message;
    }

private slots:
    void aSoundScheduleIsSaidToBe() {
        for (const char* name : {"gpt-on-8-ranks", "gpt-from-annotations", "how-a-gradient-is-summed"}) {
            const ScheduleCheck check = checked(sample(name));
            QVERIFY(check.sound);
            VERIFY_CONTAINS(findingOf(check.findings, "schedule_sound").fix, "hardware or the set-up");
        }
        QVERIFY(!checked(openText("sketch: 'x = input([4]); send(x, to=1)'")).sound);
    }

    void aHangOfSomeOrderingsComesWithOne() {
        const WorkspacePtr open = sample("hang-that-comes-and-goes");
        QCOMPARE(open->run->outcome, Outcome::Finished);
        const ScheduleCheck check = checked(open);
        QCOMPARE(findingOf(check.findings, "schedule_dependent_hang").severity, Severity::Error);
        QVERIFY(check.hangsUnder == Ordering{.streams = Ordering::Streams::Serial});
        QCOMPARE(must(forkWorkspace(open, {.ordering = *check.hangsUnder}, m_progress))->run->outcome, Outcome::Hang);
    }

    void aDrawnOrderIsOnlyAWarning() {
        const WorkspacePtr open = openText("ranks:\n  0-1: {sketch: 'x = input([4]); a = all_reduce(x, group=[0, 1], "
                                           "ring_id=1, sync=false); b = all_reduce(x, group=[1, 0])'}");
        const ScheduleCheck check = checked(open);
        QCOMPARE(findingOf(check.findings, "schedule_dependent_hang").severity, Severity::Warning);
        QCOMPARE(must(forkWorkspace(open, {.ordering = *check.hangsUnder}, m_progress))->run->outcome, Outcome::Hang);
    }

    void theSendRuleIsNamed() {
        VERIFY_CONTAINS(checked(sample("both-send-first")).findings.front().message, "finishes if sends are buffered");
        QCOMPARE(checked(sample("one-rank-skips-a-call")).findings.front().code, "hang");
    }

    void racesNeedAWaitBetween() {
        VERIFY_CONTAINS(raceIn("z = relu(y)"), "relu reads 'y' while the all_reduce on the stream of ring 1");
        VERIFY_CONTAINS(raceIn("w = relu(x)"),
                        "writes 'w' while the all_reduce on the stream of ring 1 may still be reading");
        VERIFY_CONTAINS(raceIn("wait(ring_id=2); z = all_gather(y, ring_id=2, sync=false)"), "all_gather reads 'y'");
        QCOMPARE(raceIn("wait(ring_id=1); z = relu(y); w = relu(x)"), "");
        QCOMPARE(raceIn("z = relu(w); v = all_gather(y, ring_id=1, sync=false)"), "");
        const ScheduleCheck check = checked(sample("read-before-the-wait"));
        QVERIFY(!check.sound && findingOf(check.findings, "stream_race").place.variable == "summed");
        VERIFY_CONTAINS(findingOf(check.findings, "stream_race").evidence.front(), ", at scenario.yaml:10.");
    }
};

SHARDSCOPE_TEST(ScheduleCheckTest)

} // namespace shardscope

#include "schedule_check_test.moc"
