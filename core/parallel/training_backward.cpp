#include "ops/control.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "parallel/paddle3/edit.h"
#include "parallel/training_parts.h"

#include <algorithm>
#include <set>

namespace shardscope::training {
namespace {

using namespace pir_plan;

constexpr int kLossFlag = 256;

/// The op that is the gradient of a call, or of the mark where a tensor enters a model-parallel layer.
std::optional<std::string_view> reverseOfCall(const Op& op) {
    if (op.type == "c_identity" && op.attributes.flag("use_model_parallel").value_or(false))
        return "mp_allreduce_sum";
    if (op.type == "mp_allreduce_sum")
        return "c_identity";
    if (op.type == "c_allgather")
        return "c_reducescatter";
    if (op.type == "c_reducescatter")
        return "c_allgather";
    return op.type == "alltoall" ? std::optional<std::string_view>("alltoall") : std::nullopt;
}

/// Reverse-mode differentiation. Each reader of a variable adds a *term* to its gradient, and the terms are summed when
/// the sweep reaches the op that wrote it.
class Backward {
public:
    Backward(Program& program, Location where)
        : m_program(program), m_where(std::move(where)), m_dialect(dialectOf(program)) {}

    Result<std::vector<ParameterGradient>> run(VarId loss) {
        const std::vector<VarId> parameters = trainableParameters();
        m_varies.insert(parameters.begin(), parameters.end());
        markVarying(0);
        forEachOp(m_program, 0, [&](const Op& op) {
            if (op.type == "builtin.combine")
                m_lists[firstOutput(op)] = op.allInputs();
            else if (op.type == "builtin.split")
                m_lists.try_emplace(firstInput(op), op.allOutputs());
        });

        Scope scope;
        const Op lossOp = seed(scope, loss);
        SS_TRY(sweep(0, scope));
        std::vector<ParameterGradient> gradients;
        for (const VarId parameter : parameters)
            if (const VarId gradient = total(scope, parameter, lossOp); gradient != kNoVar)
                gradients.push_back({parameter, gradient});
        if (gradients.empty())
            return fail(m_where, "the loss '{}' depends on no parameter that can be trained", nameOf(loss));
        std::vector<Op>& ops = m_program.blocks[0].ops;
        ops.insert(ops.begin(), m_stacks.begin(), m_stacks.end());
        ops.insert(ops.end(), scope.ops.begin(), scope.ops.end());
        return gradients;
    }

private:
    /// A block of gradient ops while it is built.
    struct Scope {
        int block = 0;
        std::vector<Op> ops;
        std::map<VarId, std::vector<VarId>> terms;
    };

    struct Stack {
        VarId stack = kNoVar;
        VarId inlet = kNoVar;
        VarId outlet = kNoVar;
    };

    std::string nameOf(VarId id) const { return m_program.variable(id).name; }

    /// Older files do not mark parameters, so there any floating state that no op writes is one.
    std::vector<VarId> trainableParameters() const {
        const bool marked = std::ranges::any_of(m_program.variables(), &Variable::parameter);
        std::set<VarId> written;
        forEachOp(m_program, 0, [&](const Op& op) {
            if (!isDeclaration(op))
                for (const VarId result : op.allOutputs())
                    written.insert(result);
        });
        std::vector<VarId> parameters;
        for (VarId id = 0; id < std::ssize(m_program.variables()); ++id) {
            const Variable& variable = m_program.variable(id);
            if ((marked ? variable.parameter : variable.persistable && !written.contains(id)) &&
                !variable.stopGradient && isFloating(variable.dtype) && variable.shape)
                parameters.push_back(id);
        }
        return parameters;
    }

    bool varies(VarId id) const { return m_varies.contains(id); }

    void mark(const std::vector<VarId>& ids, bool obeysStop) {
        for (const VarId id : ids)
            if (const Variable& variable = m_program.variable(id);
                !isInteger(variable.dtype) && !(obeysStop && variable.stopGradient))
                m_varies.insert(id);
    }

    /// Finds the variables that change with a parameter.
    void markVarying(int block) {
        for (const Op& op : m_program.blocks[block].ops) {
            std::vector<VarId> operands = op.allInputs();
            std::ranges::copy(capturesOf(m_program, op), std::back_inserter(operands));
            const bool known = schemaOf(op) != nullptr && op.type != "builtin.combine";
            bool reached = false;
            for (int i = 0; i < std::ssize(operands); ++i) {
                const Port* port = known ? portOfOperand(op, i) : nullptr;
                reached |= varies(operands[i]) && (port == nullptr || !(port->shapeOnly || port->setting));
            }
            if (!reached)
                continue;
            mark(op.allOutputs(), op.blocks.empty() && known && !isNaming(op));
            for (const int inner : op.blocks) {
                mark(m_program.blocks[inner].arguments, false);
                markVarying(inner);
            }
        }
    }

    static const Port* portOfOperand(const Op& op, int index) {
        for (int slot = 0; slot < std::ssize(op.inputs); ++slot)
            if ((index -= static_cast<int>(op.inputs[slot].variables.size())) < 0)
                return inputPortOf(op, slot);
        return nullptr;
    }

    void add(Scope& scope, const Op& forward, Op op, std::string reason, int flags = 0) const {
        op = serving(forward, std::move(op), std::move(reason));
        op.sharding.reset();
        op.attributes.erase("op_dist_attr");
        setRole(op, OpRole::Backward, flags);
        scope.ops.push_back(std::move(op));
    }

    /// Named as one of several, until `total` finds that it is the only one.
    VarId addTerm(Scope& scope, VarId of) {
        std::vector<VarId>& terms = scope.terms[of];
        const VarId term =
            addLike(m_program, of, fmt::format("{}@GRAD@RENAME@block{}@{}", nameOf(of), scope.block, terms.size()),
                    scope.block);
        terms.push_back(term);
        m_owners[term] = of;
        return term;
    }

    /// The whole gradient of a variable, or `kNoVar` if nothing depends on it.
    VarId total(Scope& scope, VarId of, const Op& forward) {
        const std::vector<VarId> terms = std::exchange(scope.terms[of], {});
        const std::string name = nameOf(of) + "@GRAD";
        if (terms.size() == 1 && m_owners.contains(terms.front()) && m_owners[terms.front()] == of)
            m_program.rename(terms.front(), m_program.freshName(name));
        if (terms.size() <= 1)
            return terms.empty() ? kNoVar : terms.front();
        const VarId sum = addLike(m_program, of, name, scope.block);
        add(scope, forward, makeOp(m_dialect, "add_n", {{"inputs", terms}}, {{"out", {sum}}}),
            fmt::format("'{}' is read {} times, so its gradient is a sum.", nameOf(of), terms.size()));
        return sum;
    }

    VarId totalOrZeros(Scope& scope, VarId of, const Op& forward) {
        if (const VarId gradient = total(scope, of, forward); gradient != kNoVar)
            return gradient;
        const VarId zeros = addLike(m_program, of, nameOf(of) + "@GRAD", scope.block);
        add(scope, forward,
            makeOp(m_dialect, "full_like", {{"x", {of}}}, {{"out", {zeros}}}, attributesOf({{"value", 0.0}})),
            fmt::format("The loss does not depend on '{}' here.", nameOf(of)));
        return zeros;
    }

    /// Starts the sweep with a gradient of 1, and gives the op that makes the loss.
    Op seed(Scope& scope, VarId loss) {
        Op writer;
        std::vector<Op>& ops = m_program.blocks[0].ops;
        for (auto op = ops.rbegin(); op != ops.rend() && writer.type.empty(); ++op) {
            if (std::ranges::count(op->allOutputs(), loss) == 0)
                continue;
            if (isNaming(*op)) {
                loss = firstInput(*op);
                continue;
            }
            if (m_dialect == Dialect::Desc)
                setRole(*op, OpRole::Forward, kLossFlag);
            writer = *op;
        }
        const Variable variable = m_program.variable(loss);
        const VarId one = addTerm(scope, loss);
        const std::string reason = "The gradient of the loss with respect to itself is 1.";
        if (m_dialect == Dialect::Pir)
            add(scope, writer, pirOp("pd_op.full_like", {loss}, {one}, attributesOf({{"value", 1.0}})), reason);
        else
            add(scope, writer,
                makeOp(m_dialect, "full", {}, {{"out", {one}}},
                       attributesOf({{"shape", *variable.shape},
                                     {"value", 1.0},
                                     {"dtype", std::string(shardscope::nameOf(variable.dtype))}})),
                reason, kLossFlag);
        return writer;
    }

    /// The op with the tensors of its lists in place of the lists.
    Op spelledOut(Op op) const {
        for (std::vector<Slot>* side : {&op.inputs, &op.outputs})
            for (Slot& slot : *side)
                if (slot.variables.size() == 1 && m_lists.contains(slot.variables.front()))
                    slot.variables = m_lists.at(slot.variables.front());
        return op;
    }

    Result<void> sweep(int block, Scope& scope) {
        std::set<VarId> overwritten;
        for (std::size_t index = m_program.blocks[block].ops.size(); index-- > 0;) {
            const Op op = spelledOut(m_program.blocks[block].ops[index]);
            if (isDeclaration(op) || op.type == "builtin.combine" || op.type == "builtin.split")
                continue;
            const std::vector<VarId> written = writesOf(m_program, op);
            const std::size_t first = scope.ops.size();
            if (std::ranges::any_of(op.allOutputs(), [&](VarId id) { return varies(id) && !scope.terms[id].empty(); }))
                SS_TRY(differentiate(op, scope));
            for (std::size_t i = first; i < scope.ops.size(); ++i)
                SS_TRY(checkStillThere(op, scope.ops[i], overwritten));
            for (const VarId id : written)
                if (!m_program.variable(id).persistable || m_program.variable(id).parameter)
                    overwritten.insert(id);
        }
        return {};
    }

    Result<void> checkStillThere(const Op& forward, const Op& gradient, const std::set<VarId>& overwritten) const {
        const std::vector<VarId> shapesOnly = shapeOnlyInputsOf(gradient);
        for (const VarId id : gradient.allInputs())
            if (overwritten.contains(id) && std::ranges::count(shapesOnly, id) == 0)
                return fail(m_program.locationOf(forward), "the gradient of {} needs '{}', which a later op overwrites",
                            forward.shortType(), nameOf(id));
        return {};
    }

    Result<void> differentiate(const Op& op, Scope& scope) {
        const Control control = controlOf(op);
        if (isNaming(op) || op.type == kShardTensor) {
            if (const VarId gradient = total(scope, firstOutput(op), op); varies(firstInput(op)))
                scope.terms[firstInput(op)].push_back(gradient);
        } else if (op.type == kReshard) {
            reverseReshard(op, scope);
        } else if (const auto reversed = reverseOfCall(op)) {
            reverseCall(op, *reversed, scope);
        } else if (m_dialect == Dialect::Pir && control == Control::If && op.blocks.size() == 2) {
            return differentiateBranch(op, scope);
        } else if (m_dialect == Dialect::Pir && control == Control::While) {
            return differentiateLoop(op, scope);
        } else if (control == Control::Call) {
            return fail(m_program.locationOf(op),
                        "the loss depends on a pylayer, whose backward function is Python code "
                        "that the file does not hold; capture the training program instead");
        } else {
            return differentiatePlain(op, scope);
        }
        return {};
    }

    void reverseReshard(const Op& op, Scope& scope) {
        const VarId gradient = total(scope, firstOutput(op), op);
        const std::optional<Layout> before = m_program.variable(firstInput(op)).layout;
        if (!before) {
            scope.terms[firstInput(op)].push_back(gradient);
            return;
        }
        const VarId back = addTerm(scope, firstInput(op));
        m_program.variable(back).layout = withoutPartial(*before);
        add(scope, op, pirOp(kReshard, {gradient}, {back}), "The gradient of a reshard is the reverse reshard.");
    }

    void reverseCall(const Op& op, std::string_view type, Scope& scope) {
        Op back{.type = std::string(type), .dialect = Dialect::Desc, .attributes = op.attributes};
        back.inputs = {{"X", {total(scope, firstOutput(op), op)}}};
        back.outputs = {{"Out", {addTerm(scope, firstInput(op))}}};
        add(scope, op, std::move(back), fmt::format("It is the gradient of {}.", op.shortType()));
    }

    Result<void> differentiatePlain(const Op& op, Scope& scope) {
        const auto noGradient = [&](const std::string& detail) {
            return fail(m_program.locationOf(op), "the loss depends on {}, which has no gradient here{}",
                        op.shortType(), detail);
        };
        if (schemaOf(op) == nullptr)
            return noGradient("; capture the training program instead");
        std::vector<VarId> outputGradients;
        for (int slot = 0; slot < std::ssize(op.outputs); ++slot) {
            const Port* port = outputPortOf(op, slot);
            for (const VarId id : op.outputs[slot].variables)
                outputGradients.push_back(port != nullptr && port->list ? totalOrZeros(scope, id, op)
                                                                        : total(scope, id, op));
        }
        std::vector<VarId> inputGradients;
        for (const VarId id : op.allInputs())
            inputGradients.push_back(varies(id) && passesGradient(op, static_cast<int>(inputGradients.size()))
                                         ? addTerm(scope, id)
                                         : kNoVar);
        Result<std::vector<Op>> made = makeGradientOps(m_program, op, outputGradients, inputGradients);
        if (!made)
            return schemaOf(op)->gradient == nullptr ? noGradient("") : failAt(m_program.locationOf(op), made.error());
        if (std::ranges::count(inputGradients, kNoVar) != std::ssize(inputGradients))
            for (Op& gradient : *made)
                add(scope, op, std::move(gradient), fmt::format("It is the gradient of {}.", op.shortType()));
        return {};
    }

    std::vector<VarId> varyingOf(std::vector<VarId> ids) const {
        std::erase_if(ids, [&](VarId id) { return !varies(id) || m_lists.contains(id); });
        return ids;
    }

    std::vector<VarId> yieldedBy(int block) const {
        const std::vector<Op>& ops = m_program.blocks[block].ops;
        return ops.empty() ? std::vector<VarId>() : ops.back().allInputs();
    }

    Scope openBlock(const Scope& parent, int forward) {
        m_program.blocks.push_back({.parent = parent.block, .forward = forward});
        return {.block = static_cast<int>(m_program.blocks.size()) - 1};
    }

    Stack addStack(const Op& owner) {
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
    void closeBlock(Scope& inner, int forward, const Op& owner, const Stack& stack) {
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
        ops.insert(ops.end() - 1,
                   serving(owner, pirOp("cf.tuple_push", pushed, {}), "It saves what the gradient needs."));
        add(inner, owner, pirOp("cf.tuple_pop", {stack.outlet}, popped),
            "It brings back what the forward block saved.");
        std::rotate(inner.ops.begin(), inner.ops.end() - 1, inner.ops.end());
        m_program.blocks[inner.block].ops = std::move(inner.ops);
    }

    /// The gradient takes the same arm, and yields a term for each outer variable that either arm reads.
    Result<void> differentiateBranch(const Op& op, Scope& scope) {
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

    VarId hasElements(Scope& scope, const Op& loop, const Stack& stack) {
        const VarId more =
            m_program.add({.name = m_program.freshName("%more"), .dtype = DType::Bool, .shape = Shape{1}}, scope.block);
        add(scope, loop, pirOp("cf.has_elements", {stack.stack}, {more}), "It asks whether a turn is left to undo.");
        return more;
    }

    /// The gradient undoes the turns, last first. It carries the gradients of the loop's values, and a running sum for
    /// each outer variable that the body reads.
    Result<void> differentiateLoop(const Op& op, Scope& scope) {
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

    Program& m_program;
    Location m_where;
    Dialect m_dialect;
    std::set<VarId> m_varies;
    std::map<VarId, std::vector<VarId>> m_lists;
    /// From a term to the variable whose gradient it is part of.
    Substitution m_owners;
    std::vector<Op> m_stacks;
};

} // namespace

Result<std::vector<ParameterGradient>> appendBackward(Program& program, VarId loss, const Location& where) {
    return Backward(program, where).run(loss);
}

} // namespace shardscope::training
