#include "ops/control.h"
#include "parallel/paddle3/completion.h"

#include <algorithm>

namespace shardscope::pir_plan {

void Completion::push(const Op& op, const ProcessMesh* fixed) {
    const ProcessMesh& mesh = fixed != nullptr ? *fixed : m_lastMesh;
    m_stackMeshes[m_stackOf[firstInput(op)]] = mesh;
    for (const VarId id : op.allInputs()) {
        settle(id, Layout::replicated(mesh), "A nested block saves it for the backward pass.");
        if (layoutOf(id))
            m_saved[id] =
                fixed == nullptr ? *layoutOf(id) : carriedTo(mesh, *layoutOf(id), m_program.variable(id).shape);
    }
}

void Completion::pop(const Op& op) {
    for (const VarId id : op.allOutputs())
        if (m_pushed.contains(id) && m_saved.contains(m_pushed.at(id)))
            setLayout(id, m_saved.at(m_pushed.at(id)), "It was saved in this layout.", m_pushed.at(id));
}

Op* Completion::yieldOf(int block) {
    std::vector<Op>& ops = m_program.blocks[block].ops;
    return !ops.empty() && controlOf(ops.back()) == Control::Yield ? &ops.back() : nullptr;
}

/// A layout for each variable of `side`, taken in order from `layouts`.
std::vector<std::vector<Layout>> Completion::bySlot(const std::vector<Slot>& side, const std::vector<Layout>& layouts) {
    std::vector<std::vector<Layout>> rows;
    std::size_t next = 0;
    for (const Slot& slot : side) {
        rows.emplace_back();
        for (std::size_t i = 0; i < slot.variables.size(); ++i, ++next)
            rows.back().push_back(next < layouts.size() ? layouts[next] : Layout());
    }
    return rows;
}

/// Paddle never reshards what a block yields, so a value that differs from the op's result is misread.
Result<void> Completion::completeTypedControl(Op& op) {
    const bool loops = controlOf(op) == Control::While;
    if (!op.sharding && controlOf(op) != Control::Call)
        shardAsVariables(m_program, op);
    std::vector<Layout> wanted;
    if (loops)
        wanted.push_back(withoutPartial(layoutOf(firstInput(op)).value_or(Layout())));
    for (const VarId result : op.allOutputs())
        wanted.push_back(layoutOf(result).value_or(Layout()));
    for (const int inner : op.blocks) {
        if (op.sharding)
            m_lastMesh = op.sharding->mesh;
        SS_TRY(completeBlock(inner, nullptr));
        Op* yield = yieldOf(inner);
        const std::vector<VarId> given = yield == nullptr ? std::vector<VarId>() : yield->allInputs();
        for (std::size_t i = 0; i < std::min(given.size(), wanted.size()); ++i) {
            if (!layoutOf(given[i]) || wanted[i].mesh.empty() || *layoutOf(given[i]) == wanted[i])
                continue;
            reportYield(op, given[i], wanted[i]);
            if (!m_context.hasDefects())
                yield->sharding = {.mesh = wanted[i].mesh, .inputs = bySlot(yield->inputs, wanted)};
        }
    }
    if (op.sharding)
        adopt(op, "Paddle's");
    return {};
}

void Completion::reportYield(const Op& op, VarId given, const Layout& wanted) {
    m_context.reportDefect(
        {.severity = Severity::Warning,
         .code = "yield_not_resharded",
         .message = fmt::format("A block of {} yields '{}' as {} where {} is expected, and Paddle does not move it.",
                                op.shortType(), m_program.variable(given).name, layoutOf(given)->text(), wanted.text()),
         .fix = "Call dist.reshard on the value at the end of the block.",
         .place = placeOf(m_program, op)});
}

void Completion::checkLoopValues(const Op& op) {
    for (const VarId id : op.allInputs())
        if (id != conditionOf(op) && !layoutOf(id))
            m_context.reportDefect(
                {.severity = Severity::Error,
                 .code = "loop_value_not_distributed",
                 .message = fmt::format(
                     "Paddle raises an AttributeError on this while, because '{}' enters it without a placement.",
                     m_program.variable(id).name),
                 .fix = "Pass it through dist.shard_tensor, replicated, before the loop.",
                 .place = placeOf(m_program, op)});
}

/// The pin on the op or inside it, else the mesh of the forward op whose stack it reads, else its operands'.
Result<ProcessMesh> Completion::meshOfControl(const Op& op) {
    std::vector<const Pin*> pins;
    std::optional<ProcessMesh> saved;
    const auto note = [&](const Op& member) {
        if (const auto pin = m_context.pins.find(member.origin); pin != m_context.pins.end())
            pins.push_back(&pin->second);
        if (controlOf(member) == Control::StackPop && m_stackMeshes.contains(m_stackOf[firstInput(member)]))
            saved = m_stackMeshes.at(m_stackOf[firstInput(member)]);
    };
    note(op);
    for (const int inner : op.blocks)
        forEachOp(m_program, inner, note);
    for (const Pin* pin : pins)
        if (const ProcessMesh& first = saved ? *saved : pins.front()->mesh; pin->mesh != first)
            return fail(pin->where, "ops of one {} are placed on {} and on {}, but a nested block has one mesh",
                        op.shortType(), first.text(), pin->mesh.text());
    if (saved || !pins.empty())
        return saved ? *saved : pins.front()->mesh;
    std::vector<VarId> operands = op.allInputs();
    std::ranges::copy(capturesOf(m_program, op), std::back_inserter(operands));
    return meshOfOperands(op, operands);
}

/// All ranks of one mesh take the same path, so the condition is whole. A loop's values keep the layouts that they
/// enter with, and a branch's results have the first arm's.
Result<void> Completion::spreadControl(Op& op, const ProcessMesh* fixed) {
    const ProcessMesh mesh = fixed != nullptr ? *fixed : SS_TRY(meshOfControl(op));
    const Control control = controlOf(op);
    if (m_context.placedByPaddle && control == Control::While && op.role == OpRole::Forward)
        checkLoopValues(op);
    const auto settled = [&](const std::vector<VarId>& ids) {
        std::vector<Layout> layouts;
        for (const VarId id : ids) {
            settle(id, Layout::replicated(mesh), fmt::format("{} takes it as it is.", op.shortType()));
            layouts.push_back(withoutPartial(
                carriedTo(mesh, layoutOf(id).value_or(Layout::replicated(mesh)), m_program.variable(id).shape)));
        }
        return layouts;
    };
    std::vector<Layout> needed = control == Control::Call ? std::vector<Layout>() : settled(op.allInputs());
    if (!needed.empty())
        needed.front() = Layout::replicated(mesh);
    std::optional<std::vector<Layout>> yielded;
    if (control == Control::While) {
        const std::vector<VarId> operands = op.allInputs();
        const std::vector<VarId>& arguments = m_program.blocks[op.blocks.front()].arguments;
        for (std::size_t i = 0; i < arguments.size() && i + 1 < needed.size(); ++i) {
            setLayout(arguments[i], needed[i + 1], "It enters the loop in this layout.", operands[i + 1]);
            needed[i + 1] = *layoutOf(arguments[i]);
        }
        yielded = needed;
    }
    for (const int inner : op.blocks) {
        SS_TRY(completeBlock(inner, &mesh));
        if (Op* yield = yieldOf(inner)) {
            if (std::vector<Layout> own = settled(yield->allInputs()); !yielded)
                yielded = std::move(own);
            yield->sharding = {.mesh = mesh, .inputs = bySlot(yield->inputs, *yielded)};
        }
    }
    std::vector<Layout> made = yielded.value_or(std::vector<Layout>());
    if (control == Control::While)
        made.erase(made.begin());
    op.sharding = {.mesh = mesh, .inputs = bySlot(op.inputs, needed), .outputs = bySlot(op.outputs, made)};
    m_context.spread.insert(op.origin);
    m_lastMesh = mesh;
    adopt(op, "The");
    return {};
}

} // namespace shardscope::pir_plan
