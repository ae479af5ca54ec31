#include "tests/support/window.h"
#include "ui/scene/tables_scene.h"
#include "workspace/tables_messages.h"
#include "workspace/tables_report.h"

#include <QCheckBox>
#include <QDialog>
#include <QLabel>
#include <QLineEdit>
#include <QSpinBox>
#include <QTableView>
#include <QUndoStack>

namespace shardscope {
using namespace test;

namespace {

QString gridText(const QTableView& grid, int row, const QString& column) {
    for (int index = 0; index < grid.model()->columnCount(); ++index)
        if (grid.model()->headerData(index, Qt::Horizontal) == column)
            return grid.model()->index(row, index).data().toString();
    return "no such column";
}

void clickGridRow(Window& window, QTableView& grid, int row) {
    const QModelIndex index = grid.model()->index(row, 0);
    grid.scrollTo(index);
    QTest::mouseClick(grid.viewport(), Qt::LeftButton, {}, grid.visualRect(index).center());
    window.waitUntilIdle();
}

} // namespace

class TablesPanelTest : public QObject {
    Q_OBJECT

    WorkspacePtr m_run;

private slots:
    void initTestCase() {
        Progress progress;
        m_run = must(openWorkspace({sourcePath("samples/hot-server")}, {}, progress));
    }

    void stepsVisitEveryMessageOnceInBothDirections() {
        const std::vector<ps::MessageId> order = messageOrder(*m_run->ps);
        QVERIFY(order.size() > 100);
        for (const Direction direction : {Direction::Forwards, Direction::Backwards}) {
            Located at{.moment = direction == Direction::Forwards ? 0 : m_run->recording->end + 1};
            std::vector<ps::MessageId> seen;
            while (const auto next = messageBeside(*m_run, order, at.moment.value_or(0), at.selection, direction)) {
                seen.insert(direction == Direction::Forwards ? seen.end() : seen.begin(), *next);
                at = locateMessage(*m_run, *next, at.selection);
                QVERIFY(seen.size() <= order.size());
            }
            QVERIFY(seen == order);
        }
    }

    void aPushLeadsToItsRowAndItsKey() {
        Window window;
        window.show(m_run);
        window.picture("tables");
        const std::vector<ps::MessageId> order = messageOrder(*m_run->ps);
        const auto current = [&] {
            return messageAt(*m_run, order, window.document().cursor(), window.document().selection()).value();
        };
        const ps::MessageId first = current();
        window.press(Qt::Key_BracketLeft);
        QCOMPARE(placeInOrder(*m_run->ps, order, current()) + 1, placeInOrder(*m_run->ps, order, first));
        window.press(Qt::Key_BracketRight);
        QCOMPARE(current(), first);

        const ps::Exchange& push = m_run->ps->messages[first];
        QCOMPARE(push.command, ps::Command::PushSparse);
        auto& carried = window.find<QTableView>("Rows of the message");
        QCOMPARE(carried.model()->rowCount(), push.keys);
        QCOMPARE(gridText(carried, 0, "ids"), QString::number(push.rows->counts[0]));
        const double shows = gridText(carried, 0, "show").toDouble();
        QVERIFY(shows > 0);
        clickGridRow(window, carried, 0);
        QCOMPARE(window.document().selection().key, push.rows->keys[0]);

        window.trigger("Browse the Rows");
        auto& rows = window.find<QTableView>("Rows");
        const int row = rows.currentIndex().row();
        QCOMPARE(gridText(rows, row, "key"), QString::number(push.rows->keys[0]));
        const double stored = gridText(rows, row, "show").toDouble();
        window.picture("tables-rows");
        auto& shards = window.find<QTableView>("Shards");
        clickGridRow(window, shards, 1);
        QCOMPARE(QString::number(rows.model()->rowCount()), gridText(shards, 1, "rows"));

        window.trigger("Follow a Key");
        auto& fields = window.find<QTableView>("Fields of the row");
        QCOMPARE(gridText(fields, 3, "field"), "show");
        QCOMPARE(gridText(fields, 3, "after").toDouble(), stored);
        QCOMPARE(gridText(fields, 3, "before").toDouble() + shows, stored);
        window.picture("tables-key");
        clickGridRow(window, window.find<QTableView>("Events of the key"), 0);
        QCOMPARE(gridText(fields, 3, "before"), "–");
        QVERIFY(window.document().cursor() < push.served);
    }

    void aDenseTableShowsItsWeights() {
        Window window;
        window.show(m_run);
        Selection selection;
        selection.table = 1;
        window.document().select(selection);
        window.trigger("Browse the Rows");
        const auto push = std::ranges::find_if(m_run->ps->messages, [](const ps::Exchange& message) {
            return message.command == ps::Command::PushDense && message.server == 0;
        });
        auto& weights = window.find<QTableView>("Weights");
        window.document().setCursor(push->served);
        window.waitUntilIdle();
        QCOMPARE(weights.model()->rowCount(), std::ssize(push->rows->values));
        VERIFY_CONTAINS(weights.model()->index(1, 1).data().toString().toStdString(), "[1]");
        VERIFY_CONTAINS(weights.model()->index(1, 2).data(Qt::ToolTipRole).toString().toStdString(), "Just changed");
        window.picture("tables-weights");
        clickGridRow(window, window.find<QTableView>("Slices"), 1);
        QCOMPARE(gridText(weights, 0, "index").toInt(), std::ssize(push->rows->values));
    }

    void aTopKeyInThePictureOpensItsLife() {
        Window window;
        window.show(m_run);
        auto& canvas = window.find<QWidget>("Traffic between trainers and servers");
        const TablesScene scene(tablesPictureOf(window.document().state(), {}).value(), canvas.size(), false);
        const qreal scale =
            std::min({1.0, canvas.width() / scene.size().width(), canvas.height() / scene.size().height()});
        QTest::mouseClick(&canvas, Qt::LeftButton, {},
                          ((scene.keysBox().topLeft() + QPointF(10, 46)) * scale).toPoint());
        window.waitUntilIdle();
        QCOMPARE(window.document().selection().key,
                 ps::hotKeysAt(*m_run->ps, window.document().cursor(), {}, 1)[0].traffic.key);
        QVERIFY(window.find<QTableView>("Events of the key").model()->rowCount() > 2);
    }

    void idsAloneAreCountedAgainAndSwept() {
        const Scratch scratch;
        std::string text;
        for (int sample = 0; sample < 2000; ++sample)
            text += fmt::format("click:{} user:{} city:{}\n", sample % 2, sample * 7919 % 100003, sample * sample % 40);
        Window window(scratch.write("part-0", text));
        const auto servers = [&] { return window.document().workspace()->tables->load.value().servers; };
        window.find<QSpinBox>("Servers").setValue(8);
        window.waitUntilIdle();
        QCOMPARE(servers(), 8);
        window.picture("tables-ids");
        window.document().undoStack()->undo();
        window.waitUntilIdle();
        QCOMPARE(window.find<QSpinBox>("Servers").value(), 4);

        window.trigger("Sweep a Setting");
        window.click("Run Sweep");
        auto& results = window.find<QTableView>("Results of the sweep");
        QCOMPARE(gridText(results, 0, "over mean"), "1.00");
        window.picture("tables-sweep");
        clickGridRow(window, results, 1);
        QTest::keyClick(&results, Qt::Key_Return);
        window.waitUntilIdle();
        QCOMPARE(servers(), 2);

        window.trigger("Show Table Settings and Defaults");
        window.find<QLineEdit>("Find a setting").setText("shard_num");
        QCOMPARE(gridText(window.find<QTableView>("Settings"), 0, "value"), "1000");
        QCOMPARE(gridText(window.find<QTableView>("Settings"), 0, "from"), "default");
    }

    void countingOptionsAreThoseOfTheCommandLine() {
        const Scratch scratch;
        Window window(scratch.write("part-0", "user:5 city:7\nuser:6 city:8\nuser:9 city:3\nuser:4 city:2\n"));
        window.trigger("Counting Options…");
        auto& dialog = window.find<QDialog>();
        window.find<QLineEdit>("Slots", &dialog).setText("city");
        window.find<QLineEdit>("Padding id", &dialog).setText("7");
        window.find<QLineEdit>("Samples to read", &dialog).setText("3");
        window.find<QLineEdit>("Server memory", &dialog).setText("lots");
        VERIFY_CONTAINS(window.find<QLabel>("Problem", &dialog).text().toStdString(), "a size such as");
        window.picture("tables-options", &dialog);
        window.find<QLineEdit>("Server memory", &dialog).setText("64");
        window.click("Count", &dialog);
        QCOMPARE(window.document().workspace()->tables->load.value().total().rows, 2);
        QCOMPARE(window.document().workspace()->findings.front().code, "server_memory");
    }

    void inferenceStandsBesideItsOriginal() {
        SKIP_WITHOUT_SHARED();
        Progress progress;
        Window window;
        window.show(
            must(openWorkspace({sharedPath("corpus/paddle/ps-plan/infer-wide-deep")}, {.planOnly = true}, progress)));
        window.panel("passes");
        for (int pass = 0; pass < 10; ++pass)
            window.trigger("Next Pass");
        const QAbstractItemModel& ops = *window.find<QTableView>("Ops").model();
        QString before, after;
        for (int row = 0; row < ops.rowCount(); ++row) {
            before += ops.index(row, 1).data().toString();
            after += ops.index(row, 2).data().toString();
        }
        QVERIFY(before.contains("lookup_table") && !before.contains("distributed_lookup_table"));
        QVERIFY(after.contains("distributed_lookup_table"));
    }

    void theCommandLineTellsTheSame() {
        const std::string sample = sourcePath("samples/hot-server").string();
        const ps::HotKey top = ps::hotKeysAt(*m_run->ps, m_run->recording->end, {}, 1)[0];
        VERIFY_CONTAINS(runShardscope({"tables", sample, "--key", std::to_string(top.traffic.key)}).out, "created");
        const Scratch scratch;
        const std::string picture = scratch.path("t.svg").string();
        QCOMPARE(runShardscope({"export", sample, "--view", "tables", "--out", picture}).err, "");
        QFile file(qt(picture));
        QVERIFY(file.open(QFile::ReadOnly));
        VERIFY_CONTAINS(file.readAll().toStdString(), fmt::format(">{}<", top.traffic.key));
    }
};

SHARDSCOPE_TEST(TablesPanelTest)

} // namespace shardscope

#include "tables_panel_test.moc"
