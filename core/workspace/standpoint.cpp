#include "workspace/standpoint.h"

#include <algorithm>
#include <cstdlib>

namespace shardscope::graph {
namespace {

ProgramPtr programAt(const Recording& recording, std::int32_t index) {
    return index >= 0 && index < std::ssize(recording.programs) ? recording.programs[index] : nullptr;
}

const RankSpec* specOf(const Workspace& workspace, Rank rank) {
    const std::vector<RankSpec>* ranks = workspace.job    ? &workspace.job->ranks
                                         : workspace.plan ? &workspace.plan->ranks
                                                          : nullptr;
    return ranks != nullptr && rank >= 0 && rank < std::ssize(*ranks) ? &(*ranks)[rank] : nullptr;
}

/// The phase at the cursor, or else the last one before it.
const Phase* latestPhase(const std::vector<Phase>& phases, Moment cursor) {
    const auto after = std::ranges::lower_bound(phases, cursor, {}, &Phase::start);
    return after != phases.begin() ? &*(after - 1) : phases.empty() ? nullptr : &phases.front();
}

/// A profiler puts ops on any thread, inside ranges and around their kernels, so what a process is doing is seldom the
/// op's own span. Of the ops that started since `from`, this is the next to end, or else the last that did.
std::optional<Span> measuredOpAt(const Recording& recording, const Process& process, Moment from, Moment cursor) {
    // Bounded, since most tracks hold no op at all and this runs for each move of the cursor.
    constexpr int kMostSpansBack = 64;
    const auto distance = [cursor](const Span& span) {
        return std::pair(span.end < cursor, std::abs(span.end - cursor));
    };
    std::optional<Span> nearest;
    for (const LaneId lane : process.lanes)
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth) {
            std::optional<Span> span = latestSpan(recording, lane, depth, cursor);
            for (int back = 0; back < kMostSpansBack && span && span->start >= from; ++back) {
                if (recording.sites[span->site].program >= 0) {
                    if (!nearest || distance(*span) < distance(*nearest))
                        nearest = span;
                    break;
                }
                span = latestSpan(recording, lane, depth, span->start);
            }
        }
    return nearest;
}

} // namespace

Standpoint standpointOf(const Workspace& workspace, ProcessId process, Moment cursor) {
    Standpoint standpoint;
    const Recording* recording = workspace.recording.get();
    const bool ran = recording != nullptr && process >= 0 && process < std::ssize(recording->processes);
    const RankSpec* spec = specOf(workspace, ran ? recording->processes[process].rank : process);
    if (spec != nullptr) {
        standpoint.subject = {.program = spec->main, .groups = spec->groups};
        standpoint.subject.ranks =
            static_cast<int>(workspace.job ? workspace.job->ranks.size() : workspace.plan->ranks.size());
        if (workspace.job)
            standpoint.subject.layouts = {workspace.job, &workspace.job->layouts};
        else
            standpoint.subject.layouts = {workspace.plan, &workspace.plan->layouts};
    }
    if (workspace.plan)
        standpoint.subject.source = workspace.plan->source;
    if (!ran)
        return standpoint;

    const Process& own = recording->processes[process];
    standpoint.process = standpoint.subject.process = process;
    standpoint.subject.recording = workspace.recording;
    if (const ProgramPtr main = programAt(*recording, own.program))
        standpoint.subject.program = main;
    const Phase* step = latestPhase(own.steps, cursor);
    if (step != nullptr) {
        standpoint.step = step->step;
        if (step->kind == Phase::Kind::Startup && spec != nullptr && spec->startup)
            standpoint.subject.program = spec->startup;
    }
    if (const Phase* part = latestPhase(own.parts, cursor); part != nullptr && part->step == standpoint.step)
        standpoint.microBatch = part->microBatch;
    const std::optional<Span> span = recording->measured && own.program >= 0
                                         ? measuredOpAt(*recording, own, step != nullptr ? step->start : 0, cursor)
                                         : activityAt(*recording, process, cursor).span;
    if (span) {
        const Site& site = recording->sites[span->site];
        if (const ProgramPtr program = programAt(*recording, site.program); program && program->has(site.op)) {
            standpoint.subject.program = program;
            standpoint.op = site.op;
        }
    }
    standpoint.inStartup = spec != nullptr && spec->startup && standpoint.subject.program == spec->startup;
    const auto isPir = [](const Op& op) { return op.dialect == Dialect::Pir; };
    if (standpoint.inStartup && std::ranges::any_of(spec->startup->blocks[0].ops, isPir))
        standpoint.subject.layouts = nullptr; // a PIR startup numbers its values anew
    return standpoint;
}

std::vector<OpTiming> timingsOf(const Workspace& workspace, const Standpoint& standpoint, const OpGraph& ops) {
    if (standpoint.process < 0)
        return {};
    const Recording& recording = *workspace.recording;
    const Process& process = recording.processes[standpoint.process];
    std::vector<Phase> windows = standpoint.microBatch >= 0 ? process.parts : process.steps;
    std::erase_if(windows, [&](const Phase& phase) {
        return phase.step != standpoint.step || (phase.microBatch >= 0 && phase.microBatch != standpoint.microBatch);
    });
    if (process.steps.empty())
        windows.push_back({0, recording.end});

    // A measured op may lie inside ranges, such as its step's.
    std::vector<std::pair<LaneId, int>> tracks;
    for (const LaneId lane : process.lanes)
        for (int depth = 0; depth < (recording.measured ? std::ssize(recording.lanes[lane].tracks) : 1); ++depth)
            tracks.emplace_back(lane, depth);

    std::vector<OpTiming> timings(ops.size());
    std::vector<bool> seen(ops.size());
    for (const Phase& window : windows)
        for (const auto& [lane, depth] : tracks)
            forEachSpan(recording, lane, depth, window.start, std::min(window.end, recording.end),
                        [&](const Span& span) {
                            const Site& site = recording.sites[span.site];
                            if (span.start < window.start || span.start >= window.end || !ops.program().has(site.op) ||
                                programAt(recording, site.program) != ops.programPtr())
                                return true;
                            const OpId op = ops.flow().positionOf(site.op);
                            seen[op] = true;
                            timings[op].done = std::min(timings[op].done, span.open ? kNever : span.end);
                            timings[op].spent += span.open ? 0 : span.end - span.start;
                            return true;
                        });
    // An op that takes no time leaves no span. It is done when the next one of its block is.
    std::vector<Moment> nextDone(ops.program().blocks.size(), kNever);
    for (OpId op = ops.size() - 1; op >= 0; --op) {
        Moment& next = nextDone[ops[op].ref.block];
        next = timings[op].done = seen[op] ? timings[op].done : next;
    }
    return timings;
}

std::multimap<OpRef, std::size_t> findingsOf(const Workspace& workspace, const Standpoint& standpoint) {
    std::multimap<OpRef, std::size_t> found;
    const ProgramPtr& program = standpoint.subject.program;
    if (!program)
        return found;
    const Rank rank = standpoint.process < 0 ? 0 : workspace.recording->processes[standpoint.process].rank;
    std::multimap<OpRef, std::size_t> byOrigin;
    for (std::size_t index = 0; index < workspace.findings.size(); ++index) {
        const Place& place = workspace.findings[index].place;
        if (!place.op.valid() || place.inStartup != standpoint.inStartup || place.rank.value_or(rank) != rank)
            continue;
        if (!place.rank && workspace.plan)
            byOrigin.emplace(place.op, index);
        else if (program->has(place.op))
            found.emplace(place.op, index);
        // A finding about several ops of the one-device program lists them all.
        for (const Detail& detail : workspace.findings[index].details)
            if (const auto* ops = std::get_if<std::vector<std::int64_t>>(&detail.value);
                ops && detail.key == "ops" && !place.rank)
                for (const std::int64_t other : *ops)
                    if (other != place.op.index)
                        byOrigin.emplace(OpRef{place.op.block, static_cast<std::int32_t>(other)}, index);
    }
    for (int block = 0; block < std::ssize(program->blocks) && !byOrigin.empty(); ++block)
        for (int index = 0; index < std::ssize(program->blocks[block].ops); ++index)
            for (auto [entry, end] = byOrigin.equal_range(program->op({block, index}).origin); entry != end; ++entry)
                found.emplace(OpRef{block, index}, entry->second);
    return found;
}

} // namespace shardscope::graph
