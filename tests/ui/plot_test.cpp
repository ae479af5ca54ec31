#include "tests/support/test.h"
#include "ui/scene/export.h"
#include "ui/scene/plot.h"

#include <cmath>
#include <random>

namespace shardscope {
namespace {

QStringList tickLabels(const PlotScale& scale) {
    QStringList labels;
    for (const PlotTick& tick : scale.ticks)
        labels << tick.label;
    return labels;
}

} // namespace

class PlotTest : public QObject {
    Q_OBJECT

private slots:
    void ticksAreRoundInTheirUnit() {
        QCOMPARE(tickLabels(PlotScale::fit({}, 0.12, 0.58, 3, true)), (QStringList{"0", "0.2", "0.4", "0.6"}));
        QCOMPARE(tickLabels(PlotScale::fit({.unit = PlotUnit::Bytes}, 0, 3e6, 3, true)),
                 (QStringList{"0", "1 MiB", "2 MiB", "3 MiB"}));
        QCOMPARE(tickLabels(PlotScale::fit({.unit = PlotUnit::Count}, 0, 2, 8, true)), (QStringList{"0", "1", "2"}));
        QCOMPARE(tickLabels(PlotScale::fit({.unit = PlotUnit::Time, .log = true}, 1e3, 1e6, 4, true)),
                 (QStringList{"1 µs", "10 µs", "100 µs", "1 ms"}));
    }

    void anyRangeIsCovered() {
        std::mt19937 random(7);
        for (int round = 0; round < 2000; ++round) {
            const PlotAxis axis{.unit = static_cast<PlotUnit>(random() % 6), .log = random() % 2 == 0};
            const auto draw = [&] { return std::pow(10.0, static_cast<double>(random() % 4000) / 100 - 20); };
            const double least = draw() * (axis.log || random() % 2 == 0 ? 1 : -1);
            const double most = least + (random() % 4 == 0 ? 0 : draw());
            const PlotScale scale = PlotScale::fit(axis, least, most, 5, true);
            QVERIFY(scale.fractionOf(least) > -1e-6 && scale.fractionOf(most) < 1 + 1e-6);
            QVERIFY(!scale.ticks.empty() && scale.ticks.size() < 20);
        }
    }

    void anOutlierAmongManyPointsCanBeHit() {
        PlotSeries series{.name = "loss"};
        for (int step = 0; step < 50'000; ++step)
            series.points.emplace_back(step, step == 31'007 ? 9 : step == 100 ? NAN : 1);
        const PlotFigure figure({.x = {.label = "step", .unit = PlotUnit::Count}, .series = {series}},
                                {0, 0, 400, 200});
        const auto hit = figure.hitAt(figure.toPixel({31'007, 9}));
        QVERIFY(hit);
        QCOMPARE(hit->tooltip, "loss\nstep: 31,007\n9");
        QVERIFY(!figure.hitAt(figure.toPixel({10'000, 5})));
        QVERIFY(std::abs(figure.xAt(figure.toPixel({10'000, 5})).value_or(0) - 10'000) < 1);
    }

    void barsStandSideBySideInBothThemes() {
        const PlotScene scene({.title = "Traffic",
                               .x = {.categories = {"async", "geo"}},
                               .y = {.label = "bytes", .unit = PlotUnit::Bytes},
                               .series = {{"pull", PlotKind::Bars, {{0, 4096}, {1, 1024}}, Qt::red},
                                          {"push", PlotKind::Bars, {{0, 2048}, {1, 512}}}}});
        const QPointF between = scene.figure().toPixel({0, 1000});
        QCOMPARE(scene.hitAt(between + QPointF(9, 0)).value_or(Hit{}).tooltip, "push\nasync\nbytes: 2 KiB");
        for (const Theme* theme : {&Theme::light(), &Theme::dark()})
            QCOMPARE(renderScene(scene, {{}, scene.size()}, *theme).pixelColor(between.toPoint() - QPoint(9, 0)),
                     QColor(Qt::red));
    }
};

SHARDSCOPE_TEST(PlotTest)

} // namespace shardscope

#include "plot_test.moc"
