#include "ps/dense_store.h"
#include "tests/ps/small_jobs.h"

namespace shardscope {

using test::findingText;
using test::lossesOf;
using test::must;
using test::PsFolder;
using test::rowOf;

class PsRunTest : public QObject {
    Q_OBJECT

    static std::vector<int> batchesOf(const WorkspacePtr& workspace, ps::Command command) {
        std::vector<int> batches;
        for (const ps::Exchange& message : workspace->ps->messages)
            if (message.command == command && message.server == 0 && message.worker == 0)
                batches.push_back(message.batches);
        return batches;
    }

    /// loss = mean(tanh(x w)), on three steps of eight seeded samples.
    static void writeDenseJob(const PsFolder& folder) {
        test::PsPrograms job;
        job.parameter("learning_rate_0", {1}, 0.5);
        job.parameter("w", {5, 3}, 0.1);
        job.main.add({.name = "x", .dtype = DType::Float32, .shape = Shape{-1, 5}});
        job.add("matmul_v2", {{"X", "x"}, {"Y", "w"}}, {{"Out", "h"}});
        job.add("tanh", {{"X", "h"}}, {{"Out", "y"}});
        job.meanLoss("y");
        job.add("tanh_grad", {{"Out", "y"}, {"Out@GRAD", "y@GRAD"}}, {{"X@GRAD", "h@GRAD"}}, OpRole::Backward);
        job.add("matmul_v2_grad", {{"X", "x"}, {"Y", "w"}, {"Out@GRAD", "h@GRAD"}}, {{"Y@GRAD", "w@GRAD"}},
                OpRole::Backward);
        job.sgd("w");
        job.writeTo(folder);
        ps::Floats samples;
        while (samples.size() < std::size_t{3} * 8 * 5)
            samples.push_back(static_cast<float>(RandomKey(1).normal(samples.size())));
        folder.write("x.npz", must(encodeNpz({{"x", Tensor::of(DType::Float32, {3, 8, 5}, samples)}})));
    }

private Q_SLOTS:
    void trainsRowsOnTheirServers() {
        const WorkspacePtr workspace = must(PsFolder().run("servers: 2, flush_every: 1"));
        QCOMPARE(lossesOf(workspace), (std::vector{1.0, 0.5}));
        QCOMPARE(workspace->run->parameters.at("bias").at(1), 0.5);
        // The second column learns only from the second push on.
        QCOMPARE(rowOf(workspace, 3), (ps::Floats{0, 0, 0.2F, 2, 0, -1, -0.5}));
        QCOMPARE(psRunOf(*workspace)->tables[0].byServer[0]->keys(), std::vector<ps::Key>{18446744073709551612ULL});
        VERIFY_CONTAINS(findingText(workspace, "table_exceeds_memory"), "declared with 100,000,000,000 rows");
    }

    void sumsThePushesOfAllTrainers() {
        const WorkspacePtr workspace = must(PsFolder().run("trainers: 2, servers: 3, flush_every: 2", 2, "a, b"));
        QCOMPARE(lossesOf(workspace, 1)[1], 1.0);
        QCOMPARE(workspace->run->parameters.at("bias").at(0), 0.0);
        QCOMPARE(rowOf(workspace, 3), (ps::Floats{0, 0, 0.6F, 6, 0, -3, -2}));
    }

    void slowTrainerSendsSevenSparseOrThirteenDensePushes() {
        PsFolder folder;
        folder.more = "faults: [{slow: trainer 0, factor: 1000}]";
        const WorkspacePtr workspace = must(folder.run("servers: 1", 16));
        QCOMPARE(batchesOf(workspace, ps::Command::PushSparse), (std::vector{7, 7, 2}));
        QCOMPARE(batchesOf(workspace, ps::Command::PushDense), (std::vector{13, 3}));
        folder.options.corrected = true;
        QCOMPARE(batchesOf(must(folder.run("servers: 1", 16)), ps::Command::PushSparse), (std::vector{12, 4}));
    }

    void fastTrainerWaitsForItsQueue() {
        const WorkspacePtr workspace = must(PsFolder().run("servers: 1", 20));
        QCOMPARE(batchesOf(workspace, ps::Command::PushSparse), (std::vector{14, 6}));
        const std::vector<Phase>& steps = workspace->recording->processes[0].steps;
        QVERIFY(steps[14].start < 5'000'000 && steps[15].start >= 10'000'000);
    }

    void timingChangesStalenessAndLoss() {
        PsFolder folder;
        const std::string ps = "trainers: 2, environment: {FLAGS_pserver_push_sparse_merge_limit: 2, "
                               "FLAGS_pserver_async_push_sparse_interval_ms: 0}";
        const auto worstStaleness = [](const WorkspacePtr& workspace) {
            return std::ranges::max(workspace->ps->messages, {}, &ps::Exchange::staleness).staleness;
        };
        const WorkspacePtr even = must(folder.run(ps, 12, "a, b"));
        QCOMPARE(lossesOf(must(folder.run(ps, 12, "a, b")), 1), lossesOf(even, 1));
        folder.more = "faults: [{slow: trainer 1, factor: 40}]";
        const WorkspacePtr uneven = must(folder.run(ps, 12, "a, b"));
        QVERIFY(worstStaleness(uneven) > worstStaleness(even));
        QVERIFY(lossesOf(uneven, 1) != lossesOf(even, 1));
    }

    void syncOnFourTrainersEqualsOneDevice() {
        const PsFolder folder;
        writeDenseJob(folder);
        const WorkspacePtr alone = must(folder.open("feeds: x.npz\nsteps: 3"));
        const WorkspacePtr served = must(folder.open("feeds: x.npz\nps: {mode: sync, trainers: 4, servers: 3}"));
        const Tensor &ours = served->run->parameters.at("w"), &theirs = alone->run->parameters.at("w");
        for (std::int64_t i = 0; i < theirs.count(); ++i)
            QVERIFY(std::abs(ours.at(i) - theirs.at(i)) < 1e-6 && std::abs(ours.at(i) - 0.1) > 1e-3);
        QCOMPARE(served->matchesOneDevice, std::optional(true));
        VERIFY_CONTAINS(findingText(served, "sync_mode_crashes"), "crashes");
    }

    void syncSumsThreadsAndAveragesTrainers() {
        const PsFolder folder;
        const auto biasAfterOneStep = [&](const char* mode) {
            const std::string ps = fmt::format("mode: {}, trainers: 2, environment: {{CPU_NUM: 3}}", mode);
            return must(folder.run(ps, 1, "a, b"))->run->parameters.at("bias").at(0);
        };
        QCOMPARE(biasAfterOneStep("sync"), 1 - 3 * 0.25);
        QCOMPARE(biasAfterOneStep("half_async"), 1 - 6 * 0.25);
    }

    void threadsShareTheData() {
        const PsFolder folder;
        folder.write("c", "1 1\n1 2\n1 3\n1 4\n1 5\n1 6\n1 7\n1 8\n1 9\n1 10\n");
        const WorkspacePtr workspace = must(folder.run("mode: half_async, environment: {CPU_NUM: 2}", 0, "c"));
        QCOMPARE(workspace->job->steps, 3);
        QCOMPARE(batchesOf(workspace, ps::Command::PushDense), (std::vector{2, 2, 1}));
        QCOMPARE(workspace->ps->loss[0].points.size(), 5U);
        QCOMPARE(workspace->recording->processes[0].lanes.size(), 3U);
    }

    void unevenDataHangsASyncJob() {
        PsFolder folder;
        folder.write("c", "1 1\n1 2\n1 3\n1 4\n");
        const WorkspacePtr hung = must(folder.run("mode: sync, trainers: 2", 0, "a, c"));
        QCOMPARE(hung->run->outcome, Outcome::Hang);
        QCOMPARE(hung->culprits, std::vector<Rank>{0});
        VERIFY_CONTAINS(findingText(hung, "barrier_never_reached"), "in step 2 that trainer 0 will never reach");
        folder.options.corrected = true;
        QCOMPARE(must(folder.run("mode: sync, trainers: 2", 0, "a, c"))->run->parameters.at("bias").at(0), 0.5);
    }

    void programsShareATable() {
        const PsFolder folder;
        test::embeddingJob(100'000'000'000, 2, "other").writeTo(folder, "second.");
        const WorkspacePtr workspace =
            must(folder.run("flush_every: 1, other_programs: [{program: second.main, startup: second.startup}]", 1));
        QCOMPARE(rowOf(workspace, 3), (ps::Floats{0, 0, 0.2F, 2, 0, -1, 0}));
        QCOMPARE(workspace->run->parameters.at("other").at(0), 0.75);
        QCOMPARE(workspace->run->parameters.at("bias").at(0), 0.75);
    }

    void geoSendsItsDriftAgainUnlessCorrected() {
        PsFolder folder(test::embeddingJob(8));
        folder.strategy = "a_sync_configs: {k_steps: 2}";
        const WorkspacePtr paddle = must(folder.run("mode: geo, trainers: 2", 1, "b, b"));
        QCOMPARE(rowOf(paddle, 3), (ps::Floats{-0.25, -0.25}));
        QVERIFY(paddle->run->parameters.at("bias").at(0) <= 0.5);
        QVERIFY(std::abs(paddle->ps->drift.front().points.front().value - std::sqrt(0.125)) < 1e-6);
        VERIFY_CONTAINS(findingText(paddle, "geo_drift_sent_again"), "sends 1/2 of its drift");
        folder.options.corrected = true;
        QCOMPARE(must(folder.run("mode: geo, trainers: 2", 1, "b, b"))->run->parameters.at("bias").at(0), 0.75);
    }

    void schedulerReachesTheServersOnlyAsDesigned() {
        PsFolder folder;
        const std::string ps =
            "flush_every: 1, lr_scheduler: {class: ExponentialDecay, learning_rate: 0.5, gamma: 0.5}";
        QCOMPARE(must(folder.run(ps, 3))->run->parameters.at("bias").at(0), 0.25);
        folder.options.corrected = true;
        const WorkspacePtr designed = must(folder.run(ps, 3));
        QCOMPARE(designed->run->parameters.at("bias").at(0), 1 - 0.25 * 1.75);
        QCOMPARE(designed->ps->plan->tables[2].kind, ps::TableKind::Tensor);
        QCOMPARE(findingText(designed, "scheduler_ignored"), "");
    }

    void weightDecayCountsOnlyAsDesigned() {
        test::PsPrograms job = test::embeddingJob();
        Op decay =
            job.add("elementwise_add", {{"X", "bias@GRAD"}, {"Y", "bias"}}, {{"Out", "bias@GRAD"}}, OpRole::Optimize);
        decay.attributes.set("op_namescope", std::string("/regularization/"));
        decay.attributes.set("op_role_var", std::vector<std::string>{"bias", "bias@GRAD"});
        std::vector<Op>& ops = job.main.blocks[0].ops;
        ops.pop_back();
        ops.insert(ops.end() - 2, decay);
        PsFolder folder(job);
        QCOMPARE(must(folder.run("servers: 1", 1))->run->parameters.at("bias").at(0), 0.75);
        folder.options.corrected = true;
        QCOMPARE(must(folder.run("servers: 1", 1))->run->parameters.at("bias").at(0), 0.25);
    }

    void entriesCountOnlyAsDesigned() {
        PsFolder folder(test::embeddingJob(100, 2, "bias", "count_filter_entry:4"));
        QCOMPARE(rowOf(must(folder.run("flush_every: 1", 1, "b")), 3).size(), 7U);
        folder.options.corrected = true;
        QVERIFY(rowOf(must(folder.run("flush_every: 1", 1, "b")), 3).empty());
        QCOMPARE(rowOf(must(folder.run("flush_every: 1", 2, "b")), 3).at(3), 2.0F);
    }

    void plainExecutorKeepsItsFirstWeights() {
        const WorkspacePtr workspace = must(PsFolder().run("executor: run", 40));
        QCOMPARE(workspace->recording->values->peek(0, "bias", workspace->recording->processes[0].steps.back().start)
                     ->value.tensor()
                     .at(0),
                 1.0);
        VERIFY_CONTAINS(findingText(workspace, "dense_never_pulled"), "Executor.run");
    }

    void stoppedOrDeadServersAreNamed() {
        PsFolder folder;
        const WorkspacePtr stopped = must(folder.run("trainers: 2, actions: [{after: 1, do: stop_server}]", 9, "a, b"));
        QCOMPARE(stopped->run->outcome, Outcome::Failed);
        VERIFY_CONTAINS(findingText(stopped, "server_stopped"), "Trainer 1 sends pull_sparse to server 0");
        QCOMPARE(findingText(stopped, "request_unanswered"), "");
        folder.more = "faults: [{kill: trainer 1, step: 2}]";
        VERIFY_CONTAINS(findingText(must(folder.run("mode: sync, trainers: 2", 4, "a, b")), "barrier_never_reached"),
                        "trainer 1 will never reach");
        folder.more = "faults: [{kill: server 1, step: 2}]";
        VERIFY_CONTAINS(findingText(must(folder.run("servers: 2", 4)), "request_unanswered"),
                        "Server 1 never answers the pull_sparse of trainer 0");
    }

    void serverRestartsFromItsLastSave() {
        PsFolder folder;
        folder.more = "faults: [{restart: server 1, step: 4}]";
        const WorkspacePtr workspace =
            must(folder.run("servers: 2, flush_every: 1, actions: [{after: 1, do: save, path: c}]", 4));
        QCOMPARE(workspace->run->outcome, Outcome::Finished);
        QCOMPARE(rowOf(workspace, 3).at(3), 2.0F);
        QCOMPARE(rowOf(workspace, 18446744073709551612ULL).at(3), 4.0F);
        QCOMPARE(ps::lifeOf(*workspace->ps, 0, 3).back().after, rowOf(workspace, 3));
        VERIFY_CONTAINS(findingText(workspace, "server_restarted"), "restarts from 'c'");
    }

    void adaGradDividesByTheShow() {
        const ps::SparseRule rule{.kind = ps::SparseRule::Kind::AdaGrad, .rate = 1, .g2sum = 3, .lowest = -2.5F};
        ps::Floats part = {0, 0, 9};
        rule.update(part.data(), &part[2], ps::Floats{4, 12}, 2);
        QCOMPARE(part, (ps::Floats{-1, -2.5F, 29}));
    }

    void correctedAdamFirstMovesByItsRate() {
        const ps::Table table{.kind = ps::TableKind::Dense,
                              .height = 20,
                              .optimizer = {"adam",
                                            {{"Beta1Pow", false, "fill_constant&0.5"},
                                             {"Beta2Pow", false, "fill_constant&0.999"},
                                             {"LearningRate", false, "fill_constant&0.25"}},
                                            {{"beta1", 0.5}}}};
        ps::DenseStore store(table, 0, 1, true);
        store.push(ps::Floats(20, 3), store.firstRate());
        for (const float weight : store.weights()->values)
            QVERIFY(std::abs(weight + 0.25) < 1e-5);
    }

    void refusesInPlainWords() {
        PsFolder folder;
        VERIFY_CONTAINS(test::errorOf(folder.run("trainers: 2")), "trainer 1 gets no sample");
        VERIFY_CONTAINS(test::errorOf(folder.run("actions: [{after: 3, do: shrink}]")), "comes after step 3");
        VERIFY_CONTAINS(test::errorOf(folder.run("actions: [{do: set_date, date: 20230229}]")), "a date such as");
        VERIFY_CONTAINS(test::errorOf(folder.run("actions: [{do: save, path: ../x}]")), "inside the output folder");
        folder.write("a", "1 3\n1 x\n");
        VERIFY_CONTAINS(test::errorOf(folder.run("servers: 1")), "a:2: slot 'ids': 'x' is not an id");
        folder.strategy = "a_sync_configs: {k_steps: 2}";
        VERIFY_CONTAINS(test::errorOf(folder.run("mode: geo", 1, "b")), "every trainer holds all of 'emb'");
    }
};

SHARDSCOPE_TEST(PsRunTest)

} // namespace shardscope

#include "run_test.moc"
