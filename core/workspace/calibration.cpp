#include "workspace/calibration.h"

#include "base/text.h"
#include "base/units.h"
#include "io/cluster_file.h"
#include "workspace/measurements.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using PointRole = CalibratedPoint::Role;

std::string sourceName(const fs::path& path) {
    return (path.has_filename() ? path : path.parent_path()).filename().string();
}

/// The preset that a file's content names, or else its name or its folder's; "" if none does.
std::string presetNamedBy(const TimingSource& source) {
    for (const std::string& text :
         {source.timings.device, source.path.filename().string(), source.path.parent_path().filename().string()})
        if (std::string preset = presetNamedIn(text); !preset.empty())
            return preset;
    return "";
}

std::string nearestPreset(std::span<const Measurement* const> measurements, int devicesPerHost) {
    // A step holds overheads that no preset has, which would make a slower device seem the nearer one.
    if (std::ranges::any_of(measurements, [](const Measurement* one) { return one->kind < TimingKind::Collective; }))
        return "a100";
    // Only a trace can be of CPUs, and then it says so.
    std::vector<std::string> names = clusterPresetNames();
    std::erase(names, "cpu");
    return std::ranges::min(names, {}, [&](const std::string& name) {
        Cluster preset = *clusterPreset(name);
        preset.devicesPerHost = devicesPerHost;
        double distance = 0;
        for (const Measurement* one : measurements)
            distance += std::abs(std::log(static_cast<double>(one->predict(preset)) / one->nanos));
        return distance;
    });
}

std::vector<PointRole> rolesOf(std::span<const Measurement> measurements, const CalibrationOptions& options) {
    std::vector<PointRole> roles;
    std::map<std::pair<std::string, std::string>, int> counts;
    std::set<std::pair<std::string, std::string>> fitted;
    for (const Measurement& one : measurements) {
        const int index = counts[{one.where.file, one.series}]++;
        const bool fits = options.leaveOutRanks > 0 ? one.ranks != options.leaveOutRanks
                          : options.fitEvery > 0    ? index % options.fitEvery == 0
                                                    : index % 3 != 1;
        roles.push_back(fits ? PointRole::Fitted : PointRole::Judged);
        if (fits)
            fitted.emplace(one.series, one.label);
    }
    for (std::size_t i = 0; i < roles.size(); ++i)
        if (roles[i] == PointRole::Judged && fitted.contains({measurements[i].series, measurements[i].label}))
            roles[i] = PointRole::Repeat;
    return roles;
}

std::string methodOf(const CalibrationOptions& options) {
    if (options.leaveOutRanks > 0)
        return fmt::format("The points measured on {} were held out.", formatCount(options.leaveOutRanks, "rank"));
    if (options.fitEvery > 1)
        return fmt::format("One point in {} of each series was fitted, and the rest held out.", options.fitEvery);
    return options.fitEvery == 1 ? "Every point was fitted." : "One point in 3 of each series was held out.";
}

/// One for each name that `groupOf` gives, in the order of their first points.
std::vector<Judgement> judge(std::span<const CalibratedPoint> points,
                             const std::function<std::string(const CalibratedPoint&)>& groupOf) {
    std::vector<Judgement> judgements;
    std::map<std::string, std::size_t> indices;
    std::vector<std::vector<double>> measured, predicted;
    for (std::size_t i = 0; i < points.size(); ++i) {
        const CalibratedPoint& point = points[i];
        const auto [entry, added] = indices.try_emplace(groupOf(point), judgements.size());
        if (added) {
            judgements.push_back({entry->first, {point.kind}});
            measured.emplace_back();
            predicted.emplace_back();
        }
        Judgement& judgement = judgements[entry->second];
        Accuracy& accuracy = judgement.accuracy;
        accuracy.fitted += point.role == PointRole::Fitted ? 1 : 0;
        if (point.role != PointRole::Judged)
            continue;
        ++accuracy.judged;
        accuracy.meanError += (point.error() - accuracy.meanError) / accuracy.judged;
        const double before = std::abs(point.predictedBefore - point.measured) / point.measured;
        judgement.meanErrorBefore += (before - judgement.meanErrorBefore) / accuracy.judged;
        if (point.error() >= accuracy.worstError) {
            accuracy.worstError = point.error();
            judgement.worst = i;
        }
        measured[entry->second].push_back(point.measured);
        predicted[entry->second].push_back(point.predicted);
    }
    for (std::size_t i = 0; i < judgements.size(); ++i)
        judgements[i].rankCorrelation = rankCorrelation(measured[i], predicted[i]);
    return judgements;
}

void noteSource(const TimingSource& source, std::size_t usable, CalibrationReport& report) {
    constexpr std::size_t kMostListed = 5;
    for (const std::string& sentence : source.timings.assumed)
        if (std::ranges::count(report.assumed, sentence) == 0)
            report.assumed.push_back(sentence);
    const std::vector<Error>& skipped = source.timings.skipped;
    if (skipped.empty() && usable > 0)
        return;
    Finding finding{.severity = Severity::Warning,
                    .code = "timings_skipped",
                    .message = skipped.empty()
                                   ? sourceName(source.path) + " has no timing in it."
                                   : fmt::format("{} of the {} timings in {} could not be used.",
                                                 formatCount(std::ssize(skipped)),
                                                 formatCount(std::ssize(skipped) + static_cast<std::int64_t>(usable)),
                                                 sourceName(source.path))};
    for (std::size_t i = 0; i < std::min(skipped.size(), kMostListed); ++i)
        finding.evidence.push_back((skipped[i].where.line > 0 ? fmt::format("line {}: ", skipped[i].where.line) : "") +
                                   skipped[i].message);
    report.findings.push_back(std::move(finding));
}

void noteDoubts(CalibrationReport& report) {
    constexpr double kPoor = 0.2;
    for (const Judgement& kind : report.kinds)
        if (kind.accuracy.judged == 0)
            report.findings.push_back(
                {.severity = Severity::Warning,
                 .code = "nothing_held_out",
                 .message = fmt::format("None of the {} was held out, so their error is unknown.", kind.name),
                 .fix = "Give more measurements, or fit fewer of them."});
    Finding poor{.severity = Severity::Warning,
                 .code = "poor_fit",
                 .message = "Some measurements are missed by more than 20% on average.",
                 .fix =
                     "Check that all files are from one cluster. Trust predictions of this sort no further than that."};
    for (const Judgement& series : report.series)
        if (series.accuracy.meanError > kPoor)
            poor.evidence.push_back(fmt::format("{}: {}", series.name, formatPercent(series.accuracy.meanError)));
    if (!poor.evidence.empty())
        report.findings.push_back(std::move(poor));

    constexpr double kImplausible = 1.5;
    const bool sawLinks = std::ranges::any_of(
        report.kinds, [](const Judgement& kind) { return kind.accuracy.kind == TimingKind::Collective; });
    for (const ClusterParameter* parameter : report.changed()) {
        const double before = parameter->get(report.start), after = parameter->get(report.cluster);
        if (!sawLinks && parameter->key == "bandwidth" && std::max(after / before, before / after) > kImplausible)
            report.findings.push_back(
                {.severity = Severity::Warning,
                 .code = "effective_figure",
                 .message = fmt::format(
                     "{} went from {} to {}, which suits these steps but need not be the link's real speed.",
                     parameter->path(), parameter->format(before), parameter->format(after)),
                 .fix = "Add nccl-tests logs before trusting the times of single calls."});
    }

    const std::optional<Calibration>& earlier = costsOf(report.start).calibration;
    if (earlier && std::ranges::find_first_of(earlier->sources, costsOf(report.cluster).calibration->sources) !=
                       earlier->sources.end())
        report.findings.push_back({.severity = Severity::Warning,
                                   .code = "fitted_twice",
                                   .message = "The starting cluster was fitted to files of the same names, so it may "
                                              "have seen the held-out points.",
                                   .fix = "Start from a preset, and give all files at once."});
}

Cluster startFor(std::span<const TimingSource> sources, std::span<const Measurement* const> fitted, int devicesPerHost,
                 std::vector<std::string>& assumed) {
    std::string preset;
    for (const TimingSource& source : sources)
        preset = preset.empty() ? presetNamedBy(source) : preset;
    if (preset.empty()) {
        preset = nearestPreset(fitted, devicesPerHost);
        assumed.push_back(fmt::format("No file names a preset's device, so the fit starts from {}.", preset));
    }
    return *clusterPreset(preset);
}

/// Measurements number their ranks for alike hosts, so odd hosts and links stand aside for the fit.
Result<void> fitAndPredict(std::span<const Measurement> measurements, std::span<const PointRole> roles,
                           std::span<const Measurement* const> fitted, CalibrationReport& report, Progress& progress) {
    Cluster plain = report.start;
    plain.hosts.clear();
    plain.links.clear();
    progress.begin(fmt::format("Fitting {}", formatCount(std::ssize(fitted), "measurement")));
    report.cluster = SS_TRY(fitCluster(plain, fitted, progress));
    for (std::size_t i = 0; i < measurements.size(); ++i) {
        const Measurement& one = measurements[i];
        report.points.push_back({one.kind, one.series, one.label, one.where, roles[i], one.nanos,
                                 static_cast<double>(one.predict(report.cluster)),
                                 static_cast<double>(one.predict(plain))});
    }
    report.cluster.hosts = report.start.hosts;
    report.cluster.links = report.start.links;
    return {};
}

} // namespace

std::string_view nameOf(CalibratedPoint::Role role) {
    return role == PointRole::Fitted ? "fitted" : role == PointRole::Judged ? "held_out" : "repeat";
}

std::string CalibratedPoint::text() const {
    return fmt::format("{}{} ({}), predicted {} and measured {}", kind == TimingKind::Collective ? series + ", " : "",
                       label, where.shortText(), formatTime(cappedNanos(predicted / 1e9)),
                       formatTime(cappedNanos(measured / 1e9)));
}

std::vector<const ClusterParameter*> CalibrationReport::changed() const {
    std::vector<const ClusterParameter*> parameters;
    for (const ClusterParameter& parameter : clusterParameters())
        if (parameter.format(parameter.get(start)) != parameter.format(parameter.get(cluster)))
            parameters.push_back(&parameter);
    return parameters;
}

TextTable CalibrationReport::tableOf(std::span<const Judgement> judgements) {
    TextTable table{{"", "fitted", "held out", "mean error", "worst", "rank correlation", "before the fit"}};
    for (const Judgement& one : judgements) {
        const auto percent = [&](double error) {
            return one.accuracy.judged > 0 ? fmt::format("{:.1f}%", 100 * error) : std::string(kUnknownText);
        };
        table.rows.push_back(
            {one.name, formatCount(one.accuracy.fitted), formatCount(one.accuracy.judged),
             percent(one.accuracy.meanError), percent(one.accuracy.worstError),
             one.rankCorrelation ? fmt::format("{:.3f}", *one.rankCorrelation) : std::string(kUnknownText),
             percent(one.meanErrorBefore)});
    }
    return table;
}

Result<CalibrationReport> calibrate(const std::vector<fs::path>& paths, const CalibrationOptions& options,
                                    Progress& progress) {
    if (paths.empty())
        return fail("there is no file to calibrate from");
    std::vector<TimingSource> sources = SS_TRY(readTimingSources(paths, options.batchSize, progress));
    int devicesPerHost = options.start.value_or(Cluster()).devicesPerHost;
    for (const TimingSource& source : sources)
        for (const CallTiming& call : source.timings.calls)
            devicesPerHost = std::max(devicesPerHost, call.hosts.empty() ? 0 : std::ranges::max(call.hosts));

    CalibrationReport report{.method = methodOf(options)};
    Calibration calibration;
    std::vector<Measurement> measurements;
    for (TimingSource& source : sources) {
        progress.begin("Preparing " + sourceName(source.path));
        std::vector<Measurement> own = SS_TRY(measurementsOf(source, devicesPerHost, progress));
        noteSource(source, own.size(), report);
        if (!own.empty())
            calibration.sources.push_back(sourceName(source.path));
        std::ranges::move(own, std::back_inserter(measurements));
    }
    if (const std::vector<Error>& skipped = sources.front().timings.skipped; measurements.empty())
        return skipped.empty() ? fail(Location{sources.front().path.string()}, "there is no timing in it")
                               : fail(skipped.front().where, "no timing can be used: {}", skipped.front().message);

    const std::vector<PointRole> roles = rolesOf(measurements, options);
    std::vector<const Measurement*> fitted;
    for (std::size_t i = 0; i < roles.size(); ++i)
        if (roles[i] == PointRole::Fitted)
            fitted.push_back(&measurements[i]);
    if (options.leaveOutRanks > 0 && (fitted.empty() || fitted.size() == roles.size()))
        return fail("{} point was measured on {}, so there is nothing to {}", fitted.empty() ? "every" : "no",
                    formatCount(options.leaveOutRanks, "rank"), fitted.empty() ? "fit" : "leave out");

    report.start = options.start ? *options.start : startFor(sources, fitted, devicesPerHost, report.assumed);
    report.start.devicesPerHost = devicesPerHost;
    SS_TRY(fitAndPredict(measurements, roles, fitted, report, progress));
    report.kinds = judge(report.points, [](const CalibratedPoint& point) { return describe(point.kind); });
    report.series = judge(report.points, [](const CalibratedPoint& point) { return point.series; });
    std::ranges::sort(report.kinds, {}, [](const Judgement& kind) { return kind.accuracy.kind; });

    Cluster& cluster = report.cluster;
    cluster.name =
        !options.name.empty() ? options.name : cluster.name + (cluster.name.ends_with("-fitted") ? "" : "-fitted");
    for (const Judgement& kind : report.kinds)
        calibration.accuracies.push_back(kind.accuracy);
    calibration.fingerprint = fingerprintOf(cluster);
    CostModel costs = costsOf(cluster);
    costs.calibration = std::move(calibration);
    cluster.costs = std::make_shared<const CostModel>(std::move(costs));
    noteDoubts(report);
    return report;
}

Result<WorkspacePtr> openTimings(const std::vector<fs::path>& paths, const OpenOptions& options, Progress& progress) {
    const auto holdsTimings = [](const fs::path& path) {
        std::error_code error;
        fs::directory_iterator entry(path, error);
        if (error || entry == fs::directory_iterator())
            return isTimingFile(path);
        while (!error && entry != fs::directory_iterator() && isTimingFile(entry->path()))
            entry.increment(error);
        return entry == fs::directory_iterator();
    };
    if (paths.empty() || !std::ranges::all_of(paths, holdsTimings))
        return nullptr;
    CalibrationOptions wanted;
    if (!options.cluster.empty())
        wanted.start = SS_TRY(loadCluster(options.cluster));
    const auto report = std::make_shared<const CalibrationReport>(SS_TRY(calibrate(paths, wanted, progress)));
    Prediction prediction = predictionOf(report->cluster);
    prediction.report = report;
    Workspace workspace{.paths = paths, .title = listInWords(prediction.calibration->sources, 2)};
    workspace.prediction = std::make_shared<const Prediction>(std::move(prediction));
    workspace.findings = report->findings;
    return std::make_shared<const Workspace>(std::move(workspace));
}

} // namespace shardscope
