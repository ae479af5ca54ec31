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

/// Errors are in percent, as is `target`; 0 if there is none.
void reportAccuracy(benchmark::State& state, const CalibrationReport& report, double target) {
    const Judgement& kind = report.kinds.front();
    const double mean = 100 * kind.accuracy.meanError;
    state.counters["fitted"] = kind.accuracy.fitted;
    state.counters["held_out"] = kind.accuracy.judged;
    state.counters["mean_error_%"] = mean;
    state.counters["worst_error_%"] = 100 * kind.accuracy.worstError;
    state.counters["rank_correlation"] = kind.rankCorrelation.value_or(std::nan(""));
    state.counters["preset_error_%"] = 100 * kind.meanErrorBefore;
    const std::string verdict = fmt::format("{} the target of {}%; ", mean <= target ? "meets" : "MISSES", target);
    state.SetLabel((target > 0 ? verdict : "") + "worst: " + report.points[kind.worst].text());
}

/// Every tenth row is fitted, and the other rows are judged. Each table gets a cluster of its own.
void accuracyOfStepTimes(benchmark::State& state, const char* table, double target) {
    if (const auto report = fitPublicTimings(state, {table}, {.fitEvery = 10}))
        reportAccuracy(state, *report, target);
}

/// Each GPU count in turn is left out of the fit, and judged at all its sizes.
void accuracyOfA100AllReduce(benchmark::State& state) {
    if (const auto report =
            fitPublicTimings(state, {"vtrain/a100"}, {.leaveOutRanks = static_cast<int>(state.range(0))}))
        reportAccuracy(state, *report, 6);
}

/// One cluster is fitted on every other size of five collectives in three placements, and judged on the other sizes.
void accuracyOfH100Collectives(benchmark::State& state) {
    const auto report = fitPublicTimings(
        state, {"nccl-tests/nccl_N1_G8_cnode3-002.log", "nccl-tests/nccl_N10_G1.log", "nccl-tests/nccl_N10_G8.log"},
        {.fitEvery = 2});
    if (!report)
        return;
    reportAccuracy(state, *report, 10);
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
        reportAccuracy(state, *report, 0);
}

BENCHMARK_CAPTURE(accuracyOfStepTimes, oneHost, "vtrain/ground_truth_single.csv", 6)
    ->Iterations(1)
    ->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(accuracyOfStepTimes, severalHosts, "vtrain/ground_truth_multi.csv", 10)
    ->Iterations(1)
    ->Unit(benchmark::kMillisecond);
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
