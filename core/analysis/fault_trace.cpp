#include "analysis/fault_trace.h"

#include "analysis/value_comparison.h"

namespace shardscope {
namespace {

bool hasOtherNumbers(const Held& ours, const Held& theirs) {
    return ours.variable == theirs.variable &&
           compareTensors("", theirs.tensor, ours.tensor).kind == ValueChange::Kind::Differs;
}

/// Moves both to the first pair of their operands that differ, if there is one.
bool stepToOperand(const Recording& ours, Held& value, const Recording& plain, Held& right) {
    const Making our = makingOf(ours, value), their = makingOf(plain, right);
    for (std::size_t i = 0; i < std::min(our.sources.size(), their.sources.size()); ++i) {
        if (our.sources[i].held.key() < value.key() && hasOtherNumbers(our.sources[i].held, their.sources[i].held)) {
            value = our.sources[i].held;
            right = their.sources[i].held;
            return true;
        }
    }
    return false;
}

} // namespace

std::optional<Divergence> traceFaultedValue(const Recording& ours, const Recording& plain, const Progress& progress) {
    const std::optional<FirstDifference> first = firstDifference(plain, ours, progress);
    if (!first)
        return std::nullopt;
    std::optional<Held> value = heldAt(ours, first->processId, first->change.name, first->moments[1]);
    std::optional<Held> right = heldAt(plain, first->processId, first->change.name, first->moments[0]);
    if (!value || !right)
        return std::nullopt;
    while (stepToOperand(ours, *value, plain, *right)) {
    }
    Divergence found{.reference = Divergence::Reference::WithoutFaults,
                     .value = *value,
                     .got = value->tensor,
                     .expected = right->tensor};
    // An edit comes just before an op, and async threads may be in different steps.
    const Process& process = ours.processes[value->process];
    const Phase* part = phaseAt(process.parts, value->written + (value->writer ? 0 : 1));
    placeAtWriter(found, ours, part != nullptr ? part->step : stepAt(process, value->written));
    completeDivergence(found, 1024 * epsilonOf(value->tensor.dtype()));
    if (found.wrongCount == 0)
        found.place.element = compareTensors("", right->tensor, value->tensor).element;
    if (value->variable != first->change.name)
        found.symptom =
            fmt::format("The first op to show it is {} on {}, in '{}'.", first->op, first->process, first->change.name);
    return found;
}

} // namespace shardscope
