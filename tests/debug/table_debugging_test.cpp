#include "analysis/divergence.h"
#include "debug/element_history.h"
#include "debug/scopes.h"
#include "debug/stops.h"
#include "ps/report.h"
#include "tests/ps/small_jobs.h"
#include "tests/support/jobs.h"

namespace shardscope {

using namespace test;

class TableDebuggingTest : public QObject {
    Q_OBJECT

    static std::vector<Stop> stopsOf(const Workspace& workspace, const std::string& text) {
        const Breakpoint breakpoint = must(parseBreakpoint(text, workspace));
        return findStops(workspace, {&breakpoint, 1}, {.most = 1000}).value();
    }

    /// loss = mean(x + w), or a sum if `sums`; with `custom`, x first goes through an op that has no kernel.
    static PsPrograms denseJob(bool sums, bool custom) {
        PsPrograms job;
        job.parameter("learning_rate_0", {1}, 0.5);
        job.parameter("w", {2}, 1);
        for (const char* name : {"x", "k"})
            job.main.add({.name = name, .dtype = DType::Float32, .shape = Shape{-1, 2}});
        job.add(custom ? "my_op" : "assign", {{"X", "x"}}, {{"Out", "k"}});
        job.add("elementwise_add", {{"X", "k"}, {"Y", "w"}}, {{"Out", "sum"}});
        job.meanLoss("sum");
        if (sums)
            job.add("fill_any_like", {{"X", "sum"}}, {{"Out", "sum@GRAD"}}, OpRole::Backward)
                .attributes.set("value", 1.0);
        job.add("elementwise_add_grad", {{"X", "k"}, {"Y", "w"}, {"Out@GRAD", "sum@GRAD"}}, {{"Y@GRAD", "w@GRAD"}},
                OpRole::Backward);
        job.sgd("w");
        return job;
    }

    static void writeRows(const Scratch& folder, const std::string& name) {
        folder.write(name + ".npz", must(encodeNpz({{name, Tensor::of(DType::Float32, {2, 2, 2},
                                                                      std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8})}})));
    }

private slots:
    void stopsAtAKeyAndAtMessages() {
        const WorkspacePtr job = must(PsFolder().run("mode: async, trainers: 1, servers: 2, flush_every: 1", 3));
        const std::vector<Stop> stops = stopsOf(*job, "key 3 of table emb");
        VERIFY_CONTAINS(stops.at(0).sentence, "key 3 is pulled by trainer 0");
        QCOMPARE(stops.back().selection.key, 3U);
        const Watch watch = must(parseWatch("key 3", *job));
        QCOMPARE(readWatch(*job, watch, 0, 0).text, "no such row");
        VERIFY_CONTAINS(readWatch(*job, watch, 0, job->recording->end).text, "embed_w -");
        const Stop push = stopsOf(*job, "message push_sparse").at(0);
        QCOMPARE(job->recording->flows[push.selection.flow.value()].arrived, push.moment);
        QCOMPARE(stopsOf(*job, "write loss on trainer 0").size(), 3U);
        VERIFY_CONTAINS(errorOf(parseBreakpoint("key 3 of table nope", *job)), "no sparse table 'nope'");
    }

    void aPulledNumberLeadsThroughItsRowToTheGradients() {
        const WorkspacePtr job = must(PsFolder().run("mode: async, trainers: 1, servers: 2, flush_every: 1", 3));
        const ElementHistory history = must(ElementHistory::of(job, 0, "rows", 0, kNever, 1));
        const std::vector<HistoryNode>& nodes = history.nodes();
        VERIFY_CONTAINS(nodes[0].how, "key 3 from server");
        QCOMPARE(nodes.at(1).name, "key 3, embed_w");
        QCOMPARE(nodes[1].value, nodes[0].value);
        QVERIFY(nodes[1].value.value() < 0);
        VERIFY_CONTAINS(history.text(), "rows@GRAD[0, 0] = 0.25");
        VERIFY_CONTAINS(must(ElementHistory::of(job, 0, "bias", 0, kNever, 0)).text(), "bias@GRAD[0] = 0.5");
    }

    void aHeterJobIsFollowedFromStageToStage() {
        const WorkspacePtr job = openPath(sourcePath("samples/which-stage-limits"));
        const Stop last = stopsOf(*job, "write mean_0.tmp_0").back();
        const std::string text =
            must(ElementHistory::of(job, *last.selection.process, "mean_0.tmp_0", 0, last.moment, 6)).text();
        VERIFY_CONTAINS(text, "on stage 2 cpu 0");
        VERIFY_CONTAINS(text, ": relu, op");
        VERIFY_CONTAINS(text, "from trainer");
        QVERIFY(!stopsOf(*job, "message on stage 1 gpu 0").empty());
        const Stop forward = stopsOf(*job, "op relu on stage 1 gpu 0").at(0);
        const ProcessId worker = *forward.selection.process;
        QVERIFY(strideFrom(*job, worker, forward.moment, Stride::Over, Direction::Forwards) <=
                stopsOf(*job, "op relu on stage 1 gpu 0").at(1).moment);
    }

    void aSummedLossHalvesTheUpdateOnTwoTrainers() {
        const PsFolder folder(denseJob(true, false));
        writeRows(folder, "x");
        const WorkspacePtr job = must(folder.open("feeds: x.npz\nps: {mode: sync, trainers: 2, servers: 1}"));
        QVERIFY(job->divergence);
        QCOMPARE(job->divergence->value.variable, "w");
        QCOMPARE(job->divergence->place.step, 0);
        QCOMPARE(job->divergence->cause, "Its update is 0.5 times the reference.");
        QCOMPARE(stopsOf(*job, "wrong").size(), 1U);
    }

    void eachTrainerTakesItsPartOfASuppliedOutput() {
        const PsFolder folder(denseJob(false, true));
        writeRows(folder, "x");
        writeRows(folder, "k");
        const WorkspacePtr job =
            must(folder.open("feeds: x.npz\nsupply: k.npz\nps: {mode: sync, trainers: 2, servers: 1}"));
        QCOMPARE(lossesOf(job, 0).at(0), 2.5);
        QCOMPARE(lossesOf(job, 1).at(0), 4.5);
    }

    void aHeterStageTakesASuppliedOutput() {
        PsPrograms programs = denseJob(false, true);
        for (Op& op : programs.main.blocks[0].ops)
            op.attributes.set("op_device", std::string(op.type == "my_op" ? "cpu" : "gpu"));
        const PsFolder folder(programs);
        writeRows(folder, "x");
        writeRows(folder, "k");
        const WorkspacePtr job = must(folder.open(
            "feeds: x.npz\nsupply: k.npz\nps: {mode: sync, trainers: 1, servers: 1, heter: {workers: [1]}}"));
        QCOMPARE(job->run->fetched.at("loss").at(0).at(0), 3.5);
    }

    void aTrainerIsComparedWithItsDump() {
        const PsFolder folder(denseJob(false, false));
        writeRows(folder, "x");
        folder.write("d.npz", must(encodeNpz({{"sum", Tensor::of(DType::Float32, {1, 2}, std::vector<float>{4, 6})}})));
        const WorkspacePtr job =
            must(folder.open("feeds: x.npz\ndumps: {trainer 1: d.npz}\nps: {mode: async, trainers: 2, servers: 1}"));
        VERIFY_CONTAINS(findingText(job, "differs_from_dump"),
                        "on trainer 1: 1 of 2 elements are off; element [0, 1] is 5, and the dump has 6");
    }
};

SHARDSCOPE_TEST(TableDebuggingTest)

} // namespace shardscope

#include "table_debugging_test.moc"
