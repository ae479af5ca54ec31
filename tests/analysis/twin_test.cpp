#include "tests/support/jobs.h"

namespace shardscope {

using namespace test;

class TwinTest : public QObject {
    Q_OBJECT

    /// A matmul over `inner` terms that two ranks share, and then `ending`, beside one device.
    static WorkspacePtr splitMatmul(int inner, const std::string& dtype, const std::string& ending) {
        const auto sketch = [&](int terms, const std::string& last) {
            return fmt::format("\"x = input([4, {0}], dtype='{1}')\\nw = parameter([{0}, 4], dtype='{1}')\\n"
                               "y = matmul(x, w)\\n{2}\"",
                               terms, dtype, last);
        };
        return openText(fmt::format("ranks: {{0-1: {{sketch: {}}}}}\none_device: {{sketch: {}}}\n"
                                    "meshes: {{all: {{ranks: [0, 1], axes: [mp]}}}}\nshard:\n"
                                    "  x: {{mesh: all, spec: [null, mp]}}\n  w: {{mesh: all, spec: [mp, null]}}\n"
                                    "  out: {{mesh: all, spec: [null, null]}}\n",
                                    sketch(inner / 2, ending), sketch(inner, "out = scale(y, scale=1.0)")));
    }

private slots:
    void roundingIsNoDifference() {
        for (const std::string dtype : {"float32", "float16", "bfloat16"})
            QCOMPARE(splitMatmul(8192, dtype, "out = all_reduce(y)")->matchesOneDevice, true);
    }

    void aMissingReductionIs() {
        for (const std::string dtype : {"float32", "bfloat16"}) {
            const WorkspacePtr workspace = splitMatmul(64, dtype, "out = scale(y, scale=1.0)");
            QCOMPARE(workspace->matchesOneDevice, false);
            const Finding& finding = findingOf(workspace->findings, "differs_from_one_device");
            QCOMPARE(finding.place.variable, "out");
            QCOMPARE(locate(*workspace, finding.place).selection.op->op().shortType(), "scale");
        }
    }

    void dropoutInMicroBatchesIsNoFalseAlarm() {
        const WorkspacePtr workspace =
            openText("sketch: \"x = input([8, 4])\\nw = parameter([4, 4])\\nh = matmul(x, w)\\nd = dropout(h, p=0.5)\\n"
                     "loss = mean(d)\"\ntrain: {optimizer: sgd}\ndata_parallel: 2\npipeline: {schedule: FThenB, "
                     "micro_batches: 2}");
        QVERIFY(firstError(workspace->findings) == nullptr);
        VERIFY_CONTAINS(findingOf(workspace->findings, "nothing_to_compare").message, "dropout");
    }

    void unknownIsNeitherEqualNorDifferent() {
        const WorkspacePtr workspace = splitMatmul(8, "float32", "out = my_custom_op(y)");
        QVERIFY(!workspace->matchesOneDevice);
        QCOMPARE(findingOf(workspace->findings, "nothing_to_compare").severity, Severity::Info);
    }
};

SHARDSCOPE_TEST(TwinTest)

} // namespace shardscope

#include "twin_test.moc"
