#include "io/files.h"
#include "tests/support/test.h"
#include "tests/ui/jobs.h"

#include <QImage>
#include <QProcess>

#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

namespace shardscope {
using namespace test;

class SharingCommandsTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    std::string job(std::string_view text = kSplitMatmul) const { return m_scratch.write("scenario.yaml", text); }
    std::string path(const char* name) const { return m_scratch.path(name); }

private slots:
    void aWorkspaceIsSavedAddedToAndRun() {
        const std::string file = path("a.shardscope");
        QCOMPARE(runShardscope({"save", job(), "--out", file, "--step", "2", "--rank", "1", "--bookmark",
                                "w@GRAD @ step 1", "--note", "first", "--steps", "5"})
                     .exitCode,
                 0);
        QCOMPARE(
            runShardscope({"save", file, "--note", "second", "--fault", "slow: rank 1, factor: 4, step: 4"}).exitCode,
            0);
        const std::string info = runShardscope({"info", file, "--json"}).out;
        VERIFY_CONTAINS(info, R"("notes":"first\nsecond\n")");
        VERIFY_CONTAINS(info, R"("name":"w@GRAD")");
        VERIFY_CONTAINS(info, "rank 1, step 2");
        const auto figuresOf = [](const CommandResult& run) { return run.out.substr(0, run.out.find("info [fault]")); };
        QCOMPARE(
            figuresOf(runShardscope({"run", file})),
            figuresOf(runShardscope({"run", job(), "--steps", "5", "--fault", "slow: rank 1, factor: 4, step: 4"})));
        VERIFY_CONTAINS(runShardscope({"save", job()}).err, "--out is needed");
        VERIFY_CONTAINS(runShardscope({"save", file, "--watch", "nothing"}).err, "--watch 'nothing'");
        VERIFY_CONTAINS(runShardscope({"save", file, "--perspective", "heter"}).err, "not offered");
    }

    void aReportStandsAloneAndKeepsTextAsText() {
        const std::string hostile = "<script>alert(1)</script>";
        runShardscope({"save", job("title: " + hostile + "\n" + std::string(kBothSendFirst)), "--out", path("b"),
                       "--note", hostile, "--bookmark", hostile});
        const CommandResult result = runShardscope({"report", path("b"), "--out", path("b.html"), "--json"});
        QCOMPARE(result.exitCode, 1);
        VERIFY_CONTAINS(result.out, R"("views":["timeline","mesh","graph"])");
        const QString page = QString::fromStdString(must(readFile(path("b.html"))));
        QVERIFY(!page.contains("<script") && !page.contains("://"));
        QCOMPARE(page.count("&#60;script&#62;"), 5); // the title twice, the note, the bookmark and the scenario
        QVERIFY(page.contains("<b>Hang</b>") && page.contains("Fix:"));
        QCOMPARE(page.count("src="), 4);
        const QString picture = page.section("base64,", 1, 1).section('"', 0, 0);
        QVERIFY(QImage::fromData(QByteArray::fromBase64(picture.toLatin1())).width() > 1000);
        VERIFY_CONTAINS(runShardscope({"report", job(), "--out", job()}).err, "must end in .html");
        QCOMPARE(runShardscope({"report", job(), "--out", path("c.html"), "--view", "heter"}).exitCode, 2);
    }

    void framesAreNumberedAndOfOneSize() {
        const auto draw = [&](const char* by) {
            return runShardscope({"export", job(), "--view", "mesh", "--out", path("f/mesh.png"), "--at", "start",
                                  "--frames", "5", "--by", by})
                .out;
        };
        VERIFY_CONTAINS(draw("op"), "Wrote 5 frames");
        const QImage first(path("f/mesh-0001.png").c_str()), last(path("f/mesh-0005.png").c_str());
        QCOMPARE(first.size(), last.size());
        QVERIFY(first != last);
        VERIFY_CONTAINS(draw("step"), "older_frames");
    }

    void aLongRunShowsProgressAndStopsOnInterrupt() {
        const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
        if (terminal < 0 || grantpt(terminal) != 0 || unlockpt(terminal) != 0)
            QSKIP("this system has no pseudo-terminals");
        QProcess process;
        process.setStandardErrorFile(ptsname(terminal));
        process.setEnvironment({"TERM=xterm"});
        process.setChildProcessModifier([] { std::signal(SIGINT, SIG_DFL); });
        process.start(executablePath().c_str(), {"run", job().c_str(), "--steps", "1000000"});
        std::string shown;
        const auto shows = [&](const char* text) {
            char bytes[4096];
            shown.append(bytes, std::max<ssize_t>(read(terminal, bytes, sizeof bytes), 0));
            return shown.find(text) != std::string::npos;
        };
        QTRY_VERIFY_WITH_TIMEOUT(shows(" 2 ranks"), 60'000);
        kill(static_cast<pid_t>(process.processId()), SIGINT);
        QTRY_VERIFY_WITH_TIMEOUT(shows("\r\033[Kshardscope: interrupted"), 60'000);
        process.waitForFinished();
        QCOMPARE(process.exitStatus(), QProcess::CrashExit);
        QCOMPARE(process.readAllStandardOutput(), "");
        close(terminal);
    }
};

SHARDSCOPE_TEST(SharingCommandsTest)

} // namespace shardscope

#include "sharing_test.moc"
