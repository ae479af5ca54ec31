#include "io/model_scenario.h"
#include "tests/support/window.h"
#include "ui/layouts/layouts_model.h"
#include "ui/scene/layouts_scene.h"
#include "ui/widgets/panel.h"

#include <QAbstractItemModelTester>
#include <QSortFilterProxyModel>
#include <QSpinBox>
#include <QTreeView>
#include <QUndoStack>

namespace shardscope {
namespace {

using namespace test;

constexpr std::string_view kSearchedModel =
    "model: {layers: 2, hidden: 2048, heads: 16, sequence: 2048, dtype: float16, global_batch: 2, recompute: true}\n"
    "parallel: {pp: 2}\nsearch: {zero: 0, sequence_parallel: false, micro_batch: 1}\n";

ModelJob openModelJob(Window& window) {
    return must(readModelJob(*window.document().workspace()->scenario));
}

LayoutsModel& layoutsOfTable(QTreeView& table) {
    return *static_cast<LayoutsModel*>(static_cast<QSortFilterProxyModel*>(table.model())->sourceModel());
}

} // namespace

class LayoutsPanelTest : public QObject {
    Q_OBJECT

private slots:
    void oneClickOpensALayout() {
        const Scratch scratch;
        Window window(scratch.write("job.yaml", kSearchedModel));
        auto& table = window.find<QTreeView>("Layouts");
        const QAbstractItemModelTester tester(&layoutsOfTable(table));
        const auto result = layoutsOfTable(table).result();
        QCOMPARE(result->candidates.size(), 6U);
        const ModelJob written = openModelJob(window);
        const Nanos before = window.document().workspace()->run->stepTime;

        QTest::mouseClick(table.viewport(), Qt::LeftButton, {}, table.visualRect(table.model()->index(0, 1)).center());
        window.waitUntilIdle();
        QVERIFY(openModelJob(window) == result->candidates[0].job);
        QVERIFY(window.document().workspace()->run->stepTime < before);
        QVERIFY2(layoutsOfTable(table).result() == result, "another layout needs no new search");
        window.document().undoStack()->undo();
        QVERIFY(openModelJob(window) == written);

        auto& plot = window.find<QWidget>("layoutsPlot");
        const LayoutsPlot layouts(*result, Theme::light());
        const PlotIndex index = *layouts.pointOf(1);
        const PlotFigure figure(layouts.plot, QRectF(plot.rect()).adjusted(8, 6, -12, -6));
        QTest::mouseClick(&plot, Qt::LeftButton, {},
                          figure.toPixel(layouts.plot.series[index.series].points[index.point]).toPoint());
        window.waitUntilIdle();
        QVERIFY(openModelJob(window) == result->candidates[1].job);
        VERIFY_CONTAINS(window.find<QWidget>("Memory by kind").accessibleDescription().toStdString(), "optimizer");
    }

    void otherDevicesAreSearchedAndOpened() {
        const Scratch scratch;
        Window window(scratch.write("job.yaml", kSearchedModel));
        window.find<QSpinBox>("Devices").setValue(4);
        window.waitUntilIdle();
        window.trigger("Open the Fastest Layout");
        QCOMPARE(window.document().workspace()->job->ranks.size(), 4U);
        QCOMPARE(window.find<QSpinBox>("Devices").value(), 4);
    }

    void aJobTooBigForValuesOffersShapes() {
        const Scratch scratch;
        Window window;
        window.document().open(
            {scratch.write("job.yaml", "model: {layers: 2, hidden: 12288, heads: 96, sequence: 2048}\n"
                                       "parallel: {dp: 2, mp: 2}\nfidelity: values\n")});
        window.waitUntilIdle();
        VERIFY_CONTAINS(window.banner(), "TFLOP, past the limit of 32 GiB");
        window.click("Open with Shapes");
        QVERIFY(window.banner().empty() && window.document().workspace()->job->fidelity == Fidelity::Shapes);
    }
};

SHARDSCOPE_TEST(LayoutsPanelTest)

} // namespace shardscope

#include "layouts_panel_test.moc"
