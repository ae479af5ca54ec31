#include "io/ps_saves.h"
#include "tests/ps/small_jobs.h"

namespace shardscope {

using test::findingText;
using test::lossesOf;
using test::must;
using test::PsFolder;
using test::rowOf;

/// A split job with the lookup on the trainers and the bias on a GPU, beside the same job in one piece.
class HeterTablesTest : public QObject {
    Q_OBJECT

    static std::string split(const std::string& ps, int workers = 1) {
        return fmt::format("heter: {{workers: [{}], place: {{1-2: gpu}}}}, {}", workers, ps);
    }

private Q_SLOTS:
    void trainsAsTheWholeJobDoes_data() {
        QTest::addColumn<QString>("ps");
        QTest::addColumn<int>("workers");
        QTest::newRow("async") << "trainers: 2, servers: 2, flush_every: 2" << 2;
        QTest::newRow("an idle worker") << "trainers: 2, flush_every: 1" << 3;
        QTest::newRow("half-async") << "mode: half_async" << 1;
        QTest::newRow("sync") << "mode: sync, servers: 3" << 1;
    }

    void trainsAsTheWholeJobDoes() {
        QFETCH(QString, ps);
        QFETCH(int, workers);
        const PsFolder folder;
        const WorkspacePtr whole = must(folder.run(ps.toStdString(), 4, "a, b"));
        const WorkspacePtr cut = must(folder.run(split(ps.toStdString(), workers), 4, "a, b"));
        QCOMPARE(cut->run->outcome, Outcome::Finished);
        QCOMPARE(rowOf(cut, 3), rowOf(whole, 3));
        QCOMPARE(cut->run->parameters.at("bias").at(0), whole->run->parameters.at("bias").at(0));
        QVERIFY(lossesOf(cut).back() < lossesOf(cut).front());
        VERIFY_CONTAINS(findingText(cut, "sparse_never_pushed"), "'emb'");
        VERIFY_CONTAINS(findingText(cut, "paddle_raises"), "a first stage of one op");
    }

    void makesOnePassOverItsData() {
        PsFolder folder;
        folder.write("c", "1 1\n1 2\n1 3\n1 4\n1 5\n1 6\n1 7\n1 8\n");
        folder.strategy += ", pipeline_configs: {accumulate_steps: 2}";
        const WorkspacePtr workspace = must(folder.run(split("servers: 2"), 0, "c"));
        QCOMPARE(workspace->job->steps, 2);
        QCOMPARE(psRunOf(*workspace)->tables.at(0).count(), 8);
        folder.write("c", "1 1\n1 x\n");
        VERIFY_CONTAINS(test::errorOf(folder.run(split("servers: 2"), 0, "c")), "c:2: slot 'ids'");
    }

    void savesLoadsAndPredicts() {
        PsFolder folder;
        const WorkspacePtr trained = must(folder.run(
            split("servers: 2, actions: [{after: 1, do: save, path: c}, {after: 2, do: load, path: c}, "
                  "{do: table_stat, table: emb}, {do: save_inference, path: m, feed: [ids], fetch: [loss]}]"),
            3, "b"));
        QCOMPARE(lossesOf(trained), (std::vector{1.0, 0.25, 0.25}));
        QCOMPARE(psRunOf(*trained)->actions.at(2).rows.at("emb"), 1);
        Progress progress;
        must(writeSavedFiles(trained->run->files, folder.path(), progress));
        // The row is [-1, 0] in the first save. In the last it is [-2, -1], and the bias is 0.5.
        QCOMPARE(lossesOf(must(folder.run(split("initial_rows: c"), 1, "b")))[0], 0.5);
        folder.options.corrected = true;
        QCOMPARE(lossesOf(must(folder.run(split("predict: m"), 1, "b")))[0], -1.0);
    }

    void infersAsTheWholeJobDoes() {
        const PsFolder folder;
        folder.write(
            "ids.npz",
            must(encodeNpz({{"ids", Tensor::of(DType::Int64, {2, 2, 1}, std::vector<std::int64_t>{3, 3, 3, 8})}})));
        const std::string ps =
            "servers: 2, flush_every: 1, actions: [{after: 1, do: infer, feeds: ids.npz, fetch: [loss]}]";
        const WorkspacePtr whole = must(folder.run(ps, 2, "b")), cut = must(folder.run(split(ps), 2, "b"));
        QCOMPARE(cut->run->outcome, Outcome::Finished);
        const std::vector<Tensor>& losses = psRunOf(*cut)->actions.at(0).fetched.at("loss");
        QCOMPARE(losses.at(0).at(0), 0.25);
        QCOMPARE(losses.at(1).at(0), psRunOf(*whole)->actions.at(0).fetched.at("loss").at(1).at(0));
        QCOMPARE(lossesOf(cut), lossesOf(whole));
    }

    void refusesActionsThatCannotWork() {
        PsFolder folder;
        VERIFY_CONTAINS(test::errorOf(folder.run(split("actions: [{after: 3, do: shrink}]"))), "comes after step 3");
        const WorkspacePtr stopped = must(folder.run(split("actions: [{after: 1, do: stop_server}]")));
        QCOMPARE(stopped->run->outcome, Outcome::Failed);
        VERIFY_CONTAINS(findingText(stopped, "server_stopped"), "server 0");
        folder.options.fidelity = Fidelity::Shapes;
        const WorkspacePtr shapes = must(folder.run(split("actions: [{do: save, path: c}]")));
        QVERIFY(shapes->run->files.empty() && psRunOf(*shapes)->tables.empty());
    }
};

SHARDSCOPE_TEST(HeterTablesTest)

} // namespace shardscope

#include "heter_tables_test.moc"
