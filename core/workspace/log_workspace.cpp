// Launch logs as one job: how far each process got, how fast, and who failed first.

#include "base/text.h"
#include "base/units.h"
#include "io/trace/launch_log.h"
#include "workspace/dump_workspace.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

using Kind = LoggedError::Kind;
constexpr Nanos kSecond = 1'000'000'000;

std::string shortened(const std::string& text, std::size_t most) {
    if (text.size() <= most)
        return text;
    while (most > 0 && (text[most] & 0xc0) == 0x80)
        --most;
    return text.substr(0, most) + "…";
}

std::optional<double> medianOf(std::vector<double> values) {
    std::erase_if(values, [](double value) { return !std::isfinite(value); });
    std::ranges::sort(values);
    return values.empty() ? std::nullopt : std::optional(values[values.size() / 2]);
}

/// Seconds a step: as printed, or else from the time stamps of neighbouring lines.
std::optional<double> stepSeconds(const LaunchLog& log) {
    std::vector<double> printed;
    std::vector<double> stamped;
    for (std::size_t i = 0; i < log.steps.size(); ++i) {
        const LoggedStep& step = log.steps[i];
        const LoggedStep& last = log.steps[i > 0 ? i - 1 : 0];
        if (step.cost && *step.cost >= 0 && *step.cost < 1e6)
            printed.push_back(*step.cost);
        if (last.time && last.step && step.time > last.time && step.step > last.step && step.launch == last.launch)
            stamped.push_back(static_cast<double>(*step.time - *last.time) / 1e9 /
                              static_cast<double>(*step.step - *last.step));
    }
    return medianOf(printed.empty() ? stamped : printed);
}

std::string describeStep(const LoggedStep& step) {
    const std::string epoch = step.epoch ? fmt::format("epoch {}", *step.epoch) : "";
    return step.step ? fmt::format("{}{}step {}", epoch, step.epoch ? ", " : "", *step.step) : epoch;
}

const LoggedError* firstFatal(const LaunchLog& log) {
    const auto error = std::ranges::find(log.errors, false, &LoggedError::survived);
    // A launch that was merely stopped does not hide a later one that failed.
    const auto own =
        std::ranges::find_if(log.errors, [](const LoggedError& e) { return !e.survived && e.kind != Kind::Stopped; });
    return own != log.errors.end() ? &*own : error != log.errors.end() ? &*error : nullptr;
}

class LoggedJob {
public:
    explicit LoggedJob(std::vector<LaunchLog> logs) : m_logs(std::move(logs)) {
        // The signal handler prints UTC, and everything else local time. The zone is the least whole quarter of an hour
        // that puts no abort before the line above it.
        constexpr double kQuarter = 900.0 * kSecond;
        std::optional<Nanos> zone;
        for (const LaunchLog& log : m_logs) {
            for (const LoggedError& error : log.errors)
                if (error.after && error.aborted)
                    zone = std::max(
                        zone.value_or(-kNever),
                        static_cast<Nanos>(
                            std::ceil(static_cast<double>(*error.after - *error.aborted - kSecond) / kQuarter) *
                            kQuarter));
        }
        m_zone = zone.value_or(0);
        int ranks = 0;
        for (const LaunchLog& log : m_logs) {
            m_origin = std::min(m_origin, log.firstTime.value_or(kNever));
            for (const LoggedError& error : log.errors)
                m_origin = std::min(m_origin, timeOf(error).value_or(kNever));
            ranks = log.isServer ? ranks : std::max({ranks, log.ranks, *log.rank + 1});
        }
        recording.measured = true;
        recording.end = 1;
        recording.sites = {{"training", "between two logged steps", SpanKind::Compute},
                           {"start-up", "log", SpanKind::Annotation},
                           {"a stretch with no logged step", "log", SpanKind::Annotation}};
        for (Rank rank = 0; rank < ranks; ++rank)
            recording.processes.push_back(
                {.name = fmt::format("rank {}", rank), .rank = rank, .end = ProcessEnd::NoData});
        for (const LaunchLog& log : m_logs) {
            m_processes.push_back(log.isServer ? static_cast<ProcessId>(recording.processes.size()) : *log.rank);
            if (log.isServer)
                recording.processes.push_back({.name = fmt::format("server {}", *log.rank)});
            layOut(log, m_processes.back());
        }
    }

    std::vector<Finding> findings() {
        std::vector<Finding> found;
        addFailure(found);
        std::vector<Rank> missing;
        for (const Process& process : recording.processes)
            if (process.end == ProcessEnd::NoData)
                missing.push_back(process.rank);
        if (!missing.empty())
            found.push_back({.severity = Severity::Warning,
                             .code = "missing_log",
                             .message = fmt::format("There is no log of {}, so the cause of a failure may lie there.",
                                                    describeRanks(missing)),
                             .fix = "Open the log folders of all hosts together."});
        for (std::size_t index = 0; index < m_logs.size(); ++index) {
            const auto& steps = m_logs[index].steps;
            const auto bad = std::ranges::find_if(
                steps, [](const LoggedStep& step) { return step.loss && !std::isfinite(*step.loss); });
            if (bad == steps.end())
                continue;
            found.push_back({.severity = Severity::Warning,
                             .code = "loss_not_finite",
                             .message = fmt::format("The loss of {} is not a finite number at {}.",
                                                    processOf(index).name, describeStep(*bad)),
                             .place = {.source = m_logs[index].file.where()}});
            break;
        }
        found.push_back(summary());
        return found;
    }

    Recording recording;

private:
    Process& processOf(std::size_t log) { return recording.processes[m_processes[log]]; }
    Moment momentOf(Nanos time) const { return std::max<Moment>(time - m_origin, 0); }
    std::optional<Nanos> timeOf(const LoggedError& error) const {
        return error.aborted ? std::max(*error.aborted + m_zone, error.after.value_or(0)) : error.after;
    }

    void layOut(const LaunchLog& log, ProcessId id) {
        Process& process = recording.processes[id];
        process.end = ProcessEnd::Finished;
        process.lanes = {static_cast<LaneId>(recording.lanes.size())};
        Track& track = recording.lanes.emplace_back(Lane{id, LaneKind::Compute, "log"}).tracks.front();
        process.counters = {{"loss", false}, {"samples a second", false}, {"seconds a step", false}};
        Moment last = log.firstTime ? momentOf(*log.firstTime) : 0;
        int launch = -1;
        for (const LoggedStep& step : log.steps) {
            if (!step.time)
                continue;
            const Moment moment = std::max(last, momentOf(*step.time));
            if (moment > last && (launch == step.launch || (launch < 0 && step.launch == 0)))
                track.append(last, moment, launch < 0 ? 1 : 0);
            last = moment;
            launch = step.launch;
            Counter* counter = process.counters.data();
            for (const std::optional<double>& value : {step.loss, step.speed, step.cost}) {
                if (value && std::isfinite(*value)) {
                    counter->times.push_back(moment);
                    counter->values.push_back(*value);
                }
                ++counter;
            }
        }
        std::erase_if(process.counters, [](const Counter& counter) { return counter.times.empty(); });
        process.endedAt = std::max(last, log.lastTime ? momentOf(*log.lastTime) : 0);
        for (const LoggedError& error : log.errors) {
            if (const auto time = timeOf(error))
                process.endedAt = std::max(process.endedAt, momentOf(*time));
            if (!error.survived && error.kind != Kind::Stopped && error.launch == log.launches - 1)
                process.end = ProcessEnd::Failed;
        }
        if (track.size() == 0 && log.firstTime && log.steps.empty() && process.endedAt > last)
            track.append(last, process.endedAt, 2);
        recording.end = std::max(recording.end, process.endedAt);
    }

    std::string namesOf(const std::vector<std::size_t>& logs) {
        std::vector<Rank> ranks;
        std::vector<std::string> names;
        for (const std::size_t log : logs)
            m_logs[log].isServer ? names.push_back(processOf(log).name) : ranks.push_back(*m_logs[log].rank);
        if (!ranks.empty())
            names.insert(names.begin(), describeRanks(ranks));
        return listInWords(names);
    }

    void addFailure(std::vector<Finding>& found) {
        std::vector<std::size_t> failed;
        for (std::size_t index = 0; index < m_logs.size(); ++index)
            if (firstFatal(m_logs[index]) != nullptr)
                failed.push_back(index);
        if (failed.empty())
            return;
        const auto errorOf = [&](std::size_t log) -> const LoggedError& { return *firstFatal(m_logs[log]); };
        std::ranges::stable_sort(failed, {}, [&](std::size_t log) {
            return std::tuple(errorOf(log).kind, errorOf(log).launch, timeOf(errorOf(log)).value_or(kNever));
        });
        const LoggedError& first = errorOf(failed.front());
        std::vector<std::size_t> alike = failed;
        std::erase_if(alike, [&](std::size_t log) { return errorOf(log).message != first.message; });
        std::ranges::sort(alike);

        Finding finding{.severity = Severity::Error,
                        .code = "process_failed",
                        .table = TextTable{{"process", "place", "first error"}, {}, 0}};
        finding.place.source = m_logs[failed.front()].file.where();
        finding.place.source.line = first.line;
        if (!m_logs[failed.front()].isServer)
            finding.place.rank = m_logs[failed.front()].rank;
        if (const auto time = timeOf(first))
            finding.place.moment = momentOf(*time);
        constexpr std::size_t kMostRows = 16;
        for (const std::size_t log : std::span(failed).first(std::min(failed.size(), kMostRows)))
            finding.table->rows.push_back({processOf(log).name,
                                           fmt::format("{}:{}", m_logs[log].file.name(), errorOf(log).line),
                                           shortened(errorOf(log).message, 72)});
        if (first.kind == Kind::Stopped) {
            const bool servers = std::ranges::all_of(failed, [&](std::size_t log) { return m_logs[log].isServer; });
            std::ranges::sort(failed);
            finding.severity = servers ? Severity::Info : Severity::Warning;
            finding.code = "stopped_from_outside";
            finding.message =
                fmt::format("A signal from outside stopped {}, and no log has an error of its own.", namesOf(failed));
            finding.evidence = {servers ? "The launcher ends the servers this way once the workers are done."
                                        : "The user or a scheduler ended the job, or the launcher did after a process "
                                          "died without a word."};
            return found.push_back(std::move(finding));
        }
        std::string message = shortened(first.message, 240);
        if (!message.ends_with('.') && !message.ends_with("…"))
            message += '.';
        finding.message = asSentence(
            fmt::format("{} {}", namesOf(alike), alike.size() > 1 ? "fail with the same error" : "fails first"));
        finding.message.back() = ':';
        finding.message += " " + message;
        if (!first.source.file.empty())
            finding.evidence.push_back(fmt::format("The traceback leaves the program at {}.", first.source.text()));
        if (const int launches = m_logs[failed.front()].launches; launches > 1)
            finding.evidence.push_back(fmt::format("This is launch {} of the {} that can be told apart in that log.",
                                                   first.launch + 1, launches));
        if (std::ranges::any_of(failed, [&](std::size_t log) {
                return errorOf(log).kind == first.kind && errorOf(log).message != first.message &&
                       !(first.aborted && errorOf(log).aborted);
            }))
            finding.evidence.push_back(
                "Some errors have no time of their own, so their order is a guess from the time stamps above them.");
        if (first.kind == Kind::Peer)
            finding.evidence.push_back("This error usually follows from another process's end. Suspect one whose log "
                                       "has no error, or is missing.");
        for (const std::size_t log : alike)
            processOf(log).culprit = first.kind == Kind::Own;
        finding.details = {{"first_error", first.message}};
        found.push_back(std::move(finding));
    }

    Finding summary() {
        Finding finding{
            .code = "launch_logs",
            .table = TextTable{{"process", "launches", "step lines", "last", "step time", "samples/s", "groups"}}};
        std::vector<std::int64_t> lines;
        std::vector<double> seconds;
        for (std::size_t index = 0; index < m_logs.size(); ++index) {
            const LaunchLog& log = m_logs[index];
            std::vector<double> speeds;
            for (const LoggedStep& step : log.steps)
                speeds.push_back(step.speed.value_or(std::nan("")));
            std::vector<std::string> groups;
            for (const auto& [axis, members] : log.groups)
                if (members.find(',') != std::string::npos)
                    groups.push_back(axis + " " + shortened(members, 40));
            const std::string unknown(kUnknownText);
            const auto time = stepSeconds(log);
            const auto speed = medianOf(speeds);
            finding.table->rows.push_back(
                {processOf(index).name, formatCount(log.launches), formatCount(std::ssize(log.steps)),
                 log.steps.empty() ? unknown : describeStep(log.steps.back()),
                 time ? formatTime(std::llround(*time * 1e9)) : unknown,
                 speed ? fmt::format("{:.4g}", *speed) : unknown, groups.empty() ? unknown : join(groups, ", ")});
            lines.push_back(std::ssize(log.steps));
            seconds.push_back(time.value_or(std::nan("")));
        }
        const auto typical = medianOf(seconds);
        finding.message = fmt::format("The logs of {} {}.", formatCount(std::ssize(m_logs), "process", "processes"),
                                      typical ? "give a median step of " + formatTime(std::llround(*typical * 1e9))
                                      : std::ranges::max(lines) > 0 ? "have steps, but not their times"
                                                                    : "have no training step");
        finding.details = {{"step_lines", lines}};
        if (typical)
            finding.details.push_back({"step_time_us", *typical * 1e6});
        return finding;
    }

    std::vector<LaunchLog> m_logs;
    std::vector<ProcessId> m_processes;
    Nanos m_origin = kNever;
    Nanos m_zone = 0;
};

/// A rank that the log states goes before the one in its name, which counts within one host.
void numberLogs(std::vector<LaunchLog>& logs, Workspace& workspace) {
    std::set<std::pair<bool, Rank>> taken;
    for (LaunchLog& log : logs)
        if (log.rank && !taken.insert({log.isServer, *log.rank}).second)
            log.rank.reset();
    bool guessed = false;
    for (LaunchLog& log : logs) {
        if (log.rank)
            continue;
        log.rank = log.file.rankInName().value_or(0);
        while (!taken.insert({log.isServer, *log.rank}).second)
            ++*log.rank;
        guessed = guessed || log.rank != log.file.rankInName();
    }
    if (guessed)
        workspace.assumed.push_back(
            {"ranks", "numbered", "Some logs give no rank of their own, and take the next free one."});
    std::ranges::sort(logs, {}, [](const LaunchLog& log) { return std::pair(log.isServer, *log.rank); });
}

} // namespace

Result<void> openLaunchLog(std::span<const TraceFile> files, const OpenOptions&, Workspace& workspace,
                           Progress& progress) {
    progress.begin("Reading logs");
    // Stamps without a year need one that all logs share, so the first log that states it is read twice.
    int year = 0;
    for (auto file = files.begin(); file != files.end() && year == 0 && !progress.stopRequested(); ++file)
        year = SS_TRY(readLaunchLog(*file, 1970)).year;
    std::vector<LaunchLog> logs;
    for (const TraceFile& file : files) {
        if (progress.stopRequested())
            return cancelled();
        progress.setFraction(static_cast<double>(logs.size()) / static_cast<double>(files.size()));
        logs.push_back(SS_TRY(readLaunchLog(file, std::max(year, 1970))));
    }
    numberLogs(logs, workspace);
    LoggedJob job(std::move(logs));
    std::vector<Finding> findings = job.findings();
    // Beside traces, a rank whose log is not here is no news.
    if (workspace.recording)
        std::erase_if(findings, [](const Finding& finding) { return finding.code == "missing_log"; });
    addRecording(std::make_shared<const Recording>(std::move(job.recording)), std::move(findings), workspace);
    return {};
}

} // namespace shardscope
