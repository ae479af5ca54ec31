#pragma once

// One small model as a job of each kind, for features that must work on all.

#include "io/program_writer.h"
#include "tests/support/heter_jobs.h"
#include "tests/support/jobs.h"

namespace shardscope::test {

struct JobKind {
    std::string name;
    /// Beside the programs, the steps and the fetch.
    std::string keys;
    /// The process that runs the second layer and the loss, one that it sends to, and the name of that message.
    std::string worker, peer, message;
    /// Its input comes from a table.
    bool sparse = false;
    /// It has a one-device twin.
    bool twin = false;

    bool served() const { return keys.starts_with("ps"); }
};

inline const std::vector<JobKind>& jobKinds() {
    const auto served = [](const char* mode, const char* more = "") {
        return fmt::format("ps: {{mode: {}, trainers: 2, servers: 2{}}}\n", mode, more);
    };
    constexpr const char* kStages =
        ", strategy: {pipeline_configs: {accumulate_steps: 2}}, heter: {workers: [1], threads: 2}";
    constexpr const char* kBack = "backward_joint_2_1@Heter";
    static const std::vector<JobKind> kinds = {
        {"auto-parallel", "meshes: {m: {ranks: [0, 1], axes: [dp]}}\nshard: {x: {mesh: m, spec: [dp, null]}}\n",
         "rank 1", "rank 0", "all_reduce", false, true},
        {"sync", served("sync"), "trainer 1", "server 0", "push_dense", false, true},
        {"async", served("async", ", flush_every: 1"), "trainer 1", "server 0", "push_dense", true},
        {"geo", served("geo", ", strategy: {a_sync_configs: {k_steps: 1}}"), "trainer 1", "server 0", "", true},
        {"heter sync", served("sync", kStages), "stage 1 gpu 0", "trainer 0", kBack, false, true},
        {"heter async", served("async", kStages), "stage 1 gpu 0", "trainer 0", kBack, true},
        {"federated", served("fl", ", heter: {workers: [1]}"), "party B 0", "party A 0", "backward_joint_2_1@fl_ps"}};
    return kinds;
}

/// Runs a test for each kind: the column "kind" has its index.
inline void addJobKinds() {
    QTest::addColumn<int>("kind");
    for (int kind = 0; kind < std::ssize(jobKinds()); ++kind)
        QTest::newRow(jobKinds()[kind].name.c_str()) << kind;
}

/// x [8, 6], or rows of the table "emb"; the layer "a" and tanh give "h"; the layer "b", `mixer` and a reduction give
/// "loss". The devices change after "h". Forward op i is of line 10 + i.
inline DescModel modelOfKind(const JobKind& kind, const std::string& reduction = "reduce_mean",
                             const std::string& mixer = "square") {
    DescModel model;
    if (kind.sparse) {
        model.main.variable(model.main.find(model.feed("ids", {8}))).dtype = DType::Int64;
        model.op("lookup_table_v2", {{"Ids", "ids"}, {"W", model.parameter("emb", {5, 6})}}, {8, 6},
                 {{"remote_prefetch", true}, {"is_sparse", true}, {"padding_idx", std::int64_t{-1}}}, "x");
    } else {
        model.feed("x", {8, 6});
    }
    model.op("tanh", {{"X", model.linear("x", "a", 12)}}, {8, 12}, {}, "h");
    const int cut = model.opCount();
    model.loss(model.op(mixer, {{"X", model.linear("h", "b", 4)}}, {8, 4}, {{"axis", std::int64_t{0}}}, "mixed"),
               reduction);
    for (int index = 0; index < model.opCount(); ++index) {
        Attributes& attributes = model.main.blocks[0].ops[index].attributes;
        attributes.set("op_callstack", std::vector<std::string>{
                                           fmt::format("  File \"net.py\", line {}, in net", 10 + index), "    y"});
        if (kind.name == "federated")
            attributes.set("op_device", fmt::format("gpu:{}", index == cut - 1 ? 2
                                                              : index == cut   ? 3
                                                              : index > cut    ? 1
                                                                               : 0));
        else if (kind.name.starts_with("heter"))
            attributes.set("op_device", std::string(index < cut ? "cpu" : "gpu"));
    }
    return model;
}

/// A folder with the trained model's programs.
class JobOfKind : public Scratch, public JobKind {
public:
    explicit JobOfKind(int kind) : JobOfKind(jobKinds()[kind], modelOfKind(jobKinds()[kind])) {}
    JobOfKind(const JobKind& kind, DescModel model) : JobKind(kind) {
        const ps::ProgramPair programs = trainingSetup(std::move(model)).request.programs.front();
        write("main.pdmodel", must(encodeProgramDesc(*programs.main)));
        write("startup.pdmodel", must(encodeProgramDesc(*programs.startup)));
    }

    /// Writes a scenario of three steps with these further lines.
    std::string scenario(const std::string& more = "", const std::string& file = "job.yaml") const {
        return write(file, "program: main.pdmodel\nstartup: startup.pdmodel\nsteps: 3\nfetch: [loss]\n" + keys + more);
    }
    WorkspacePtr open(const std::string& more = "") const { return openPath(scenario(more)); }
    /// One number of the second layer's weight turns to `value` in step 2.
    std::string edit(const std::string& value) const {
        return fmt::format("edit: {}, variable: b.w, element: 5, set: {}, step: 2", worker, value);
    }
};

} // namespace shardscope::test
