#include "io/files.h"
#include "io/heter_scenario.h"
#include "io/program_reader.h"
#include "tests/support/jobs.h"
#include "workspace/heter_report.h"
#include "workspace/ps_run.h"

#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>

namespace shardscope {
namespace {

using test::findingOf;
using test::must;

const std::string kPrograms = "program: main.pdmodel\nstartup: startup.pdmodel\n";

std::filesystem::path pipelineSample() {
    return test::sourcePath("samples/which-stage-limits");
}

WorkspacePtr openFederated(const std::string& coordinator, bool corrected, int clients = 3) {
    return test::openText(
        fmt::format("{}steps: 4\nps: {{mode: fl, trainers: {}, coordinator: {{{}}}}}", kPrograms, clients, coordinator),
        {.corrected = corrected}, test::sourcePath("samples/a-client-drops-out"));
}

std::string roundsOf(const Workspace& workspace, int client) {
    std::string text;
    for (const heter::ClientRound& round : workspace.heter->flows.value().rounds)
        text += round.client != client ? "" : (text.empty() ? "" : " ") + round.text();
    return text;
}

std::string pipelineError(const std::string& keys) {
    Progress progress;
    const Scenario scenario = must(parseScenario(kPrograms + "ps: " + keys, pipelineSample() / "s.yaml"));
    return test::errorOf(openScenario(scenario, {.fidelity = Fidelity::Shapes}, progress));
}

} // namespace

class HeterScenarioTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void paddlesCoordinatorStartsTwoTimeoutsLate() {
        const WorkspacePtr workspace = openFederated("", false, 1);
        const std::vector<heter::ClientRound>& rounds = workspace->heter->flows.value().rounds;
        // A stalled report, a sleep, a lost strategy, a sleep and an empty query; then a round for each sleep.
        QVERIFY(std::abs(static_cast<double>(rounds[0].answered) / 1e9 - 130) <= 1.01);
        QVERIFY(std::abs(static_cast<double>(rounds[2].answered - rounds[1].answered) / 1e9 - 5) <= 1.01);
        VERIFY_CONTAINS(findingOf(workspace->findings, "report_stalls").message, "client 0");
        findingOf(workspace->findings, "first_strategy_lost");
        QVERIFY(openFederated("", true, 1)->heter->flows.value().rounds[0].answered < 1'100'000'000);
    }

    void clientsJoinWaitFinishAndDropOut() {
        const WorkspacePtr workspace = openFederated("strategies: [join, [wait, finish, join]], drop: {2: 3}", true);
        QCOMPARE(workspace->run->outcome, Outcome::Finished);
        QCOMPARE(roundsOf(*workspace, 0), "join wait join join");
        QCOMPARE(roundsOf(*workspace, 1), "join finish");
        QCOMPARE(roundsOf(*workspace, 2), "join join dropped");
        QCOMPARE(workspace->heter->flows.value().throughput.microBatches, 3 + 1 + 2);
        VERIFY_CONTAINS(findingOf(workspace->findings, "client_dropped").message, "Client 2 drops out before round 3");
        VERIFY_CONTAINS(findingOf(workspace->findings, "coordinator_timeout").message, "1 query");
    }

    void theCoordinatorSelectsSoManyClients() {
        const WorkspacePtr workspace = openFederated("clients_per_round: 2, steps_per_round: 2", true);
        std::map<int, int> joined;
        for (const heter::ClientRound& round : workspace->heter->flows.value().rounds)
            joined[round.round] += round.strategy == heter::Strategy::Join ? 1 : 0;
        QVERIFY((joined == std::map<int, int>{{0, 2}, {1, 2}}));
    }

    void aSlowPartyFollowsAStaleStrategy() {
        const WorkspacePtr workspace = test::openText(
            kPrograms + "steps: 4\nfaults: [{slow: party A 1, factor: 20000}]\n"
                        "ps: {mode: fl, trainers: 2, coordinator: {timeout: 1s, interval: 100ms, poll: 10ms}}",
            {}, test::sourcePath("samples/a-client-drops-out"));
        VERIFY_CONTAINS(findingOf(workspace->findings, "stale_strategy").message, "In round 2, client 1");
    }

    void theModelIsSavedWhenTheLastClientHasLeft() {
        const auto open = [](const std::string& coordinator, const std::string& action) {
            Progress progress;
            const std::string text =
                fmt::format("{}steps: 3\nps: {{mode: fl, trainers: 3, coordinator: {{{}}}, actions: [{{{}}}]}}",
                            kPrograms, coordinator, action);
            return openScenario(must(parseScenario(text, test::sourcePath("samples/a-client-drops-out/s.yaml"))),
                                {.corrected = true}, progress);
        };
        const WorkspacePtr workspace = must(open("strategies: [join, [wait, finish, join]]", "do: save, path: c"));
        QCOMPARE(workspace->run->outcome, Outcome::Finished);
        QCOMPARE(roundsOf(*workspace, 1), "join finish");
        QVERIFY(psRunOf(*workspace)->actions.size() == 1 && !workspace->run->files.empty());
        const std::vector<ps::Exchange>& messages = workspace->ps->messages;
        QCOMPARE(std::count_if(std::ranges::find(messages, ps::Command::Save, &ps::Exchange::command), messages.end(),
                               [](const ps::Exchange& one) { return one.command == ps::Command::PushDense; }),
                 0);
        VERIFY_CONTAINS(test::errorOf(open("", "after: 1, do: save, path: c")), "only 'after: end'");
        VERIFY_CONTAINS(test::errorOf(open("drop: {1: 2}", "do: save, path: c")), "would never come");
    }

    void aMovedJointTrainsAlikeAndKeepsDataAtHome() {
        const std::filesystem::path folder = test::sourcePath("samples/a-client-drops-out");
        const WorkspacePtr first = test::openText(kPrograms + "ps: {mode: fl}", {}, folder);
        const CutRange& range = first->heter->cuts.at(0);
        QVERIFY(range.movable());
        for (int above = 1; above < std::ssize(range.ops); ++above) {
            const std::string text = writeScenario(scenarioWithCut(*first, 0, above), folder);
            const WorkspacePtr moved = test::openText(text, {}, folder);
            QCOMPARE(text.find("joint") == std::string::npos, above == range.above);
            QCOMPARE(moved->heter->cuts.at(0).above, above);
            QVERIFY(std::ranges::binary_search(moved->heter->planned.split.value().stages[0].forward.ops,
                                               range.ops[above - 1]));
            QVERIFY(std::ranges::binary_search(moved->heter->planned.split.value().stages[1].forward.ops,
                                               range.ops[above]));
            QCOMPARE(std::ranges::count(moved->findings, "raw_data_leaves", &Finding::code), 0);
            for (const auto& [name, value] : first->run->parameters)
                QVERIFY2(identical(value, moved->run->parameters.at(name)), name.c_str());
        }
        Progress progress;
        const Scenario past = withJoint(*first->scenario, range.ops.back());
        VERIFY_CONTAINS(test::errorOf(openScenario(withWorkers(past, std::array{1, 1}), {}, progress)),
                        "cannot be A's joint");
        VERIFY_CONTAINS(pipelineError("{heter: {workers: [1, 1], joint: 3}}"), "only a federated job");
    }

    void badSettingsNameTheirPlace() {
        VERIFY_CONTAINS(pipelineError("{heter: {workers: [1, 1], thread: 2}}"), "did you mean 'threads'");
        VERIFY_CONTAINS(pipelineError("{heter: {workers: [1, 1], place: {9-4: gpu}}}"), "s.yaml:3:39");
        VERIFY_CONTAINS(pipelineError("{heter: {workers: [1, 1], place: {40: gpu}}}"), "the last is op 17");
        VERIFY_CONTAINS(pipelineError("{heter: {workers: [1, 1], stage_times: [{forward: 1, backward: 2ms}]}}"),
                        "with its unit");
        VERIFY_CONTAINS(pipelineError("{heter: {workers: [1, 1], stage_times: [{forward: 1ms, backward: 2ms}]}}"),
                        "3 stages");
        VERIFY_CONTAINS(pipelineError("{heter: {workers: [1, 1]}, coordinator: {}}"), "only a federated job");
        VERIFY_CONTAINS(test::errorOf(parseMachines("cpu=2,tpu=1", "--available")), "'tpu=1'");
    }

    void anEditedDesignIsSavedAndReadBack() {
        const WorkspacePtr first = test::openPath(pipelineSample(), {.planOnly = true});
        const heter::Design design{{0, 4}, {"cpu", "gpu"}, {3, 2}};
        const WorkspacePtr second = test::openText(writeScenario(scenarioWith(*first, design), pipelineSample()),
                                                   {.planOnly = true}, pipelineSample());
        QVERIFY(second->heter->design == design);
        QCOMPARE(second->heter->planned.split.value().stages[1].forward.ops.front(), 4);
        const std::string back = writeScenario(scenarioWith(*second, first->heter->design.value()), pipelineSample());
        QCOMPARE(back.find("place"), std::string::npos);
    }

    void aKilledWorkerStallsThePipeline() {
        const WorkspacePtr workspace = test::openText(
            kPrograms + "steps: 3\nps: {heter: {workers: [1, 1]}}\nfaults: [{kill: stage 1 gpu 0, at: 600us}]",
            {.fidelity = Fidelity::Shapes}, pipelineSample());
        QVERIFY(workspace->run->outcome != Outcome::Finished);
        VERIFY_CONTAINS(findingOf(workspace->findings, "pipeline_stalled").message, "trainer 0");
    }

    void theCommandLineSuggestsExplainsAndWrites() {
        const test::Scratch scratch;
        const std::string sample = pipelineSample().string();
        const std::string small =
            scratch
                .write("s.yaml",
                       fmt::format("program: {0}/main.pdmodel\nstartup: {0}/startup.pdmodel\nassume: {{batch_size: "
                                   "2048}}\nps: {{heter: {{workers: [1, 1]}}}}",
                                   sample))
                .string();
        const test::CommandResult suggested =
            test::runShardscope({"heter", small, "--available", "cpu=1,gpu=1", "--json"});
        const QJsonObject json = QJsonDocument::fromJson(QByteArray::fromStdString(suggested.out)).object();
        const QJsonValue best = json["suggestion"]["best"][0];
        QVERIFY(best["throughput"]["samples_per_second"].toDouble() >
                2 * json["heter"]["samples_per_second"].toDouble());
        VERIFY_CONTAINS(best["device_guard"].toString().toStdString(), "with paddle.static.device_guard(\"gpu\"):");
        VERIFY_CONTAINS(test::runShardscope({"heter", small, "--explain", "joints"}).out, "Relayed for op 15");

        QCOMPARE(test::runShardscope({"plan", sample, "--out", scratch.path("out").string()}).exitCode, 0);
        const Program middle = must(readProgram({.file = scratch.path("out/stage1.pdmodel")}));
        QCOMPARE(middle.blocks.size(), 3U);
        QCOMPARE(middle.blocks[1].ops.back().type, "send_and_recv");
        const Program last = must(readProgram({.file = scratch.path("out/stage2.pdmodel")}));
        QCOMPARE(middle.blocks[1].ops.back().attributes.strings("next_endpoints").value(),
                 std::vector{last.blocks[0].ops.front().attributes.string("endpoint").value()});
        QCOMPARE(middle.blocks[1].ops.back().attributes.strings("previous_endpoints").value().size(), 2U);
        QCOMPARE(
            test::runShardscope({"export", small, "--view", "heter", "--out", scratch.path("h.svg").string()}).exitCode,
            0);
        VERIFY_CONTAINS(must(readFile(scratch.path("h.svg"))), "relayed");
    }
};

SHARDSCOPE_TEST(HeterScenarioTest)

} // namespace shardscope

#include "heter_scenario_test.moc"
