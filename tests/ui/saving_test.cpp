#include "io/files.h"
#include "tests/support/window.h"
#include "tests/ui/jobs.h"
#include "ui/shell/export_dialog.h"
#include "ui/shell/scrubber.h"
#include "workspace/trace_report.h"

#include <QAction>
#include <QApplication>
#include <QComboBox>
#include <QDir>
#include <QLineEdit>
#include <QMessageBox>
#include <QPlainTextEdit>
#include <QSpinBox>
#include <QTreeWidget>
#include <QUndoStack>

#include <random>

namespace shardscope {
using namespace test;

class SavingTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    std::filesystem::path job() const { return m_scratch.write("job/scenario.yaml", kSplitMatmul); }
    QString path(const char* name) const { return qt(m_scratch.path(name).string()); }
    static QStringList drafts() { return QDir(Drafts::folder()).entryList({"*.shardscope"}); }
    static void enter(QLineEdit& field, const QString& text) {
        field.setText(text);
        QTest::keyClick(&field, Qt::Key_Return);
    }

private slots:
    void bookmarksAreAddedNamedAndFollowed() {
        Window window(job());
        Document& document = window.document();
        const Moment first = document.cursor();
        window.press(Qt::Key_B, Qt::ControlModifier);
        window.press(Qt::Key_B, Qt::ControlModifier);
        QCOMPARE(document.marks().bookmarks.size(), 1U);
        document.jumpTo({{.process = 1, .variable = "z"}, document.recording()->end});
        enter(window.find<QLineEdit>("New bookmark"), "The sum");
        QCOMPARE(document.marks().bookmarks.at(1).name, "The sum");
        window.press(Qt::Key_BracketRight, Qt::ControlModifier);
        QCOMPARE(document.cursor(), first);
        auto& scrubber = window.find<Scrubber>();
        QTest::mouseClick(&scrubber, Qt::LeftButton, {}, {scrubber.width() - 11, scrubber.height() - 3});
        QCOMPARE(document.cursor(), document.recording()->end);
        QCOMPARE(document.selection().variable, "z");
        auto& list = window.find<QTreeWidget>("Bookmark list");
        list.setCurrentItem(list.topLevelItem(0));
        window.trigger("Remove Bookmark");
        QCOMPARE(document.marks().bookmarks.at(0).name, "The sum");
    }

    void aColleagueOpensItWhereItWasLeft() {
        ViewState left;
        std::string text;
        {
            Window window(sourcePath("samples/gradients-twice-too-large"));
            Document& document = window.document();
            must(document.editText(document.scenarioText() + "faults:\n  - {slow: rank 1, factor: 2}\n"));
            window.waitUntilIdle();
            QVERIFY(window.showPerspective("timeline"));
            window.press(Qt::Key_B, Qt::ControlModifier);
            window.press(Qt::Key_F7);
            window.showPerspective("timeline");
            enter(window.find<QLineEdit>("New bookmark"), "Twice too large");
            window.find<QPlainTextEdit>("Notes").setPlainText("Is the loss scaled before the all-reduce?");
            window.press(Qt::Key_F9);
            window.saveWorkspaceTo(path("a.shardscope"));
            window.waitUntilIdle();
            VERIFY_CONTAINS(window.banner(), "Saved the workspace");
            left = document.state();
            text = document.scenarioText();
            QVERIFY(window.close()); // nothing is left to ask about
        }
        Window window(m_scratch.path("a.shardscope"));
        Document& document = window.document();
        QCOMPARE(window.area().perspective()->id, "timeline");
        QCOMPARE(document.cursor(), left.cursor);
        QCOMPARE(document.selection().variable, left.selection.variable);
        QCOMPARE(document.selection().element, left.selection.element);
        QVERIFY(document.selection().span == left.selection.span);
        QCOMPARE(document.scenarioText(), text);
        QCOMPARE(document.marks().breakpoints.size(), 1U);
        window.picture("workspace");
        document.setTheme(Theme::dark());
        window.picture("workspace-dark");

        window.find<QPlainTextEdit>("Notes").appendPlainText("No.");
        window.press(Qt::Key_S, Qt::ControlModifier);
        VERIFY_CONTAINS(must(readFile(m_scratch.path("a.shardscope"))), "all-reduce?\\nNo.");
        window.writeReportTo(path("a.html"));
        QVERIFY(window.busy());
        window.waitUntilIdle();
        VERIFY_CONTAINS(must(readFile(m_scratch.path("a.html"))), "<h3>Twice too large</h3>");
    }

    void aSavedClockOffsetCanBeTakenBack() {
        Window window(sourcePath("samples/which-rank-is-slow"));
        const auto chosen = [&] {
            return window.document().workspace()->trace->facts.clocks[1].basis == RankClock::Basis::Chosen;
        };
        window.document().reopen({.clockOffsets = {{1, 5000}}}, "Change Clock Offset");
        window.waitUntilIdle();
        QVERIFY(window.saveWorkspaceTo(path("trace.shardscope"), true));
        window.openAndWait(m_scratch.path("trace.shardscope"));
        QVERIFY(chosen());
        window.document().reopen({}, "Change Clock Offset");
        window.waitUntilIdle();
        QVERIFY(!chosen());
    }

    void unsavedNotesAreAskedAbout() {
        Window window(job());
        window.document().setMarks({.notes = "mine"});
        QString asked;
        QTimer::singleShot(0, &window, [&] {
            auto& question = window.find<QMessageBox>();
            asked = question.text();
            question.done(QMessageBox::Cancel);
        });
        QVERIFY(!window.close());
        QVERIFY(asked.contains("notes are not saved"));
    }

    void workIsOfferedBackAfterACrash() {
        const auto file = job();
        {
            Window window(file);
            window.trigger("Shapes: Only Bytes, Memory and Time");
            window.document().setMarks({.notes = "mine"});
            const auto draft = [] {
                return readFile((Drafts::folder() + '/' + drafts().value(0)).toStdString()).value_or("");
            };
            QTRY_VERIFY_WITH_TIMEOUT(draft().find("notes: mine") != std::string::npos, 30'000);
            QCOMPARE(Drafts::abandoned(), ""); // its window lives
            must(writeFile((Drafts::folder() + "/crashed.shardscope").toStdString(), draft()));
        }
        QCOMPARE(drafts(), QStringList{"crashed.shardscope"});
        {
            Window window;
            window.picture("recovery");
            window.click("Restore");
            QCOMPARE(window.document().workspace()->job->fidelity, Fidelity::Shapes);
            QCOMPARE(window.document().marks().notes, "mine");
            QVERIFY(window.windowTitle().contains("edited"));
            QVERIFY(!window.action("Restore Unsaved Work").isEnabled());
            window.press(Qt::Key_S, Qt::ControlModifier);
            VERIFY_CONTAINS(must(readFile(file)), "fidelity: shapes");
        }
        QCOMPARE(drafts(), QStringList());
    }

    void theDialogWritesFrames() {
        Window window(job());
        window.showPerspective("timeline");
        window.waitUntilIdle();
        window.press(Qt::Key_E, Qt::ControlModifier);
        window.find<QComboBox>("Frames").setCurrentIndex(1);
        window.find<QSpinBox>("Most frames").setValue(3);
        window.find<QLineEdit>("File").setText(path("frames/walk.png"));
        window.picture("export-frames", &window.find<ExportDialog>());
        window.click("Export");
        QCOMPARE(QDir(path("frames")).entryList(QDir::Files),
                 QStringList({"walk-0001.png", "walk-0002.png", "walk-0003.png"}));
        QVERIFY(QImage(path("frames/walk-0001.png")) != QImage(path("frames/walk-0003.png")));
    }

    void openingCancellingAndClosingInQuickSuccession() {
        const std::filesystem::path inputs[] = {
            job(),
            m_scratch.write("long.yaml", qt(kSplitMatmul).replace("steps: 2", "steps: 100000").toStdString()),
            m_scratch.write("bad.yaml", "steps: [\n"),
            sourcePath("samples/hot-server"),
            sourcePath("samples/which-stage-limits"),
            sourcePath("samples/which-rank-is-slow"),
            sourcePath("samples/checkpoint-to-four-ranks")};
        std::mt19937 random(11);
        for (int round = 0; round < 3; ++round) {
            Window window;
            for (int move = 0; move < 21; ++move) {
                const std::filesystem::path& input = inputs[move % std::size(inputs)];
                window.open({input});
                // Some are left to open, so that the next move meets panels at work.
                while (input != inputs[1] && move / 7 == round && window.document().busy())
                    QTest::qWait(1);
                QTest::qWait(static_cast<int>(random() % 15));
                if (window.document().workspace() != nullptr)
                    window.showPerspective(perspectives()[random() % perspectives().size()].id);
                const char* actions[] = {"Cancel or Deselect", "Close", "Reload", "Welcome Page"};
                window.action(actions[random() % std::size(actions)]).trigger();
            }
            window.open({inputs[0]});
            window.waitUntilIdle();
            QCOMPARE(window.document().workspace()->title, "A split matmul");
            window.writeReportTo(path("cut.html"));
            window.open({inputs[1]});
            QVERIFY(window.close());
        }
    }
};

SHARDSCOPE_TEST(SavingTest)

} // namespace shardscope

#include "saving_test.moc"
