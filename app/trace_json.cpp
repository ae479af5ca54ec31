#include "app/trace_json.h"

#include "base/units.h"
#include "workspace/trace_tables.h"
#include "workspace/workspace.h"

#include <algorithm>

namespace shardscope {
namespace {

Json micros(Nanos time) {
    return time % 1000 == 0 ? Json(time / 1000) : Json(static_cast<double>(time) / 1e3);
}
Json micros(std::optional<Nanos> time) {
    return time ? micros(*time) : Json();
}
Json unlessNegative(std::int64_t figure) {
    return figure < 0 ? Json() : Json(figure);
}

Json breakdownJson(const Breakdown& figures) {
    return {{"span_us", micros(figures.span)},
            {"idle_us", micros(figures.idle)},
            {"compute_us", micros(figures.compute)},
            {"non_compute_us", micros(figures.span - figures.idle - figures.compute)},
            {"communication_us", micros(figures.communication)},
            {"overlap_us", micros(figures.overlap)},
            {"waiting_us", micros(figures.waiting)}};
}

Json rankJson(const Recording& recording, const TraceReport& report, ProcessId id) {
    const Process& process = recording.processes[id];
    const RankReport& rank = report.ranks[id];
    Json json = {{"spans", rank.spans},
                 {"spans_by_type", rank.spansByType},
                 {"stage", unlessNegative(process.stage)},
                 {"host", unlessNegative(process.host)},
                 {"breakdown", breakdownJson(rank.rounded)},
                 {"exact_breakdown", breakdownJson(rank.whole)},
                 {"bubble", rank.bubble ? Json(*rank.bubble) : Json()},
                 {"memory", {{"events", rank.memoryEvents}, {"peak_allocated_bytes", unlessNegative(rank.peakMemory)}}},
                 {"steps", Json::array()},
                 {"ops", Json::object()},
                 {"streams", Json::array()}};
    for (std::size_t at = 0; at < process.steps.size(); ++at)
        if (const Phase& step = process.steps[at]; step.kind == Phase::Kind::Step)
            json["steps"].push_back({{"step", report.numberOf(step)},
                                     {"total_us", micros(step.end - step.start)},
                                     {"breakdown", breakdownJson(rank.steps[at])},
                                     {"peak_memory_bytes", unlessNegative(rank.steps[at].peakMemory)}});
    const bool hasHostOps = std::ranges::any_of(rank.ops, [](const OpTime& op) { return !op.onDevice; });
    for (const OpTime& op : rank.ops)
        json[op.onDevice && hasHostOps ? "kernels" : "ops"][op.name] = {{"calls", op.calls},
                                                                        {"total_us", micros(op.total)}};
    for (const LaneId lane : process.lanes)
        if (const StreamGaps& gaps = report.gaps[lane]; recording.lanes[lane].kind != LaneKind::Host)
            json["streams"].push_back({{"name", recording.lanes[lane].name},
                                       {"host_wait_us", gaps.longestQueue > 0 ? micros(gaps.hostWait) : Json()},
                                       {"kernel_wait_us", micros(gaps.kernelWait)},
                                       {"other_us", micros(gaps.other)}});
    if (const Lateness& lateness = report.stragglers.lateness[id]; lateness.meetings > 0)
        json["arrivals"] = {{"collectives", lateness.meetings},
                            {"last", lateness.timesLast},
                            {"late_us", micros(lateness.late)},
                            {"waited_us", micros(lateness.waited)}};
    if (!report.facts.clocks.empty()) {
        const RankClock& clock = report.facts.clocks[id];
        json["clock"] = {{"offset_us", micros(clock.offset)},
                         {"basis", nameOf(clock.basis)},
                         {"fitted_us", micros(clock.fitted)},
                         {"residual_us", micros(clock.residual)}};
    }
    return json;
}

Json filesJson(const TraceFacts& facts) {
    Json files = Json::array();
    for (const ImportedFile& file : facts.files)
        files.push_back({{"file", file.file.where().file},
                         {"format", file.format},
                         {"ranks", file.ranks},
                         {"events", file.counts.events},
                         {"spans", file.counts.spans},
                         {"skipped", file.counts.skipped},
                         {"repaired", file.counts.repaired},
                         {"truncated", file.counts.truncated},
                         {"left_out", file.leftOut.empty() ? Json() : Json(file.leftOut)}});
    return files;
}

void addWhatIf(const WhatIf& figures, Json& json) {
    json["slowdown"] = figures.slowdown();
    Json& whatIf = json["what_if"] = {{"recorded_us", micros(figures.recorded)},
                                      {"no_delay_us", micros(figures.noDelay)},
                                      {"ideal_us", micros(figures.ideal)}};
    for (const Suspect& suspect : figures.suspects)
        whatIf["typical"][suspect.name()] = {{"step_us", micros(suspect.stepIfTypical)},
                                             {"slowdown", suspect.slowdown}};
    if (const Suspect* stage = figures.worst(Suspect::Kind::Stage))
        json["worst_stage"] = {{"stage", stage->number}, {"slowdown", stage->slowdown}};
}

} // namespace

Json traceJson(const Recording& recording, const TraceReport& report) {
    const Stragglers& stragglers = report.stragglers;
    Json json = {{"measured", recording.measured},
                 {"world_size", recording.processes.size()},
                 {"missing_ranks", missingRanks(recording)},
                 {"origin_ns", report.facts.origin},
                 {"length_us", micros(recording.end)},
                 {"calls", recording.calls.size()},
                 {"stragglers",
                  stragglers.pattern == Stragglers::Pattern::Always ? stragglers.processes : std::vector<ProcessId>()},
                 {"straggling",
                  {{"pattern", nameOf(stragglers.pattern)},
                   {"subject", stragglers.subject},
                   {"ranks", stragglers.processes},
                   {"meanwhile", stragglers.meanwhile},
                   {"too_little_evidence", stragglers.tooLittleEvidence}}},
                 {"slowdown", nullptr},
                 {"files", filesJson(report.facts)},
                 {"steps", Json::array()},
                 {"ranks", Json::object()}};
    if (stragglers.whatIf)
        addWhatIf(*stragglers.whatIf, json);
    for (const Phase& step : report.steps)
        json["steps"].push_back({{"step", report.numberOf(step)}, {"total_us", micros(step.end - step.start)}});
    for (ProcessId id = 0; id < std::ssize(recording.processes); ++id)
        if (const Process& process = recording.processes[id]; !process.lanes.empty())
            json["ranks"][process.rank >= 0 ? std::to_string(process.rank) : process.name] =
                rankJson(recording, report, id);
    return json;
}

Result<void> describeTrace(const std::filesystem::path& file, Report& report, Progress& progress) {
    const WorkspacePtr workspace = SS_TRY(openWorkspace({file}, {.planOnly = true}, progress));
    if (!workspace->trace) {
        const TraceFormat* format = SS_TRY(traceFormatOf({file}));
        report.json["format"] = format != nullptr ? format->name : "zip";
        report.text += fmt::format("  {}\n", format != nullptr ? format->name : "zip");
        return {};
    }
    const TraceFacts& facts = workspace->trace->facts;
    const Json files = filesJson(facts);
    if (files.size() == 1)
        report.json.update(files.front());
    else
        report.json["files"] = files;
    report.json["world_size"] = facts.worldSize ? Json(*facts.worldSize) : Json();
    report.json["backend"] = facts.backend.empty() ? Json() : Json(facts.backend);
    report.json["groups"] = facts.groupCount;
    report.json["steps"] = workspace->trace->steps.size();
    report.json["length_us"] = micros(workspace->recording->end);
    report.text += formatTable(
        asTextTable(traceTable(TraceTableKind::Files, *workspace->recording, *workspace->trace), false), "  ");
    report.text +=
        fmt::format("  {} over {}, {}\n", formatCount(std::ssize(workspace->recording->lanes), "lane"),
                    formatTime(workspace->recording->end), formatCount(std::ssize(workspace->trace->steps), "step"));
    if (facts.worldSize)
        report.text += fmt::format("  a job of {}, on {}\n", formatCount(*facts.worldSize, "rank"), facts.backend);
    return {};
}

} // namespace shardscope
