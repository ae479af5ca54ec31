#pragma once

// How far real kernels, collectives and frameworks fall short of a cluster's peaks. docs/clusters.md has the formulas.

#include "cluster/cluster.h"
#include "cluster/prediction.h"

namespace shardscope {

/// The share of a link's bandwidth that each way of using it reaches.
struct LinkShares {
    double ring = 0.9;
    double tree = 0.7;
    double allToAll = 0.8;
    double send = 0.8;
};

struct CostModel {
    /// The share of the memory's bandwidth that kernels reach. `Device::efficiency` is that of the arithmetic.
    double memoryEfficiency = 0.8;
    /// The last-level cache, and the share of a byte's time that is saved if it is found there.
    Bytes cache = Bytes{40} << 20;
    double cacheGain = 0.5;
    /// Multiprocessors or cores, each of which works on one tile of a product at a time.
    int units = 108;
    /// How many waves of tiles a product loses while its last ones run on a part of the units.
    double tail = 0.5;
    /// The depth at which a product reaches half of its speed.
    double halfDepth = 32;

    /// The host's time to issue one op. It works ahead of the device, so this shows only where ops are short.
    Nanos dispatch = 0;
    /// Processes that must meet in a collective hold each other up: issuing one takes this for each pair on a host.
    Nanos skew = 0;
    /// The host's time before each forward, backward or update pass, and before each step, while the device is idle.
    Nanos passOverhead = 0;
    Nanos stepOverhead = 0;

    LinkShares within;
    LinkShares between;
    /// For an all-reduce that the host's switch sums; 0 if it cannot.
    double inSwitch = 0;
    /// Each has the bandwidth of `Cluster::betweenHosts`. 0 means one for each device.
    int nicsPerHost = 0;
    /// What each NIC after the first adds to one collective.
    double railScaling = 0.85;
    /// What is left of a send's speed between devices that have different places in their hosts.
    double crossRail = 0.8;

    Nanos callOverhead = 10'000;
    /// Small messages take a protocol with the bare latency and this share of the bandwidth.
    double smallShare = 0.5;
    /// Large ones take a protocol with all the bandwidth and this multiple of the latency.
    double bulkLatency = 2;
    /// Weighs the time in which a pipeline of chunks fills and drains.
    double ramp = 0.5;
    /// Bytes of device memory traffic that a pass of a collective within a host does not hide, for each of its bytes.
    double staging = 1;
    /// How much of the shorter level of a hierarchical collective runs beside the longer.
    double overlap = 0.5;

    /// Empty unless these figures were fitted.
    std::optional<Calibration> calibration;
};

const CostModel& costsOf(const Cluster& cluster);

/// The share of a device's best rate that a matrix product of these sides reaches; 1 for other work.
double shapeEfficiency(const CostModel& costs, const Work& work);

/// From when the host starts to issue a straight run of ops to when an idle device is through with them. `ends` are
/// the ops' own times, summed up. No op ends before it is issued: with 10 to issue each, ops of 1, 1 and 50 end at 10,
/// 20 and 70.
Nanos issuedTime(std::span<const Nanos> ends, Nanos dispatch, double speed = 1);

/// The host's time to issue a collective of so many members.
Nanos callIssueTime(const Cluster& cluster, std::int64_t members);

/// A rank's index among the devices of its host.
int placeInHost(const Cluster& cluster, Rank rank);
/// The NIC of its host that a rank uses. Neighbours share one.
int nicOf(const Cluster& cluster, Rank rank);

enum class CallAlgorithm : std::uint8_t { Direct, Ring, Tree, Hierarchy, InSwitch };
std::string_view nameOf(CallAlgorithm algorithm);

/// The quickest way to make a call while no other uses its links.
struct CallPrice {
    CallAlgorithm algorithm = CallAlgorithm::Direct;
    Nanos time = 0;
    /// For how much of that time it fills each member's link within the host, and each NIC that it uses.
    Nanos withinBusy = 0;
    Nanos nicBusy = 0;
};

/// `bytes` is what one member puts in. A send's members are its sender and its receiver.
CallPrice priceCall(const Cluster& cluster, CommKind kind, std::span<const Rank> members, Bytes bytes);

/// The time of a call while all other devices of its hosts make the same call in groups of their own.
Nanos crowdedTime(const Cluster& cluster, CommKind kind, std::span<const Rank> members, Bytes bytes);

/// Capped at about a day, so that sums of times cannot overflow.
Nanos cappedNanos(double seconds);
/// A rate of 0 means that a file did not say, and costs nothing.
inline double secondsAtRate(double amount, double rate) {
    return rate > 0 ? amount / rate : 0;
}

} // namespace shardscope
