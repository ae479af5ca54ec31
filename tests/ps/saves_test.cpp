#include "io/files.h"
#include "io/program_reader.h"
#include "io/ps_run_files.h"
#include "io/ps_saves.h"
#include "ps/shard_files.h"
#include "tests/ps/small_jobs.h"

#include <iterator>
#include <sstream>

namespace shardscope {

using test::findingText;
using test::lossesOf;
using test::must;
using test::PsFolder;
using test::rowOf;

class PsSavesTest : public QObject {
    Q_OBJECT

    static void keep(const WorkspacePtr& workspace, const std::filesystem::path& folder) {
        Progress progress;
        must(writeSavedFiles(workspace->run->files, folder, progress));
    }

    /// Each row of a table, by its first word.
    static std::map<std::string, std::vector<double>> linesOf(const std::vector<ps::SavedFile>& files) {
        std::map<std::string, std::vector<double>> lines;
        for (const ps::SavedFile& file : files) {
            std::istringstream text(file.text);
            int number = 0;
            for (std::string line; std::getline(text, line); ++number) {
                std::istringstream words(line);
                const std::string name = std::filesystem::path(file.name).filename();
                std::string first = std::to_string(number);
                if (name.size() > std::string("part-000.gz").size())
                    words >> first;
                lines[name + " " + first].assign(std::istream_iterator<double>(words), {});
            }
        }
        return lines;
    }

private Q_SLOTS:
    void loadsItsSaveOnOtherServers() {
        const PsFolder folder;
        const WorkspacePtr saved = must(folder.run("servers: 2, actions: [{after: 1, do: save, path: c}]"));
        QCOMPARE(saved->run->files.size(), 6U);
        keep(saved, folder.path());
        const std::string load = "servers: 1, actions: [{after: 0, do: load, path: c}]";
        QCOMPARE(lossesOf(must(folder.run(load)))[0], 0.5);
        folder.write("c/000/part-001-00003.gz", "3 0 0");
        VERIFY_CONTAINS(test::errorOf(folder.run(load)),
                        "00003.gz:1: a row of 'emb' has 6 or 7 values, but this has 2");
    }

    void anotherShardCountLoadsNothingUnlessCorrected() {
        PsFolder folder;
        folder.write("c/000/part-000-00000", "3 0 0 0 1 0 -4 -4\n");
        const WorkspacePtr paddle = must(folder.run("initial_rows: c", 1, "b"));
        QCOMPARE(lossesOf(paddle)[0], 1.0);
        VERIFY_CONTAINS(findingText(paddle, "shard_count_differs"), "has 4 shards, but its saved folder has 1 file");
        folder.options.corrected = true;
        QCOMPARE(lossesOf(must(folder.run("servers: 2, initial_rows: c", 1, "b")))[0], -3.0);
    }

    void everyAccessorLoadsWhatItSaved_data() {
        QTest::addColumn<QString>("accessor");
        QTest::addColumn<QString>("line");
        QTest::newRow("common") << "CtrCommonAccessor"
                                << "3 0 0 0.4 4 0 -1 -0.5\n";
        QTest::newRow("double") << "CtrDoubleAccessor"
                                << "3 0 0.4 4 0 -1 0 -0.5\n";
        QTest::newRow("dymf") << "CtrDymfAccessor"
                              << "3 0 0.4 4 0 -1 0 1 -0.5\n";
    }

    void everyAccessorLoadsWhatItSaved() {
        QFETCH(QString, accessor);
        QFETCH(QString, line);
        PsFolder folder(test::embeddingJob(100, 4));
        folder.options.corrected = true;
        folder.configure("", fmt::format("accessor_class: {},", accessor.toStdString()));
        const std::string ps = "flush_every: 1, actions: [{after: 2, do: save, path: c, mode: 4}";
        const WorkspacePtr saved = must(folder.run(ps + "]", 2, "b"));
        QCOMPARE(saved->run->files.at("c/000/part-000-00003"), line.toStdString());
        QCOMPARE(rowOf(must(folder.run(ps + ", {do: load, path: c}]", 3, "b")), 3), rowOf(saved, 3));
    }

    void doubleCountersKeepWhatAFloatLoses() {
        ps::Config config;
        ps::TableConfig table{"emb"};
        table.settings.set({"accessor.accessor_class", std::string("CtrDoubleAccessor")});
        ps::SparseStore store(must(ps::SparseLayout::of(must(ps::tableOfConfig(table, 4, config)), 1)), 0);
        store.push({.keys = {1}, .values = {0, 1 << 25, 0, 0, 0}, .width = 5}, 0, 0);
        for (int push = 0; push < 8; ++push)
            store.push({.keys = {1}, .values = {0, 1, 0, 0, 0}, .width = 5}, 0, 0);
        QCOMPARE(store.find(1)[store.layout().at.show] - (1 << 25), 8.0F);
    }

    void ssdTableMovesOldRowsToDisk() {
        PsFolder folder;
        folder.configure("table_class: SSDSparseTable,");
        const auto memoryAfter = [&](const std::string& actions, int steps) {
            const WorkspacePtr workspace = must(folder.run(fmt::format("actions: [{}]", actions), steps));
            return psRunOf(*workspace)->tables[0].byServer[0]->bytes();
        };
        const std::string day = "{after: 1, do: save, path: c, mode: 3}";
        QCOMPARE(memoryAfter(day, 1), 2 * ps::SparseLayout::bytesOfRow(7));
        QCOMPARE(memoryAfter(day + "," + day, 1), 0);
        QCOMPARE(memoryAfter(day + "," + day, 2), 2 * ps::SparseLayout::bytesOfRow(7));
    }

    void patchHoldsWhatWasPushedSinceTheLast() {
        PsFolder folder;
        folder.write("c", "1 1\n1 2\n1 3\n1 3\n");
        const std::string ps = "actions: [{after: 1, do: save, path: p, mode: 5}, {do: save, path: q, mode: 5}]";
        VERIFY_CONTAINS(findingText(must(folder.run(ps, 2, "c")), "patch_needs_revert"), "writes nothing of 'emb'");
        folder.configure("enable_revert: true, shard_merge_rate: 0.5,");
        const WorkspacePtr workspace = must(folder.run(ps, 2, "c"));
        QCOMPARE(psRunOf(*workspace)->actions[0].rows.at("emb"), 2);
        QCOMPARE(workspace->run->files.at("q/000/part-000-00001"), "3 0 0 0.2 2 0 -1 0\n");
        QVERIFY(!workspace->run->files.contains("q/000/part-000-00002"));
    }

    void datesDecayRowsOnlyAsDesigned() {
        PsFolder folder;
        folder.configure("", "ctr_accessor_param: {show_click_decay_rate: 0.5},");
        const std::string ps = "actions: [{after: 0, do: set_date, date: 20240228}, {do: set_date, date: 20240301}]";
        QCOMPARE(rowOf(must(folder.run(ps, 2, "b")), 3).at(3), 4.0F);
        folder.options.corrected = true;
        QCOMPARE(rowOf(must(folder.run(ps, 2, "b")), 3).at(3), 1.0F);
    }

    void predictsFromASavedModel() {
        PsFolder folder;
        const WorkspacePtr trained = must(
            folder.run("flush_every: 1, actions: [{do: save_inference, path: m, feed: [ids], fetch: [loss]}]", 2, "b"));
        VERIFY_CONTAINS(findingText(trained, "inference_needs_server"), "looks up 'emb'");
        keep(trained, folder.path());
        std::string ops;
        const Program model = must(readProgram({.file = folder.path("m/dnn_plugin/__model__")}));
        for (const Op& op : model.blocks[0].ops)
            ops += op.type + " ";
        QCOMPARE(ops, "feed lookup_table elementwise_add mean fetch ");
        // The row is [-2, -1]. The bias has gone from 1 to 0.5, but Paddle does not find its file.
        const WorkspacePtr paddle = must(folder.run("servers: 2, predict: m", 2, "b"));
        QCOMPARE(lossesOf(paddle), (std::vector{-0.5, -0.5}));
        VERIFY_CONTAINS(findingText(paddle, "dense_files_missed"), "does not look in dnn_plugin");
        folder.options.corrected = true;
        QCOMPARE(lossesOf(must(folder.run("servers: 2, predict: m", 1, "b")))[0], -1.0);
    }

    void failedOrCancelledSaveLeavesEarlierFiles() {
        const test::Scratch folder;
        const std::map<std::string, std::string> later = {{"c/000/part-000-00000", "new"}, {"c/001/part-000", "new"}};
        const auto own = folder.write("c/000/part-000-00000", "old"),
                   stale = folder.write("c/000/part-001-00001", "old");
        std::stop_source stop;
        stop.request_stop();
        Progress cancelling(stop.get_token()), progress;
        QVERIFY(writeSavedFiles(later, folder.path(), cancelling).error().cancelled());
        // The first file is in place before the second turns out to have no folder.
        const auto inTheWay = folder.write("c/001", "a file");
        VERIFY_CONTAINS(test::errorOf(writeSavedFiles(later, folder.path(), progress)),
                        "001/part-000: it cannot be saved");
        QCOMPARE(must(readFile(own)) + must(readFile(stale)), "oldold");
        QCOMPARE(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);

        std::filesystem::remove(inTheWay);
        must(writeSavedFiles(later, folder.path(), progress));
        QCOMPARE(must(readFile(own)), "new");
        QVERIFY(!std::filesystem::exists(stale));
    }

    void d2SumSavesItsMomentNegated() {
        const ps::Table table{.kind = ps::TableKind::Dense,
                              .height = 1,
                              .optimizer = {"adam_d2sum", {{"LearningRate", false, "fill_constant&0.5"}}}};
        ps::DenseStore store(table, 0, 1, true);
        store.push(ps::Floats{2}, store.firstRate());
        QCOMPARE(ps::saveDense(store, 0, "c").text, "-0.5 0 1 4 -2\n");
    }

    /// The first column of `dense-adam-first-step` is a race in Paddle.
    void shardsEqualPaddles() {
        const std::filesystem::path cases = test::sharedPath("corpus/paddle/ps-run");
        if (!std::filesystem::exists(cases))
            QSKIP("the shared corpus is absent");
        int compared = 0;
        for (const auto& entry : std::filesystem::directory_iterator(cases)) {
            if (!std::filesystem::exists(entry.path() / "paddle"))
                continue;
            const test::Scratch out;
            Progress progress;
            keep(must(openWorkspace({entry.path()}, {}, progress)), out.path());
            for (const auto& saved : std::filesystem::directory_iterator(out.path())) {
                const auto ours = must(readSavedTables(saved.path(), {}));
                const auto theirs = must(readSavedTables(entry.path() / "paddle" / saved.path().filename(), {}));
                QCOMPARE(ours->size(), theirs->size());
                for (const auto& [table, files] : *theirs) {
                    QCOMPARE(ours->at(table).size(), files.size());
                    const auto got = linesOf(ours->at(table)), wanted = linesOf(files);
                    QCOMPARE(got.size(), wanted.size());
                    const bool races = entry.path().filename() == "dense-adam-first-step" && table == 1;
                    for (const auto& [name, values] : wanted) {
                        QCOMPARE(got.at(name).size(), values.size());
                        for (std::size_t i = races ? 1 : 0; i < values.size(); ++i, ++compared)
                            QVERIFY2(std::abs(got.at(name)[i] - values[i]) <= 1e-6 + 1e-4 * std::abs(values[i]),
                                     fmt::format("{} {}", saved.path().string(), name).c_str());
                    }
                }
            }
        }
        QVERIFY(compared > 1000);
    }
};

SHARDSCOPE_TEST(PsSavesTest)

} // namespace shardscope

#include "saves_test.moc"
