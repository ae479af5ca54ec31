#include "tests/support/traces.h"
#include "tests/support/window.h"

#include <QAbstractItemModelTester>
#include <QClipboard>
#include <QGuiApplication>
#include <QLineEdit>
#include <QTabBar>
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
