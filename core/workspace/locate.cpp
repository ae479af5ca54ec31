#include "workspace/workspace.h"

#include "workspace/heter_report.h"
#include "workspace/tables_messages.h"

#include <algorithm>

namespace shardscope {
namespace {

Moment startOfStep(const Process& process, std::optional<int> step) {
    const auto phase = std::ranges::find(process.steps, step.value_or(0), &Phase::step);
    return phase == process.steps.end() ? 0 : phase->start + 1;
}

/// The first span, of any process, that runs what an op of the one-device program became.
std::optional<Span> spanFromOrigin(const Recording& recording, const Place& place) {
    for (ProcessId process = 0; process < std::ssize(recording.processes); ++process) {
        const std::int32_t index = recording.processes[process].program;
        if (index < 0)
            continue;
        const Program& program = *recording.programs[index];
        for (std::int32_t block = 0; block < std::ssize(program.blocks); ++block)
            for (std::int32_t at = 0; at < std::ssize(program.blocks[block].ops); ++at)
                if (const Op& op = program.op({block, at}); op.origin == place.op && op.reason.empty())
                    return findOpSpan(recording, process, index, {block, at},
                                      startOfStep(recording.processes[process], place.step));
    }
    return std::nullopt;
}

std::optional<Span> spanOnRank(const Workspace& workspace, ProcessId process, const Place& place) {
    const Recording& recording = *workspace.recording;
    const Process& record = recording.processes[process];
    if (!place.op.valid())
        return place.moment ? activityAt(recording, process, *place.moment).span : std::nullopt;
    std::int32_t program = record.program;
    if (place.inStartup && workspace.job && process < std::ssize(workspace.job->ranks))
        program = static_cast<std::int32_t>(
            std::ranges::find(recording.programs, workspace.job->ranks[process].startup) - recording.programs.begin());
    return findOpSpan(recording, process, program, place.op,
                      place.moment.value_or(place.inStartup ? 0 : startOfStep(record, place.step)));
}

} // namespace

Selection selectionOf(const Recording& recording, const Span& span) {
    Selection selection{.process = recording.lanes[span.lane].process, .span = span, .call = span.call};
    if (const Site& site = recording.sites[span.site]; site.program >= 0 && site.op.valid())
        selection.op = SelectedOp{recording.programs[site.program], site.op};
    return selection;
}

Located locate(const Workspace& workspace, const Place& place) {
    Located located{.moment = place.moment};
    std::optional<Span> span;
    if (const Recording* recording = workspace.recording.get()) {
        if (const ProcessId process = place.rank ? processOfRank(*recording, *place.rank) : -1; process >= 0) {
            located.selection.process = process;
            span = spanOnRank(workspace, process, place);
        } else if (place.op.valid()) {
            span = spanFromOrigin(*recording, place);
        }
        if (span)
            located = {selectionOf(*recording, *span), place.moment.value_or(span->end)};
    }
    if (!span && place.op.valid()) {
        const bool onRank = place.rank && workspace.job && *place.rank < std::ssize(workspace.job->ranks);
        const ProgramPtr program = onRank           ? workspace.job->ranks[*place.rank].main
                                   : workspace.plan ? workspace.plan->source
                                                    : nullptr;
        if (program && program->has(place.op) && !place.inStartup)
            located.selection.op = SelectedOp{program, place.op};
    }
    located.selection.variable = place.variable;
    if (place.process && !located.selection.process)
        located.selection.process = place.process;
    located.selection.table = place.table;
    located.selection.key = place.key;
    return located;
}

Moment openingMoment(const Workspace& workspace) {
    const Recording* recording = workspace.recording.get();
    if (recording == nullptr || recording->processes.empty())
        return 0;
    const auto stoppedShort = [](const Process& process) {
        return process.end != ProcessEnd::Finished && process.end != ProcessEnd::NoData;
    };
    if (std::ranges::any_of(recording->processes, stoppedShort))
        return recording->end;
    // A trace is opened for its slow rank, so it starts where that rank holds the others up.
    if (workspace.trace && !workspace.findings.empty())
        if (const Finding& worst = workspace.findings.front(); worst.code == "straggler" && worst.place.moment)
            return *worst.place.moment;
    if (workspace.heter && workspace.heter->flows)
        return workspace.heter->busyMoment();
    if (const std::optional<Moment> push = workspace.ps ? latePushOfRows(*workspace.ps) : std::nullopt)
        return *push;
    ProcessId first = 0;
    while (first + 1 < std::ssize(recording->processes) && recording->processes[first].lanes.empty())
        ++first;
    const Moment start = startOfStep(recording->processes[first], 0);
    return nextStop(*recording, {&first, 1}, std::max<Moment>(start - 1, 0), StepUnit::Op, Direction::Forwards);
}

} // namespace shardscope
