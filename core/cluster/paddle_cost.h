#pragma once

// The communication cost model of Paddle 2.6.2, quirks included. Its times are in microseconds.

#include "cluster/cluster.h"

namespace shardscope {

struct PaddleCluster {
    /// `alpha_latency`, with Paddle's defaults.
    struct Latency {
        double baseRing = 8.4;
        double baseTree = 0;
        double intraRing = 3.4;
        double intraTree = 28;
        double interRing = 9.6;
        double interTree = 28;
        double perSwitch = 10;
    };

    /// Paddle does no routing: the defaults are what it assumes for two devices with no direct link.
    struct DirectLink {
        double gigabytesPerSecond = 24;
        int hops = 1;
    };

    Latency latency;
    /// By device id. CPUs and NICs have ids too, so these are not ranks.
    std::map<int, int> machineOfDevice;
    std::map<Rank, int> deviceOfRank;
    std::map<std::pair<int, int>, DirectLink> links;
};

/// `cluster` as Paddle would be told of it: these ranks, each linked directly to every other.
PaddleCluster paddleClusterOf(const Cluster& cluster, std::span<const Rank> ranks);

/// One op, where `bytes` is one rank's input. A send's group is its sender and its receiver. Nothing for an op that
/// Paddle has no formula for. Fails if the cluster lacks a rank.
Result<std::optional<double>> paddleOpTime(const PaddleCluster& cluster, CommKind kind, std::span<const Rank> group,
                                           Bytes bytes);

} // namespace shardscope
