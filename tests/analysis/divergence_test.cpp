#include "analysis/divergence.h"
#include "analysis/twin.h"
#include "io/files.h"
#include "io/npz.h"
#include "tensor/pieces.h"
#include "tests/support/jobs.h"

namespace shardscope {

using namespace test;

class DivergenceTest : public QObject {
    Q_OBJECT
    using Pattern = Divergence::Pattern;

    /// Two ranks that each hold half of `x`'s columns. Statements are separated by ";".
    static std::string splitJob(const std::string& first, const std::string& second, const std::string& whole,
                                const std::string& dtype = "float32") {
        const auto sketch = [&](int width, const std::string& rest) {
            return fmt::format(
                "{{sketch: \"x = input([4, {0}], dtype={1}); w = parameter([{0}, 4], dtype={1}); {2}\"}}", width, dtype,
                rest);
        };
        return fmt::format("ranks: {{0: {}, 1: {}}}\none_device: {}\nmeshes: {{all: {{ranks: [0, 1], axes: [mp]}}}}\n"
                           "shard: {{x: {{mesh: all, spec: [null, mp]}}, w: {{mesh: all, spec: [mp, null]}}, out: "
                           "{{mesh: all, spec: [null, null]}}}}\nfetch: [out]\n",
                           sketch(3, first), sketch(3, second.empty() ? first : second), sketch(6, whole));
    }

    static Tensor scaled(const Tensor& tensor, double factor) {
        std::vector<double> elements = tensor.toDoubles();
        for (double& element : elements)
            element *= factor;
        return Tensor::of(tensor.dtype(), tensor.shape(), std::move(elements));
    }

private slots:
    void eachPatternIsNamedAtItsOp() {
        const std::string whole = "y = matmul(x, w); h = tanh(y); out = exp(h)", start = "p = matmul(x, w); ",
                          end = "; out = exp(h)";
        const std::vector<std::tuple<std::string, Pattern, std::string>> cases = {
            {"h = tanh(p)", Pattern::MissingReduction, "tanh"},
            {"q = all_reduce(p); y = all_reduce(q); h = tanh(y)", Pattern::DoubleReduction, "all_reduce"},
            {"q = all_reduce(p); y = scale(q, scale=3.0); h = tanh(y)", Pattern::ConstantFactor, "scale"},
            {"q = all_reduce(p); a, b = split(q, num=2, axis=1); y = concat([b, a], axis=1); h = tanh(y)",
             Pattern::PermutedShards, "concat"},
            {"y = all_reduce(p); h = sigmoid(y)", Pattern::OtherOp, "sigmoid"},
            {"y = all_reduce(p); h = log(y)", Pattern::NotFinite, "log"}};
        for (const std::string dtype : {"float32", "float16", "bfloat16"}) {
            QCOMPARE(
                openText(splitJob(start + "y = all_reduce(p); h = tanh(y)" + end, "", whole, dtype))->matchesOneDevice,
                true);
            for (const auto& [middle, pattern, op] : cases) {
                const WorkspacePtr job = openText(splitJob(start + middle + end, "", whole, dtype));
                QVERIFY2(job->divergence && job->divergence->pattern == pattern && job->divergence->op == op,
                         fmt::format("{} in {}: {} at {}", middle, dtype,
                                     job->divergence ? nameOf(job->divergence->pattern) : "",
                                     job->divergence ? job->divergence->op : "")
                             .c_str());
                QVERIFY(job->divergence->wrongAt(job->divergence->place.element.value()));
            }
        }
    }

    void aBiasOnEachTermCountsTwice() {
        const WorkspacePtr job = openPath(sourcePath("samples/bias-counted-twice"));
        QCOMPARE(job->divergence->op, "add");
        QCOMPARE(job->divergence->counterpart, "out");
        VERIFY_CONTAINS(job->divergence->cause, "counts it twice");
    }

    void replicasThatDriftAreNamed() {
        const std::string start = "p = matmul(x, w); y = all_reduce(p); ";
        const WorkspacePtr job =
            openText(splitJob(start + "out = scale(y, bias=1.0)", start + "out = scale(y, bias=1.5)",
                              "y = matmul(x, w); out = scale(y, bias=1.0)"));
        QVERIFY(job->divergence);
        QCOMPARE(job->divergence->pattern, Pattern::ReplicaDrift);
        QCOMPARE(job->divergence->place.rank, 1);
        VERIFY_CONTAINS(job->divergence->cause, "rank 0 has the right value");
    }

    void aCopyFromBeforeAnUpdateIsStale() {
        const WorkspacePtr job = openText(
            splitJob("old = assign(w); w = scale(w, scale=0.5, bias=1.0); p = matmul(x, old); out = all_reduce(p)", "",
                     "w = scale(w, scale=0.5, bias=1.0); out = matmul(x, w)"));
        QCOMPARE(job->divergence->pattern, Pattern::StaleCopy);
    }

    void anEditedValueIsBlamedInItsOwnStep() {
        const std::string job = must(readFile(sourcePath("samples/how-a-gradient-is-summed/scenario.yaml")));
        const WorkspacePtr clean = openText(job);
        const std::vector<Phase>& steps = clean->recording->processes[1].steps;
        for (const int step : {0, 1}) {
            const Moment at = std::ranges::find(steps, step, &Phase::step)->start + 2;
            const WorkspacePtr edited =
                openText(fmt::format("{}faults: [{{edit: 1, variable: w2, element: 3, set: 5, at: {}ns}}]", job, at));
            QVERIFY(edited->divergence);
            QCOMPARE(edited->divergence->value.variable, "w2");
            QCOMPARE(edited->divergence->pattern, Pattern::ReplicaDrift);
            QCOMPARE(edited->divergence->place.step, step);
            QCOMPARE(edited->divergence->place.element, 3);
        }
    }

    void aReshardThatKeepsTheWrongRowsIsBlamed() {
        const WorkspacePtr job = openPath(sourcePath("samples/reshard-that-goes-wrong"));
        QCOMPARE(job->divergence->pattern, Pattern::PermutedShards);
        QCOMPARE(job->divergence->place.rank, 1);
        QCOMPARE(job->divergence->value.variable, "h@RESHARD_0");
        QCOMPARE(job->divergence->wrongCount, 16);
    }

    void aNanResultLeadsToWhereItIsBorn() {
        const Finding finding =
            findingOf(openPath(sourcePath("samples/where-is-the-nan-born"))->findings, "not_finite");
        QCOMPARE(finding.message, "'loss' is NaN in step 1, which goes back to Inf in weights[1, 1] on rank 1.");
    }

    void adamHidesNoFactor() {
        const WorkspacePtr job = openPath(sourcePath("samples/gradients-twice-too-large"));
        QCOMPARE(findingOf(job->findings, "differs_from_one_device").message,
                 "The gradients are 2.0 times the reference in step 1.");
    }

    void trainingInSixteenBitsIsNoFalseAlarm() {
        for (const char* dtype : {"float16", "bfloat16"})
            for (const char* activation : {"relu", "gelu"})
                for (const char* optimizer : {"sgd", "momentum"})
                    for (int seed = 0; seed < 3; ++seed) {
                        const WorkspacePtr job = openText(
                            fmt::format("sketch: \"x = input([16, 8], dtype={0}); u = parameter([8, 12], dtype={0}); v "
                                        "= parameter([12, 4], dtype={0});"
                                        " loss = mean(tanh(scale(matmul({1}(matmul(x, u)), v), scale=0.1)))\"\ntrain: "
                                        "{{optimizer: {2}}}\nsteps: 3\nseed: {3}\n"
                                        "meshes: {{m: {{ranks: [[0, 1], [2, 3]], axes: [dp, mp]}}}}\nshard: {{x: "
                                        "{{mesh: m, spec: [dp, null]}},"
                                        " u: {{mesh: m, spec: [null, mp]}}, v: {{mesh: m, spec: [mp, null]}}}}\n",
                                        dtype, activation, optimizer, seed));
                        QVERIFY2(job->matchesOneDevice == true,
                                 job->findings.empty() ? "" : job->findings.front().message.c_str());
                    }
    }

    void dumpsAreComparedInTheOrderOfTheRun() {
        const Scratch scratch;
        const std::string start = "p = matmul(x, w); y = all_reduce(p); out = tanh(y)";
        const std::string job = splitJob(start, "", "y = matmul(x, w); out = tanh(y)") + "steps: 2\n";
        const WorkspacePtr clean = openText(job);
        const auto valueOf = [&](Rank rank, const char* name, int step = 0) {
            return heldAt(*clean->recording, rank, name, clean->recording->processes[rank].steps.end()[step - 2].end)
                ->tensor;
        };
        const auto check = [&](const NamedTensors& tensors, const std::string& key = "{1: real.npz}") {
            scratch.write("real.npz", must(encodeNpz(tensors)));
            return openText(job + "dumps: " + key, {}, scratch.path());
        };
        findingOf(check({{"p", valueOf(1, "p")}, {"out", valueOf(1, "out")}})->findings, "matches_dump");
        findingOf(check({{"x", heldAt(*clean->twin->recording, 0, "x", 2)->tensor}}, "real.npz")->findings,
                  "matches_dump");
        VERIFY_CONTAINS(findingOf(check({{"nope", valueOf(1, "p")}})->findings, "unused_dump").message, "'nope'");

        const WorkspacePtr doubled =
            check({{"p", valueOf(1, "p")}, {"y", scaled(valueOf(1, "y"), 0.5)}, {"out", valueOf(1, "y")}});
        QCOMPARE(findingOf(doubled->findings, "differs_from_dump").place.variable, "y");
        QCOMPARE(doubled->divergence->factor, 2);
        QCOMPARE(check({{"p", valueOf(0, "p")}})->divergence->pattern, Pattern::PermutedShards);
        const Tensor once = valueOf(1, "y").reshaped({1, 4, 4});
        const WorkspacePtr stale = check({{"y", must(concat(std::vector{once, once}, 0))}});
        QCOMPARE(stale->divergence->pattern, Pattern::StaleCopy);
        QCOMPARE(stale->divergence->place.step, 1);

        const CommandResult result = runShardscope(
            {"debug", scratch.write("job.yaml", job).string(), "--dump", "1=" + scratch.path("real.npz").string()});
        QCOMPARE(result.exitCode, 1);
        VERIFY_CONTAINS(result.out, "Rank 1: 'y' is the first wrong value.");
    }

    /// Paddle 2.6.2 and NumPy wrote these: a `state_dict`, a pickled tensor, an array and a tensor in binary form.
    void aFolderOfAllKindsOfFileIsADump() {
        const Scratch scratch;
        std::filesystem::copy(sourcePath("tests/analysis/data"), scratch.path("real"));
        scratch.write("real/notes.txt", "of the first step");
        const auto matrix = [](Shape shape, std::vector<float> elements) {
            return Tensor::of(DType::Float32, std::move(shape), std::move(elements));
        };
        scratch.write("p.npz", must(encodeNpz({{"linear_0.w_0", matrix({2, 2}, {1, 2, 3, 4})},
                                               {"linear_0.b_0", matrix({2}, {5, 6})}})));
        scratch.write("x.npz", must(encodeNpz({{"x", matrix({1, 2}, {1, 1})}})));
        const auto open = [&](double scale, const std::string& dumps) {
            return openText(
                fmt::format(
                    "sketch: 'x = input([1, 2]); linear_0.w_0 = parameter([2, 2]); linear_0.b_0 = parameter([2]); "
                    "y = add(matmul(x, linear_0.w_0), linear_0.b_0); out = tanh(scale(y, scale={}))'\n"
                    "parameters: p.npz\nfeeds: x.npz\ndumps: {}",
                    scale, dumps),
                {}, scratch.path());
        };
        VERIFY_CONTAINS(findingOf(open(0.1, "real")->findings, "matches_dump").message, "5 tensors");
        VERIFY_CONTAINS(findingOf(open(0.2, "{0: real/y.npy}")->findings, "matches_dump").message, "1 tensor");
        QCOMPARE(findingOf(open(0.2, "real")->findings, "differs_from_dump").place.variable, "out");
        const auto errorWith = [&](const std::string& dump) {
            return runShardscope(
                       {"debug", scratch.write("job.yaml", "sketch: y = input([1, 2])"), "--dump", scratch.path(dump)})
                .err;
        };
        std::filesystem::copy(scratch.path("real/y.npy"), scratch.path("real/y"));
        VERIFY_CONTAINS(errorWith("real"), "'y' is in y too");
        VERIFY_CONTAINS(errorWith("real/notes.txt"), "this is no .npz, .npy");
    }

    void weightsThatWereSavedAfterTrainingAgree() {
        const Scratch scratch;
        const std::string job = "sketch: 'x = input([4, 3]); w = parameter([3, 2]); loss = mean(tanh(matmul(x, w)))'\n"
                                "train: {optimizer: sgd}\nsteps: 3\n";
        scratch.write("last.npz", must(encodeNpz({{"w", openText(job)->run->parameters.at("w")}})));
        findingOf(openText(job + "dumps: last.npz", {}, scratch.path())->findings, "matches_dump");
    }

    void underZeroNoBucketOrGatheredWeightIsBlamed() {
        const std::string job =
            "model: {type: llama, layers: 1, hidden: 8, heads: 2, sequence: 4, vocabulary: 8, global_batch: 2, "
            "micro_batch: 1}\nsteps: 1\nparallel: {dp: 2, zero: ";
        for (const char* stage : {"2}\n", "3}\n"}) {
            const WorkspacePtr clean = openText(job + stage);
            const Making sum =
                makingOf(*clean->recording, heldAt(*clean->recording, 0, "head.norm.weight@GRAD", kNever).value());
            QCOMPARE(sum.sources.at(1).held.variable, "head.norm.weight@GRAD");
            for (const char* name : {"layer.0.mlp.up", "layer.0.mlp.norm"}) {
                const WorkspacePtr edited = openText(
                    fmt::format("{}{}faults: [{{edit: 1, variable: {}, element: 0, add: 3}}]", job, stage, name));
                QCOMPARE(findingOf(edited->findings, "differs_from_one_device").place.variable, name);
                // The search by the twin's numbers alone comes to the same op.
                QCOMPARE(compareWithTwin(*edited->job, *edited->run, *edited->twin).divergence->value.variable, name);
            }
        }
    }

    void oneWrongRankAmongManyIsFound() {
        const WorkspacePtr edited =
            openText("model: {layers: 1, hidden: 8, heads: 2, sequence: 4, vocabulary: 8}\nparallel: {dp: 80}\n"
                     "faults: [{edit: 71, variable: layer.0.mlp.up, element: 0, add: 3}]");
        const Held found = compareWithTwin(*edited->job, *edited->run, *edited->twin).divergence->value;
        QCOMPARE(found.variable, "layer.0.mlp.up");
        QCOMPARE(found.process, 71);
    }

    void aStopEndsTheComparison() {
        const WorkspacePtr edited =
            openText("model: {layers: 1, hidden: 8, heads: 2, sequence: 4, vocabulary: 8}\nparallel: {dp: 2}\n"
                     "faults: [{edit: 1, variable: layer.0.mlp.up, element: 0, add: 3}]");
        QVERIFY(edited->divergence);
        const std::stop_source stop;
        stop.request_stop();
        QVERIFY(!compareWithTwin(*edited->job, *edited->run, *edited->twin, {}, stop.get_token()).divergence);
    }

    void theUserSuppliesWhatNoKernelComputes() {
        const Scratch scratch;
        const std::string ending = "k = my_custom_op(y); out = add(k, y)";
        const std::string job =
            splitJob("p = matmul(x, w); y = all_reduce(p); " + ending, "", "y = matmul(x, w); " + ending);
        QVERIFY(!openText(job)->matchesOneDevice);
        scratch.write("k.npz", must(encodeNpz({{"k", Tensor::filled(DType::Float32, {4, 4}, 7)}})));
        const WorkspacePtr supplied = openText(job + "supply: k.npz", {}, scratch.path());
        QCOMPARE(supplied->matchesOneDevice, true);
        QCOMPARE(lastValue(*supplied->run, 1, "out").at(0),
                 static_cast<float>(lastValue(*supplied->run, 1, "y").at(0) + 7));
        VERIFY_CONTAINS(writeScenario(*supplied->scenario, scratch.path("below")), "supply: ../k.npz");

        scratch.write("y.npz", must(encodeNpz({{"y", Tensor::filled(DType::Float32, {4, 4}, 7)}})));
        const auto errorWith = [&](const std::string& line) {
            return runShardscope({"run", scratch.write("job.yaml", job + line).string()}).err;
        };
        VERIFY_CONTAINS(errorWith("supply: y.npz"), "not the output of an op without a kernel");
        VERIFY_CONTAINS(errorWith("supply: absent.npz"), "absent.npz");
        VERIFY_CONTAINS(errorWith("dumps: {5: y.npz}"), "there is no rank 5");
    }
};

SHARDSCOPE_TEST(DivergenceTest)

} // namespace shardscope

#include "divergence_test.moc"
