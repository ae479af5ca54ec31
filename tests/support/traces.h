#pragma once

// Small made-up traces whose right answers are known.

#include "tests/support/test.h"
#include "workspace/trace_report.h"
#include "workspace/workspace.h"

#include <functional>

namespace shardscope::test {

inline WorkspacePtr openTrace(const std::filesystem::path& path, const OpenOptions& options = {}) {
    Progress progress;
    return must(openWorkspace({path}, options, progress));
}

/// In each step a rank computes for 1000 µs plus its `extra`, and then all-reduces for 100 µs within its group.
struct MadeUpJob {
    int ranks = 4;
    int steps = 4;
    int groupSize = 4;
    int ranksPerHost = 8;
    std::function<int(int rank, int step)> extra = [](int, int) { return 0; };
    /// How far each rank's clock is ahead, in µs.
    std::map<int, std::int64_t> skew;

    std::string traceOf(int rank) const {
        std::string text = fmt::format(
            R"({{"distributedInfo": {{"backend": "nccl", "rank": {}, "world_size": {}}}, "host_name": "h{}", "traceEvents": [)",
            rank, ranks, rank / ranksPerHost);
        std::int64_t now = 1'700'000'000'000'000 + (skew.contains(rank) ? skew.at(rank) : 0);
        const auto add = [&](std::string_view name, std::string_view category, std::int64_t start, int length,
                             std::string_view args) {
            text += fmt::format(
                "\n"
                R"({{"ph": "X", "name": "{}", "cat": "{}", "pid": 1, "tid": 1, "ts": {}, "dur": {}, "args": {{{}}}}},)",
                name, category, start, length, args);
        };
        for (int step = 1; step <= steps; ++step) {
            int met = 0;
            for (int peer = rank / groupSize * groupSize; peer < (rank / groupSize + 1) * groupSize; ++peer)
                met = std::max(met, 1000 + extra(peer, step));
            const int own = 1000 + extra(rank, step);
            add(fmt::format("ProfilerStep#{}", step), "user_annotation", now, met + 100, "");
            add("gemm", "kernel", now, own, R"("stream": 7)");
            add("ncclKernel_AllReduce", "kernel", now + own, met + 100 - own, R"("stream": 9)");
            now += met + 100;
        }
        return text + "{}]}\n";
    }

    WorkspacePtr open(const Scratch& folder, const OpenOptions& options = {}) const {
        for (int rank = 0; rank < ranks; ++rank)
            folder.write(fmt::format("{}.json", rank), traceOf(rank));
        return openTrace(folder.path(), options);
    }
};

} // namespace shardscope::test
