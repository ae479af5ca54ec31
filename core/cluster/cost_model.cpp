#include "cluster/cost_model.h"

#include <algorithm>
#include <cmath>

namespace shardscope {

const CostModel& costsOf(const Cluster& cluster) {
    static const CostModel defaults;
    return cluster.costs ? *cluster.costs : defaults;
}

Nanos cappedNanos(double seconds) {
    return seconds > 0 ? std::llround(std::min(seconds, 1e5) * 1e9) : 0;
}

/// Three losses: sides are padded to whole fragments, the last wave of tiles leaves units idle, and a shallow product
/// spends its time on starting and storing tiles. A 1024-cube on 108 units has 64 tiles, and reaches 64 / (64 + 54).
double shapeEfficiency(const CostModel& costs, const Work& work) {
    if (work.rows <= 0 || work.depth <= 0 || work.columns <= 0 || work.flops <= 0)
        return 1;
    constexpr double kFragment = 16, kTile = 128, kDepthOfOneUnit = 4096;
    const auto rows = static_cast<double>(work.rows);
    const auto depth = static_cast<double>(work.depth);
    const auto columns = static_cast<double>(work.columns);
    const auto filled = [&](double side) { return side / (std::ceil(side / kFragment) * kFragment); };
    const double products = std::max(1.0, work.flops / (2 * rows * depth * columns));
    const double tiles =
        products * std::ceil(rows / kTile) * std::ceil(columns / kTile) * std::ceil(depth / kDepthOfOneUnit);
    return filled(rows) * filled(columns) * tiles / (tiles + costs.tail * costs.units) * depth /
           (depth + costs.halfDepth);
}

/// The roofline model (Williams, Waterman and Patterson, 2009), plus the launch.
Nanos Cluster::computeTime(const Work& work) const {
    const CostModel& model = costsOf(*this);
    const double peak = work.dtype == DType::Float64 ? device.flops64
                        : sizeOf(work.dtype) == 2    ? device.flops16
                                                     : device.flops32;
    const double arithmetic = secondsAtRate(work.flops, peak * device.efficiency * shapeEfficiency(model, work));
    // An op's operands were mostly just written, so the smaller they are, the more of them is still in the cache.
    const auto bytes = static_cast<double>(work.bytes), cache = static_cast<double>(model.cache);
    const double saved = bytes > 0 ? model.cacheGain * cache / std::sqrt(cache * cache + bytes * bytes) : 0;
    const double memory = secondsAtRate(bytes * (1 - saved), device.memoryBandwidth * model.memoryEfficiency);
    return std::max<Nanos>(1, device.launch + cappedNanos(std::max(arithmetic, memory)));
}

Nanos issuedTime(std::span<const Nanos> ends, Nanos dispatch, double speed) {
    double time = 0;
    Nanos issued = 0, before = 0;
    for (const Nanos end : ends) {
        issued += dispatch;
        time =
            std::max(time + static_cast<double>(end - std::exchange(before, end)) / speed, static_cast<double>(issued));
    }
    return std::llround(time);
}

Nanos callIssueTime(const Cluster& cluster, std::int64_t members) {
    const std::int64_t local = std::min<std::int64_t>({members, cluster.devicesPerHost, 1024});
    return costsOf(cluster).skew * (local * (local - 1) / 2);
}

int placeInHost(const Cluster& cluster, Rank rank) {
    const auto listed = static_cast<int>(cluster.hosts.size());
    if (rank >= listed)
        return (rank - listed) % std::max(cluster.devicesPerHost, 1);
    return rank -
           static_cast<int>(std::ranges::lower_bound(cluster.hosts, cluster.hosts[rank]) - cluster.hosts.begin());
}

int nicOf(const Cluster& cluster, Rank rank) {
    const int nics = costsOf(cluster).nicsPerHost;
    const int place = placeInHost(cluster, rank);
    if (nics <= 0)
        return place;
    const std::int64_t devices =
        rank < std::ssize(cluster.hosts)
            ? std::upper_bound(cluster.hosts.begin(), cluster.hosts.end(), cluster.hosts[rank]) -
                  cluster.hosts.begin() - (rank - place)
            : std::max(cluster.devicesPerHost, 1);
    return static_cast<int>(place * std::min<std::int64_t>(nics, devices) / devices);
}

} // namespace shardscope
