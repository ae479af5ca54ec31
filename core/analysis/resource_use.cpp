#include "analysis/resource_use.h"

#include "analysis/trace_breakdown.h"
#include "analysis/traffic.h"
#include "recording/summary.h"

#include <algorithm>

namespace shardscope {

ResourceUse resourceUseOf(const Recording& recording, bool perStep) {
    const std::vector<Phase> steps = perStep ? jobSteps(recording) : std::vector<Phase>();
    ResourceUse use{.steps = std::ssize(steps), .sentBy = std::vector<Bytes>(recording.processes.size())};
    // A process that has no steps of its own, such as a server, goes by the job's.
    std::vector<Moment> countsFrom;
    for (const Process& process : recording.processes) {
        const auto first = std::ranges::find(process.steps, Phase::Kind::Step, &Phase::kind);
        countsFrom.push_back(steps.empty()                  ? 0
                             : first != process.steps.end() ? first->start
                             : process.steps.empty()        ? steps.front().start
                                                            : kNever);
        const Counter* memory = memoryOf(process);
        use.peakMemoryOf.push_back(memory == nullptr || memory->values.empty()
                                       ? kUnknownBytes
                                       : static_cast<Bytes>(std::ranges::max(memory->values)));
        use.peakMemory = std::max(use.peakMemory, use.peakMemoryOf.back());
    }

    const auto add = [&](ProcessId sender, Bytes& ofKind, Bytes bytes) {
        for (Bytes* sum : {&use.sent, &use.sentBy[sender], &ofKind})
            *sum = addBytes(*sum, bytes);
    };
    for (const Call& call : recording.calls) {
        if (call.end == kNever)
            continue;
        const std::vector<ProcessId>& members = recording.groups[call.group];
        Bytes* ofKind = nullptr;
        for (const ProcessId member : members) {
            if (call.end <= countsFrom[member] || (isPointToPoint(call.kind) && member != members.front()))
                continue;
            if (ofKind == nullptr)
                ofKind = &use.sentByKind[std::string(nameOf(call.kind))];
            add(member, *ofKind, sentInCall(call.kind, call.bytes, std::ssize(members), member == call.root));
        }
    }
    for (const Flow& flow : recording.flows)
        if (const ProcessId sender = recording.lanes[flow.from].process;
            sender != recording.lanes[flow.to].process && flow.sent >= countsFrom[sender])
            add(sender, use.sentByKind[recording.sites[flow.site].name], flow.bytes);

    // A trace without calls may only have been recorded without them.
    if (recording.measured && recording.calls.empty() && recording.flows.empty()) {
        use.sent = kUnknownBytes;
        std::ranges::fill(use.sentBy, kUnknownBytes);
    }

    // Rounded up, so that a budget is never met by rounding.
    const auto divide = [&](Bytes& bytes) {
        if (bytes > 0 && use.steps > 0)
            bytes = (bytes + use.steps - 1) / use.steps;
    };
    divide(use.sent);
    std::ranges::for_each(use.sentBy, divide);
    for (auto& [kind, bytes] : use.sentByKind)
        divide(bytes);
    return use;
}

} // namespace shardscope
