#include "io/files.h"
#include "io/trace/source.h"
#include "recording/summary.h"
#include "tests/bench/bench.h"
#include "workspace/workspace.h"

#include <QTemporaryDir>

#include <chrono>
#include <fstream>
#include <thread>

namespace shardscope::bench {
namespace {

namespace fs = std::filesystem;

/// All that the window needs for its first picture: read, laid out, analysed and summarised.
bool load(const fs::path& file, const OpenOptions& options = {}) {
    Progress progress;
    const Result<WorkspacePtr> open = openWorkspace({file}, options, progress);
    return open && RecordingSummary::build((*open)->recording) != nullptr;
}

/// A Kineto trace of ops, their launches and their kernels, cut in the middle of an event at `size`.
class GeneratedTrace {
public:
    explicit GeneratedTrace(Bytes size) {
        std::ofstream out(path());
        std::string text = R"({"distributedInfo": {"backend": "nccl", "rank": 0, "world_size": 1}, "traceEvents": [)";
        const auto add = [&](std::string_view category, std::string_view name, std::int64_t start, int length,
                             std::string_view args) {
            fmt::format_to(
                std::back_inserter(text),
                "\n  {{\n    \"ph\": \"X\", \"cat\": \"{}\", \"name\": \"{}\", \"pid\": 4037, \"tid\": 4037,\n"
                "    \"ts\": {}.125, \"dur\": {}.5,\n    \"args\": {{\n      \"External id\": {}, {}\n    }}\n  }},",
                category, name, 1'700'000'000'000'000 + start, length, start, args);
        };
        constexpr int kOpsInStep = 5000;
        for (std::int64_t op = 0, written = 0; written <= size; ++op) {
            if (op % kOpsInStep == 0)
                add("user_annotation", fmt::format("ProfilerStep#{}", op / kOpsInStep), 40 * op, 40 * kOpsInStep - 1,
                    R"("Ev Idx": 0)");
            add("cpu_op", fmt::format("aten::op{}", op % 97), 40 * op, 30,
                R"("Sequence number": 1080, "Fwd thread id": 1)");
            add("cuda_runtime", "cudaLaunchKernel", 40 * op + 5, 10,
                fmt::format(R"("cbid": 211, "correlation": {})", op));
            add("kernel", fmt::format("void at::native::elementwise_kernel<128, {}>(int, float*)", op % 97),
                40 * op + 20, 25,
                fmt::format(
                    R"("device": 0, "context": 1, "stream": 7, "correlation": {}, "grid": [64, 1, 1], "block": [128, 1, 1])",
                    op));
            written += std::ssize(text);
            out.write(text.data(), std::ssize(text) - (written > size ? 40 : 0));
            text.clear();
        }
    }

    fs::path path() const { return m_folder.filePath("trace.json").toStdString(); }

private:
    QTemporaryDir m_folder;
};

void measureLoad(benchmark::State& state, const fs::path& file, const OpenOptions& options = {}) {
    measure(state, [&] {
        if (!load(file, options))
            state.SkipWithError("the trace did not open");
    });
}

/// The yardstick's own file, so 6 times faster than json.load is 0.167 yardsticks.
void traceOf87Megabytes(benchmark::State& state) {
    if (!needsShared(state))
        return;
    const QTemporaryDir folder;
    const fs::path file = folder.filePath("trace.json").toStdString();
    const TraceFile packed{test::sharedPath("corpus/public/traces/hta/mtia_trace_single_rank/mtia_rank_0.json.gz")};
    std::ignore = writeFile(file, readUnpacked(packed).value_or(""));
    measureLoad(state, file);
}

void traceGeneratedMegabytes(benchmark::State& state) {
    const GeneratedTrace trace(state.range(0) * 1'000'000);
    measureLoad(state, trace.path());
}

/// Its counters are what the window waits for: the first picture, and the end of a load that is cancelled.
void traceOf4500Megabytes(benchmark::State& state) {
    using Clock = std::chrono::steady_clock;
    const auto secondsSince = [](Clock::time_point start) {
        return std::chrono::duration<double>(Clock::now() - start).count();
    };
    const GeneratedTrace trace(4'500'000'000);
    const Clock::time_point start = Clock::now();
    load(trace.path(), {.previewBytes = 32 << 20});
    state.counters["first_picture_s"] = secondsSince(start);

    std::jthread loading([&](const std::stop_token& stop) {
        Progress progress(stop);
        std::ignore = openWorkspace({trace.path()}, {}, progress);
    });
    std::this_thread::sleep_for(std::chrono::seconds(1));
    const Clock::time_point asked = Clock::now();
    loading.request_stop();
    loading.join();
    state.counters["cancel_s"] = secondsSince(asked);
    measureLoad(state, trace.path());
}

BENCHMARK(traceOf87Megabytes)->Unit(benchmark::kMillisecond)->Iterations(3);
BENCHMARK(traceGeneratedMegabytes)->Arg(87)->Arg(870)->Unit(benchmark::kMillisecond)->Iterations(3);
BENCHMARK(traceOf4500Megabytes)->Unit(benchmark::kSecond)->Iterations(1);

} // namespace
} // namespace shardscope::bench
