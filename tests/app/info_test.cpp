#include "tests/support/test.h"

namespace shardscope {

using namespace test;

class InfoCommandTest : public QObject {
    Q_OBJECT

    static std::string fixture(const std::string& name) { return (sourcePath("tests/io/data") / name).string(); }

private slots:
    void countsAProgram() {
        CommandResult result = runShardscope({"info", fixture("loop.pbtxt"), "--json"});
        QCOMPARE(result.exitCode, 0);
        std::erase_if(result.out, [](char c) { return c == ' ' || c == '\n'; });
        VERIFY_CONTAINS(result.out, R"("version":2006002,"blocks":2,"ops":3,"op_types":3)");
        VERIFY_CONTAINS(result.out, R"("op_types_without_kernel":["my_op"],"variables":4)");
    }

    void listsAFolderDespiteABadFile() {
        const Scratch scratch;
        scratch.write("a", "");
        const auto scenario = scratch.write("b", "sketch: x = input([2])");
        const CommandResult result = runShardscope({"info", scratch.path().string()});
        QCOMPARE(result.exitCode, 0);
        VERIFY_CONTAINS(result.out, "a: the file is empty\n  b: scenario");
        VERIFY_CONTAINS(runShardscope({"info", scenario.string()}).out, "sketch, 1 op");
        VERIFY_CONTAINS(runShardscope({"info", fixture("numpy.npz")}).out, "columns: float32 [2, 3]");
    }

    void refusesUnusableInput() {
        const Scratch scratch;
        const CommandResult slip = runShardscope({"info", scratch.write("s", "progam: p").string()});
        QCOMPARE(slip.exitCode, 2);
        VERIFY_CONTAINS(slip.err, "s:1:1: unknown key 'progam'; did you mean 'program'?");
        QCOMPARE(runShardscope({"info", scratch.write("t", "<html>").string()}).exitCode, 2);
    }
};

SHARDSCOPE_TEST(InfoCommandTest)

} // namespace shardscope

#include "info_test.moc"
