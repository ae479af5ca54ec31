#include "workspace/dump_workspace.h"

#include "analysis/hang.h"
#include "base/text.h"
#include "base/units.h"
#include "io/trace/flight_dump.h"
#include "recording/waits.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace shardscope {
namespace {

/// Also reads "chakra.3.et".
std::optional<Rank> rankOf(const TraceFile& file) {
    const std::string name = file.name();
    std::optional<Rank> rank = file.rankInName();
    for (const std::string_view part : split(name, '.'))
        if (const auto number = parseInteger(part); !rank && number && *number >= 0 && *number <= kHighestRecordedRank)
            rank = static_cast<Rank>(*number);
    return rank;
}

std::vector<Finding> flightFindings(const FlightRecording& flight) {
    const Recording& recording = flight.recording;
    std::vector<Finding> findings = diagnoseHang(recording);
    for (Finding& finding : findings) {
        const auto* culprits = std::get_if<std::vector<std::int64_t>>(&finding.details.front().value);
        for (std::size_t index = 0; index < recording.stalls.size() && culprits != nullptr; ++index) {
            const Stall& stall = recording.stalls[index];
            std::vector<ProcessId> blamed = absentees(recording, stall);
            std::ranges::copy(dissenters(stall), std::back_inserter(blamed));
            if (std::ranges::find(stall.attempts, finding.place.rank.value_or(-1), &Attempt::process) ==
                    stall.attempts.end() ||
                std::ranges::find_first_of(blamed, *culprits) == blamed.end())
                continue;
            const auto& [origin, source] = flight.stallOrigins[index];
            finding.evidence.insert(finding.evidence.begin(), fmt::format("In the dumps: {}.", origin));
            finding.place.source = source;
            break;
        }
        if (finding.fix.starts_with("Make the call on every member"))
            finding.fix = "Look in that rank's own log and stack for an error or a blocked host. If it has neither, it "
                          "took a path without this call.";
    }
    if (findings.empty() && !recording.stalls.empty()) {
        const Attempt& attempt = recording.stalls.front().attempts.front();
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "unfinished_call",
             .message =
                 fmt::format("Every member came to the {} in {}, and none had finished it when the dumps were taken.",
                             recording.sites[attempt.site].name, flight.stallOrigins.front().first),
             .fix = "If the job hung, no rank's program is to blame: look at the network and the devices.",
             .place = {
                 .rank = attempt.process, .moment = recording.end, .source = flight.stallOrigins.front().second}});
    }
    if (!flight.behind.empty())
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "device_behind",
             .message = fmt::format("Collectives that their peers finished are still pending on {}.",
                                    describeRanks(flight.behind)),
             .evidence = {"A device error, or a dump taken much earlier than the others, looks like this."},
             .fix = "Look for a CUDA error in the log of each.",
             .place = {.rank = flight.behind.front()},
             .details = {{"ranks", std::vector<std::int64_t>(flight.behind.begin(), flight.behind.end())}}});
    std::vector<Rank> missing;
    for (const Process& process : recording.processes)
        if (process.end == ProcessEnd::NoData)
            missing.push_back(process.rank);
    if (!missing.empty())
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "missing_dump",
             .message = fmt::format("There is no dump of {}. A process that died writes none, so each is a suspect.",
                                    describeRanks(missing)),
             .place = {.rank = missing.front()},
             .details = {{"ranks", std::vector<std::int64_t>(missing.begin(), missing.end())}}});
    return findings;
}

} // namespace

std::vector<Rank> ranksOfFiles(std::span<const TraceFile> files, Workspace& workspace) {
    std::vector<Rank> ranks;
    for (const TraceFile& file : files)
        ranks.push_back(rankOf(file).value_or(-1));
    if (const std::set<Rank> distinct(ranks.begin(), ranks.end());
        distinct.size() < ranks.size() || distinct.contains(-1)) {
        std::iota(ranks.begin(), ranks.end(), 0);
        workspace.assumed.push_back(
            {"ranks", "numbered",
             "The files' names do not give each its own rank, so they are numbered in order from 0."});
    }
    return ranks;
}

void reportDamage(const TraceFile& file, std::optional<std::int64_t> cutAt, std::int64_t skipped,
                  Workspace& workspace) {
    if (!cutAt && skipped == 0)
        return;
    workspace.findings.push_back(
        {.severity = Severity::Warning,
         .code = "damaged_input",
         .message = fmt::format("'{}' {}; {} skipped, and the rest was read.", file.name(),
                                cutAt ? fmt::format("is cut short or damaged at byte {}", *cutAt)
                                      : "has records that make no sense",
                                formatCount(skipped, "record was", "records were")),
         .place = {.source = file.where()},
         .details = {{"skipped", skipped}}});
}

void reportUnreadable(const Error& error, Workspace& workspace) {
    workspace.findings.push_back({.severity = Severity::Warning,
                                  .code = "damaged_input",
                                  .message = fmt::format("A file was left out: {}.", error.text()),
                                  .place = {.source = error.where}});
}

void addRecording(std::shared_ptr<const Recording> recording, std::vector<Finding> findings, Workspace& workspace) {
    for (Finding& finding : findings) {
        // The moment is on another recording's clock.
        if (workspace.recording)
            finding.place.moment.reset();
        workspace.findings.push_back(std::move(finding));
    }
    std::set<Rank> culprits(workspace.culprits.begin(), workspace.culprits.end());
    for (const Rank rank : culpritRanks(*recording))
        culprits.insert(rank);
    workspace.culprits.assign(culprits.begin(), culprits.end());
    if (!workspace.recording)
        workspace.recording = std::move(recording);
}

Result<void> openFlightDump(std::span<const TraceFile> files, const OpenOptions&, Workspace& workspace,
                            Progress& progress) {
    progress.begin("Reading flight-recorder dumps");
    const std::vector<Rank> ranks = ranksOfFiles(files, workspace);
    std::vector<FlightDump> dumps;
    for (std::size_t index = 0; index < files.size(); ++index) {
        if (progress.stopRequested())
            return cancelled();
        progress.setFraction(static_cast<double>(index) / static_cast<double>(files.size()));
        Result<FlightDump> dump = readFlightDump(files[index]);
        if (!dump && dumps.empty() && index + 1 == files.size() && !workspace.recording)
            return Failure(dump.error());
        if (!dump) {
            reportUnreadable(dump.error(), workspace);
            continue;
        }
        dump->rank = ranks[index];
        reportDamage(files[index], dump->cutAt, dump->skipped, workspace);
        dumps.push_back(std::move(*dump));
    }
    if (dumps.empty())
        return {};
    FlightRecording flight = recordFlight(dumps);
    markCulprits(flight.recording);
    if (!flight.timed && !workspace.recording)
        workspace.assumed.push_back(
            {"times", "enqueued",
             "The dumps say when each call was enqueued, and not how long it took: each is drawn until the next."});
    std::vector<Finding> findings = flightFindings(flight);
    addRecording(std::make_shared<const Recording>(std::move(flight.recording)), std::move(findings), workspace);
    return {};
}

} // namespace shardscope
