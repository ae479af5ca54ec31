#include "base/random.h"
#include "io/files.h"
#include "io/program_reader.h"
#include "io/program_writer.h"
#include "io/sketch_writer.h"
#include "ops/communication.h"
#include "tests/support/jobs.h"
#include "workspace/shrink.h"

namespace shardscope {

using namespace test;

class ShrinkTest : public QObject {
    Q_OBJECT

    Scratch m_scratch;

    /// Also checks that what is saved has the finding.
    Shrunk shrunk(const WorkspacePtr& workspace, int tries = 2000) {
        Progress progress;
        Shrunk small = must(shrinkJob(workspace, {.tries = tries}, progress));
        const WorkspacePtr saved = openPath(must(saveShrunk(small, m_scratch.path("out/small.yaml"))).front());
        if (findingOf(saved->findings, small.finding.code).message != small.finding.message ||
            sizeOf(*saved) != small.after)
            throw std::runtime_error("the saved job is another");
        return small;
    }

    /// The GPT on 8 ranks, with the nth all-reduce of rank 5 left out.
    WorkspacePtr gptWithoutACall(int nth) {
        Scenario scenario = must(readScenario(sourcePath("samples/gpt-on-8-ranks/scenario.yaml")));
        Program program = must(readProgram(scenario.ranks[5].program));
        std::erase_if(program.blocks[0].ops, [&](const Op& op) { return op.type == "c_allreduce_sum" && nth-- == 0; });
        scenario.ranks[5].program.file = m_scratch.write("rank5.pdmodel", must(encodeProgramDesc(program)));
        Progress progress;
        return must(openScenario(scenario, {.fidelity = Fidelity::Shapes}, progress));
    }

private slots:
    void aSketchReadsBackAsWritten() {
        const std::string text = "x = input([2, 4], dtype=\"float16\")\nw = parameter([4])\nt2 = relu(x)\n"
                                 "a, _ = split_with_num(t2, num=2, axis=0)\nb = concat([a, a], axis=-1)\n"
                                 "w = scale(w, None, scale=1e-07)\nsend(b, to=1)\nr = recv([2], from=1)\n";
        QCOMPARE(writeSketch(must(parseSketch(text))), text);
        QCOMPARE(writeSketch(must(parseSketch("x = input([1]); y = relu(exp(x))"))),
                 "x = input([1])\nt1 = exp(x)\ny = relu(t1)\n");
    }

    void aMismatchNeedsTwoRanks() {
        const Shrunk small = shrunk(openPath(sourcePath("samples/shrink-a-mismatch")));
        QVERIFY(small.minimal && (small.after == JobSize{2, 1, 4, 2}));
        QVERIFY(std::ranges::count(small.originalRanks, 5) == 1);
        VERIFY_CONTAINS(small.finding.message, "float16");
    }

    void aCycleKeepsAllItsRanks() {
        for (std::uint64_t seed = 0; seed < 4; ++seed) {
            const int world = 7, cycle = 2 + static_cast<int>(seed),
                      first = static_cast<int>(RandomKey(seed).bits(0) % 3);
            std::string yaml = "ranks:\n";
            for (int rank = 0; rank < world; ++rank) {
                const int place = rank - first;
                const std::string ring = fmt::format("send(y, to={}); r = recv([6], from={})",
                                                     first + (place + 1) % cycle, first + (place + cycle - 1) % cycle);
                yaml += fmt::format("  {}: {{sketch: 'x = input([6]); y = all_reduce(relu(x)); {}'}}\n", rank,
                                    place >= 0 && place < cycle ? ring : "");
            }
            const Shrunk small = shrunk(openText(yaml));
            QCOMPARE(small.after.processes, cycle);
            QCOMPARE(small.after.ops, 2 * cycle);
            QCOMPARE(small.originalRanks.front(), first);
        }
    }

    void programsBecomeASketchOfTheirCalls() {
        const Shrunk small = shrunk(gptWithoutACall(3));
        QVERIFY2(!small.needsSaving() && small.before.ops > 1000, small.finding.message.c_str());
        QVERIFY2(small.after.processes == 2 && small.after.ops <= 12, describe(small.after, true).c_str());
    }

    void aFailedOpLosesWhatLeadsToIt() {
        const Shrunk small = shrunk(openText("steps: 4\nsketch: 'x = input([8, 6]); w = parameter([7, 5]); "
                                             "h = tanh(relu(x)); y = matmul(h, w); z = mean(y)'"));
        QCOMPARE(small.finding.code, "op_failed");
        QVERIFY2(small.after.ops == 3 && small.after.elements <= 4, describe(small.after, true).c_str());
    }

    void aPirProgramBecomesASketch() {
        SKIP_WITHOUT_SHARED();
        const Shrunk small = shrunk(
            openText("program: main.json\nstartup: startup.json\nparameters: ../parameters.npz\nfetch: [loss_0]\n"
                     "faults: [{cap_memory: 0, to: 64 B}]",
                     {}, sharedPath("corpus/paddle/pir/mlp-dp2/one-device")),
            150);
        QVERIFY2(!small.scenario().program.value().sketch.empty() && 10 * small.after.ops < small.before.ops,
                 describe(small.after, true).c_str());
    }

    void aWrongValueKeepsItsCause() {
        const Shrunk small = shrunk(openPath(sourcePath("samples/bias-counted-twice")));
        QVERIFY(small.after.elements < small.before.elements);
        VERIFY_CONTAINS(small.scenario().ranks.front().program.sketch, "z = add(y, b)\nout = all_reduce(z");
    }

    void itSaysWhenItCannot() {
        QVERIFY(!shrunk(openPath(sourcePath("samples/shrink-a-mismatch")), 3).minimal);
        Progress progress;
        VERIFY_CONTAINS(errorOf(shrinkJob(openText("sketch: x = input([1])"), {}, progress)), "no error to keep");
    }
};

SHARDSCOPE_TEST(ShrinkTest)

} // namespace shardscope

#include "shrink_test.moc"
