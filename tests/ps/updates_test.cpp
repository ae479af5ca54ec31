#include "io/files.h"
#include "io/ps_saves.h"
#include "tests/ps/small_jobs.h"
#include "workspace/tables_sweep.h"
#include "workspace/tables_weights.h"

namespace shardscope {

using test::embeddingJob;
using test::findingText;
using test::must;
using test::PsFolder;
using test::PsPrograms;
using test::rowOf;

/// What reaches the servers' optimizers, and what survives a save.
class PsUpdatesTest : public QObject {
    Q_OBJECT

    static double biasOf(const WorkspacePtr& workspace) { return workspace->run->parameters.at("bias").at(0); }

    static void keep(const WorkspacePtr& workspace, const PsFolder& folder) {
        Progress progress;
        must(writeSavedFiles(workspace->run->files, folder.path(), progress));
    }

    static void giveOwnRate(PsPrograms& job, const std::string& name, double factor) {
        Attributes& scale =
            job.insert("scale", {{"X", "learning_rate_0"}}, {{"Out", name + ".rate"}}, OpRole::Optimize).attributes;
        scale.set("scale", factor);
        scale.set("op_role", std::int64_t{18});
        for (Op& op : job.main.blocks[0].ops)
            if (op.type == "sgd" && op.input("Param").front() == job.main.find(name))
                op.inputs.back().variables = {job.main.find(name + ".rate")};
    }

private Q_SLOTS:
    void ownRatesCountOnlyAsDesigned() {
        PsPrograms job = embeddingJob();
        giveOwnRate(job, "bias", 3);
        giveOwnRate(job, "emb", 0.25);
        PsFolder folder(job);
        const WorkspacePtr paddle = must(folder.run("servers: 2", 1, "b"));
        VERIFY_CONTAINS(findingText(paddle, "own_rate_dropped"), "bias and emb");
        QCOMPARE(biasOf(paddle), 0.75);
        QCOMPARE(rowOf(paddle, 3).at(5), -1.0F);
        folder.options.corrected = true;
        const WorkspacePtr designed = must(folder.run("servers: 2", 1, "b"));
        QCOMPARE(findingText(designed, "own_rate_dropped"), "");
        QCOMPARE(biasOf(designed), 0.25);
        QCOMPARE(rowOf(designed, 3).at(5), -0.25F);
    }

    void schedulersGiveTheirRates_data() {
        QTest::addColumn<QString>("scheduler");
        QTest::addColumn<double>("factors");
        QTest::newRow("multi-step") << "MultiStepDecay, milestones: [1, 2], gamma: 0.5" << 1 + 0.5 + 0.25;
        QTest::newRow("piecewise") << "PiecewiseDecay, boundaries: [2], values: [0.5, 0.125]" << 1 + 1 + 0.25;
        QTest::newRow("polynomial") << "PolynomialDecay, learning_rate: 0.5, decay_steps: 2, end_lr: 0.25"
                                    << 1 + 0.75 + 0.5;
        QTest::newRow("cycle") << "PolynomialDecay, decay_steps: 1, end_lr: 0.25, cycle: true" << 1 + 0.5 + 0.5;
        QTest::newRow("warm-up") << "LinearWarmup, learning_rate: 0.125, warmup_steps: 2, start_lr: 0, end_lr: 0.5"
                                 << 0 + 0.5 + 0.25;
        QTest::newRow("warm-up and decay") << "LinearWarmup, warmup_steps: 1, start_lr: 0.125, end_lr: 0.5, "
                                              "learning_rate: {class: ExponentialDecay, learning_rate: 0.5, gamma: 0.5}"
                                           << 0.25 + 1 + 0.5;
        QTest::newRow("Noam") << "NoamDecay, d_model: 4, warmup_steps: 4" << 0 + 0.125 + 0.25;
        QTest::newRow("listed") << "LambdaDecay, rates: [0.5, 0.125]" << 1 + 0.25 + 0.25;
        QTest::newRow("cosine") << "CosineAnnealingDecay, learning_rate: 0.5, T_max: 2, eta_min: 0.25"
                                << 1 + 0.75 + 0.5;
    }

    void schedulersGiveTheirRates() {
        QFETCH(QString, scheduler);
        QFETCH(double, factors);
        PsFolder folder;
        folder.options.corrected = true;
        const std::string ps = fmt::format("flush_every: 1, lr_scheduler: {{class: {}}}", scheduler.toStdString());
        QCOMPARE(biasOf(must(folder.run(ps, 3))), 1 - 0.25 * factors);
    }

    void aWarmUpFromZeroNeverLeavesIt() {
        PsPrograms job = embeddingJob();
        job.startup.blocks[0].ops.front().attributes.set("value", 0.0);
        const WorkspacePtr paddle = must(PsFolder(job).run("lr_scheduler: {class: LinearWarmup}"));
        VERIFY_CONTAINS(findingText(paddle, "zero_rate"), "the dense weights never change");
        QCOMPARE(biasOf(paddle), 1.0);
    }

    void sparseDecayCountsOnlyAsDesigned() {
        PsPrograms job = embeddingJob();
        Attributes& decay = job.insert("scale", {{"X", "emb"}}, {{"Out", "decay"}}, OpRole::Optimize).attributes;
        decay.set("scale", 0.25);
        decay.set("op_namescope", std::string("/regularization/"));
        decay.set("op_role_var", std::vector<std::string>{"emb", "emb@GRAD"});
        PsFolder folder(job);
        const WorkspacePtr paddle = must(folder.run("flush_every: 1", 2, "b"));
        VERIFY_CONTAINS(findingText(paddle, "weight_decay_dropped"), "of emb");
        QCOMPARE(rowOf(paddle, 3).at(5), -2.0F);
        // In the second step each of two ids adds a quarter of the weight, -1, to the gradient, 1.
        folder.options.corrected = true;
        const WorkspacePtr designed = must(folder.run("flush_every: 1", 2, "b"));
        QCOMPARE(findingText(designed, "weight_decay_dropped"), "");
        QCOMPARE(rowOf(designed, 3).at(5), -1.5F);
        // As on one device, a row that the second batch lacks still loses half of its weight.
        const WorkspacePtr unused = must(folder.run("flush_every: 1, servers: 2", 2, "a, b"));
        const ps::Key key = 18446744073709551612U;
        QCOMPARE(rowOf(unused, key).at(5), -0.25F);
        QCOMPARE(ps::rowsAt(*unused->ps, 0, {&key, 1}, kNever).front().values, rowOf(unused, key));
        QCOMPARE(ps::lifeOf(*unused->ps, 0, key).back().kind, ps::KeyEvent::Kind::Decayed);
    }

    void adamResumesExactlyOnlyAsDesigned() {
        PsPrograms job = embeddingJob();
        job.useAdam();
        PsFolder folder(job);
        const std::string save = "flush_every: 1, actions: [{do: save, path: c}]";
        VERIFY_CONTAINS(findingText(must(folder.run(save)), "adam_powers_not_saved"), "as if they were new");
        folder.options.corrected = true;
        const WorkspacePtr saved = must(folder.run(save));
        keep(saved, folder);
        const double straight = biasOf(must(folder.run("flush_every: 1", 3)));
        const std::string resume = "servers: 2, actions: [{after: 0, do: load, path: c}]";
        QVERIFY(std::abs(biasOf(must(folder.run(resume, 1))) - straight) < 1e-4);
        std::filesystem::remove_all(folder.path("c/powers_001"));
        QVERIFY(std::abs(biasOf(must(folder.run(resume, 1))) - straight) > 0.1);
    }

    void geoTablesLoadOnlyAsDesigned() {
        PsFolder folder(embeddingJob(8));
        folder.strategy = "a_sync_configs: {k_steps: 1}";
        const std::string ps = "servers: 2, actions: [{after: 1, do: save, path: c}, {after: 2, do: load, path: c}]";
        const WorkspacePtr paddle = must(folder.run(ps, 3, "b"));
        VERIFY_CONTAINS(findingText(paddle, "geo_table_not_loaded"), "load nothing");
        QCOMPARE(rowOf(paddle, 3), (ps::Floats{-0.75, -0.75}));
        folder.options.corrected = true;
        const WorkspacePtr designed = must(folder.run(ps, 3, "b"));
        QCOMPARE(rowOf(designed, 3), (ps::Floats{-0.5, -0.5}));
        QCOMPARE(test::lossesOf(designed), (std::vector{1.0, 0.5, 0.5}));
        keep(designed, folder);
        QCOMPARE(test::lossesOf(must(folder.run("actions: [{after: 0, do: load, path: c}]", 1, "b")))[0], 0.5);
    }

    void aServerWithOneWeightSavesItsRateAndLoadsNothingElse() {
        PsFolder folder;
        const auto load = [&](int servers) {
            return must(folder.run(fmt::format("servers: {}, actions: [{{after: 0, do: load, path: c}}]", servers), 1));
        };
        keep(must(folder.run("servers: 3, actions: [{do: save, path: c}]", 1)), folder);
        QCOMPARE(biasOf(load(3)), 0.5);
        VERIFY_CONTAINS(findingText(load(1), "dense_load_aborts"), "expects 1 value for weight 0, and finds 2");
        keep(must(folder.run("servers: 1, actions: [{do: save, path: c}]", 1)), folder);
        const WorkspacePtr aborted = load(3);
        QCOMPARE(aborted->run->outcome, Outcome::Failed);
        VERIFY_CONTAINS(findingText(aborted, "dense_load_aborts"), "expects 2 values for weight 0, and finds 1");
        folder.options.corrected = true;
        QCOMPARE(biasOf(load(3)), 0.5);
    }

    void autoChoosesGeoWhereItFits() {
        const auto planOf = [](const PsPrograms& job, const std::string& strategy) {
            PsFolder folder(job);
            folder.strategy = strategy;
            return must(folder.run("servers: 2", 1, "b"));
        };
        const WorkspacePtr small = planOf(embeddingJob(100), "auto: true");
        QCOMPARE(small->ps->plan->mode, ps::Mode::Geo);
        QCOMPARE(small->ps->plan->communicator.integer("max_merge_var_num"), 800);
        VERIFY_CONTAINS(findingText(planOf(embeddingJob(), "auto: true"), "auto_mode"),
                        "async: a GEO trainer needs 3.64 TiB");
        PsPrograms adam = embeddingJob(100);
        adam.useAdam();
        VERIFY_CONTAINS(findingText(planOf(adam, "auto: true"), "auto_mode"), "not SGD");
        QCOMPARE(planOf(embeddingJob(100), "auto: true, a_sync: true")->ps->plan->mode, ps::Mode::Async);
    }

    /// The first two columns are the show and the click, so the weights have the last two of the four gradients.
    void gpuPsSumsRowsAndAveragesDenseGradients() {
        PsPrograms job = embeddingJob(100, 4);
        job.main.rename(job.main.find("ids"), "7");
        job.op("fill_constant").attributes.set("op_role", std::int64_t{257});
        job.op("elementwise_add_grad").attributes.set("op_role_var", std::vector<std::string>{"bias", "bias@GRAD"});
        PsFolder folder(job);
        folder.configure("");
        const WorkspacePtr workspace = must(folder.open(
            fmt::format("data: {{files: [b, b], slots: ['7'], batch_size: 2}}\nps: {{trainers: 2, servers: 2, "
                        "strategy: {{a_sync_configs: {{use_ps_gpu: 1}}, {}}}}}",
                        folder.strategy)));
        QCOMPARE(workspace->run->outcome, Outcome::Finished);
        QCOMPARE(biasOf(workspace), 1 - 0.5 * 0.25);
        // Dymf's row: unseen days, delta score, show, click, embed_w, slot, mf_dim, embedx_w.
        QCOMPARE(rowOf(workspace, 3), (ps::Floats{0, 0.4F, 4, 0, -0.5, 7, 1, -0.25}));
        const ps::KeyEvent first = ps::lifeOf(*workspace->ps, 0, 3).front();
        QCOMPARE(first.kind, ps::KeyEvent::Kind::Created);
        QCOMPARE(workspace->ps->messages[first.message].command, ps::Command::BeginPass);

        // Three steps go over two batches one and a half times, and each pass brings both of its keys.
        const WorkspacePtr repeated = must(folder.open("steps: 3\ndata: {files: [b, a], slots: ['7'], batch_size: "
                                                       "2}\nps: {strategy: {a_sync_configs: {use_ps_gpu: 1}}}"));
        std::string passes;
        for (const ps::Exchange& message : repeated->ps->messages)
            passes += fmt::format("{} {};", ps::nameOf(message.command), message.keys);
        QCOMPARE(passes, "begin_pass 2;pull_sparse 1;push_sparse 1;pull_sparse 2;push_sparse 2;end_pass 2;begin_pass "
                         "2;pull_sparse 1;push_sparse 1;end_pass 2;");
    }

    void drawnIdsSpreadOverTheirTable() {
        PsPrograms job = embeddingJob(50);
        job.main.variable(job.main.find("ids")).feed = true;
        const WorkspacePtr workspace = must(PsFolder(job).open("steps: 20\nps: {trainers: 2}"));
        const std::vector<ps::Key> keys = psRunOf(*workspace)->tables.at(0).byServer.at(0)->keys();
        QVERIFY(keys.size() > 30 && keys.back() < 50);
    }

    void aDrawnLabelHasOneValueForEachPooledSample() {
        PsPrograms job = embeddingJob(50);
        Variable label{.name = "label", .dtype = DType::Float32, .shape = Shape{-1, 1}};
        label.feed = true;
        label.lodLevel = 1;
        job.main.add(label);
        job.main.variable(job.main.find("ids")).lodLevel = 1;
        job.insert("sequence_pool", {{"X", "rows"}}, {{"Out", "pooled"}}, OpRole::Forward)
            .attributes.set("pooltype", std::string("SUM"));
        job.insert("elementwise_sub", {{"X", "pooled"}, {"Y", "label"}}, {{"Out", "gap"}}, OpRole::Forward);
        QCOMPARE(must(PsFolder(job).open("ps: {trainers: 2}"))->run->outcome, Outcome::Finished);
    }

    void aSweepOverridesASavedStrategy() {
        const PsFolder folder(embeddingJob(8));
        folder.write("saved", "a_sync: true\na_sync_configs { k_steps: 0 }\n");
        const WorkspacePtr job =
            must(folder.open("data: {files: [b], slots: [ids], batch_size: 2}\nps: {strategy: saved}"));
        Progress progress;
        for (const SweepPoint& point :
             must(sweepScenario(job->scenario.value(), {}, must(parseSweep("mode=half-async,geo")), progress)).points)
            QCOMPARE(point.problem, "");
    }

    void theCommandLineListsRowsWeightsAndMessages() {
        const PsFolder folder;
        must(folder.run("mode: sync, servers: 2"));
        const auto list = [&](std::vector<std::string> flags) {
            flags.insert(flags.begin(),
                         {"tables", folder.path("s.yaml").string(), "--csv", folder.path("list").string(), "--list"});
            const test::CommandResult result = test::runShardscope(flags);
            return result.exitCode == 0 ? must(readFile(folder.path("list"))) : result.err;
        };
        QCOMPARE(list({"rows", "--table", "1", "--step", "1"}),
                 "element,index,server,weight\r\nbias[0],0,0,0.75\r\nbias[1],1,0,0.75\r\n");
        VERIFY_CONTAINS(list({"rows", "--server", "1"}), "embed_w,embedx_w\r\n3,1,3,");
        VERIFY_CONTAINS(list({"messages", "--table", "emb"}), ",1,trainer 0,pull_sparse,emb,1,1,1,");
        VERIFY_CONTAINS(list({"series"}), "\r\nloss,,0,,");
        VERIFY_CONTAINS(list({"rows", "--server", "2"}), "there is no server 2");
        VERIFY_CONTAINS(list({"rows", "--table", "2"}), "no rows of 'barrier_table'");
    }

    void denseSlicesFollowTheCursor() {
        const WorkspacePtr workspace = must(PsFolder().run("mode: sync, servers: 3"));
        const std::vector<Phase>& steps = workspace->recording->processes[0].steps;
        const auto weightAt = [&](Moment moment) { return denseSliceAt(*workspace, 1, 1, moment).rows->values; };
        QCOMPARE(weightAt(steps[1].start), ps::Floats{1});
        QCOMPARE(weightAt(steps[2].start), ps::Floats{0.75});
        QCOMPARE(weightAt(workspace->recording->end), ps::Floats{0.5});
        QCOMPARE(denseSliceAt(*workspace, 1, 1, 0).nameOf(0), "bias[1]");
        QCOMPARE(denseSliceAt(*workspace, 1, 2, 0).count, 0);
    }
};

SHARDSCOPE_TEST(PsUpdatesTest)

} // namespace shardscope

#include "updates_test.moc"
