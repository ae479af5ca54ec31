#include "parallel/paddle2/op_builder.h"
#include "parallel/paddle2/rank_passes.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

class GradientMerger {
public:
    GradientMerger(Program& main, Program& startup, int steps) : m_main(main), m_startup(startup), m_steps(steps) {}

    std::int64_t run() {
        std::vector<Op> rest;
        for (Op& op : std::exchange(m_main.blocks[0].ops, {}))
            (op.role == OpRole::Optimize ? m_update : rest).push_back(std::move(op));
        if (m_update.empty()) {
            m_main.blocks[0].ops = std::move(rest);
            return 0;
        }
        accumulate(std::move(rest));
        guardUpdate(countSteps());
        return std::ssize(m_sums);
    }

private:
    VarId addState(Variable variable, double value) {
        variable.name = m_main.freshName(variable.name);
        variable.persistable = variable.stopGradient = true;
        OpBuilder fill("fill_constant", OpRole::Forward, Op(), "Gradient merge keeps it from run to run.");
        fill.filling(m_startup.add(variable), variable.shape.value_or(Shape()), variable.dtype, value);
        m_startup.blocks[0].ops.push_back(fill.take());
        return m_main.add(std::move(variable));
    }

    /// Adds each gradient that the update reads to its sum, right after its last writer.
    void accumulate(std::vector<Op> ops) {
        std::set<VarId> pending;
        for (const Op& op : m_update)
            for (const VarId id : op.allInputs())
                if (m_main.variable(id).name.find("@GRAD") != std::string::npos && !m_main.variable(id).persistable)
                    pending.insert(id);
        std::vector<Op>& merged = m_main.blocks[0].ops;
        for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
            for (const VarId gradient : op->allOutputs()) {
                if (pending.erase(gradient) == 0)
                    continue;
                Variable total = m_main.variable(gradient);
                total.layoutSource = total.name;
                total.layoutReason = fmt::format("It adds up '{}' over {} runs.", total.name, m_steps);
                total.name = total.name.substr(0, total.name.find("@GRAD")) + "@GRAD@MERGE";
                total.kind = VarKind::Dense;
                total.descType = -1;
                const VarId sum = m_sumOf[gradient] = addState(std::move(total), 0);
                m_sums.push_back(sum);
                OpBuilder add("elementwise_add", OpRole::Backward, *op,
                              fmt::format("The gradients of {} runs are added up for one update.", m_steps));
                merged.push_back(add.unary(sum, sum).input("Y", {gradient}).int32("axis", -1).take());
            }
            merged.push_back(std::move(*op));
        }
        std::ranges::reverse(merged);
    }

    /// Gives the condition that holds in every `m_steps`-th run.
    VarId countSteps() {
        const auto state = [&](std::string name, DType dtype, double value) {
            return addState({.name = std::move(name), .dtype = dtype, .shape = Shape{1}}, value);
        };
        const VarId limit = state("gradient_merge_k", DType::Int32, m_steps);
        const VarId zero = state("gradient_merge_zero", DType::Int32, 0);
        const VarId step = state("gradient_merge_step", DType::Int32, 0);
        const VarId due = state("gradient_merge_cond", DType::Bool, 0);
        const auto counting = [&](std::string type) {
            return OpBuilder(std::move(type), OpRole::Backward, m_update.front(), "Counts the runs until the update.");
        };
        std::vector<Op>& ops = m_main.blocks[0].ops;
        ops.push_back(counting("increment").unary(step, step).real("step", 1).take());
        ops.push_back(counting("elementwise_mod").unary(step, step).input("Y", {limit}).int32("axis", -1).take());
        ops.push_back(counting("equal").unary(step, due).input("Y", {zero}).int32("axis", -1).take());
        return due;
    }

    void guardUpdate(VarId due) {
        const Op cause = m_update.front();
        const auto index = static_cast<int>(m_main.blocks.size());
        m_main.blocks.push_back({.parent = 0});
        std::vector<Op>& body = m_main.blocks[index].ops;
        for (const VarId sum : m_sums)
            body.push_back(OpBuilder("scale", OpRole::Optimize, cause, "The update uses the mean of the gradients.")
                               .scaling(sum, 1.0 / m_steps)
                               .take());
        for (Op& op : m_update) {
            for (auto* side : {&op.inputs, &op.outputs})
                for (Slot& slot : *side)
                    for (VarId& id : slot.variables)
                        if (const auto sum = m_sumOf.find(id); sum != m_sumOf.end())
                            id = sum->second;
            op.attributes.erase("op_role_var");
            for (const int block : op.blocks)
                m_main.blocks[block].parent = index;
            body.push_back(std::move(op));
        }
        for (const VarId sum : m_sums) {
            OpBuilder clear("set_value", OpRole::Optimize, cause, "Clears the sum for the next round.");
            clear.input("Input", {sum}).output("Out", {sum}).scalars("values", {0}).int64s("shape", {1});
            for (const std::string_view list : {"axes", "starts", "ends", "steps", "decrease_axes", "none_axes"})
                clear.int64s(list, {});
            body.push_back(clear.int32("dtype", descCodeOf(m_main.variable(sum).dtype)).take());
        }

        constexpr int kStepScopes = 11;
        const VarId scope = m_main.add(
            {.name = m_main.freshName("gradient_merge_scope"), .kind = VarKind::Other, .descType = kStepScopes});
        OpBuilder guard("conditional_block", OpRole::Optimize, cause,
                        fmt::format("The update runs once in {} runs of the program.", m_steps));
        Op owner =
            guard.input("Cond", {due}).output("Scope", {scope}).block(index).flag("is_scalar_condition", true).take();
        listBlockOperands(m_main, owner);
        m_main.blocks[0].ops.push_back(std::move(owner));
    }

    Program& m_main;
    Program& m_startup;
    int m_steps;
    std::vector<Op> m_update;
    std::vector<VarId> m_sums;
    std::map<VarId, VarId> m_sumOf;
};

} // namespace

std::int64_t mergeGradients(Program& main, Program& startup, int steps) {
    return GradientMerger(main, startup, steps).run();
}

} // namespace shardscope::paddle2
