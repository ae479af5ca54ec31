#include "ps/planning.h"

#include "base/text.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

using Reals = std::vector<double>;

/// Each variable's optimizer op and initializers. A split job has a table for every parameter, too many to search for.
struct OpsByVariable {
    explicit OpsByVariable(const ProgramPair& pair) {
        for (const Op& op : pair.main->blocks.front().ops)
            if (isOptimizerOp(op))
                updates.emplace(inputName(*pair.main, op, "Param"), &op);
        for (const Op& op : pair.startup->blocks.front().ops)
            for (const VarId id : op.allOutputs())
                if (id != kNoVar)
                    initializers.emplace(pair.startup->variable(id).name, &op);
    }

    std::map<std::string, const Op*> updates;
    std::multimap<std::string, const Op*> initializers;
};

/// How the startup fills a variable, in the servers' notation; "" if they have none for it.
std::string initializerOf(const OpsByVariable& ops, const std::string& name) {
    for (auto [entry, end] = ops.initializers.equal_range(name); entry != end; ++entry) {
        const Op& op = *entry->second;
        const auto number = [&](const char* key) {
            return pythonNumber(static_cast<float>(op.attributes.real(key).value_or(0)));
        };
        const std::int64_t seed = op.attributes.integer("seed").value_or(0);
        if (op.type == "fill_constant")
            return "fill_constant&" + number("value");
        if (op.type == "uniform_random")
            return fmt::format("{}&{}&{}&{}", op.type, seed, number("min"), number("max"));
        if (op.type == "gaussian_random" || op.type == "truncated_gaussian_random")
            return fmt::format("{}&{}&{}&{}", op.type, seed, number("mean"), number("std"));
    }
    return "";
}

/// The first or the last number of an initializer.
std::optional<double> numberIn(const std::string& initializer, bool last) {
    const auto parts = split(initializer, '&');
    return parts.size() < 2 ? std::nullopt : parseReal(last ? parts.back() : parts[1]);
}

/// Builds the table of one send context.
class TableBuilder {
public:
    TableBuilder(Planning& planning, const SendContext& context, const OpsByVariable& ops)
        : m_ops(ops), m_planning(planning), m_config(planning.request.config), m_context(context),
          m_main(*planning.request.programs[context.program].main),
          m_startup(*planning.request.programs[context.program].startup) {}

    Result<Table> build() {
        const std::string& first = m_context.parameters.front();
        const bool geo = m_planning.plan.mode == Mode::Geo;
        const bool local = geo && (m_config.localSparse.empty() || m_planning.isLocal(first));
        m_table = {.id = m_context.table,
                   .kind = !m_context.sparse ? TableKind::Dense
                           : local           ? TableKind::Geo
                                             : TableKind::Sparse,
                   .name = m_context.sparse ? first : "MergedDense",
                   .height = m_context.sections.front(),
                   .width = m_context.sparse ? m_context.sections.back() : 1,
                   .trainers = m_config.trainers,
                   .sync = m_planning.plan.mode == Mode::Sync};
        m_update = m_ops.updates.contains(first) ? m_ops.updates.at(first) : nullptr;
        if (m_update == nullptr)
            return m_planning.refuse("unsupported_optimizer", fmt::format("No optimizer op updates '{}'.", first),
                                     "Use SGD or Adam.", {.variable = first});
        SS_TRY(chooseOptimizer());
        if (m_context.sparse)
            readEntry();
        if (m_table.kind == TableKind::Sparse) {
            SS_TRY(configureSparse());
        } else {
            settings().fill("table_class", std::string(m_context.sparse ? "MemorySparseGeoTable" : "MemoryDenseTable"));
            settings().fill("shard_num", std::int64_t{256});
            settings().fill("accessor.accessor_class", std::string("CommMergeAccessor"));
            settings().fill("accessor.fea_dim", m_table.height, "the table's height");
            settings().fill("accessor.embedx_dim", m_table.width, "the table's width");
        }
        return std::move(m_table);
    }

private:
    Settings& settings() { return m_table.settings; }
    bool corrected() const { return m_planning.request.corrected; }
    Place place(std::string_view key = "") const {
        const Setting* setting = m_table.settings.find(key);
        return {.variable = m_context.parameters.front(), .source = setting != nullptr ? setting->where : Location()};
    }

    /// Paddle reads the rate from this name, whatever the optimizer op reads.
    std::string rateInitializer() const {
        const std::string name = fmt::format("learning_rate_{}", m_context.program);
        return initializerOf(m_ops,
                             m_startup.find(name) != kNoVar ? name : inputName(m_main, *m_update, "LearningRate"));
    }

    Result<void> chooseOptimizer() {
        TableOptimizer& optimizer = m_table.optimizer;
        const auto fromStartup = [&](const char* slot, bool perWeight) {
            optimizer.arrays.push_back({slot, perWeight, initializerOf(m_ops, inputName(m_main, *m_update, slot))});
        };
        const auto constant = [&](const char* name, bool perWeight, std::string_view value) {
            optimizer.arrays.push_back({name, perWeight, fmt::format("fill_constant&{}", value)});
        };
        fromStartup("Param", true);
        if (m_planning.plan.mode == Mode::Geo) {
            optimizer.name = "sum";
            return {};
        }
        if (m_context.dataNorm) {
            optimizer.name = "summary";
            constant("SummaryDecayRate", false, "0.999999");
            readSummaryDecay();
            return {};
        }
        if (m_config.gpu) {
            optimizer.name = "sgd";
            constant("G2Sum", false, "0");
        } else if (m_update->type == "sgd") {
            optimizer.name = "sgd";
        } else if (m_update->type != "adam") {
            return m_planning.refuse(
                "unsupported_optimizer",
                fmt::format("'{}' is updated by {}, but the servers know only sgd and adam.",
                            m_context.parameters.front(), m_update->type),
                "Use SGD or Adam, and name a sparse table's rule in its configuration; or use GEO.",
                placeOf(m_main, *m_update, m_context.parameters.front()));
        } else if (m_config.adamD2Sum && !m_context.sparse) {
            optimizer.name = "adam_d2sum";
            for (const char* name : {"D2Sum", "G2Sum", "Moment"})
                constant(name, true, "0");
            constant("MomentDecayRate", false, "0.99");
            constant("AdaDecayRate", false, "0.9999");
            constant("AdaEpsilon", false, "1.0e-8");
        } else {
            optimizer.name = "adam";
            fromStartup("Moment1", true);
            fromStartup("Moment2", true);
            fromStartup("Beta1Pow", false);
            fromStartup("Beta2Pow", false);
        }
        optimizer.arrays.push_back({"LearningRate", false, rateInitializer()});
        if (optimizer.name.starts_with("adam"))
            readAdam();
        return {};
    }

    static bool differs(double a, double b) { return static_cast<float>(a) != static_cast<float>(b); }

    void readAdam() {
        bool changed = false;
        for (const auto& [name, usual] : {std::pair{"beta1", 0.9}, {"beta2", 0.999}, {"epsilon", 1e-8}}) {
            const double value = m_update->attributes.real(name).value_or(usual);
            m_table.optimizer.attributes.emplace_back(name, value);
            changed = changed || differs(value, usual);
        }
        if (changed && !m_context.sparse && !(corrected() && m_table.optimizer.name == "adam"))
            m_planning.warn("dense_adam_constants",
                            "The servers' dense Adam has fixed decay rates and epsilon, and not the optimizer's.",
                            "Keep Adam's defaults, or use GEO.", placeOf(m_main, *m_update));
    }

    void readSummaryDecay() {
        for (const Op& op : m_main.blocks.front().ops) {
            if (op.type != "data_norm" ||
                std::ranges::count(m_context.parameters, inputName(m_main, op, "BatchSize")) == 0)
                continue;
            const double decay = op.attributes.real("summary_decay_rate").value_or(0.9999999);
            m_table.optimizer.attributes.emplace_back("summary_decay_rate", decay);
            if (differs(decay, 0.999999) && !corrected())
                m_planning.warn(
                    "summary_decay_ignored",
                    fmt::format("The servers decay data_norm's sums by 0.999999, and not by {:.7g}.", decay),
                    "Set summary_decay_rate to 0.999999, so that one device agrees.", placeOf(m_main, op));
            return;
        }
    }

    void readEntry() {
        for (const Op& op : m_main.blocks.front().ops) {
            if (!isLookup(op) || inputName(m_main, op, "W") != m_table.name)
                continue;
            if (op.type == "lookup_table")
                m_table.entry = op.attributes.string("entry").value_or("none");
            if (!corrected() &&
                (m_table.entry.starts_with("probability_entry") || m_table.entry.starts_with("count_filter_entry")))
                m_planning.warn("entry_ignored",
                                fmt::format("The servers never read the entry '{}' of '{}', and admit every key.",
                                            m_table.entry, m_table.name),
                                "Limit rows with embedx_threshold and shrink.", placeOf(m_main, op, m_table.name));
            return;
        }
    }

    Result<void> configureSparse() {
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
            const bool sgd = m_update->type == "sgd";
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
        const auto rate = numberIn(misread ? arrays.front().initializer : rateInitializer(), false);
        if (misread && rate && settings().find(rule + "learning_rate") == nullptr)
            m_planning.warn("rate_from_initializer",
                            fmt::format("'{}' gets the learning rate {:g}, which Paddle reads from its initializer.",
                                        m_table.name, *rate),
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

    const OpsByVariable& m_ops;
    Planning& m_planning;
    const Config& m_config;
    const SendContext& m_context;
    const Program& m_main;
    const Program& m_startup;
    const Op* m_update = nullptr;
    Table m_table;
};

Table stepTable(const Plan& plan, const SendContext& context) {
    Table table{.id = context.table,
                .kind = TableKind::Tensor,
                .name = "@LR_DECAY_COUNTER@",
                .height = 1,
                .width = 1,
                .trainers = plan.config.trainers,
                .optimizer = {.name = plan.config.scheduler}};
    table.settings.fill("table_class", std::string("GlobalStepTable"));
    table.settings.fill("accessor.accessor_class", std::string("CommMergeAccessor"));
    table.settings.fill("accessor.fea_dim", std::int64_t{0});
    table.settings.fill("accessor.embedx_dim", std::int64_t{0});
    table.settings.fill("tensor.feed_var_name", table.name);
    table.settings.fill("tensor.fetch_var_name", std::string("learning_rate_0"));
    table.settings.fill("tensor.tensor_table_class", std::string("GlobalStepTable"));
    return table;
}

} // namespace

std::int64_t denseSlice(std::int64_t size, int server, int servers) {
    const std::int64_t stride = size / servers + 1;
    return std::clamp<std::int64_t>(size - server * stride, 0, stride);
}

std::string pythonNumber(double value) {
    const std::string text = fmt::format("{}", value);
    return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::vector<std::int64_t> Table::dims(int server, int servers) const {
    const std::int64_t weights = kind == TableKind::Dense ? denseSlice(height, server, servers) : width;
    std::vector<std::int64_t> lengths;
    for (const OptimizerArray& array : optimizer.arrays)
        lengths.push_back(array.perWeight ? weights : 1);
    return lengths;
}

Result<Table> tableOfConfig(const TableConfig& table, std::int64_t width, const Config& config,
                            std::vector<Finding>* findings) {
    Program main, startup;
    const VarId rows = main.add({.name = table.name});
    main.blocks.front().ops = {{.type = "adam", .inputs = {{"Param", {rows}}}, .role = OpRole::Optimize},
                               {.type = "cvm"}};
    for (const auto& [name, value] : {std::pair{table.name, 0.0001}, {"learning_rate_0", 0.001}}) {
        Op fill{.type = "fill_constant", .outputs = {{"Out", {startup.add({.name = name})}}}};
        fill.attributes.set("value", value);
        startup.blocks.front().ops.push_back(std::move(fill));
    }
    Request request{.programs = {{std::make_shared<const Program>(main), std::make_shared<const Program>(startup)}},
                    .config = config};
    request.config.tables = {table};
    Plan plan{.config = config, .mode = config.kSteps > 0 ? Mode::Geo : config.mode};
    Planning planning{request, plan};
    const SendContext context{.parameters = {table.name}, .sections = {0, width}, .sparse = true};
    Result<Table> built = TableBuilder(planning, context, OpsByVariable(planning.request.programs.front())).build();
    if (const Finding* refusal = firstError(plan.findings))
        return fail(table.where, "{}", refusal->message.substr(0, refusal->message.size() - 1));
    if (findings != nullptr)
        findings->insert(findings->end(), plan.findings.begin(), plan.findings.end());
    return built;
}

Result<void> buildTables(Planning& planning) {
    Plan& plan = planning.plan;
    const std::vector<OpsByVariable> ops(planning.request.programs.begin(), planning.request.programs.end());
    for (const SendContext& context : plan.sends)
        if (context.stepCounter)
            plan.tables.push_back(stepTable(plan, context));
        else if (context.sparse || !plan.config.gpu)
            plan.tables.push_back(SS_TRY(TableBuilder(planning, context, ops[context.program]).build()));
    Table barrier{.id = static_cast<int>(plan.tables.size()),
                  .kind = TableKind::Barrier,
                  .name = "barrier_table",
                  .trainers = plan.config.trainers,
                  .sync = plan.mode == Mode::Sync};
    for (const int workers : plan.config.heterWorkers)
        barrier.trainers += workers;
    barrier.settings.fill("table_class", std::string("BarrierTable"));
    barrier.settings.fill("shard_num", std::int64_t{256});
    barrier.settings.fill("accessor.accessor_class", std::string("CommMergeAccessor"));
    barrier.settings.fill("accessor.fea_dim", std::int64_t{0});
    barrier.settings.fill("accessor.embedx_dim", std::int64_t{0});
    plan.tables.push_back(std::move(barrier));
    return {};
}

} // namespace shardscope::ps
