#include "base/text.h"
#include "base/units.h"
#include "recording/naming.h"
#include "sim/active_faults.h"

#include <algorithm>

namespace shardscope {
namespace {

Place placeOfFault(const Recording& recording, ProcessId process, Moment moment) {
    Place place{.moment = moment};
    if (const Rank rank = recording.processes[process].rank; rank >= 0)
        place.rank = rank;
    else
        place.process = process;
    return place;
}

/// Trainers have ranks too, but go by their own names.
std::string namesOfWaiters(const Recording& recording, std::span<const ProcessId> waiting) {
    if (recording.processes[waiting.front()].name.starts_with("rank"))
        return describeProcesses(recording, waiting);
    std::vector<std::string> names;
    for (const ProcessId process : waiting)
        names.push_back(recording.processes[process].name);
    return listInWords(names, 4);
}

std::string_view whyUnused(const Intervention& fault) {
    using Kind = Intervention::Kind;
    if (fault.kind == Kind::Restart)
        return "Only a parameter server can restart, and only before the run ends.";
    if (fault.kind == Kind::Edit)
        return "From then on the process held no such variable, key or element with a known value.";
    if (fault.kind == Kind::CapMemory)
        return "The process had finished by then, or its memory is not tracked.";
    if (fault.isOnLink())
        return "Nothing of that kind crossed the link from then on. A collective uses the links between neighbours in "
               "its group, and an all_to_all uses all of them.";
    return "The process had finished by then, or never began that step.";
}

} // namespace

/// For a process that does not watch its own memory.
std::optional<Finding> ActiveFaults::checkCap(std::size_t fault, ProcessId process) {
    Process& record = m_recording->processes[process];
    const auto counter = std::ranges::find(record.counters, true, &Counter::isBytes);
    const Moment from = startOf(fault, process);
    if (counter == record.counters.end() || from > record.endedAt)
        return std::nullopt;
    note(fault, process, from);
    const Bytes cap = record.memoryLimit = m_interventions->faults[fault].bytes;
    Moment first = kNever;
    Bytes most = 0;
    for (std::size_t i = 0; i < counter->times.size(); ++i) {
        const auto held = static_cast<Bytes>(counter->values[i]);
        if (held > cap && (i + 1 == counter->times.size() || counter->times[i + 1] > from)) {
            first = std::min(first, std::max(from, counter->times[i]));
            most = std::max(most, held);
        }
    }
    if (first == kNever)
        return std::nullopt;
    return Finding{.severity = Severity::Error,
                   .code = "out_of_memory",
                   .message = fmt::format("Memory runs out on {}: it needs {}, and has {}.", record.name,
                                          formatBytes(most), formatBytes(cap)),
                   .evidence = {"A real job would stop here. The simulation goes on, to show the whole need."},
                   .place = placeOfFault(*m_recording, process, first),
                   .details = {{"needed_bytes", most}, {"device_bytes", cap}}};
}

Finding ActiveFaults::findingOf(std::size_t index) {
    const Intervention& fault = m_interventions->faults[index];
    const Effect& effect = m_effects[index];
    if (effect.count == 0)
        return {.severity = Severity::Warning,
                .code = "fault_without_effect",
                .message = fmt::format("This fault changed nothing: {}.", describe(fault)),
                .evidence = {std::string(whyUnused(fault))},
                .place = {.source = fault.where}};

    Finding finding{.severity = Severity::Info,
                    .code = "fault",
                    .message = asSentence(describe(fault)),
                    .place = placeOfFault(*m_recording, effect.process, effect.first)};
    finding.place.source = fault.where;
    if (!fault.key) {
        finding.place.variable = fault.variable;
        finding.place.element = fault.element;
    }
    finding.evidence.push_back(fmt::format("It first takes effect at {}.", formatTime(effect.first)));
    std::vector<ProcessId> waiting;
    for (ProcessId process = 0; process < std::ssize(m_recording->processes); ++process)
        if (m_recording->processes[process].end == ProcessEnd::Waiting)
            waiting.push_back(process);
    const bool kills = fault.kind == Intervention::Kind::Kill;
    if (!kills && (effect.lost == 0 || waiting.empty())) {
        if (effect.lost > 0)
            finding.evidence.push_back(
                fmt::format("Nobody notices the loss of {}.", formatCount(effect.lost, "message")));
        return finding;
    }

    finding.severity = Severity::Error;
    finding.code = kills ? "process_killed" : "hang";
    if (!waiting.empty())
        finding.message =
            asSentence(fmt::format("{}, and {} {} for ever", describe(fault), namesOfWaiters(*m_recording, waiting),
                                   waiting.size() == 1 ? "waits" : "wait"));
    std::vector<std::int64_t> culprits;
    for (const ProcessId process : {effect.process, effect.peer}) {
        if (process < 0)
            continue;
        m_recording->processes[process].culprit = true;
        if (const Rank rank = m_recording->processes[process].rank; rank >= 0)
            culprits.push_back(rank);
    }
    std::ranges::sort(culprits);
    finding.details.push_back({"culprits", std::move(culprits)});
    return finding;
}

std::vector<Finding> ActiveFaults::findings() {
    std::vector<Finding> found;
    for (std::size_t fault = 0; fault < m_effects.size(); ++fault) {
        for (ProcessId process = 0; process < std::ssize(m_recording->processes); ++process)
            if (hits(fault, Intervention::Kind::CapMemory, process) && !m_effects[fault].served.contains(process))
                if (auto finding = checkCap(fault, process))
                    found.push_back(std::move(*finding));
        found.push_back(findingOf(fault));
    }
    return found;
}

Result<void> checkFaultTargets(const Interventions& interventions, const Recording& recording) {
    for (const Intervention& fault : interventions.faults) {
        for (const std::string* who : {&fault.who, &fault.peer}) {
            if (who->empty() ||
                std::ranges::any_of(recording.processes, [&](const Process& one) { return isNamed(one, *who); }))
                continue;
            std::vector<std::string> names;
            for (const Process& process : recording.processes)
                names.push_back(process.name);
            return fail(fault.where, "the job has no '{}'; it has {}", *who, listInWords(names, 8));
        }
    }
    return {};
}

} // namespace shardscope
