#include "base/random.h"
#include "heter/splitting.h"
#include "io/program_writer.h"
#include "io/ps_scenario.h"
#include "tests/support/test.h"

#include <algorithm>

namespace shardscope {
namespace {

using heter::Texts;
using test::must;

/// Builds forward ops, and then their gradient ops and SGD, named and ordered as Paddle's Python does.
/// Names that start with "w" are parameters; other names that no op writes are data.
class HeterModel {
public:
    HeterModel& op(const std::string& device, const std::string& type, const Texts& inputs, const std::string& output) {
        m_forward.push_back({device, type, inputs, output});
        return *this;
    }

    HeterModel& layer(const std::string& device, const std::string& input, const std::string& weight,
                      const std::string& output) {
        return op(device, "matmul_v2", {input, weight}, output + ".z").op(device, "tanh", {output + ".z"}, output);
    }

    ps::Request request(std::vector<int> workers, bool federated = false) {
        m_main = m_startup = Program();
        std::set<std::string> live, weights;
        for (const Node& node : m_forward) {
            add(node.device, node.type, node.inputs, {node.output}, 0);
            for (const std::string& name : node.inputs) {
                if (name.starts_with("w")) {
                    weights.insert(name);
                    live.insert(name);
                }
                if (live.contains(name))
                    live.insert(node.output);
            }
        }
        addBackward(live);
        initialize("learning_rate_0");
        for (const std::string& name : weights) {
            initialize(name);
            Op update{.type = "sgd",
                      .inputs = {{"Param", {id(m_main, name)}},
                                 {"Grad", {id(m_main, name + "@GRAD")}},
                                 {"LearningRate", {id(m_main, "learning_rate_0")}}},
                      .outputs = {{"ParamOut", {id(m_main, name)}}},
                      .role = OpRole::Optimize};
            update.attributes.set("op_role_var", Texts{name, name + "@GRAD"});
            m_main.blocks[0].ops.push_back(std::move(update));
        }
        ps::Request made;
        made.programs.push_back({std::make_shared<Program>(m_main), std::make_shared<Program>(m_startup)});
        made.config.heterWorkers = std::move(workers);
        made.config.federated = federated;
        return made;
    }

private:
    struct Node {
        std::string device;
        std::string type;
        Texts inputs;
        std::string output;
    };

    static VarId id(Program& program, const std::string& name) {
        const bool kept = (name.starts_with("w") && !heter::isGradient(name)) || name == "learning_rate_0";
        return program.add({.name = name, .dtype = DType::Float32, .shape = Shape{2, 2}, .persistable = kept});
    }

    void initialize(const std::string& name) {
        Op fill{.type = "fill_constant", .outputs = {{"Out", {id(m_startup, name)}}}};
        fill.attributes.set("value", 0.5);
        m_startup.blocks[0].ops.push_back(std::move(fill));
    }

    void add(const std::string& device, const std::string& type, const Texts& inputs, const Texts& outputs,
             std::int64_t role) {
        Op added{.type = type, .inputs = {{"X", {}}}, .outputs = {{"Out", {}}}, .role = roleFromCode(role)};
        for (const std::string& name : inputs)
            added.inputs[0].variables.push_back(id(m_main, name));
        for (const std::string& name : outputs)
            added.outputs[0].variables.push_back(id(m_main, name));
        added.attributes.set("op_device", device);
        added.attributes.set("op_role", role);
        m_main.blocks[0].ops.push_back(std::move(added));
    }

    /// A sum has the device of its last part, and stands just before its reader; a parameter's comes last.
    void addBackward(const std::set<std::string>& live) {
        std::map<std::string, int> uses;
        std::map<std::string, Texts> parts;
        std::map<std::string, std::string> devices;
        for (const Node& node : m_forward)
            for (const std::string& name : node.inputs)
                ++uses[name];
        const auto sum = [&](const std::string& name) {
            if (uses[name] > 1)
                add(devices[name], "sum", parts[name], {name + "@GRAD"}, 1);
        };
        add(m_forward.back().device, "fill_constant", {}, {m_forward.back().output + "@GRAD"}, 257);
        for (auto node = m_forward.rbegin(); node != m_forward.rend(); ++node) {
            if (!live.contains(node->output))
                continue;
            sum(node->output);
            Texts inputs = node->inputs, outputs;
            inputs.push_back(node->output + "@GRAD");
            for (const std::string& name : node->inputs) {
                if (!live.contains(name))
                    continue;
                outputs.push_back(uses[name] > 1 ? fmt::format("{}@GRAD@RENAME@block0@{}", name, parts[name].size())
                                                 : name + "@GRAD");
                parts[name].push_back(outputs.back());
                devices[name] = node->device;
            }
            add(node->device, node->type == "scale" ? "scale" : node->type + "_grad", inputs, outputs, 1);
        }
        for (const std::string& name : live)
            if (name.starts_with("w"))
                sum(name);
    }

    std::vector<Node> m_forward;
    Program m_main;
    Program m_startup;
};

struct SplitOutcome {
    ps::Plan plan;
    std::optional<heter::Split> split;

    std::string message(std::string_view code) const {
        const auto found = std::ranges::find(plan.findings, code, &Finding::code);
        return found == plan.findings.end() ? "" : found->message;
    }
    Texts crossing(std::size_t boundary) const {
        Texts names;
        for (const heter::Crossing& one : split.value().boundaries.at(boundary).variables)
            names.push_back(one.variable.name);
        return names;
    }
};

SplitOutcome splitOf(const ps::Request& request) {
    SplitOutcome outcome{.plan = must(ps::planJob(request))};
    outcome.split = must(heter::splitJob(request, outcome.plan));
    return outcome;
}

/// A value is a hash of the expression that made it, so two are equal only if they were computed alike.
using Expressions = std::map<std::string, std::uint64_t>;

void evaluate(const Program& program, const Op& op, Expressions& scope) {
    RandomKey key = RandomKey(0).with(op.type);
    for (const std::string& name : heter::readsOf(program, op))
        key = key.with(scope.at(name));
    for (const std::string& name : heter::writesOf(program, op))
        scope[name] = key.with(name).bits(0);
}

/// Runs each stage in its own scope, and copies only what the messages name. It gives what the servers get.
Expressions runStages(const heter::Split& split, const Expressions& weights, const Expressions& data) {
    std::vector<Expressions> scopes(split.stages.size(), weights);
    scopes[0].insert(data.begin(), data.end());
    Expressions sent;
    std::vector<std::pair<int, int>> queue = {{0, 0}};
    for (std::size_t next = 0; next < queue.size(); ++next) {
        const int stage = queue[next].first;
        const Program& program = *split.stages[stage].program;
        for (const Op& op : program.blocks[queue[next].second].ops) {
            if (op.type == "send") {
                const std::string name = heter::readsOf(program, op).front();
                // A gradient that is sent twice adds up, and so differs.
                sent[name] += scopes[stage].at(name);
            } else if (op.type == "send_and_recv") {
                const bool forward = op.attributes.string("mode") == "forward";
                const int to = forward ? stage + 1 : stage - 1;
                const Texts names = op.attributes.strings("send_var_name").value();
                for (const std::string& name : names)
                    if (name != "microbatch_id")
                        scopes[to][name] = scopes[stage].at(name);
                queue.emplace_back(to, forward || to == 0 ? 1 : 2);
            } else {
                evaluate(program, op, scopes[stage]);
            }
        }
    }
    return sent;
}

HeterModel threeStages(const std::string& lastWeight) {
    HeterModel model;
    model.layer("cpu", "x", "w0", "a").layer("gpu", "a", "w1", "b").layer("cpu", "b", lastWeight, "c");
    return model.op("cpu", "elementwise_sub", {"c", "label"}, "loss");
}

} // namespace

class HeterSplitTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void relaysTheLabelAndSendsEachGradientOnce() {
        const SplitOutcome outcome = splitOf(threeStages("w2").request({3, 2}));
        QCOMPARE(outcome.plan.findings.size(), 1U);
        QCOMPARE(outcome.message("relayed_tensor"), "Stage 1 (gpu) only passes on label.");
        QCOMPARE(outcome.crossing(0), (Texts{"a", "label"}));
        QCOMPARE(outcome.crossing(1), (Texts{"b", "label"}));
        QCOMPARE(outcome.crossing(3), Texts{"a@GRAD"});
        const heter::Stage& middle = outcome.split->stages[1];
        QCOMPARE(middle.forward.entrance.at("label"), "Relayed for op 6 (elementwise_sub) in stage 2.");
        QCOMPARE(middle.sends, Texts{"w1@GRAD"});
        QCOMPARE(middle.tables, std::vector<int>{1});
        QCOMPARE(outcome.plan.tables.back().trainers, 6);
    }

    void splitsATiedWeightWherePaddleCannot() {
        const SplitOutcome outcome = splitOf(threeStages("w1").request({1, 1}));
        VERIFY_CONTAINS(outcome.message("paddle_missplit"), "(sum) starts a run of its own");
        QCOMPARE(outcome.crossing(2), (Texts{"b@GRAD", "w1@GRAD@RENAME@block0@0"}));
        QCOMPARE(outcome.split->stages[1].sends, Texts{"w1@GRAD"});
        QVERIFY(outcome.split->stages[2].sends.empty());
    }

    void keepsTheGradientOfScaleBackward() {
        HeterModel model;
        model.layer("cpu", "x", "w0", "a").layer("gpu", "a", "w1", "b").op("gpu", "scale", {"b"}, "c");
        const SplitOutcome outcome = splitOf(model.op("gpu", "mean", {"c"}, "loss").request({1}));
        VERIFY_CONTAINS(outcome.message("paddle_missplit"), "op 8 (scale) in the wrong half");
        QCOMPARE(outcome.split->stages[1].backward.ops, (std::vector<int>{7, 8, 9, 10}));
    }

    void refusesWhatCannotBeSplit() {
        HeterModel idle;
        idle.layer("cpu", "x", "w0", "a").op("xpu", "abs", {"side"}, "b").op("gpu", "add", {"a", "b"}, "loss");
        const SplitOutcome outcome = splitOf(idle.request({1, 1}));
        QVERIFY(!outcome.split && outcome.plan.refused);
        VERIFY_CONTAINS(outcome.message("unpaired_stage"), "op 2 (abs)");
        VERIFY_CONTAINS(splitOf(threeStages("w2").request({1})).message("stage_count"), "2 stages");
        VERIFY_CONTAINS(splitOf(HeterModel().layer("gpu", "x", "w", "a").request({1})).message("first_stage_not_cpu"),
                        "op 0");
        VERIFY_CONTAINS(splitOf(threeStages("w2").request({1}, true)).message("no_joint"), "Party A");
    }

    void randomProgramsGiveTheOneDeviceGradients() {
        const Texts devices = {"cpu", "gpu", "xpu"};
        const Texts types = {"matmul_v2", "elementwise_mul", "scale"};
        for (std::uint64_t seed = 0; seed < 80; ++seed) {
            std::uint64_t draws = 0;
            const auto pick = [&](std::size_t count) { return RandomKey(seed).bits(++draws) % count; };
            HeterModel model;
            model.layer("cpu", "x", "w0", "v");
            Texts values = {"x", "label", "v"};
            std::vector<int> workers;
            std::size_t device = 0;
            for (int index = 0; index < 10; ++index) {
                if (index == 5 || pick(4) == 0) {
                    device = (device + 1 + pick(2)) % 3;
                    workers.push_back(1);
                }
                const std::string other = pick(2) == 0 ? fmt::format("w{}", pick(3)) : values[pick(values.size())];
                model.op(devices[device], types[pick(3)], {values.back(), other}, fmt::format("v{}", index));
                values.push_back(fmt::format("v{}", index));
            }
            const ps::Request request = model.request(workers);
            const Expressions weights = {{"w0", 1}, {"w1", 2}, {"w2", 3}}, data = {{"x", 4}, {"label", 5}};
            Expressions whole = weights, expected;
            whole.insert(data.begin(), data.end());
            const Program& program = *request.programs[0].main;
            for (const Op& op : program.blocks[0].ops) {
                if (op.role == OpRole::Optimize)
                    expected[ps::inputName(program, op, "Grad")] = whole.at(ps::inputName(program, op, "Grad"));
                else
                    evaluate(program, op, whole);
            }
            QVERIFY2(runStages(splitOf(request).split.value(), weights, data) == expected,
                     std::to_string(seed).c_str());
        }
    }

    void saysWhatLeavesAParty() {
        const auto job = [](const std::string& jointInput, const std::string& lossDevice) {
            HeterModel model;
            model.layer("gpu:0", "x", "w0", "a").op("gpu:0", "concat", {"a", "x"}, "mixed");
            model.op("gpu:2", "assign", {jointInput}, "cut").layer("gpu:1", "y", "w1", "b");
            model.op("gpu:3", "add", {"cut", "b"}, "c").op(lossDevice, "sub", {"c", "label"}, "loss");
            return splitOf(model.request({1}, true));
        };
        const SplitOutcome leaky = job("mixed", "gpu:1");
        QCOMPARE(leaky.crossing(0), Texts{"cut"});
        QCOMPARE(leaky.crossing(1), Texts{"cut@GRAD"});
        QCOMPARE(leaky.message("raw_data_leaves"), "The raw input 'x' leaves party A in 'cut', unencrypted.");
        VERIFY_CONTAINS(job("label", "gpu:1").message("raw_data_leaves"), "the label 'label'");
        QCOMPARE(job("a", "gpu:1").message("raw_data_leaves"), "");
        VERIFY_CONTAINS(job("mixed", "").message("party_order"), "Party A reads 'c'");
    }

    void aValueThatBypassesTheJointIsNotOnPaddlesList() {
        HeterModel model;
        model.layer("gpu:0", "x", "w0", "a").op("gpu:2", "assign", {"a"}, "cut").layer("gpu:1", "y", "w1", "b");
        model.op("gpu:3", "add", {"cut", "b"}, "c").op("gpu:1", "mul", {"c", "a"}, "loss");
        const SplitOutcome outcome = splitOf(model.request({1}, true));
        QCOMPARE(outcome.crossing(0), (Texts{"a", "cut"}));
        VERIFY_CONTAINS(outcome.message("cut_lists_differ"), "needs a, which");
    }

    void aTensorThatCrossesForItsShapeIsUnused() {
        HeterModel model;
        model.layer("cpu", "x", "w0", "a").op("gpu", "fill_any_like", {"side"}, "ones");
        const SplitOutcome outcome = splitOf(model.op("gpu", "mul", {"a", "ones"}, "loss").request({1}));
        VERIFY_CONTAINS(outcome.message("unused_tensor"), "carries side, whose elements");
    }

    void refusesAnOpWithABlock() {
        ps::Request request = threeStages("w2").request({1, 1});
        Program main = *request.programs[0].main;
        main.blocks.emplace_back();
        main.blocks[0].ops[2].blocks = {1};
        request.programs[0].main = std::make_shared<const Program>(std::move(main));
        VERIFY_CONTAINS(splitOf(request).message("control_flow"), "op 2");
    }

    void badInputNamesItsPlace() {
        const auto error = [](const std::string& text) { return test::errorOf(parsePsSection(text, "s.yaml", true)); };
        VERIFY_CONTAINS(error("ps: {heter: {workers: [0]}}"), "s.yaml:1:24");
        VERIFY_CONTAINS(error("ps: {heter: {workers: []}}"), "a number for each stage");
        VERIFY_CONTAINS(error("ps: {mode: geo, heter: {workers: [1]}}"), "GEO");
        VERIFY_CONTAINS(error("ps: {mode: fl, heter: {workers: [1, 1]}}"), "party B");
        VERIFY_CONTAINS(test::errorOf(parsePsSection("ps: {strategy: {is_fl_ps_mode: true}}", "s")), "federated");
    }

    void plansOnTheCommandLine() {
        const test::Scratch scratch;
        const ps::Request request = threeStages("w2").request({1, 1});
        scratch.write("main.pdmodel", must(encodeProgramDesc(*request.programs[0].main)));
        scratch.write("startup.pdmodel", must(encodeProgramDesc(*request.programs[0].startup)));
        const std::string file =
            scratch.write("s.yaml", "program: main.pdmodel\nstartup: startup.pdmodel\nps: {heter: {workers: [1, 1]}}\n")
                .string();
        const test::CommandResult planned = test::runShardscope({"plan", file});
        QCOMPARE(planned.exitCode, 0);
        VERIFY_CONTAINS(planned.out, "From stage 1 (gpu) to stage 2 (cpu): forward_joint_2_3@Heter");
    }
};

SHARDSCOPE_TEST(HeterSplitTest)

} // namespace shardscope

#include "heter_split_test.moc"
