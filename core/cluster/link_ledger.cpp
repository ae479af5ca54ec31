#include "cluster/link_ledger.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::size_t kKeptOnOwnLink = 16, kKeptOnSharedNic = 256;

} // namespace

void LinkLedger::attach(bool isNic, std::int64_t owner, bool outgoing) {
    const std::size_t group = m_groups.size() - 1;
    const auto [entry, added] = m_portIds.try_emplace(owner * 4 + (isNic ? 2 : 0) + (outgoing ? 1 : 0), m_ports.size());
    if (added)
        m_ports.emplace_back();
    std::vector<std::size_t>& users = m_ports[entry->second].groups;
    if (!users.empty() && users.back() == group)
        return;
    users.push_back(group);
    (isNic ? m_groups[group].nics : m_groups[group].within).push_back(entry->second);
    if (users.size() > 1)
        for (const std::size_t user : {users.front(), group})
            (isNic ? m_groups[user].sharesNics : m_groups[user].sharesWithin) = true;
}

void LinkLedger::addGroup(const Cluster& cluster, std::span<const Rank> members, bool isChannel) {
    m_groups.push_back({.sharesNics = costsOf(cluster).nicsPerHost > 0});
    m_keptOnNics = m_groups.back().sharesNics ? kKeptOnSharedNic : kKeptOnOwnLink;
    std::map<int, int> membersOnHost;
    for (const Rank rank : members)
        ++membersOnHost[cluster.hostOf(rank)];
    for (std::size_t position = 0; position < members.size(); ++position) {
        const Rank rank = members[position];
        const int host = cluster.hostOf(rank);
        for (const bool outgoing : {true, false}) {
            if (isChannel && outgoing != (position == 0))
                continue;
            if (membersOnHost[host] > 1)
                attach(false, rank, outgoing);
            if (membersOnHost.size() > 1)
                attach(true, (std::int64_t{host} << 24) + nicOf(cluster, rank), outgoing);
        }
    }
}

Nanos LinkLedger::Port::take(Moment start, Nanos length, std::size_t mostKept) {
    const auto first = std::ranges::lower_bound(taken, start, {}, &std::pair<Moment, Moment>::second);
    auto last = first;
    Moment end = start + length;
    for (; last != taken.end() && last->first < end; ++last)
        end += last->second - std::max(last->first, start);
    const Moment from = first == last ? start : std::min(start, first->first);
    taken.insert(taken.erase(first, last), {from, end});
    if (taken.size() >= mostKept)
        taken.erase(taken.begin(), taken.begin() + std::ssize(taken) / 4);
    return std::min(end - start - length, length * (std::ssize(groups) - 1));
}

Nanos LinkLedger::book(std::size_t group, const CallPrice& price, Moment start) {
    const Ports& ports = m_groups[group];
    Nanos delay = 0;
    if (ports.sharesWithin && price.withinBusy > 0)
        for (const std::size_t port : ports.within)
            delay = std::max(delay, m_ports[port].take(start, price.withinBusy, kKeptOnOwnLink));
    if (ports.sharesNics && price.nicBusy > 0)
        for (const std::size_t port : ports.nics)
            delay = std::max(delay, m_ports[port].take(start, price.nicBusy, m_keptOnNics));
    return delay;
}

} // namespace shardscope
