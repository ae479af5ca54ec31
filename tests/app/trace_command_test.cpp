#include "io/files.h"
#include "tests/support/traces.h"

namespace shardscope {

using namespace test;

class TraceCommandTest : public QObject {
    Q_OBJECT

    const std::string m_sample = sourcePath("samples/which-rank-is-slow").string();

private slots:
    void namesTheSlowRankAndWritesCsv() {
        const Scratch folder;
        const CommandResult result = runShardscope(
            {"trace", m_sample, "--table", "clocks", "--offset", "1=2.5", "--csv", folder.path("c.csv").string()});
        QCOMPARE(result.exitCode, 0);
        VERIFY_CONTAINS(result.out, "Rank 2 keeps the others waiting");
        VERIFY_CONTAINS(must(readFile(folder.path("c.csv"))), "rank 1,2.500,chosen");
    }

    void infoCountsSpans() {
        VERIFY_CONTAINS(runShardscope({"info", m_sample + "/rank1.paddle_trace.pb"}).out, "paddle.profiler protobuf");
    }

    void refusesWhatIsNoTrace() {
        const Scratch folder;
        const CommandResult result = runShardscope({"trace", folder.write("notes.txt", "hello\n").string()});
        QCOMPARE(result.exitCode, 2);
        VERIFY_CONTAINS(result.err, "notes.txt: there is no trace");
        VERIFY_CONTAINS(runShardscope({"trace", m_sample, "--offset", "9=1"}).err, "rank 9, which has no trace");
    }
};

SHARDSCOPE_TEST(TraceCommandTest)

} // namespace shardscope

#include "trace_command_test.moc"
