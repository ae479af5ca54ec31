// The built-in models as the ordinary passes split them, beside the same models written directly.

#include "io/plan_writer.h"
#include "ops/communication.h"
#include "tests/models/model_jobs.h"
#include "workspace/model_report.h"

#include <algorithm>
#include <cmath>

namespace shardscope {

using namespace test;

class RoutesTest : public QObject {
    Q_OBJECT

    static std::string passesOf(const Workspace& workspace) {
        std::string names;
        for (const PassStage& stage : workspace.plan->stages)
            names += (names.empty() ? "" : ", ") + stage.name;
        return names;
    }

    static void verifySameWeights(const Run& run, const Run& expected) {
        QCOMPARE(run.parameters.size(), expected.parameters.size());
        for (const auto& [name, weight] : expected.parameters)
            for (std::int64_t i = 0; i < weight.count(); ++i)
                QVERIFY2(std::abs(run.parameters.at(name).at(i) - weight.at(i)) < 1e-5, name.c_str());
    }

    static constexpr std::string_view kEverything =
        "dp: 2, mp: 2, pp: 2, virtual_stages: 2, sequence_parallel: true, zero: 3";

private slots:
    void eachTechniqueIsAPassThatGivesItsReasons() {
        const WorkspacePtr workspace =
            must(openModel(tinyModel("dtype: bfloat16, recompute: true", std::string(kEverything))));
        QCOMPARE(passesOf(*workspace),
                 "model, mixed precision, micro-batch, complete, vocabulary, zero, gradient merge, "
                 "partition, tidy, interleave, buckets, recompute, regather, overlap, prune, dense, lower");
        for (const Op& op : workspace->job->ranks.back().main->blocks[0].ops) {
            QVERIFY(workspace->plan->source->has(op.origin));
            QVERIFY2(!op.reason.empty() || (op.role == OpRole::Forward && !communicationOf(op)), op.type.c_str());
        }
    }

    void bothRoutesReachTheSameWeights() {
        const auto run = [](std::string_view route) {
            return must(openModel(tinyModel("micro_batch: 2", fmt::format("{}, route: {}", kEverything, route)) +
                                  std::string(kPlainSteps)));
        };
        const WorkspacePtr passes = run("passes"), direct = run("direct");
        QVERIFY(passes->matchesOneDevice == true && direct->matchesOneDevice == true);
        QVERIFY(reportOfModel(*passes)->route == Route::Passes && reportOfModel(*direct)->route == Route::Direct);
        verifySameWeights(*passes->run, *direct->run);
    }

    void aLargeJobIsWrittenDirectly() {
        const std::string model =
            "model: {layers: 1, hidden: 8, heads: 2, sequence: 4, vocabulary: 8}\nfidelity: shapes\n";
        QCOMPARE(passesOf(*must(openModel(model + "parallel: {dp: 65}"))), "model, partition, backward, update");
        VERIFY_CONTAINS(
            errorOf(openModel(model + "parallel: {dp: 131072}\nplanner: cheapest")),
            "job.yaml:3:1: an annotation or a planner needs the passes, but the passes take at most 65,536 ranks");
        VERIFY_CONTAINS(errorOf(openModel(model + "parallel: {route: direct}\ntrain: {clip_norm: 1}")),
                        "clip_norm needs the passes");
    }

    void alikeRanksOfALargeJobShareTheirPrograms() {
        const std::string model =
            "model: {layers: 2, hidden: 18, heads: 2, sequence: 4, vocabulary: 8, global_batch: 36, ";
        for (const auto& [extras, parallel] :
             std::vector<std::pair<std::string, std::string>>{{"recompute: true", "zero: 0"},
                                                              {"dtype: bfloat16", "zero: 1, sequence_parallel: true"},
                                                              {"tie_embeddings: true", "zero: 2"},
                                                              {"dtype: float16", "zero: 3"}}) {
            const std::string text =
                fmt::format("{}{}}}\nparallel: {{dp: 18, mp: 2, pp: 2, route: passes, {}}}\n"
                            "fidelity: values\ntrain: {{optimizer: sgd, learning_rate: 0.1}}\nsteps: 2",
                            model, extras, parallel);
            const WorkspacePtr workspace = must(openModel(text));
            QVERIFY2(workspace->matchesOneDevice == true, text.c_str());
            std::set<ProgramPtr> programs;
            for (const RankSpec& rank : workspace->job->ranks)
                programs.insert({rank.main, rank.startup});
            QVERIFY2(programs.size() == 4, text.c_str());
        }
    }

    void aTinyModelOnManyRanksTracksShapes() {
        const WorkspacePtr workspace = must(
            openModel("model: {layers: 4, hidden: 4, heads: 1, sequence: 2, vocabulary: 4}\nparallel: {dp: 4096}"));
        QCOMPARE(workspace->job->fidelity, Fidelity::Shapes);
        VERIFY_CONTAINS(workspace->assumed.back().text, "on 4,096 ranks");
    }

    void annotationsAndPlannersChangeThePlanAndNotTheValues() {
        const std::string job = tinyModel("micro_batch: 2", "dp: 2, mp: 2") + std::string(kPlainSteps);
        const WorkspacePtr edited =
            must(openModel(job + "shard: {layer.1.mlp.up.weight: {mesh: stage0, spec: [mp, null]}}"));
        QVERIFY(edited->matchesOneDevice == true);
        const Program& program = *edited->job->ranks[0].main;
        QVERIFY(program.variable(program.find("layer.1.mlp.up.weight")).shape == Shape({8, 64}));
        QVERIFY(program.variable(program.find("layer.0.mlp.up.weight")).shape == Shape({16, 32}));
        for (const std::string planner : {"cheapest", "paddle2"}) {
            const WorkspacePtr planned =
                must(openModel(tinyModel("", "dp: 2, mp: 2, zero: 1") + "planner: " + planner));
            QVERIFY(planned->matchesOneDevice == true);
            QVERIFY(std::ranges::count(planned->plan->moves, planner, &TensorMove::planner) > 0);
        }
        VERIFY_CONTAINS(errorOf(openModel(job + "shard: {tokenz: {mesh: stage0, spec: [dp, null]}}")),
                        "did you mean 'tokens'");
    }

    void tiedEmbeddingsAreOneWeight() {
        for (const std::string parallel : {"dp: 2, mp: 2, zero: 2", "mp: 2, pp: 2"}) {
            const std::string text =
                tinyModel("micro_batch: 2, tie_embeddings: true", parallel) + std::string(kPlainSteps);
            verifyMatches(text);
            const WorkspacePtr workspace = must(openModel(text));
            std::int64_t count = 0;
            for (const auto& [name, weight] : workspace->run->parameters)
                count += weight.count();
            QVERIFY(!workspace->run->parameters.contains("head.logits.weight"));
            QCOMPARE(reportOfModel(*workspace)->step.parameters, count);
        }
    }

    /// A plain step at a rate of 1 moves the weights by the clipped gradient.
    void aClipBoundsTheStep() {
        const auto open = [](const std::string& parallel, double rate) {
            return must(openModel(
                fmt::format("model: {{layers: 2, hidden: 16, heads: 4, sequence: 4, vocabulary: 12, global_batch: 4}}\n"
                            "parallel: {{{}}}\ntrain: {{optimizer: sgd, learning_rate: {}, clip_norm: 0.25}}",
                            parallel, rate)));
        };
        const WorkspacePtr start = open("", 1e-20);
        for (const std::string parallel : {"dp: 2, pp: 2", "dp: 2, mp: 2, zero: 1", "dp: 2, zero: 3"}) {
            const WorkspacePtr moved = open(parallel, 1);
            double squares = 0;
            for (const auto& [name, weight] : moved->run->parameters)
                for (std::int64_t i = 0; i < weight.count(); ++i)
                    squares += std::pow(weight.at(i) - start->run->parameters.at(name).at(i), 2);
            QVERIFY2(moved->matchesOneDevice == true && std::abs(std::sqrt(squares) - 0.25) < 1e-4, parallel.c_str());
        }
        verifyMatches(tinyModel("micro_batch: 2, dtype: float16", "dp: 2") +
                      "train: {optimizer: sgd, clip_norm: 0.25}");
    }

    void theWrittenPlanRunsToTheSameWeights() {
        std::vector<std::string> jobs;
        for (const std::string_view route : {"passes", "direct"}) {
            jobs.push_back(tinyModel(
                "micro_batch: 2",
                fmt::format("dp: 2, mp: 2, pp: 2, virtual_stages: 2, sequence_parallel: true, zero: 1, route: {}",
                            route)));
            jobs.push_back(tinyRecommender(4, fmt::format("dp: 2, mp: 2, route: {}", route)));
        }
        for (const std::string& text : jobs) {
            const Scratch scratch;
            const WorkspacePtr model = must(openModel(text + std::string(kPlainSteps)));
            const auto files = must(writePlan(*model->scenario, *model->job, model->plan.get(), scratch.path()));
            Progress progress;
            const WorkspacePtr written = must(openWorkspace({files.back()}, {}, progress));
            QVERIFY2(written->matchesOneDevice == true, text.c_str());
            verifySameWeights(*written->run, *model->run);
            for (const Op& op : written->job->ranks.back().main->blocks[0].ops)
                QVERIFY(op.type != "take_shard" && !op.type.starts_with("c_softmax") &&
                        !(communicationOf(op) && op.attributes.has("axis")));
        }
    }
};

SHARDSCOPE_TEST(RoutesTest)

} // namespace shardscope

#include "routes_test.moc"
