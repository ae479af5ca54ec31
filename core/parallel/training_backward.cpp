#include "ops/control.h"
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "parallel/training_sweep.h"

#include <algorithm>

namespace shardscope::training {

using namespace pir_plan;

namespace {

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

} // namespace

Result<std::vector<ParameterGradient>> Backward::run(VarId loss) {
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

/// Older files do not mark parameters, so there any floating state that no op writes is one.
std::vector<VarId> Backward::trainableParameters() const {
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
        if ((marked ? variable.parameter : variable.persistable && !written.contains(id)) && !variable.stopGradient &&
            isFloating(variable.dtype) && variable.shape)
            parameters.push_back(id);
    }
    return parameters;
}

void Backward::mark(const std::vector<VarId>& ids, bool obeysStop) {
    for (const VarId id : ids)
        if (const Variable& variable = m_program.variable(id);
            !isInteger(variable.dtype) && !(obeysStop && variable.stopGradient))
            m_varies.insert(id);
}

/// Finds the variables that change with a parameter.
void Backward::markVarying(int block) {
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

const Port* Backward::portOfOperand(const Op& op, int index) {
    for (int slot = 0; slot < std::ssize(op.inputs); ++slot)
        if ((index -= static_cast<int>(op.inputs[slot].variables.size())) < 0)
            return inputPortOf(op, slot);
    return nullptr;
}

void Backward::add(Scope& scope, const Op& forward, Op op, std::string reason, int flags) const {
    op = serving(forward, std::move(op), std::move(reason));
    op.sharding.reset();
    op.attributes.erase("op_dist_attr");
    setRole(op, OpRole::Backward, flags);
    scope.ops.push_back(std::move(op));
}

/// Named as one of several, until `total` finds that it is the only one.
VarId Backward::addTerm(Scope& scope, VarId of) {
    std::vector<VarId>& terms = scope.terms[of];
    const VarId term = addLike(
        m_program, of, fmt::format("{}@GRAD@RENAME@block{}@{}", nameOf(of), scope.block, terms.size()), scope.block);
    terms.push_back(term);
    m_owners[term] = of;
    return term;
}

/// The whole gradient of a variable, or `kNoVar` if nothing depends on it.
VarId Backward::total(Scope& scope, VarId of, const Op& forward) {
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

VarId Backward::totalOrZeros(Scope& scope, VarId of, const Op& forward) {
    if (const VarId gradient = total(scope, of, forward); gradient != kNoVar)
        return gradient;
    const VarId zeros = addLike(m_program, of, nameOf(of) + "@GRAD", scope.block);
    add(scope, forward,
        makeOp(m_dialect, "full_like", {{"x", {of}}}, {{"out", {zeros}}}, attributesOf({{"value", 0.0}})),
        fmt::format("The loss does not depend on '{}' here.", nameOf(of)));
    return zeros;
}

/// Starts the sweep with a gradient of 1, and gives the op that makes the loss.
Op Backward::seed(Scope& scope, VarId loss) {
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
Op Backward::spelledOut(Op op) const {
    for (std::vector<Slot>* side : {&op.inputs, &op.outputs})
        for (Slot& slot : *side)
            if (slot.variables.size() == 1 && m_lists.contains(slot.variables.front()))
                slot.variables = m_lists.at(slot.variables.front());
    return op;
}

Result<void> Backward::sweep(int block, Scope& scope) {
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

Result<void> Backward::checkStillThere(const Op& forward, const Op& gradient,
                                       const std::set<VarId>& overwritten) const {
    const std::vector<VarId> shapesOnly = shapeOnlyInputsOf(gradient);
    for (const VarId id : gradient.allInputs())
        if (overwritten.contains(id) && std::ranges::count(shapesOnly, id) == 0)
            return fail(m_program.locationOf(forward), "the gradient of {} needs '{}', which a later op overwrites",
                        forward.shortType(), nameOf(id));
    return {};
}

Result<void> Backward::differentiate(const Op& op, Scope& scope) {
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
        return fail(m_program.locationOf(op), "the loss depends on a pylayer, whose backward function is Python code "
                                              "that the file does not hold; capture the training program instead");
    } else {
        return differentiatePlain(op, scope);
    }
    return {};
}

void Backward::reverseReshard(const Op& op, Scope& scope) {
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

void Backward::reverseCall(const Op& op, std::string_view type, Scope& scope) {
    Op back{.type = std::string(type), .dialect = Dialect::Desc, .attributes = op.attributes};
    back.inputs = {{"X", {total(scope, firstOutput(op), op)}}};
    back.outputs = {{"Out", {addTerm(scope, firstInput(op))}}};
    add(scope, op, std::move(back), fmt::format("It is the gradient of {}.", op.shortType()));
}

Result<void> Backward::differentiatePlain(const Op& op, Scope& scope) {
    const auto noGradient = [&](const std::string& detail) {
        return fail(m_program.locationOf(op), "the loss depends on {}, which has no gradient here{}", op.shortType(),
                    detail);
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
        inputGradients.push_back(
            varies(id) && passesGradient(op, static_cast<int>(inputGradients.size())) ? addTerm(scope, id) : kNoVar);
    Result<std::vector<Op>> made = makeGradientOps(m_program, op, outputGradients, inputGradients);
    if (!made)
        return schemaOf(op)->gradient == nullptr ? noGradient("") : failAt(m_program.locationOf(op), made.error());
    if (std::ranges::count(inputGradients, kNoVar) != std::ssize(inputGradients))
        for (Op& gradient : *made)
            add(scope, op, std::move(gradient), fmt::format("It is the gradient of {}.", op.shortType()));
    return {};
}

Result<std::vector<ParameterGradient>> appendBackward(Program& program, VarId loss, const Location& where) {
    return Backward(program, where).run(loss);
}

} // namespace shardscope::training
