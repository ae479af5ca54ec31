#include "io/ps_scenario.h"

#include "base/text.h"
#include "io/file_content.h"
#include "io/ps_protos.h"
#include "io/settings_file.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using Field = YamlField;
using Reals = std::vector<double>;
using Texts = std::vector<std::string>;

constexpr int kMostProcesses = 4096;
constexpr int kMostMicroBatches = 1 << 20;

/// One table of `fleet_desc_configs`. This older spelling sets every field, and so has other defaults.
class FleetDescReader {
public:
    FleetDescReader(const Field& table, bool cvm) : m_table(table), m_cvm(cvm) {}

    Result<ps::Settings> read(std::vector<ps::Setting>& ignored) {
        SS_TRY(m_table.allowKeys(knownKeys()));
        const bool ssd = SS_TRY(choose("sparse_table_class", {"DownpourSparseTable", "DownpourSparseSSDTable"})) == 1;
        derive("table_class", std::string(ssd ? "SSDSparseTable" : "MemorySparseTable"), "sparse_table_class");
        SS_TRY(copy("shard_num", "sparse_shard_num", std::int64_t{1000}));
        SS_TRY(copy("enable_sparse_table_cache", "sparse_enable_cache", true));
        SS_TRY(copy("sparse_table_cache_rate", "sparse_cache_rate", 0.00055));
        SS_TRY(copy("sparse_table_cache_file_num", "sparse_cache_file_num", std::int64_t{16}));
        SS_TRY(copy("use_gpu_graph", "use_gpu_graph", false));
        const Texts classes = {"DownpourCtrAccessor",     "DownpourCtrDoubleAccessor",
                               "DownpourUnitAccessor",    "DownpourDoubleUnitAccessor",
                               "DownpourCtrDymfAccessor", "DownpourSparseValueAccessor"};
        const std::size_t chosen = SS_TRY(choose("sparse_accessor_class", classes));
        SS_TRY(readAccessor(classes[chosen]));
        const bool oneRule = chosen < 2;
        SS_TRY(readRule("accessor.embed_sgd_param.", oneRule ? "" : "embed_"));
        SS_TRY(readRule("accessor.embedx_sgd_param.", oneRule ? "" : "embedx_"));
        SS_TRY(copy("accessor.graph_sgd_param.nodeid_slot", "nodeid_slot", std::int64_t{9008}));
        SS_TRY(copy("accessor.graph_sgd_param.feature_learning_rate", "feature_learning_rate", 0.05));
        for (const Field& field : m_table.children)
            if (std::ranges::count(m_used, field.key) == 0)
                ignored.push_back({.key = field.key,
                                   .why = "Remove it; this accessor class and its rules do not read it.",
                                   .where = field.keyPlace});
        return std::move(m_settings);
    }

private:
    static Texts knownKeys() {
        Texts keys = {"feature_learning_rate", "nodeid_slot", "use_gpu_graph"};
        for (const std::string_view name :
             split("table_class compress_in_save shard_num accessor_class fea_dim embedx_dim embedx_threshold "
                   "nonclk_coeff click_coeff base_threshold delta_threshold delta_keep_days delete_after_unseen_days "
                   "show_click_decay_rate delete_threshold converter deconverter enable_cache cache_rate "
                   "cache_file_num ada_epsilon ssd_unseenday_threshold load_filter_slots save_filter_slots zero_init",
                   ' '))
            keys.push_back(fmt::format("sparse_{}", name));
        for (const char* prefix : {"", "embed_", "embedx_"})
            for (const char* name : {"optimizer", "learning_rate", "weight_bounds", "initial_range", "initial_g2sum",
                                     "beta1_decay_rate", "beta2_decay_rate"})
                keys.push_back(fmt::format("{}sparse_{}", prefix, name));
        return keys;
    }

    const Field* use(const std::string& name) { return m_table.find(m_used.emplace_back(name)); }

    Result<std::size_t> choose(const std::string& name, const Texts& choices) {
        const Field* field = use(name);
        return field != nullptr ? field->choice(choices) : 0;
    }

    /// Sets `key` to a value that follows from the user's `name`.
    void derive(const std::string& key, AttributeValue value, const std::string& name) {
        if (const Field* field = m_table.find(name))
            m_settings.set({.key = key, .value = std::move(value), .where = field->keyPlace});
        else
            m_settings.set(
                {key, std::move(value), ps::Source::Filled, "default of fleet_desc_configs", m_table.keyPlace});
    }

    Result<void> copy(const std::string& key, const std::string& name, AttributeValue value) {
        if (const Field* field = use(name))
            value = SS_TRY(readTableValue(*field, key));
        derive(key, std::move(value), name);
        return {};
    }

    Result<void> readAccessor(const std::string& chosen) {
        const std::string accessor = !m_cvm                                       ? "SparseAccessor"
                                     : chosen.find("Double") != std::string::npos ? "CtrDoubleAccessor"
                                     : chosen.find("Dymf") != std::string::npos   ? "CtrDymfAccessor"
                                                                                  : "CtrCommonAccessor";
        derive("accessor.accessor_class", accessor, "sparse_accessor_class");
        SS_TRY(copy("accessor.embedx_dim", "sparse_embedx_dim", std::int64_t{8}));
        derive("accessor.fea_dim", m_settings.integer("accessor.embedx_dim") + 3, "sparse_embedx_dim");
        SS_TRY(copy("accessor.embedx_threshold", "sparse_embedx_threshold", std::int64_t{10}));
        const std::string counters = "accessor.ctr_accessor_param.";
        const std::pair<std::string, AttributeValue> defaults[] = {{"nonclk_coeff", 0.1},
                                                                   {"click_coeff", 1.0},
                                                                   {"base_threshold", 1.5},
                                                                   {"delta_threshold", 0.25},
                                                                   {"delta_keep_days", 16.0},
                                                                   {"show_click_decay_rate", 0.98},
                                                                   {"delete_threshold", 0.8},
                                                                   {"delete_after_unseen_days", 30.0},
                                                                   {"ssd_unseenday_threshold", std::int64_t{1}},
                                                                   {"zero_init", true},
                                                                   {"load_filter_slots", Reals()},
                                                                   {"save_filter_slots", Reals()}};
        for (const auto& [name, value] : defaults)
            SS_TRY(copy(counters + name, "sparse_" + name, value));
        derive(counters + "show_scale", chosen != "DownpourUnitAccessor", "sparse_accessor_class");
        for (const std::int64_t mode : {1, 2}) {
            const std::string save = fmt::format("accessor.table_accessor_save_param.{}.", mode - 1);
            derive(save + "param", mode, "");
            SS_TRY(copy(save + "converter", "sparse_converter", std::string()));
            SS_TRY(copy(save + "deconverter", "sparse_deconverter", std::string()));
        }
        return {};
    }

    Result<void> readRule(const std::string& key, const std::string& part) {
        const std::string prefix = part + "sparse_";
        const Texts rules = {"SparseAdaGradSGDRule", "SparseAdaGradV2SGDRule", "StdAdaGradSGDRule",
                             "SparseNaiveSGDRule",   "SparseAdamSGDRule",      "SparseSharedAdamSGDRule"};
        const std::size_t chosen = SS_TRY(
            choose(prefix + "optimizer", {"adagrad", "adagrad_v2", "std_adagrad", "naive", "adam", "shared_adam"}));
        derive(key + "name", rules[chosen], prefix + "optimizer");
        const bool adagrad = chosen<3, adam = chosen> 3;
        const std::string rule = key + (adagrad ? "adagrad." : adam ? "adam." : "naive.");
        const auto field = [&](const char* name, AttributeValue value) {
            return copy(rule + name, prefix + name, std::move(value));
        };
        SS_TRY(field("learning_rate", adam ? 0.001 : 0.05));
        if (adagrad && part == "embed_")
            derive(rule + "initial_range", 0.0, "");
        else
            SS_TRY(field("initial_range", 0.0001));
        if (adagrad)
            SS_TRY(field("initial_g2sum", 3.0));
        if (adam) {
            SS_TRY(field("beta1_decay_rate", 0.9));
            SS_TRY(field("beta2_decay_rate", 0.999));
            SS_TRY(field("ada_epsilon", 1e-8));
        }
        return field("weight_bounds", Reals{-10, 10});
    }

    const Field& m_table;
    bool m_cvm;
    Texts m_used;
    ps::Settings m_settings;
};

Result<bool> readSwitch(const Field& field) {
    const auto number = parseInteger(field.scalar);
    return number ? *number != 0 : field.flag();
}

Result<fs::path> readPath(const Field& field, const fs::path& scenario) {
    if (field.kind != Field::Kind::Scalar || field.scalar.empty())
        return field.mustBe("the path of a file");
    std::string written = field.scalar;
    if (std::error_code error; !fs::exists(scenario.parent_path() / written, error))
        std::ranges::replace(written, '\\', '/'); // written on Windows
    return scenario.parent_path() / written;
}

Result<void> readFleetDesc(const Field& field, ps::Config& config) {
    const Field* cvm = field.find("use_cvm");
    const bool useCvm = cvm == nullptr || SS_TRY(readSwitch(*cvm));
    for (const Field& table : SS_TRY(field.entries())) {
        if (table.key == "dense_table" || table.key == "datanorm_table")
            config.ignored.push_back(
                {.key = table.key, .why = "Remove it; dense tables follow the optimizer.", .where = table.keyPlace});
        else if (table.key != "use_cvm")
            config.tables.push_back(
                {table.key, SS_TRY(FleetDescReader(table, useCvm).read(config.ignored)), table.keyPlace});
    }
    return {};
}

Result<void> addTable(Field table, const std::string& name, ps::Config& config) {
    // Paddle's setter spells a field "table_parameters.NAME.accessor.fea_dim".
    const std::string prefix = fmt::format("table_parameters.{}.", name);
    for (Field& child : table.children)
        if (child.key.starts_with(prefix))
            child.key.erase(0, prefix.size());
    config.tables.push_back({name, SS_TRY(readTableFields(table, config.ignored)), table.keyPlace});
    return {};
}

/// A saved strategy has every field, so there only a changed one tells of the user's intent.
Result<void> readAsyncConfigs(const Field& field, bool saved, ps::Config& config) {
    const std::map<std::string, std::string> unread = {
        {"max_merge_var_num", "1"}, {"send_queue_size", "16"}, {"independent_recv_thread", "false"},
        {"thread_pool_size", "1"},  {"send_wait_times", "1"},  {"min_send_grad_num_before_recv", "1"}};
    Texts known = {"k_steps",
                   "use_ps_gpu",
                   "use_gpu_graph",
                   "runtime_split_send_recv",
                   "launch_barrier",
                   "lr_decay_steps",
                   "heter_worker_device_guard"};
    for (const auto& [name, usual] : unread) {
        known.push_back(name);
        if (const Field* given = field.find(name); given != nullptr && (!saved || given->scalar != usual))
            config.ignored.push_back({.key = "a_sync_configs." + name,
                                      .why = fmt::format("Set FLAGS_communicator_{} in the environment.", name),
                                      .where = given->keyPlace});
    }
    if (!saved)
        SS_TRY(field.allowKeys(known));
    if (const Field* steps = field.find("k_steps"))
        config.kSteps = SS_TRY(steps->count(-1));
    if (const Field* gpu = field.find("use_ps_gpu"))
        config.gpu = SS_TRY(readSwitch(*gpu));
    return {};
}

Result<void> readTrainerDesc(const Field& field, bool saved, ps::Config& config) {
    if (!saved)
        SS_TRY(field.allowKeys({"local_sparse", "remote_sparse", "dump_fields_path", "dump_fields", "dump_param",
                                "stat_var_names", "trainer", "device_worker"}));
    for (const Field& child : field.children)
        if (child.key == "local_sparse" || child.key == "remote_sparse")
            for (const std::string& name : SS_TRY(child.texts()))
                (child.key == "local_sparse" ? config.localSparse : config.remoteSparse).push_back(name);
    return {};
}

/// `saved` marks the tree of a text proto, which also has the fields of Paddle's other strategies.
Result<void> readStrategy(const Field& strategy, bool saved, ps::Config& config) {
    if (!saved)
        SS_TRY(strategy.allowKeys({"auto", "a_sync", "a_sync_configs", "adam_d2sum", "sparse_table_configs",
                                   "fleet_desc_configs", "trainer_desc_configs", "fs_client_param", "pipeline",
                                   "pipeline_configs", "is_fl_ps_mode", "with_coordinator"}));
    for (const Field& field : strategy.children) {
        if (field.kind == Field::Kind::Null)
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
            for (const Field& table : SS_TRY(field.entries()))
                SS_TRY(addTable(table, table.key, config));
        } else if (field.key == "downpour_table_param" && field.find("table_name") != nullptr) {
            SS_TRY(addTable(field, field.find("table_name")->scalar, config));
        } else if (field.key == "fs_client_param") {
            SS_TRY(field.allowKeys({"uri", "user", "passwd", "hadoop_bin"}));
            for (const Field& child : field.children)
                config.fileSystem.set({child.key, SS_TRY(child.text())});
        }
    }
    return {};
}

/// A script that sets `a_sync` also sets `k_steps`, but a saved strategy has `a_sync` either way.
Result<bool> leavesModeOpen(const Field& strategy, bool saved) {
    const Field *automatic = strategy.find("auto"), *async = strategy.find("a_sync_configs");
    const Field* steps = async != nullptr ? async->find("k_steps") : nullptr;
    return automatic != nullptr && SS_TRY(readSwitch(*automatic)) && (saved || strategy.find("a_sync") == nullptr) &&
           (steps == nullptr || SS_TRY(steps->count(-1)) < 0);
}

Result<void> readServerFlag(const Field& variable, ps::Config& config) {
    Texts names = ps::serverFlagNames();
    for (std::string& name : names)
        name.insert(0, "FLAGS_pserver_");
    if (std::ranges::count(names, variable.key) == 0)
        config.unmodelled.push_back(
            {.key = variable.key, .why = suggestion(variable.key, names), .where = variable.keyPlace});
    else
        config.environment[variable.key] = parseInteger(variable.scalar) ? SS_TRY(variable.count(0, 1'000'000))
                                           : SS_TRY(variable.flag())     ? 1
                                                                         : 0;
    return {};
}

Result<void> readEnvironment(const Field& field, ps::Config& config) {
    for (const Field& variable : SS_TRY(field.entries())) {
        if (variable.key == "CPU_NUM" || variable.key.starts_with("FLAGS_communicator_"))
            config.environment[variable.key] = SS_TRY(variable.count(variable.key == "CPU_NUM" ? 1 : 0));
        else if (variable.key.starts_with("FLAGS_pserver_"))
            SS_TRY(readServerFlag(variable, config));
        else if (variable.key == "PADDLE_TRAINERS_NUM")
            config.trainers = SS_TRY(variable.count(1, kMostProcesses));
        else if (variable.key == "PADDLE_PSERVERS_IP_PORT_LIST")
            config.servers = static_cast<int>(std::ranges::count(SS_TRY(variable.text()), ',')) + 1;
        else if (variable.key == "PADDLE_ALL_HETER_TRAINER_IP_PORT_LIST" && !config.isSplit())
            return fail(variable.keyPlace, "this is a heter job; give its stages' sizes as 'workers' under 'heter'");
        if (config.servers > kMostProcesses)
            return fail(variable.where, "this lists {} servers, past the limit of {}", config.servers, kMostProcesses);
    }
    return {};
}

/// Numbers and lists of them. A switch counts as 0 or 1.
Result<void> readSchedulerArgument(const Field& argument, ps::Config& config) {
    // A scenario's keys are read in lower case.
    const std::string key = argument.key == "t_max" ? "T_max" : argument.key;
    Reals list;
    for (const Field& item : argument.children) {
        const auto number = parseReal(item.scalar);
        if (!number)
            return item.mustBe("a number");
        list.push_back(*number);
    }
    if (!list.empty())
        config.schedule.set({.key = key, .value = list, .where = argument.keyPlace});
    else if (const auto number = parseReal(argument.scalar); number || argument.flag().value_or(false))
        config.schedule.set({.key = key, .value = number.value_or(1), .where = argument.keyPlace});
    return {};
}

Result<void> readHeter(const Field& heter, ps::Config& config) {
    // Its other keys are read, and checked, by the heter job.
    const Field& workers = *SS_TRY(heter.require("workers"));
    for (const Field& count : SS_TRY(workers.items()))
        config.heterWorkers.push_back(SS_TRY(count.count(1, kMostProcesses)));
    if (config.heterWorkers.empty())
        return fail(workers.where, "'workers' needs a number for each stage after the first");
    return {};
}

Result<void> checkSplit(const PsSection& section, bool allowed) {
    const ps::Config& config = section.config;
    if (!allowed)
        return fail(config.where,
                    "this takes a job that is not split; open a heter or federated one with 'plan', 'run' or "
                    "'heter'");
    if (config.mode == ps::Mode::Geo || config.kSteps > 0 || config.gpu)
        return fail(config.where, "Paddle does not split a GEO or GPU-PS job, so it cannot be heter or federated");
    if (!section.others.empty() || !config.localSparse.empty() || !config.remoteSparse.empty())
        return fail(config.where, "a heter or federated job cannot have 'other_programs', 'local_sparse' or "
                                  "'remote_sparse'");
    if (config.federated && config.heterWorkers.size() != 1)
        return fail(config.where, "a federated job has one number in 'workers': that of party B");
    return {};
}

} // namespace

Result<PsSection> parsePsSection(std::string_view text, const fs::path& file, bool allowSplit) {
    const Field root = SS_TRY(parseSettings(text, file.string()));
    return readPsSection(*SS_TRY(root.require("ps")), file, allowSplit);
}

Result<PsSection> readPsSection(const Field& section, const fs::path& file, bool allowSplit) {
    // Those after `heter` steer a run, and change nothing in a plan.
    SS_TRY(section.allowKeys({"mode", "trainers", "servers", "strategy", "environment", "inference", "lr_scheduler",
                              "other_programs", "heter", "coordinator", "initial_rows", "actions", "flush_every",
                              "executor", "predict"}));
    PsSection result;
    ps::Config& config = result.config;
    config.where = section.keyPlace;
    if (const Field* heter = section.find("heter"))
        SS_TRY(readHeter(*heter, config));
    if (const Field* environment = section.find("environment"))
        SS_TRY(readEnvironment(*environment, config));
    if (const Field* trainers = section.find("trainers"))
        config.trainers = SS_TRY(trainers->count(1, kMostProcesses));
    if (const Field* servers = section.find("servers"))
        config.servers = SS_TRY(servers->count(1, kMostProcesses));
    if (const Field* strategy = section.find("strategy");
        strategy != nullptr && strategy->kind == Field::Kind::Scalar) {
        result.strategy = SS_TRY(readPath(*strategy, file));
        const Field saved = SS_TRY(parseTextProto(SS_TRY(readContent(result.strategy)), result.strategy.string()));
        if (saved.children.empty())
            return fail(Location{result.strategy.string()}, "the file holds no strategy");
        SS_TRY(readStrategy(saved, true, config));
        result.choosesMode = SS_TRY(leavesModeOpen(saved, true));
    } else if (strategy != nullptr) {
        SS_TRY(readStrategy(*strategy, false, config));
        result.choosesMode = SS_TRY(leavesModeOpen(*strategy, false));
    }
    if (const Field* mode = section.find("mode")) {
        result.choosesMode = false;
        if (lowerCase(mode->scalar) == "fl")
            config.federated = true;
        else
            config.mode = static_cast<ps::Mode>(SS_TRY(mode->choice({"sync", "half_async", "async", "geo"})));
    }
    if (const Field* scheduler = section.find("lr_scheduler")) {
        config.scheduler = SS_TRY(SS_TRY(scheduler->require("class"))->text());
        for (const Field& argument : scheduler->children)
            SS_TRY(readSchedulerArgument(argument, config));
    }
    if (const Field* inference = section.find("inference"))
        result.inference = SS_TRY(readPath(*inference, file));
    if (const Field* others = section.find("other_programs")) {
        for (const Field& other : SS_TRY(others->items())) {
            SS_TRY(other.allowKeys({"program", "startup"}));
            ProgramSource& source = result.others.emplace_back(ProgramSource{.where = other.where});
            source.file = SS_TRY(readPath(*SS_TRY(other.require("program")), file));
            source.startup = SS_TRY(readPath(*SS_TRY(other.require("startup")), file));
        }
    }
    // DistributedInfer starts a job of its own, which is never split.
    if (section.find("predict") != nullptr) {
        config.heterWorkers.clear();
        config.federated = false;
    }
    if (config.federated && !config.isSplit())
        config.heterWorkers = {config.trainers};
    if (config.isSplit())
        SS_TRY(checkSplit(result, allowSplit));
    return result;
}

} // namespace shardscope
