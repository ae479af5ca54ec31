// The walk-throughs of docs/forks.md, docs/schedules.md and docs/shrinking.md, so that they stay true.

#include "tests/support/window.h"
#include "ui/fork/fork_view.h"
#include "ui/widgets/text_block.h"
#include "workspace/forks.h"

#include <QAbstractItemModelTester>
#include <QComboBox>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QTabBar>
#include <QTreeView>

namespace shardscope {
using namespace test;

class WhatIfTest : public QObject {
    Q_OBJECT

    static std::string outcomeIn(Window& window) {
        return window.find<QAbstractButton>("outcome").text().toStdString();
    }
    static std::string resultOf(Window& window, const QString& verb) {
        return window.find<TextBlock>("Result of " + verb).toPlainText().toStdString();
    }
    static ForkView& viewIn(Window& window) {
        return static_cast<ForkView&>(window.find<QWidget>("Timelines of the two runs"));
    }
    static void showTab(Window& window, const QString& title) {
        auto& tabs = window.find<QTabBar>("Parts of the comparison");
        for (int tab = 0; tab < tabs.count(); ++tab)
            if (tabs.tabText(tab) == title)
                QTest::mouseClick(&tabs, Qt::LeftButton, {}, tabs.tabRect(tab).center());
        window.waitUntilIdle();
    }
    static void choose(Window& window, const QString& field, const QString& item) {
        window.find<QComboBox>(field).setCurrentText(item);
        window.waitUntilIdle();
    }

private slots:
    void forksAtTheCursor() {
        Window window;
        window.click("sample one-slow-link");
        window.picture("fork-slow-link");
        const WorkspacePtr parent = window.document().state().workspace;
        const TimelineFrame frame = viewIn(window).scene()->frame();
        QTest::mouseClick(&viewIn(window), Qt::LeftButton, {},
                          QPoint(static_cast<int>(frame.xOf(parent->recording->end * 3 / 4)), frame.body.top() + 4));
        const Moment cursor = window.document().cursor();
        QVERIFY(std::abs(cursor - parent->recording->end * 3 / 4) < parent->recording->end / 100);

        choose(window, "Fault", "Kill a process");
        choose(window, "Process", "rank 3");
        window.click("Fork");
        QCOMPARE(outcomeIn(window), "Failed");
        QCOMPARE(window.document().workspace()->parent, parent);
        QCOMPARE(window.document().recording()->processes[3].endedAt, cursor);
        VERIFY_CONTAINS(window.document().scenarioText(), "kill: rank 3");
        QCOMPARE(window.find<QComboBox>("Process").currentText(), "rank 3");
        QVERIFY(viewIn(window).scene()->differenceBounds().isEmpty());
        window.picture("fork-killed");
        window.trigger("Undo Fork");
        QCOMPARE(window.document().state().workspace, parent);
        window.click("Remove Fault 1");
        QVERIFY(interventionsOf(*window.document().workspace()).faults.empty());
    }

    void followsAnEditedValue() {
        Window window(sourcePath("samples/how-a-gradient-is-summed"));
        window.panel("fork");
        window.picture("fork-none");
        window.document().jumpTo(
            {{.process = 1, .variable = "w2", .element = 3}, window.document().recording()->end / 2});
        choose(window, "Fault", "Edit a value");
        window.find<QLineEdit>("Number").setText("many");
        window.click("Fork");
        VERIFY_CONTAINS(window.find<QLabel>("Why the fault cannot be made").text().toStdString(), "but is 'many'");
        window.find<QLineEdit>("Number").setText("5");
        window.click("Fork");
        window.trigger("Go to the First Differing Value");
        QCOMPARE(window.document().selection().process, 1);
        QVERIFY(window.document().selection().op);
        window.document().setTheme(Theme::dark());
        window.picture("fork-edited");

        showTab(window, "Values");
        auto& table = window.find<QTreeView>("Figures of the two runs");
        const QAbstractItemModelTester tester(table.model());
        QCOMPARE(table.model()->index(0, 2).data().toString(), "differs");
        QTest::mouseClick(table.viewport(), Qt::LeftButton, {}, table.visualRect(table.model()->index(0, 0)).center());
        QCOMPARE(window.document().selection().variable, "loss");
        window.picture("fork-values");
        for (const char* tab : {"Memory", "Ops", "Busy Time", "Bytes"}) {
            showTab(window, tab);
            QVERIFY(table.model()->rowCount() >= 4);
        }
        window.picture("fork-bytes");
    }

    void restartsAServer() {
        Window window;
        window.click("sample server-restarts");
        window.panel("fork");
        QVERIFY(!viewIn(window).scene()->differenceBounds().isEmpty());
        window.picture("fork-restart");
        QTest::mouseClick(&viewIn(window), Qt::LeftButton, {},
                          viewIn(window).scene()->differenceBounds().center().toPoint());
        QCOMPARE(window.document().selection().op->op().type, "distributed_lookup_table");
    }

    void findsAndRunsTheOrderingThatHangs() {
        Window window;
        window.click("sample hang-that-comes-and-goes");
        QCOMPARE(outcomeIn(window), "Finished");
        window.panel("fork");
        window.trigger("Check the Schedule for Hangs and Races");
        VERIFY_CONTAINS(resultOf(window, "Check Schedule"), "hangs if a device runs one collective at a time");
        window.picture("schedule-check");
        window.click("Run the Ordering That Hangs");
        QCOMPARE(outcomeIn(window), "Hang");
        QCOMPARE(window.find<QComboBox>("Collectives").currentText(), "one at a time");
        window.picture("schedule-hang");
    }

    void goesToARace() {
        Window window;
        window.click("sample read-before-the-wait");
        window.panel("fork");
        showTab(window, "Schedule");
        window.click("Check Schedule");
        window.click("Go to the Race");
        QCOMPARE(window.document().selection().op->op().type, "pd_op.scale");
        window.picture("schedule-race");
    }

    void shrinksAMismatch() {
        Window window;
        window.click("sample shrink-a-mismatch");
        window.panel("fork");
        window.trigger("Shrink the Failing Job");
        VERIFY_CONTAINS(resultOf(window, "Shrink the Job"), "no reduction is left");
        window.picture("shrink");
        window.click("Open the Small Job");
        QCOMPARE(window.document().recording()->processes.size(), 2U);
        QCOMPARE(outcomeIn(window), "Hang");
        window.trigger("Undo Shrink");
        QCOMPARE(window.document().recording()->processes.size(), 8U);
    }
};

SHARDSCOPE_TEST(WhatIfTest)

} // namespace shardscope

#include "what_if_test.moc"
