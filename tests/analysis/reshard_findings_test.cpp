#include "analysis/reshard_findings.h"
#include "tests/sharding/moves.h"
#include "workspace/workspace.h"

namespace shardscope {
namespace {

using namespace test;

WorkspacePtr planned(const std::string& yaml) {
    Progress progress;
    return must(openScenario(must(parseScenario(yaml, "scenario.yaml")), {.planOnly = true}, progress));
}

template <typename T>
T detailOf(const Finding& finding, std::string_view key) {
    return std::get<T>(std::ranges::find(finding.details, key, &Detail::key)->value);
}

std::vector<Finding> adviceFor(const ParallelPlan& plan) {
    return avoidableTraffic(plan, *clusterPreset("a100"));
}

/// A plan with only these moves, all on the mesh 'line'.
ParallelPlan planWith(std::vector<TensorMove> moves) {
    return {.meshes = {{"line", must(parseMesh("0-3", {"mp"}))}}, .moves = std::move(moves)};
}

TensorMove moveOn(std::string name, Shape shape, std::string_view from, std::string_view to,
                  std::string planner = "paddle3") {
    return {std::move(name),   std::move(shape), DType::Float32, layoutOn("0-3", from), layoutOn("0-3", to), {}, {},
            std::move(planner)};
}

} // namespace

class ReshardFindingsTest : public QObject {
    Q_OBJECT

private slots:
    void theAnnotationThatItGivesRemovesTheGather() {
        const std::string job = "sketch: |\n  x = input([8, 16])\n  h = relu(x)\n  y = tanh(h)\n"
                                "meshes: {line: {ranks: [0, 1, 2, 3], axes: [mp]}}\n"
                                "place: [{block: 0, ops: [2], mesh: line, specs: {h: [null, null]}}]\n";
        const std::vector<Finding> findings =
            adviceFor(*planned(job + "shard: {x: {mesh: line, spec: [mp, null]}}\n")->plan);
        QCOMPARE(findings.size(), 1U);
        QCOMPARE(findings[0].code, "whole_tensor_gather");
        QCOMPARE(findings[0].message, "All of 'h' is gathered on each of 4 ranks for tanh (op 2), moving 1.5 KiB.");
        QCOMPARE(detailOf<std::int64_t>(findings[0], "bytes"), 3 * 8 * 16 * 4);
        QVERIFY(planned(job + detailOf<std::string>(findings[0], "annotation"))->plan->moves.empty());
    }

    void namesAnOpWithNoRule() {
        TensorMove move = moveOn("h", {8, 8}, "S1", "R");
        move.consumerHasNoRule = true;
        const std::vector<Finding> findings = adviceFor(planWith({move}));
        QCOMPARE(findings.at(0).code, "gather_for_op_without_rule");
        QCOMPARE(detailOf<std::string>(findings[0], "annotation"), "shard: {h: {mesh: line, spec: [null, null]}}");
    }

    void aMoveIsRepeatedOnlyForTheSameValue() {
        const TensorMove move = moveOn("h", {8, 8}, "S0", "S1");
        TensorMove rewritten = move;
        rewritten.producer = {0, 7};
        QVERIFY(adviceFor(planWith({move, rewritten})).empty());
        const std::vector<Finding> findings = adviceFor(planWith({move, move}));
        QCOMPARE(findings.at(0).code, "repeated_move");
        QCOMPARE(detailOf<std::int64_t>(findings[0], "bytes"), 192);
        QCOMPARE(detailOf<std::int64_t>(findings[0], "move"), 1);
    }

    void alikeLayersShareAFindingThatGrowsIntoAWarning() {
        std::vector<TensorMove> moves = {moveOn("h0", {256, 256}, "S0", "S1", "paddle2")};
        QCOMPARE(adviceFor(planWith(moves)).at(0).severity, Severity::Info);
        moves.push_back(moveOn("h1", {256, 256}, "S0", "S1", "paddle2"));
        const std::vector<Finding> findings = adviceFor(planWith(moves));
        QCOMPARE(findings.size(), 1U);
        QCOMPARE(findings[0].code, "costly_reshard_plan");
        QCOMPARE(findings[0].severity, Severity::Warning);
        VERIFY_CONTAINS(findings[0].message, "moves 768 KiB to take 'h0' from S0 to S1, where 192 KiB would do");
        VERIFY_CONTAINS(findings[0].evidence.back(), "'h1'");
    }

    void saysWhichLengthItAssumes() {
        VERIFY_CONTAINS(adviceFor(planWith({moveOn("h", {-1, 8}, "S0", "R")})).at(0).evidence.back(),
                        "the bytes are for [4, 8]");
    }
};

SHARDSCOPE_TEST(ReshardFindingsTest)

} // namespace shardscope

#include "reshard_findings_test.moc"
