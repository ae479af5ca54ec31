#include "base/random.h"
#include "io/faults.h"
#include "recording/queries.h"
#include "sim/engine.h"
#include "sim/simulate.h"
#include "tests/support/jobs.h"

#include <cmath>

namespace shardscope {

using namespace test;

namespace {

const std::string kFourRanks = R"(
steps: 3
fetch: [z]
ranks:
  0-3:
    sketch: |
      x = input([8, 8])
      w = parameter([8, 8])
      y = matmul(x, w)
      z = all_reduce(y, group=[0, 1, 2, 3])
      r = relu(z)
)";

/// Process 0 asks process 1 five times, each when the last answer has come.
class Rally final : public Actor {
public:
    Yield resume(Context& context, const Wakeup& wakeup) override {
        const ProcessId self = context.self();
        if (std::holds_alternative<Start>(wakeup.cause)) {
            context.recording().processes[self].name = self == 0 ? "client" : "server 0";
            context.addLane(LaneKind::Compute, "work");
            if (self == 0)
                context.setTimer(0, 0);
            return self == 0 ? Yield::Wait : Yield::Idle;
        }
        const Moment end = wakeup.time + context.stretch(wakeup.time, 100);
        context.recording().lanes[self].tracks[0].append(wakeup.time, end, 0);
        context.recording().processes[self].endedAt = end;
        if (self == 0 && ++m_asked > 5)
            return Yield::Done;
        context.post({self, 1 - self, 0, 0}, {0, 1000}, end);
        return self == 0 ? Yield::Wait : Yield::Idle;
    }
    bool restart(Context& context, Moment, Moment) override { return context.self() == 1; }
    std::unique_ptr<Actor> clone() const override { return std::make_unique<Rally>(*this); }

private:
    int m_asked = 0;
};

} // namespace

class FaultsTest : public QObject {
    Q_OBJECT

    static WorkspacePtr with(const std::string& fault) { return openText(kFourRanks + "faults: [{" + fault + "}]\n"); }

    struct Played {
        Recording recording;
        std::vector<Finding> findings;
    };
    static Played rally(const std::string& fault) {
        Job job;
        if (!fault.empty())
            job.interventions = std::make_shared<Interventions>(Interventions{{must(parseFault(fault, "fault"))}});
        Played played;
        played.recording.sites.push_back({"ping"});
        Progress progress;
        Engine engine(job, played.recording, progress);
        engine.add(std::make_unique<Rally>());
        engine.add(std::make_unique<Rally>());
        engine.run();
        played.findings = engine.findings();
        return played;
    }

private slots:
    void anyActorMeetsFaults() {
        QCOMPARE(rally("").recording.end, 11'100);
        QCOMPARE(rally("slow: server 0, factor: 3").recording.end, 12'100);
        QCOMPARE(rally("slow_link: [client, server 0], factor: 2").recording.end, 21'100);
        QCOMPARE(rally("cut_link: server 0, at: 500 ns, for: 1 us").recording.end, 12'100);
        // The second request comes at 3300, and waits until 8000.
        QCOMPARE(rally("restart: server 0, at: 3 us, for: 5 us").recording.end, 11'100 + 4700);
        QCOMPARE(rally("restart: client").findings.front().code, "fault_without_effect");

        const Played lost = rally("drop: [server 0, client], at: 2 us, message: ping");
        QCOMPARE(outcomeOf(lost.recording), Outcome::Hang);
        QCOMPARE(lost.recording.flows.size(), 3U);
        VERIFY_CONTAINS(findingOf(lost.findings, "hang").message, "is lost, and client waits for ever");

        const Played killed = rally("kill: server 0, at: 3350 ns");
        QCOMPARE(killed.recording.lanes[1].tracks[0].ends.back(), 3350);
        QCOMPARE(killed.recording.flows.size(), 3U);
        QCOMPARE(killed.recording.processes[1].end, ProcessEnd::Failed);
        QCOMPARE(findingOf(killed.findings, "process_killed").place.process, 1);
    }

    void aSlowRankComesLast() {
        const WorkspacePtr slow = with("slow: 2, factor: 4, step: 2");
        const std::vector<Call>& calls = slow->recording->calls;
        QCOMPARE(calls[0].end, openText(kFourRanks)->recording->calls[0].end);
        QCOMPARE(calls[1].lastArrival, 2);
        QCOMPARE(slow->run->outcome, Outcome::Finished);
    }

    void aKilledRankLeavesTheOthersWaiting() {
        const WorkspacePtr killed = with("kill: rank 1, step: 3");
        QCOMPARE(killed->run->outcome, Outcome::Failed);
        QCOMPARE(killed->culprits, std::vector<Rank>{1});
        QCOMPARE(killed->run->fetched.at("z").size(), 2U);
        QCOMPARE(killed->findings.front().message, "Rank 1 is killed at step 3, and ranks 0, 2, 3 wait for ever.");
    }

    void aCutLinkStopsTheCallsThatUseIt() {
        const WorkspacePtr cut = with("cut_link: [3, 0], step: 2");
        QCOMPARE(cut->run->outcome, Outcome::Hang);
        QCOMPARE(cut->culprits, (std::vector<Rank>{0, 3}));
        findingOf(with("cut_link: [0, 2]")->findings, "fault_without_effect");
    }

    void aCapRunsOutOfMemory() {
        const WorkspacePtr capped = with("cap_memory: rank 3, to: 600, step: 2");
        const Finding& finding = findingOf(capped->findings, "out_of_memory");
        QCOMPARE(finding.place.rank, 3);
        QCOMPARE(finding.place.step, 1);
        QVERIFY(!finding.table->rows.empty());
        QCOMPARE(with("cap_memory: rank 3, to: 1 MiB")->run->outcome, Outcome::Finished);
    }

    void anEditSpreads() {
        for (const std::string variable : {"y", "x"}) {
            const WorkspacePtr edited = with("edit: 1, variable: " + variable + ", element: 5, set: nan, step: 2");
            const std::vector<Tensor>& z = edited->run->fetched.at("z");
            QVERIFY(!std::isnan(z[0].at(5)) && std::isnan(z[1].at(5)) && !std::isnan(z[1].at(9)));
            QVERIFY(!std::isnan(z[2].at(5)));
            const Moment when = findingOf(edited->findings, "fault").place.moment.value();
            QVERIFY(std::isnan(edited->recording->values->peek(1, variable, when + 1)->value.tensor().at(5)));
        }
    }

    void nothingChangesBeforeAFault() {
        const WorkspacePtr parent = openText(kFourRanks);
        const char* faults[] = {"slow: 1, factor: 7",
                                "slow_link: 2, factor: 3",
                                "cut_link: [0, 1]",
                                "kill: 2",
                                "drop: 0",
                                "edit: 0, variable: w, scale: 2",
                                "cut_link: 1, for: 9 us",
                                "kill: host 0"};
        for (std::uint64_t trial = 0; trial < 80; ++trial) {
            const auto at = static_cast<Moment>(RandomKey(1).bits(trial) % parent->recording->end);
            const WorkspacePtr fork = with(fmt::format("{}, at: {} ns", faults[trial % 8], at));
            for (LaneId lane = 0; lane < 4; ++lane) {
                const Track &was = parent->recording->lanes[lane].tracks[0],
                            &is = fork->recording->lanes[lane].tracks[0];
                for (std::size_t row = 0; was.ends[row] <= at; ++row)
                    QVERIFY(row < is.size() && is.starts[row] == was.starts[row] && is.ends[row] == was.ends[row]);
                QVERIFY(std::ranges::is_sorted(is.starts) &&
                        (is.size() == 0 || is.ends.back() <= fork->recording->end));
                QVERIFY(!describeActivity(*fork->recording, lane, fork->recording->end).empty());
            }
        }
    }

    void faultsReadBackAsWritten() {
        for (const std::string text :
             {"slow: rank 3, factor: 2.5, at: 1.234567 ms, for: 20 us", "kill: server 1, step: 2",
              "drop: [trainer 0, server 1], message: push_sparse, count: 3", "cap_memory: host 1, to: 1024",
              "edit: rank 0, variable: \"w@GRAD\", element: 3, set: nan",
              "edit: server 0, variable: emb, key: 18446744073709551615, add: -inf"})
            QCOMPARE(writeFault(must(parseFault(text, "fault"))), text);
    }

    void badFaultsSayWhy() {
        const auto error = [](const std::string& fault) {
            Progress progress;
            const Result<Scenario> scenario = parseScenario(kFourRanks + "faults:\n  - {" + fault + "}\n", "s.yaml");
            return scenario ? errorOf(openScenario(*scenario, {}, progress)) : errorOf(scenario);
        };
        VERIFY_CONTAINS(error("kil: 1"), "did you mean 'kill'?");
        VERIFY_CONTAINS(error("kill: 9"), "s.yaml:13:5: the job has no 'rank 9'");
        VERIFY_CONTAINS(error("kill: 1, at: 5"), "a time with its unit");
        VERIFY_CONTAINS(error("slow: 1"), "factor");
        VERIFY_CONTAINS(error("edit: 1, variable: w, set: 1, add: 2"), "keep one");
    }
};

SHARDSCOPE_TEST(FaultsTest)

} // namespace shardscope

#include "faults_test.moc"
