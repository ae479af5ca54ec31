#include "base/text.h"
#include "sharding/paddle_code.h"
#include "sharding/reshard_tiles.h"
#include "tests/sharding/moves.h"

namespace shardscope {
namespace {

using namespace test;

ReshardPlan planOf(std::string planner, Shape shape, const Layout& from, const Layout& to) {
    return must(planReshard(moveOf(std::move(planner), std::move(shape), from, to)));
}

std::string stepsOf(const ReshardPlan& plan, Rank rank) {
    std::vector<std::string> names;
    for (const ReshardStep& step : plan.ranks.at(rank).steps)
        names.emplace_back(nameOf(step.kind));
    return join(names, " ");
}

} // namespace

class ReshardTest : public QObject {
    Q_OBJECT

private slots:
    void cheapestUsesACollectiveWhereOneFits() {
        const auto steps = [](Shape shape, std::string_view mesh, std::string_view from, std::string_view to) {
            return stepsOf(planOf("cheapest", std::move(shape), layoutOn(mesh, from), layoutOn(mesh, to)), 0);
        };
        QCOMPARE(steps({8, 8}, "0-3", "S0", "R"), "all_gather");
        QCOMPARE(steps({8, 8}, "0-3", "S0", "S1"), "all_to_all");
        QCOMPARE(steps({8, 8}, "[1,0]", "S0", "R"), "all_gather concat");
        QCOMPARE(steps({8, 8}, "2x2", "R,S0", "S1,R"), "slice all_gather");
        QCOMPARE(steps({8, 8}, "0-3", "P", "R"), "all_reduce");
        QCOMPARE(steps({8, 8}, "0-3", "P", "S1"), "reduce_scatter");
        QCOMPARE(steps({8, 8}, "2x2", "R,P", "S0,R"), "slice all_reduce");
        QCOMPARE(steps({8, 8}, "0-1", "S0", "P"), "fill concat");
        QCOMPARE(stepsOf(planOf("cheapest", {8}, layoutOn("[0]", "R"), layoutOn("0-3", "R")), 3), "broadcast");
    }

    void paddle24GathersTheWholeGroupBehindABarrier() {
        const Layout from = layoutOn("2x2", "S0,R");
        const Layout to = layoutOn("2x2", "R,S0");
        QCOMPARE(stepsOf(planOf("paddle2", {8, 4}, from, to), 1), "slice");
        const ReshardPlan old = planOf("paddle2.4", {8, 4}, from, to);
        QCOMPARE(stepsOf(old, 1), "barrier all_gather concat slice");
        QCOMPARE(old.ranks.at(1).steps[1].group, (std::vector<Rank>{1, 3}));
        QVERIFY(checkDelivery(old).delivers() && old.findings.empty());
        QCOMPARE(stepsOf(planOf("paddle2.4", {8, 4}, layoutOn("2x2", "R,R"), to), 1), "slice");
    }

    void eachDefectIsAFinding_data() {
        QTest::addColumn<QString>("move");
        QTest::addColumn<QString>("verdict");
        const auto row = [](const char* code, const char* move, const char* verdict) {
            QTest::newRow(code) << move << verdict;
        };
        row("reshard_wrong_shard", "paddle2 8,4 2x2 S0,R 2x2 R,S0",
            "Wrong: rank 1 ends with [0:4, 0:4] in place of [4:8, 0:4].");
        row("reshard_gather_hangs", "paddle2 8,4 2x2 S0,S1 2x2 R,S0",
            "rank 1 calls all_gather on ranks 2, 3, a group that it is not in");
        row("reshard_sends_to_itself", "paddle2 4 [0,1] S0 [1,0] R", "sends to itself");
        row("reshard_meshes_overlap", "paddle2 4 [0,1] R [1,2] R", "rank 2 is given nothing");
        row("reshard_meshes_overlap 3", "paddle3 4 [0,1] R [1,2] R", "Hangs: rank 2 waits in recv for rank 1");
        row("reshard_drops_remainder", "paddle2 7 [0,1] R [0,1] S0", "on no rank");
        row("reshard_uneven_fails", "paddle2 7 0-3 S0 4-6 S0", "Paddle cannot make this move");
        row("reshard_uneven_fails 3", "paddle3 7 [0,1] S0 [0,1] R", "Paddle cannot make this move");
        row("reshard_split_shortcut", "paddle2 6 [0,1] S0 2-4 S0", "the ops that Paddle makes of them do not");
        row("reshard_gather_of_one", "paddle2 4,4 [5] S0 [5] R", "the ops that Paddle makes of them do not");
        row("reshard_partial_loses_value", "paddle3 4 [2,3] R [2,3] P", "rank 2 ends with only zeros for [0:4]");
        row("reshard_sorted_group", "paddle3 4 [1,0] S0 [1,0] R", "ends with [2:4] in place of [0:2]");
        row("reshard_all_to_all_scrambles", "paddle3 2,4,4 [0,1] S1 [0,1] S2",
            "the ops that Paddle makes of them do not");
        row("reshard_no_rule", "paddle3 8 [0,1] S0 2-5 S0", "Paddle cannot make this move");
    }

    void eachDefectIsAFinding() {
        QFETCH(QString, move);
        QFETCH(QString, verdict);
        const std::string text = move.toStdString();
        const std::vector<std::string_view> words = split(text, ' ');
        ReshardRequest request = moveOf(std::string(words[0]), must(parseShape(words[1])), layoutOn(words[2], words[3]),
                                        layoutOn(words[4], words[5]));
        const ReshardPlan plan = must(planReshard(request));
        QCOMPARE(plan.findings.size(), 1U);
        QCOMPARE(plan.findings[0].code, split(QTest::currentDataTag(), ' ')[0]);
        QVERIFY(plan.findings[0].severity == Severity::Error && !plan.findings[0].fix.empty());
        VERIFY_CONTAINS(verdictOf(plan, checkDelivery(plan)), verdict.toStdString());

        request.corrected = true;
        const ReshardPlan corrected = must(planReshard(request));
        QVERIFY(checkDelivery(corrected).delivers() && corrected.findings.at(0).severity == Severity::Info);
    }

    void paddle2SendsBoolAsInt64() {
        ReshardRequest request = moveOf("paddle2", {4}, layoutOn("[0]", "R"), layoutOn("[1]", "R"));
        request.dtype = DType::Bool;
        QCOMPARE(totalReceivedBytes(must(planReshard(request))), 32);
        request.from = layoutOn("[0,1]", "S0");
        request.to = layoutOn("[0,1]", "R");
        request.shape = {4, 2};
        QCOMPARE(must(planReshard(request)).findings.at(0).code, "reshard_bool_gather");
    }

    void theCheckSeesATermThatIsCountedTwice() {
        ReshardPlan plan = planOf("cheapest", {4}, layoutOn("0-1", "R"), layoutOn("0-1", "P"));
        plan.ranks.at(1).result = plan.ranks.at(1).source;
        QCOMPARE(checkDelivery(plan).why, "rank 0 ends with the wrong terms for [0:4]");
    }

    void totalsRunPhaseByPhase() {
        ReshardRequest request = moveOf("paddle3", {8, 8}, layoutOn("2x2", "S0,S1"), layoutOn("2x2", "S1,R"));
        request.hostOf = [](Rank rank) { return rank / 2; };
        const std::vector<ReshardTotals> totals = runningTotals(must(planReshard(request)));
        QCOMPARE(totals.size(), 4U);
        QCOMPARE(totals[0].peakMemory, 64);
        QCOMPARE(totals[1].received, 4 * 64);
        QCOMPARE(totals[1].betweenHosts, 0);
        QCOMPARE(totals[3].received, 4 * (64 + 128));
        QCOMPARE(totals[3].betweenHosts, 4 * 128);
        QCOMPARE(totals[3].peakMemory, 64 + 128 + 256);
    }

    void anImpossibleRequestNamesAxisAndRule() {
        const auto error = [](std::string planner, Shape shape, std::string_view from) {
            ReshardRequest request =
                moveOf(std::move(planner), std::move(shape), layoutOn("2x2", from), layoutOn("2x2", "R,R"));
            request.variable = "w";
            return errorOf(planReshard(request));
        };
        VERIFY_CONTAINS(error("cheapest", {8}, "R,S1"),
                        "mesh axis 'd1' splits axis 1 of 'w', whose shape [8] has 1 axis");
        VERIFY_CONTAINS(error("cheapest", {8}, "R"), "has 2 axes, but 'R' gives 1 placement");
        VERIFY_CONTAINS(error("paddle2", {8}, "P,R"),
                        "'w' is Partial along mesh axis 'd0', but Paddle 2 has no Partial");
        VERIFY_CONTAINS(error("paddle2", {8}, "S0,S0"), "mesh axes 'd0' and 'd1' both split axis 0 of 'w'");
        VERIFY_CONTAINS(error("cheapest", {8, -1}, "R,R"), "axis 1 of 'w' has no known length");
        VERIFY_CONTAINS(error("fastest", {8}, "R,R"), "there is no planner 'fastest'");
    }

    void meshesReadAsPeopleWriteThem() {
        QCOMPARE(must(parseMesh(" [ [0, 1], [2, 3], ] ")).text(), "[[0,1],[2,3]]");
        QCOMPARE(must(parseMesh("2x2+4")).text(), "[[4,5],[6,7]]");
        for (const char* text : {"0-15", "4x4", "2x8+16", "[[7,2,5],[0,9,3]]"})
            QCOMPARE(compactText(must(parseMesh(text))), text);
        VERIFY_CONTAINS(errorOf(parseMesh("[[0,1],[2]]")), "axis 1 of the mesh has lists of 2 and of 1 entries");
        for (const char* text :
             {"", "[]", "[[0],1]", "[0,[1]]", "[0,1", "[0]]", "[a]", "7-3", "0x4", "99999x99999", "[4294967296]"})
            QVERIFY2(!parseMesh(text), text);
        QCOMPARE(layoutOn("2x2x2", "s1, r,P(max)").placementsText(), "S1,R,P(max)");
        VERIFY_CONTAINS(errorOf(parsePlacements("R,S")), "the placement for mesh axis 1 is 'S'");
    }

    void writesPaddleCode() {
        const PlacedTensor weight{
            "linear_0.w_0", 2, {must(parseMesh("2x2", {"dp", "mp"})), must(parsePlacements("R,S1"))}, "grid"};
        QCOMPARE(must(paddleCodeFor(PaddleApi::Version2, weight)),
                 "from paddle.distributed.fleet import auto\n\n"
                 "grid = auto.ProcessMesh([[0, 1], [2, 3]], dim_names=[\"dp\", \"mp\"])\n"
                 "auto.shard_tensor(linear_0_w_0, grid, [None, \"mp\"])\n");
        const PlacedTensor terms{"%3", 2, layoutOn("[4,5]", "P"), "grid"};
        const std::string code = must(paddleCodeFor(PaddleApi::Version3, weight, terms));
        VERIFY_CONTAINS(code, "dist.shard_tensor(linear_0_w_0, grid, [dist.Replicate(), dist.Shard(1)])");
        VERIFY_CONTAINS(code, "dist.reshard(linear_0_w_0, target_grid, [dist.Partial(dist.ReduceType.kRedSum)])");
        VERIFY_CONTAINS(errorOf(paddleCodeFor(PaddleApi::Version2, terms)), "Paddle 2 cannot say P");
    }
};

SHARDSCOPE_TEST(ReshardTest)

} // namespace shardscope

#include "reshard_test.moc"
