#include "ops/evaluate.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

bool isOptimizer(const Op& op) {
    const OpSchema* schema = schemaOf(op);
    return schema != nullptr && schema->pattern == OpPattern::Optimizer;
}

/// Paddle finds the ops whose gradient it must average by these words in their names.
bool paddleAveragesFor(const Op& op) {
    return op.type.find("adam") != std::string::npos || op.type.find("sgd") != std::string::npos;
}

enum class Averaging : std::uint8_t { BeforeUpdate, AtOptimizer, Never };

/// The update sees only state, so each value that it reads from a pass is summed into state of its own.
class Merging {
public:
    Merging(Program& main, Program& startup, int count, Context* context)
        : m_main(main), m_startup(startup), m_count(count), m_context(context) {}

    void run() {
        findCrossings();
        if (m_crossings.empty())
            return;
        const Averaging averaging = chooseAveraging();
        std::vector<Op> ops = std::move(m_main.blocks[0].ops);
        for (const auto& [value, crossing] : m_crossings)
            declareSum(value, ops[crossing.writer]);
        for (std::size_t index = 0; index < ops.size(); ++index) {
            Op& op = ops[index];
            if (op.role == OpRole::Optimize)
                readSums(op, averaging);
            m_ops.push_back(op);
            if (op.role != OpRole::Optimize)
                for (const VarId value : writesOf(m_main, op))
                    if (m_crossings.contains(value) && m_crossings[value].writer == index)
                        addToSum(value, op);
        }
        for (const auto& [value, crossing] : m_crossings)
            clear(crossing.sum, ops[crossing.reader]);
        m_main.blocks[0].ops = std::move(m_ops);
    }

private:
    struct Crossing {
        std::size_t writer = 0;
        std::size_t reader = 0;
        /// What the sum is named after.
        std::string name;
        bool isGradient = false;
        VarId sum = kNoVar;
    };

    void findCrossings() {
        const std::vector<Op>& ops = m_main.blocks[0].ops;
        std::map<VarId, std::size_t> writers;
        Substitution derivedFrom;
        for (std::size_t index = 0; index < ops.size(); ++index) {
            const Op& op = ops[index];
            if (op.role != OpRole::Optimize) {
                // A constant is made again wherever it is needed.
                if (!op.allInputs().empty() || isDeclaration(op))
                    for (const VarId id : writesOf(m_main, op))
                        writers[id] = index;
                continue;
            }
            for (const VarId id : readsOf(m_main, op))
                if (const Variable& variable = m_main.variable(id); writers.contains(id) && !variable.persistable)
                    if (m_crossings
                            .try_emplace(id, Crossing{writers[id], index, variable.name,
                                                      ops[writers[id]].role == OpRole::Backward})
                            .second)
                        derivedFrom[id] = id;
            if (isOptimizer(op) && derivedFrom.contains(inputOf(op, "grad")) && inputOf(op, "param") != kNoVar)
                m_crossings[derivedFrom[inputOf(op, "grad")]].name =
                    m_main.variable(inputOf(op, "param")).name + "@GRAD";
            else if (derivedFrom.contains(firstInput(op)))
                derivedFrom[firstOutput(op)] = derivedFrom[firstInput(op)];
        }
    }

    /// Paddle divides by the count just before each Adam or SGD op, and for other optimizers only once it is too late.
    Averaging chooseAveraging() const {
        if (m_context == nullptr || !m_context->placedByPaddle || m_count == 1)
            return Averaging::BeforeUpdate;
        const std::vector<Op>& ops = m_main.blocks[0].ops;
        const auto optimizer = std::ranges::find_if(ops, isOptimizer);
        if (optimizer != ops.end() && std::ranges::none_of(ops, paddleAveragesFor)) {
            m_context->reportDefect(
                {.severity = Severity::Warning,
                 .code = "merged_gradient_not_averaged",
                 .message = fmt::format("{} gets the sum of {} gradients and not their mean, so its steps are {} times "
                                        "too large.",
                                        optimizer->shortType(), m_count, m_count),
                 .evidence = {"Paddle 3.3.1 averages merged gradients for Adam, AdamW and SGD. For any other optimizer "
                              "it scales them after the update."},
                 .fix = fmt::format("Use one of those three, or divide the loss by {}.", m_count),
                 .place = placeOf(m_main, *optimizer)});
            return m_context->hasDefects() ? Averaging::Never : Averaging::BeforeUpdate;
        }
        const auto early = std::ranges::find_if(ops, [&](const Op& op) {
            return op.role == OpRole::Optimize && !isOptimizer(op) && op.type != kReshard &&
                   canonicalName(op) != "cast" && std::ranges::any_of(op.allInputs(), [&](VarId id) {
                       return m_crossings.contains(id) && m_crossings.at(id).isGradient;
                   });
        });
        if (early == ops.end() || optimizer == ops.end())
            return Averaging::BeforeUpdate;
        m_context->reportDefect(
            {.severity = Severity::Warning,
             .code = "merged_gradient_averaged_late",
             .message = fmt::format("{} sees the sum of {} gradients and not their mean, so a clip's limit or a weight "
                                    "decay is {} times too small.",
                                    early->shortType(), m_count, m_count),
             .evidence = {"Paddle 3.3.1 divides merged gradients just before the optimizer op, after all that reads "
                          "them on the way there."},
             .fix = fmt::format("Multiply the clip's limit or the decay by {}.", m_count),
             .place = placeOf(m_main, *early)});
        return m_context->hasDefects() ? Averaging::AtOptimizer : Averaging::BeforeUpdate;
    }

    void add(const Op& served, Op op, std::string reason) {
        m_ops.push_back(serving(served, std::move(op), std::move(reason)));
        shardAsVariables(m_main, m_ops.back());
    }

    void declareSum(VarId value, const Op& writer) {
        const Variable& like = m_main.variable(value);
        Crossing& crossing = m_crossings[value];
        crossing.sum = addState(m_main, m_ops, m_startup,
                                {.name = m_main.freshName(crossing.name + "@MERGE"),
                                 .dtype = like.dtype,
                                 .shape = like.shape,
                                 .layout = like.layout,
                                 .layoutReason = like.layout ? "It sums tensors of this layout." : "",
                                 .layoutSource = like.layout ? like.name : ""},
                                0, writer, "It keeps a sum from one pass to the next.");
        m_ops.back().role = OpRole::Forward;
    }

    bool isSummed(VarId value) const { return isFloating(m_main.variable(value).dtype); }

    void addToSum(VarId value, const Op& writer) {
        const VarId sum = m_crossings[value].sum;
        const VarId result = addTemporary(m_main, sum, "@NEW");
        if (isSummed(value))
            add(writer, pirOp("pd_op.add_", {sum, value}, {result}),
                fmt::format("It adds this pass's '{}' to the sum that the update reads.", m_main.variable(value).name));
        else
            add(writer, pirOp("pd_op.assign_out_", {value, sum}, {result}),
                "It keeps the latest value for the update.");
    }

    VarId averaged(VarId sum, const Op& reader) {
        const VarId mean = addTemporary(m_main, sum, "@MEAN");
        add(reader, pirOp("pd_op.scale", {sum}, {mean}, attributesOf({{"scale", 1.0 / m_count}})),
            fmt::format("It turns the sum of {} gradients into their mean.", m_count));
        return mean;
    }

    void readSums(Op& op, Averaging averaging) {
        for (const VarId value : readsOf(m_main, op)) {
            const auto found = m_crossings.find(value);
            if (found == m_crossings.end() || m_read.contains(value))
                continue;
            const bool now = averaging == Averaging::BeforeUpdate || !found->second.isGradient;
            m_read[value] = now && m_count > 1 && isSummed(value) ? averaged(found->second.sum, op) : found->second.sum;
        }
        substitute(m_main, op, m_read);
        if (averaging == Averaging::AtOptimizer && paddleAveragesFor(op) && inputOf(op, "grad") != kNoVar) {
            const VarId gradient = inputOf(op, "grad");
            substitute(m_main, op, {{gradient, averaged(gradient, op)}});
        }
    }

    void clear(VarId sum, const Op& reader) {
        const std::string reason = "It clears the sum for the next update.";
        const VarId zeros = addTemporary(m_main, sum, "@ZERO");
        const VarId result = addTemporary(m_main, sum, "@NEW");
        add(reader, pirOp("pd_op.full_like", {sum}, {zeros}, attributesOf({{"value", 0.0}})), reason);
        add(reader, pirOp("pd_op.assign_out_", {zeros, sum}, {result}), reason);
    }

    Program& m_main;
    Program& m_startup;
    int m_count;
    Context* m_context;
    std::map<VarId, Crossing> m_crossings;
    /// What the update reads in place of each value.
    Substitution m_read;
    std::vector<Op> m_ops;
};

} // namespace

void mergeGradients(Program& main, Program& startup, int count, Context* context) {
    Merging(main, startup, count, context).run();
}

void updateEvery(Program& main, Program& startup, int steps) {
    std::vector<Op> ops;
    std::vector<Op> update;
    for (Op& op : main.blocks[0].ops)
        (op.role == OpRole::Optimize && !isDeclaration(op) ? update : ops).push_back(std::move(op));
    if (!update.empty()) {
        const Op served = update.front();
        const std::string reason = fmt::format("The update runs once in {} steps.", steps);
        const auto add = [&](std::vector<Op>& to, Op op) { to.push_back(serving(served, std::move(op), reason)); };
        const auto constant = [&](std::vector<Op>& to, VarId id, double value) {
            add(to, pirOp("pd_op.full", {}, {id},
                          attributesOf({{"shape", Shape{1}}, {"value", value}, {"dtype", std::string("int64")}})));
        };
        const VarId counter =
            addState(main, ops, startup,
                     {.name = main.freshName("gradient_merge_step"), .dtype = DType::Int64, .shape = Shape{1}}, 0,
                     served, reason);
        const auto temporary = [&](std::string_view suffix) { return addTemporary(main, counter, suffix); };
        const VarId one = temporary("@ONE"), next = temporary("@NEW"), limit = temporary("@LIMIT");
        const VarId due = temporary("@DUE"), zero = temporary("@ZERO"), cleared = temporary("@NEW");
        main.variable(due).dtype = DType::Bool;
        constant(ops, one, 1);
        add(ops, pirOp("pd_op.add_", {counter, one}, {next}));
        constant(ops, limit, steps);
        add(ops, pirOp("pd_op.equal", {next, limit}, {due}));
        constant(update, zero, 0);
        add(update, pirOp("pd_op.assign_out_", {zero, counter}, {cleared}));

        add(ops, pirOp("pd_op.if", {due}, {}));
        std::vector<Op> nothing;
        for (std::vector<Op>* arm : {&update, &nothing}) {
            add(*arm, pirOp("cf.yield", {}, {}));
            ops.back().blocks.push_back(static_cast<int>(main.blocks.size()));
            main.blocks.push_back({.parent = 0, .ops = std::move(*arm)});
        }
    }
    main.blocks[0].ops = std::move(ops);
    main = compacted(std::move(main));
}

} // namespace shardscope::pir_plan
