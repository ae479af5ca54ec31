#pragma once

// Jobs small enough to work out by hand.

#include "io/npz.h"
#include "io/program_writer.h"
#include "tests/support/test.h"
#include "workspace/ps_run.h"

#include <algorithm>

namespace shardscope::test {

class PsPrograms {
public:
    using Names = std::vector<std::pair<std::string, std::string>>;

    Op& add(const std::string& type, const Names& inputs, const Names& outputs, OpRole role = OpRole::Forward) {
        return addTo(main, type, inputs, outputs, role);
    }

    void parameter(const std::string& name, const Shape& shape, double value) {
        for (Program* program : {&main, &startup})
            program->add({.name = name, .dtype = DType::Float32, .shape = shape, .persistable = true});
        fill(startup, name, shape, value, OpRole::Forward);
    }

    /// The mean of `last` as "loss", and the backward pass as far as the gradient of `last`.
    void meanLoss(const std::string& last) {
        add("mean", {{"X", last}}, {{"Out", "loss"}});
        fill(main, "loss@GRAD", {1}, 1, OpRole::Backward);
        add("mean_grad", {{"X", last}, {"Out@GRAD", "loss@GRAD"}}, {{"X@GRAD", last + "@GRAD"}}, OpRole::Backward);
    }

    void sgd(const std::string& name) {
        add("sgd", {{"Param", name}, {"Grad", name + "@GRAD"}, {"LearningRate", "learning_rate_0"}},
            {{"ParamOut", name}}, OpRole::Optimize)
            .attributes.set("op_role_var", std::vector<std::string>{name, name + "@GRAD"});
    }

    /// The first op of a type.
    Op& op(const std::string& type) { return *std::ranges::find(main.blocks[0].ops, type, &Op::type); }

    /// Adds an op before the optimizer's.
    Op& insert(const std::string& type, const Names& inputs, const Names& outputs, OpRole role) {
        add(type, inputs, outputs, role);
        std::vector<Op>& ops = main.blocks[0].ops;
        const auto place = std::ranges::find_if(ops, [](const Op& one) { return !one.input("Param").empty(); });
        std::rotate(place, ops.end() - 1, ops.end());
        return *place;
    }

    /// Turns each SGD op into Adam.
    void useAdam() {
        for (std::size_t index = 0; index < main.blocks[0].ops.size(); ++index) {
            Op& update = main.blocks[0].ops[index];
            if (update.type != "sgd")
                continue;
            update.type = "adam";
            const Variable trained = main.variable(update.input("Param").front());
            for (const auto& [slot, value] :
                 {std::pair{"Moment1", 0.0}, {"Moment2", 0.0}, {"Beta1Pow", 0.9}, {"Beta2Pow", 0.999}}) {
                parameter(trained.name + slot, value == 0 ? trained.shape.value() : Shape{1}, value);
                update.inputs.push_back({slot, {main.find(trained.name + slot)}});
            }
        }
    }

    void writeTo(const Scratch& folder, const std::string& prefix = "") const {
        folder.write(prefix + "main", must(encodeProgramDesc(main)));
        folder.write(prefix + "startup", must(encodeProgramDesc(startup)));
    }

    Program main;
    Program startup;

private:
    static Op& addTo(Program& program, const std::string& type, const Names& inputs, const Names& outputs,
                     OpRole role) {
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

    static void fill(Program& program, const std::string& name, const Shape& shape, double value, OpRole role) {
        Attributes& attributes = addTo(program, "fill_constant", {}, {{"Out", name}}, role).attributes;
        attributes.set("shape", shape);
        attributes.set("dtype", std::int64_t{5});
        attributes.set("value", value);
    }
};

/// loss = mean(emb[ids] + bias), under SGD at the rate 0.5. The bias starts at 1, and its gradient is 0.5. So is a
/// sample's, in each of two columns.
inline PsPrograms embeddingJob(std::int64_t height = 100'000'000'000, std::int64_t width = 2,
                               const std::string& bias = "bias", const std::string& entry = "none") {
    PsPrograms job;
    job.parameter("learning_rate_0", {1}, 0.5);
    job.parameter("emb", {height, width}, 0);
    job.parameter(bias, {width}, 1);
    job.main.add({.name = "ids", .dtype = DType::Int64, .shape = Shape{-1, 1}});
    Attributes lookup;
    lookup.set("remote_prefetch", true);
    lookup.set("is_sparse", true);
    lookup.set("entry", entry);
    job.add("lookup_table", {{"Ids", "ids"}, {"W", "emb"}}, {{"Out", "rows"}}).attributes = lookup;
    job.add("elementwise_add", {{"X", "rows"}, {"Y", bias}}, {{"Out", "sum"}});
    job.meanLoss("sum");
    job.add("elementwise_add_grad", {{"X", "rows"}, {"Y", bias}, {"Out@GRAD", "sum@GRAD"}},
            {{"X@GRAD", "rows@GRAD"}, {"Y@GRAD", bias + "@GRAD"}}, OpRole::Backward);
    job.add("lookup_table_grad", {{"W", "emb"}, {"Ids", "ids"}, {"Out@GRAD", "rows@GRAD"}}, {{"W@GRAD", "emb@GRAD"}},
            OpRole::Backward)
        .attributes = lookup;
    job.sgd(bias);
    job.sgd("emb");
    return job;
}

/// The embedding job, with two files of one batch each: "a" has the ids 3 and 2^64 - 4, and "b" has 3 twice.
class PsFolder : public Scratch {
public:
    explicit PsFolder(const PsPrograms& programs = embeddingJob()) {
        programs.writeTo(*this);
        write("a", "1 3\r\n\r\n1 18446744073709551612\r\n");
        write("b", "1 3\n1 3\n");
    }

    /// With 0 steps it runs to the end of the data.
    Result<WorkspacePtr> run(const std::string& ps, int steps = 2, const std::string& files = "a") const {
        return open(fmt::format("{}data: {{files: [{}], slots: [ids], batch_size: 2}}\nps: {{{}, strategy: {{{}}}}}",
                                steps > 0 ? fmt::format("steps: {}\n", steps) : "", files, ps, strategy));
    }

    Result<WorkspacePtr> open(const std::string& keys) const {
        Progress progress;
        return openWorkspace({write("s.yaml", "program: main\nstartup: startup\nfetch: [loss]\n" + more + "\n" + keys)},
                             options, progress);
    }

    /// Plain SGD at the rate 1, on 4 shards, with these further fields of the table and of its accessor.
    void configure(const std::string& table, const std::string& accessor = "") {
        const std::string rule = "{name: SparseNaiveSGDRule, naive: {learning_rate: 1, initial_range: 0}}";
        strategy = fmt::format("sparse_table_configs: {{emb: {{shard_num: 4, {} accessor: {{{} embed_sgd_param: {}, "
                               "embedx_sgd_param: {}}}}}}}",
                               table, accessor, rule, rule);
    }

    std::string strategy = "fleet_desc_configs: {use_cvm: false, emb: {sparse_shard_num: 4, sparse_embedx_dim: 1, "
                           "sparse_embedx_threshold: 0, sparse_optimizer: naive, sparse_learning_rate: 1, "
                           "sparse_initial_range: 0}}";
    /// Further lines of the scenario.
    std::string more;
    OpenOptions options;
};

/// Of the first table, after the last step.
inline ps::Floats rowOf(const WorkspacePtr& workspace, ps::Key key) {
    const auto& stores = psRunOf(*workspace)->tables.at(0).byServer;
    const std::span<const float> row = stores.at(stores.front()->layout().serverOf(key))->find(key);
    return {row.begin(), row.end()};
}

inline std::vector<double> lossesOf(const WorkspacePtr& workspace, std::size_t trainer = 0) {
    std::vector<double> losses;
    for (const Tensor& loss : psRunOf(*workspace)->byTrainer.at(trainer).at("loss"))
        losses.push_back(loss.at(0));
    return losses;
}

/// The message of the first finding with this code, or "".
inline std::string findingText(const WorkspacePtr& workspace, std::string_view code) {
    const auto found = std::ranges::find(workspace->findings, code, &Finding::code);
    return found == workspace->findings.end() ? "" : found->message;
}

} // namespace shardscope::test
