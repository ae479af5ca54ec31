#include "tests/io/fixtures.h"

namespace shardscope {

using namespace test;

class SketchTest : public QObject {
    Q_OBJECT

    static std::string errorIn(const std::string& line) {
        return errorOf(parseSketch("hidden = input([2])\n" + line, {"s", 10, 3}));
    }

private slots:
    void readsOpsOperandsAndKeywords() {
        const Program program = must(parseSketch(ioFixture("sketch.txt")));
        QCOMPARE(replacedAll(outlineOf(program), " unknown ? ", ""),
                 "block in -1 with 0 arguments\n"
                 "pd_op.data forward ; =(x int64 [?, 4] ); shape=[-1, 4] dtype=int64 name=x\n"
                 "builtin.parameter forward ; =(w float32 [4, 2] ); shape=[4, 2] parameter_name=w dtype=float32\n"
                 "pd_op.relu forward  =(x int64 [?, 4] ); =(%2);\n"
                 "pd_op.split forward  =(%2) =; =(a) =(b); num=2 note=a # b\n"
                 "pd_op.concat forward  =(a)(b); =(y); axis=-1\n"
                 "pd_op.all_reduce forward  =(y); =(z); group=[0, 1] op=max sync=false\n"
                 "pd_op.send forward  =(z);; to=1\n"
                 "pd_op.recv forward ; =(r); shape=[2, 2] from=1\n"
                 "pd_op.transpose forward  =(r); =(t); perm=[1, 0]\n"
                 "pd_op.full forward ; =(f); shape=[] value=0.001\n");
        QVERIFY(program.variable(0).feed && program.variable(1).parameter && program.variable(1).persistable);
        QCOMPARE(program.op({0, 6}).line, 7);
    }

    void aNameMeansItsLatestValue() {
        const Program program = must(parseSketch("w = parameter([2])\nh = relu(w)\nh = tanh(h)\nw = add(w, h)"));
        QCOMPARE(program.op({0, 2}).allInputs(), std::vector{program.find("h@1")});
        QCOMPARE(program.op({0, 2}).allOutputs(), std::vector{program.find("h")});
        QCOMPARE(program.op({0, 3}).allOutputs(), program.op({0, 0}).allOutputs());
    }

    void errorsHaveLineAndColumn() {
        QCOMPARE(errorIn("y = relu(hiden)"), "s:11:12: 'hiden' is not defined; did you mean 'hidden'?");
        QCOMPARE(errorIn("y = scale(hidden, 2)"),
                 "s:11:21: only variables go by position here; give this value a keyword, as in axis=1");
        QCOMPARE(errorIn("y = relu(hidden"), "s:11:11: this '(' is never closed");
        VERIFY_CONTAINS(errorIn("y = add(hidden + hidden)"), "write arithmetic as ops");
        VERIFY_CONTAINS(errorIn("y = relu(x=hidden)"), "'hidden' is a variable, and those go by position");
        VERIFY_CONTAINS(errorIn("w = parameter([-1])"), "[-1] is not a shape that a parameter can have");
        VERIFY_CONTAINS(errorIn("x = input([1], dtype=flaot)"), "'flaot' is not a dtype");
        VERIFY_CONTAINS(errorIn("hidden = input([1])"), "'hidden' is already defined");
        VERIFY_CONTAINS(errorOf(parseSketch("# nothing")), "the sketch has no ops");
    }
};

SHARDSCOPE_TEST(SketchTest)

} // namespace shardscope

#include "sketch_test.moc"
