#include "ops/evaluate.h"
#include "ops/registry.h"
#include "parallel/paddle3/completion.h"

#include <algorithm>

namespace shardscope::pir_plan {

/// The forward op of a gradient op is the one of its kind with the same tensors at the ports that they share.
const Op* Completion::forwardOf(const Op& op) const {
    const OpSchema* schema = schemaOf(op);
    if (schema == nullptr || schema->forward == nullptr)
        return nullptr;
    const auto original = [&](VarId id) { return m_pushed.contains(id) ? m_pushed.at(id) : id; };
    std::vector<const Op*> candidates;
    for (const VarId operand : op.allInputs()) {
        candidates.push_back(m_producers.of(operand));
        if (const auto readers = m_readers.find(original(operand)); readers != m_readers.end())
            candidates.insert(candidates.end(), readers->second.begin(), readers->second.end());
    }
    for (const Op* candidate : candidates) {
        if (candidate == nullptr || !candidate->sharding || schemaOf(*candidate) != schema->forward)
            continue;
        const auto agrees = [&](const Port& port) {
            const VarId own = inputOf(op, port.name);
            return own == kNoVar || port.setting || port.name.ends_with("_grad") ||
                   original(own) == inputOf(*candidate, port.name) || original(own) == outputOf(*candidate, port.name);
        };
        if (std::ranges::all_of(schema->inputs, agrees))
            return candidate;
    }
    return nullptr;
}

/// How the forward op saw the tensor at a port of its gradient op.
std::optional<Layout> Completion::forwardView(const Op& forward, const Port* port, std::size_t element) {
    if (port == nullptr)
        return std::nullopt;
    const bool isGradient = port->name.ends_with("_grad");
    const std::string name = port->name.substr(0, port->name.size() - (isGradient ? 5 : 0));
    const int input = inputSlotOf(forward, name);
    const int output = outputSlotOf(forward, name);
    if (input < 0 && output < 0)
        return std::nullopt;
    const std::vector<Layout>& views = input >= 0 ? forward.sharding->inputs[input] : forward.sharding->outputs[output];
    if (element >= views.size() || views[element].mesh != forward.sharding->mesh)
        return std::nullopt;
    return isGradient ? withoutPartial(views[element]) : views[element];
}

Preferences Completion::preferencesOf(const Op& op, const ProcessMesh& mesh, const Op* forward) const {
    const auto current = [&](VarId id) -> std::optional<Layout> {
        if (!layoutOf(id))
            return std::nullopt;
        return carriedTo(mesh, *layoutOf(id), m_program.variable(id).shape);
    };
    const std::vector<VarId> updated = writtenInPlace(op);
    Preferences preferences;
    for (int slot = 0; slot < std::ssize(op.inputs); ++slot) {
        std::vector<Preference>& row = preferences.inputs.emplace_back();
        const Port* port = inputPortOf(op, slot);
        for (const VarId id : op.inputs[slot].variables) {
            // A gradient op splits as its forward op did, and so reuses the copies that were made for that.
            const auto seen = forward == nullptr ? std::nullopt : forwardView(*forward, port, row.size());
            if (seen && !(port->name.ends_with("_grad") && current(id) && current(id)->hasPartial() &&
                          withoutPartial(*current(id)) == *seen))
                row.push_back({seen});
            else if (updated.empty() || std::ranges::find(updated, id) != updated.end())
                row.push_back({current(id)});
            else
                row.emplace_back();
        }
    }
    // Random numbers are keyed by the name of the result, so the op must make the annotated tensor itself.
    const bool isRandom = canonicalName(op) == "dropout";
    for (const Slot& slot : op.outputs) {
        std::vector<Preference>& row = preferences.outputs.emplace_back();
        for (const VarId id : slot.variables)
            row.push_back(m_program.variable(id).annotated ? Preference{current(id), isRandom} : Preference());
    }
    return preferences;
}

int Completion::stageOf(const ProcessMesh& mesh) const {
    return static_cast<int>(std::ranges::find(m_context.meshes, mesh, &NamedMesh::mesh) - m_context.meshes.begin());
}

/// Activations flow to the latest stage among an op's operands, and gradients back to the earliest. An update stays
/// with its largest operand, the first of equals.
ProcessMesh Completion::meshOfOperands(const Op& op, const std::vector<VarId>& operands) const {
    std::optional<ProcessMesh> best;
    std::int64_t highest = 0;
    for (const VarId id : operands) {
        const auto home = m_homes.find(id);
        if (!layoutOf(id) && home == m_homes.end())
            continue;
        const ProcessMesh& mesh = layoutOf(id) ? layoutOf(id)->mesh : home->second;
        std::int64_t score = op.role == OpRole::Backward ? -stageOf(mesh) : stageOf(mesh);
        if (op.role == OpRole::Optimize)
            score = elementCount(m_program.variable(id).shape.value_or(Shape()));
        if (!best || score > highest) {
            best = mesh;
            highest = score;
        }
    }
    return best.value_or(m_lastMesh);
}

Result<void> Completion::spread(Op& op, const ProcessMesh* fixed) {
    const auto pin = m_context.pins.find(op.origin);
    const bool pinned = pin != m_context.pins.end();
    const std::vector<VarId> operands = op.allInputs();
    const std::vector<VarId> results = op.allOutputs();
    const bool reads = std::ranges::any_of(operands, [&](VarId id) { return layoutOf(id) || waits(id); });
    const auto annotated = std::ranges::find_if(results, [&](VarId id) { return layoutOf(id).has_value(); });
    if (!reads && annotated == results.end() &&
        std::ranges::none_of(results, [&](VarId id) { return m_mutated.contains(id); }))
        return {};

    const Op* forward = forwardOf(op);
    const std::vector<VarId> updated = writtenInPlace(op);
    ProcessMesh mesh = meshOfOperands(op, updated.empty() || !layoutOf(updated.front()) ? operands : updated);
    if (fixed != nullptr)
        mesh = *fixed;
    else if (pinned)
        mesh = pin->second.mesh;
    else if (forward != nullptr)
        mesh = forward->sharding->mesh;
    else if (annotated != results.end() &&
             (canonicalName(op) == "dropout" ||
              std::ranges::none_of(operands, [&](VarId id) { return layoutOf(id).has_value(); })))
        mesh = layoutOf(*annotated)->mesh;
    if (forward != nullptr && forward->sharding->mesh != mesh)
        forward = nullptr;

    Preferences preferences = preferencesOf(op, mesh, forward);
    if (pinned)
        bindViews(op, pin->second, preferences);
    const std::optional<Rule> rule = ruleOf(m_program, op, m_producers.settingsOf(op), m_context.tuning != nullptr);
    op.sharding = applyRule(m_program, op, mesh, rule, preferences);
    op.sharding->annotated = pinned;
    const OpSchema* schema = schemaOf(op);
    if (schema != nullptr && schema->pattern == OpPattern::Source && !reads)
        makeOwnPiece(op);
    else if (!rule)
        m_context.withoutRule.insert(op.origin);
    if (pinned)
        SS_TRY(checkViews(op, pin->second, rule.has_value()));
    if (m_context.placedByPaddle && canonicalName(op) == "matmul_grad")
        checkEvenGradient(op);
    m_context.spread.insert(op.origin);
    m_lastMesh = mesh;
    adopt(op, "The");
    return {};
}

void Completion::checkEvenGradient(const Op& op) {
    for (const VarId id : op.allInputs())
        if (isUneven(m_program.variable(id)))
            m_context.reportDefect(
                {.severity = Severity::Error,
                 .code = "uneven_matmul_gradient",
                 .message = fmt::format(
                     "Paddle throws when it builds the gradient of a matmul on '{}', whose pieces are not equal.",
                     m_program.variable(id).name),
                 .fix = "Pad the split axis to a multiple of the number of ranks.",
                 .place = placeOf(m_program, op)});
}

void Completion::makeOwnPiece(Op& op) const {
    const VarId result = firstOutput(op);
    if (canMakePiece(op) && result != kNoVar && layoutOf(result) && layoutOf(result)->mesh == op.sharding->mesh)
        op.sharding->outputs[0][0] = withoutPartial(*layoutOf(result));
}

void Completion::bindViews(const Op& op, const Pin& pin, Preferences& preferences) {
    for (std::size_t slot = 0; slot < op.inputs.size(); ++slot)
        for (std::size_t i = 0; i < op.inputs[slot].variables.size(); ++i)
            if (const auto view = pin.views.find(op.inputs[slot].variables[i]); view != pin.views.end())
                preferences.inputs[slot][i] = {view->second, true};
}

Result<void> Completion::checkViews(const Op& op, const Pin& pin, bool hasRule) const {
    for (std::size_t slot = 0; slot < op.inputs.size(); ++slot)
        for (std::size_t i = 0; i < op.inputs[slot].variables.size(); ++i) {
            const auto view = pin.views.find(op.inputs[slot].variables[i]);
            for (int axis = 0; view != pin.views.end() && axis < pin.mesh.axisCount(); ++axis) {
                const Placement& wanted = view->second.placements[axis];
                if (wanted.isShard() && wanted != op.sharding->inputs[slot][i].placements[axis])
                    return fail(pin.where, "{} must see axis {} of '{}' split over '{}', but {}", op.shortType(),
                                wanted.axis, m_program.variable(view->first).name, pin.mesh.axisNames()[axis],
                                hasRule ? "its rule cannot split that axis beside its other operands"
                                        : "it has no sharding rule and takes whole operands");
            }
        }
    return {};
}

} // namespace shardscope::pir_plan
