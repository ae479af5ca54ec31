#include "tests/support/window.h"
#include "ui/reshard/moves_table.h"
#include "ui/reshard/reshard_panel.h"
#include "ui/widgets/scene_view.h"

#include <QAbstractItemModelTester>
#include <QAbstractItemView>
#include <QApplication>
#include <QClipboard>
#include <QComboBox>
#include <QHeaderView>
#include <QLabel>
#include <QLineEdit>
#include <QMenu>

namespace shardscope {
namespace {

using namespace test;
using Side = ReshardScene::Side;

/// The window on the Reshard perspective, with a sample open or else as the workbench.
class Bench : public Window {
public:
    explicit Bench(std::string_view sample = {}) {
        if (!sample.empty())
            openAndWait(sourcePath("samples") / sample);
        showPerspective("reshard");
        waitUntilIdle();
        m_panel = &static_cast<ReshardPanel&>(panel("reshard"));
        view().setFocus();
    }

    void openTinyModel(const Scratch& scratch, const std::string& keys) {
        openAndWait(scratch.write("scenario.yaml",
                                  "model: {layers: 1, hidden: 8, heads: 2, sequence: 4, vocabulary: 8}\n" + keys));
        showPerspective("reshard");
        waitUntilIdle();
    }

    const ReshardScene& scene() const { return *m_panel->scene(); }
    const ReshardRequest& move() const { return scene().story().plan.request; }
    SceneView& view() { return find<SceneView>("Move"); }
    std::string note() { return find<QLabel>("Note").text().toStdString(); }

    void clickAt(QPointF point) {
        QTest::mouseClick(&view(), Qt::LeftButton, {}, view().fromScene(point).toPoint());
        waitUntilIdle();
    }

    void clickChip(Side side, std::optional<int> meshAxis) {
        for (const ReshardScene::Control& control : scene().controls())
            if (control.side == side && control.meshAxis == meshAxis)
                return clickAt(control.bounds.center());
    }

    void place(Side side, int meshAxis, const QString& entry) {
        clickChip(side, meshAxis);
        auto* menu = qobject_cast<QMenu*>(QApplication::activePopupWidget());
        for (QAction* action : menu ? menu->actions() : QList<QAction*>())
            if (action->text().startsWith(entry))
                QTest::mouseClick(menu, Qt::LeftButton, {}, menu->actionGeometry(action).center());
        waitUntilIdle();
    }

    void type(QLineEdit& field, const QString& text) {
        field.selectAll();
        QTest::keyClicks(&field, text);
        QTest::keyClick(&field, Qt::Key_Return);
        waitUntilIdle();
    }

    void typeMesh(const QString& ranks) {
        clickChip(Side::Source, std::nullopt);
        type(find<QLineEdit>("Ranks", QApplication::activePopupWidget()), ranks);
    }

    /// Walks down a combo box with the keys.
    void choose(const QString& box, const QString& entry) {
        auto& combo = find<QComboBox>(box);
        combo.showPopup();
        QTest::keyClick(combo.view(), Qt::Key_Home);
        for (int row = 0; row < combo.findText(entry); ++row)
            QTest::keyClick(combo.view(), Qt::Key_Down);
        QTest::keyClick(combo.view(), Qt::Key_Return);
        waitUntilIdle();
    }

private:
    ReshardPanel* m_panel = nullptr;
};

} // namespace

class ReshardPanelTest : public QObject {
    Q_OBJECT

private slots:
    void aModelThatWasWrittenDirectlyOffersThePasses() {
        const Scratch scratch;
        Bench bench;
        bench.openTinyModel(scratch, "parallel: {dp: 64, mp: 2}\nfidelity: shapes");
        bench.trigger("Split by the Passes");
        QVERIFY(bench.find<MovesTable>().model()->rowCount() > 0);
        QCOMPARE(bench.move().from.text().substr(bench.move().from.text().find(" on ")), " on 64x2");
    }

    void stepsTileByTileBothWays() {
        Bench window;
        window.picture("reshard-workbench");
        window.press(Qt::Key_J, Qt::ShiftModifier);
        QCOMPARE(window.scene().position(), 0);
        window.press(Qt::Key_L);
        QVERIFY(window.scene().caption().startsWith("Rank 0 gets [0:512, 512:1024] from rank 1, 1 MiB"));
        const QImage first = window.picture({}, &window.view());
        window.press(Qt::Key_L);
        QVERIFY(window.picture({}, &window.view()) != first);
        window.press(Qt::Key_J);
        QCOMPARE(window.picture({}, &window.view()), first);

        QTest::keyClick(&window.view(), Qt::Key_K);
        QTRY_VERIFY(window.scene().position() > 1.1);
        window.press(Qt::Key_K);
        QVERIFY(window.scene().position() >= 2 && window.scene().position() == std::floor(window.scene().position()));
        window.press(Qt::Key_L, Qt::ShiftModifier);
        QCOMPARE(window.scene().story().beats.back().received, totalReceivedBytes(window.scene().story().plan));
        QVERIFY(window.scene().caption().startsWith("Delivers"));
    }

    void theWorkbenchIsEditedOnThePicture() {
        Bench window;
        window.place(Side::Target, 0, "Replicate");
        window.place(Side::Target, 1, "Split Axis 0");
        QCOMPARE(window.move().to.placementsText(), "R,S0");
        window.choose("Planner", "paddle2");
        QVERIFY(window.scene().caption().startsWith("Hangs: rank 1 calls all_gather"));
        window.picture("reshard-hang");

        window.type(window.find<QLineEdit>("Shape"), "8, x");
        VERIFY_CONTAINS(window.note(), "a length is a whole number");
        window.type(window.find<QLineEdit>("Shape"), "96");
        QCOMPARE(window.move().from.placementsText(), "S0,R");
        window.trigger("For Paddle 2.6 (auto.shard_tensor)");
        VERIFY_CONTAINS(QApplication::clipboard()->text().toStdString(), "auto.shard_tensor(x, mesh, [\"dp\"])");
    }

    void manyRanksBecomeABandAndOneIsFollowed() {
        Bench window;
        window.choose("Planner", "cheapest");
        window.typeMesh("16x16");
        QCOMPARE(window.move().to.mesh.ranks().size(), 256U);
        QVERIFY(window.scene().shownRanks().size() <= 6);
        QVERIFY(window.view().zoom() > 0.85);
        const QRectF frame = window.scene().frameOf(window.scene().shownRanks().front(), 0);
        const QPointF card(frame.center().x(), frame.top() - 60);
        const Rank rank = window.scene().rankAt(card).value();
        window.clickAt(card);
        QVERIFY(!window.scene().frameOf(rank, 0).isEmpty());
        window.picture("reshard-256");
    }

    void theTableSortsAndSelects() {
        Bench window("why-does-it-gather");
        auto& table = window.find<MovesTable>();
        const QAbstractItemModelTester tester(table.model());
        const auto tensorIn = [&](int row) {
            return table.model()->index(row, MovesTable::TensorColumn).data().toString();
        };
        QCOMPARE(tensorIn(0), "h");
        QCOMPARE(window.move().variable, "h");
        window.document().setTheme(Theme::dark());
        QCOMPARE(table.currentIndex().row(), 0);
        window.picture("reshard-job");
        QHeaderView& header = *table.header();
        QTest::mouseClick(header.viewport(), Qt::LeftButton, {},
                          {header.sectionViewportPosition(MovesTable::BytesColumn) + 20, 8});
        QCOMPARE(tensorIn(0), "y");

        const Moment before = window.document().cursor();
        QTest::mouseClick(table.viewport(), Qt::LeftButton, {}, table.visualRect(table.model()->index(0, 0)).center());
        window.waitUntilIdle();
        QCOMPARE(window.document().selection().variable, "y");
        QVERIFY(window.document().cursor() > before);
        QCOMPARE(window.move().from.placementsText(), "P,R");
        QVERIFY(window.scene().caption().startsWith("Delivers"));
        window.clickAt(window.scene().frameOf(2, 0).center());
        QCOMPARE(window.document().selection().process, 2);
    }

    void theCursorWalksThroughTheMove() {
        Bench window("why-does-it-gather");
        std::set<double> positions;
        for (int step = 0; step < 6; ++step) {
            window.press(Qt::Key_F11);
            positions.insert(window.scene().position());
        }
        // After the first gather, after the second, and all done.
        QVERIFY(positions.contains(4) && positions.contains(9));
    }

    void editsToAJobAreAnnotationsWithUndo() {
        Bench window("why-does-it-gather");
        const auto annotations = [&] { return window.document().workspace()->scenario->annotations; };
        window.place(Side::Source, 1, "Replicate");
        QCOMPARE(window.move().from.placementsText(), "S0,R");
        window.trigger("For Paddle 3 (dist.shard_tensor)");
        VERIFY_CONTAINS(QApplication::clipboard()->text().toStdString(),
                        "h = dist.shard_tensor(h, grid, [dist.Shard(0), dist.Replicate()])");
        window.press(Qt::Key_Z, Qt::ControlModifier);
        QCOMPARE(window.move().from.placementsText(), "S0,S1");

        window.place(Side::Target, 1, "Split Axis 0");
        QCOMPARE(annotations().places.back().specs.at("h"), (ShardSpec{"mp", "dp"}));
        window.typeMesh("2x4");
        QCOMPARE(window.document().workspace()->job->ranks.size(), 8U);
        QCOMPARE(window.document().workspace()->matchesOneDevice, true);

        window.type(*window.find<QComboBox>("Tensor").lineEdit(), "w1");
        QCOMPARE(window.move().variable, "w1");
        window.place(Side::Source, 0, "Split Axis 0");
        QCOMPARE(window.document().workspace()->layouts.at("w1").placementsText(), "S0,S1");
    }

    void anotherPlannerMendsAWrongMove() {
        Bench window("reshard-that-goes-wrong");
        QVERIFY(window.scene().caption().startsWith("Wrong: rank 1 ends with"));
        window.picture("reshard-wrong");
        window.choose("Planner for the job", "cheapest");
        QVERIFY(window.scene().caption().startsWith("Delivers"));
        QCOMPARE(window.document().workspace()->matchesOneDevice, true);

        window.trigger("Workbench");
        window.place(Side::Target, 1, "Partial (sum)");
        QCOMPARE(window.move().to.placementsText(), "R,P");
        window.trigger("Workbench");
        QCOMPARE(window.move().to.placementsText(), "R,S0");
    }

    void aBuiltInModelIsEditedLikeAnyProgram() {
        const Scratch scratch;
        Bench window;
        window.openTinyModel(scratch, "parallel: {dp: 2, mp: 2}\n");
        window.type(*window.find<QComboBox>("Tensor").lineEdit(), "layer.0.mlp.up.weight");
        window.place(Side::Source, 0, "Split Axis 0");
        window.choose("Planner for the job", "cheapest");
        const Workspace& workspace = *window.document().workspace();
        QCOMPARE(workspace.layouts.at("layer.0.mlp.up.weight.moment1").placementsText(), "S0,S1");
        QCOMPARE(workspace.plan->moves.front().planner, "cheapest");
        QCOMPARE(workspace.matchesOneDevice, true);
        window.picture("reshard-model");
    }

    void aProgramWithNoAnnotationsCanGetItsFirst() {
        const Scratch scratch;
        Bench window;
        window.openAndWait(scratch.write("scenario.yaml", "sketch: |\n  x = input([8, 4])\n  y = relu(x)\n"));
        window.showPerspective("reshard");
        window.waitUntilIdle();
        window.type(*window.find<QComboBox>("Tensor").lineEdit(), "x");
        window.place(Side::Source, 0, "Split Axis 0");
        QCOMPARE(window.document().workspace()->layouts.at("y").text(), "S0 on [0,1]");
    }
};

SHARDSCOPE_TEST(ReshardPanelTest)

} // namespace shardscope

#include "reshard_panel_test.moc"
