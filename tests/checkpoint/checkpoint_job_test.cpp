#include "checkpoint/checks.h"
#include "checkpoint/values.h"
#include "io/checkpoint/reader.h"
#include "io/files.h"
#include "tests/support/test.h"
#include "workspace/checkpoint_job.h"
#include "workspace/checkpoint_report.h"

#include <cmath>

using namespace shardscope;
using namespace shardscope::test;

namespace {

constexpr const char* kNetwork = R"(sketch: |
  x = input([12, 6])
  label = input([12, 4])
  w1 = parameter([6, 12])
  w2 = parameter([12, 4])
  loss = mean(square(subtract(matmul(tanh(matmul(x, w1)), w2), label)))
train: {optimizer: adam, learning_rate: 0.1}
fetch: [loss]
)";

std::string networkOn(const std::string& ranks) {
    return kNetwork + ("meshes: {all: {ranks: " + ranks + ", axes: [dp, mp]}}\n") +
           "shard: {x: {spec: [dp, null]}, w1: {spec: [null, mp]}, w2: {spec: [mp, null]}}\n";
}

Result<WorkspacePtr> opened(const std::filesystem::path& path) {
    Progress progress;
    return openWorkspace({path}, {}, progress);
}

void writeSaves(const Workspace& workspace, const std::filesystem::path& folder) {
    Progress progress;
    must(writeTakenCheckpoints(workspace, folder, progress));
}

std::string findingsText(const Workspace& workspace, Severity mildest = Severity::Warning) {
    std::string text;
    for (const Finding& finding : workspace.findings)
        if (finding.severity <= mildest)
            text += finding.code + ": " + finding.message + "\n";
    return text;
}

/// `resumed` ran the last steps of `unbroken`.
void verifyContinues(const Run& unbroken, const Run& resumed, double tolerance) {
    for (const auto& [name, values] : resumed.fetched) {
        const std::vector<Tensor>& all = unbroken.fetched.at(name);
        QVERIFY(!values.empty() && values.size() < all.size());
        for (std::size_t step = 0; step < values.size(); ++step)
            QVERIFY(std::abs(values[step].at(0) - all[all.size() - values.size() + step].at(0)) <= tolerance);
    }
    QVERIFY(!unbroken.parameters.empty());
    for (const auto& [name, value] : unbroken.parameters)
        for (std::int64_t i = 0; i < value.count(); ++i)
            QVERIFY2(std::abs(resumed.parameters.at(name).at(i) - value.at(i)) <= tolerance, name.c_str());
}

} // namespace

class CheckpointJobTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void resumingUnderAnotherMeshEqualsTheUnbrokenRun() {
        for (const std::string format : {"distcp", "model_state", "engine", "pickle"}) {
            const Scratch scratch;
            const std::string save = "steps: 4\nsave_checkpoint: {step: 2, to: saved, format: " + format + "}\n";
            const std::string zero = format == "distcp" ? "zero: 1\n" : "";
            const auto unbroken = must(opened(scratch.write("a.yaml", networkOn("[[0, 1], [2, 3]]") + zero + save)));
            QCOMPARE(findingsText(*unbroken), std::string());
            writeSaves(*unbroken, scratch.path());

            const std::string load = "steps: 2\nload_checkpoint: saved\n";
            const auto same = must(opened(scratch.write("b.yaml", networkOn("[[0, 1], [2, 3]]") + zero + load)));
            verifyContinues(*unbroken->run, *same->run, 0);
            for (const std::string& job : {networkOn("[[0, 1, 2]]"), std::string(kNetwork)}) {
                const auto resumed = must(opened(scratch.write("c.yaml", job + load)));
                QCOMPARE(findingsText(*resumed), std::string());
                QCOMPARE(resumed->job->firstStep, 2);
                QVERIFY(resumed->matchesOneDevice.value_or(true));
                verifyContinues(*unbroken->run, *resumed->run, 1e-5);
            }
        }
    }

    void aPipelineSavesAnEngineCheckpointThatResumesOnOneDevice() {
        const Scratch scratch;
        Progress progress;
        const auto sample = sourcePath("samples/gpt-from-annotations/scenario.yaml");
        const std::string text = must(readFile(sample));
        const auto run = [&](const std::string& yaml) {
            return must(openScenario(must(parseScenario(yaml, sample)), {}, progress));
        };
        const auto unbroken = run(text + "save_checkpoint: {step: 2, format: engine}\n");
        writeSaves(*unbroken, scratch.path());
        const auto resumed = run("program: main.pdmodel\nstartup: startup.pdmodel\nfeeds: feeds.npz\n"
                                 "fetch: [mean_0.tmp_0]\nsteps: 1\nload_checkpoint: " +
                                 scratch.path("step-2").string());
        QCOMPARE(findingsText(*resumed), std::string());
        verifyContinues(*unbroken->run, *resumed->run, 1e-3);
    }

    void aSavedEngineCheckpointOpensAsAJob() {
        const Scratch scratch;
        Progress progress;
        const char* yaml = "program: main.pdmodel\nstartup: startup.pdmodel\ndata_parallel: 2\nsteps: 1\n"
                           "save_checkpoint: {format: engine}\n";
        const auto scenario = must(parseScenario(yaml, sourcePath("samples/gpt-from-annotations/scenario.yaml")));
        writeSaves(*must(openScenario(scenario, {}, progress)), scratch.path());
        const auto job = must(opened(scratch.path("step-1/model_dist1.pdparams")));
        QCOMPARE(findingsText(*job), std::string());
        QVERIFY2(job->run && job->run->outcome == Outcome::Finished, findingsText(*job).c_str());
    }

    void aBudgetForValuesDoesNotChangeWhatIsSaved() {
        const Scratch scratch;
        Progress progress;
        const auto file = scratch.write("job.yaml", networkOn("[[0, 1]]") + "steps: 6\nsave_checkpoint: 2\n");
        const auto tight = must(openWorkspace({file}, {.valueBudget = 1}, progress));
        QVERIFY2(tight->checkpoint, findingsText(*tight).c_str());
        const auto comparison =
            must(compare(tight->checkpoint->saved(), must(opened(file))->checkpoint->saved(), {}, progress));
        QVERIFY(comparison.findings.empty() && comparison.equalTensors > 0);
    }

    void saysWhatItCannotLoadOrSave() {
        const Scratch scratch;
        const std::string job = networkOn("[[0, 1]]") + "steps: 2\n";
        const auto open = [&](const std::string& yaml) { return opened(scratch.write("job.yaml", yaml)); };
        const auto saved = must(open(job + "save_checkpoint: [1, 3]"));
        VERIFY_CONTAINS(findingsText(*saved), "Nothing is saved after step 3: the run has steps 1 to 2");
        VERIFY_CONTAINS(findingsText(*must(open(job + "fidelity: shapes\nsave_checkpoint: 1"))), "only shapes");
        VERIFY_CONTAINS(errorOf(open(job + "save_checkpoint: {to: ../up}")), "job.yaml:12");
        VERIFY_CONTAINS(errorOf(open(job + "save_checkpoint: {release: 2.6}")), "distcp is written for Paddle 3.0");

        writeSaves(*saved, scratch.path());
        Progress progress;
        VERIFY_CONTAINS(errorOf(writeTakenCheckpoints(*saved, scratch.path(), progress)), "replace: true");
        const auto again = must(open(job + "load_checkpoint: step-1\nsave_checkpoint: {to: step-1, replace: true}"));
        VERIFY_CONTAINS(errorOf(writeTakenCheckpoints(*again, scratch.path(), progress)), "this is the input");
        VERIFY_CONTAINS(writeScenario(*again->scenario, scratch.path("below")), "../step-1");

        const std::string other = "load_checkpoint: {from: step-1, step: 5}\nsketch: |\n  w1 = parameter([6, 12])\n";
        const auto partly = must(open(other + "  v = parameter([12, 2])\n  y = matmul(w1, v)\n"));
        QCOMPARE(partly->job->firstStep, 5);
        VERIFY_CONTAINS(findingsText(*partly), "is in the checkpoint, but the job has no such variable");
        VERIFY_CONTAINS(partly->findings.front().details.front().key, "tensors");
        std::filesystem::remove(scratch.path("step-1/1_0.distcp"));
        VERIFY_CONTAINS(errorOf(open(job + "load_checkpoint: step-1")), "no file of the checkpoint holds");
    }

    void storedBytesAndTensorsConvertBothWays() {
        Progress progress;
        for (int type = static_cast<int>(DType::Bool); type <= static_cast<int>(DType::Float64); ++type) {
            const Tensor tensor = Tensor::of(static_cast<DType>(type), {2, 2}, std::vector{0.0, 1.0, 100.5, 7.0});
            checkpoint::SavedTensor saved{.dtype = tensor.dtype(), .shape = tensor.shape()};
            saved.addPiece(0, wholeRegion(saved.shape), checkpoint::storedArrayOf(tensor));
            QVERIFY(identical(must(loadTensor(saved, progress)), tensor));
        }
    }

    /// The same model was saved under each layout, so each job must give the same loss.
    void engineCheckpointsRunAsJobs() {
        SKIP_WITHOUT_SHARED();
        const auto files = sharedPath("corpus/paddle/checkpoint/files");
        std::optional<double> first;
        for (const char* name : {"engine-2.6-mp2", "engine-2.6-dp2-mp2", "engine-2.6-pp2-mp2"}) {
            const auto job = must(opened(files / name));
            QVERIFY2(job->run && job->run->outcome == Outcome::Finished, findingsText(*job).c_str());
            // The recorded second moments are made up, and Adam takes the root of negative ones.
            for (const Finding& finding : job->findings)
                QVERIFY2(finding.code == "not_finite", finding.message.c_str());
            QCOMPARE(job->run->fetched.size(), 1U);
            const double loss = job->run->fetched.begin()->second.front().at(0);
            first = first.value_or(loss);
            QVERIFY2(std::abs(loss / *first - 1) < 1e-4, name);
        }
        const auto broken = must(opened(files / "engine-2.6-mp2-rank-missing"));
        QVERIFY(broken->checkpoint && !broken->run);
        VERIFY_CONTAINS(findingsText(*broken), "missing_rank");
    }
};

SHARDSCOPE_TEST(CheckpointJobTest)
#include "checkpoint_job_test.moc"
