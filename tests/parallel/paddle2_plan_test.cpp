#include "analysis/traffic.h"
#include "base/text.h"
#include "io/program_reader.h"
#include "tests/support/desc_job.h"

#include <set>

namespace shardscope {
namespace {

using namespace test;

const std::string kSquare = "meshes: {all: {ranks: [[0, 1], [2, 3]], axes: [dp, mp]}}\n";
const std::string kMegatron = "shard:\n  x: {mesh: all, spec: [dp, null]}\n  a.w: {mesh: all, spec: [null, mp]}\n"
                              "  b.w: {mesh: all, spec: [mp, null]}\n";
const std::string kTwoStages = "meshes: {first: {ranks: [0], axes: [x]}, second: {ranks: [1], axes: [x]}}\nshard:\n"
                               "  a.w: {mesh: first, spec: [null, null]}\n  b.w: {mesh: second, spec: [null, null]}\n";

WorkspacePtr planned(const DescModel& model, const std::string& keys) {
    return must(openDescJob(model, keys, {.planOnly = true}));
}

std::string refusal(const std::string& keys) {
    return errorOf(openDescJob(twoLayers(), keys, {.planOnly = true}));
}

std::string callsOf(const Workspace& workspace, Rank rank) {
    std::vector<std::string> calls;
    for (const PlannedCall& call : plannedCalls(*workspace.job, rank))
        calls.push_back(fmt::format("{} {} {}", nameOf(call.kind), call.tensor, formatShape(*call.shape)));
    return join(calls, "; ");
}

/// What must agree with Paddle's own program: each op's type, role and ring.
std::string outlineOf(const Program& program) {
    std::string outline;
    for (const Block& block : program.blocks)
        for (const Op& op : block.ops)
            outline +=
                fmt::format("{} {} {}\n", op.type, nameOf(op.role), op.attributes.integer("ring_id").value_or(-1));
    return outline;
}

} // namespace

class Paddle2PlanTest : public QObject {
    Q_OBJECT

private slots:
    void spreadsSplitsAndAddsTheirCollectives() {
        const WorkspacePtr workspace = planned(twoLayers(), kSquare + kMegatron);
        QCOMPARE(workspace->layouts.at("gelu").placementsText(), "S0,S1");
        QCOMPARE(workspace->layouts.at("a.b").placementsText(), "R,S0");
        QCOMPARE(workspace->layouts.at("a.w@GRAD").placementsText(), "R,S1");
        QCOMPARE(workspace->layouts.at("loss").placementsText(), "P(avg),R");
        QCOMPARE(callsOf(*workspace, 3), "all_reduce matmul_v2_1 [4, 4]; all_reduce b.b@GRAD [4]; all_reduce b.w@GRAD "
                                         "[6, 4]; all_reduce a.b@GRAD [6]; all_reduce a.w@GRAD [6, 6]");
    }

    void oneRingIdMeansAnotherGroupOnEachRank() {
        const WorkspacePtr workspace = planned(twoLayers(), kSquare + kMegatron);
        const std::vector<RankSpec>& ranks = workspace->plan->ranks;
        QCOMPARE(*ranks[0].groups.at(12), (std::vector<Rank>{0, 2}));
        QCOMPARE(*ranks[1].groups.at(12), (std::vector<Rank>{1, 3}));
        QCOMPARE(ranks[1].createdRings, (std::vector<int>{0, 12, 13}));
        QCOMPARE(ranks[0].main, ranks[3].main);
        // Each parameter is broadcast along dp, and the whole bias of "b" along mp too.
        QCOMPARE(std::ranges::count(ranks[0].startup->blocks[0].ops, "c_broadcast", &Op::type), 5);
    }

    void explainsEveryLayoutAndEveryAddedOp() {
        const WorkspacePtr workspace =
            planned(twoLayers(0.1), kTwoStages + "pipeline: {schedule: 1F1B, micro_batches: 2}");
        const ParallelPlan& plan = *workspace->plan;
        std::vector<std::string> names;
        for (const PassStage& stage : plan.stages)
            names.push_back(stage.name);
        QCOMPARE(join(names, ", "), "read, micro-batch, complete, complete backward, complete update, synchronise, "
                                    "reshard, partition, prune, clip, gradient merge");
        for (const RankSpec& rank : plan.ranks)
            for (const Block& block : rank.main->blocks)
                for (const Op& op : block.ops) {
                    QVERIFY2(plan.source->has(op.origin), op.type.c_str());
                    QVERIFY2(op.type == plan.source->op(op.origin).type || !op.reason.empty(), op.type.c_str());
                }
        const Variable& bias = plan.ranks[1].main->variable(plan.ranks[1].main->find("b.b"));
        QCOMPARE(bias.layoutSource, "b.w");
        VERIFY_CONTAINS(bias.layoutReason, "elementwise_add (op 4)");
        QCOMPARE(plan.moves.front().shape, (Shape{4, 12}));
        QCOMPARE(plan.moves.front().producer, (OpRef{0, 2}));
        QCOMPARE(plan.moves.front().consumer, (OpRef{0, 3}));
    }

    void movesATensorOnceForAllItsReaders() {
        const WorkspacePtr workspace = planned(twoLayers(), kTwoStages);
        QCOMPARE(callsOf(*workspace, 0), "send gelu [8, 12]; recv gelu@GRAD [8, 12]");
    }

    void sendsBoolAsIntegersAndRestoresLod() {
        DescModel model;
        const std::string x = model.feed("x", {8, 6}), hidden = model.linear(x, "a", 6);
        const std::string less = model.op("less_than", {{"X", x}, {"Y", hidden}}, {8, 6});
        model.main.variable(model.main.find(less)).dtype = DType::Bool;
        for (const std::string& name : {x, hidden})
            model.main.variable(model.main.find(name)).lodLevel = 1;
        const std::string chosen = model.op("where", {{"Condition", less}, {"X", hidden}, {"Y", x}}, {8, 6});
        model.loss(model.linear(chosen, "b", 4));
        const WorkspacePtr workspace =
            must(openDescJob(model, kTwoStages + "place: [{block: 0, ops: [3], mesh: second}]", {}));
        std::vector<std::string> types;
        for (const Op& op : workspace->plan->ranks[1].main->blocks[0].ops)
            types.push_back(op.type);
        VERIFY_CONTAINS(join(types, " "), "recv_v2 lod_reset assign recv_v2 cast assign where");
        QCOMPARE(workspace->matchesOneDevice, true);
    }

    void recomputesBetweenCheckpoints() {
        const WorkspacePtr workspace = planned(twoLayers(), kSquare + kMegatron + "checkpoints: [b]");
        const Program& rank = *workspace->plan->ranks[0].main;
        QVERIFY(rank.find("gelu.subprog_0") != kNoVar);
        QCOMPARE(rank.find("b.subprog_0"), kNoVar);
        VERIFY_CONTAINS(callsOf(*workspace, 0), "all_reduce matmul_v2_1.subprog_0");
    }

    void largeJobsShareTheirPrograms() {
        std::vector<std::string> halves(2);
        for (int rank = 0; rank < 256; ++rank)
            halves[rank / 128] += fmt::format("{},", rank);
        const WorkspacePtr workspace = planned(
            twoLayers(0, "reduce_mean", 128),
            fmt::format(
                "meshes: {{p: {{ranks: [{}], axes: [dp]}}, q: {{ranks: [{}], axes: [dp]}}}}\nshard:\n  x: {{mesh: "
                "p, spec: [dp, null]}}\n  b.w: {{mesh: q, spec: [null, null]}}\n  b: {{mesh: q, spec: [dp, null]}}",
                halves[0], halves[1]));
        std::set<ProgramPtr> programs;
        for (const RankSpec& rank : workspace->plan->ranks)
            programs.insert(rank.main);
        QCOMPARE(programs.size(), 2U);
        QCOMPARE(plannedCalls(*workspace->job, 77).front().peer, 205);
    }

    void namesTensorAxisAndRuleOfAnImpossibleAnnotation() {
        const std::string line = "meshes: {all: {ranks: [0, 1, 2, 3], axes: [mp]}}\n";
        VERIFY_CONTAINS(refusal(line + "shard: {x: {mesh: all, spec: [null, mp]}}"),
                        "axis 1 of 'x' has length 6, which the 4 ranks of 'mp' do not divide");
        VERIFY_CONTAINS(refusal(line + "shard: {x: {mesh: all, spec: [mp]}}"), "its shape is [8, 6]");
        VERIFY_CONTAINS(refusal(line + "shard: {x: {mesh: all, spec: [mp, mp]}}"), "axis 1 of 'x'");
        VERIFY_CONTAINS(refusal(line + "shard: {gellu: {mesh: all, spec: [mp, null]}}"), "did you mean 'gelu'");
        VERIFY_CONTAINS(refusal(line + "shard: {a.w@GRAD: {mesh: all, spec: [null, mp]}}"), "annotate 'a.w' instead");
        VERIFY_CONTAINS(refusal(line + "place: [{block: 0, ops: [9], mesh: all}]"), "only forward ops can be placed");
        VERIFY_CONTAINS(refusal(line + "place: [{block: 0, ops: [99], mesh: all}]"), "no such op");
        VERIFY_CONTAINS(refusal(line + "place: [{block: 0, ops: [2], mesh: all, specs: {x: [mp, null]}}]"),
                        "none of these ops reads or writes it");
        VERIFY_CONTAINS(refusal(kSquare + kMegatron + "recompute: [{block: 0, ops: [0, 2]}]"), "has a gap");
    }

    void givesPaddlesOwnProgramsOpForOp() {
        SKIP_WITHOUT_SHARED();
        int compared = 0;
        for (const auto& entry : std::filesystem::directory_iterator(sharedPath("corpus/paddle/parallel"))) {
            if (!std::filesystem::exists(entry.path() / "plan.json"))
                continue;
            Progress progress;
            const WorkspacePtr ours =
                must(openWorkspace({entry.path() / "scenario.yaml"}, {.planOnly = true}, progress));
            for (const RankEntry& rank : must(readScenario(entry.path() / "ranks" / "scenario.yaml")).ranks) {
                QCOMPARE(outlineOf(*ours->plan->ranks[rank.first].main), outlineOf(must(readProgram(rank.program))));
                ++compared;
            }
        }
        QVERIFY(compared > 0);
    }
};

SHARDSCOPE_TEST(Paddle2PlanTest)

} // namespace shardscope

#include "paddle2_plan_test.moc"
