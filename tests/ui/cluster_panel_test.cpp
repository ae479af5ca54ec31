#include "io/cluster_file.h"
#include "tests/support/timings.h"
#include "tests/support/window.h"
#include "ui/cluster/cluster_panel.h"
#include "ui/scene/cluster_scene.h"

#include <QLabel>
#include <QLineEdit>
#include <QUndoStack>

#include <set>

namespace shardscope {
namespace {

using namespace test;

constexpr std::string_view kTwoHostJob =
    "cluster: {devices_per_host: 1}\nfidelity: shapes\nranks:\n  0-1:\n    sketch: |\n"
    "      x = input([4000000])\n      y = all_reduce(x, group=[0, 1])\n";

ClusterPanel& clusterPanelOf(Window& window) {
    return static_cast<ClusterPanel&>(window.panel("cluster"));
}

void typeFigure(Window& window, const QString& field, const QString& text) {
    auto& edit = window.find<QLineEdit>(field);
    edit.setFocus();
    edit.selectAll();
    QTest::keyClicks(&edit, text);
    window.press(Qt::Key_Return);
}

} // namespace

class ClusterPanelTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void anEditRunsTheJobAgainAndIsUndone() {
        const Scratch scratch;
        Window window(scratch.write("job.yaml", kTwoHostJob));
        ClusterPanel& panel = clusterPanelOf(window);
        const auto stepTime = [&] { return window.document().workspace()->run->stepTime; };
        const Nanos before = stepTime();
        typeFigure(window, "between_hosts.bandwidth", "10Gb/s");
        QVERIFY(stepTime() > 10 * before);
        VERIFY_CONTAINS(window.document().scenarioText(), "bandwidth: 1.25 GB/s");
        panel.saveCluster(scratch.path("slow.yaml"));

        typeFigure(window, "device.launch", "5");
        VERIFY_CONTAINS(window.find<QLabel>("status", &panel).text().toStdString(), "must be a time with its unit");
        QCOMPARE(window.document().undoStack()->count(), 1);
        window.press(Qt::Key_Z, Qt::ControlModifier);
        QCOMPARE(stepTime(), before);
        QCOMPARE(window.find<QLineEdit>("between_hosts.bandwidth").text(), "25 GB/s");

        panel.openCluster(scratch.path("slow.yaml"));
        window.waitUntilIdle();
        QVERIFY(stepTime() > 10 * before);
        typeFigure(window, "links", "{between: [0, 1], bandwidth: 25GB/s}");
        QCOMPARE(stepTime(), before);
    }

    void aFitIsShownAndThenUsed() {
        const Scratch scratch;
        Window window(scratch.write("job.yaml", kTwoHostJob));
        const Cluster real = must(loadCluster("{between_hosts: {bandwidth: 5GB/s}}"));
        clusterPanelOf(window).calibrateFrom({scratch.write("nccl.log", ncclLogOf(real, 2, 1))});
        window.waitUntilIdle();
        QVERIFY(!window.document().workspace()->prediction->calibration);
        window.click("Use Fitted Cluster");
        VERIFY_CONTAINS(window.document().workspace()->prediction->summary(), "fitted to nccl.log: mean error");
        typeFigure(window, "device.efficiency", "50%");
        VERIFY_CONTAINS(window.document().workspace()->prediction->brief(), "edited");
    }

    void aLogOpensAsItsCalibration() {
        const Scratch scratch;
        Window window(scratch.write("nccl.log", ncclLogOf(*clusterPreset("v100"), 1, 4)));
        auto& panel = window.find<ClusterPanel>();
        QCOMPARE(panel.cluster().name, "v100-fitted");
        typeFigure(window, "nics_per_host", "2");
        QCOMPARE(costsOf(panel.cluster()).nicsPerHost, 2);
        window.document().undoStack()->undo();
        QCOMPARE(costsOf(panel.cluster()).nicsPerHost, 0);
    }

    void thePictureHasTheFirstAndTheLastHost() {
        const ClusterScene scene(must(loadCluster("{devices_per_host: 4, nics_per_host: 2}")), 22);
        std::set<ProcessId> ranks;
        for (qreal x = 0; x < scene.size().width(); x += 8)
            for (qreal y = 0; y < 300; y += 8)
                if (const auto hit = scene.hitAt({x, y}); hit && hit->selection.process)
                    ranks.insert(*hit->selection.process);
        QVERIFY(ranks == std::set({0, 1, 2, 3, 20, 21}));
    }
};

SHARDSCOPE_TEST(ClusterPanelTest)

} // namespace shardscope

#include "cluster_panel_test.moc"
