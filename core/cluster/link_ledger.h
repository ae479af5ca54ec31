#pragma once

#include "cluster/cost_model.h"

namespace shardscope {

/// Makes calls that overlap in time share the links within hosts and the NICs.
///
/// Each link has a list of the times in which it is taken. A call takes the first free time from its start on, in
/// pieces if need be, and ends later by as much as it had to give way. But it keeps its fair share: on a link of three
/// groups, 1 ms of traffic is at most 2 ms late, however long the others' calls are. A call that is booked is never
/// moved, so the result depends only on the order of booking.
class LinkLedger {
public:
    /// Groups are numbered from 0 as they are added. A channel's members are its sender and its receiver.
    void addGroup(const Cluster& cluster, std::span<const Rank> members, bool isChannel);
    /// Whether another group uses one of its links, so that the order of booking matters.
    bool isShared(std::size_t group) const { return m_groups[group].sharesWithin || m_groups[group].sharesNics; }
    /// Books a call of a group, and gives how much longer it takes than `price.time`.
    Nanos book(std::size_t group, const CallPrice& price, Moment start);

private:
    /// One direction of a device's link within its host, or of a NIC.
    struct Port {
        /// Sorted and apart; only the latest are kept.
        std::vector<std::pair<Moment, Moment>> taken;
        /// The groups that use it. The calls of one group follow each other, so they need no booking.
        std::vector<std::size_t> groups;

        Nanos take(Moment start, Nanos length, std::size_t mostKept);
    };
    struct Ports {
        std::vector<std::size_t> within;
        std::vector<std::size_t> nics;
        bool sharesWithin = false;
        /// Several devices use each NIC, so a group that has yet to be added may come to share it.
        bool sharesNics = false;
    };

    void attach(bool isNic, std::int64_t owner, bool outgoing);

    /// Devices that share a NIC may be far apart in the simulation, while one device's own streams are not.
    std::size_t m_keptOnNics = 0;
    std::vector<Port> m_ports;
    std::map<std::int64_t, std::size_t> m_portIds;
    std::vector<Ports> m_groups;
};

} // namespace shardscope
