// What a collective or a send costs: latency and bandwidth terms for each algorithm (Thakur, Rabenseifner and Gropp,
// 2005), of which the quickest is taken, as a collective library would.

#include "cluster/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shardscope {
namespace {

/// How a group lies on the cluster.
struct Spread {
    double members = 1;
    double hosts = 1;
    /// The most members on one host, and the fewest NICs that such a host's members have.
    double local = 1;
    double nics = 1;
    /// The slowest links of each level on a ring that visits each host once.
    Link within;
    Link between;
};

Spread spreadOf(const Cluster& cluster, std::span<const Rank> members) {
    Spread spread{static_cast<double>(members.size()), 0, 0, 1, cluster.withinHost, cluster.betweenHosts};
    // Hosts hold consecutive ranks, so a sorted group visits each once.
    std::vector<Rank> sorted;
    if (!std::ranges::is_sorted(members)) {
        sorted.assign(members.begin(), members.end());
        std::ranges::sort(sorted);
        members = sorted;
    }
    for (std::size_t first = 0, end = 0; first < members.size(); first = end) {
        const int host = cluster.hostOf(members[first]);
        double nics = 1;
        for (end = first + 1; end < members.size() && cluster.hostOf(members[end]) == host; ++end)
            nics += nicOf(cluster, members[end]) != nicOf(cluster, members[end - 1]) ? 1 : 0;
        const auto local = static_cast<double>(end - first);
        if (local > spread.local || (local == spread.local && nics < spread.nics))
            spread.nics = nics;
        spread.local = std::max(spread.local, local);
        ++spread.hosts;
    }
    if (cluster.links.empty())
        return spread;
    std::optional<Link> slowest[2];
    for (std::size_t i = 0; i < members.size(); ++i) {
        const Rank next = members[(i + 1) % members.size()];
        const Link hop = cluster.link(members[i], next);
        if (hop.bandwidth <= 0)
            continue;
        std::optional<Link>& level = slowest[cluster.hostOf(members[i]) == cluster.hostOf(next) ? 0 : 1];
        level = level ? Link{std::min(level->bandwidth, hop.bandwidth), std::max(level->latency, hop.latency)} : hop;
    }
    spread.within = slowest[0].value_or(spread.within);
    spread.between = slowest[1].value_or(spread.between);
    return spread;
}

/// One way to make a call.
struct Way {
    CallAlgorithm algorithm = CallAlgorithm::Direct;
    /// Hops of each level that follow one another.
    double hopsWithin = 0;
    double hopsBetween = 0;
    /// What each member sends within its host, and what leaves a host in all.
    double bytesWithin = 0;
    double bytesBetween = 0;
    double shareWithin = 1;
    double shareBetween = 1;
    double overlap = 1;
};

class Pricer {
public:
    Pricer(const Cluster& cluster, const Spread& spread, double stagedBytes)
        : m_cluster(cluster), m_costs(costsOf(cluster)), m_spread(spread),
          m_staging(spread.hosts > 1 ? 0
                                     : secondsAtRate(m_costs.staging * stagedBytes, cluster.device.memoryBandwidth)) {}

    void consider(const Way& way) {
        const double within = m_spread.local > 1 ? secondsAtRate(way.bytesWithin, m_spread.within.bandwidth) : 0;
        const double between =
            m_spread.hosts > 1 ? secondsAtRate(way.bytesBetween, m_spread.between.bandwidth * m_spread.nics) : 0;
        const auto [shorter, longer] = std::minmax({within / way.shareWithin, between / way.shareBetween});
        const double flow = longer + (1 - way.overlap) * shorter + m_staging;
        const double latency = 1e-9 * (way.hopsWithin * static_cast<double>(m_spread.within.latency) +
                                       way.hopsBetween * static_cast<double>(m_spread.between.latency));
        // A pipeline whose chunks have the best size loses a multiple of the geometric mean of latency and flow.
        const double bulkLatency = latency * m_costs.bulkLatency;
        const double seconds = std::min(latency + flow / m_costs.smallShare,
                                        bulkLatency + flow + m_costs.ramp * std::sqrt(bulkLatency * flow));
        if (seconds >= m_least)
            return;
        m_least = seconds;
        m_best = {way.algorithm,
                  std::max<Nanos>(1, m_cluster.device.launch + m_costs.callOverhead + cappedNanos(seconds)),
                  cappedNanos(within), cappedNanos(between)};
    }

    CallPrice best() const { return m_best; }

private:
    const Cluster& m_cluster;
    const CostModel& m_costs;
    Spread m_spread;
    double m_staging;
    double m_least = std::numeric_limits<double>::infinity();
    CallPrice m_best{.time = 1};
};

CallPrice priceSend(const Cluster& cluster, Rank from, Rank to, double bytes) {
    const CostModel& costs = costsOf(cluster);
    const Link link = cluster.link(from, to);
    const bool leaves = cluster.hostOf(from) != cluster.hostOf(to);
    const double rail = leaves && nicOf(cluster, from) != nicOf(cluster, to) ? costs.crossRail : 1;
    Pricer pricer(cluster, {2, leaves ? 2.0 : 1.0, leaves ? 1.0 : 2.0, 1, link, link}, 0);
    pricer.consider({CallAlgorithm::Direct, 1, 0, bytes, bytes, costs.within.send, costs.between.send * rail});
    return pricer.best();
}

} // namespace

std::string_view nameOf(CallAlgorithm algorithm) {
    constexpr std::string_view kNames[] = {"direct", "ring", "tree", "hierarchy", "in_switch"};
    return kNames[static_cast<std::size_t>(algorithm)];
}

CallPrice priceCall(const Cluster& cluster, CommKind kind, std::span<const Rank> members, Bytes bytes) {
    if (members.size() < 2)
        return {.time = std::max<Nanos>(1, cluster.device.launch)};
    const auto given = static_cast<double>(std::max<Bytes>(bytes, 0));
    if (isPointToPoint(kind))
        return priceSend(cluster, members[0], members[1], given);

    const CostModel& costs = costsOf(cluster);
    const Spread spread = spreadOf(cluster, members);
    const double n = spread.members, hosts = spread.hosts, local = spread.local;
    if (kind == CommKind::AllToAll) {
        Pricer pricer(cluster, spread, 0);
        pricer.consider({CallAlgorithm::Direct, local - 1, hosts - 1, given * (local - 1) / n,
                         given * local * (n - local) / n, costs.within.allToAll, costs.between.allToAll});
        return pricer.best();
    }

    const bool rooted = kind == CommKind::Broadcast || kind == CommKind::Reduce;
    const double passes = kind == CommKind::AllReduce ? 2 : 1;
    const double whole = passes * given * (kind == CommKind::AllGather ? n : 1);
    const double rails = (1 + (spread.nics - 1) * costs.railScaling) / spread.nics;
    const double onRing = rooted ? whole : whole * (n - 1) / n;
    Pricer pricer(cluster, spread, whole);
    pricer.consider({CallAlgorithm::Ring, passes * (n - hosts), passes * (hosts - 1), onRing, onRing, costs.within.ring,
                     costs.between.ring * rails});
    if (n > 2 && (rooted || kind == CommKind::AllReduce))
        pricer.consider({CallAlgorithm::Tree, passes * std::ceil(std::log2(local)),
                         passes * std::ceil(std::log2(hosts)), whole, whole, costs.within.tree,
                         costs.between.tree * rails});
    if (hosts > 1 && local > 1 && kind == CommKind::AllReduce)
        pricer.consider({CallAlgorithm::Hierarchy, passes * (local - 1), passes * (hosts - 1),
                         whole * (local - 1) / local, whole * (hosts - 1) / hosts, costs.within.ring,
                         costs.between.ring * rails, costs.overlap});
    if (hosts == 1 && n > 2 && kind == CommKind::AllReduce && costs.inSwitch > 0)
        pricer.consider({CallAlgorithm::InSwitch, 4, 0, given * (n + 1) / n, 0, costs.inSwitch});
    return pricer.best();
}

Nanos crowdedTime(const Cluster& cluster, CommKind kind, std::span<const Rank> members, Bytes bytes) {
    const CallPrice price = priceCall(cluster, kind, members, bytes);
    const int nics = costsOf(cluster).nicsPerHost;
    if (nics <= 0 || nics >= cluster.devicesPerHost || price.nicBusy == 0)
        return price.time;
    const Spread spread = spreadOf(cluster, members);
    const double groupsOnNic = cluster.devicesPerHost / spread.local * spread.nics / nics;
    return price.time + cappedNanos(1e-9 * static_cast<double>(price.nicBusy) * (groupsOnNic - 1));
}

Nanos Cluster::transferTime(Rank from, Rank to, Bytes bytes) const {
    return priceSend(*this, from, to, static_cast<double>(std::max<Bytes>(bytes, 0))).time;
}

Nanos Cluster::collectiveTime(CommKind kind, std::span<const Rank> members, Bytes bytes) const {
    return priceCall(*this, kind, members, bytes).time;
}

} // namespace shardscope
