#include "parallel/paddle3/spread.h"

#include "ops/registry.h"

#include <algorithm>
#include <limits>

namespace shardscope::pir_plan {
namespace {

/// An operand or a result.
struct Use {
    const Variable* variable = nullptr;
    Letters letters;
    const Preference* preference = nullptr;
    Layout* chosen = nullptr;
    bool isResult = false;
    bool shapeOnly = false;
    bool linear = false;

    Placement preferred(int meshAxis) const {
        return preference->layout ? preference->layout->placements[meshAxis] : Placement::replicate();
    }
    int axisOf(int letter) const {
        const auto found = std::ranges::find(letters, letter);
        return letter == kWhole || found == letters.end() ? -1 : static_cast<int>(found - letters.begin());
    }
};

class Spreading {
public:
    Spreading(std::vector<Use> uses, const ProcessMesh& mesh, std::optional<ReduceOp> reduce)
        : m_uses(std::move(uses)), m_mesh(mesh), m_reduce(reduce) {}

    void run() {
        for (int meshAxis = 0; meshAxis < m_mesh.axisCount(); ++meshAxis) {
            const int letter = bestLetter(meshAxis);
            m_taken.push_back(letter);
            for (const Use& use : m_uses)
                use.chosen->placements[meshAxis] = placementOf(use, letter);
            if (letter == kWhole)
                passPartial(meshAxis);
            // A term has the shape of the sum, so an operand that is read for its shape need not be reduced.
            for (const Use& use : m_uses)
                if (use.shapeOnly && use.preferred(meshAxis).isPartial() && use.axisOf(letter) < 0)
                    use.chosen->placements[meshAxis] = use.preferred(meshAxis);
        }
    }

private:
    Placement placementOf(const Use& use, int letter) const {
        if (const int axis = use.axisOf(letter); axis >= 0)
            return Placement::shard(axis);
        return use.isResult && letter != kWhole && m_reduce ? Placement::partial(*m_reduce) : Placement::replicate();
    }

    bool canSplit(int letter, int meshAxis) const {
        return letter != kWhole && std::ranges::find(m_taken, letter) == m_taken.end() &&
               std::ranges::all_of(m_uses, [&](const Use& use) {
                   const int axis = use.axisOf(letter);
                   const std::int64_t length = axis < 0 ? 0 : (*use.variable->shape)[axis];
                   return length >= 0 && length % m_mesh.shape()[meshAxis] == 0;
               });
    }

    /// The elements that must travel if this letter is split. Cutting a whole tensor moves none.
    double costOf(int letter, int meshAxis) const {
        double cost = 0;
        for (const Use& use : m_uses) {
            const Placement wanted = placementOf(use, letter);
            const Placement preferred = use.preferred(meshAxis);
            const bool differs = use.preference->layout && wanted != preferred;
            if (differs && use.preference->binding && !preferred.isPartial())
                return std::numeric_limits<double>::infinity();
            const bool travels = use.isResult ? wanted.isPartial() || (differs && wanted.isShard())
                                              : differs && !preferred.isReplicate();
            if (travels && use.variable->shape)
                cost += std::abs(static_cast<double>(elementCount(*use.variable->shape)));
        }
        return cost;
    }

    int bestLetter(int meshAxis) const {
        int best = kWhole;
        double lowest = std::numeric_limits<double>::infinity();
        for (const Use& use : m_uses) {
            const Placement placement = use.preferred(meshAxis);
            if (!placement.isShard() || placement.axis >= std::ssize(use.letters))
                continue;
            const int letter = use.letters[placement.axis];
            if (!canSplit(letter, meshAxis))
                continue;
            if (const double cost = costOf(letter, meshAxis); cost < lowest) {
                lowest = cost;
                best = letter;
            }
        }
        return best;
    }

    void passPartial(int meshAxis) const {
        const auto first = std::ranges::find_if(m_uses, &Use::linear);
        if (first == m_uses.end())
            return;
        const Placement term = first->preferred(meshAxis);
        if (!term.isPartial() || (term.op != ReduceOp::Sum && term.op != ReduceOp::Avg))
            return;
        for (const Use& use : m_uses)
            if (use.linear && (use.preferred(meshAxis) != term || !isFloating(use.variable->dtype)))
                return;
        for (const Use& use : m_uses)
            if (use.linear || use.isResult)
                use.chosen->placements[meshAxis] = term;
    }

    std::vector<Use> m_uses;
    const ProcessMesh& m_mesh;
    std::optional<ReduceOp> m_reduce;
    std::vector<int> m_taken;
};

} // namespace

OpSharding applyRule(const Program& program, const Op& op, const ProcessMesh& mesh, const std::optional<Rule>& rule,
                     const Preferences& preferences) {
    OpSharding sharding{.mesh = mesh};
    for (const Slot& slot : op.inputs)
        sharding.inputs.emplace_back(slot.variables.size(), Layout::replicated(mesh));
    for (const Slot& slot : op.outputs)
        sharding.outputs.emplace_back(slot.variables.size(), Layout::replicated(mesh));
    if (!rule)
        return sharding;

    std::vector<Use> uses;
    for (int slot = 0; slot < std::ssize(op.inputs); ++slot)
        for (std::size_t i = 0; i < op.inputs[slot].variables.size(); ++i)
            uses.push_back({.variable = &program.variable(op.inputs[slot].variables[i]),
                            .letters = rule->inputs[slot],
                            .preference = &preferences.inputs[slot][i],
                            .chosen = &sharding.inputs[slot][i],
                            .shapeOnly = inputPortOf(op, slot)->shapeOnly,
                            .linear = std::ranges::find(rule->linearIn, slot) != rule->linearIn.end()});
    for (std::size_t slot = 0; slot < op.outputs.size(); ++slot)
        for (std::size_t i = 0; i < op.outputs[slot].variables.size(); ++i)
            uses.push_back({.variable = &program.variable(op.outputs[slot].variables[i]),
                            .letters = rule->outputs[slot],
                            .preference = &preferences.outputs[slot][i],
                            .chosen = &sharding.outputs[slot][i],
                            .isResult = true});
    Spreading(std::move(uses), mesh, rule->reduce).run();
    return sharding;
}

} // namespace shardscope::pir_plan
