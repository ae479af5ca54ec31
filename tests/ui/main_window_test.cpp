#include "io/files.h"
#include "tests/support/window.h"
#include "tests/ui/jobs.h"
#include "ui/scenario/yaml_editor.h"
#include "ui/shell/command_search.h"
#include "ui/shell/export_dialog.h"
#include "ui/welcome/library.h"
#include "ui/welcome/welcome_page.h"
#include "ui/widgets/elided_label.h"

#include <QAbstractButton>
#include <QComboBox>
#include <QDockWidget>
#include <QDropEvent>
#include <QLabel>
#include <QLineEdit>
#include <QMimeData>
#include <QSignalSpy>
#include <QTabBar>
#include <QUndoStack>

namespace shardscope {
using namespace test;

class MainWindowTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    std::filesystem::path job() const { return m_scratch.write("job/scenario.yaml", kSplitMatmul); }
    static std::string withSteps(int steps) {
        return QString(qt(kSplitMatmul)).replace("steps: 2", "steps: " + QString::number(steps)).toStdString();
    }
    static int stepsOf(Window& window) { return window.document().workspace()->job->steps; }

private slots:
    void oneClickOpensASample() {
        Window window;
        window.picture("welcome");
        window.click("sample both-send-first");
        QCOMPARE(window.find<QAbstractButton>("outcome").text(), "Hang");
        QVERIFY(window.area().find("findings")->panel->isVisible());
        QVERIFY(!window.findChild<WelcomePage*>()->isVisible());
        QCOMPARE(window.document().cursor(), window.document().recording()->end);
        QVERIFY2(recentInputs().empty(), "samples are not recent files");

        window.press(Qt::Key_W, Qt::ControlModifier);
        QVERIFY(window.findChild<WelcomePage*>()->isVisible());
    }

    void aSampleWithoutAScenarioIsTitledAsOnTheWelcomePage() {
        Window window;
        window.click("sample which-rank-is-slow");
        QCOMPARE(window.document().workspace()->title, "Which rank is slow?");
        window.openAndWait(samplesFolder() / "which-rank-is-slow/rank0.paddle_trace.pb");
        QCOMPARE(window.document().workspace()->title, "rank0.paddle_trace.pb");
        window.openAndWait(samplesFolder() / "checkpoint-to-four-ranks");
        QVERIFY(window.document().workspace()->title.ends_with('?'));
    }

    void samplesFollowTheirIndex() {
        for (const char* name : {"a", "b", "c"})
            m_scratch.write(std::string("samples/") + name + "/scenario.yaml", kSplitMatmul);
        m_scratch.write("samples/order.txt", "# first things first\r\nc\r\ngone\r\n");
        const std::vector<Sample> samples = findSamples(m_scratch.path("samples"));
        QCOMPARE(samples.size(), 3U);
        QCOMPARE(samples[0].id + samples[1].id + samples[2].id, "cab");
        QCOMPARE(samples[0].title, "A split matmul");

        m_scratch.write("samples/order.txt", "c\n\n[It hangs]\nb\n");
        QStringList groups;
        for (const Sample& sample : findSamples(m_scratch.path("samples")))
            groups << sample.id + ":" + sample.group;
        QCOMPARE(groups.join(' '), "c: b:It hangs a:More");
    }

    void aDroppedFileOpensAndIsRemembered() {
        Window window;
        QMimeData data;
        data.setUrls({QUrl::fromLocalFile(qt(job().string()))});
        QDragEnterEvent enter({300, 300}, Qt::CopyAction, &data, Qt::LeftButton, {});
        QApplication::sendEvent(&window, &enter);
        QVERIFY(enter.isAccepted());
        QDropEvent drop({300, 300}, Qt::CopyAction, &data, Qt::LeftButton, {});
        QApplication::sendEvent(&window, &drop);
        window.waitUntilIdle();
        QCOMPARE(window.find<ElidedLabel>("title").text(), "A split matmul");

        window.trigger("Close");
        window.click("job/scenario.yaml");
        QVERIFY(window.document().workspace() != nullptr);
    }

    void aBadFileKeepsWhatWasOpen() {
        Window window(job());
        const Workspace* before = window.document().workspace();
        const auto bad = m_scratch.write("bad.yaml", std::string(kSplitMatmul) + "stpes: 3\n");
        window.open({bad});
        window.waitUntilIdle();
        QCOMPARE(window.document().workspace(), before);
        VERIFY_CONTAINS(window.banner(), "did you mean 'steps'?");
        QCOMPARE("shardscope: " + window.banner() + "\n", runShardscope({"run", bad.string()}).err);
        window.picture("banner");
        window.press(Qt::Key_Escape);
        QCOMPARE(window.banner(), "");
    }

    void cancellingKeepsWhatWasOpenAndSaysNothing() {
        Window window(job());
        const Workspace* before = window.document().workspace();
        window.open({m_scratch.write("long.yaml", withSteps(100'000))});
        QTRY_COMPARE(window.find<QAbstractButton>("outcome").text(), "Out of date");
        window.click("Cancel");
        QCOMPARE(window.document().workspace(), before);
        QCOMPARE(window.banner(), "");
        QCOMPARE(window.find<QAbstractButton>("outcome").text(), "Finished");
    }

    void theNewestRequestWins() {
        Window window;
        QSignalSpy opened(&window.document(), &Document::opened);
        window.open({m_scratch.write("first.yaml", withSteps(1))});
        window.openAndWait(m_scratch.write("second.yaml", withSteps(3)));
        QCOMPARE(stepsOf(window), 3);
        QCOMPARE(opened.size(), 1);
    }

    void reloadsWhenTheFileChangesAndKeepsTheCursor() {
        const auto file = job();
        Window window(file);
        window.press(Qt::Key_F10);
        const Moment cursor = window.document().cursor();
        for (const int steps : {3, 4}) { // each save replaces the file, which ends a plain watch
            must(writeFile(file, withSteps(steps)));
            QTRY_COMPARE(stepsOf(window), steps);
            QCOMPARE(window.document().cursor(), cursor);
        }
    }

    void editsUndoAndSaveAsTyped() {
        const auto file = job();
        Window window(file);
        window.panel("scenario");
        auto& editor = window.find<YamlEditor>();
        QCOMPARE(editor.toPlainText(), qt(kSplitMatmul));
        const std::string typed = withSteps(3) + "# mine\n";
        editor.setPlainText(qt(typed));
        window.press(Qt::Key_Return, Qt::ControlModifier);
        QCOMPARE(stepsOf(window), 3);
        QVERIFY(window.windowTitle().contains("edited"));
        window.trigger("Undo Edit Scenario");
        QCOMPARE(stepsOf(window), 2);
        QCOMPARE(editor.toPlainText(), qt(kSplitMatmul));
        window.trigger("Redo Edit Scenario");
        window.press(Qt::Key_S, Qt::ControlModifier);
        QCOMPARE(must(readFile(file)), typed);
        QVERIFY(!window.windowTitle().contains("edited"));
    }

    void aMistakeIsShownAtItsLine() {
        Window window(job());
        window.panel("scenario");
        auto& editor = window.find<YamlEditor>();
        for (const auto& [from, to, line] : {std::tuple("steps:", "stpes:", 3), std::tuple("(x, w)", "(x, v)", 10)}) {
            editor.setPlainText(qt(kSplitMatmul).replace(from, to));
            window.click("Apply");
            QCOMPARE(editor.errorLine(), line);
            QVERIFY(window.find<QLabel>("status").text().startsWith(QString("Line %1: ").arg(line)));
            QCOMPARE(window.document().undoStack()->count(), 0);
        }
        window.picture("scenario");
        window.click("Revert");
        QCOMPARE(editor.toPlainText(), qt(kSplitMatmul));
    }

    void unsavedEditsOutliveAChangeOnDisk() {
        const auto file = job();
        Window window(file);
        window.trigger("Shapes: Only Bytes, Memory and Time");
        QCOMPARE(window.document().workspace()->job->fidelity, Fidelity::Shapes);
        QVERIFY(window.document().scenarioText().starts_with("# Two ranks share a matmul.\n"));
        must(writeFile(file, withSteps(3)));
        QTRY_VERIFY(!window.banner().empty());
        QCOMPARE(stepsOf(window), 2);
        window.press(Qt::Key_R, Qt::ControlModifier);
        QCOMPARE(stepsOf(window), 3);
        window.trigger("Undo Reload");
        QCOMPARE(window.document().workspace()->job->fidelity, Fidelity::Shapes);
    }

    void themesSwitchWhollyAndAreRemembered() {
        {
            Window window(job());
            const QImage light = window.picture("light");
            window.click("Switch Light and Dark");
            const QImage dark = window.picture("dark").scaled(60, 34, Qt::IgnoreAspectRatio, Qt::SmoothTransformation);
            for (int y = 0; y < dark.height(); ++y)
                for (int x = 0; x < dark.width(); ++x)
                    QVERIFY2(qGray(dark.pixel(x, y)) < 225, qPrintable(QString("still light at %1, %2").arg(x).arg(y)));
            window.click("Switch Light and Dark");
            QCOMPARE(window.picture(), light);
            window.trigger("Dark");
        }
        QVERIFY(Window(Window::Settings::Kept).document().theme().isDark);
    }

    void layoutsAreKeptForEachPerspective() {
        const auto inspectorIn = [](Window& window) { return window.area().find("inspector")->dock; };
        QRect usual;
        {
            Window window(job());
            usual = inspectorIn(window)->geometry();
            window.click("Close Inspector");
            QVERIFY(window.showPerspective("timeline"));
            QVERIFY(inspectorIn(window)->isVisible());
            window.press(Qt::Key_1, Qt::ControlModifier);
            QVERIFY(!inspectorIn(window)->isVisible());
            window.close();
        }
        Window window(Window::Settings::Kept);
        window.openAndWait(job());
        QVERIFY(!inspectorIn(window)->isVisible());
        window.trigger("Reset Layout");
        QVERIFY(inspectorIn(window)->isVisible());
        QCOMPARE(inspectorIn(window)->geometry(), usual);
    }

    void offersOnlyPerspectivesThatSuit() {
        Window window(job());
        QCOMPARE(window.area().perspective()->id, "program");
        QVERIFY(!window.showPerspective("passes"));
        QVERIFY(!window.showPerspective("trace"));
        auto& tabs = window.find<QTabBar>("perspectives");
        QTest::mouseClick(&tabs, Qt::LeftButton, {}, tabs.tabRect(tabs.count() - 1).center());
        QCOMPARE(window.area().perspective()->id, "scenario");
    }

    void commandSearchRunsWhatIsTyped() {
        Window window(job());
        window.press(Qt::Key_K, Qt::ControlModifier);
        QTest::keyClicks(&window.find<QLineEdit>("Command"), "go end");
        window.picture("search");
        window.press(Qt::Key_Return);
        QCOMPARE(window.document().cursor(), window.document().recording()->end);
        QVERIFY(window.findChild<CommandSearch*>()->isHidden());
    }

    void exportsFromTheMenuAndAsksBeforeReplacing() {
        Window window(job());
        const auto file = m_scratch.write("picture.svg", "earlier");
        window.press(Qt::Key_E, Qt::ControlModifier);
        window.find<QLineEdit>("File").setText(qt(file.string()));
        QCOMPARE(window.find<QComboBox>("Format").currentText(), "SVG");
        window.picture("export", &window.find<ExportDialog>());
        window.click("Export");
        QCOMPARE(must(readFile(file)), "earlier");
        window.click("Export");
        VERIFY_CONTAINS(must(readFile(file)), "matmul");
        QVERIFY(window.findChild<ExportDialog*>() == nullptr);
        QCOMPARE(window.banner(), "Wrote " + file.string() + ".");
    }

    void aLowPreviewLeavesTheExportFormInItsPlace() {
        Window window(samplesFolder() / "both-send-first");
        window.press(Qt::Key_E, Qt::ControlModifier);
        auto& dialog = window.find<ExportDialog>();
        QVERIFY(window.find<QFrame>("floating", &dialog).geometry().bottom() < window.find<QComboBox>("Picture").y());
    }

    void everyButtonHasAName() {
        Window window(job());
        for (const auto* button : window.findChildren<QAbstractButton*>())
            if (button->isVisible() && !button->objectName().startsWith("qt_") &&
                !button->inherits("QTableCornerButton") && !button->parent()->inherits("QLineEdit"))
                QVERIFY2(!button->accessibleName().isEmpty() || !button->text().isEmpty(),
                         button->parent()->metaObject()->className());
    }
};

SHARDSCOPE_TEST(MainWindowTest)

} // namespace shardscope

#include "main_window_test.moc"
