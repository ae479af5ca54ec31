#include "analysis/stale_copies.h"

#include "recording/naming.h"

namespace shardscope {

void noteStaleOrDrift(Divergence& found, const Recording& ours, Counterparts& counterparts) {
    using Pattern = Divergence::Pattern;
    const Held& value = found.value;
    const auto agrees = [&](const Tensor& a, const Tensor& b) {
        Divergence probe{.pattern = Pattern::OtherOp, .got = a, .expected = b, .bound = found.bound};
        completeDivergence(probe, 0);
        return a.known() && b.known() && a.count() == b.count() && probe.wrongCount == 0;
    };
    const bool isVague = found.pattern == Pattern::None || found.pattern == Pattern::WrongOperand;
    const int step = counterparts.stepOf(value);
    std::vector<Held> read = {value};
    for (const Source& source : isVague ? makingOf(ours, value).sources : std::vector<Source>())
        read.push_back(source.held);
    for (const Held& held : isVague&& step > 0 ? read : std::vector<Held>()) {
        const auto isNow = [&](const TwinValue& twin) { return counterparts.find(twin.held, step) != nullptr; };
        const Relation* now = counterparts.stepOf(held) == step ? counterparts.relationOf(held) : nullptr;
        for (const TwinValue& earlier : counterparts.valuesOf(step - 1)) {
            const auto relation =
                earlier.flat || isNow(earlier) || now ? std::nullopt : counterparts.relate(held, earlier);
            if (!relation || relation->factor != 1)
                continue;
            found.pattern = Pattern::StaleCopy;
            found.cause = fmt::format("'{}' is a stale copy: it holds what one device's '{}' was in step {}.",
                                      held.variable, earlier.held.variable, step);
            found.fix = "Make the copy after the value changes, in every step.";
            return;
        }
    }
    std::vector<ProcessId> right;
    const bool isOfStep = value.writer && stepAt(ours.processes[value.process], value.written) >= 0;
    for (ProcessId process = 0; found.terms.empty() && process < std::ssize(ours.processes); ++process)
        if (const Held* peer = counterparts.peerOf(value, process, counterparts.microBatchOf(value));
            peer != nullptr && process != value.process && agrees(peer->tensor, found.expected))
            right.push_back(process);
    for (ProcessId process = 0; !isOfStep && process < std::ssize(ours.processes); ++process)
        if (const auto peer = heldAt(ours, process, value.variable, value.written);
            peer && process != value.process && agrees(peer->tensor, found.expected))
            right.push_back(process);
    if (right.empty() || found.pattern == Pattern::PermutedShards)
        return;
    found.cause +=
        fmt::format("{}The replicas drift apart here: {} {} the right value.", found.cause.empty() ? "" : " ",
                    describeProcesses(ours, right), right.size() == 1 ? "has" : "have");
    if (found.pattern == Pattern::None || found.pattern == Pattern::OtherOp)
        found.pattern = Pattern::ReplicaDrift;
}

} // namespace shardscope
