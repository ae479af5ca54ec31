#pragma once

// Recordings that are written directly, for tests and benchmarks of sizes that would take long to simulate or read.

#include "base/random.h"
#include "workspace/workspace.h"

#include <algorithm>
#include <numeric>

namespace shardscope::test {

inline SiteId addSite(Recording& recording, std::string name, SpanKind kind, OpRole role = OpRole::Other) {
    recording.sites.push_back({.name = std::move(name), .kind = kind, .role = role});
    return static_cast<SiteId>(recording.sites.size() - 1);
}

inline LaneId addLane(Recording& recording, ProcessId process, LaneKind kind, std::string name,
                      std::size_t depths = 1) {
    recording.processes[process].lanes.push_back(static_cast<LaneId>(recording.lanes.size()));
    recording.lanes.push_back({process, kind, std::move(name), std::vector<Track>(depths)});
    return recording.processes[process].lanes.back();
}

inline void addRanks(Recording& recording, int ranks) {
    for (Rank rank = 0; rank < ranks; ++rank)
        recording.processes.push_back({.name = fmt::format("rank {}", rank), .rank = rank, .host = rank / 8});
}

/// Ends a call of all `members`, each on its lane of this index, 200 µs after the last of them comes.
inline void addAllReduce(Recording& recording, GroupId group, std::size_t lane, SiteId site,
                         std::vector<Moment>& clocks) {
    const std::vector<ProcessId>& members = recording.groups[group];
    const ProcessId last = std::ranges::max(members, {}, [&](ProcessId member) { return clocks[member]; });
    const Call call{.group = group,
                    .lastArrival = last,
                    .bytes = 1 << 20,
                    .transferStart = clocks[last],
                    .end = clocks[last] + 200'000};
    for (const ProcessId member : members) {
        recording.lanes[recording.processes[member].lanes[lane]].tracks[0].append(
            clocks[member], call.end, site, static_cast<CallId>(recording.calls.size()));
        clocks[member] = call.end;
    }
    recording.calls.push_back(call);
}

/// Each layer is a run of 30 ops and then an all-reduce within the host. Rank `slow` computes 1.5 times as long.
inline std::shared_ptr<Recording> layeredRecording(int ranks, int layers, Rank slow = -1) {
    auto recording = std::make_shared<Recording>();
    addRanks(*recording, ranks);
    const SiteId runSite = addSite(*recording, "", SpanKind::Run);
    const SiteId reduce = addSite(*recording, "all_reduce", SpanKind::Communication);
    for (const OpRole role : {OpRole::Forward, OpRole::Backward}) {
        OpRun& run = recording->runs.emplace_back();
        const char* const names[] = {"matmul", "gelu", "layer_norm"};
        for (int op = 0; op < 30; ++op) {
            const std::string name = std::string(names[op % 3]) + (role == OpRole::Backward ? "_grad" : "");
            run.sites.push_back(op < 3 ? addSite(*recording, name, SpanKind::Compute, role) : run.sites[op % 3]);
            run.ends.push_back((op > 0 ? run.ends.back() : 0) + (op % 3 == 0 ? 80'000 : 10'000));
        }
    }
    for (Rank rank = 0; rank < ranks; ++rank) {
        addLane(*recording, rank, LaneKind::Compute, "compute");
        recording->processes[rank].counters.push_back({.name = "memory"});
        recording->processes[rank].memoryLimit = Bytes{layers} << 28;
        if (rank % 8 == 0)
            recording->groups.emplace_back();
        recording->groups.back().push_back(rank);
    }
    const RandomKey random(1);
    std::vector<Moment> clocks(ranks, 0);
    for (int layer = 0; layer < layers; ++layer) {
        const std::uint32_t run = layer < layers / 2 ? 0 : 1;
        for (Rank rank = 0; rank < ranks; ++rank) {
            const double pace = (rank == slow ? 1.5 : 1) * (run + 1) * (1 + 0.02 * random.uniform(rank));
            const Moment start = std::exchange(clocks[rank], clocks[rank] + static_cast<Nanos>(pace * 1e6));
            recording->lanes[rank].tracks[0].append(start, clocks[rank], runSite, run);
            Counter& memory = recording->processes[rank].counters[0];
            memory.times.push_back(start);
            memory.values.push_back((std::min(layer, layers - layer) + 1) * 4e8);
        }
        for (GroupId group = 0; group < recording->groups.size(); ++group)
            addAllReduce(*recording, group, 0, reduce, clocks);
    }
    recording->end = std::ranges::max(clocks);
    for (Rank rank = 0; rank < ranks; ++rank) {
        recording->processes[rank].endedAt = clocks[rank];
        recording->processes[rank].steps = {{.start = 0, .end = clocks[rank], .step = 0}};
    }
    return recording;
}

/// As a profiler leaves it. In each step a host thread nests three deep and launches `kernels` kernels, which a stream
/// runs; then all ranks reduce. The middle kernel of rank 0's first step is a "stray", 30 times as long as any other.
inline std::shared_ptr<Recording> tracedRecording(int ranks, int steps, int kernels, bool withFlows = true) {
    auto recording = std::make_shared<Recording>();
    recording->measured = true;
    addRanks(*recording, ranks);
    std::vector<ProcessId>& everyone = recording->groups.emplace_back(ranks);
    std::iota(everyone.begin(), everyone.end(), 0);
    const SiteId stepSite = addSite(*recording, "ProfilerStep", SpanKind::Annotation);
    const SiteId launch = addSite(*recording, "cudaLaunchKernel", SpanKind::Annotation);
    const SiteId reduce = addSite(*recording, "ncclAllReduce", SpanKind::Communication);
    const SiteId stray = addSite(*recording, "stray", SpanKind::Compute);
    const SiteId firstOp = stray + 1;
    for (const std::string name : {"linear", "softmax", "dropout", "<b>&copy"}) {
        addSite(*recording, name, SpanKind::Annotation);
        addSite(*recording, name + "_kernel", name.front() == '<' ? SpanKind::Memory : SpanKind::Compute);
    }
    for (Rank rank = 0; rank < ranks; ++rank) {
        addLane(*recording, rank, LaneKind::Compute, "stream 7");
        addLane(*recording, rank, LaneKind::Communication, "stream 20");
        addLane(*recording, rank, LaneKind::Host, "python", 3);
        recording->processes[rank].counters.push_back({.name = "queue depth", .isBytes = false});
    }
    std::vector<Moment> clocks(ranks, 0);
    for (int step = 0; step < steps; ++step) {
        const Moment start = clocks[0];
        for (Rank rank = 0; rank < ranks; ++rank) {
            const RandomKey random = RandomKey(2).with(rank).with(step);
            const LaneId device = 3 * rank;
            std::vector<Track>& host = recording->lanes[device + 2].tracks;
            for (int kernel = 0; kernel < kernels; ++kernel) {
                const SiteId op = firstOp + 2 * static_cast<SiteId>(random.bits(kernel) % 16 / 5);
                const bool isStray = rank == 0 && step == 0 && kernel == kernels / 2;
                const auto length = static_cast<Nanos>(isStray ? 1'200'000 : 10'000 + 30'000 * random.uniform(kernel));
                const Moment now = std::exchange(clocks[rank], clocks[rank] + length + 6000);
                host[1].append(now, now + 9000, op);
                host[2].append(now + 1000, now + 4000, launch);
                recording->lanes[device].tracks[0].append(now + 5000, now + 5000 + length, isStray ? stray : op + 1);
                if (withFlows)
                    recording->flows.push_back({device + 2, device, now + 1000, now + 5000, kUnknownBytes, launch});
                if (kernel % 4 == 0) {
                    recording->processes[rank].counters[0].times.push_back(now);
                    recording->processes[rank].counters[0].values.push_back(kernel / 4 % 7);
                }
            }
        }
        addAllReduce(*recording, 0, 1, reduce, clocks);
        for (Rank rank = 0; rank < ranks; ++rank) {
            recording->lanes[3 * rank + 2].tracks[0].append(start, clocks[rank], stepSite);
            recording->processes[rank].steps.push_back({.start = start, .end = clocks[rank], .step = step});
            recording->processes[rank].endedAt = clocks[rank];
        }
    }
    std::ranges::stable_sort(recording->flows, {}, &Flow::sent);
    recording->end = clocks[0];
    return recording;
}

/// With a shape, the ranks fill a mesh whose axes are the last of dp, pp and mp.
inline std::shared_ptr<Workspace> workspaceOf(std::shared_ptr<const Recording> recording, const Shape& shape = {}) {
    auto workspace = std::make_shared<Workspace>();
    std::vector<Rank> ranks(recording->processes.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    const std::vector<std::string> axes = {"dp", "pp", "mp"};
    if (!shape.empty())
        workspace->meshes = {
            {"all", ProcessMesh::make(shape, ranks, {axes.end() - std::ssize(shape), axes.end()}).value()}};
    workspace->recording = std::move(recording);
    return workspace;
}

} // namespace shardscope::test
