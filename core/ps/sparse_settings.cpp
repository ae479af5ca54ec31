// The defaults that Paddle's Python gives a sparse table, and its checks of what the user gave.

#include "ps/planning.h"

#include "base/text.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

using Reals = std::vector<double>;

/// The first or the last number of an initializer.
std::optional<double> numberIn(const std::string& initializer, bool last) {
    const auto parts = split(initializer, '&');
    return parts.size() < 2 ? std::nullopt : parseReal(last ? parts.back() : parts[1]);
}

class SparseSettings {
public:
    SparseSettings(Planning& planning, const Program& main, std::string updateType, std::string rateInitializer,
                   Table& table)
        : m_planning(planning), m_config(planning.request.config), m_main(main), m_updateType(std::move(updateType)),
          m_rateInitializer(std::move(rateInitializer)), m_table(table) {}

    Result<void> configure() {
        if (const auto given = std::ranges::find(m_config.tables, m_table.name, &TableConfig::name);
            given != m_config.tables.end())
            settings() = given->settings;
        settings().fill("table_class", std::string("MemorySparseTable"));
        settings().fill("shard_num", std::int64_t{m_config.gpu ? 37 : 1000});
        settings().fill("enable_sparse_table_cache", true, "default", Source::Unset);
        settings().fill("sparse_table_cache_rate", 0.00055, "default", Source::Unset);
        settings().fill("sparse_table_cache_file_num", std::int64_t{std::min(16, m_config.servers)},
                        "the number of servers, up to 16", m_config.servers < 16 ? Source::Filled : Source::Unset);
        SS_TRY(configureWidths());
        configureCounters();
        SS_TRY(configureRule("accessor.embed_sgd_param."));
        SS_TRY(configureRule("accessor.embedx_sgd_param."));
        settings().fill("accessor.graph_sgd_param.nodeid_slot", std::int64_t{9008});
        settings().fill("accessor.graph_sgd_param.feature_learning_rate", 0.05);
        checkName("table_class", {"MemorySparseTable", "SSDSparseTable", "MemorySparseGeoTable"});
        checkName("accessor.accessor_class",
                  {"SparseAccessor", "CtrCommonAccessor", "CtrDoubleAccessor", "CtrDymfAccessor"});
        warnOfLayout();
        return {};
    }

private:
    Settings& settings() { return m_table.settings; }
    bool corrected() const { return m_planning.request.corrected; }

    Place place(std::string_view key = "") const {
        const Setting* setting = m_table.settings.find(key);
        return {.variable = m_table.name, .source = setting != nullptr ? setting->where : Location()};
    }

    void checkName(const std::string& key, const std::vector<std::string>& known) {
        if (const std::string name = settings().text(key); std::ranges::count(known, name) == 0)
            m_planning.warn("unknown_class",
                            fmt::format("'{}' asks for '{}', which the servers do not have.", m_table.name, name),
                            fmt::format("Name one of {}.", listInWords(known)), place(key));
    }

    /// A pulled row is one weight and `embedx_dim` more; all accessors but SparseAccessor put show and click first.
    Result<void> configureWidths() {
        settings().fill("accessor.accessor_class", std::string(m_config.gpu ? "CtrDymfAccessor" : "SparseAccessor"));
        const std::string accessor = settings().text("accessor.accessor_class");
        const bool plain = accessor == "SparseAccessor";
        const std::int64_t width = m_table.width, embedx = width - (plain ? 1 : 3);
        if (embedx < 0 && settings().find("accessor.embedx_dim") == nullptr)
            return m_planning.refuse(
                "embedding_too_narrow",
                fmt::format("'{}' is {} wide, but {} needs 3 columns for show, click and a weight.", m_table.name,
                            width, accessor),
                "Widen the embedding, or use SparseAccessor.", place("accessor.accessor_class"));
        for (const auto& [field, expected] : {std::pair{"fea_dim", embedx + 3}, {"embedx_dim", embedx}}) {
            const std::string key = fmt::format("accessor.{}", field);
            settings().fill(key, expected, fmt::format("from the embedding's width, {}", width));
            if (const std::int64_t found = settings().integer(key); found != expected)
                return m_planning.refuse(
                    field,
                    fmt::format("'{}' is {} wide, so {} needs {} {}, but it is {}.", m_table.name, width, accessor,
                                field, expected, found),
                    fmt::format("Leave {} out; under fleet_desc_configs, set sparse_embedx_dim to {}.", field, embedx),
                    place(key), {{"expected", expected}, {"found", found}});
        }
        return {};
    }

    void configureCounters() {
        const std::string prefix = "accessor.ctr_accessor_param.";
        settings().fill("accessor.embedx_threshold", std::int64_t{0});
        for (const auto& [name, value] : {std::pair{"nonclk_coeff", 0.1},
                                          {"click_coeff", 1.0},
                                          {"base_threshold", 0.0},
                                          {"delta_threshold", 0.0},
                                          {"delta_keep_days", 16.0},
                                          {"show_click_decay_rate", 1.0},
                                          {"delete_threshold", 0.0},
                                          {"delete_after_unseen_days", 30.0}})
            settings().fill(prefix + name, value);
        settings().fill(prefix + "ssd_unseenday_threshold", std::int64_t{1});
        settings().fill(prefix + "show_scale", true, "default", Source::Unset);
        if (settings().integer("accessor.embedx_dim") == 0)
            settings().set({prefix + "zero_init", false, Source::Filled, "always, where embedx_dim is 0"});
        settings().fill(prefix + "zero_init", true);
        settings().fill(prefix + "load_filter_slots", Reals(), "default", Source::Unset);
        settings().fill(prefix + "save_filter_slots", Reals(), "default", Source::Unset);
    }

    Result<void> configureRule(const std::string& prefix) {
        if (settings().find(prefix + "name") == nullptr) {
            const bool sgd = m_updateType == "sgd";
            settings().fill(prefix + "name",
                            std::string(sgd && corrected() ? "SparseNaiveSGDRule" : "SparseAdamSGDRule"));
            if (sgd && !corrected())
                m_planning.warn(
                    "sgd_table_runs_adam",
                    fmt::format("The optimizer is SGD, but '{}' names no rule and so runs Adam.", m_table.name),
                    "Name SparseNaiveSGDRule in its embed_sgd_param and embedx_sgd_param.", place());
        }
        checkName(prefix + "name", {"SparseNaiveSGDRule", "SparseAdaGradSGDRule", "StdAdaGradSGDRule",
                                    "SparseAdaGradV2SGDRule", "SparseAdamSGDRule", "SparseSharedAdamSGDRule"});
        const std::string name = settings().text(prefix + "name");
        const bool adam = name == "SparseAdamSGDRule" || name == "SparseSharedAdamSGDRule";
        const Reals bounds = {-10, 10};
        if (adam || name == "SparseNaiveSGDRule") {
            const std::string rule = prefix + (adam ? "adam." : "naive.");
            SS_TRY(fillFromInitializers(rule));
            if (adam)
                fillDecayRates(rule);
            settings().fill(rule + "weight_bounds", bounds);
            return {};
        }
        // Python has never heard of the V2 rule, which so stays unbounded.
        const bool known = name == "SparseAdaGradSGDRule" || name == "StdAdaGradSGDRule";
        const Source source = known ? Source::Filled : Source::Unset;
        settings().fill(prefix + "adagrad.learning_rate", 0.05, "default, whatever the optimizer's rate", source);
        settings().fill(prefix + "adagrad.initial_g2sum", 3.0, "default", source);
        settings().fill(prefix + "adagrad.initial_range", 0.0001, "default", source);
        settings().fill(prefix + "adagrad.weight_bounds", known ? bounds : Reals(), "default", source);
        return {};
    }

    /// Paddle takes the rate from the optimizer's last array. Under GEO that is the table itself.
    Result<void> fillFromInitializers(const std::string& rule) {
        const std::vector<OptimizerArray>& arrays = m_table.optimizer.arrays;
        const bool misread = arrays.size() == 1 && !corrected();
        const auto fill = [&](const char* field, std::optional<double> value, const char* why) -> Result<void> {
            if (settings().find(rule + field) == nullptr && !value)
                return m_planning.refuse("unknown_initializer",
                                         fmt::format("Paddle reads the {} of '{}' from an initializer, and finds none "
                                                     "that is constant, uniform or normal.",
                                                     field, m_table.name),
                                         fmt::format("Give {}{} in the table's configuration.", rule, field), place());
            settings().fill(rule + field, value.value_or(0), why);
            return {};
        };
        const auto rate = numberIn(misread ? arrays.front().initializer : m_rateInitializer, false);
        if (misread && rate && settings().find(rule + "learning_rate") == nullptr)
            m_planning.warn("rate_from_initializer",
                            fmt::format("'{}' gets the learning rate {:g}, which Paddle reads from its initializer.",
                                        m_table.name, *rate),
                            "Give learning_rate in both of its rules.", place());
        if (!misread && rate == 0 && settings().find(rule + "learning_rate") == nullptr)
            m_planning.warn(
                "zero_rate",
                fmt::format("'{}' keeps the optimizer's first rate, which is 0, and so never learns.", m_table.name),
                "Give learning_rate in both of its rules.", place());
        SS_TRY(fill("learning_rate", rate, misread ? "the initializer's first number" : "the optimizer's first rate"));
        return fill("initial_range", numberIn(arrays.front().initializer, true), "the initializer's last number");
    }

    void fillDecayRates(const std::string& rule) {
        const bool fromOp = m_table.optimizer.name == "adam";
        std::size_t index = 0;
        for (const auto& [field, usual] :
             {std::pair{"beta1_decay_rate", 0.9}, {"beta2_decay_rate", 0.999}, {"ada_epsilon", 1e-8}}) {
            const std::string key = rule + field;
            if (settings().find(key) != nullptr && differs(settings().number(key), usual) && !corrected()) {
                m_planning.warn("rule_setting_overwritten",
                                fmt::format("Paddle overwrites the {} of '{}', {:g}, with {:g}.", field, m_table.name,
                                            settings().number(key), usual),
                                "Leave it out, and set it on the Adam optimizer.", place(key));
                settings().set({key, usual, Source::Filled, "Paddle overwrites the given value"});
            }
            settings().fill(key, fromOp ? m_table.optimizer.attributes[index].second : usual,
                            fromOp ? "the optimizer's" : "default");
            ++index;
        }
    }

    void warnOfLayout() {
        const std::int64_t shards = settings().integer("shard_num"), servers = m_config.servers;
        const std::int64_t each = (shards + servers - 1) / servers, busy = each == 0 ? 0 : (shards + each - 1) / each;
        if (busy < servers && !m_config.gpu)
            m_planning.warn("idle_server",
                            fmt::format("The {} shards of '{}' go {} to a server, so only {} of {} servers hold any.",
                                        shards, m_table.name, each, busy, servers),
                            "Make shard_num a multiple of the number of servers.", place("shard_num"));
        if (corrected())
            return;
        const std::int64_t files = settings().integer("sparse_table_cache_file_num");
        const std::string accessor = settings().text("accessor.accessor_class");
        if (files > servers && settings().integer("enable_sparse_table_cache") != 0 && accessor != "SparseAccessor")
            m_planning.warn(
                "cache_files_exceed_servers",
                fmt::format("'{}' has {} cache files, more than there are servers, so saving its cache hangs.",
                            m_table.name, files),
                fmt::format("Set the number of cache files to {}.", servers), place("sparse_table_cache_file_num"));
        if (accessor == "CtrCommonAccessor" && !m_config.gpu &&
            std::ranges::count(m_main.blocks.front().ops, "cvm", &Op::type) == 0)
            m_planning.warn(
                "accessor_needs_cvm",
                fmt::format("Without a cvm op, CtrCommonAccessor reads the gradients of '{}' two columns off.",
                            m_table.name),
                "Pass the rows through continuous_value_model, or use SparseAccessor.",
                place("accessor.accessor_class"));
        if (accessor == "CtrDymfAccessor" && !m_config.gpu)
            m_planning.warn(
                "accessor_needs_gpu",
                fmt::format("On CPU servers CtrDymfAccessor updates nothing, so '{}' never learns.", m_table.name),
                "Use CtrCommonAccessor, or GPU-PS.", place("accessor.accessor_class"));
    }

    Planning& m_planning;
    const Config& m_config;
    const Program& m_main;
    std::string m_updateType;
    std::string m_rateInitializer;
    Table& m_table;
};

} // namespace

Result<void> configureSparse(Planning& planning, const Program& main, std::string updateType,
                             std::string rateInitializer, Table& table) {
    return SparseSettings(planning, main, std::move(updateType), std::move(rateInitializer), table).configure();
}

} // namespace shardscope::ps
