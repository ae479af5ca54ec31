#include "tests/bench/bench.h"

#include "base/text.h"
#include "graph/layout_process.h"

#include <fmt/core.h>

#include <QApplication>
#include <QTemporaryDir>

#include <chrono>
#include <fstream>
#include <malloc.h>

namespace shardscope::bench {
namespace {

void resetPeakMemory() {
    malloc_trim(0);
    std::ofstream("/proc/self/clear_refs") << "5";
}

double peakMebibytes() {
    std::ifstream status("/proc/self/status");
    double kibibytes = 0;
    for (std::string word; status >> word;)
        if (word == "VmHWM:")
            status >> kibibytes;
    return kibibytes / 1024;
}

} // namespace

double yardstick() {
    return parseReal(qgetenv("SHARDSCOPE_YARDSTICK").toStdString()).value_or(0);
}

void measure(benchmark::State& state, const std::function<void()>& work) {
    resetPeakMemory();
    const auto start = std::chrono::steady_clock::now();
    for ([[maybe_unused]] auto iteration : state)
        work();
    const std::chrono::duration<double> total = std::chrono::steady_clock::now() - start;
    if (yardstick() > 0)
        state.counters["yardsticks"] = total.count() / static_cast<double>(state.iterations()) / yardstick();
    state.counters["peak_MiB"] = peakMebibytes();
}

bool needsShared(benchmark::State& state) {
    const bool there = std::filesystem::exists(test::sharedPath("corpus"));
    if (!there)
        state.SkipWithError("the shared corpus is not beside this checkout");
    return there;
}

} // namespace shardscope::bench

int main(int argc, char** argv) {
    if (const auto code = shardscope::serveLayoutIfAsked(argc, argv))
        return *code;
    const QTemporaryDir home;
    qputenv("XDG_CONFIG_HOME", home.path().toUtf8());
    qputenv("XDG_RUNTIME_DIR", home.path().toUtf8());
    qputenv("QT_QPA_PLATFORM", "offscreen");
    const QApplication application(argc, argv);
    benchmark::Initialize(&argc, argv);
    benchmark::AddCustomContext("yardstick", fmt::format("{:.2f} s", shardscope::bench::yardstick()));
    benchmark::SetDefaultTimeUnit(benchmark::kMillisecond);
    benchmark::RunSpecifiedBenchmarks();
    return 0;
}
