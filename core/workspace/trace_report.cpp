#include "workspace/trace_report.h"

#include "base/text.h"
#include "base/units.h"
#include "io/trace/event_kinds.h"

#include <algorithm>

namespace shardscope {
namespace {

void countSpans(const Recording& recording, const Process& process, RankReport& report) {
    std::vector<std::int64_t> bySite(recording.sites.size());
    for (const LaneId lane : process.lanes)
        for (const Track& track : recording.lanes[lane].tracks)
            for (const SiteId site : track.sites)
                ++bySite[site];
    for (std::size_t site = 0; site < bySite.size(); ++site) {
        const std::string& category = recording.sites[site].label;
        if (bySite[site] == 0 || category == kInstantCategory)
            continue;
        report.spans += bySite[site];
        if (!category.empty())
            report.spansByType[category] += bySite[site];
    }
}

RankReport reportOn(const Recording& recording, ProcessId id, const TraceReport& job, bool pipeline) {
    const Process& process = recording.processes[id];
    RankReport report{.whole = breakdownOf(recording, id), .ops = timeByOp(recording, id)};
    const Nanos offset = job.facts.clocks.empty() ? 0 : job.facts.clocks[id].offset;
    report.rounded = roundedBreakdownOf(recording, id, job.facts.origin - offset);
    for (const Phase& step : process.steps)
        report.steps.push_back(breakdownOf(recording, id, step.start, step.end));
    if (recording.measured)
        countSpans(recording, process, report);
    report.peakMemory = report.whole.peakMemory;
    if (pipeline) {
        Breakdown all;
        for (const Phase& step : job.steps)
            all += breakdownOf(recording, id, step.start, step.end);
        if (all.span > 0)
            report.bubble = static_cast<double>(all.idle + all.exposedWaiting) / static_cast<double>(all.span);
    }
    return report;
}

/// Where the wait for other ranks is inside an op of the backward pass, it is not compute.
void moveInferredWaits(const Recording& recording, const Replay& replay, TraceReport& report) {
    for (const WorkGraph& graph : replay.steps()) {
        for (const WorkNode& node : graph.nodes) {
            if (node.meeting < 0 || !graph.meetings[node.meeting].inferred)
                continue;
            const Nanos wait = breakdownOf(recording, node.process, node.span.start, node.begins).compute;
            const Breakdown change{.compute = -wait, .communication = wait, .waiting = wait, .exposedWaiting = wait};
            RankReport& rank = report.ranks[node.process];
            rank.whole += change;
            const std::vector<Phase>& steps = recording.processes[node.process].steps;
            if (const auto step = std::ranges::find(steps, graph.step, &Phase::step); step != steps.end())
                rank.steps[step - steps.begin()] += change;
        }
    }
}

std::int64_t listCauses(const std::map<std::string, std::int64_t>& causes, std::string_view verb,
                        const std::string& file, std::vector<std::string>& evidence) {
    std::int64_t total = 0;
    for (const auto& [cause, count] : causes) {
        total += count;
        evidence.push_back(fmt::format("{}: {} {} ({}).", file, formatCount(count), verb, cause));
    }
    return total;
}

void addFileFindings(const TraceFacts& facts, std::vector<Finding>& findings) {
    constexpr std::size_t kMostLines = 12;
    Finding cut{.severity = Severity::Warning, .code = "trace_truncated"};
    Finding untidy{.code = "trace_untidy"};
    Finding leftOut{.code = "file_left_out"};
    std::vector<std::string> cutNames, leftNames;
    std::int64_t skipped = 0, repaired = 0;
    for (const ImportedFile& file : facts.files) {
        const std::string name = file.file.name();
        if (file.isCopy)
            continue;
        if (file.counts.simulated)
            findings.push_back({.severity = Severity::Warning,
                                .code = "trace_was_simulated",
                                .message = fmt::format("{} was written from a simulation, so its times are predicted, "
                                                       "although they are shown as a trace's.",
                                                       name),
                                .fix = "Open the scenario itself to see where they come from, and their error."});
        if (!file.leftOut.empty()) {
            leftNames.push_back(name);
            leftOut.evidence.push_back(fmt::format("{}: {}.", name, file.leftOut));
            leftOut.severity = file.file.named || file.counts.truncated ? Severity::Warning : leftOut.severity;
            continue;
        }
        if (file.counts.truncated) {
            cutNames.push_back(name);
            cut.place.rank = cut.place.rank.value_or(file.ranks.front());
            cut.evidence.push_back(fmt::format("{} ({}) gave {}.", name, describeRanks(file.ranks),
                                               formatCount(file.counts.spans, "span")));
        }
        skipped += listCauses(file.counts.skipped, "skipped", name, untidy.evidence);
        repaired += listCauses(file.counts.repaired, "repaired", name, untidy.evidence);
        if (file.counts.firstFault >= 0)
            untidy.evidence.push_back(fmt::format("{}: the first fault is at byte {}.", name, file.counts.firstFault));
        if (!file.statesRank && file.format.find("Kineto") != std::string::npos)
            findings.push_back({.severity = Severity::Warning,
                                .code = "rank_not_stated",
                                .message = fmt::format("{} does not say which rank it is, so it is shown as {}.", name,
                                                       describeRanks(file.ranks))});
    }
    cut.message = fmt::format("{} {} cut short; what came before the cut is shown.", listInWords(cutNames, 3),
                              cutNames.size() == 1 ? "is" : "are");
    cut.fix = "A trace ends like this when its process is killed while it writes, or when a copy is incomplete.";
    untidy.message = fmt::format("The trace is untidy: {} skipped and {} repaired.",
                                 formatCount(skipped, "record was", "records were"), formatCount(repaired));
    untidy.details = {{"skipped", skipped}, {"repaired", repaired}};
    leftOut.message = fmt::format("{} {} not shown.", listInWords(leftNames, 3), leftNames.size() == 1 ? "is" : "are");
    for (Finding* finding : {&cut, &untidy, &leftOut}) {
        finding->evidence.resize(std::min(finding->evidence.size(), kMostLines));
        if (!finding->evidence.empty())
            findings.push_back(std::move(*finding));
    }
}

void addClockFindings(const TraceFacts& facts, std::vector<Finding>& findings) {
    std::vector<Rank> fitted, unknown;
    Nanos largest = 0, residual = 0;
    for (Rank rank = 0; rank < std::ssize(facts.clocks); ++rank) {
        const RankClock& clock = facts.clocks[rank];
        if (clock.basis == RankClock::Basis::StartsAligned)
            unknown.push_back(rank);
        if (clock.basis != RankClock::Basis::Fitted)
            continue;
        fitted.push_back(rank);
        largest = std::max(largest, std::abs(clock.offset));
        residual = std::max(residual, clock.residual.value_or(0));
    }
    if (!fitted.empty())
        findings.push_back(
            {.code = "clock_fitted",
             .message =
                 fmt::format("The times of {} are moved by up to {}, so that collectives end together (to within {}).",
                             describeRanks(fitted), formatTime(largest), formatTime(residual)),
             .place = {.rank = fitted.front()}});
    if (!unknown.empty())
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "clock_unknown",
             .message = fmt::format(
                 "No moment or collective ties {} to the first rank, so the traces are shown starting together.",
                 describeRanks(unknown)),
             .fix = "Check that the files are of one run, or set the offset under Clocks or with --offset.",
             .place = {.rank = unknown.front()}});
    if (facts.unmatched > 0)
        findings.push_back({.code = "unmatched_communication",
                            .message = fmt::format(
                                "{} no partner in another rank's trace.",
                                formatCount(facts.unmatched, "communication span has", "communication spans have"))});
}

/// A device that mostly waits for its host is slow for a reason that no kernel shows.
std::optional<Finding> hostBound(const Recording& recording, const TraceReport& report) {
    std::vector<Rank> ranks;
    double most = 0;
    for (ProcessId id = 0; id < std::ssize(recording.processes); ++id) {
        const Process& process = recording.processes[id];
        const Breakdown& whole = report.ranks[id].whole;
        if (process.lanes.empty() || whole.span == 0)
            continue;
        const double share = static_cast<double>(std::min(whole.idle, report.gaps[process.lanes.front()].hostWait)) /
                             static_cast<double>(whole.span);
        if (share >= 1.0 / 3)
            ranks.push_back(process.rank);
        most = std::max(most, share);
    }
    if (ranks.empty())
        return std::nullopt;
    return Finding{
        .code = "host_bound",
        .message = fmt::format(
            "On {} the device stands idle for up to {} of the time, waiting for the host to launch its next kernel.",
            describeRanks(ranks), formatPercent(most)),
        .fix = "Launch fewer and larger kernels, or take data loading and synchronisation out of the step.",
        .place = {.rank = ranks.front()}};
}

std::optional<Finding> linkFinding(const std::optional<OpLinks>& links) {
    if (!links)
        return std::nullopt;
    if (links->certain + links->guessed == 0)
        return Finding{.code = "program_not_linked",
                       .message =
                           "The program beside the trace does not have most of the trace's ops, so it is not shown."};
    return Finding{.code = "ops_linked",
                   .message = fmt::format("{} tied to the program's ops; for {} of them the op is a guess.",
                                          formatCount(links->certain + links->guessed, "span is", "spans are"),
                                          formatCount(links->guessed)),
                   .evidence = {"A span has only its op's type. Where the program has several ops of a type, a step's "
                                "n-th span is taken for the n-th op, though independent ops can run in another order.",
                                fmt::format("{} of ops that the executor added.",
                                            formatCount(links->unlinked, "further span is", "further spans are"))}};
}

} // namespace

Result<TraceReport> analyseRecording(const Recording& recording, TraceFacts facts, Progress& progress) {
    progress.begin("Adding up each rank's time");
    TraceReport report{.facts = std::move(facts), .gaps = streamGaps(recording), .steps = jobSteps(recording)};
    const bool pipeline = isPipeline(recording) || std::ranges::any_of(recording.processes, [](const Process& process) {
                              return !process.parts.empty() && process.parts.front().microBatch >= 0;
                          });
    for (ProcessId id = 0; id < std::ssize(recording.processes); ++id) {
        if (progress.stopRequested())
            return cancelled();
        progress.setFraction(id / static_cast<double>(recording.processes.size()));
        report.ranks.push_back(recording.processes[id].lanes.empty() ? RankReport()
                                                                     : reportOn(recording, id, report, pipeline));
    }
    for (const ImportedFile& file : report.facts.files) {
        if (file.ranks.size() == 1) {
            RankReport& rank = report.ranks[file.ranks.front()];
            // The profiler's own peak counts where there is one.
            if (file.counts.memoryEvents > 0)
                rank.peakMemory =
                    std::max(rank.memoryEvents > 0 ? rank.peakMemory : kUnknownBytes, file.counts.peakAllocated);
            rank.memoryEvents += file.counts.memoryEvents;
        }
    }
    progress.begin("Replaying the steps");
    const Replay replay(recording);
    if (progress.stopRequested())
        return cancelled();
    report.replayedSteps = std::ssize(replay.steps());
    report.replayedAll = replay.whole();
    moveInferredWaits(recording, replay, report);
    report.stragglers = findStragglers(recording, replay);
    for (const WorkGraph& step : replay.steps())
        std::ranges::move(criticalPath(step), std::back_inserter(report.criticalPath));
    return report;
}

std::vector<Rank> missingRanks(const Recording& recording) {
    std::vector<Rank> ranks;
    for (const Process& process : recording.processes)
        if (process.end == ProcessEnd::NoData)
            ranks.push_back(process.rank);
    return ranks;
}

std::vector<Finding> traceFindings(const Recording& recording, const TraceReport& report) {
    std::vector<Finding> findings;
    if (report.facts.preview)
        return {{.code = "preview", .message = "This is only the start of the trace. The rest is still to be read."}};
    const std::vector<Rank> missing = missingRanks(recording);
    if (report.stragglers.finding) {
        findings.push_back(*report.stragglers.finding);
        if (!missing.empty())
            findings.back().evidence.emplace_back("Only the ranks that left a trace are compared.");
    }
    if (!report.replayedAll)
        findings.push_back({.code = "replayed_in_part",
                            .message = fmt::format("Stragglers, what-if and the critical path rest on {}, since a "
                                                   "replay holds a million spans. All other figures cover everything.",
                                                   formatCount(report.replayedSteps, "step"))});
    if (!missing.empty())
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "missing_ranks",
             .message = fmt::format("There is no trace of {}, out of {}: {} may be the slow or stuck one.",
                                    describeRanks(missing), formatCount(std::ssize(recording.processes)),
                                    missing.size() == 1 ? "it" : "any of them"),
             .fix =
                 "Add the missing files. If every rank was profiled, one that wrote nothing may have died or frozen.",
             .place = {.rank = missing.front()}});
    for (const std::optional<Finding>& finding : {hostBound(recording, report), linkFinding(report.links)})
        if (finding)
            findings.push_back(*finding);
    addFileFindings(report.facts, findings);
    addClockFindings(report.facts, findings);
    return findings;
}

} // namespace shardscope
