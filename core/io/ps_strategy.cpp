#include "io/ps_strategy.h"

#include "base/text.h"
#include "io/ps_protos.h"

namespace shardscope {
namespace {

constexpr int kMostMicroBatches = 1 << 20;

Result<void> readFleetDesc(const YamlField& field, ps::Config& config) {
    const YamlField* cvm = field.find("use_cvm");
    const bool useCvm = cvm == nullptr || SS_TRY(readSwitch(*cvm));
    for (const YamlField& table : SS_TRY(field.entries())) {
        if (table.key == "dense_table" || table.key == "datanorm_table") {
            config.ignored.push_back(
                {.key = table.key, .why = "Remove it; dense tables follow the optimizer.", .where = table.keyPlace});
        } else if (table.key != "use_cvm") {
            auto fields = SS_TRY(readFleetDescTable(table, useCvm, config.ignored));
            config.tables.push_back({table.key, std::move(fields), table.keyPlace});
        }
    }
    return {};
}

Result<void> addTable(YamlField table, const std::string& name, ps::Config& config) {
    // Paddle's setter spells a field "table_parameters.NAME.accessor.fea_dim".
    const std::string prefix = fmt::format("table_parameters.{}.", name);
    for (YamlField& child : table.children)
        if (child.key.starts_with(prefix))
            child.key.erase(0, prefix.size());
    auto fields = SS_TRY(readTableFields(table, config.ignored));
    config.tables.push_back({name, std::move(fields), table.keyPlace});
    return {};
}

/// A saved strategy has every field, so there only a changed one tells of the user's intent.
Result<void> readAsyncConfigs(const YamlField& field, bool saved, ps::Config& config) {
    const std::map<std::string, std::string> unread = {
        {"max_merge_var_num", "1"}, {"send_queue_size", "16"}, {"independent_recv_thread", "false"},
        {"thread_pool_size", "1"},  {"send_wait_times", "1"},  {"min_send_grad_num_before_recv", "1"}};
    std::vector<std::string> known = {"k_steps",
                                      "use_ps_gpu",
                                      "use_gpu_graph",
                                      "runtime_split_send_recv",
                                      "launch_barrier",
                                      "lr_decay_steps",
                                      "heter_worker_device_guard"};
    for (const auto& [name, usual] : unread) {
        known.push_back(name);
        if (const YamlField* given = field.find(name); given != nullptr && (!saved || given->scalar != usual))
            config.ignored.push_back({.key = "a_sync_configs." + name,
                                      .why = fmt::format("Set FLAGS_communicator_{} in the environment.", name),
                                      .where = given->keyPlace});
    }
    if (!saved)
        SS_TRY(field.allowKeys(known));
    if (const YamlField* steps = field.find("k_steps"))
        config.kSteps = SS_TRY(steps->count(-1));
    if (const YamlField* gpu = field.find("use_ps_gpu"))
        config.gpu = SS_TRY(readSwitch(*gpu));
    return {};
}

Result<void> readTrainerDesc(const YamlField& field, bool saved, ps::Config& config) {
    if (!saved)
        SS_TRY(field.allowKeys({"local_sparse", "remote_sparse", "dump_fields_path", "dump_fields", "dump_param",
                                "stat_var_names", "trainer", "device_worker"}));
    for (const YamlField& child : field.children)
        if (child.key == "local_sparse" || child.key == "remote_sparse")
            for (const std::string& name : SS_TRY(child.texts()))
                (child.key == "local_sparse" ? config.localSparse : config.remoteSparse).push_back(name);
    return {};
}

} // namespace

Result<bool> readSwitch(const YamlField& field) {
    const auto number = parseInteger(field.scalar);
    return number ? *number != 0 : field.flag();
}

Result<void> readStrategy(const YamlField& strategy, bool saved, ps::Config& config) {
    if (!saved)
        SS_TRY(strategy.allowKeys({"auto", "a_sync", "a_sync_configs", "adam_d2sum", "sparse_table_configs",
                                   "fleet_desc_configs", "trainer_desc_configs", "fs_client_param", "pipeline",
                                   "pipeline_configs", "is_fl_ps_mode", "with_coordinator"}));
    for (const YamlField& field : strategy.children) {
        if (field.kind == YamlField::Kind::Null)
            continue;
        if (field.key == "a_sync") {
            config.mode = SS_TRY(readSwitch(field)) ? ps::Mode::Async : ps::Mode::Sync;
        } else if (field.key == "a_sync_configs") {
            SS_TRY(readAsyncConfigs(field, saved, config));
        } else if (field.key == "adam_d2sum") {
            config.adamD2Sum = SS_TRY(readSwitch(field));
        } else if (field.key == "is_fl_ps_mode") {
            config.federated = SS_TRY(readSwitch(field));
        } else if (field.key == "pipeline_configs" && field.find("accumulate_steps") != nullptr) {
            config.microBatches = SS_TRY(field.find("accumulate_steps")->count(1, kMostMicroBatches));
        } else if (field.key == "trainer_desc_configs") {
            SS_TRY(readTrainerDesc(field, saved, config));
        } else if (field.key == "fleet_desc_configs") {
            SS_TRY(readFleetDesc(field, config));
        } else if (field.key == "sparse_table_configs") {
            for (const YamlField& table : SS_TRY(field.entries()))
                SS_TRY(addTable(table, table.key, config));
        } else if (field.key == "downpour_table_param" && field.find("table_name") != nullptr) {
            SS_TRY(addTable(field, field.find("table_name")->scalar, config));
        } else if (field.key == "fs_client_param") {
            SS_TRY(field.allowKeys({"uri", "user", "passwd", "hadoop_bin"}));
            for (const YamlField& child : field.children) {
                auto text = SS_TRY(child.text());
                config.fileSystem.set({child.key, std::move(text)});
            }
        }
    }
    return {};
}

/// A script that sets `a_sync` also sets `k_steps`, but a saved strategy has `a_sync` either way.
Result<bool> leavesModeOpen(const YamlField& strategy, bool saved) {
    const YamlField *automatic = strategy.find("auto"), *async = strategy.find("a_sync_configs");
    const YamlField* steps = async != nullptr ? async->find("k_steps") : nullptr;
    return automatic != nullptr && SS_TRY(readSwitch(*automatic)) && (saved || strategy.find("a_sync") == nullptr) &&
           (steps == nullptr || SS_TRY(steps->count(-1)) < 0);
}

} // namespace shardscope
