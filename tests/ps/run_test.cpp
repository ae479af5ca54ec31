#include "io/program_writer.h"
#include "ps/shard_files.h"
#include "tests/support/test.h"
#include "workspace/ps_run.h"

#include <algorithm>

namespace shardscope {
namespace {

using test::must;
using Names = std::vector<std::pair<std::string, std::string>>;

Op& addOp(Program& program, const std::string& type, const Names& inputs, const Names& outputs,
          OpRole role = OpRole::Forward) {
    Op op{.type = type, .role = role};
    for (const Names* side : {&inputs, &outputs}) {
        for (const auto& [slot, name] : *side) {
            const VarId id = program.find(name);
            (side == &inputs ? op.inputs : op.outputs)
                .push_back({slot, {id != kNoVar ? id : program.add({.name = name, .dtype = DType::Float32})}});
        }
    }
    return program.blocks[0].ops.emplace_back(std::move(op));
}

void addFill(Program& program, const std::string& name, const Shape& shape, double value, OpRole role) {
    Attributes& attributes = addOp(program, "fill_constant", {}, {{"Out", name}}, role).attributes;
    attributes.set("shape", shape);
    attributes.set("dtype", std::int64_t{5});
    attributes.set("value", value);
}

/// loss = mean(emb[ids] + bias), under SGD at the rate 0.5. A sample's gradient is 0.5 in each of its two columns.
class Folder : public test::Scratch {
public:
    Folder() {
        Program main, startup;
        for (const auto& [name, shape, value] : {std::tuple{"learning_rate_0", Shape{1}, 0.5},
                                                 {"emb", Shape{100'000'000'000, 2}, 0.0},
                                                 {"bias", Shape{2}, 1.0}}) {
            for (Program* program : {&main, &startup})
                program->add({.name = name, .dtype = DType::Float32, .shape = shape, .persistable = true});
            addFill(startup, name, shape, value, OpRole::Forward);
        }
        main.add({.name = "ids", .dtype = DType::Int64, .shape = Shape{-1, 1}});
        Op& lookup = addOp(main, "lookup_table", {{"Ids", "ids"}, {"W", "emb"}}, {{"Out", "rows"}});
        lookup.attributes.set("remote_prefetch", true);
        lookup.attributes.set("is_sparse", true);
        addOp(main, "elementwise_add", {{"X", "rows"}, {"Y", "bias"}}, {{"Out", "sum"}});
        addOp(main, "mean", {{"X", "sum"}}, {{"Out", "loss"}});
        const OpRole back = OpRole::Backward;
        addFill(main, "loss@GRAD", {1}, 1, back);
        addOp(main, "mean_grad", {{"X", "sum"}, {"Out@GRAD", "loss@GRAD"}}, {{"X@GRAD", "sum@GRAD"}}, back);
        addOp(main, "elementwise_add_grad", {{"X", "rows"}, {"Y", "bias"}, {"Out@GRAD", "sum@GRAD"}},
              {{"X@GRAD", "rows@GRAD"}, {"Y@GRAD", "bias@GRAD"}}, back);
        addOp(main, "lookup_table_grad", {{"W", "emb"}, {"Ids", "ids"}, {"Out@GRAD", "rows@GRAD"}},
              {{"W@GRAD", "emb@GRAD"}}, back);
        for (const std::string name : {"bias", "emb"})
            addOp(main, "sgd", {{"Param", name}, {"Grad", name + "@GRAD"}, {"LearningRate", "learning_rate_0"}},
                  {{"ParamOut", name}}, OpRole::Optimize)
                .attributes.set("op_role_var", std::vector<std::string>{name, name + "@GRAD"});
        write("main", must(encodeProgramDesc(main)));
        write("startup", must(encodeProgramDesc(startup)));
        write("a", "1 3\r\n\r\n1 18446744073709551612\r\n");
        write("b", "1 3\n1 3\n");
    }

    Result<WorkspacePtr> run(const std::string& ps, int steps = 2, const std::string& files = "a") const {
        Progress progress;
        const std::string text = fmt::format(
            "program: main\nstartup: startup\nsteps: {}\nfetch: [loss]\n"
            "data: {{files: [{}], slots: [ids], batch_size: 2}}\n"
            "ps: {{{}, strategy: {{a_sync: true, fleet_desc_configs: {{use_cvm: false, emb: {{sparse_shard_num: 4,\n"
            "  sparse_embedx_dim: 1, sparse_embedx_threshold: 0, sparse_optimizer: naive, sparse_learning_rate: 1,\n"
            "  sparse_initial_range: 0}}}}}}}}",
            steps, files, ps);
        return openWorkspace({write("s.yaml", text)}, {}, progress);
    }
};

ps::Floats rowOf(const ps::PsRun& run, ps::Key key) {
    const std::span<const float> row = run.tables[0].byServer[1]->find(key);
    return {row.begin(), row.end()};
}

} // namespace

class PsRunTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void trainsRowsOnTheirServers() {
        const WorkspacePtr workspace = must(Folder().run("servers: 2, flush_every: 1"));
        const ps::PsRun& run = *psRunOf(*workspace);
        QCOMPARE(run.fetched.at("loss")[0].at(0), 1.0);
        QCOMPARE(run.fetched.at("loss")[1].at(0), 0.5);
        QCOMPARE(run.parameters.at("bias").at(1), 0.5);
        // The second column learns only from the second push on.
        QCOMPARE(rowOf(run, 3), (ps::Floats{0, 0, 0.2F, 2, 0, -1, -0.5}));
        QVERIFY(!run.tables[0].byServer[0]->find(18446744073709551612ULL).empty());
        const auto pull = std::ranges::find(run.recording->flows, "pull_sparse",
                                            [&](const Flow& flow) { return run.recording->sites[flow.site].name; });
        QCOMPARE(run.report->messages[pull->detail].request.payload, 13);
    }

    void sumsThePushesOfAllTrainers() {
        const WorkspacePtr workspace = must(Folder().run("trainers: 2, servers: 3, flush_every: 2", 2, "a, b"));
        const ps::PsRun& run = *psRunOf(*workspace);
        QCOMPARE(run.byTrainer[1].at("loss")[1].at(0), 1.0);
        QCOMPARE(run.parameters.at("bias").at(0), 0.0);
        QCOMPARE(rowOf(run, 3), (ps::Floats{0, 0, 0.6F, 6, 0, -3, -2}));
    }

    void loadsItsSaveOnOtherServers() {
        const Folder folder;
        const WorkspacePtr saved =
            must(folder.run("servers: 2, flush_every: 1, actions: [{after: 1, do: save, path: c}]"));
        QCOMPARE(saved->run->files.size(), 6U);
        for (const auto& [name, bytes] : saved->run->files)
            folder.write(name, bytes);
        const std::string load = "servers: 3, actions: [{after: 0, do: load, path: c}]";
        QCOMPARE(must(folder.run(load))->run->fetched.at("loss")[0].at(0), 0.5);
        folder.write("c/000/part-001-00003.gz", "3 0 0");
        VERIFY_CONTAINS(test::errorOf(folder.run(load)),
                        "00003.gz:1: a row of 'emb' has 6 or 7 values, but this has 2");
    }

    void adaGradDividesByTheShow() {
        const ps::SparseRule rule{.kind = ps::SparseRule::Kind::AdaGrad, .rate = 1, .g2sum = 3, .lowest = -2.5F};
        ps::Floats part = {0, 0, 9};
        rule.update(part.data(), &part[2], ps::Floats{4, 12}, 2);
        QCOMPARE(part, (ps::Floats{-1, -2.5F, 29}));
    }

    void d2SumSavesItsMomentNegated() {
        const ps::Table table{.kind = ps::TableKind::Dense,
                              .height = 1,
                              .optimizer = {"adam_d2sum", {{"LearningRate", false, "fill_constant&0.5"}}}};
        ps::DenseStore store(table, 0, 1);
        store.push(ps::Floats{2});
        QCOMPARE(ps::saveDense(store, 0, "c").text, "-0.5 0 1 4 -2\n");
    }

    void refusesInPlainWords() {
        const Folder folder;
        VERIFY_CONTAINS(test::errorOf(folder.run("trainers: 2")), "trainer 1 gets no sample");
        VERIFY_CONTAINS(test::errorOf(folder.run("actions: [{after: 3, do: shrink}]")), "comes after step 3");
        folder.write("a", "1 3\n1 x\n");
        VERIFY_CONTAINS(test::errorOf(folder.run("servers: 1")), "a:2: slot 'ids': 'x' is not an id");
    }
};

SHARDSCOPE_TEST(PsRunTest)

} // namespace shardscope

#include "run_test.moc"
