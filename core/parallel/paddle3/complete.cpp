#include "ops/control.h"
#include "ops/evaluate.h"
#include "parallel/paddle3/completion.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

bool isSplit(const Layout& layout) {
    for (int axis = 0; axis < std::ssize(layout.placements); ++axis)
        if (layout.placements[axis].isShard() && layout.mesh.shape()[axis] > 1)
            return true;
    return false;
}

} // namespace

Completion::Completion(Program& program, Context& context)
    : m_program(program), m_context(context), m_producers(program), m_pushed(pushedVariables(program)),
      m_lastMesh(context.meshes.front().mesh) {
    forEachOp(program, 0, [&](const Op& op) {
        if (canonicalName(op) != "assign_value")
            for (const VarId written : writtenInPlace(op))
                m_mutated.insert(written);
        if (controlOf(op) == Control::StackCreate)
            for (const VarId end : op.allOutputs())
                m_stackOf[end] = firstOutput(op);
    });
}

Result<void> Completion::run() {
    SS_TRY(completeBlock(0, nullptr));
    editEachOp(m_program, 0, [&](Op& op) {
        if (!isDeclaration(op) || firstOutput(op) == kNoVar)
            return;
        settle(firstOutput(op), Layout::replicated(m_context.meshes.front().mesh), "Nothing reads it.");
        shardAsVariables(m_program, op);
    });
    return {};
}

/// State that nothing writes, such as the learning rate, does not wait: every rank that reads it has its own.
bool Completion::waits(VarId id) const {
    const Variable& variable = m_program.variable(id);
    if (variable.layout)
        return false;
    return variable.persistable ? variable.parameter || m_mutated.contains(id)
                                : variable.feed && !m_context.placedByPaddle;
}

void Completion::setLayout(VarId id, const Layout& layout, std::string reason, VarId source) {
    Variable& variable = m_program.variable(id);
    if (variable.layout || layout.mesh.empty())
        return;
    variable.layout = layout;
    variable.layoutReason = std::move(reason);
    variable.layoutSource = source == kNoVar ? "" : m_program.variable(source).name;
}

void Completion::settle(VarId id, const Layout& layout, std::string reason, VarId source) {
    if (waits(id))
        setLayout(id, withoutPartial(layout), std::move(reason), source);
}

/// `fixed` is the mesh of an enclosing `if` or `while` that our rules placed.
Result<void> Completion::completeBlock(int block, const ProcessMesh* fixed) {
    for (Op& op : m_program.blocks[block].ops) {
        const Control control = controlOf(op);
        if (!op.blocks.empty())
            SS_TRY(isTyped(op) ? completeTypedControl(op) : spreadControl(op, fixed));
        else if (control == Control::StackPush)
            push(op, fixed);
        else if (control == Control::StackPop)
            pop(op);
        else if (control == Control::None)
            SS_TRY(completeOp(op, fixed));
        else if (const auto pin = m_context.pins.find(op.origin); isDeclaration(op) && pin != m_context.pins.end())
            m_homes[firstOutput(op)] = pin->second.mesh;
    }
    return {};
}

bool Completion::isTyped(const Op& op) const {
    const std::vector<VarId> results = op.allOutputs();
    return op.sharding || (m_context.placedByPaddle && !results.empty() &&
                           std::ranges::all_of(results, [&](VarId id) { return layoutOf(id).has_value(); }));
}

Result<void> Completion::completeOp(Op& op, const ProcessMesh* fixed) {
    if (op.type == kReshard) {
        settle(firstInput(op), *layoutOf(firstOutput(op)), "It is resharded to this layout.", firstOutput(op));
        shardAsVariables(m_program, op);
    } else if (isNaming(op) && firstInput(op) != kNoVar && firstOutput(op) != kNoVar) {
        settle(firstInput(op), Layout::replicated(fixed != nullptr ? *fixed : m_lastMesh), "It is only named.");
        setLayout(firstOutput(op), layoutOf(firstInput(op)).value_or(Layout()),
                  "It is another name for the same tensor.", firstInput(op));
        shardAsVariables(m_program, op);
    } else if (isTyped(op)) {
        if (!op.sharding)
            shardAsVariables(m_program, op);
        adopt(op, "Paddle's");
        if (lacksRuleInPaddle(op))
            m_context.withoutRule.insert(op.origin);
    } else {
        SS_TRY(spread(op, fixed));
    }
    if (op.role == OpRole::Forward && op.sharding)
        for (const VarId operand : op.allInputs())
            m_readers[operand].push_back(&op);
    return {};
}

/// Gives the op's waiting operands and its new results the layouts that it has for them.
void Completion::adopt(Op& op, std::string_view whose) {
    OpSharding& sharding = *op.sharding;
    sharding.inputs.resize(op.inputs.size());
    sharding.outputs.resize(op.outputs.size());
    VarId source = kNoVar;
    for (const VarId operand : op.allInputs())
        if (layoutOf(operand) &&
            (source == kNoVar || (layoutOf(source)->isReplicated() && !layoutOf(operand)->isReplicated())))
            source = operand;
    for (std::size_t slot = 0; slot < op.inputs.size(); ++slot) {
        sharding.inputs[slot].resize(op.inputs[slot].variables.size());
        for (std::size_t i = 0; i < op.inputs[slot].variables.size(); ++i)
            if (const VarId operand = op.inputs[slot].variables[i]; waits(operand))
                settleOperand(op, operand, sharding.inputs[slot][i], source);
    }
    const std::string reason =
        m_context.withoutRule.contains(op.origin)
            ? fmt::format("{} has no sharding rule, so it works on whole tensors.", op.shortType())
            : fmt::format("{} rule for {} makes it so from its operands.", whose, op.shortType());
    for (std::size_t slot = 0; slot < op.outputs.size(); ++slot) {
        sharding.outputs[slot].resize(op.outputs[slot].variables.size());
        for (std::size_t i = 0; i < op.outputs[slot].variables.size(); ++i)
            setLayout(op.outputs[slot].variables[i], sharding.outputs[slot][i], reason, source);
    }
}

void Completion::settleOperand(const Op& op, VarId operand, const Layout& needed, VarId source) {
    if (const auto home = m_homes.find(operand); home != m_homes.end())
        settle(operand, carriedTo(home->second, needed, m_program.variable(operand).shape),
               "The scenario places the op that declares it.", source);
    else
        settle(operand, needed, fmt::format("{}, its first reader, needs it so.", op.shortType()), source);
}

/// A file does not say that Paddle has no rule. It shows when an op takes everything whole although a split
/// operand could have stayed split.
bool Completion::lacksRuleInPaddle(const Op& op) const {
    for (const auto* side : {&op.sharding->inputs, &op.sharding->outputs})
        for (const std::vector<Layout>& layouts : *side)
            if (!std::ranges::all_of(layouts, &Layout::isReplicated))
                return false;
    if (std::ranges::none_of(op.allInputs(), [&](VarId id) { return layoutOf(id) && isSplit(*layoutOf(id)); }))
        return false;
    const std::optional<Rule> rule = ruleOf(m_program, op, m_producers.settingsOf(op));
    const ProcessMesh& mesh = op.sharding->mesh;
    const OpSharding ours = applyRule(m_program, op, mesh, rule, preferencesOf(op, mesh, nullptr));
    return !rule || std::ranges::any_of(ours.inputs, [](const std::vector<Layout>& layouts) {
        return std::ranges::any_of(layouts, isSplit);
    });
}

Result<void> complete(Program& program, Context& context) {
    return Completion(program, context).run();
}

} // namespace shardscope::pir_plan
