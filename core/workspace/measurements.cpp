#include "workspace/measurements.h"

#include "base/text.h"
#include "base/units.h"
#include "models/predict.h"
#include "recording/queries.h"
#include "workspace/trace_workspace.h"

#include <algorithm>
#include <numeric>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// A trace has each call and op many times over, the first ones with the warm-up in them.
double medianNanos(std::vector<Nanos>& times) {
    std::ranges::sort(times);
    return static_cast<double>(times[(times.size() - 1) / 2]);
}

/// A call is timed from its last member's arrival. If a member left no trace, that arrival is not known.
void addTracedCalls(const Recording& recording, const Location& where, Timings& timings) {
    std::map<std::tuple<CommKind, std::vector<int>, int, Bytes>, std::vector<Nanos>> repeats;
    bool partial = false;
    for (const Call& call : recording.calls) {
        const std::vector<ProcessId>& members = recording.groups[call.group];
        if (call.bytes <= 0 || members.size() < 2 || call.end == kNever || call.end <= call.transferStart)
            continue;
        std::map<int, int> onHost;
        for (const ProcessId member : members) {
            ++onHost[recording.processes[member].host];
            partial = partial || recording.processes[member].lanes.empty();
        }
        std::vector<int> hosts;
        for (const auto& entry : onHost)
            if (!onHost.contains(-1))
                hosts.push_back(entry.second);
        repeats[{call.kind, hosts, static_cast<int>(members.size()), call.bytes}].push_back(call.end -
                                                                                            call.transferStart);
    }
    for (auto& [key, times] : repeats)
        timings.calls.push_back(
            {std::get<0>(key), std::get<1>(key), std::get<2>(key), std::get<3>(key), medianNanos(times), where});
    if (partial)
        timings.assumed.emplace_back(
            "Some members of the traced collectives left no trace, so the time that the others "
            "waited for them counts as transfer.");
}

bool isKernelSite(const Site& site) {
    return lowerCase(site.label) == "kernel";
}

/// Where there are kernels, an op's own span is only its issuing, and its time is that of the kernels that it launched.
void addTracedOps(const Recording& recording, const Location& where, std::int64_t batch, Timings& timings) {
    const bool onDevice = std::ranges::any_of(recording.sites, isKernelSite);
    if (!onDevice)
        timings.device = "CPU";
    const auto launchedIn = [&](LaneId lane, Moment start, Moment end) {
        Nanos time = 0;
        for (auto flow = std::ranges::lower_bound(recording.flows, start, {}, &Flow::sent);
             flow != recording.flows.end() && flow->sent < end; ++flow)
            if (const auto kernel =
                    flow->from == lane ? spanAt(recording, flow->to, 0, flow->arrived + 1) : std::nullopt;
                kernel && isKernelSite(recording.sites[kernel->site]))
                time += kernel->end - kernel->start;
        return time;
    };
    std::map<std::pair<std::int32_t, std::int32_t>, std::vector<Nanos>> repeats;
    for (LaneId lane = 0; lane < std::ssize(recording.lanes); ++lane) {
        for (const Track& track : recording.lanes[lane].tracks) {
            for (std::size_t row = 0; row < track.size(); ++row) {
                const Site& site = recording.sites[track.sites[row]];
                if (site.program < 0 || site.op.block != 0)
                    continue;
                const Moment start = track.starts[row], end = track.ends[row];
                if (const Nanos time = onDevice ? launchedIn(lane, start, end) : end - start; time > 0)
                    repeats[{site.program, site.op.index}].push_back(time);
            }
        }
    }
    std::vector<std::vector<std::optional<Work>>> works;
    for (const ProgramPtr& program : recording.programs)
        works.push_back(workOfEachOp(*program, batch));
    for (auto& [key, times] : repeats) {
        const auto [program, index] = key;
        const std::string name =
            fmt::format("{} (op {})", recording.programs[program]->blocks[0].ops[index].type, index);
        if (const std::optional<Work>& work = works[program][index])
            timings.ops.push_back({name, {*work}, medianNanos(times), where});
        else
            timings.skipped.push_back(
                {name + ": its work is not known; give the batch size if its shapes have a -1", where});
    }
}

Result<TimingSource> readTracedTimings(const std::vector<fs::path>& paths, std::int64_t batch, Progress& progress) {
    const WorkspacePtr traces = SS_TRY(openTraces(paths, {}, progress));
    const Location where{paths.front().string()};
    std::error_code ignored;
    if (!traces && is_directory(paths.front(), ignored))
        return fail(where, "this folder holds no timings and no trace");
    if (!traces) {
        auto timings = SS_TRY(readTimings(paths.front()));
        return TimingSource{paths.front(), std::move(timings)};
    }
    TimingSource source{paths.front(), {.format = "trace"}};
    if (traces->recording && traces->recording->measured) {
        addTracedCalls(*traces->recording, where, source.timings);
        addTracedOps(*traces->recording, where, batch, source.timings);
    }
    if (source.timings.calls.empty() && source.timings.ops.empty() && source.timings.skipped.empty())
        return fail(where, "this trace has nothing to fit: that takes timed collectives that state their sizes, or a "
                           "paddle.profiler trace with its program beside it");
    return source;
}

Measurement measureCall(const CallTiming& call, int devicesPerHost) {
    std::vector<Rank> members(call.hosts.empty() ? call.ranks : 0);
    std::iota(members.begin(), members.end(), 0);
    for (int host = 0; host < std::ssize(call.hosts); ++host)
        for (int place = 0; place < call.hosts[host]; ++place)
            members.push_back(host * devicesPerHost + place);
    const std::string series = fmt::format("{}, {} on {}", nameOf(call.kind), formatCount(call.ranks, "rank"),
                                           formatCount(members.back() / devicesPerHost + 1, "host"));
    const auto predict = [kind = call.kind, bytes = call.bytes, members, devicesPerHost](const Cluster& cluster) {
        if (kind != CommKind::Send)
            return cluster.collectiveTime(kind, members, bytes);
        // Each sends to the next at once, on links of its own. The first host's sends stand for all.
        Nanos slowest = 0;
        for (std::size_t i = 0; i + 1 < members.size() && members[i] < devicesPerHost; ++i)
            slowest = std::max(slowest, cluster.transferTime(members[i], members[i + 1], bytes));
        return slowest;
    };
    return {TimingKind::Collective,
            series,
            formatCount(call.bytes) + " bytes",
            call.where,
            call.ranks,
            call.nanos,
            predict};
}

Result<Measurement> measureStep(const StepTiming& step, int devicesPerHost) {
    const ModelSpec& model = step.model;
    const auto profile = SS_TRY(profileStep(paddedFor(model, step.layout), step.layout));
    const int ranks = step.layout.ranks();
    const TimingKind kind = ranks > devicesPerHost ? TimingKind::StepOnSeveralHosts : TimingKind::StepOnOneHost;
    const std::string label =
        fmt::format("{} layers of {}, sequence {}, batch {} by {}, {}", model.layers, model.hidden, model.sequence,
                    model.globalBatch, model.microBatch, describe(step.layout));
    return Measurement{kind, describe(kind), label, step.where, ranks, step.nanos, [profile](const Cluster& cluster) {
                           return predictStep(*profile, cluster).stepTime;
                       }};
}

Measurement measureOp(const OpTiming& op) {
    const auto predict = [works = op.works](const Cluster& cluster) {
        Nanos time = 0;
        for (const Work& work : works)
            time += cluster.computeTime(work);
        return time;
    };
    return {TimingKind::Op, "ops", op.name, op.where, 1, op.nanos, predict};
}

} // namespace

std::vector<fs::path> timingFilesIn(const std::vector<fs::path>& paths) {
    std::vector<fs::path> files;
    for (const fs::path& path : paths) {
        std::vector<fs::path> candidates{path};
        std::error_code error;
        for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator();
             entry.increment(error))
            candidates.push_back(entry->path());
        std::ranges::sort(candidates);
        std::ranges::copy_if(candidates, std::back_inserter(files), isTimingFile);
    }
    return files;
}

Result<std::vector<TimingSource>> readTimingSources(const std::vector<fs::path>& paths, std::int64_t batch,
                                                    Progress& progress) {
    std::vector<TimingSource> sources;
    std::vector<fs::path> others;
    for (const fs::path& path : paths) {
        progress.begin("Reading " + path.filename().string());
        const std::vector<fs::path> files = timingFilesIn({path});
        for (const fs::path& file : files) {
            auto timings = SS_TRY(readTimings(file));
            sources.push_back({file, std::move(timings)});
        }
        if (files.empty())
            others.push_back(path);
    }
    if (!others.empty())
        sources.push_back(SS_TRY(readTracedTimings(others, batch, progress)));
    return sources;
}

Result<std::vector<Measurement>> measurementsOf(TimingSource& source, int devicesPerHost, Progress& progress) {
    Timings& timings = source.timings;
    std::vector<Measurement> measurements;
    for (const CallTiming& call : timings.calls)
        measurements.push_back(measureCall(call, devicesPerHost));
    for (const OpTiming& op : timings.ops)
        measurements.push_back(measureOp(op));
    for (const StepTiming& step : timings.steps) {
        if (progress.stopRequested())
            return cancelled();
        progress.setFraction(static_cast<double>(measurements.size()) / static_cast<double>(timings.steps.size()));
        if (Result<Measurement> measurement = measureStep(step, devicesPerHost))
            measurements.push_back(std::move(*measurement));
        else
            timings.skipped.push_back({measurement.error().message, step.where});
    }
    return measurements;
}

} // namespace shardscope
