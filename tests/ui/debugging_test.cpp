#include "analysis/divergence.h"
#include "tests/support/job_kinds.h"
#include "tests/support/window.h"
#include "ui/scene/history_scene.h"
#include "ui/widgets/elided_label.h"
#include "ui/widgets/scene_view.h"

#include <QLabel>
#include <QLineEdit>
#include <QTableView>
#include <QTreeWidget>

namespace shardscope {

using namespace test;

/// Each test walks through a story of the manual.
class DebuggingTest : public QObject {
    Q_OBJECT

    static void enter(Window& window, const QString& field, const QString& text) {
        auto& edit = window.find<QLineEdit>(field);
        edit.setFocus();
        edit.clear();
        QTest::keyClicks(&edit, text);
        QTest::keyClick(&edit, Qt::Key_Return);
        window.waitUntilIdle();
    }
    static std::string sentence(Window& window) { return window.find<ElidedLabel>("sentence").text().toStdString(); }
    static std::string figure(Window& window, const QString& list, int row = 0) {
        return window.find<QTreeWidget>(list).topLevelItem(row)->text(1).toStdString();
    }
    static std::shared_ptr<const HistoryScene> scene(Window& window) {
        return std::dynamic_pointer_cast<const HistoryScene>(window.panel("history").picture(true).value().scene);
    }
    static void clickAt(Window& window, const QRectF& area) {
        auto& view = window.find<SceneView>("Element history");
        view.reveal(area);
        QTest::mouseClick(&view, Qt::LeftButton, {}, view.fromScene(area.center()).toPoint());
        window.waitUntilIdle();
    }

private slots:
    void aWrongOutputLeadsToItsOp() {
        Window window(sourcePath("samples/bias-counted-twice"));
        window.find<QWidget>("wrongValue");
        window.press(Qt::Key_F7);
        VERIFY_CONTAINS(sentence(window), "'z' differs from one device");
        QCOMPARE(window.document().selection().op->op().shortType(), "add");
        VERIFY_CONTAINS(scene(window)->history().text(), "b[0] = ");
        window.picture("debug-wrong-value");
    }

    void gradientsAreTwiceTooLarge() {
        Window window(sourcePath("samples/gradients-twice-too-large"));
        window.press(Qt::Key_F7);
        VERIFY_CONTAINS(sentence(window), "The gradients are 2.0 times the reference");
        const HistoryNode root = scene(window)->history().nodes().front();
        QCOMPARE(root.how, "sum of 2 terms");
        QVERIFY(std::abs(root.value.value() / root.expected.value() - 2) < 1e-3);
        window.picture("debug-gradients");
    }

    void aNanIsRunToAndFollowedBack() {
        Window window(sourcePath("samples/where-is-the-nan-born"));
        window.panel("history");
        enter(window, "New breakpoint", "nan or imf");
        VERIFY_CONTAINS(window.find<QLabel>("breakpointProblem").text().toStdString(), "starts with one of");
        enter(window, "New breakpoint", "nan or inf");
        enter(window, "New watch", "max(sharp)");
        window.trigger("Restart");
        window.press(Qt::Key_F5);
        const Moment first = window.document().cursor();
        VERIFY_CONTAINS(sentence(window), "exp makes Inf in weights[");
        VERIFY_CONTAINS(figure(window, "Breakpoint list"), "1 of ");
        const std::vector<HistoryNode> nodes = scene(window)->history().nodes();
        QCOMPARE(nodes[0].valueText(), "Inf");
        VERIFY_CONTAINS(figure(window, "Watch list"), nodes[1].valueText());
        window.picture("debug-nan");

        window.press(Qt::Key_F5);
        QVERIFY(window.document().cursor() > first);
        VERIFY_CONTAINS(figure(window, "Breakpoint list"), "2 of ");
        window.press(Qt::Key_F5, Qt::ShiftModifier);
        QCOMPARE(window.document().cursor(), first);

        window.trigger("Reload");
        QCOMPARE(window.document().marks().breakpoints.size(), 1U);
        auto& list = window.find<QTreeWidget>("Breakpoint list");
        list.topLevelItem(0)->setCheckState(0, Qt::Unchecked);
        window.press(Qt::Key_F5);
        QCOMPARE(window.document().cursor(), window.document().recording()->end);
        list.setFocus();
        list.setCurrentItem(list.topLevelItem(0));
        window.press(Qt::Key_Delete);
        QVERIFY(window.document().marks().breakpoints.empty());
    }

    void aNumberIsFollowedAcrossRanks() {
        Window window(sourcePath("samples/where-does-it-come-from"));
        window.document().jumpTo({{.process = 0, .variable = "out"}, kNever});
        window.trigger("Values as a Table");
        auto& table = window.find<QTableView>("Table of the values");
        const QPoint cell = table.visualRect(table.model()->index(3, 1)).center();
        QTest::mouseClick(table.viewport(), Qt::LeftButton, {}, cell);
        QTest::mouseDClick(table.viewport(), Qt::LeftButton, {}, cell);
        window.waitUntilIdle();
        window.find<SceneView>("Element history");
        QCOMPARE(scene(window)->history().nodes().front().name, "out[3, 1]");
        window.picture("debug-history");

        const auto before = scene(window);
        const std::vector<HistoryNode>& nodes = before->history().nodes();
        const auto folded = static_cast<int>(
            std::ranges::find_if(nodes, [](const HistoryNode& node) { return node.folded && node.held.process == 1; }) -
            nodes.begin());
        QVERIFY(folded < std::ssize(nodes));
        clickAt(window, before->cardOf(folded));
        QCOMPARE(window.document().cursor(), nodes[folded].held.written);
        QCOMPARE(window.document().selection().process, 1);
        QCOMPARE(scene(window), before);
        clickAt(window, before->handleOf(folded));
        QVERIFY(scene(window)->history().nodes().size() > nodes.size());
    }

    void eachKindOfJobIsDebugged_data() { addJobKinds(); }

    void eachKindOfJobIsDebugged() {
        QFETCH(int, kind);
        const JobOfKind job(kind);
        Window window(job.scenario());
        window.panel("history");
        VERIFY_CONTAINS(window.find<QLabel>("reference").text().toStdString(),
                        job.twin ? "agree with one device" : "No value is checked");
        enter(window, "New breakpoint", "op square in step 2 on " + QString::fromStdString(job.worker));
        enter(window, "New watch", "b.w[5]");
        window.trigger("Restart");
        window.press(Qt::Key_F5);
        QVERIFY(scene(window)->history().nodes().front().name.starts_with("mixed["));
        window.picture(QString("debug-kind-%1").arg(kind));

        window.openAndWait(job.scenario("faults: [{" + job.edit("9") + "}]", "edited.yaml"));
        window.press(Qt::Key_F7);
        VERIFY_CONTAINS(sentence(window), "'b.w' differs from ");
        QCOMPARE(scene(window)->history().nodes().front().valueText(), "9");
        window.picture(QString("debug-kind-%1-edited").arg(kind));
    }

    void keysStepIntoAndOutOfAReshard() {
        Window window(sourcePath("samples/where-does-it-come-from"));
        window.panel("history");
        const auto scopes = [&] { return window.find<QLabel>("scopes").text(); };
        for (int tries = 0; tries < 10 && !scopes().contains("reshard"); ++tries)
            window.press(Qt::Key_F11);
        QVERIFY(scopes().startsWith("rank 0 › step 1 › forward › reshard of "));
        window.press(Qt::Key_F11, Qt::ControlModifier);
        QVERIFY(scopes().endsWith("forward"));
        window.press(Qt::Key_F10, Qt::ShiftModifier);
        QVERIFY(scopes().endsWith("forward"));
    }
};

SHARDSCOPE_TEST(DebuggingTest)

} // namespace shardscope

#include "debugging_test.moc"
