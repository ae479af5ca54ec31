#pragma once

#include "base/communication.h"
#include "base/ids.h"
#include "base/result.h"
#include "ops/evaluate.h"

#include <map>
#include <memory>
#include <span>

namespace shardscope {

struct CostModel;

struct Device {
    std::string model;
    Bytes memory = 0;
    /// Peak operations a second, by type.
    double flops64 = 0;
    double flops32 = 0;
    double flops16 = 0;
    /// Bytes a second to its own memory.
    double memoryBandwidth = 0;
    /// The fraction of each peak that real kernels reach.
    double efficiency = 0.7;
    /// What starting any op costs.
    Nanos launch = 0;
};

struct Link {
    /// Bytes a second, in one direction, for one device.
    double bandwidth = 0;
    Nanos latency = 0;
};

/// Hosts of alike devices, a rank on each device.
struct Cluster {
    std::string name;
    Device device;
    int devicesPerHost = 8;
    /// Each rank's host, where a file lists them. Empty means as many hosts as the job needs, filled in order.
    std::vector<int> hosts;
    Link withinHost;
    Link betweenHosts;
    /// Links that differ from those two, by (from, to).
    std::map<std::pair<Rank, Rank>, Link> links;

    /// How far real kernels and collectives fall short of those peaks; null for the defaults.
    std::shared_ptr<const CostModel> costs;

    int hostOf(Rank rank) const;
    Link link(Rank from, Rank to) const;

    /// At least 1 ns, as are the two below.
    Nanos computeTime(const Work& work) const;
    Nanos transferTime(Rank from, Rank to, Bytes bytes) const;
    /// From the last member's arrival to the end. `bytes` is what one member puts in.
    Nanos collectiveTime(CommKind kind, std::span<const Rank> members, Bytes bytes) const;
};

std::vector<std::string> clusterPresetNames();
std::optional<Cluster> clusterPreset(std::string_view name);

} // namespace shardscope
