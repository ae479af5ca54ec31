#include "tests/ps/small_jobs.h"

namespace shardscope {

using test::embeddingJob;
using test::findingText;
using test::must;
using test::PsFolder;
using test::PsPrograms;
using test::rowOf;

/// Each finding of a plan or a run, on the smallest job that has it.
class PsFindingsTest : public QObject {
    Q_OBJECT

    static std::string planned(const PsPrograms& job, const std::string& code, const std::string& strategy = "",
                               const std::string& ps = "servers: 2", bool corrected = false) {
        PsFolder folder(job);
        folder.strategy = strategy;
        folder.options.corrected = corrected;
        folder.options.planOnly = true;
        return findingText(must(folder.run(ps)), code);
    }

    static std::string accessor(const std::string& fields) {
        return fmt::format("sparse_table_configs: {{emb: {{accessor: {{{}}}}}}}", fields);
    }

    /// The shows are a constant of this shape, type and value.
    static PsPrograms jobWithShows(const Shape& shape, std::int64_t dtype, double value) {
        PsPrograms job = embeddingJob(100, 2, "bias", "show_click_entry:shows:clicks");
        for (const std::string name : {"shows", "clicks"}) {
            Attributes& fill = job.insert("fill_constant", {}, {{"Out", name}}, OpRole::Backward).attributes;
            fill.set("shape", shape);
            fill.set("dtype", dtype);
            fill.set("value", name == "shows" ? value : 0);
        }
        return job;
    }

    static constexpr std::int64_t kInt64 = 3, kFloat32 = 5;

private Q_SLOTS:
    void settingsThatDoNothing() {
        const PsPrograms job = embeddingJob(100);
        VERIFY_CONTAINS(planned(job, "no_mode", "a_sync_configs: {k_steps: -1}"), "runs none of its");
        VERIFY_CONTAINS(planned(job, "ignored_setting", "a_sync_configs: {send_queue_size: 4}"), "send_queue_size");
        VERIFY_CONTAINS(planned(job, "ignored_setting", "sparse_table_configs: {emd: {shard_num: 4}}"), "'emd'");
        VERIFY_CONTAINS(planned(job, "flag_not_modelled", "", "environment: {FLAGS_pserver_timeout_ms: 1}"),
                        "FLAGS_pserver_timeout_ms");
        VERIFY_CONTAINS(planned(job, "unknown_class", accessor("embed_sgd_param: {name: Adagrad}")), "'Adagrad'");
        VERIFY_CONTAINS(planned(embeddingJob(100, 2, "bias", "probability_entry:0.5"), "entry_ignored"),
                        "admit every key");
        VERIFY_CONTAINS(planned(embeddingJob(100, 2, "bias", "show_click_entry:s:c"), "entry_ignored"), "is not used");
    }

    void accessorsThatDoNotFit() {
        const PsPrograms wide = embeddingJob(100, 4);
        const std::string common = accessor("accessor_class: CtrCommonAccessor");
        VERIFY_CONTAINS(planned(embeddingJob(), "embedding_too_narrow", common), "needs 3 columns");
        VERIFY_CONTAINS(planned(wide, "accessor_needs_cvm", common), "two columns off");
        QCOMPARE(planned(wide, "accessor_needs_cvm", common, "servers: 2", true), "");
        VERIFY_CONTAINS(planned(wide, "accessor_needs_gpu", accessor("accessor_class: CtrDymfAccessor")),
                        "never learns");
    }

    void initializersThatPaddleMisreads() {
        PsPrograms job = embeddingJob(100);
        job.parameter("local", {10, 2}, 0);
        Op& lookup = job.insert("lookup_table", {{"Ids", "ids"}, {"W", "local"}}, {{"Out", "more"}}, OpRole::Forward);
        lookup.attributes = job.op("lookup_table").attributes;
        job.sgd("local");
        VERIFY_CONTAINS(planned(job, "rate_from_initializer",
                                "a_sync_configs: {k_steps: 2}, trainer_desc_configs: {local_sparse: [local], "
                                "remote_sparse: [emb]}"),
                        "'emb' gets the learning rate 0");

        job = embeddingJob(100);
        std::vector<Op>& fills = job.startup.blocks[0].ops;
        fills[1].type = "assign_value";
        VERIFY_CONTAINS(planned(job, "unknown_initializer"), "initial_range of 'emb'");
        fills.erase(fills.begin() + 1);
        VERIFY_CONTAINS(planned(job, "table_initializers"), "0 initializers for 'emb'");
    }

    void opsThatThePassesMishandle() {
        PsPrograms job = embeddingJob(100);
        job.op("lookup_table").attributes.set("remote_prefetch", false);
        VERIFY_CONTAINS(planned(job, "geo_sends_nothing", "a_sync_configs: {k_steps: 2}"), "trains alone");

        job = embeddingJob(100);
        job.useAdam();
        job.op("adam").attributes.set("beta1", 0.5);
        VERIFY_CONTAINS(planned(job, "dense_adam_constants"), "fixed decay rates");

        job = embeddingJob(100, 2, "norm.batch_size");
        job.insert("data_norm", {{"BatchSize", "norm.batch_size"}}, {{"Y", "normed"}}, OpRole::Forward)
            .attributes.set("summary_decay_rate", 0.5);
        VERIFY_CONTAINS(planned(job, "summary_decay_ignored"), "not by 0.5");
    }

    void gpuPsNeedsRawKeysAndSparseEmbedding() {
        const std::string gpu = "a_sync_configs: {use_ps_gpu: 1}";
        PsPrograms job = embeddingJob(100, 4);
        job.main.rename(job.main.find("ids"), "7");
        job.op("lookup_table_grad").type = "lookup_table_v2_grad";
        VERIFY_CONTAINS(planned(job, "gpu_ps_embedding", gpu), "misses the gradient op");
        for (const char* made : {"7", "hashed"}) {
            job.add("hash", {{"X", "raw"}}, {{"Out", made}});
            std::vector<Op>& ops = job.main.blocks[0].ops;
            std::rotate(ops.begin(), ops.end() - 1, ops.end());
        }
        VERIFY_CONTAINS(planned(job, "computed_keys", gpu), "'7' is computed");
    }

    void inferenceProgramsThatPaddleRefuses() {
        const auto refusal = [](const PsPrograms& trained, const PsPrograms& forward, const char* code) {
            PsFolder folder(trained);
            forward.writeTo(folder, "infer.");
            folder.strategy = "";
            folder.options.planOnly = true;
            return findingText(must(folder.run("inference: infer.main")), code);
        };
        PsPrograms deep = embeddingJob(100), chained = embeddingJob(100);
        for (Program* program : {&deep.main, &deep.startup})
            program->rename(program->find("emb"), "DeepEmb");
        deep.main.blocks[0].ops.back().attributes.set("op_role_var", std::vector<std::string>{"DeepEmb", "emb@GRAD"});
        VERIFY_CONTAINS(refusal(embeddingJob(100), deep, "unknown_table"), "reads 'DeepEmb'");
        VERIFY_CONTAINS(refusal(deep, deep, "table_name_stripped"), "both ends of 'DeepEmb'");
        chained.add("cast", {{"X", "rows"}}, {{"Out", "next"}});
        Op& second = chained.add("lookup_table", {{"Ids", "next"}, {"W", "emb"}}, {{"Out", "more"}});
        second.attributes = chained.op("lookup_table").attributes;
        VERIFY_CONTAINS(refusal(embeddingJob(100), chained, "lookups_not_fusable"), "depend on its rows");
    }

    void aShowOfZeroSendsAdaGradToItsBound() {
        PsFolder folder(jobWithShows({2, 1}, kFloat32, 0));
        folder.strategy = accessor("embed_sgd_param: {name: SparseAdaGradSGDRule}");
        const WorkspacePtr paddle = must(folder.run("servers: 1", 1, "b"));
        VERIFY_CONTAINS(findingText(paddle, "zero_show"), "Key 3 of 'emb'");
        QCOMPARE(rowOf(paddle, 3).at(5), -10.0F);
        folder.options.corrected = true;
        QCOMPARE(rowOf(must(folder.run("servers: 1", 1, "b")), 3).at(5), -0.05F);
    }

    void showsAreMisreadUnlessCorrected_data() {
        QTest::addColumn<bool>("integer");
        QTest::addColumn<QString>("code");
        QTest::addColumn<float>("show");
        QTest::newRow("int64") << true << "integer_shows" << 0.0F;
        QTest::newRow("one number") << false << "shows_not_broadcast" << 6.0F;
    }

    void showsAreMisreadUnlessCorrected() {
        QFETCH(bool, integer);
        QFETCH(QString, code);
        QFETCH(float, show);
        PsFolder folder(integer ? jobWithShows({2, 1}, kInt64, 5) : jobWithShows({1}, kFloat32, 5));
        const WorkspacePtr paddle = must(folder.run("servers: 1", 1, "b"));
        VERIFY_CONTAINS(findingText(paddle, code.toStdString()), "that go to 'emb'");
        QCOMPARE(rowOf(paddle, 3).at(3), show);
        folder.options.corrected = true;
        QCOMPARE(rowOf(must(folder.run("servers: 1", 1, "b")), 3).at(3), 10.0F);
    }

    void aCacheFileWithoutAServerAbortsTheSave() {
        PsFolder folder(embeddingJob(100, 4));
        folder.configure("sparse_table_cache_file_num: 16,", "accessor_class: CtrCommonAccessor,");
        const std::string ps = "servers: 1, actions: [{do: save_cache, path: hot, table: emb}]";
        const WorkspacePtr paddle = must(folder.run(ps));
        VERIFY_CONTAINS(findingText(paddle, "cache_files_exceed_servers"), "16 cache files");
        VERIFY_CONTAINS(findingText(paddle, "cache_save_aborts"), "of only 1");
        QCOMPARE(paddle->run->outcome, Outcome::Failed);
        QVERIFY(paddle->run->files.empty());
        folder.options.corrected = true;
        QCOMPARE(psRunOf(*must(folder.run(ps)))->actions.at(0).rows.at("emb"), 2);
    }

    void idsThatShareAStrideLeaveAServerIdle() {
        const PsFolder folder;
        std::string lines;
        for (int sample = 0; sample < 80; ++sample)
            lines += fmt::format("1 {}\n", 4 * sample);
        folder.write("c", lines);
        const WorkspacePtr workspace = must(folder.run("servers: 2", 0, "c"));
        QCOMPARE(findingText(workspace, "idle_server"), "No key of 'emb' goes to server 1.");
        VERIFY_CONTAINS(findingText(workspace, "hot_server"), "Server 0 serves 100%");
    }

    void denseSumsAndAdamRace() {
        PsPrograms job = embeddingJob(100);
        job.parameter("wide", {100'000}, 0);
        job.insert("scale", {{"X", "wide"}}, {{"Out", "wide@GRAD"}}, OpRole::Backward);
        job.sgd("wide");
        job.useAdam();
        const WorkspacePtr workspace = must(PsFolder(job).run("servers: 1"));
        VERIFY_CONTAINS(findingText(workspace, "pushes_summed"), "up to 2 batches");
        VERIFY_CONTAINS(findingText(workspace, "dense_merge_race"), "with no lock");
        VERIFY_CONTAINS(findingText(workspace, "dense_adam_race"), "ten chunks");
    }

    void actionsThatMislead() {
        PsFolder folder;
        folder.strategy.insert(folder.strategy.find("sparse_shard_num"), "sparse_converter: gzip, ");
        const WorkspacePtr workspace =
            must(folder.run("actions: [{do: save, path: c, table: 1}, {do: save, path: d}, "
                            "{do: table_stat, table: emb}, {do: set_date, date: 20240101}]"));
        VERIFY_CONTAINS(findingText(workspace, "dense_save_logs_failure"), "though the files are written");
        VERIFY_CONTAINS(findingText(workspace, "converter_not_run"), "'emb' names a converter");
        VERIFY_CONTAINS(findingText(workspace, "table_stat_incomplete"), "though 2 rows");
        VERIFY_CONTAINS(findingText(workspace, "date_has_no_effect"), "only writes to the log");
    }
};

SHARDSCOPE_TEST(PsFindingsTest)

} // namespace shardscope

#include "findings_test.moc"
