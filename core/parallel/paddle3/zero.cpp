#include "base/text.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/rules.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

/// The axis called "dp", else the one that splits the batch of a feed on a mesh like this one.
std::optional<int> dataParallelAxis(const Program& program, const ProcessMesh& mesh) {
    if (const auto named = mesh.axisNamed("dp"))
        return named;
    for (const Variable& variable : program.variables()) {
        if (!variable.feed || variable.persistable || !variable.layout)
            continue;
        const std::vector<Placement> placements = carriedTo(mesh, *variable.layout, variable.shape).placements;
        if (const auto found = std::ranges::find(placements, Placement::shard(0)); found != placements.end())
            return static_cast<int>(found - placements.begin());
    }
    return std::nullopt;
}

/// `layout`, with `meshAxis` on the first tensor axis that is still whole and divides.
std::optional<Layout> splitFurther(Layout layout, const Shape& shape, int meshAxis) {
    const std::int64_t ranks = layout.mesh.shape()[meshAxis];
    const DimsMapping mapping = layout.mapping(shape.size());
    for (int axis = 0; axis < std::ssize(shape) && ranks > 1 && layout.placements[meshAxis].isReplicate(); ++axis)
        if (mapping[axis] < 0 && shape[axis] > 0 && shape[axis] % ranks == 0) {
            layout.placements[meshAxis] = Placement::shard(axis);
            return layout;
        }
    return std::nullopt;
}

bool followsParameter(const Letters& letters) {
    return !letters.empty() && letters.front() != kWhole;
}

/// The optimizer's operands that have an element for each of the parameter's, apart from parameter and gradient.
std::vector<VarId> stateOf(const Op& op, const Rule& rule) {
    const std::vector<VarId> written = writtenInPlace(op);
    std::vector<VarId> state;
    for (std::size_t slot = 0; slot < op.inputs.size(); ++slot)
        for (const VarId id : op.inputs[slot].variables)
            if (followsParameter(rule.inputs[slot]) && id != inputOf(op, "param") &&
                std::ranges::find(written, id) != written.end())
                state.push_back(id);
    return state;
}

void updatePiece(Program& program, Op& op, const Rule& rule, const Layout& piece) {
    const VarId parameter = inputOf(op, "param");
    const auto relayOut = [&](VarId id) {
        Variable& variable = program.variable(id);
        variable.layout = piece;
        variable.layoutReason = "ZeRO stage 1 splits the optimizer's state over the data-parallel axis.";
        variable.layoutSource = program.variable(parameter).name;
    };
    std::ranges::for_each(stateOf(op, rule), relayOut);
    for (std::size_t slot = 0; slot < op.inputs.size(); ++slot)
        if (followsParameter(rule.inputs[slot]))
            std::ranges::fill(op.sharding->inputs[slot], piece);
    for (std::size_t slot = 0; slot < op.outputs.size(); ++slot) {
        if (!followsParameter(rule.outputs[slot]))
            continue;
        std::ranges::fill(op.sharding->outputs[slot], piece);
        for (const VarId id : op.outputs[slot].variables)
            if (id != parameter)
                relayOut(id);
    }
    op.reason = "Under ZeRO stage 1 each rank updates only its piece of the parameter.";
}

} // namespace

int splitOptimizerState(Program& program, Context& context) {
    int count = 0;
    std::vector<std::string> leftWhole;
    for (Op& op : program.blocks[0].ops) {
        const OpSchema* schema = schemaOf(op);
        if (schema == nullptr || schema->pattern != OpPattern::Optimizer || !op.sharding)
            continue;
        const std::optional<Rule> rule = ruleOf(program, op, canonicalAttributes(op));
        const VarId id = inputOf(op, "param");
        if (id == kNoVar || !program.variable(id).layout)
            continue;
        const Variable& parameter = program.variable(id);
        const std::vector<VarId> state = rule ? stateOf(op, *rule) : std::vector<VarId>();
        if (!state.empty() && program.variable(state.front()).layout != parameter.layout) {
            ++count;
            continue;
        }
        const auto axis = state.empty() ? std::nullopt : dataParallelAxis(program, parameter.layout->mesh);
        if (const auto piece = axis ? splitFurther(*parameter.layout, *parameter.shape, *axis) : std::nullopt) {
            updatePiece(program, op, *rule, *piece);
            ++count;
        } else {
            leftWhole.push_back("'" + parameter.name + "'");
        }
    }
    for (Op& op : program.blocks[0].ops)
        if (isDeclaration(op))
            shardAsVariables(program, op);
    if (count == 0 || !leftWhole.empty())
        context.findings.push_back(
            {.severity = count == 0 ? Severity::Warning : Severity::Info,
             .code = "zero_not_applied",
             .message = count == 0
                            ? "ZeRO stage 1 found no optimizer state that it could split."
                            : fmt::format("ZeRO stage 1 left the state of {} as it was.", listInWords(leftWhole)),
             .evidence = {"It needs an optimizer with state (SGD has none), a data-parallel axis of several ranks, and "
                          "an unsplit axis of the parameter that those ranks divide."}});
    return count;
}

} // namespace shardscope::pir_plan
