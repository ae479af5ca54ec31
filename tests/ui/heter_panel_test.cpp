#include "tests/support/jobs.h"
#include "tests/support/window.h"
#include "ui/heter/pipeline_view.h"
#include "ui/inspector/description.h"
#include "ui/widgets/elided_label.h"
#include "workspace/standpoint.h"

#include <QAbstractItemModelTester>
#include <QApplication>
#include <QClipboard>
#include <QLineEdit>
#include <QTableView>
#include <QUndoStack>

namespace shardscope {
namespace {

/// The window on the sample's program, with one short step.
class HeterBench : public test::Window {
public:
    explicit HeterBench(const std::string& heter = "workers: [1, 1]", const std::string& fidelity = "shapes",
                        int rows = 1024) {
        openAndWait(m_scratch.write(
            "s.yaml",
            fmt::format("program: {0}/main.pdmodel\nstartup: {0}/startup.pdmodel\nfidelity: {1}\nassume: {{batch_size: "
                        "{2}}}\nps: {{strategy: {{pipeline_configs: {{accumulate_steps: 2}}}}, heter: {{{3}}}}}",
                        test::sourcePath("samples/which-stage-limits").string(), fidelity, rows, heter)));
    }

    PipelineView& view() { return find<PipelineView>(); }
    const HeterReport& report() { return *document().workspace()->heter; }
    const heter::Design& design() { return report().design.value(); }
    double rate() { return report().flows.value().throughput.rate(); }
    QPoint at(QPointF point) { return view().fromScene(point).toPoint(); }
    std::string inspected() { return describeSubject(document().state()).text(); }

private:
    test::Scratch m_scratch;
};

} // namespace

class HeterPanelTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void theSampleOpensOnItsLimitingStage() {
        test::Window window(test::sourcePath("samples/which-stage-limits"));
        const HeterReport& report = *window.document().workspace()->heter;
        window.document().jumpTo({{.process = 0, .block = 0}, report.busyMoment()});
        window.waitUntilIdle();
        QVERIFY(window.find<PipelineView>().scene() != nullptr);
        VERIFY_CONTAINS(describeSubject(window.document().state()).sentence, "Stage 0 (cpu) limits the job");
        window.picture("heter");
    }

    void draggingACutRunsTheJobAgainAndUndoes() {
        HeterBench bench;
        const double before = bench.rate();
        const QPointF handle = bench.view().scene()->handleOf(0).center();
        const QPoint to = bench.at(handle - QPointF(0, 3 * HeterScene::kRow));
        QTest::mousePress(&bench.view(), Qt::LeftButton, {}, bench.at(handle));
        QTest::mouseMove(&bench.view(), to);
        QTest::mouseRelease(&bench.view(), Qt::LeftButton, {}, to);
        bench.waitUntilIdle();
        QCOMPARE(bench.design().starts, (std::vector{0, 4, 13}));
        QVERIFY(bench.rate() > 1.5 * before);
        VERIFY_CONTAINS(bench.find<ElidedLabel>("Effect of the last change").text().toStdString(), "over the cuts");
        VERIFY_CONTAINS(bench.document().scenarioText(), "4-12");
        bench.view().setFocus();
        bench.press(Qt::Key_Down, Qt::AltModifier);
        QCOMPARE(bench.design().starts[1], 5);
        bench.document().undoStack()->setIndex(0);
        QCOMPARE(bench.rate(), before);
    }

    void theFederatedJointIsDraggedToo() {
        test::Window window(test::sourcePath("samples/a-client-drops-out"));
        auto& view = window.find<PipelineView>();
        const auto above = [&] { return window.document().workspace()->heter->cuts.at(0).above; };
        const int before = above();
        const QPointF handle = view.scene()->handleOf(0).center();
        const QPoint to = view.fromScene(handle - QPointF(0, 2 * HeterScene::kRow)).toPoint();
        QTest::mousePress(&view, Qt::LeftButton, {}, view.fromScene(handle).toPoint());
        QTest::mouseMove(&view, to);
        window.picture("heter-joint");
        QTest::mouseRelease(&view, Qt::LeftButton, {}, to);
        window.waitUntilIdle();
        QCOMPARE(above(), before - 2);
        VERIFY_CONTAINS(window.document().scenarioText(), "joint: ");
        window.trigger("Move Cut Down");
        QCOMPARE(above(), before - 1);
        window.document().undoStack()->setIndex(0);
        QCOMPARE(above(), before);
    }

    void keysChangeWorkersAndDevices() {
        HeterBench bench;
        bench.view().setFocus();
        for (int presses = 0; presses < 3; ++presses)
            bench.press(Qt::Key_Down);
        VERIFY_CONTAINS(bench.inspected(), "Stage 1 (gpu)");
        bench.trigger("Add a Worker");
        test::findingOf(bench.document().workspace()->findings, "idle_worker");
        bench.trigger("Run on the XPU");
        QVERIFY((bench.design() == heter::Design{{0, 7, 13}, {"cpu", "xpu", "cpu"}, {1, 2, 1}}));
        bench.press(Qt::Key_Return);
        bench.press(Qt::Key_Down);
        bench.trigger("Run on the CPU");
        QCOMPARE(bench.design().starts[1], 8);
        bench.trigger("Copy as device_guard Lines");
        VERIFY_CONTAINS(QApplication::clipboard()->text().toStdString(),
                        "device_guard(\"xpu\"):  # stage 1, 2 workers");
    }

    void microBatchesAndValuesFollowTheCursor() {
        HeterBench bench("workers: [1, 1]", "values", 2);
        const heter::Passage passage = bench.report().flows.value().passages[0][1];
        const auto shows = [&](const QString& text) {
            const HeterScene& scene = *bench.view().scene();
            for (int y = 0; y < scene.size().height(); y += 7)
                for (int x = 0; x < scene.size().width(); x += 13)
                    if (const std::optional<Hit> hit = scene.hitAt(QPointF(x, y)); hit && hit->tooltip.contains(text))
                        return true;
            return false;
        };
        bench.document().setCursor(bench.report().flows.value().stages[0].workers[0].tasks[0].start + 1);
        bench.waitUntilIdle();
        QVERIFY(shows("Micro-batch 1 of thread 0 in step 1 waits") && shows("has not crossed yet"));
        bench.document().setCursor(passage.arrived - 1);
        bench.waitUntilIdle();
        QVERIFY(shows("Micro-batch 1 of thread 0 in step 1 travels") && shows("float32 [2, 384]: "));
    }

    void theSplitsStepsGiveReasons() {
        HeterBench bench;
        for (int presses = 0; presses < 5; ++presses)
            bench.trigger("Next Step of the Split");
        QTableView& table = bench.find<QTableView>("Decisions of the step");
        const QAbstractItemModelTester tester(table.model());
        bench.find<QLineEdit>("Filter the decisions").setText("label");
        QCOMPARE(table.model()->rowCount(), 2);
        table.selectRow(0);
        VERIFY_CONTAINS(bench.inspected(), "Relayed for op 15 (elementwise_sub) in stage 2.");
    }

    void aSuggestionIsAppliedWithItsThroughput() {
        HeterBench bench("workers: [1, 1], available: {cpu: 1, gpu: 1}");
        bench.trigger("Suggest Cuts and Workers");
        const QString promised = bench.find<QTableView>("Suggested designs").model()->index(1, 2).data().toString();
        bench.click("Apply");
        QCOMPARE(bench.design().stages(), 2);
        QCOMPARE(promised.toStdString(), heter::formatSamples(bench.report().flows.value().throughput.samples()));
    }

    void whatCannotBeSplitIsShownInTheGraph() {
        HeterBench bench("workers: [1]");
        const Workspace& workspace = *bench.document().workspace();
        VERIFY_CONTAINS(workspace.findings.front().message, "op 7 (matmul_v2) and op 13 (matmul_v2)");
        const auto marked = graph::findingsOf(workspace, graph::standpointOf(workspace, 0, 0));
        QVERIFY(marked.contains({0, 7}) && marked.contains({0, 13}));
        QVERIFY(locate(workspace, workspace.findings.front().place).selection.op);
        bench.picture("heter-refused");
    }
};

SHARDSCOPE_TEST(HeterPanelTest)

} // namespace shardscope

#include "heter_panel_test.moc"
