// How far predictions are from public measurements that the fit did not see. docs/calibration.md has the method.

#include "tests/bench/bench.h"
#include "workspace/calibration.h"

namespace shardscope {
namespace {

/// Nothing, and the benchmark is skipped, if the files are absent or refused.
std::optional<CalibrationReport> fitPublicTimings(benchmark::State& state, const std::vector<std::string>& files,
                                                  const CalibrationOptions& options) {
    if (!bench::needsShared(state))
        return std::nullopt;
    std::vector<std::filesystem::path> paths;
    for (const std::string& file : files)
        paths.push_back(test::sharedPath("corpus/public/timing") / file);
    Progress progress;
    Result<CalibrationReport> report = cancelled();
    bench::measure(state, [&] { report = calibrate(paths, options, progress); });
    if (!report)
        state.SkipWithError(report.error().text().c_str());
    return report ? std::optional(std::move(*report)) : std::nullopt;
}

/// Errors are in percent. The label says whether each kind meets its target.
void reportAccuracy(benchmark::State& state, const CalibrationReport& report, const std::vector<double>& targets) {
    std::string label;
    for (std::size_t i = 0; i < report.kinds.size(); ++i) {
        const Judgement& kind = report.kinds[i];
        const std::string prefix = report.kinds.size() == 1 ? "" : i == 0 ? "one_host_" : "several_hosts_";
        state.counters[prefix + "held_out"] = kind.accuracy.judged;
        state.counters[prefix + "mean_error_%"] = 100 * kind.accuracy.meanError;
        state.counters[prefix + "worst_error_%"] = 100 * kind.accuracy.worstError;
        state.counters[prefix + "rank_correlation"] = kind.rankCorrelation.value_or(std::nan(""));
        state.counters[prefix + "preset_error_%"] = 100 * kind.meanErrorBefore;
        if (i < targets.size())
            label += fmt::format("{} the target of {}%; ",
                                 100 * kind.accuracy.meanError <= targets[i] ? "meets" : "MISSES", targets[i]);
        label += fmt::format("worst: {}. ", report.points[kind.worst].text());
    }
    state.SetLabel(label);
}

/// One cluster is fitted on every tenth row of both tables, and judged on the other rows.
void accuracyOfStepTimes(benchmark::State& state) {
    if (const auto report = fitPublicTimings(state, {"vtrain/ground_truth_single.csv", "vtrain/ground_truth_multi.csv"},
                                             {.fitEvery = 10}))
        reportAccuracy(state, *report, {6, 10});
}

/// Each GPU count in turn is left out of the fit, and judged at all its sizes.
void accuracyOfA100AllReduce(benchmark::State& state) {
    if (const auto report =
            fitPublicTimings(state, {"vtrain/a100"}, {.leaveOutRanks = static_cast<int>(state.range(0))}))
        reportAccuracy(state, *report, {6});
}

/// One cluster is fitted on every other size of five collectives in three placements, and judged on the other sizes.
void accuracyOfH100Collectives(benchmark::State& state) {
    const auto report = fitPublicTimings(
        state, {"nccl-tests/nccl_N1_G8_cnode3-002.log", "nccl-tests/nccl_N10_G1.log", "nccl-tests/nccl_N10_G8.log"},
        {.fitEvery = 2});
    if (!report)
        return;
    reportAccuracy(state, *report, {10});
    std::map<std::string, std::pair<double, int>> sums;
    for (const CalibratedPoint& point : report->points) {
        if (point.role != CalibratedPoint::Role::Judged)
            continue;
        auto& [sum, count] = sums[point.series.substr(0, point.series.find(','))];
        sum += point.error();
        ++count;
    }
    for (const auto& [collective, sum] : sums)
        state.counters[collective + "_%"] = 100 * sum.first / sum.second;
}

void accuracyOfPaddleOps(benchmark::State& state) {
    if (const auto report = fitPublicTimings(state, {"paddle/static_op_benchmark.json"}, {}))
        reportAccuracy(state, *report, {});
}

BENCHMARK(accuracyOfStepTimes)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK(accuracyOfA100AllReduce)
    ->Arg(2)
    ->Arg(3)
    ->Arg(4)
    ->Arg(5)
    ->Arg(7)
    ->Arg(8)
    ->Iterations(1)
    ->Unit(benchmark::kMillisecond);
BENCHMARK(accuracyOfH100Collectives)->Iterations(1)->Unit(benchmark::kMillisecond);
BENCHMARK(accuracyOfPaddleOps)->Iterations(1)->Unit(benchmark::kMillisecond);

} // namespace
} // namespace shardscope
