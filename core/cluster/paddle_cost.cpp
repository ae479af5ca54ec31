#include "cluster/paddle_cost.h"

#include "base/units.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {

PaddleCluster paddleClusterOf(const Cluster& cluster, std::span<const Rank> ranks) {
    PaddleCluster result;
    for (const Rank from : ranks) {
        result.deviceOfRank[from] = from;
        result.machineOfDevice[from] = cluster.hostOf(from);
        for (const Rank to : ranks)
            result.links[{from, to}] = {cluster.link(from, to).bandwidth / 1e9,
                                        cluster.hostOf(from) == cluster.hostOf(to) ? 0 : 1};
    }
    return result;
}

Result<std::optional<double>> paddleOpTime(const PaddleCluster& cluster, CommKind kind, std::span<const Rank> group,
                                           Bytes bytes) {
    const auto linkOf = [&](int from, int to) {
        const auto found = cluster.links.find({from, to});
        return found == cluster.links.end() ? PaddleCluster::DirectLink{} : found->second;
    };
    // Paddle turns ranks into device ids for the bandwidth alone. For machines and hops it takes them as device ids.
    std::set<int> machines;
    std::vector<int> devices;
    for (const Rank rank : group) {
        if (!cluster.deviceOfRank.contains(rank) || !cluster.machineOfDevice.contains(rank))
            return fail("the cluster has {}, and none of them is rank {}",
                        formatCount(std::ssize(cluster.deviceOfRank), "accelerator"), rank);
        machines.insert(cluster.machineOfDevice.at(rank));
        devices.push_back(cluster.deviceOfRank.at(rank));
    }
    double microsPerByte = 0;
    double hops = 0;
    for (std::size_t a = 0; a < group.size(); ++a) {
        for (std::size_t b = 0; b < group.size(); ++b) {
            const double bandwidth = linkOf(devices[a], devices[b]).gigabytesPerSecond;
            if (a != b && bandwidth > 0)
                microsPerByte = std::max(microsPerByte, 1 / (1000 * bandwidth));
            if (a < b)
                hops += linkOf(group[a], group[b]).hops;
        }
    }

    const PaddleCluster::Latency& alpha = cluster.latency;
    const auto n = static_cast<double>(group.size());
    const auto m = static_cast<double>(machines.size());
    const double transfer = static_cast<double>(bytes) * microsPerByte;
    const double crossing = alpha.interRing + hops * alpha.perSwitch;
    switch (kind) {
    case CommKind::Send:
    case CommKind::Recv:
    case CommKind::Broadcast:
        return alpha.baseRing + (m > 1 ? crossing : alpha.intraRing) + transfer;
    case CommKind::AllGather:
        return alpha.baseRing + (n - m) * alpha.intraRing + (m - 1) * crossing + (n - 1) / n * transfer;
    case CommKind::AllReduce:
        if (m == 1)
            return alpha.baseRing + 2 * (n - 1) * alpha.intraRing + 2 * (n - 1) / n * transfer;
        return alpha.baseTree + 2 * (n / m - 1) * alpha.intraTree +
               std::log2(m) * (alpha.interTree + hops * alpha.perSwitch) + 2 * transfer;
    default:
        return std::nullopt;
    }
}

} // namespace shardscope
