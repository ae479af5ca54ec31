#include "base/text.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/rules.h"

#include <algorithm>
#include <tuple>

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

/// Rajbhandari et al., 2020. It only changes layouts, and `partition` finds the calls that follow from them.
class ZeroSplit {
public:
    ZeroSplit(Program& program, Context& context)
        : m_program(program), m_context(context), m_stage(context.request.zero), m_producers(program) {
        // What a nested block or a stack takes has no view of its own that a reshard could meet.
        forEachOp(program, 0, [&](const Op& op) {
            if (!isDeclaration(op) && (!op.blocks.empty() || !op.sharding))
                for (const std::vector<VarId>& side : {readsOf(program, op), op.allOutputs()})
                    m_fixed.insert(side.begin(), side.end());
        });
    }

    std::vector<std::string> leftWhole;

    int run() {
        for (Op& op : m_program.blocks[0].ops)
            if (const OpSchema* schema = schemaOf(op); schema != nullptr && schema->pattern == OpPattern::Optimizer &&
                                                       op.sharding && inputOf(op, "param") != kNoVar)
                splitUpdate(op);
        if (m_stage > 1 || m_context.tuning != nullptr)
            splitGradients();
        for (const Split& split : m_splits)
            if (m_stage == 3 && !m_fixed.contains(split.parameter))
                relayOut(split.parameter, split, "the parameters");
        for (Op& op : m_program.blocks[0].ops)
            if (isDeclaration(op))
                shardAsVariables(m_program, op);
        return static_cast<int>(m_splits.size());
    }

private:
    struct Split {
        VarId parameter = kNoVar;
        /// As the optimizer op reads it.
        VarId gradient = kNoVar;
        Layout piece;
    };

    void relayOut(VarId id, const Split& split, std::string_view what) {
        Variable& variable = m_program.variable(id);
        variable.layout = split.piece;
        variable.layoutReason = fmt::format("{} {} splits {} over the data-parallel axis.", kZeroReason, m_stage, what);
        variable.layoutSource = id == split.parameter ? "" : m_program.variable(split.parameter).name;
    }

    void splitUpdate(Op& op) {
        const VarId id = inputOf(op, "param");
        const Variable& parameter = m_program.variable(id);
        const bool tuned = m_context.tuning != nullptr;
        // The calls for a bias or a norm would cost more than its memory is worth.
        if (!parameter.layout || (tuned && parameter.shape->size() < 2))
            return;
        const std::optional<Rule> rule = ruleOf(m_program, op, canonicalAttributes(op));
        const std::vector<VarId> state = rule ? stateOf(op, *rule) : std::vector<VarId>();
        if (!state.empty() && m_program.variable(state.front()).layout != parameter.layout) {
            m_splits.push_back(
                {id, inputOf(op, "grad"), m_program.variable(state.front()).layout.value_or(*parameter.layout)});
            return;
        }
        const bool gains = rule && (!state.empty() || m_stage > 1 || tuned);
        const auto axis = gains ? dataParallelAxis(m_program, parameter.layout->mesh) : std::nullopt;
        if (const auto piece = axis ? splitFurther(*parameter.layout, *parameter.shape, *axis) : std::nullopt)
            updatePiece(op, *rule, m_splits.emplace_back(Split{id, inputOf(op, "grad"), *piece}));
        else
            leftWhole.push_back("'" + parameter.name + "'");
    }

    void updatePiece(Op& op, const Rule& rule, const Split& split) {
        std::vector<VarId> state = stateOf(op, rule);
        for (std::size_t slot = 0; slot < op.inputs.size(); ++slot)
            if (followsParameter(rule.inputs[slot]))
                std::ranges::fill(op.sharding->inputs[slot], split.piece);
        for (std::size_t slot = 0; slot < op.outputs.size(); ++slot) {
            if (!followsParameter(rule.outputs[slot]))
                continue;
            std::ranges::fill(op.sharding->outputs[slot], split.piece);
            std::ranges::remove_copy(op.outputs[slot].variables, std::back_inserter(state), split.parameter);
        }
        for (const VarId id : state)
            relayOut(id, split, "the optimizer's state");
        op.reason = fmt::format("Under {} {} each rank updates only its piece of the parameter.", kZeroReason, m_stage);
    }

    /// The gradient as the backward pass leaves it, before a clip or a scale; else `kNoVar`.
    VarId rawGradient(const Split& split) const {
        const std::optional<Shape>& shape = m_program.variable(split.parameter).shape;
        std::set<VarId> seen;
        for (VarId id = split.gradient; id != kNoVar && seen.insert(id).second;) {
            const Variable& variable = m_program.variable(id);
            const Op* writer = m_producers.of(id);
            if (writer == nullptr || variable.shape != shape || !variable.layout || variable.persistable ||
                m_fixed.contains(id))
                break;
            if (writer->role == OpRole::Backward)
                return id;
            id = firstInput(*writer);
        }
        return kNoVar;
    }

    /// What comes between a gradient and its optimizer op works on the piece too. At stage 1 the gradient itself stays.
    void splitGradients() {
        std::map<VarId, Variable> before;
        bool indirect = false;
        for (const Split& split : m_splits)
            if (const VarId gradient = rawGradient(split); gradient != kNoVar) {
                before.try_emplace(gradient, m_program.variable(gradient));
                relayOut(gradient, split, "the gradients");
                indirect |= gradient != split.gradient;
            }
        if (indirect && !m_context.placedByPaddle && m_program.blocks.size() == 1)
            completeUpdateAgain();
        if (m_stage == 1)
            for (const auto& [id, variable] : before)
                m_program.variable(id) = variable;
    }

    void completeUpdateAgain() {
        for (Op& op : m_program.blocks[0].ops) {
            if (op.role != OpRole::Optimize || !m_context.spread.contains(op.origin) || !writtenInPlace(op).empty() ||
                m_context.pins.contains(op.origin))
                continue;
            op.sharding.reset();
            for (const VarId id : op.allOutputs())
                if (Variable& result = m_program.variable(id); !result.annotated && !result.persistable)
                    result.layout.reset();
        }
        // The other ops now look as if Paddle had placed them. Only a pinned op could fail, and those keep theirs.
        const std::set<OpRef> withoutRule = m_context.withoutRule;
        std::ignore = complete(m_program, m_context);
        m_context.withoutRule = withoutRule;
    }

    Program& m_program;
    Context& m_context;
    int m_stage;
    Producers m_producers;
    std::set<VarId> m_fixed;
    std::vector<Split> m_splits;
};

} // namespace

int splitOptimizerState(Program& program, Context& context) {
    ZeroSplit zero(program, context);
    const int count = zero.run(), stage = context.request.zero;
    const std::vector<std::string>& leftWhole = zero.leftWhole;
    if (context.tuning == nullptr && (count == 0 || !leftWhole.empty()))
        context.findings.push_back(
            {.severity = count == 0 ? Severity::Warning : Severity::Info,
             .code = "zero_not_applied",
             .message = count == 0 ? fmt::format("ZeRO stage {} found no optimizer state that it could split.", stage)
                                   : fmt::format("ZeRO stage {} left the state of {} as it was.", stage,
                                                 listInWords(leftWhole)),
             .evidence = {"It needs a data-parallel axis of several ranks, an unsplit axis of the parameter that those "
                          "ranks divide, and at stage 1 an optimizer with state (SGD has none)."}});
    return count;
}

} // namespace shardscope::pir_plan
