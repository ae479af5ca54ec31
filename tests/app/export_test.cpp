#include "io/files.h"
#include "tests/support/test.h"
#include "tests/ui/jobs.h"

#include <QImage>
#include <QProcess>

namespace shardscope {
using namespace test;

class ExportCommandTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    CommandResult draw(const std::string& view, const std::string& file, std::vector<std::string> more = {},
                       std::string_view job = kSplitMatmul) const {
        more.insert(more.begin(), {"export", m_scratch.write("scenario.yaml", job).string(), "--view", view, "--out",
                                   m_scratch.path(file).string()});
        return runShardscope(more);
    }
    std::string contents(const char* file) const { return must(readFile(m_scratch.path(file))); }
    QImage image(const char* file) const { return QImage(QString::fromStdString(m_scratch.path(file).string())); }

private slots:
    void theExtensionPicksTheFormat() {
        QCOMPARE(draw("timeline", "new/folder/a.svg").exitCode, 0);
        VERIFY_CONTAINS(contents("new/folder/a.svg"), "rank 1");
        QCOMPARE(draw("mesh", "a.pdf").exitCode, 0);
        QVERIFY(contents("a.pdf").starts_with("%PDF"));
        QCOMPARE(draw("graph", "a.dot").exitCode, 0);
        VERIFY_CONTAINS(contents("a.dot"), "digraph");
    }

    void themeWidthAndScaleApply() {
        const auto result =
            draw("values", "a.png", {"--select", "w", "--theme", "dark", "--width", "500", "--scale", "2", "--json"});
        VERIFY_CONTAINS(result.out, "\"width\":1000");
        QCOMPARE(image("a.png").width(), 1000);
        QVERIFY(image("a.png").pixelColor(1, 1).lightness() < 50);
    }

    void theCursorCanBePlaced() {
        draw("values", "start.svg", {"--select", "out", "--at", "start"});
        VERIFY_CONTAINS(contents("start.svg"), "not written yet");
        draw("values", "first.svg", {"--select", "out", "--step", "1"});
        draw("values", "end.svg", {"--select", "out", "--at", "end"});
        VERIFY_CONTAINS(contents("first.svg"), "just changed");
        QVERIFY(contents("first.svg") != contents("end.svg"));
    }

    void aHangIsDrawnAndIsStillAnError() {
        QCOMPARE(draw("timeline", "hang.png", {}, kBothSendFirst).exitCode, 1);
        QVERIFY(!image("hang.png").isNull());
    }

    void refusesWhatItCannotDraw() {
        const std::tuple<const char*, std::vector<std::string>, const char*> cases[] = {
            {"no.jpg", {}, "must end in .png, .svg, .pdf or .dot"},
            {"no.dot", {}, "only a graph can be written as DOT"},
            {"no.png", {"--at", "12"}, "needs a time with its unit"},
            {"no.png", {"--at", "9s"}, "past the end of the run"},
            {"no.png", {"--step", "3"}, "there is no step 3: the run has 2 steps"},
            {"no.png", {"--rank", "2"}, "there is no rank 2: the job has 2 ranks"},
            {"no.png", {"--select", "outt"}, "did you mean 'out'?"},
            {"no.png", {"--scale", "0"}, "--scale must be from"},
        };
        for (const auto& [file, options, message] : cases) {
            const CommandResult result = draw("mesh", file, options);
            QCOMPARE(result.exitCode, 2);
            VERIFY_CONTAINS(result.err, message);
            QVERIFY(!std::filesystem::exists(m_scratch.path(file)));
        }
    }

    void withNoDisplayTheWindowSaysSo() {
        QProcessEnvironment environment = QProcessEnvironment::systemEnvironment();
        for (const char* name : {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"})
            environment.remove(name);
        QProcess process;
        process.setProcessEnvironment(environment);
        process.start(QString::fromStdString(executablePath().string()), {});
        QVERIFY(process.waitForFinished());
        QCOMPARE(process.exitCode(), 2);
        VERIFY_CONTAINS(process.readAllStandardError().toStdString(), "there is no display");
    }
};

SHARDSCOPE_TEST(ExportCommandTest)

} // namespace shardscope

#include "export_test.moc"
