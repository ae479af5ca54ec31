#include "io/program_reader.h"
#include "parallel/paddle3/edit.h"
#include "tests/parallel/paddle3_support.h"
#include "tests/support/test.h"

#include <algorithm>

namespace shardscope {
namespace {

using test::must;

const std::string kNetwork = "sketch: |\n"
                             "  x = input([8, 6])\n"
                             "  w1 = parameter([6, 12])\n"
                             "  b1 = parameter([12])\n"
                             "  w2 = parameter([12, 4])\n"
                             "  h = tanh(add(matmul(x, w1), b1))\n"
                             "  y = matmul(h, w2)\n"
                             "  loss = mean(square(y))\n"
                             "steps: 2\n"
                             "fetch: [loss]\n"
                             "meshes:\n"
                             "  all: {ranks: [[0, 1, 2], [3, 4, 5]], axes: [dp, mp]}\n"
                             "  first: {ranks: [0, 1], axes: [mp]}\n"
                             "  second: {ranks: [2, 3], axes: [mp]}\n";
const std::string kHybrid = "shard: {x: {mesh: all, spec: [dp, null]}, w1: {mesh: all, spec: [null, mp]}}\n";
const std::string kByBatch = "shard: {x: {mesh: first, spec: [mp, null]}}\n";
const std::string kStages = "shard: {w1: {mesh: first, spec: [null, mp]}, w2: {mesh: second, spec: [mp, null]}}\n";

WorkspacePtr open(const std::string& keys) {
    return must(test::openText(kNetwork + keys));
}

std::string errorOfAnnotation(const std::string& keys) {
    return test::errorOf(test::openText(kNetwork + keys));
}

const Program& stageNamed(const ParallelPlan& plan, std::string_view name) {
    return *std::ranges::find(plan.stages, name, &PassStage::name)->programs.front();
}

/// Plans the completed program again, as if Paddle had saved it with those placements.
ParallelPlan planAsPaddles(const Workspace& workspace, bool corrected) {
    Progress progress;
    return must(planPaddle3({.main = std::make_shared<const Program>(stageNamed(*workspace.plan, "complete")),
                             .startup = workspace.plan->twin.startup,
                             .pipeline = workspace.scenario->pipeline,
                             .corrected = corrected,
                             .cluster = workspace.job->cluster},
                            progress));
}

std::optional<Severity> severityOf(const ParallelPlan& plan, std::string_view code) {
    const auto found = std::ranges::find(plan.findings, code, &Finding::code);
    return found == plan.findings.end() ? std::nullopt : std::optional(found->severity);
}

} // namespace

class Paddle3Test : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void spreadsTwoAnnotationsOverTheNetwork() {
        const WorkspacePtr workspace = open(kHybrid + "train: true\n");
        const NamedLayouts& layouts = workspace->plan->layouts;
        QCOMPARE(layouts.at("b1").placementsText(), "R,S0");
        QCOMPARE(layouts.at("h").placementsText(), "S0,S1");
        QCOMPARE(layouts.at("w2").placementsText(), "R,S0");
        QCOMPARE(layouts.at("y").placementsText(), "S0,P");
        QCOMPARE(layouts.at("loss").placementsText(), "P(avg),R");
        QCOMPARE(layouts.at("w1@GRAD").placementsText(), "P,S1");
        // One for y, which the backward pass reuses, and one for each gradient.
        QCOMPARE(test::callsOf(*workspace, 4), "all_reduce all_reduce all_reduce all_reduce");
        QCOMPARE(test::differenceFromTwin(*workspace), "");
    }

    void explainsEveryOpAndLayout() {
        const WorkspacePtr workspace = open(kHybrid + "train: {optimizer: momentum}\nzero: 1\naccumulate: 2\n");
        const ParallelPlan& plan = *workspace->plan;
        std::string names;
        for (const PassStage& stage : plan.stages)
            names += stage.name + ", ";
        QCOMPARE(names, "read, complete, zero, gradient merge, partition, tidy, prune, dense, lower, ");
        for (const RankSpec& rank : plan.ranks) {
            pir_plan::forEachOp(*rank.main, 0, [&](const Op& op) {
                QVERIFY2(plan.source->has(op.origin), op.type.c_str());
                QVERIFY2(op.type == plan.source->op(op.origin).type || !op.reason.empty(), op.type.c_str());
            });
            for (const Variable& variable : rank.main->variables())
                QVERIFY2(!variable.layout || !variable.layoutReason.empty(), variable.name.c_str());
        }
        const Program& complete = stageNamed(plan, "complete");
        QCOMPARE(complete.variable(complete.find("w2")).layoutSource, "h");
        const TensorMove& move = plan.moves.front();
        QCOMPARE(move.variable, "y");
        QCOMPARE(plan.source->op(move.producer).shortType(), "matmul");
        QCOMPARE(plan.source->op(move.consumer).shortType(), "square");
        QCOMPARE(test::differenceFromTwin(*workspace), "");
    }

    void zeroScattersGradientsAndGathersParameters() {
        const WorkspacePtr workspace = open(kByBatch + "train: {optimizer: adam}\nzero: 1\n");
        QCOMPARE(workspace->plan->layouts.at("w1_moment1_0").placementsText(), "S0");
        QCOMPARE(workspace->plan->layouts.at("w1").placementsText(), "R");
        QCOMPARE(test::callsOf(*workspace, 0),
                 "reduce_scatter all_gather reduce_scatter all_gather reduce_scatter all_gather");
        QCOMPARE(test::differenceFromTwin(*workspace), "");
        QVERIFY(test::findingOf(*open(kByBatch + "train: true\nzero: 1\n"), "zero_not_applied") != nullptr);
    }

    void laterZeroStagesSplitGradientsAndWeights() {
        const std::string merged = kByBatch + "train: true\npipeline: {micro_batches: 2}\n";
        const WorkspacePtr second = open(merged + "zero: 2\n"), third = open(merged + "zero: 3\n");
        QCOMPARE(second->plan->layouts.at("w1@GRAD@MERGE").placementsText(), "S0");
        QCOMPARE(second->plan->layouts.at("w1").placementsText(), "R");
        QCOMPARE(third->plan->layouts.at("w1").placementsText(), "S0");
        // Only the matmuls' gradients read a weight's value again.
        QCOMPARE(test::callsOf(*third, 0), "all_gather all_gather all_gather all_gather reduce_scatter reduce_scatter "
                                           "all_gather reduce_scatter");
        QVERIFY(third->findings.empty());
        QCOMPARE(test::differenceFromTwin(*second) + test::differenceFromTwin(*third), "");
    }

    void recomputeTradesOpsForMemory() {
        const std::string chain = "sketch: |\n  x = input([256, 8])\n  w = parameter([8, 8])\n"
                                  "  a = sin(sin(sin(sin(dropout(matmul(x, w))))))\n  b = sin(sin(sin(sin(a))))\n"
                                  "  loss = mean(sin(sin(sin(sin(b)))))\ntrain: true\nfetch: [loss]\nsteps: 2\n";
        const WorkspacePtr plain = must(test::openText(chain)),
                           less = must(test::openText(chain + "checkpoints: [a, b]"));
        QCOMPARE(stageNamed(*less->plan, "recompute").opCount() - stageNamed(*less->plan, "tidy").opCount(), 10);
        QVERIFY(less->run->peakMemory < plain->run->peakMemory * 3 / 4);
        QCOMPARE(test::differenceBetween(*less->run, *plain->run), "");
        VERIFY_CONTAINS(test::errorOf(test::openText(chain + "checkpoints: [c]")), "the checkpoint 'c' is not");
        VERIFY_CONTAINS(test::errorOf(test::openText(chain + "recompute: [{ops: [900]}]")), "op 900 of block 0 cannot");
    }

    void interleavesChunksThatTakeTheMeshesInTurn() {
        const auto job = [](std::string_view pipeline) {
            return test::openText(fmt::format(
                "sketch: |\n  x = input([8, 4])\n  a = parameter([4, 4])\n  b = parameter([4, 4])\n"
                "  c = parameter([4, 4])\n  d = parameter([4, 4])\n"
                "  loss = mean(square(matmul(matmul(matmul(matmul(x, a), b), c), d)))\ntrain: true\nsteps: 2\n"
                "fetch: [loss]\nmeshes: {{one: [0], two: [1]}}\npipeline: {{{}}}\n"
                "place: [{{ops: [5, 7], mesh: one}}, {{ops: [6, 8], mesh: two}}]",
                pipeline));
        };
        const WorkspacePtr workspace = must(job("micro_batches: 4, virtual_stages: 2"));
        QCOMPARE(workspace->plan->ranks[1].stage, 1);
        QCOMPARE(test::differenceFromTwin(*workspace), "");
        VERIFY_CONTAINS(test::errorOf(job("micro_batches: 4, virtual_stages: 3")), "need 6 runs of ops");
        VERIFY_CONTAINS(test::errorOf(job("micro_batches: 1, virtual_stages: 2")), "a multiple of the 2 stages");
    }

    void normsKeepTheBatchSplit() {
        const WorkspacePtr workspace =
            must(test::openText("sketch: |\n  x = input([4, 4, 3])\n  s = parameter([4])\n  t = parameter([3])\n"
                                "  loss = mean(sin(rms_norm(group_norm(x, s, groups=2), t)))\ntrain: "
                                "true\ndata_parallel: 2\nfetch: [loss]"));
        QCOMPARE(test::callsOf(*workspace, 0), "all_reduce all_reduce");
        QCOMPARE(test::differenceFromTwin(*workspace), "");
    }

    void cutsAWholeBatchForAPipeline() {
        const WorkspacePtr workspace = open(kStages + "train: true\npipeline: {micro_batches: 4}\n");
        const RankSpec& first = workspace->plan->ranks[0];
        QCOMPARE(first.main->variable(first.main->find("x")).shape, (Shape{2, 6}));
        QCOMPARE(first.main->find("w2"), kNoVar);
        QVERIFY(first.main->find("w1@GRAD@MERGE") != kNoVar);
        QCOMPARE(workspace->plan->ranks[3].stage, 1);
        QCOMPARE(test::callsOf(*workspace, 0), "send recv");
        QCOMPARE(*first.groups.at(first.createdRings.front()), (std::vector<Rank>{0, 2}));
        QCOMPARE(test::differenceFromTwin(*workspace), "");
    }

    void runsAsOneStageWhenALayerGoesBack() {
        const WorkspacePtr workspace =
            open(kStages + "place: [{ops: [8], mesh: first}]\ntrain: true\npipeline: {micro_batches: 4}\n");
        QVERIFY(test::findingOf(*workspace, "move_against_pipeline") != nullptr);
        QCOMPARE(test::differenceFromTwin(*workspace), "");
        QCOMPARE(must(test::runPlan(planAsPaddles(*workspace, false), *workspace->job)).outcome, Outcome::Hang);
    }

    void refusesAsPaddleDoesUnlessCorrected_data() {
        QTest::addColumn<QString>("name");
        QTest::addColumn<QString>("code");
        QTest::addRow("uneven") << "if-dp2"
                                << "uneven_matmul_gradient";
        QTest::addRow("counter") << "while-dp2"
                                 << "loop_value_not_distributed";
    }

    /// Each recorded forward program is changed into the one that Paddle refuses: 8 rows go to 3 ranks, or the loop's
    /// counter loses its placement.
    void refusesAsPaddleDoesUnlessCorrected() {
        SKIP_WITHOUT_SHARED();
        QFETCH(QString, name);
        QFETCH(QString, code);
        const std::filesystem::path folder = test::sharedPath("corpus/paddle/pir") / name.toStdString();
        Program forward = must(readProgram(folder / "forward.json"));
        pir_plan::editEachOp(forward, 0, [&](Op& op) {
            op.sharding.reset();
            if (op.type == pir_plan::kShardTensor && forward.variable(pir_plan::firstInput(op)).dtype == DType::Int64)
                op.type = "pd_op.assign";
        });
        for (VarId id = 0; id < std::ssize(forward.variables()); ++id) {
            Variable& variable = forward.variable(id);
            if (name == "if-dp2" && variable.layout)
                variable.layout->mesh = ProcessMesh::line({0, 1, 2});
            if (!variable.parameter && !(variable.layout && variable.layout->placements.front().isShard()))
                variable.layout.reset();
        }
        const TrainingPrograms trained = must(appendTraining(forward, nullptr, {.learningRate = 0.1}));
        PlanRequest request{.main = std::make_shared<const Program>(trained.main),
                            .startup = std::make_shared<const Program>(trained.startup)};
        Progress progress;
        QCOMPARE(severityOf(must(planPaddle3(request, progress)), code.toStdString()), Severity::Error);
        request.corrected = true;
        const ParallelPlan corrected = must(planPaddle3(request, progress));
        QVERIFY(firstError(corrected.findings) == nullptr);
        const WorkspacePtr recorded = must(openWorkspace({folder / "scenario.yaml"}, {}, progress));
        QCOMPARE(test::differenceBetween(must(test::runPlan(corrected, *recorded->job)), *recorded->run), "");
    }

    void accumulatesOverSteps() {
        const auto lossesOf = [](const std::string& keys) {
            const WorkspacePtr workspace = must(test::openText("sketch: |\n"
                                                               "  w = parameter([4])\n"
                                                               "  loss = sum(square(w))\n"
                                                               "train: {learning_rate: 0.25}\n"
                                                               "meshes: {all: {ranks: [0, 1], axes: [mp]}}\n"
                                                               "shard: {w: {spec: [mp]}}\n"
                                                               "steps: 5\n"
                                                               "fetch: [loss]\n" +
                                                               keys));
            return workspace->run->fetched.at("loss");
        };
        const std::vector<Tensor> each = lossesOf(""), merged = lossesOf("accumulate: 2\n");
        for (std::size_t step = 0; step < merged.size(); ++step)
            QVERIFY(std::abs(merged[step].at(0) - each[step / 2].at(0)) < 1e-5);
    }

    void gathersForAnOpWithoutARule() {
        const WorkspacePtr workspace = must(test::openText("sketch: |\n"
                                                           "  x = input([4, 4])\n"
                                                           "  y = cumsum(x, flatten=true)\n"
                                                           "data_parallel: 2\n"
                                                           "fetch: [y]\n"));
        QCOMPARE(workspace->plan->moves.size(), 1U);
        QVERIFY(workspace->plan->moves.front().consumerHasNoRule);
        QCOMPARE(test::callsOf(*workspace, 1), "all_gather");
    }

    void namesTensorAxisAndRuleOfAnImpossibleAnnotation() {
        VERIFY_CONTAINS(errorOfAnnotation("shard: {x: {mesh: all, spec: [mp, null]}}"),
                        "axis 0 of 'x' has length 8, which the 3 ranks of 'mp' do not divide: a split must be even");
        VERIFY_CONTAINS(errorOfAnnotation("shard: {h: {mesh: all, spec: [dp]}}"),
                        "'h' has shape [8, 12], but its spec has 1 entry");
        VERIFY_CONTAINS(errorOfAnnotation("shard: {w3: {mesh: all, spec: [dp]}}"), "the program has no such variable");
        VERIFY_CONTAINS(errorOfAnnotation("shard: {b1: {mesh: all, spec: [null], partial: {dp: sum}}}"),
                        "'b1' is partial over 'dp', but state is split or replicated");
        VERIFY_CONTAINS(errorOfAnnotation("place: [{ops: [40], mesh: all}]"),
                        "op 40 of block 0 is placed, but that block has");
        VERIFY_CONTAINS(errorOfAnnotation("place: [{ops: [4], mesh: first, specs: {x: [mp, null], w1: [null, mp]}}]"),
                        "matmul must see axis 0 of 'x' split over 'mp', but its rule cannot");
        VERIFY_CONTAINS(errorOfAnnotation(kHybrid + "pipeline: {micro_batches: 3}"),
                        "axis 0 of 'x' has length 8, which 3 micro-batches do not divide");
    }

    void reproducesPaddlesDefectsUnlessCorrected_data() {
        QTest::addColumn<QString>("keys");
        QTest::addColumn<QString>("code");
        QTest::addRow("momentum") << "train: {optimizer: momentum}"
                                  << "merged_gradient_not_averaged";
        QTest::addRow("clip") << "train: {clip_norm: 0.5, learning_rate: 0.5}"
                              << "merged_gradient_averaged_late";
    }

    void reproducesPaddlesDefectsUnlessCorrected() {
        QFETCH(QString, keys);
        QFETCH(QString, code);
        const WorkspacePtr workspace = open(kStages + "pipeline: {micro_batches: 4}\n" + keys.toStdString());
        QCOMPARE(test::differenceFromTwin(*workspace), "");
        const ParallelPlan paddles = planAsPaddles(*workspace, false);
        QCOMPARE(severityOf(paddles, code.toStdString()), Severity::Warning);
        VERIFY_CONTAINS(test::differenceBetween(must(test::runPlan(paddles, *workspace->job)), *workspace->twin),
                        "loss[0] is");
        const ParallelPlan corrected = planAsPaddles(*workspace, true);
        QCOMPARE(severityOf(corrected, code.toStdString()), Severity::Info);
        QCOMPARE(test::differenceBetween(must(test::runPlan(corrected, *workspace->job)), *workspace->twin), "");
    }

    void scramblesAnAllToAllAsPaddleDoes() {
        const WorkspacePtr workspace = must(test::openText("sketch: |\n"
                                                           "  x = input([4, 4, 8])\n"
                                                           "  y = tanh(x)\n"
                                                           "meshes: {all: {ranks: [0, 1], axes: [mp]}}\n"
                                                           "shard: {x: {spec: [null, mp, null]}}\n"
                                                           "place: [{ops: [1], specs: {x: [null, null, mp]}}]\n"
                                                           "fetch: [y]\n"));
        QCOMPARE(test::callsOf(*workspace, 0), "all_to_all");
        QCOMPARE(test::differenceFromTwin(*workspace), "");
        const ParallelPlan paddles = planAsPaddles(*workspace, false);
        QVERIFY(severityOf(paddles, "reshard_all_to_all_scrambles").has_value());
        VERIFY_CONTAINS(test::differenceBetween(must(test::runPlan(paddles, *workspace->job)), *workspace->twin), "y[");
    }

    void spreadsThroughNestedBlocksAndAcrossMeshes_data() {
        QTest::addColumn<QString>("name");
        for (const char* name : {"if-dp2", "while-dp2", "pylayer-mp2"})
            QTest::addRow("%s", name) << name;
    }

    void spreadsThroughNestedBlocksAndAcrossMeshes() {
        SKIP_WITHOUT_SHARED();
        QFETCH(QString, name);
        for (const char* program : {"main.json", "one-device/main.json"}) {
            const WorkspacePtr workspace = must(test::openText(
                fmt::format("program: {}\n", program) +
                    "startup: startup.json\nparameters: parameters.npz\nfeeds: feeds.npz\nsteps: 2\nfetch: [loss_0]\n"
                    "meshes: {a: {ranks: [[1, 0], [2, 3]], axes: [dp, mp]}, b: {ranks: [5, 4], axes: [mp]}}\n"
                    "shard:\n"
                    "  input0: {mesh: a, spec: [dp, mp]}\n"
                    "  linear_0.w_0.dist: {mesh: b, spec: [null, mp]}\n"
                    "  linear_1.w_0.dist: {mesh: a, spec: [mp, null]}\n",
                test::sharedPath("corpus/paddle/pir") / name.toStdString()));
            QCOMPARE(test::differenceFromTwin(*workspace), "");
        }
    }

    void findsTheRolesOfAProgramThatMarksNone() {
        SKIP_WITHOUT_SHARED();
        const WorkspacePtr workspace = must(test::openText(
            "program: main.json\nstartup: startup.json\nparameters: ../parameters.npz\nfeeds: ../feeds.npz\n"
            "fetch: [loss_0]\ndata_parallel: 2\npipeline: {micro_batches: 2}\n",
            test::sharedPath("corpus/paddle/pir/while-dp2/one-device")));
        QVERIFY(workspace->plan->ranks[0].main->find("linear_0.b_0@GRAD@MERGE") != kNoVar);
        QCOMPARE(test::differenceFromTwin(*workspace), "");
    }

    void marksTheGathersOfPaddlesOpsWithoutARule() {
        SKIP_WITHOUT_SHARED();
        Progress progress;
        const WorkspacePtr workspace = must(openWorkspace(
            {test::sharedPath("corpus/paddle/pir/llama-dp2-mp2/scenario.yaml")}, {.planOnly = true}, progress));
        std::string consumers;
        for (const TensorMove& move : workspace->plan->moves)
            if (move.consumerHasNoRule)
                consumers.append(workspace->plan->source->op(move.consumer).shortType()).append(" ");
        QCOMPARE(consumers, "mean_grad tile_grad tile_grad tile_grad tile_grad ");
    }
};

SHARDSCOPE_TEST(Paddle3Test)

} // namespace shardscope

#include "paddle3_test.moc"
