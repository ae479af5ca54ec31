#include "tests/support/traces.h"
#include "tests/support/window.h"
#include "ui/welcome/library.h"
#include "ui/widgets/elided_label.h"
#include "workspace/standpoint.h"

#include <QAbstractItemModelTester>
#include <QClipboard>
#include <QFileDialog>
#include <QGuiApplication>
#include <QHeaderView>
#include <QLineEdit>
#include <QMenu>
#include <QTabBar>
#include <QTimer>
#include <QTreeView>
#include <QUndoStack>

namespace shardscope {

using namespace test;

class TracePanelTest : public QObject {
    Q_OBJECT

private slots:
    void showsFiguresAndEditsAClock() {
        const Scratch folder;
        MadeUpJob{.extra = [](int rank, int) { return rank == 2 ? 400 : 0; }}.open(folder);
        Window window(folder.path());
        Panel& panel = window.panel("trace");
        auto& tabs = window.find<QTabBar>({}, &panel);
        auto& view = window.find<QTreeView>({}, &panel);
        const QAbstractItemModelTester tester(view.model());
        const auto click = [&](int row, int column) {
            QTest::mouseClick(view.viewport(), Qt::LeftButton, {},
                              view.visualRect(view.model()->index(row, column)).center());
        };
        for (int tab = tabs.count(); tab-- > 0;) {
            tabs.setCurrentIndex(tab);
            QVERIFY(view.model()->rowCount() > 0);
        }
        click(1, 0);
        QCOMPARE(window.document().selection().process, 1);
        window.trigger("Copy the Table as CSV");
        VERIFY_CONTAINS(QGuiApplication::clipboard()->text().toStdString(), "rank 2,6000.000,5600.000,400.000,0.000");

        tabs.setCurrentIndex(8);
        view.edit(view.model()->index(1, 1));
        auto& editor = window.find<QLineEdit>({}, &panel);
        editor.selectAll();
        QTest::keyClicks(&editor, "-12.5");
        QTest::keyClick(&editor, Qt::Key_Return);
        QTRY_COMPARE(window.document().workspace()->trace->facts.clocks[1].offset, -12'500);
        QCOMPARE(view.model()->index(1, 2).data().toString(), "chosen");
        window.document().undoStack()->undo();
        QCOMPARE(window.document().workspace()->trace->facts.clocks[1].offset, 0);
    }

    void opensOnTheSlowRankWhileItHoldsTheOthersUp() {
        Window window(samplesFolder() / "which-rank-is-slow");
        QCOMPARE(window.document().selection().process, 2);
        QCOMPARE(describeActivity(*window.document().recording(), 2, window.document().cursor()),
                 "Rank 2 runs augment.");
    }

    void everyTabFitsWhicheverCameBefore() {
        Window window(samplesFolder() / "which-rank-is-slow");
        Panel& panel = window.panel("trace");
        auto& tabs = window.find<QTabBar>({}, &panel);
        auto& view = window.find<QTreeView>({}, &panel);
        for (int step = 1; step <= 2 * tabs.count(); ++step) {
            tabs.setCurrentIndex(step < tabs.count() ? step : step * 3 % tabs.count());
            window.waitUntilIdle();
            if (view.model()->rowCount() == 0)
                continue;
            QVERIFY2(view.header()->length() <= view.viewport()->width(),
                     qPrintable(tabs.tabText(tabs.currentIndex())));
            QVERIFY(view.columnWidth(0) >=
                    view.fontMetrics().horizontalAdvance(view.model()->index(0, 0).data().toString()));
        }
    }

    void commandSearchReachesATab() {
        Window window(samplesFolder() / "which-rank-is-slow");
        window.press(Qt::Key_K, Qt::ControlModifier);
        QTest::keyClicks(&window.find<QLineEdit>("Command"), "stragg");
        window.press(Qt::Key_Return);
        const auto& tabs = window.find<QTabBar>({}, &window.panel("trace"));
        QCOMPARE(tabs.tabText(tabs.currentIndex()), "Stragglers");
    }

    void theInspectorShowsASpansArguments() {
        const Scratch folder;
        MadeUpJob().open(folder);
        Window window(folder.path());
        const Recording& recording = *window.document().recording();
        const Span span = rowSpan(recording, recording.processes[2].lanes[1], 0, 1);
        window.panel("inspector");
        window.document().jumpTo({selectionOf(recording, span), span.end});
        window.waitUntilIdle();
        window.trigger("Copy as Text");
        QVERIFY(QGuiApplication::clipboard()->text().contains(QRegularExpression("Arguments\\s+stream\\W+9")));
    }

    void comparesWithAnotherRecording() {
        const Scratch before;
        const Scratch after;
        const Scratch broken;
        MadeUpJob{}.open(before);
        MadeUpJob{.extra = [](int rank, int) { return rank == 2 ? 400 : 0; }}.open(after);
        broken.write("notes.txt", "no trace");
        Window window(before.path());
        Panel& panel = window.panel("trace");
        auto& tabs = window.find<QTabBar>({}, &panel);
        const int ownTabs = tabs.count();
        const auto choose = [&](const QString& entry, const std::filesystem::path& path) {
            window.action("Compare With…").trigger();
            auto* menu = panel.findChild<QMenu*>();
            QVERIFY(menu->isVisible());
            menu->close();
            QTimer answer;
            connect(&answer, &QTimer::timeout, &panel, [&] {
                if (auto* dialog = panel.findChild<QFileDialog*>()) {
                    dialog->findChild<QLineEdit*>("fileNameEdit")->setText(qt(path.string()));
                    static_cast<QDialog*>(dialog)->accept();
                }
            });
            answer.start(10);
            for (QAction* action : menu->actions())
                if (action->text() == entry)
                    action->trigger();
        };
        const auto csv = [&] {
            window.trigger("Copy the Table as CSV");
            return QGuiApplication::clipboard()->text().toStdString();
        };

        choose("A File…", before.path() / "0.json");
        choose("A Folder…", after.path());
        window.waitUntilIdle();
        QCOMPARE(tabs.tabText(tabs.currentIndex()), "Change by Op");
        VERIFY_CONTAINS(csv(), "gemm,16,16,4000.000,4400.000,400.000,0.1");
        VERIFY_CONTAINS(window.find<ElidedLabel>({}, &panel).text().toStdString(), "A step takes 1.1 ms in A");
        window.picture("comparison");
        tabs.setCurrentIndex(ownTabs + 2);
        VERIFY_CONTAINS(csv(), "gemm,rank 2,4,4,1000.000,1400.000,400.000,0.4");
        tabs.setCurrentIndex(ownTabs + 1);
        const std::string byRank = csv();
        VERIFY_CONTAINS(byRank, "rank 3,8,8,1100.000,1500.000,400.000");

        choose("A File…", broken.path() / "notes.txt");
        window.waitUntilIdle();
        VERIFY_CONTAINS(window.banner(), "notes.txt");
        QCOMPARE(csv(), byRank);

        // Rank 3 is not in B, so that neither its time there nor its change is known.
        choose("A File…", after.path() / "0.json");
        window.waitUntilIdle();
        VERIFY_CONTAINS(csv(), "rank 3,8,0,1100.000,,,");
        choose("Stop Comparing", {});
        QCOMPARE(tabs.count(), ownTabs);

        choose("A Folder…", after.path());
        window.waitUntilIdle();
        window.openAndWait(after.path());
        window.panel("trace");
        QCOMPARE(tabs.count(), ownTabs);
    }

    void theGraphFollowsAMeasuredProgram() {
        const Scratch folder;
        std::filesystem::copy(sourcePath("samples/gpt-from-annotations/main.pdmodel"), folder.path());
        std::string events = "[";
        const auto add = [&](std::string_view name, std::string_view category, int thread, int start, int length) {
            events += fmt::format("{{\"ph\": \"X\", \"name\": \"{}\", \"cat\": \"{}\", \"pid\": 1, \"tid\": {}, "
                                  "\"ts\": {}, \"dur\": {}}},",
                                  name, category, thread, start, length);
        };
        add("ProfileStep#1", "ProfileStep", 1, 0, 1000);
        add("layer_norm", "Operator", 1, 100, 200);
        add("compute", "OperatorInner", 1, 120, 160);
        add("matmul_v2", "Operator", 2, 400, 300);
        add("not_in_the_program", "Operator", 2, 700, 100);
        events.back() = ']';
        folder.write("run.json", events);
        const WorkspacePtr open = openTrace(folder.path());
        const auto typeAt = [&](Moment cursor) -> std::string {
            const graph::Standpoint at = graph::standpointOf(*open, 0, cursor);
            return at.op.valid() ? at.subject.program->op(at.op).type : "";
        };
        QCOMPARE(typeAt(50000), "");
        QCOMPARE(typeAt(200000), "layer_norm");
        QCOMPARE(typeAt(350000), "layer_norm");
        QCOMPARE(typeAt(500000), "matmul_v2");
        QCOMPARE(typeAt(750000), "matmul_v2");

        const graph::Standpoint at = graph::standpointOf(*open, 0, 200000);
        const graph::OpGraph ops(at.subject.program);
        const std::vector<graph::OpTiming> timings = graph::timingsOf(*open, at, ops);
        QCOMPARE(timings[ops.flow().positionOf(at.op)].spent, 200000);
        QCOMPARE(timings[ops.flow().positionOf(graph::standpointOf(*open, 0, 500000).op)].spent, 300000);
    }

    void theTimelineShowsTheCriticalPath() {
        Window window(sourcePath("samples/which-rank-is-slow"));
        Panel& timeline = window.panel("timeline");
        const QImage before = window.picture({}, &timeline);
        window.trigger("Show the Critical Path");
        QVERIFY(window.picture("critical-path", &timeline) != before);
    }
};

SHARDSCOPE_TEST(TracePanelTest)

} // namespace shardscope

#include "trace_panel_test.moc"
