// The manual's pictures that no other test takes, and its references that only the code can check.

#include "io/cluster_file.h"
#include "io/files.h"
#include "io/scenario_keys.h"
#include "ops/registry.h"
#include "tests/support/timings.h"
#include "tests/support/window.h"
#include "ui/cluster/cluster_panel.h"
#include "ui/widgets/elided_label.h"

#include <QRegularExpression>
#include <QTreeView>

namespace shardscope {
namespace {

using namespace test;

QString manualPage(const char* name) {
    return QString::fromStdString(must(readFile(sourcePath("docs") / name)));
}

} // namespace

class ManualTest : public QObject {
    Q_OBJECT

private slots:
    void everyScenarioKeyIsListed() {
        const QString page = manualPage("scenario.md");
        QStringList missing;
        for (const std::string& key : scenarioKeyNames())
            if (!page.contains(QRegularExpression("`" + QString::fromStdString(key) + "[`.]")))
                missing << QString::fromStdString(key);
        QVERIFY2(missing.empty(), qPrintable(missing.join(" ")));
    }

    void everyOpIsListed() {
        const QStringList words = manualPage("ops.md").split(QRegularExpression("\\W+"));
        QStringList missing;
        for (const OpSchema* schema : allSchemas())
            if (schema->name.find("_grad") == std::string::npos &&
                !words.contains(QString::fromStdString(schema->name)))
                missing << QString::fromStdString(schema->name);
        QVERIFY2(missing.empty(), qPrintable(missing.join(" ")));
    }

    void theReadmeStopsInsideTheMlp() {
        Window window(sourcePath("samples/gpt-on-8-ranks"));
        window.resize(1592, 908);
        const QString& said = window.find<ElidedLabel>("sentence").text();
        for (int steps = 0; steps < 40 && !said.contains("ran gelu"); ++steps)
            window.press(Qt::Key_F10);
        VERIFY_CONTAINS(said.toStdString(), "Rank 0 ran gelu");
        window.picture("window");
    }

    void theLayoutsOfTheSampleAreRanked() {
        if (qEnvironmentVariableIsEmpty("SHARDSCOPE_PICTURES"))
            QSKIP("this search is run only for its picture");
        Window window(sourcePath("samples/which-layout-is-best"));
        QVERIFY(window.find<QTreeView>("Layouts").model()->rowCount() > 100);
        window.picture("layouts");
    }

    void aClusterAndItsFitAreShown() {
        const Scratch scratch;
        Window window(scratch.write("job.yaml", "model: {layers: 2, hidden: 2048, heads: 16, sequence: 2048, "
                                                "global_batch: 2}\nparallel: {dp: 2, mp: 8}\ncluster: a100\n"));
        auto& panel = static_cast<ClusterPanel&>(window.panel("cluster"));
        window.picture("cluster");
        // No one cluster gives both halves of the log, so the fit has errors to show.
        const std::string log = ncclLogOf(must(loadCluster("{between_hosts: {bandwidth: 20GB/s}}")), 2, 8) +
                                ncclLogOf(must(loadCluster("{between_hosts: {bandwidth: 17GB/s}}")), 4, 8);
        panel.calibrateFrom({scratch.write("made-up.log", log)});
        window.picture("calibration");
        QVERIFY(window.find<QAbstractButton>("Use Fitted Cluster").isEnabled());
    }
};

SHARDSCOPE_TEST(ManualTest)

} // namespace shardscope

#include "manual_test.moc"
