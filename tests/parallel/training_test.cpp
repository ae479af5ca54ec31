#include "io/program_reader.h"
#include "ops/control.h"
#include "ops/registry.h"
#include "parallel/paddle3/edit.h"
#include "tests/parallel/paddle3_support.h"
#include "tests/support/test.h"

#include <algorithm>

namespace shardscope {
namespace {

using test::must;

std::string errorOfTraining(const std::string& sketch, const Training& training = {}) {
    return test::errorOf(appendTraining(must(parseSketch(sketch)), nullptr, training));
}

/// The ops up to the loss, without the optimizer's state and the stacks that only gradients use.
Program forwardPart(Program program) {
    std::vector<Op>& ops = program.blocks[0].ops;
    const auto last = std::ranges::find_if(ops, [](const Op& op) {
        return op.attributes.string("output_name") == "loss_0" || op.attributes.integer("op_role") == 256;
    });
    ops.erase(last + 1, ops.end());
    for (Block& block : program.blocks)
        std::erase_if(block.ops, [&](const Op& op) {
            return controlOf(op) == Control::StackCreate || controlOf(op) == Control::StackPush ||
                   (op.type == "pd_op.data" && program.variable(pir_plan::firstOutput(op)).persistable);
        });
    return pir_plan::compacted(std::move(program));
}

/// Trains the forward program with our backward pass, splits it as the recorded job was split, and compares the run
/// with that of Paddle's own training program.
std::string differenceFromRecorded(const Workspace& recorded, const Program& forward, const Training& training) {
    TrainingPrograms trained = must(appendTraining(forward, nullptr, training));
    for (Op& op : trained.main.blocks[0].ops) {
        if (op.shortType().starts_with("adam"))
            setCanonicalAttribute(op, "epsilon", 1e-4);
        if (op.shortType().starts_with("adamw"))
            setCanonicalAttribute(op, "coeff", 0.1);
    }
    const bool desc = forward.blocks[0].ops.front().dialect == Dialect::Desc;
    const PlanRequest request{.main = std::make_shared<const Program>(std::move(trained.main)),
                              .startup = std::make_shared<const Program>(std::move(trained.startup)),
                              .annotations = recorded.scenario->annotations,
                              .cluster = recorded.job->cluster};
    Progress progress;
    const ParallelPlan plan = must(desc ? planPaddle2(request, progress) : planPaddle3(request, progress));
    return test::differenceBetween(must(test::runPlan(plan, *recorded.job)), *recorded.run);
}

} // namespace

class TrainingTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void sgdStepsDownTheGradient() {
        // The loss is the sum of w * w + w, so each step takes w to w - 0.25 * (2w + 1), and loss + 1 to a quarter.
        const WorkspacePtr workspace = must(test::openText("sketch: |\n"
                                                           "  w = parameter([4])\n"
                                                           "  loss = sum(add(multiply(w, w), w))\n"
                                                           "train: {learning_rate: 0.25}\n"
                                                           "steps: 2\n"
                                                           "fetch: [loss]\n"));
        const std::vector<Tensor>& losses = workspace->run->fetched.at("loss");
        QVERIFY(losses[0].at(0) + 1 > 0.1);
        QVERIFY(std::abs((losses[0].at(0) + 1) / 4 - (losses[1].at(0) + 1)) < 1e-5);
    }

    void trainsASketchWhoseBatchIsOpen() {
        const WorkspacePtr workspace = must(test::openText("sketch: |\n"
                                                           "  x = input([None, 4])\n"
                                                           "  w = parameter([4, 4])\n"
                                                           "  loss = mean(square(reshape(matmul(x, w), [-1, 2])))\n"
                                                           "train: true\n"
                                                           "data_parallel: 3\n"
                                                           "steps: 2\n"
                                                           "fetch: [loss]\n"));
        QVERIFY(test::findingOf(*workspace, "feed_length_assumed") != nullptr);
        QCOMPARE(test::differenceFromTwin(*workspace), "");
    }

    void namesTermsAndStateAsPaddleDoes() {
        const TrainingPrograms trained =
            must(appendTraining(must(parseSketch("w = parameter([4])\n"
                                                 "frozen = parameter([4], stop_gradient=true)\n"
                                                 "loss = sum(add(multiply(w, frozen), w))")),
                                nullptr, {.optimizer = "adam"}));
        for (const char* name : {"w@GRAD", "w@GRAD@RENAME@block0@0", "w@GRAD@RENAME@block0@1", "loss@GRAD"})
            QVERIFY2(trained.main.find(name) != kNoVar, name);
        for (const char* name : {"learning_rate_0", "w_moment1_0", "w_beta2_pow_acc_0"})
            QVERIFY2(trained.startup.find(name) != kNoVar, name);
        QCOMPARE(trained.main.find("frozen@GRAD"), kNoVar);
    }

    void refusesWhatCannotBeTrained() {
        VERIFY_CONTAINS(errorOfTraining("w = parameter([4])\ny = relu(w)"), "computes no scalar");
        VERIFY_CONTAINS(errorOfTraining("w = parameter([4])\ny = relu(w)", {.loss = "y"}),
                        "the loss 'y' is float32 [4], but a loss is one floating-point number");
        VERIFY_CONTAINS(errorOfTraining("w = parameter([4])\nloss = sum(w)", {.loss = "los"}), "did you mean 'loss'");
        VERIFY_CONTAINS(errorOfTraining("x = input([4])\nloss = sum(x)"), "depends on no parameter");
        VERIFY_CONTAINS(errorOfTraining("w = parameter([4])\nloss = sum(w)", {.optimizer = "lion"}),
                        "no optimizer 'lion'");
        VERIFY_CONTAINS(errorOfTraining("w = parameter([4])\ng = relu_grad(w, w)\nloss = sum(g)"), "already trains");
        VERIFY_CONTAINS(errorOfTraining("w = parameter([4])\nloss = sum(all_reduce(w, group=[0, 1]))"),
                        "the loss depends on all_reduce, which has no gradient here");
        VERIFY_CONTAINS(
            errorOfTraining("x = input([4])\nw = parameter([4])\ny = multiply(x, w)\nx = relu(x)\nloss = sum(y)"),
            "the gradient of multiply needs 'x', which a later op overwrites");
    }

    void givesTheLossesOfPaddlesOwnBackward_data() {
        QTest::addColumn<QString>("folder");
        QTest::addColumn<QString>("forward");
        QTest::addColumn<QString>("optimizer");
        QTest::addColumn<double>("rate");
        QTest::addColumn<double>("clip");
        const auto row = [](const char* folder, const char* forward, const char* optimizer, double rate, double clip) {
            QTest::addRow("%s %s", folder, forward) << folder << forward << optimizer << rate << clip;
        };
        row("pir/mlp-pp2", "main.json", "momentum", 0.05, 0);
        row("pir/mlp-dp2-mp2-pp2-clip", "main.json", "adamw", 0.01, 0.5);
        row("pir/partial-reshard-mp4", "main.json", "sgd", 0.1, 0);
        row("pir/llama-dp2-mp2/one-device", "main.json", "adamw", 0.01, 0);
        row("pir/mlp-mp2", "forward.json", "adam", 0.01, 0);
        row("pir/if-dp2", "forward.json", "sgd", 0.1, 0);
        row("pir/while-dp2", "forward.json", "sgd", 0.1, 0);
        row("pir/if-dp2/one-device", "main.json", "sgd", 0.1, 0);
        row("pir/while-dp2/one-device", "main.json", "sgd", 0.1, 0);
        row("parallel/mlp-dp2-mp2", "main.pdmodel", "adam", 0.01, 0);
        row("parallel/mlp-dp2-mp2-pp2-clip", "main.pdmodel", "adamw", 0.01, 0.25);

        row("parallel/gpt-pp2-tied", "main.pdmodel", "adam", 0.01, 0);
    }

    void givesTheLossesOfPaddlesOwnBackward() {
        SKIP_WITHOUT_SHARED();
        QFETCH(QString, folder);
        QFETCH(QString, forward);
        QFETCH(QString, optimizer);
        QFETCH(double, rate);
        QFETCH(double, clip);
        const std::filesystem::path path = test::sharedPath("corpus/paddle") / folder.toStdString();
        Progress progress;
        const WorkspacePtr recorded = must(openWorkspace({path / "scenario.yaml"}, {}, progress));
        const Training training{.optimizer = optimizer.toStdString(),
                                .learningRate = rate,
                                .clipNorm = clip > 0 ? std::optional(clip) : std::nullopt};
        QCOMPARE(
            differenceFromRecorded(*recorded, forwardPart(must(readProgram(path / forward.toStdString()))), training),
            std::string());
    }

    void saysThatAPylayerHasNoGradient() {
        SKIP_WITHOUT_SHARED();
        const Program forward =
            forwardPart(must(readProgram(test::sharedPath("corpus/paddle/pir/pylayer-mp2/main.json"))));
        VERIFY_CONTAINS(test::errorOf(appendTraining(forward, nullptr, {})),
                        "pylayer, whose backward function is Python");
    }
};

SHARDSCOPE_TEST(TrainingTest)

} // namespace shardscope

#include "training_test.moc"
