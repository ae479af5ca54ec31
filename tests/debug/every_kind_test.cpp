#include "analysis/divergence.h"
#include "debug/element_history.h"
#include "debug/scopes.h"
#include "debug/stops.h"
#include "io/faults.h"
#include "io/files.h"
#include "io/npz.h"
#include "recording/process_names.h"
#include "tests/support/job_kinds.h"
#include "workspace/forks.h"
#include "workspace/references.h"
#include "workspace/run_comparison.h"
#include "workspace/schedule_check.h"
#include "workspace/shrink.h"

namespace shardscope {

using namespace test;

/// Each feature of the debugger, on a job of each kind.
class EveryKindTest : public QObject {
    Q_OBJECT

    Progress m_progress;

    static JobOfKind fetchJob() {
        QFETCH_GLOBAL(int, kind);
        return JobOfKind(kind);
    }
    static ProcessId workerOf(const JobOfKind& job, const Workspace& workspace) {
        return must(parseProcesses(job.worker, *workspace.recording)).front();
    }
    static std::vector<Stop> stopsOf(const Workspace& workspace, const std::string& text,
                                     Direction direction = Direction::Forwards) {
        const Breakpoint breakpoint = must(parseBreakpoint(text, workspace));
        const Moment from = direction == Direction::Forwards ? -1 : workspace.recording->end + 1;
        return findStops(workspace, {&breakpoint, 1}, {.from = from, .direction = direction, .most = 1000}).value();
    }
    WorkspacePtr forkOf(const WorkspacePtr& parent, const std::string& fault) {
        return must(forkWorkspace(parent, {.faults = {must(parseFault(fault, "fault"))}}, m_progress));
    }
    static bool has(const WorkspacePtr& workspace, std::string_view code) {
        return std::ranges::count(workspace->findings, code, &Finding::code) > 0;
    }

private slots:
    void initTestCase_data() { addJobKinds(); }

    void eachBreakpointStopsBothWays() {
        const JobOfKind job = fetchJob();
        const WorkspacePtr run = job.open();
        QCOMPARE(run->run->outcome, Outcome::Finished);
        std::vector<std::string> texts = {"op square",     "role backward",       "line net.py:14",
                                          "write loss",    "write b[1,2]",        "memory > 100 B",
                                          "when loss > 0", "op square in step 2", "op square if max(h) > 0"};
        texts.push_back((job.served() ? "message " : "collective ") + job.message);
        for (std::string& text : texts)
            text += " on " + job.worker;
        texts.push_back(job.worker);
        if (job.sparse)
            texts.emplace_back("key 1");
        for (const std::string& text : texts) {
            const std::vector<Stop> ahead = stopsOf(*run, text), back = stopsOf(*run, text, Direction::Backwards);
            QVERIFY2(!ahead.empty() && ahead.size() == back.size() && ahead.front().moment == back.back().moment,
                     text.c_str());
        }
        QCOMPARE(stopsOf(*run, "role backward on " + job.worker).size(),
                 stopsOf(*run, "op square on " + job.worker).size());
        QCOMPARE(3 * stopsOf(*run, "op square in step 2 on " + job.worker).size(),
                 stopsOf(*run, "op square on " + job.worker).size());
        QVERIFY(stopsOf(*run, "nan or inf").empty() && stopsOf(*run, "wrong").empty());
    }

    void stepsAndWatchesFollowTheCursor() {
        const JobOfKind job = fetchJob();
        const WorkspacePtr run = job.open();
        const ProcessId worker = workerOf(job, *run);
        const Moment at = stopsOf(*run, "op square on " + job.worker).at(1).moment;
        const auto read = [&](const char* text) {
            return readWatch(*run, must(parseWatch(text, *run)), worker, at).number.value();
        };
        QVERIFY(std::abs(read("mixed[1,2]") - read("b[1,2]") * read("b[1,2]")) < 1e-6 && read("memory") > 0);
        const Moment next = strideFrom(*run, worker, at, Stride::Over, Direction::Forwards);
        QCOMPARE(next, stopsOf(*run, "write loss on " + job.worker).at(1).moment);
        QCOMPARE(strideFrom(*run, worker, next, Stride::Over, Direction::Backwards), at);
        QVERIFY(strideFrom(*run, worker, at, Stride::Out, Direction::Forwards) >= next);
        VERIFY_CONTAINS(scopesAt(*run, worker, at).at(1), "forward");
    }

    void aNumberLeadsBackToTheInput() {
        const JobOfKind job = fetchJob();
        const WorkspacePtr run = job.open();
        const Moment at = stopsOf(*run, "op square on " + job.worker).back().moment;
        const std::string text = must(ElementHistory::of(run, workerOf(job, *run), "mixed", 0, at, 7)).text();
        for (const char* part : {": tanh", "a.w[", job.sparse && job.name != "geo" ? "key " : "x["})
            VERIFY_CONTAINS(text, part);
    }

    void itSaysWhatTheValuesWereComparedWith() {
        const JobOfKind job = fetchJob();
        const WorkspacePtr run = job.open();
        QCOMPARE(hasReference(*run), job.twin);
        VERIFY_CONTAINS(describeReference(*run), job.twin            ? "agree with one device"
                                                 : job.name == "geo" ? "since GEO"
                                                                     : "since async");
    }

    void anEditIsTheFirstWrongValue() {
        const JobOfKind job = fetchJob();
        const WorkspacePtr parent = job.open(), fork = forkOf(parent, job.edit("9"));
        QVERIFY(fork->divergence);
        QCOMPARE(fork->divergence->value.variable, "b.w");
        QCOMPARE(fork->divergence->value.process, workerOf(job, *fork));
        QCOMPARE(fork->divergence->place.element, 5);
        QCOMPARE(fork->divergence->wrongCount, 1);
        QCOMPARE(fork->divergence->place.step, 1);
        QCOMPARE(stopsOf(*fork, "wrong").size(), 1U);
        const Held& value = fork->divergence->value;
        VERIFY_CONTAINS(must(ElementHistory::of(fork, value.process, "b.w", 5, value.written, 1)).text(),
                        "after a fault's edit");
        VERIFY_CONTAINS(stopsOf(*forkOf(parent, job.edit("nan")), "nan").at(0).sentence, "'b.w' is given with one");
    }

    void aDumpIsAReferenceToo() {
        const JobOfKind job = fetchJob();
        const WorkspacePtr run = job.open();
        const ProcessId worker = workerOf(job, *run);
        const Moment at = stopsOf(*run, "op square on " + job.worker).front().moment;
        const Tensor layer = heldAt(*run->recording, worker, "b", at)->tensor;
        const std::string dumps = fmt::format("dumps: {{{}: real.npz}}", job.worker);
        job.write("real.npz", must(encodeNpz({{"b", layer}})));
        QVERIFY(has(job.open(dumps), "matches_dump"));
        job.write("real.npz", must(encodeNpz({{"b", layer}, {"mixed", layer}})));
        const WorkspacePtr wrong = job.open(dumps);
        QCOMPARE(findingOf(wrong->findings, "differs_from_dump").place.variable, "mixed");
        QCOMPARE(wrong->divergence->op, "square");
    }

    void eachFaultHasItsEffect() {
        const JobOfKind job = fetchJob();
        const WorkspacePtr parent = job.open();
        QVERIFY(must(compareRuns(parent, must(forkWorkspace(parent, {}, m_progress)), m_progress)).identical());
        const std::string link = fmt::format("[{}, {}], step: 2", job.worker, job.peer);
        for (const std::string& fault : {"slow: " + job.worker + ", factor: 50", "slow_link: " + link + ", factor: 500",
                                         "cut_link: " + link + ", for: 50 ms"}) {
            const WorkspacePtr fork = forkOf(parent, fault);
            QVERIFY2(fork->run->outcome == Outcome::Finished && fork->recording->end > parent->recording->end,
                     fault.c_str());
            QVERIFY2(!fork->divergence && !must(compareRuns(parent, fork, m_progress)).identical(), fault.c_str());
        }
        for (const std::string& fault : {"kill: " + job.worker + ", step: 2", "cut_link: " + link, "drop: " + link}) {
            const WorkspacePtr fork = forkOf(parent, fault);
            QVERIFY2(fork->run->outcome != Outcome::Finished && firstError(fork->findings) != nullptr, fault.c_str());
            QVERIFY2(must(compareRuns(parent, fork, m_progress)).partsAt > 0, fault.c_str());
        }
        QVERIFY(has(forkOf(parent, "cap_memory: " + job.worker + ", to: 100 B"), "out_of_memory"));
        const RunComparison edited = must(compareRuns(parent, forkOf(parent, job.edit("9")), m_progress));
        QCOMPARE(edited.sameValues, false);
        QCOMPARE(edited.firstDifference.value().process, job.worker);
        if (job.served())
            QCOMPARE(must(compareRuns(parent, forkOf(parent, "restart: server 0, step: 2"), m_progress)).sameValues,
                     false);
    }

    void theScheduleIsSound() {
        const JobOfKind job = fetchJob();
        const ScheduleCheck check = must(checkSchedule(job.open(), 2, m_progress));
        QVERIFY2(check.sound && check.trials.size() > 1, check.findings.front().message.c_str());
    }

    void aHangAndANanShrink() {
        const JobOfKind job = fetchJob();
        for (const std::string& fault : {"cut_link: " + job.worker + ", step: 2", job.edit("nan")}) {
            const WorkspacePtr run = job.open("faults: [{" + fault + "}]");
            const std::string code = fault.starts_with("edit") ? "not_finite" : "";
            const Shrunk small = must(shrinkJob(run, {.finding = code, .tries = 60}, m_progress));
            QVERIFY2(small.after.steps == 1 && small.after.ops < small.before.ops &&
                         small.after.elements < small.before.elements,
                     (fault + ": " + describe(small.after, false)).c_str());
            const WorkspacePtr saved = openPath(must(saveShrunk(small, job.path("small/s.yaml"))).front());
            QCOMPARE(findingOf(saved->findings, small.finding.code).message, small.finding.message);
        }
    }

    void aSavedForkIsDebuggedReportedAndDrawn() {
        const JobOfKind job = fetchJob();
        const std::string saved = job.path("w.shardscope");
        const CommandResult saving = runShardscope({"save", job.scenario(), "--out", saved, "--fault", job.edit("9"),
                                                    "--break", "wrong", "--watch", "b.w[5]", "--step", "2"});
        VERIFY_CONTAINS(saving.out + saving.err, "Saved");
        const CommandResult debugged = runShardscope({"debug", saved});
        VERIFY_CONTAINS(debugged.out, "'b.w' is the first wrong value");
        VERIFY_CONTAINS(debugged.out, "b.w[5] = 9");
        QCOMPARE(debugged.out.find("result_changed"), std::string::npos);
        VERIFY_CONTAINS(runShardscope({"diff", job.scenario(), saved}).out, "The first value to differ");
        const CommandResult reported = runShardscope({"report", saved, "--out", job.path("r.html")});
        VERIFY_CONTAINS(reported.err + must(readFile(job.path("r.html"))), "The first wrong value");
        VERIFY_CONTAINS(runShardscope({"export", saved, "--view",
                                       job.keys.find("heter") != std::string::npos ? "heter"
                                       : job.served()                              ? "tables"
                                                                                   : "mesh",
                                       "--frames", "2", "--out", job.path("f.svg")})
                            .out,
                        "Wrote 2 frames");
    }
};

SHARDSCOPE_TEST(EveryKindTest)

} // namespace shardscope

#include "every_kind_test.moc"
