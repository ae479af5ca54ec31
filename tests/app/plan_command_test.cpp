#include "tests/support/desc_job.h"

#include <nlohmann/json.hpp>

namespace shardscope {
namespace {

using namespace test;
using nlohmann::json;

const std::string kKeys = "meshes: {p: {ranks: [0, 1], axes: [dp]}, q: {ranks: [2, 3], axes: [dp]}}\n"
                          "pipeline: {schedule: 1F1B, micro_batches: 2}\nshard:\n  x: {mesh: p, spec: [dp, null]}\n"
                          "  b.w: {mesh: q, spec: [null, null]}\n  b: {mesh: q, spec: [dp, null]}\n";

json jsonOf(std::vector<std::string> arguments) {
    arguments.emplace_back("--json");
    const CommandResult result = runShardscope(arguments);
    if (result.exitCode != 0)
        throw std::runtime_error(result.err + result.out);
    return json::parse(result.out);
}

} // namespace

class PlanCommandTest : public QObject {
    Q_OBJECT

private slots:
    void init() { m_scenario = writeDescJob(m_scratch, twoLayers(0.1), kKeys).string(); }

    void listsLayoutsCallsGroupsAndSchedules() {
        const json plan = jsonOf({"plan", m_scenario});
        QCOMPARE(plan["release"].dump(), json("2.6.2").dump());
        QCOMPARE(plan["tensors"]["gelu"]["dims_mapping"].dump(), (json{0, -1}).dump());
        QCOMPARE(plan["tensors"]["loss"]["partial"][0]["reduce"].dump(), json("avg").dump());
        const json& rank = plan["ranks"]["3"];
        QCOMPARE(rank["parameters"]["b.w"].dump(), (json{12, 4}).dump());
        QCOMPARE(rank["communication"][0]["from"].dump(), json(1).dump());
        QCOMPARE(rank["communication"][0]["shape"].dump(), (json{2, 12}).dump());
        QCOMPARE(rank["groups"]["13"].dump(), (json{2, 3}).dump());
        QCOMPARE(rank["schedule"].dump(), (json{"F0", "B0", "F1", "B1", "O"}).dump());
        VERIFY_CONTAINS(runShardscope({"plan", m_scenario}).out, "stage 0  F0 F1 B0 B1 O");
    }

    void trafficAddsUpAlikeByTensorOpAndRank() {
        const json byTensor = jsonOf({"plan", m_scenario, "--traffic"});
        // Two ranks each all-reduce 72 floats in each of two micro-batches.
        QCOMPARE(byTensor["traffic"][0]["tensor"].dump(), json("a.w@GRAD").dump());
        QCOMPARE(byTensor["traffic"][0]["bytes"].dump(), json(2 * 2 * 72 * 4).dump());
        VERIFY_CONTAINS(byTensor["traffic"][0]["cause"].get<std::string>(), "along 'dp'");
        for (const std::string key : {"op", "rank"})
            QCOMPARE(jsonOf({"plan", m_scenario, "--traffic", "--by", key})["traffic_bytes"].dump(),
                     byTensor["traffic_bytes"].dump());
    }

    void writtenRanksRunToTheSameValues() {
        const std::string written = m_scratch.path("out/scenario.yaml").string();
        const json plan = jsonOf({"plan", m_scenario, "--out", m_scratch.path("out").string()});
        QCOMPARE(plan["written"].size(), 9U);
        const json whole = jsonOf({"run", m_scenario}), split = jsonOf({"run", written});
        QCOMPARE(split["fetch"].dump(), whole["fetch"].dump());
        QCOMPARE(split["parameters"].dump(), whole["parameters"].dump());
        QCOMPARE(split["matches_one_device"].dump(), json(true).dump());
        QCOMPARE(jsonOf({"plan", written})["ranks"]["2"]["communication"].size(),
                 plan["ranks"]["2"]["communication"].size());
    }

    void doesNotWriteOverItsInput() {
        const CommandResult result = runShardscope({"plan", m_scenario, "--out", m_scratch.path().string()});
        QCOMPARE(result.exitCode, 2);
        VERIFY_CONTAINS(result.err, "one of the job's inputs");
        QVERIFY(!std::filesystem::exists(m_scratch.path("rank0.pdmodel")));
    }

private:
    Scratch m_scratch;
    std::string m_scenario;
};

SHARDSCOPE_TEST(PlanCommandTest)

} // namespace shardscope

#include "plan_command_test.moc"
