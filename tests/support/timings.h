#pragma once

#include "cluster/cluster.h"

namespace shardscope::test {

/// What nccl-tests would print for all_reduce and all_gather on this cluster, from 64 KiB to 1 GiB.
inline std::string ncclLogOf(const Cluster& cluster, int hosts, int perHost) {
    std::string log, devices;
    std::vector<Rank> members;
    for (int rank = 0; rank < hosts * perHost; ++rank) {
        members.push_back(rank / perHost * cluster.devicesPerHost + rank % perHost);
        devices += fmt::format("#  Rank {0} Group 0 Pid 1{0} on node{1} device {2} [0000:1b:00] NVIDIA {3}\n", rank,
                               rank / perHost, rank % perHost, cluster.device.model);
    }
    for (const CommKind kind : {CommKind::AllReduce, CommKind::AllGather}) {
        log += fmt::format("# Collective test starting: {}_perf\n# nThread 1 nGpus 1\n{}", nameOf(kind), devices) +
               "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n";
        for (Bytes size = 1 << 16; size <= 1 << 30; size *= 2) {
            const Bytes own = kind == CommKind::AllGather ? size / std::ssize(members) : size;
            const double micros = static_cast<double>(cluster.collectiveTime(kind, members, own)) / 1e3;
            log += fmt::format("{0} {1} float sum -1 {2} 1 1 0 {2} 1 1 N/A\n", size, own / 4, micros);
        }
    }
    return log;
}

} // namespace shardscope::test
