#include "base/random.h"
#include "base/text.h"
#include "io/program_reader.h"
#include "io/program_writer.h"
#include "io/ps_protos.h"
#include "io/ps_scenario.h"
#include "tests/support/test.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

using test::must;
using Texts = std::vector<std::string>;
using Operands = std::vector<std::pair<std::string, Texts>>;

/// A one-device program as Paddle's Python saves it, with only the ops that the passes look at.
class PsModel {
public:
    PsModel() { parameter("learning_rate_0", {1}, 0.5); }

    void parameter(const std::string& name, const Shape& shape, double value = 0.25) {
        for (Program* program : {&main, &startup})
            program->add({.name = name, .dtype = DType::Float32, .shape = shape, .persistable = true});
        add(startup, "fill_constant", {}, {{"Out", {name}}}).attributes.set("value", value);
    }

    Op& op(const std::string& type, const Operands& inputs, const Operands& outputs) {
        return add(main, type, inputs, outputs);
    }

    void lookup(const std::string& table, const std::string& ids, const std::string& rows) {
        Op& added = op("lookup_table", {{"Ids", {ids}}, {"W", {table}}}, {{"Out", {rows}}});
        added.attributes.set("remote_prefetch", true);
        added.attributes.set("is_sparse", true);
        m_lookups.insert(m_lookups.begin(), {table, ids, rows});
    }

    void train(const Texts& parameters, const std::string& optimizer = "sgd") {
        for (const Texts& one : m_lookups)
            op("lookup_table_grad", {{"W", {one[0]}}, {"Ids", {one[1]}}, {"Out@GRAD", {one[2] + "@GRAD"}}},
               {{"W@GRAD", {one[0] + "@GRAD"}}})
                .role = OpRole::Backward;
        for (const std::string& name : parameters) {
            Op& update =
                op(optimizer, {{"Param", {name}}, {"Grad", {name + "@GRAD"}}, {"LearningRate", {"learning_rate_0"}}},
                   {{"ParamOut", {name}}});
            update.role = OpRole::Optimize;
            update.attributes.set("op_role_var", Texts{name, name + "@GRAD"});
        }
    }

    ps::ProgramPair pair() const { return {std::make_shared<Program>(main), std::make_shared<Program>(startup)}; }

    Program main;
    Program startup;

private:
    static Op& add(Program& program, const std::string& type, const Operands& inputs, const Operands& outputs) {
        Op added{.type = type};
        for (const Operands* side : {&inputs, &outputs}) {
            for (const auto& [slot, names] : *side) {
                Slot& filled = (side == &inputs ? added.inputs : added.outputs).emplace_back(Slot{slot});
                for (const std::string& name : names)
                    filled.variables.push_back(program.add({.name = name, .dtype = DType::Float32}));
            }
        }
        return program.blocks[0].ops.emplace_back(std::move(added));
    }

    std::vector<Texts> m_lookups;
};

/// Two slots share a table of width 8, beside 10 dense weights.
PsModel twoSlots(const std::string& table = "emb", const std::string& optimizer = "sgd",
                 const std::string& first = "1") {
    PsModel model;
    model.parameter(table, {100, 8});
    model.parameter("w", {2, 5});
    model.lookup(table, first, "a");
    model.lookup(table, "2", "b");
    model.op("mul", {{"X", {"a", "b"}}, {"Y", {"w"}}}, {{"Out", {"loss"}}});
    Op& gradient = model.op("mul_grad", {{"X", {"loss"}}}, {{"X@GRAD", {"a@GRAD", "b@GRAD"}}, {"Y@GRAD", {"w@GRAD"}}});
    gradient.role = OpRole::Backward;
    gradient.attributes.set("op_role_var", Texts{"w", "w@GRAD"});
    model.train({table, "w"}, optimizer);
    return model;
}

ps::Request requestOf(const PsModel& model, const std::string& section) {
    return {.programs = {model.pair()}, .config = must(parsePsSection("ps: {" + section + "}", "s.yaml")).config};
}

ps::Plan planOf(const PsModel& model, const std::string& section, bool corrected = false) {
    ps::Request request = requestOf(model, section);
    request.corrected = corrected;
    return must(ps::planJob(request));
}

std::string typesOf(const Program& program) {
    Texts types;
    for (const Op& op : program.blocks[0].ops)
        types.push_back(op.type);
    return join(types, " ");
}

std::string trainerOf(const ps::Plan& plan) {
    return typesOf(*plan.trainers.at(0).programs().main);
}

std::string codesOf(const ps::Plan& plan) {
    Texts codes;
    for (const Finding& finding : plan.findings)
        codes.push_back(finding.code);
    return join(codes, " ");
}

std::string withAccessor(const std::string& fields) {
    return "strategy: {sparse_table_configs: {emb: {accessor: {" + fields + "}}}}";
}

} // namespace

class PsPlanTest : public QObject {
    Q_OBJECT

private slots:
    void eachModeHasItsTrainer() {
        const std::string pulled = "fill_constant fill_constant distributed_lookup_table mul mul_grad "
                                   "distributed_push_sparse send";
        const ps::Plan async = planOf(twoSlots(), "mode: async");
        QCOMPARE(trainerOf(async), pulled);
        for (const Op& op : async.trainers[0].programs().main->blocks[0].ops)
            QCOMPARE(op.reason.empty(), op.type.starts_with("mul"));
        QCOMPARE(typesOf(*async.trainers[0].programs().startup), "fill_constant fill_constant fake_init");
        QCOMPARE(trainerOf(planOf(twoSlots(), "mode: sync")), pulled + " send_barrier");
        QVERIFY(planOf(twoSlots(), "mode: sync").tables[1].sync);
        QVERIFY(!planOf(twoSlots(), "mode: half_async").tables[1].sync);
        const ps::Plan geo = planOf(twoSlots(), "mode: geo, strategy: {a_sync_configs: {k_steps: 7}}");
        QCOMPARE(trainerOf(geo), typesOf(twoSlots().main) + " send");
        QCOMPARE(geo.communicator.integer("send_queue_size"), 7);
        QCOMPARE(trainerOf(planOf(twoSlots(), "strategy: {a_sync_configs: {use_ps_gpu: 1}}")),
                 "pull_gpups_sparse mul mul_grad push_gpups_sparse coalesce_tensor c_sync_calc_stream c_allreduce_sum "
                 "c_sync_comm_stream sgd");
    }

    void denseSlicesCoverTheTable() {
        QCOMPARE(planOf(twoSlots(), "servers: 2").tables[1].dims(1, 2), (std::vector<std::int64_t>{4, 1}));
        for (int size = 0; size < 40; ++size) {
            for (int servers = 1; servers < 9; ++servers) {
                std::int64_t total = 0;
                for (int server = 0; server < servers; ++server)
                    total += ps::denseSlice(size, server, servers);
                QCOMPARE(total, size);
            }
        }
    }

    void defaultsAreToldFromGivenValues() {
        const ps::Settings settings = planOf(twoSlots(), withAccessor("embedx_threshold: 3")).tables[0].settings;
        QCOMPARE(settings.find("accessor.embedx_threshold")->source, ps::Source::Given);
        QCOMPARE(settings.find("accessor.fea_dim")->source, ps::Source::Filled);
        QCOMPARE(settings.integer("accessor.fea_dim"), 10);
        QCOMPARE(settings.number("accessor.embed_sgd_param.adam.learning_rate"), 0.5);
        QCOMPARE(settings.number("accessor.embed_sgd_param.adam.initial_range"), 0.25);
        const ps::Plan older = planOf(twoSlots(), "strategy: {fleet_desc_configs: {emb: {sparse_embedx_dim: 5}}}");
        QCOMPARE(older.tables.at(0).settings.integer("accessor.embedx_threshold"), 10);
        QCOMPARE(older.tables[0].settings.text("accessor.embedx_sgd_param.name"), "SparseAdaGradSGDRule");
    }

    void refusesWhatPaddleRefuses() {
        const auto refusal = [](const PsModel& model, const std::string& section) {
            const ps::Plan plan = planOf(model, section);
            return plan.refused ? plan.findings.front().code : "accepted";
        };
        QCOMPARE(refusal(twoSlots(), withAccessor("fea_dim: 8, embedx_dim: 1")), "fea_dim");
        QCOMPARE(refusal(twoSlots(), withAccessor("embedx_dim: 5")), "embedx_dim");
        QCOMPARE(refusal(twoSlots(), withAccessor("accessor_class: CtrCommonAccessor, embedx_dim: 5")), "accepted");
        QCOMPARE(refusal(twoSlots("emb", "momentum"), ""), "unsupported_optimizer");
        QCOMPARE(refusal(twoSlots(), "mode: sync, strategy: {a_sync_configs: {k_steps: 2}}"), "mode_conflict");
        QCOMPARE(refusal(twoSlots("emb", "sgd", "city"), "strategy: {a_sync_configs: {use_ps_gpu: 1}}"), "slot_name");
        PsModel frozen = twoSlots();
        frozen.parameter("fixed", {4, 4});
        frozen.lookup("fixed", "3", "c");
        QCOMPARE(refusal(frozen, ""), "frozen_table");
    }

    void defectsAreFoundAndCorrected() {
        const std::string rule = "accessor.embed_sgd_param.";
        QCOMPARE(codesOf(planOf(twoSlots(), "")), "sgd_table_runs_adam");
        QCOMPARE(codesOf(planOf(twoSlots(), "", true)), "");
        QCOMPARE(planOf(twoSlots(), "", true).tables[0].settings.text(rule + "name"), "SparseNaiveSGDRule");
        const std::string beta = withAccessor("embed_sgd_param.adam.beta1_decay_rate: 0.5");
        const PsModel adam = twoSlots("emb", "adam");
        QCOMPARE(codesOf(planOf(adam, beta)), "rule_setting_overwritten");
        QCOMPARE(planOf(adam, beta).tables[0].settings.number(rule + "adam.beta1_decay_rate"), 0.9);
        QCOMPARE(planOf(adam, beta, true).tables[0].settings.number(rule + "adam.beta1_decay_rate"), 0.5);
        QCOMPARE(codesOf(planOf(twoSlots("emb", "adam", "show"), "")), "input_overwritten");
        QCOMPARE(codesOf(planOf(adam, "lr_scheduler: {class: StepDecay}")), "scheduler_ignored");
        QCOMPARE(planOf(adam, withAccessor("fea_din: 3")).findings.at(0).fix, "Write 'fea_dim'.");
        QCOMPARE(codesOf(planOf(adam, "servers: 8, strategy: {sparse_table_configs: {emb: {shard_num: 10}}}")),
                 "idle_server");
    }

    void programsShareTheirTables() {
        ps::Request request = requestOf(twoSlots(), "");
        request.programs.push_back(twoSlots().pair());
        const ps::Plan plan = must(ps::planJob(request));
        QCOMPARE(plan.sends.size(), 3U);
        QCOMPARE(plan.trainers.at(1).programs().main->blocks[0].ops.back().attributes.integer("table_id"), 2);
        request.programs.back() = twoSlots("other").pair();
        QCOMPARE(must(ps::planJob(request)).findings.front().code, "table_not_shared");
    }

    void inferencePullsInTestMode() {
        for (const std::string table : {"emb", "DeepEmb"}) {
            ps::Request request = requestOf(twoSlots(table), "");
            Program forward = twoSlots(table).main;
            forward.blocks[0].ops.resize(3);
            request.inference = std::make_shared<Program>(forward);
            QCOMPARE(must(ps::planJob(request)).refused, table == "DeepEmb");
            request.corrected = true;
            const ps::Plan plan = must(ps::planJob(request));
            QCOMPARE(typesOf(*plan.inference), "distributed_lookup_table mul");
            QCOMPARE(plan.inference->blocks[0].ops[0].attributes.flag("is_test"), true);
        }
    }

    void fusingNeverReadsAValueTooEarly() {
        for (std::uint64_t seed = 0; seed < 60; ++seed) {
            std::uint64_t draws = 0;
            const auto below = [&](std::size_t count) { return RandomKey(seed).bits(draws++) % count; };
            PsModel model;
            model.parameter("p", {9, 4});
            model.parameter("q", {9, 4});
            model.lookup("p", "feed", "v0");
            model.lookup("q", "feed", "v1");
            Texts values = {"feed", "v0", "v1"};
            for (int index = 2; index < 12; ++index) {
                const std::string name = fmt::format("v{}", index), source = values[below(values.size())];
                const bool lookup = below(2) == 0;
                model.op("cast", {{"X", {source}}}, {{"Out", {lookup ? name + ".ids" : name}}});
                if (lookup)
                    model.lookup(below(2) == 0 ? "p" : "q", name + ".ids", name);
                values.push_back(name);
            }
            model.train({"p", "q"});
            const ProgramPtr main = planOf(model, "").trainers.at(0).programs().main;
            std::set<VarId> ready = {main->find("feed"), main->find("p"), main->find("q")};
            for (const Op& op : main->blocks[0].ops) {
                QVERIFY(op.type != "lookup_table");
                for (const VarId id : op.allInputs())
                    QVERIFY(op.role != OpRole::Forward || ready.contains(id));
                for (const VarId id : op.allOutputs())
                    ready.insert(id);
            }
            for (const std::string& name : values)
                QVERIFY(ready.contains(main->find(name)));
        }
    }

    void badInputNamesItsPlace() {
        const auto error = [](const std::string& text) { return test::errorOf(parsePsSection(text, "s.yaml")); };
        QCOMPARE(error("ps: {servers: 0}"), "s.yaml:1:15: 'servers' must be at least 1, but is '0'");
        VERIFY_CONTAINS(error("ps: {server: 1}"), "did you mean 'servers'?");
        VERIFY_CONTAINS(error("ps: {" + withAccessor("fea_dim: wide") + "}"), "'fea_dim' must be a whole number");
        VERIFY_CONTAINS(error("ps: {heter: {workers: [1]}}"), "a job that is not split");
        QCOMPARE(test::errorOf(parseTextProto("a: 1\nb { c: 2", "t")), "t:2:1: 'b' is never closed");
        QCOMPARE(test::errorOf(parseTextProto("a { b: }", "t")), "t:1:8: 'b' has no value");
    }

    void plansAndWrites() {
        const test::Scratch scratch;
        scratch.write("main", must(encodeProgramDesc(twoSlots().main)));
        scratch.write("startup", must(encodeProgramDesc(twoSlots().startup)));
        scratch.write("strategy",
                      "\xEF\xBB\xBF# saved\r\namp: false\r\na_sync: true\r\n"
                      "downpour_table_param { table_name: 'emb' shard_num: 12 accessor { embed_sgd_param {\n"
                      "name: \"SparseNaiveSGDRule\" naive { weight_bounds: -1.0 weight_bounds: 2 } } } }");
        const std::string scenario =
            scratch.write("s.yaml", "program: main\nstartup: startup\nps: {servers: 2, strategy: strategy}").string();
        const test::CommandResult planned =
            test::runShardscope({"plan", scenario, "--out", scratch.path("out").string()});
        QCOMPARE(planned.exitCode, 0);
        VERIFY_CONTAINS(planned.out, "Pulls the rows of 'emb' for 2 lookups.");
        VERIFY_CONTAINS(typesOf(must(readProgram(scratch.path("out/trainer.pdmodel")))),
                        "distributed_push_sparse send");

        const auto tables = must(readDescribedTables(scratch.path("out/server1.prototxt")));
        QCOMPARE(tables.size(), 3U);
        const auto field = [&](int table, const std::string& key) {
            return join(std::map(tables[table].fields.begin(), tables[table].fields.end())[key], " ");
        };
        QCOMPARE(field(0, "shard_num"), "12");
        QCOMPARE(field(0, "accessor.embed_sgd_param.naive.weight_bounds"), "-1 2");
        QCOMPARE(field(1, "common.dims"), "4 1");
        QCOMPARE(field(1, "common.initializers"), "fill_constant&0.25 fill_constant&0.5");
    }
};

SHARDSCOPE_TEST(PsPlanTest)

} // namespace shardscope

#include "ps_plan_test.moc"
