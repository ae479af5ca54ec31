// Files as people type, paste and save them.

#include "io/files.h"
#include "io/program_reader.h"
#include "io/ps_data.h"
#include "io/ps_saves.h"
#include "io/recognise.h"
#include "io/scenario.h"
#include "io/yaml_field.h"
#include "tests/support/test.h"

#include <QStringEncoder>
#include <fmt/format.h>

namespace shardscope::test {
namespace {

std::string asWindowsSavesIt(std::string_view text) {
    QStringEncoder encoder(QStringConverter::Utf16LE, QStringConverter::Flag::WriteBom);
    return QByteArray(encoder(QString::fromUtf8(text.data(), std::ssize(text)).replace("\n", "\r\n\r\n")))
        .toStdString();
}

std::string rewritten(std::string_view scenario) {
    return writeScenario(must(parseScenario(scenario, "job.yaml")), ".");
}

int samplesIn(const std::filesystem::path& file) {
    int count = 0;
    for (SampleReader samples({file}, must(sniffData(file))); must(samples.next());)
        ++count;
    return count;
}

} // namespace

class EverydayInputTest : public QObject {
    Q_OBJECT
private slots:
    void ourKeysTakeAnyCaseAndNamesKeepTheirs() {
        const std::string typed = "Program: a\nSTEPS: 2\nMeshes: {Shard: {Ranks: [0, 1], Axes: [MP]}}\n"
                                  "Shard: {W: {Spec: [null], Partial: {MP: Sum}}, w: {Spec: [MP]}}\n"
                                  "Faults: [{Slow: 0, Factor: 2}]\nCluster: {Device: {Memory: 80GB}}\n";
        QCOMPARE(rewritten(typed), rewritten("program: a\nsteps: 2\nmeshes: {Shard: {ranks: [0, 1], axes: [MP]}}\n"
                                             "shard: {W: {spec: [null], partial: {MP: sum}}, w: {spec: [MP]}}\n"
                                             "faults: [{slow: 0, factor: 2}]\ncluster: {device: {memory: 80GB}}\n"));
        VERIFY_CONTAINS(rewritten(typed), "W:");
        const Scratch scratch;
        QCOMPARE(must(recognise(scratch.write("job", typed))), FileKind::Scenario);
        QCOMPARE(must(recognise(scratch.write("hosts", "Preset: V100"))), FileKind::Cluster);
        VERIFY_CONTAINS(errorOf(parseScenario("program: a\nsteps: 1\nSteps: 2", "s")), "'steps' is given twice");
    }

    void aJobSavedOnWindowsUnderAChineseNameRunsAlike() {
        const auto run = [](const std::string& folder, const auto& saved) {
            const Scratch scratch;
            scratch.write(folder + "/集群 一.yaml", saved("preset: V100\ndevice: {memory: 80GB, efficiency: 5e-1}\n"));
            scratch.write(folder + "/数据 一/part-0", saved("1 0 1 7 1 8 1 9 1 10\n1 1 1 3 1 8 1 4 1 10\n"));
            const std::string job = fmt::format(
                "title: 热点\nprogram: '{0}/main.pdmodel'\nstartup: '{0}/startup.pdmodel'\ncluster: 集群 一.yaml\n"
                "data: {{files: [数据 一], slots: [label, user, item, category, city], batch_size: 2}}\n"
                "fetch: [mean_0.tmp_0]\nps: {{mode: async}}\n",
                sourcePath("samples/hot-server").string());
            return runShardscope({"run", scratch.write(folder + "/job.yaml", saved(job)).string()});
        };
        const CommandResult plain = run("a", [](std::string_view text) { return std::string(text); });
        QVERIFY2(plain.exitCode == 0, plain.err.c_str());
        QCOMPARE(run("我的 任务", asWindowsSavesIt).out, plain.out);
    }

    void aListingPastedFromALogIsTheSameProgram() {
        for (const char* name : {"annotated.txt", "loop.pir.txt"}) {
            const std::string clean = must(readFile(sourcePath("tests/io/data") / name));
            std::string pasted;
            for (const QString& line : QString::fromStdString(clean).split('\n'))
                pasted += "\x1b[32m[2024-01-31 10:00:00,100] [    INFO]\x1b[0m - " + line.toStdString() + "\r\n";
            const Program wanted = must(parseProgram(clean, name)), read = must(parseProgram(pasted, name));
            QCOMPARE(read.opCount(), wanted.opCount());
            QCOMPARE(read.variables().size(), wanted.variables().size());
        }
    }

    void severalMappingsMergeAndTheFirstWins() {
        const YamlField root = must(parseYaml("a: &a {x: 1}\nb: &b {x: 2, y: 3}\nc: {<<: [*a, *b]}", "s"));
        QCOMPARE(root.find("c")->find("x")->scalar, "1");
        QCOMPARE(root.find("c")->find("y")->scalar, "3");
    }

    void aNoBreakSpaceIsNamed() {
        VERIFY_CONTAINS(errorOf(parseScenario("steps:\u00A02\nprogram: a\n", "s")),
                        "no-break or full-width one on line 1");
    }

    void aPointerIsRecognisedWhereverAFileIsNamed() {
        const Scratch scratch;
        scratch.write("pointer.txt", "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n");
        const std::string job = fmt::format("program: '{0}/main.pdmodel'\nstartup: '{0}/startup.pdmodel'\n",
                                            sourcePath("samples/hot-server").string());
        for (const char* use : {"cluster: pointer.txt", "feeds: pointer.txt", "ps: {strategy: pointer.txt}",
                                "load_checkpoint: pointer.txt",
                                "ps: {mode: async}\ndata: {files: [pointer.txt], slots: [label], batch_size: 1}"})
            VERIFY_CONTAINS(runShardscope({"run", scratch.write("job.yaml", job + use).string()}).err,
                            "Git LFS pointer");
        for (const char* command : {"info", "run", "trace", "calibrate", "tables"})
            VERIFY_CONTAINS(runShardscope({command, scratch.path("pointer.txt").string()}).err, "Git LFS pointer");
    }

    void aSpreadsheetsEmptyRowsAreNoSamples() {
        const Scratch scratch;
        QCOMPARE(samplesIn(scratch.write("a.csv", ",,\nuser,item,label\n4,7,1\n,,\n5,9,0\n")), 2);
    }

    void aBadFirstSampleIsNamed() {
        const Scratch scratch;
        const auto file = scratch.write("a.csv", "4,#N/A,1\n5,9,0\n6,9,0\n7,8,1\n");
        VERIFY_CONTAINS(runShardscope({"info", file.string()}).err, "a.csv:1: slot '1': '#N/A' is not an id");
    }

    void measuredTimesAreNotTakenForData() {
        const std::filesystem::path table = sourcePath("tests/fuzz/seeds/timings/steps.csv");
        QVERIFY(!looksLikeData(table));
        VERIFY_CONTAINS(runShardscope({"info", table.string()}).out, "measured times");
    }

    void aVariablesNameDoesNotChooseWhereItIsSaved() {
        const Scratch scratch;
        Progress progress;
        for (const char* name : {"model/../../x", "model/../summary.json"})
            VERIFY_CONTAINS(errorOf(writeSavedFiles({{name, "1"}}, scratch.path("out"), progress)), "lies outside");
        QVERIFY(!exists(scratch.path("x")) && !exists(scratch.path("out/summary.json")));
    }
};

SHARDSCOPE_TEST(EverydayInputTest)

} // namespace shardscope::test

#include "everyday_input_test.moc"
