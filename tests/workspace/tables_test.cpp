#include "io/files.h"
#include "io/npz.h"
#include "tests/support/test.h"
#include "workspace/tables_sweep.h"
#include "workspace/tables_text.h"

#include <random>
#include <set>

namespace shardscope {
using namespace test;

namespace {

constexpr const char* kRecConfig = R"(runner:
  sync_mode: "sync"
  train_batch_size: 2
  train_data_dir: "data"
  pipe_command: "touch ran"
hyper_parameters:
  optimizer: {class: Adam, learning_rate: 5e-6}
  sparse_feature_dim: 4
table_parameters:
  emb: {shard_num: 4}
)";

std::set<std::string> findingCodes(const Workspace& workspace) {
    std::set<std::string> codes;
    for (const Finding& finding : workspace.findings)
        codes.insert(finding.code);
    return codes;
}

} // namespace

class TablesTest : public QObject {
    Q_OBJECT

    Progress m_progress;

private slots:
    void countsTheBytesOfEachRequest() {
        const Scratch scratch;
        scratch.write("data/part-0", "click:1 a:4 b:5\nclick:0 a:4 b:6\n");
        const WorkspacePtr opened =
            must(openTables({.config = scratch.write("c.yaml", kRecConfig), .servers = 2}, m_progress));
        const ps::Load& load = opened->tables->estimate.value().load;
        // Shards 0 and 1 are on server 0, which so gets keys 4 and 5. A pulled row has 4 floats, and a pushed one 7.
        QCOMPARE(load.byServer[0].rows, 2);
        QCOMPARE(load.pulled[0], (1 + 12 * 2 + 76) + (4 * 4 * 2 + 30));
        QCOMPARE(load.pushed[1], (8 + 4 * 7 + 78) + 30);
        QCOMPARE(load.hotKeys[0].traffic.key, 4U);
        QCOMPARE(load.hotKeys[0].slot, "a");
        QCOMPARE(load.hotKeys[0].traffic.share, 0.5);
        QCOMPARE(opened->tables->plan->tables[0].settings.number("accessor.embed_sgd_param.adam.learning_rate"), 5e-6);
        QVERIFY(!std::filesystem::exists(scratch.path("ran")));
    }

    /// The reference keeps every trainer's dirty set, as a real GEO server does.
    void geoFetchesWhatOthersChanged() {
        std::mt19937 random(5);
        for (int round = 0; round < 20; ++round) {
            const int trainers = 1 + round % 4, servers = 1 + round % 3, steps = 1 + round % 5;
            std::vector<std::set<ps::Key>> touched(trainers), dirty(trainers);
            std::vector<int> waiting(trainers);
            std::vector<std::int64_t> served(servers);
            const auto exchange = [&](int trainer) {
                for (auto& keys : dirty)
                    keys.insert(touched[trainer].begin(), touched[trainer].end());
                for (auto* keys : {&touched[trainer], &dirty[trainer]})
                    for (const ps::Key key : std::exchange(*keys, {}))
                        ++served[key % servers];
                waiting[trainer] = 0;
            };
            std::string text;
            for (int sample = 0; sample < 50 + round; ++sample) {
                const ps::Key first = 2 + random() % 30, second = 2 + random() % 30;
                text += fmt::format("a:{} b:{}\n", first, second);
                touched[sample % trainers].insert({first, second});
                if (++waiting[sample % trainers] == steps)
                    exchange(sample % trainers);
            }
            for (int trainer = 0; trainer < trainers; ++trainer)
                if (waiting[trainer] > 0)
                    exchange(trainer);
            const Scratch scratch;
            const WorkspacePtr opened = must(openTables({.data = {scratch.write("ids", text)},
                                                         .servers = servers,
                                                         .trainers = trainers,
                                                         .geoSteps = steps,
                                                         .batchSize = 1},
                                                        m_progress));
            for (int server = 0; server < servers; ++server)
                QCOMPARE(opened->tables->load.value().byServer[server].keys, served[server]);
        }
    }

    void findsHotAndIdleServersAndKeys() {
        const Scratch scratch;
        std::string small, spread;
        std::mt19937_64 random(2);
        for (int sample = 0; sample < 400; ++sample) {
            small += fmt::format("city:{} age:7\n", 2 + sample % 200);
            spread += fmt::format("city:{} age:{}\n", random(), random());
        }
        TablesRequest request{.data = {scratch.write("ids", small)}, .servers = 4, .serverMemory = 1000};
        QCOMPARE(findingCodes(*must(openTables(request, m_progress))),
                 (std::set<std::string>{"hot_key", "hot_server", "idle_server", "server_memory"}));
        request.padding = 7;
        QVERIFY(!findingCodes(*must(openTables(request, m_progress))).contains("hot_key"));
        QVERIFY(must(openTables({.data = {scratch.write("ids", spread)}}, m_progress))->findings.empty());
        request.slotLists = {"town"};
        VERIFY_CONTAINS(errorOf(openTables(request, m_progress)), "the data has the slots city and age");
    }

    void aDenseTableIsPulledEachBatchButUnderGeo() {
        const Scratch scratch;
        TablesRequest request{
            .config = scratch.write("c.yaml", "hyper_parameters: {slot_num: 1, emb_dim: 2, layer_sizes: [3]}"),
            .data = {scratch.write("ids", "a:2\na:3\na:4\n")},
            .servers = 1,
            .batchSize = 1};
        const auto pulled = [&] {
            return must(openTables(request, m_progress))->tables->load.value().byTable[1].pulled;
        };
        const Bytes once = 76 + 4 * (13 + 1) + 30; // 13 weights, and the stride's padding
        QCOMPARE(pulled(), 3 * once);
        request.geoSteps = 2;
        QCOMPARE(pulled(), 2 * once);
    }

    void aConfigurationOpensWithoutItsData() {
        const Scratch scratch;
        scratch.write("data/part-0", "a:4 b:5\na:4 b:x\n");
        const WorkspacePtr opened = must(openTables({.config = scratch.write("c.yaml", kRecConfig)}, m_progress));
        QVERIFY(!opened->tables->load);
        VERIFY_CONTAINS(opened->assumed.back().text, "part-0:2: slot 'b'");
        const std::string bare = scratch.write("bare", "45 8 71\n53 8\n").string();
        VERIFY_CONTAINS(runShardscope({"tables", bare}).err, "choose the format 'columns'");
        VERIFY_CONTAINS(runShardscope({"tables", bare, "--format", "columns"}).out, "2 samples");
        QCOMPARE(must(openWorkspace({scratch.write("ids", "45\n8\n45\n")}, {}, m_progress))
                     ->tables->load.value()
                     .total()
                     .rows,
                 2);
    }

    void readsASavedStrategy() {
        const Scratch scratch;
        const auto file =
            scratch.write("it's", "a_sync: true\na_sync_configs {\n k_steps: 0\n}\ndownpour_table_param {\n"
                                  " table_name: 'emb'\n shard_num: 12\n accessor { embedx_dim: 5 }\n}\n");
        const WorkspacePtr opened = must(openWorkspace({file}, {}, m_progress));
        QCOMPARE(describeTable(opened->tables->plan->tables[0]), "sparse, 6 wide, 12 shards, SparseAccessor");
    }

    void mergesShards() {
        const Scratch scratch;
        scratch.write("c.yaml",
                      "table_parameters:\n  emb: {shard_num: 2, accessor: {embedx_dim: 2, embed_sgd_param: {name: "
                      "SparseNaiveSGDRule}, embedx_sgd_param: {name: SparseNaiveSGDRule}}}");
        scratch.write("s/000/part-000-00000", "18446744073709551614 3 0 0 2 1 0.5 0.25 -1\n");
        scratch.write("s/000/part-001-00001", "7 3 0 0 1 0 0.125\n");
        const auto merge = [&](const char* name) {
            return runShardscope({"tables", scratch.path("c.yaml").string(), scratch.path("s").string(), "--merge",
                                  scratch.path(name).string()});
        };
        QCOMPARE(merge("t.csv").exitCode, 0);
        const std::string whole = "key,slot,unseen_days,delta_score,show,click,embed_w,embedx_w[0],embedx_w[1]\r\n"
                                  "7,3,0,0,1,0,0.125,,\r\n18446744073709551614,3,0,0,2,1,0.5,0.25,-1\r\n";
        QCOMPARE(must(readFile(scratch.path("t.csv"))), whole);
        QCOMPARE(merge("t.npz").exitCode, 0);
        const NamedTensors arrays = must(readNpz(scratch.path("t.npz")));
        QCOMPARE(arrays.at("keys").toIntegers(), (std::vector<std::int64_t>{7, -2}));
        QVERIFY(std::isnan(arrays.at("embedx_w").at(0)) && arrays.at("embedx_w").at(3) == -1);

        scratch.write("s/000/part-001-00003", "7 3 0 0 1 0 0.125\n");
        QCOMPARE(findingCodes(*must(openWorkspace({scratch.path("s")}, {}, m_progress))),
                 (std::set<std::string>{"missing_shards", "repeated_key"}));
        scratch.write("s/000/part-001-00003", "\n9 3 0 x 1 0 0.125\n");
        VERIFY_CONTAINS(merge("t.csv").err, "part-001-00003:2: value 3, 'x', is not a number");
        QCOMPARE(must(readFile(scratch.path("t.csv"))), whole);
    }

    void sweepsServersOnIds() {
        const Scratch scratch;
        scratch.write("data/part-0", "click:1 a:4 b:5\nclick:0 a:7 b:6\n");
        const CommandResult result =
            runShardscope({"tables", scratch.write("c.yaml", kRecConfig).string(), "--sweep", "servers=1,2,4", "--csv",
                           scratch.path("s.csv").string(), "--plot", scratch.path("s.svg").string()});
        QCOMPARE(result.err, "");
        VERIFY_CONTAINS(must(readFile(scratch.path("s.csv"))), "\r\n4,540,576,8,279,1,1,");
        VERIFY_CONTAINS(must(readFile(scratch.path("s.svg"))), "Busiest server");
        VERIFY_CONTAINS(errorOf(parseSweep("servers=4,x")), "servers must be from 1 to 4,096, but is 'x'");
    }

    void everyPublicFileOpens() {
        SKIP_WITHOUT_SHARED();
        const std::filesystem::path folder = sharedPath("corpus/public/ps");
        for (const auto& entry : std::filesystem::recursive_directory_iterator(folder))
            if (entry.is_regular_file() && entry.path().extension() != ".md") {
                const WorkspacePtr opened = must(openWorkspace({entry.path()}, {}, m_progress));
                QVERIFY2(opened->tables && firstError(opened->findings) == nullptr, entry.path().c_str());
            }
        const auto open = [&](const char* file) {
            return must(openWorkspace({folder / file}, {}, m_progress))->tables;
        };
        QCOMPARE(describeTable(open("pslib/reqi_fleet_desc")->plan->tables[0]),
                 "sparse, 11 wide, 1,950 shards, CtrCommonAccessor");
        QCOMPARE(open("pslib/ps_table_config")->plan->tables[1].height, 2'571'127);
        QCOMPARE(open("paddle-modes/cpu_geo_ps_config.yaml")->plan->config.kSteps, 400);
        QCOMPARE(open("paddlerec/dnn/config_cpups.yaml")->load.value().total().rows, 1055);
        QCOMPARE(open("saved-table/embedding")->saved[0].rows.size(), 3949U);
        QCOMPARE(open("saved-table/embedding")->saved[0].width(), 9U);
    }
};

SHARDSCOPE_TEST(TablesTest)

} // namespace shardscope

#include "tables_test.moc"
