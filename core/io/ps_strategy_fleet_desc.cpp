#include "base/text.h"
#include "io/ps_protos.h"
#include "io/ps_strategy.h"

#include <algorithm>

namespace shardscope {
namespace {

class FleetDescReader {
public:
    FleetDescReader(const YamlField& table, bool cvm) : m_table(table), m_cvm(cvm) {}

    Result<ps::Settings> read(std::vector<ps::Setting>& ignored) {
        SS_TRY(m_table.allowKeys(knownKeys()));
        const bool ssd = SS_TRY(choose("sparse_table_class", {"DownpourSparseTable", "DownpourSparseSSDTable"})) == 1;
        derive("table_class", std::string(ssd ? "SSDSparseTable" : "MemorySparseTable"), "sparse_table_class");
        SS_TRY(copy("shard_num", "sparse_shard_num", std::int64_t{1000}));
        SS_TRY(copy("enable_sparse_table_cache", "sparse_enable_cache", true));
        SS_TRY(copy("sparse_table_cache_rate", "sparse_cache_rate", 0.00055));
        SS_TRY(copy("sparse_table_cache_file_num", "sparse_cache_file_num", std::int64_t{16}));
        SS_TRY(copy("use_gpu_graph", "use_gpu_graph", false));
        const std::vector<std::string> classes = {"DownpourCtrAccessor",     "DownpourCtrDoubleAccessor",
                                                  "DownpourUnitAccessor",    "DownpourDoubleUnitAccessor",
                                                  "DownpourCtrDymfAccessor", "DownpourSparseValueAccessor"};
        const std::size_t chosen = SS_TRY(choose("sparse_accessor_class", classes));
        SS_TRY(readAccessor(classes[chosen]));
        const bool oneRule = chosen < 2;
        SS_TRY(readRule("accessor.embed_sgd_param.", oneRule ? "" : "embed_"));
        SS_TRY(readRule("accessor.embedx_sgd_param.", oneRule ? "" : "embedx_"));
        SS_TRY(copy("accessor.graph_sgd_param.nodeid_slot", "nodeid_slot", std::int64_t{9008}));
        SS_TRY(copy("accessor.graph_sgd_param.feature_learning_rate", "feature_learning_rate", 0.05));
        for (const YamlField& field : m_table.children)
            if (std::ranges::count(m_used, field.key) == 0)
                ignored.push_back({.key = field.key,
                                   .why = "Remove it; this accessor class and its rules do not read it.",
                                   .where = field.keyPlace});
        return std::move(m_settings);
    }

private:
    static std::vector<std::string> knownKeys() {
        std::vector<std::string> keys = {"feature_learning_rate", "nodeid_slot", "use_gpu_graph"};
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

    const YamlField* use(const std::string& name) { return m_table.find(m_used.emplace_back(name)); }

    Result<std::size_t> choose(const std::string& name, const std::vector<std::string>& choices) {
        const YamlField* field = use(name);
        return field != nullptr ? field->choice(choices) : 0;
    }

    /// Sets `key` to a value that follows from the user's `name`.
    void derive(const std::string& key, AttributeValue value, const std::string& name) {
        if (const YamlField* field = m_table.find(name))
            m_settings.set({.key = key, .value = std::move(value), .where = field->keyPlace});
        else
            m_settings.set(
                {key, std::move(value), ps::Source::Filled, "default of fleet_desc_configs", m_table.keyPlace});
    }

    Result<void> copy(const std::string& key, const std::string& name, AttributeValue value) {
        if (const YamlField* field = use(name))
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
                                                                   {"load_filter_slots", std::vector<double>()},
                                                                   {"save_filter_slots", std::vector<double>()}};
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
        const std::vector<std::string> rules = {"SparseAdaGradSGDRule", "SparseAdaGradV2SGDRule",
                                                "StdAdaGradSGDRule",    "SparseNaiveSGDRule",
                                                "SparseAdamSGDRule",    "SparseSharedAdamSGDRule"};
        const std::size_t chosen = SS_TRY(
            choose(prefix + "optimizer", {"adagrad", "adagrad_v2", "std_adagrad", "naive", "adam", "shared_adam"}));
        derive(key + "name", rules[chosen], prefix + "optimizer");
        const bool adagrad = chosen < 3;
        const bool adam = chosen > 3;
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
        return field("weight_bounds", std::vector<double>{-10, 10});
    }

    const YamlField& m_table;
    bool m_cvm;
    std::vector<std::string> m_used;
    ps::Settings m_settings;
};

} // namespace

Result<ps::Settings> readFleetDescTable(const YamlField& table, bool cvm, std::vector<ps::Setting>& ignored) {
    return FleetDescReader(table, cvm).read(ignored);
}

} // namespace shardscope
