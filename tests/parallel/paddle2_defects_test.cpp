#include "base/random.h"
#include "base/text.h"
#include "parallel/paddle2/op_builder.h"
#include "tests/support/desc_job.h"

#include <numeric>

namespace shardscope {
namespace {

using namespace test;

std::string findingsOf(const Workspace& workspace) {
    std::string text;
    for (const Finding& finding : workspace.findings)
        text += fmt::format("{} {}: {}\n", nameOf(finding.severity), finding.code, finding.message);
    return text;
}

/// "" if the corrected job finishes with the one-device values.
std::string faultWhenCorrected(const DescModel& model, const std::string& keys) {
    const Result<WorkspacePtr> workspace = openDescJob(model, keys, {.corrected = true, .fidelity = Fidelity::Values});
    if (!workspace)
        return keys + workspace.error().text();
    const bool right = (*workspace)->matchesOneDevice == true && firstError((*workspace)->findings) == nullptr;
    return right ? "" : keys + findingsOf(**workspace);
}

/// The job meets this defect as Paddle plans it, and computes the one-device values when corrected.
void checkDefect(const DescModel& model, const std::string& keys, const std::string& finding) {
    VERIFY_CONTAINS(findingsOf(*must(openDescJob(model, keys, {.planOnly = true}))), finding);
    const std::string fault = faultWhenCorrected(model, keys);
    QVERIFY2(fault.empty(), fault.c_str());
}

std::string lines(const std::string& first, const std::string& second) {
    return fmt::format("meshes: {{p: {{ranks: {}, axes: [d]}}, q: {{ranks: {}, axes: [d]}}}}\n", first, second);
}

const std::string kPair = "meshes: {p: {ranks: [0, 1], axes: [d]}}\n";
const std::string kAcross = "shard: {x: {mesh: p, spec: [d, null]}, b.w: {mesh: q, spec: [null, null]}}\n";

/// A small MLP with annotations drawn at random.
class RandomJob {
public:
    explicit RandomJob(int seed) : m_key(RandomKey(seed).with("paddle2")) {
        drawMeshes();
        std::string x = model.feed("x", {kLength, kLength});
        annotate(x, 100);
        for (int layer = 0, layers = 2 + below(3); layer < layers; ++layer) {
            const std::string name = fmt::format("l{}", layer), before = x;
            x = model.linear(x, name, kLength);
            annotate(name + ".w", 70);
            annotate(name + ".b", 10);
            annotate(x, 20);
            x = model.unary(pick({"gelu", "relu", "tanh", "softmax", "square"}), x);
            if (below(4) == 0)
                m_places += fmt::format("  - {{block: 0, ops: [{}], mesh: m{}, specs: {{{}: {}}}}}\n",
                                        model.opCount() - 1, m_mesh = below(m_meshCount), name, drawSpec(2));
            if (below(3) == 0)
                x = model.op(pick({"elementwise_add", "elementwise_sub", "elementwise_mul"}), {{"X", x}, {"Y", before}},
                             model.shapeOf(x));
            if (below(5) == 0)
                x = model.op("matmul_v2", {{"X", x}, {"Y", "l0.w"}}, model.shapeOf(x), {{"trans_y", true}});
            x = model.unary("tanh", x);
        }
        const int forwardOps = model.opCount();
        model.loss(model.unary("square", x), below(4) == 0 ? "reduce_sum" : "reduce_mean");
        model.train(below(2) * 0.05);
        keys += "shard:\n" + m_shards + (m_places.empty() ? "" : "place:\n" + m_places);
        keys += pick({"", "", "planner: cheapest\n", "planner: paddle2.4\n", "planner: paddle3\n"});
        keys += pick({"", "", "accumulate: 2\n", "pipeline: {schedule: 1F1B, micro_batches: 2}\n",
                      "pipeline: {schedule: FThenB, micro_batches: 2}\n"});
        if (const int start = below(forwardOps - 2); below(3) == 0)
            keys += fmt::format("recompute: [{{block: 0, ops: [{}, {}, {}]}}]\n", start, start + 1, start + 2);
    }

    DescModel model;
    std::string keys;

private:
    /// Half of it still divides by every mesh axis.
    static constexpr std::int64_t kLength = 12;

    int below(int limit) { return static_cast<int>(m_key.bits(m_draws++) % limit); }
    std::string pick(const std::vector<std::string>& choices) {
        return choices[below(static_cast<int>(choices.size()))];
    }

    /// They may be disjoint, overlap, nest or have their ranks in any order.
    void drawMeshes() {
        keys = "meshes:\n";
        m_meshCount = 1 + below(3);
        for (int mesh = 0; mesh < m_meshCount; ++mesh)
            keys += fmt::format("  m{}: {{ranks: {}, axes: [u, v]}}\n", mesh,
                                pick({"[[0, 1], [2, 3]]", "[[0, 1]]", "[[2], [3]]", "[[1], [0]]", "[[2, 3, 4]]",
                                      "[[4]]", "[[3, 1], [4, 0]]", "[[1], [2]]"}));
    }

    std::string drawSpec(std::size_t axes) {
        return axes == 1
                   ? pick({"[u]", "[v]", "[null]"})
                   : pick({"[u, null]", "[v, null]", "[null, u]", "[null, v]", "[u, v]", "[v, u]", "[null, null]"});
    }

    void annotate(const std::string& name, int percent) {
        if (below(100) >= percent)
            return;
        m_mesh = below(3) == 0 ? below(m_meshCount) : m_mesh;
        m_shards += fmt::format("  {}: {{mesh: m{}, spec: {}}}\n", name, m_mesh, drawSpec(model.shapeOf(name).size()));
    }

    RandomKey m_key;
    std::uint64_t m_draws = 0;
    int m_meshCount = 1;
    int m_mesh = 0;
    std::string m_shards;
    std::string m_places;
};

/// SHARDSCOPE_RANDOM_JOBS=500 tries more of them.
std::vector<int> randomSeeds() {
    std::vector<int> seeds(std::max(qEnvironmentVariableIntValue("SHARDSCOPE_RANDOM_JOBS"), 16));
    std::iota(seeds.begin(), seeds.end(), 0);
    return seeds;
}

/// Runs the layers "a" and "b" on `x` in a new block of a branch that is always taken, or of a loop of two turns.
DescModel nestedLayers(bool loop) {
    using paddle2::OpBuilder;
    DescModel model;
    const auto constant = [&](double value) {
        return model.op("fill_constant", {}, {1}, {{"shape", Shape{1}}, {"value", value}, {"dtype", std::int64_t{5}}});
    };
    const std::string state = model.unary("assign", model.feed("x", {8, 6})), turn = constant(0), limit = constant(2);
    const std::string going = model.op("less_than", {{"X", turn}, {"Y", limit}}, {1});
    model.main.variable(model.main.find(going)).dtype = DType::Bool;
    for (const std::string name : {"a", "b"}) {
        model.parameter(name + ".w", {6, 6});
        model.parameter(name + ".b", {6});
    }
    model.main.blocks.push_back({.parent = 0});
    model.block = 1;
    model.op("assign", {{"X", model.linear(model.linear(state, "a", 6), "b", 6)}}, {}, {}, state);
    if (loop) {
        model.op("increment", {{"X", turn}}, {}, {{"step", 1.0}}, turn);
        model.op("less_than", {{"X", turn}, {"Y", limit}}, {}, {}, going);
    }
    model.block = 0;
    const auto ids = [&](const std::vector<std::string>& names) {
        std::vector<VarId> found;
        for (const std::string& name : names)
            found.push_back(model.main.find(name));
        return found;
    };
    OpBuilder owner(loop ? "while" : "conditional_block", OpRole::Forward, {}, "");
    owner.input(loop ? "Condition" : "Cond", ids({going}))
        .output("Out", ids({state}))
        .flag("is_scalar_condition", true);
    owner.input(loop ? "X" : "Input", ids({state, "a.w", "a.b", "b.w", "b.b"}));
    model.main.blocks[0].ops.push_back(owner.block(1).take());
    model.loss(state);
    return model;
}

} // namespace

class Paddle2DefectsTest : public QObject {
    Q_OBJECT

private slots:
    void summedLossHalvesTheGradients() {
        const std::string keys = kPair + "shard: {x: {mesh: p, spec: [d, null]}}\n";
        checkDefect(twoLayers(0, "reduce_sum"), keys,
                    "warning gradient_scaled_wrongly: The gradient of 'b.b' comes out 0.5");
        QCOMPARE(must(openDescJob(twoLayers(0, "reduce_sum"), keys, {}))->matchesOneDevice, false);
        QCOMPARE(must(openDescJob(twoLayers(), keys, {}))->matchesOneDevice, true);
    }

    void summedLossIsAveragedOverMicroBatches() {
        checkDefect(twoLayers(0, "reduce_sum"),
                    lines("[0]", "[1]") + kAcross + "pipeline: {schedule: FThenB, micro_batches: 2}",
                    "warning summed_loss_averaged");
    }

    void splitBatchIntoOneRank() {
        checkDefect(twoLayers(), lines("[0, 1]", "[2]") + kAcross, "gradient_scaled_wrongly");
    }
    void overlappingMeshes() {
        checkDefect(twoLayers(), lines("[0, 1]", "[1, 2]") + kAcross, "error reshard_meshes_overlap");
    }
    void nestedMeshes() { checkDefect(twoLayers(), lines("[0, 1]", "[0]") + kAcross, "error split_on_union_mesh"); }

    void cutThatDoesNotDivide() {
        checkDefect(twoLayers(),
                    lines("[0, 1]", "[2, 3, 4]") +
                        "shard: {a.w: {mesh: p, spec: [null, d]}, b.w: {mesh: q, spec: [d, null]}}",
                    "error reshard_split_shortcut");
    }

    void completionNeverEnds() {
        checkDefect(twoLayers(), kPair + "shard: {x: {mesh: p, spec: [d, null]}, a.w: {mesh: p, spec: [d, null]}}",
                    "error completion_never_ends");
    }

    void clipAfterReshard() {
        checkDefect(twoLayers(0.1), kPair + "shard: {a.w: {mesh: p, spec: [null, d]}, b.w: {mesh: p, spec: [null, d]}}",
                    "error clip_after_reshard");
    }

    void tooFewMicroBatches() {
        checkDefect(twoLayers(), lines("[0]", "[1]") + kAcross + "pipeline: {schedule: 1F1B, micro_batches: 1}",
                    "error too_few_micro_batches");
    }

    void feedOnTwoMeshes() {
        DescModel model;
        const std::string x = model.feed("x", {8, 6}), last = model.linear(model.linear(x, "a", 6), "b", 6);
        model.loss(model.op("elementwise_mul", {{"X", last}, {"Y", x}}, {8, 6}));
        model.train();
        checkDefect(model, lines("[0, 1]", "[2, 3]") + kAcross, "error feed_not_resharded");
    }

    void scalarStaysBehind() {
        DescModel model;
        const std::string mean =
            model.op("reduce_mean", {{"X", model.linear(model.feed("x", {8, 6}), "a", 4)}}, {}, {{"reduce_all", true}});
        model.op("square", {{"X", mean}}, {}, {}, "loss");
        model.train();
        const std::string split = "shard: {x: {mesh: p, spec: [d, null]}}\n";
        checkDefect(model, kPair + split, "warning local_reduction");
        checkDefect(model, lines("[0]", "[1]") + split + "place: [{block: 0, ops: [3], mesh: q}]",
                    "error scalar_not_moved");
    }

    void softmaxOverASplitBatch() {
        DescModel model;
        const std::string logits = model.linear(model.feed("x", {8, 6}), "a", 4);
        model.loss(model.unary("square", model.op("softmax", {{"X", logits}}, {8, 4}, {{"axis", std::int64_t{0}}})));
        model.train();
        checkDefect(model, kPair + "shard: {x: {mesh: p, spec: [d, null]}}", "warning split_changes_result");
    }

    void branchAcrossMeshes() {
        checkDefect(nestedLayers(false), lines("[0]", "[1]") + kAcross + "place: [{block: 1, ops: [4], mesh: p}]",
                    "error branch_across_meshes");
    }

    void loopRunsOnTheUnionOfItsMeshes() {
        const std::string keys = lines("[0, 1]", "[2, 3]") + kAcross + "place: [{block: 1, ops: [4], mesh: p}]\n";
        QCOMPARE(must(openDescJob(nestedLayers(true), keys, {}))->matchesOneDevice, true);
        QCOMPARE(faultWhenCorrected(nestedLayers(true), keys), "");
    }

    void openBatchSizeMovesToo() {
        const std::string keys = lines("[0, 1]", "[2, 3, 4]") +
                                 "assume: {batch_size: 12}\nshard: {x: {mesh: p, spec: [d, "
                                 "null]}, b.w: {mesh: q, spec: [null, null]}, b: {mesh: q, "
                                 "spec: [d, null]}}\n";
        for (const std::string planner : {"paddle2", "cheapest"})
            QCOMPARE(faultWhenCorrected(twoLayers(0, "reduce_mean", -1), keys + "planner: " + planner), "");
    }

    void correctedRandomJobsMatchOneDevice() {
        for (const int seed : randomSeeds()) {
            const RandomJob job(seed);
            const std::string fault = faultWhenCorrected(job.model, job.keys);
            QVERIFY2(fault.empty(), fmt::format("seed {}:\n{}", seed, fault).c_str());
        }
    }

    /// Where no defect is reported, Paddle's own plan must be right.
    void randomJobsAreRightOrHaveAFinding() {
        for (const int seed : randomSeeds()) {
            const RandomJob job(seed);
            const WorkspacePtr workspace = must(openDescJob(job.model, job.keys, {.fidelity = Fidelity::Values}));
            QVERIFY2(workspace->matchesOneDevice == true || !workspace->plan->findings.empty(),
                     fmt::format("seed {}:\n{}{}", seed, job.keys, findingsOf(*workspace)).c_str());
        }
    }
};

SHARDSCOPE_TEST(Paddle2DefectsTest)

} // namespace shardscope

#include "paddle2_defects_test.moc"
