#include "base/text.h"
#include "io/files.h"
#include "io/npz.h"
#include "io/recognise.h"
#include "tests/support/jobs.h"

namespace shardscope {

using namespace test;
namespace fs = std::filesystem;

class OpeningTest : public QObject {
    Q_OBJECT

    static std::string assumedValue(const Workspace& workspace, const std::string& key) {
        const auto found = std::ranges::find(workspace.assumed, key, &Assumed::key);
        return found == workspace.assumed.end() ? "not assumed" : found->value;
    }

    static std::string refusalOf(const fs::path& path) {
        Progress progress;
        return errorOf(openWorkspace({path}, {}, progress));
    }

    static std::string mainListing() {
        return "{ // block 0\nvar x : LOD_TENSOR.shape(-1, 2).dtype(float32).stop_gradient(True)\n"
               "{Out=['y']} = c_allreduce_sum(inputs={X=['x']}, ring_id = 1, use_calc_stream = True)\n}\n";
    }

    static std::string startupListing(int own, int other, int position) {
        return fmt::format(
            "{{ // block 0\npersist var id : RAW)\n"
            "{{Out=['id']}} = c_gen_nccl_id(inputs={{}}, endpoint = host:{}, other_endpoints = ['host:{}'])\n"
            "c_comm_init(inputs={{X=['id']}}, nranks = 2, rank = {}, ring_id = 1)\n}}\n",
            own, other, position);
    }

private slots:
    void theMainSampleGivesPaddlesLosses() {
        const WorkspacePtr workspace = openPath(sourcePath("samples/gpt-on-8-ranks"));
        QCOMPARE(workspace->matchesOneDevice, true);
        QVERIFY(workspace->findings.empty());
        QVERIFY(std::abs(workspace->run->fetched.at("mean_0.tmp_0").back().at(0) - 3.427) < 1e-3);
    }

    void aLoneRankGetsPeersLikeIt() {
        const Scratch folder;
        const WorkspacePtr workspace = openPath(folder.write("my model.txt", mainListing()));
        QCOMPARE(workspace->run->outcome, Outcome::Finished);
        QCOMPARE(assumedValue(*workspace, "assume.ranks"), "2");
        QCOMPARE(assumedValue(*workspace, "assume.batch_size"), "8");
        QCOMPARE(assumedValue(*workspace, "cluster"), "a100");

        const WorkspacePtr told =
            openText("program: my model.txt\ncluster: v100\nassume: {ranks: 4, batch_size: 3}", {}, folder.path());
        QCOMPARE(told->job->ranks.size(), 4U);
        QCOMPARE(lastValue(*told->run, 3, "y").shape(), (Shape{3, 2}));
        QCOMPARE(assumedValue(*told, "assume.batch_size"), "not assumed");
    }

    void aLoneStageDoesNotHangOnItsUnknownNeighbours() {
        QCOMPARE(openText("sketch: \"x = recv([2], from=0)\\nsend(x, to=2)\"")->run->outcome, Outcome::Finished);
    }

    void aFoldersRingsComeFromItsStartups() {
        const Scratch folder;
        for (int rank = 0; rank < 4; ++rank) {
            folder.write(fmt::format("a.{}", rank), mainListing());
            folder.write(fmt::format("b.{}", rank), startupListing(rank, rank ^ 2, rank / 2));
        }
        folder.write("notes.md", "Not a program.");
        const WorkspacePtr workspace = openPath(folder.path());
        QCOMPARE(workspace->run->outcome, Outcome::Finished);
        QCOMPARE(*workspace->job->ranks[3].groups.at(1), (std::vector<Rank>{1, 3}));

        fs::remove(folder.path("a.2"));
        VERIFY_CONTAINS(refusalOf(folder.path()), "a program for rank 3 (a.3), but none for rank 2");
    }

    void aLargeJobRunsInShapesAndSaysSo() {
        const std::string sketch = "sketch: \"x = input([100000, 100000])\\ny = relu(x)\"\n";
        const WorkspacePtr workspace = openText(sketch);
        QCOMPARE(workspace->job->fidelity, Fidelity::Shapes);
        QCOMPARE(assumedValue(*workspace, "fidelity"), "shapes");
        const Scratch folder;
        VERIFY_CONTAINS(refusalOf(folder.write("s.yaml", sketch + "fidelity: values")),
                        "computing every value would take");
    }

    void unusableInputNamesFileAndCause() {
        const Scratch folder;
        VERIFY_CONTAINS(refusalOf(folder.path()), "holds no scenario or program");
        VERIFY_CONTAINS(refusalOf(folder.write("empty", "")), "empty");
        VERIFY_CONTAINS(refusalOf(folder.write("s.yaml", "sketch: \"loss = input([1])\"\nfetch: [los]")),
                        "s.yaml:2:1: 'los' is fetched, but no program has such a variable; did you mean 'loss'?");
        folder.write("f.npz", must(encodeNpz({{"x", Tensor::filled(DType::Float32, {1, 2, 5}, 0)}})));
        VERIFY_CONTAINS(refusalOf(folder.write("t.yaml", "sketch: \"x = input([2, 3])\"\nfeeds: f.npz")),
                        "the feed 'x' gives rank 0 the shape [2, 5]");
    }

    void everyPublicProgramRunsToFinishedOrUndecided() {
        SKIP_WITHOUT_SHARED();
        int programs = 0;
        for (const auto& entry : fs::recursive_directory_iterator(sharedPath("corpus/public/programs"))) {
            if (!entry.is_regular_file() || recognise(entry.path()) != FileKind::Program)
                continue;
            const Outcome outcome = openPath(entry.path(), {.fidelity = Fidelity::Shapes})->run->outcome;
            QVERIFY2(outcome == Outcome::Finished || outcome == Outcome::Undecided, entry.path().c_str());
            ++programs;
        }
        QCOMPARE(programs, 26);
    }

    void anOldProgramWithoutValuesRunsDataParallelInShapes() {
        SKIP_WITHOUT_SHARED();
        const WorkspacePtr workspace = openText("program: trainer_0_main_program.desc\ndata_parallel: 4", {},
                                                sharedPath("corpus/public/programs/resnet50-train"));
        QCOMPARE(workspace->run->outcome, Outcome::Undecided); // at its learning rate, as on one device
        QCOMPARE(assumedValue(*workspace, "parameters"), "unknown");
    }

    void optimizersWithoutARoleAreNotForward() {
        SKIP_WITHOUT_SHARED();
        const WorkspacePtr workspace = openPath(sharedPath("corpus/paddle/traces/static-3.3/main.json"));
        const std::vector<Op>& ops = workspace->job->ranks.front().main->blocks.front().ops;
        QCOMPARE(std::ranges::find(ops, "pd_op.adam_", &Op::type)->role, OpRole::Optimize);
    }

    void aBroadcastDeletedFromTheResNetIsNamed() {
        SKIP_WITHOUT_SHARED();
        const fs::path original = sharedPath("corpus/public/programs/resnet50-sharding-4rank");
        const WorkspacePtr whole = openPath(original);
        QCOMPARE(whole->run->outcome, Outcome::Finished);
        QCOMPARE(*whole->job->ranks[1].groups.at(2), (std::vector<Rank>{1, 3}));

        const Scratch folder;
        for (const auto& entry : fs::directory_iterator(original))
            folder.write(entry.path().filename(), must(readFile(entry.path())));
        const std::string text = must(readFile(original / "main_program.txt1"));
        // The second shares its root and shape with the third.
        for (const std::size_t number : {0, 1, 150, 305}) {
            std::string edited;
            std::string deleted;
            std::size_t seen = 0;
            for (const std::string_view line : split(text, '\n'))
                (line.find("= c_broadcast(") != std::string::npos && seen++ == number ? deleted : edited)
                    .append(line)
                    .append("\n");
            folder.write("main_program.txt1", edited);
            const std::size_t start = deleted.find('\'') + 1;
            const std::string message = openPath(folder.path())->findings.front().message;
            VERIFY_CONTAINS(message, "Rank 1 leaves out the broadcast of '" +
                                         deleted.substr(start, deleted.find_first_of("@'", start) - start));
        }
    }

    void runPrintsJsonAndSetsTheExitCode() {
        const Scratch folder;
        const CommandResult fine = runShardscope(
            {"run", sourcePath("samples/gpt-on-8-ranks"), "--steps", "1", "--json", "--out", folder.path("out")});
        QCOMPARE(fine.exitCode, 0);
        VERIFY_CONTAINS(fine.out, "\"outcome\":\"finished\"");
        QVERIFY(must(readNpz(folder.path("out/parameters.npz"))).contains("embedding_0.w_0"));

        const CommandResult hang = runShardscope({"run", sourcePath("samples/both-send-first"), "--json"});
        QCOMPARE(hang.exitCode, 1);
        VERIFY_CONTAINS(hang.out, "\"culprits\":[0,1]");
        QCOMPARE(runShardscope({"run", folder.path("absent")}).exitCode, 2);
    }
};

SHARDSCOPE_TEST(OpeningTest)

} // namespace shardscope

#include "opening_test.moc"
