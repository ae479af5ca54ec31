#include "ps/planning.h"

#include "base/text.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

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
        warnOfZeroRate();
        if (m_context.sparse)
            readEntry();
        if (m_table.kind == TableKind::Sparse) {
            SS_TRY(configureSparse(m_planning, m_main, m_update->type, rateInitializer(), m_table));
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

    /// A warm-up starts at 0, and that is the only rate that Paddle's servers ever hear of.
    void warnOfZeroRate() {
        if (m_config.scheduler.empty() || m_table.optimizer.name == "sum" || m_context.sparse || m_context.dataNorm ||
            (corrected() && !m_config.isSplit()) || rateInitializer() != "fill_constant&0.0")
            return;
        m_planning.warn(
            "zero_rate",
            fmt::format("{} starts at the rate 0, which the servers keep, so the dense weights never change.",
                        m_config.scheduler),
            "Start it above 0, or use a constant rate.", {.source = m_config.where});
    }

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
