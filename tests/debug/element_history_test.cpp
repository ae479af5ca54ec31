#include "base/random.h"
#include "debug/element_history.h"
#include "io/files.h"
#include "tests/support/jobs.h"

#include <cmath>

namespace shardscope {

using namespace test;

class ElementHistoryTest : public QObject {
    Q_OBJECT

    /// A number that was only carried is its source's, and a sum is that of its terms. Counts what was checked.
    static void checkNumbers(const ElementHistory& history, std::map<Making::Kind, int>& seen) {
        for (const HistoryNode& node : history.nodes()) {
            if (node.folded || node.kind == Making::Kind::Compute || node.sources.empty() || node.unlisted > 0)
                continue;
            double sum = 0, size = 0;
            for (const int source : node.sources) {
                sum += history.nodes()[source].value.value();
                size += std::abs(history.nodes()[source].value.value());
                QVERIFY(history.nodes()[source].held.written <= node.held.written);
            }
            sum /= node.how.starts_with("avg") ? static_cast<double>(node.sources.size()) : 1;
            QVERIFY2(std::abs(sum - node.value.value()) <= 1e-6 * size, (node.name + " in\n" + history.text()).c_str());
            ++seen[node.kind];
        }
    }

private slots:
    void aComputationNamesWhatItRead() {
        const WorkspacePtr job =
            openText("sketch: |\n  x = input([3, 5])\n  w = parameter([5, 4])\n  b = parameter([4])\n"
                     "  y = add(matmul(x, w), b)\n  t = transpose(y, [1, 0])\n  p = softmax(t, axis=1)\n"
                     "  m = max(t, axis=0)\n");
        const auto textOf = [&](const char* name, std::int64_t element, int depth) {
            return must(ElementHistory::of(job, 0, name, element, kNever, depth)).text();
        };
        const std::string text = textOf("t", 7, 2);
        for (const char* part :
             {"t[2, 1] = ", "y[1, 2] = ", "b[2] = ", "of 5 in [1:2, 0:5]", "of 5 in [0:5, 2:3]", "fed to this step"})
            VERIFY_CONTAINS(text, part);
        VERIFY_CONTAINS(textOf("p", 7, 1), "of 3 in [2:3, 0:3]");
        VERIFY_CONTAINS(textOf("m", 1, 1), "of 4 in [0:4, 1:2]");
        VERIFY_CONTAINS(errorOf(ElementHistory::of(job, 0, "t", 12, kNever)), "no such element");
        VERIFY_CONTAINS(errorOf(ElementHistory::of(job, 0, "t", 0, 0)), "holds no tensor 't'");
    }

    void itStopsAtComputationsUntilAsked() {
        ElementHistory history =
            must(ElementHistory::of(openPath(sourcePath("samples/bias-counted-twice")), 0, "out", 0, kNever, 0));
        QCOMPARE(history.nodes().size(), 3U);
        QCOMPARE(history.nodes()[0].how, "sum of 2 terms");
        QCOMPARE(history.nodes()[2].held.process, 1);
        QVERIFY(history.nodes()[2].folded);
        history.unfold(2);
        QCOMPARE(history.nodes().back().name, "b[0]");
    }

    void carriedNumbersAreTheirSources() {
        SKIP_WITHOUT_SHARED();
        std::map<Making::Kind, int> seen;
        for (const char* folder :
             {"parallel/mlp-reshard-mesh-2x2-to-2", "parallel/mlp-reshard-column-to-row", "parallel/mlp-pp4-1f1b",
              "parallel/mlp-dp2-pp2-fthenb", "parallel/while-pp2", "parallel/gpt-mp2", "pir/partial-reshard-mp4",
              "pir/mlp-dp2-zero1", "pir/while-dp2"}) {
            const WorkspacePtr job =
                openPath(sharedPath("corpus/paddle") / folder / "ranks/scenario.yaml", {.steps = 1});
            const Recording& recording = *job->recording;
            for (ProcessId process = 0; process < std::ssize(recording.processes); ++process)
                for (const Span& span :
                     opSpans(recording, process, recording.processes[process].steps.back().start, kNever))
                    for (const Held& held : resultsOf(recording, span))
                        if (held.item < 0 && held.tensor.count() > 0) {
                            const auto element =
                                static_cast<std::int64_t>(RandomKey(process).bits(span.end) % held.tensor.count());
                            checkNumbers(
                                must(ElementHistory::of(job, process, held.variable, element, held.written, 0)), seen);
                        }
        }
        for (const auto kind : {Making::Kind::Copy, Making::Kind::Move, Making::Kind::Message, Making::Kind::Gather,
                                Making::Kind::Reduce})
            QVERIFY(seen[kind] > 20);
    }

    void aBackwardPassReadsItsOwnMicroBatch() {
        const WorkspacePtr job =
            openText("sketch: \"x = input([8, 4])\\nw = parameter([4, 4])\\nh = matmul(x, w)\\na = tanh(h)\\n"
                     "loss = mean(a)\"\ntrain: {optimizer: sgd}\npipeline: {schedule: FThenB, micro_batches: 2}");
        const Process& process = job->recording->processes[0];
        int checked = 0;
        for (const Span& span : opSpans(*job->recording, 0, 0, kNever))
            for (const Source& source : kindOf(*job->recording, span.site) == "tanh_grad"
                                            ? operandsOf(*job->recording, span).sources
                                            : std::vector<Source>()) {
                QCOMPARE(microBatchAt(process, source.held.written), microBatchAt(process, span.end));
                ++checked;
            }
        QCOMPARE(checked, 4);
    }

    void theCommandAndTheExportShowIt() {
        const std::string sample = sourcePath("samples/bias-counted-twice").string();
        VERIFY_CONTAINS(runShardscope({"history", sample}).out, "└─ b[0] = ");
        VERIFY_CONTAINS(runShardscope({"history", sample, "--of", "out[1,2] on rank 1", "--json"}).out,
                        R"("kind":"reduced")");
        VERIFY_CONTAINS(runShardscope({"history", sample, "--of", "out[9,9]"}).err, "has no element [9, 9]");
        const Scratch scratch;
        for (const char* view : {"history", "wrong"}) {
            runShardscope({"export", sample, "--view", view, "--select", "out[1,2]", "--at", "end", "--out",
                           scratch.path("a.svg").string()});
            VERIFY_CONTAINS(must(readFile(scratch.path("a.svg"))),
                            view == std::string("wrong") ? "one device" : "History of out[1, 2]");
        }
    }
};

SHARDSCOPE_TEST(ElementHistoryTest)

} // namespace shardscope

#include "element_history_test.moc"
