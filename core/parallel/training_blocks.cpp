// The gradients of PIR's `if` and `while`, whose blocks save on a stack what their gradients need.

#include "ops/control.h"
#include "parallel/training_sweep.h"

#include <algorithm>

namespace shardscope::training {

using namespace pir_plan;

std::vector<VarId> Backward::varyingOf(std::vector<VarId> ids) const {
    std::erase_if(ids, [&](VarId id) { return !varies(id) || m_lists.contains(id); });
    return ids;
}

std::vector<VarId> Backward::yieldedBy(int block) const {
    const std::vector<Op>& ops = m_program.blocks[block].ops;
    return ops.empty() ? std::vector<VarId>() : ops.back().allInputs();
}

Backward::Scope Backward::openBlock(const Scope& parent, int forward) {
    m_program.blocks.push_back({.parent = parent.block, .forward = forward});
    return {.block = static_cast<int>(m_program.blocks.size()) - 1};
}

Backward::Stack Backward::addStack(const Op& owner) {
    const auto end = [&](std::string_view name) {
        return m_program.add({.name = m_program.freshName(name), .kind = VarKind::Other});
    };
    const Stack stack{end("%stack"), end("%inlet"), end("%outlet")};
    m_stacks.push_back(serving(owner, pirOp("cf.stack_create", {}, {stack.stack, stack.inlet, stack.outlet}),
                               "It carries a nested block's values to the backward pass."));
    return stack;
}

/// A block's values are gone when its gradient runs, so the block pushes those that are needed, and the gradient
/// pops them.
void Backward::closeBlock(Scope& inner, int forward, const Op& owner, const Stack& stack) {
    std::set<VarId> own(m_program.blocks[forward].arguments.begin(), m_program.blocks[forward].arguments.end());
    for (const Op& op : m_program.blocks[forward].ops)
        for (const VarId id : op.allOutputs())
            own.insert(id);
    std::vector<VarId> pushed = {stack.inlet};
    std::vector<VarId> popped;
    Substitution saved;
    for (Op& op : inner.ops) {
        for (const std::vector<VarId>& read : {op.allInputs(), capturesOf(m_program, op)})
            for (const VarId id : read)
                if (own.contains(id) && !saved.contains(id)) {
                    pushed.push_back(id);
                    popped.push_back(saved[id] = addLike(m_program, id, nameOf(id) + "@SAVED", inner.block));
                }
        substitute(m_program, op, saved);
    }
    std::vector<Op>& ops = m_program.blocks[forward].ops;
    ops.insert(ops.end() - 1, serving(owner, pirOp("cf.tuple_push", pushed, {}), "It saves what the gradient needs."));
    add(inner, owner, pirOp("cf.tuple_pop", {stack.outlet}, popped), "It brings back what the forward block saved.");
    std::rotate(inner.ops.begin(), inner.ops.end() - 1, inner.ops.end());
    m_program.blocks[inner.block].ops = std::move(inner.ops);
}

/// The gradient takes the same arm, and yields a term for each outer variable that either arm reads.
Result<void> Backward::differentiateBranch(const Op& op, Scope& scope) {
    std::vector<VarId> gradients;
    for (const VarId id : op.allOutputs())
        gradients.push_back(total(scope, id, op));
    const std::vector<VarId> outer = varyingOf(capturesOf(m_program, op));
    std::vector<int> blocks;
    for (const int arm : op.blocks) {
        Scope inner = openBlock(scope, arm);
        const std::vector<VarId> yielded = yieldedBy(arm);
        if (yielded.size() != gradients.size())
            return fail(m_program.locationOf(op), "an arm of this if does not yield a value for each result");
        for (std::size_t i = 0; i < yielded.size(); ++i)
            if (gradients[i] != kNoVar)
                inner.terms[yielded[i]].push_back(gradients[i]);
        SS_TRY(sweep(arm, inner));
        std::vector<VarId> results;
        for (const VarId id : outer)
            results.push_back(totalOrZeros(inner, id, op));
        add(inner, op, pirOp("cf.yield", results, {}), "It gives the gradients of what the branch read.");
        closeBlock(inner, arm, op, addStack(op));
        blocks.push_back(inner.block);
    }
    std::vector<VarId> results;
    for (const VarId id : outer)
        results.push_back(addTerm(scope, id));
    add(scope, op, pirOp("pd_op.if", {conditionOf(op)}, results), "It is the gradient of the if.");
    scope.ops.back().blocks = blocks;
    return {};
}

VarId Backward::hasElements(Scope& scope, const Op& loop, const Stack& stack) {
    const VarId more =
        m_program.add({.name = m_program.freshName("%more"), .dtype = DType::Bool, .shape = Shape{1}}, scope.block);
    add(scope, loop, pirOp("cf.has_elements", {stack.stack}, {more}), "It asks whether a turn is left to undo.");
    return more;
}

/// The gradient undoes the turns, last first. It carries the gradients of the loop's values, and a running sum for
/// each outer variable that the body reads.
Result<void> Backward::differentiateLoop(const Op& op, Scope& scope) {
    const int body = op.blocks.front();
    const std::vector<VarId> arguments = m_program.blocks[body].arguments;
    const std::vector<VarId> operands = op.allInputs(), results = op.allOutputs(), yielded = yieldedBy(body);
    if (results.size() != arguments.size() || operands.size() != results.size() + 1 ||
        yielded.size() != operands.size())
        return fail(m_program.locationOf(op), "this while does not take, yield and give the same number of values");
    const std::vector<VarId> outer = varyingOf(capturesOf(m_program, op));
    const Stack stack = addStack(op);
    Scope inner = openBlock(scope, body);
    std::vector<VarId> entering = {hasElements(scope, op, stack)};
    // For each carried gradient: whose it is inside the body, and whose outside.
    std::vector<std::pair<VarId, VarId>> carried;
    const auto carry = [&](VarId start, VarId seeded, VarId inside, VarId outside) {
        entering.push_back(start);
        const VarId argument = addLike(m_program, start, nameOf(inside) + "@GRAD@CARRIED", inner.block);
        m_program.blocks[inner.block].arguments.push_back(argument);
        inner.terms[seeded].push_back(argument);
        carried.emplace_back(inside, outside);
    };
    for (std::size_t i = 0; i < arguments.size(); ++i)
        if (varies(arguments[i]))
            carry(totalOrZeros(scope, results[i], op), yielded[i + 1], arguments[i], operands[i + 1]);
    for (const VarId id : outer)
        carry(totalOrZeros(scope, id, op), id, id, id);
    SS_TRY(sweep(body, inner));

    std::vector<VarId> next = {kNoVar};
    std::vector<VarId> leaving;
    for (const auto& [inside, outside] : carried) {
        next.push_back(totalOrZeros(inner, inside, op));
        leaving.push_back(addTerm(scope, outside));
    }
    next.front() = hasElements(inner, op, stack);
    add(inner, op, pirOp("cf.yield", next, {}), "It gives the gradients as they were before this turn.");
    closeBlock(inner, body, op, stack);
    add(scope, op, pirOp("pd_op.while", entering, leaving), "It is the gradient of the while.");
    scope.ops.back().blocks = {inner.block};
    return {};
}

} // namespace shardscope::training
