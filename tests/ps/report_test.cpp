#include "tests/ps/small_jobs.h"

namespace shardscope {

using test::findingText;
using test::must;
using test::PsFolder;
using test::rowOf;

class PsReportTest : public QObject {
    Q_OBJECT

    static WorkspacePtr openHotServer(const OpenOptions& options = {}) {
        Progress progress;
        return must(openWorkspace({test::sourcePath("samples/hot-server")}, options, progress));
    }

private Q_SLOTS:
    void tellsTheLifeOfAKey() {
        PsFolder folder;
        folder.configure("",
                         "embedx_threshold: 1, ctr_accessor_param: {nonclk_coeff: 0.25, show_click_decay_rate: 0.5, "
                         "delete_threshold: 0.5},");
        const WorkspacePtr workspace =
            must(folder.run("flush_every: 1, actions: [{do: shrink}, {do: save, path: c}, {do: shrink}]", 3, "b"));
        std::string kinds;
        const std::vector<ps::KeyEvent> life = ps::lifeOf(*workspace->ps, 0, 3);
        for (const ps::KeyEvent& event : life)
            kinds += fmt::format("{} ", nameOf(event.kind));
        QCOMPARE(kinds, "pulled created pulled extended pulled updated decayed saved evicted ");
        VERIFY_CONTAINS(life[1].why, "SparseNaiveSGDRule at the rate 1 takes embed_w from 0 to -1");
        VERIFY_CONTAINS(life[3].why, "The score 1 reaches embedx_threshold 1");
        VERIFY_CONTAINS(life[8].why, "its score 0.375 is below delete_threshold 0.5");
        QCOMPARE(ps::pulledRow(*workspace->ps, life[4].message, 3), (ps::Floats{-2, 0}));
        QCOMPARE(ps::keysAt(*workspace->ps, 0, 0, life[8].time - 1).size(), 1U);
        QCOMPARE(ps::keysAt(*workspace->ps, 0, 0, life[8].time).size(), 0U);
        VERIFY_CONTAINS(findingText(workspace, "embedding_not_saved"), "saves 1 row of 'emb' without embedx_w");
    }

    void countsTheUpdatesThatAPushMissed() {
        const WorkspacePtr workspace = must(PsFolder().run("trainers: 3, flush_every: 1", 1, "b, b, b"));
        std::vector<int> staleness;
        for (const ps::KeyEvent& event : ps::lifeOf(*workspace->ps, 0, 3))
            if (event.staleness >= 0)
                staleness.push_back(event.staleness);
        QCOMPARE(staleness, (std::vector{0, 1, 2}));
        QCOMPARE(workspace->ps->staleness.back().points.back().value, 2.0);
    }

    /// For any seed, mode and admission, replaying the messages gives the rows that the servers ended with.
    void messagesReplayToTheLastRows() {
        for (std::uint64_t seed = 0; seed < 12; ++seed) {
            const RandomKey random(seed);
            PsFolder folder(test::embeddingJob(40));
            for (const char* file : {"a", "b"}) {
                std::string lines;
                for (std::uint64_t line = 0; line < 40; ++line)
                    lines += fmt::format("1 {}\n", random.with(file).bits(line) % 40);
                folder.write(file, lines);
            }
            const char* modes[] = {"async", "sync", "half_async", "geo"};
            folder.strategy = seed % 4 == 3
                                  ? "a_sync_configs: {k_steps: 3}"
                                  : "sparse_table_configs: {emb: {shard_num: 7, accessor: {ctr_accessor_param: "
                                    "{zero_init: false, delete_threshold: 0.15}}}}";
            folder.more = fmt::format("seed: {}\njitter: 0.3", seed);
            folder.options.corrected = seed % 5 == 0;
            const WorkspacePtr workspace = must(folder.run(
                fmt::format(
                    "mode: {}, trainers: 2, servers: {}, actions: [{{after: 5, do: shrink}}], environment: {{CPU_NUM: "
                    "{}, FLAGS_pserver_enable_create_feasign_randomly: {}, FLAGS_pserver_create_value_when_push: {}}}",
                    modes[seed % 4], 1 + seed % 3, 1 + seed / 6, seed % 3 == 1, seed % 3 != 2),
                0, "a, b"));
            QCOMPARE(workspace->run->outcome, Outcome::Finished);
            const PsReport& report = *workspace->ps;
            QVERIFY(std::ranges::is_sorted(report.messages, {}, &ps::Exchange::sent));
            for (const ps::Exchange& message : report.messages)
                QVERIFY(message.sent < message.arrived && message.arrived <= message.serving &&
                        message.serving < message.served && message.served < message.replied &&
                        message.replied <= workspace->recording->end);
            for (const Lane& lane : workspace->recording->lanes)
                for (std::size_t row = 1; row < lane.tracks[0].size(); ++row)
                    QVERIFY(lane.tracks[0].ends[row - 1] <= lane.tracks[0].starts[row]);
            for (int server = 0; server < report.servers; ++server) {
                const std::vector<ps::Key> keys = ps::keysAt(report, 0, server, kNever);
                QCOMPARE(keys, psRunOf(*workspace)->tables[0].byServer[server]->keys());
                for (const ps::StoredRow& row : ps::rowsAt(report, 0, keys, kNever))
                    QCOMPARE(row.values, rowOf(workspace, row.key));
            }
        }
    }

    void flowsNameTheirMessages() {
        const WorkspacePtr workspace = must(PsFolder().run("servers: 2", 1));
        const auto pull = std::ranges::find(workspace->recording->flows, "pull_sparse", [&](const Flow& flow) {
            return workspace->recording->sites[flow.site].name;
        });
        const ps::Exchange& message = workspace->ps->messages[pull->detail];
        QCOMPARE(message.request.payload, 13);
        QCOMPARE(message.reply.payload, 8);
        QCOMPARE(pull->bytes, 13 + 12 + 52 + 12);
        QCOMPARE(pull->arrived, message.arrived);
    }

    void valuesThatWereNotKeptAreComputedAgain() {
        const WorkspacePtr kept = openHotServer({.steps = 8}), replayed = openHotServer({.steps = 8, .valueBudget = 1});
        int compared = 0;
        for (Moment moment = 0; moment < kept->recording->end; moment += kept->recording->end / 23) {
            for (const Variable& variable : kept->job->ranks[2].main->variables()) {
                const auto first = kept->recording->values->peek(2, variable.name, moment);
                if (!first || !first->value.tensor().known())
                    continue;
                QVERIFY(identical(replayed->recording->values->peek(2, variable.name, moment)->value.tensor(),
                                  first->value.tensor()));
                ++compared;
            }
        }
        QVERIFY(compared > 500);
    }

    void sampleHasAHotServerAndAHotKey() {
        const WorkspacePtr workspace = openHotServer();
        VERIFY_CONTAINS(findingText(workspace, "hot_server"), "Server 0 serves");
        VERIFY_CONTAINS(findingText(workspace, "hot_key"), "Key 100 is");
        // The table alone is declared with 1.6 MB, and no trainer holds it or its gradient.
        QVERIFY(workspace->run->peakMemory < 100'000);
        const ps::KeyTraffic top = ps::topKeys(*workspace->ps, 0, 3).front();
        QCOMPARE(top.key, 100U);
        QCOMPARE(top.pulls, 4 * 30);
        QVERIFY(top.staleness > 0);
    }

    void everyRecordedPlanRunsWithKnownValues() {
        const std::filesystem::path cases = test::sharedPath("corpus/paddle/ps-plan");
        if (!std::filesystem::exists(cases))
            QSKIP("the shared corpus is absent");
        for (const auto& entry : std::filesystem::directory_iterator(cases)) {
            const std::string name = entry.path().filename();
            if (!entry.is_directory() || name.starts_with("reject") || name.starts_with('_'))
                continue;
            Progress progress;
            const WorkspacePtr workspace = must(openWorkspace({entry.path()}, {.steps = 2}, progress));
            QVERIFY2(workspace->run->outcome == Outcome::Finished && firstError(workspace->findings) == nullptr,
                     name.c_str());
            QVERIFY2(std::ranges::none_of(
                         workspace->findings,
                         [](const Finding& finding) { return finding.message.find("kernel") != std::string::npos; }),
                     name.c_str());
            QVERIFY2(workspace->ps->loss.at(0).points.size() >= 2, name.c_str());
        }
    }
};

SHARDSCOPE_TEST(PsReportTest)

} // namespace shardscope

#include "report_test.moc"
