#include "sharding/reshard_exchange.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace shardscope::reshard {
namespace {

using Kind = ReshardStep::Kind;

/// The cells into which the holdings cut the tensor, and who holds each.
class Grid {
public:
    struct Cell {
        Region region;
        std::vector<Holding> holders;
    };

    Grid(const Builder& builder, const std::vector<Holding>& holdings) : m_starts(builder.request().shape.size()) {
        std::vector<Holding> filled;
        for (const Holding& holding : holdings) {
            const Region& region = builder.regionOf(holding.rank, holding.buffer);
            if (elementCount(shapeOf(region)) == 0)
                continue;
            filled.push_back(holding);
            for (std::size_t axis = 0; axis < region.size(); ++axis)
                m_starts[axis].push_back(region[axis].start);
        }
        Shape counts;
        for (auto& starts : m_starts) {
            std::ranges::sort(starts);
            starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
            counts.push_back(std::ssize(starts));
        }
        m_strides = stridesOf(counts);
        m_cells.resize(elementCount(counts));
        for (const Holding& holding : filled) {
            const Region& region = builder.regionOf(holding.rank, holding.buffer);
            Cell& cell = m_cells[cellsIn(boxOf(region)).front()];
            cell.region = region;
            cell.holders.push_back(holding);
        }
    }

    const Cell& cell(std::size_t index) const { return m_cells[index]; }

    /// The cells that a region touches, as a range of cell numbers on each axis. The region must not be empty.
    Region boxOf(const Region& region) const {
        Region box;
        for (std::size_t axis = 0; axis < region.size(); ++axis) {
            const auto& starts = m_starts[axis];
            box.push_back({std::ranges::upper_bound(starts, region[axis].start) - starts.begin() - 1,
                           std::ranges::lower_bound(starts, region[axis].end) - starts.begin()});
        }
        return box;
    }

    /// Row-major.
    std::vector<std::size_t> cellsIn(const Region& box) const {
        std::vector<std::size_t> cells = {0};
        for (std::size_t axis = 0; axis < box.size(); ++axis) {
            std::vector<std::size_t> next;
            for (const std::size_t cell : cells)
                for (std::int64_t i = box[axis].start; i < box[axis].end; ++i)
                    next.push_back(cell + i * m_strides[axis]);
            cells = std::move(next);
        }
        return cells;
    }

private:
    std::vector<std::vector<std::int64_t>> m_starts;
    Shape m_strides;
    std::vector<Cell> m_cells;
};

/// Joins parts that lie row-major in a box of `counts`, last axis first.
std::vector<ReshardJoin> joinsOf(const Shape& counts) {
    std::vector<int> parts(elementCount(counts));
    std::iota(parts.begin(), parts.end(), 0);
    const int inputs = static_cast<int>(parts.size());
    std::vector<ReshardJoin> joins;
    for (int axis = static_cast<int>(counts.size()); axis-- > 0;) {
        if (counts[axis] == 1)
            continue;
        std::vector<int> joined;
        for (auto first = parts.begin(); first != parts.end(); first += counts[axis]) {
            joined.push_back(inputs + static_cast<int>(joins.size()));
            joins.push_back({{first, first + counts[axis]}, axis});
        }
        parts = std::move(joined);
    }
    return joins;
}

/// The only axis along which a box has more than one cell.
std::optional<int> onlyLongAxis(const Shape& counts) {
    if (std::ranges::count(counts, 1) != std::ssize(counts) - 1)
        return std::nullopt;
    return static_cast<int>(std::ranges::max_element(counts) - counts.begin());
}

class Exchange {
public:
    explicit Exchange(Builder& builder) : m_builder(builder) {}

    void run(const std::vector<Market>& markets) {
        for (const Market& market : markets) {
            const Grid grid(m_builder, market.holdings);
            // Only ranks that touch the same cells can share a collective.
            std::map<Region, std::map<Rank, Region>> needsByBox;
            for (const Demand& demand : market.demands)
                if (demand.ranks.size() == 1)
                    needsByBox[grid.boxOf(demand.region)].emplace(demand.ranks[0], demand.region);
            for (const auto& [box, needs] : needsByBox)
                useCollectives(grid, box, needs);
            for (const Demand& demand : market.demands)
                if (!m_served.contains(demand.ranks[0]))
                    order(grid, demand);
        }
        sendInRounds();
        for (Assembly& assembly : m_assemblies)
            assemble(assembly);
    }

private:
    /// A rank's target, in pieces. A piece is received, cut from its own holding, or neutral.
    struct Assembly {
        struct Piece {
            Region region;
            BufferId buffer = kNoBuffer;
        };
        Rank rank = 0;
        Region region;
        Shape counts;
        std::vector<Piece> pieces;
        double neutral = 0;
    };

    struct Transfer {
        struct Receiver {
            Rank rank = 0;
            std::size_t assembly = 0;
            std::size_t piece = 0;
        };
        Holding sender;
        Region region;
        std::vector<Receiver> receivers;
        std::size_t round = 0;
    };

    int hostOf(Rank rank) const { return m_builder.request().hostOf ? m_builder.request().hostOf(rank) : 0; }

    void useCollectives(const Grid& grid, const Region& box, const std::map<Rank, Region>& needs) {
        const std::vector<std::size_t> cells = grid.cellsIn(box);
        if (cells.size() < 2 || needs.size() < cells.size())
            return;
        std::map<Region, std::map<Rank, Region>> alike;
        for (const auto& [rank, region] : needs)
            alike[region].emplace(rank, region);
        for (const auto& [region, ranks] : alike)
            if (ranks.size() >= cells.size())
                for (const std::vector<Holding>& team : teamsOf(grid, cells, ranks))
                    tryAllGather(team, shapeOf(box), region);
        if (const auto axis = onlyLongAxis(shapeOf(box)))
            for (const std::vector<Holding>& team : teamsOf(grid, cells, needs))
                tryAllToAll(team, *axis, needs);
    }

    /// Teams of unserved ranks from `needs`, each with one holder of every cell, in the cells' order.
    std::vector<std::vector<Holding>> teamsOf(const Grid& grid, const std::vector<std::size_t>& cells,
                                              const std::map<Rank, Region>& needs) const {
        std::vector<std::vector<Holding>> teams(needs.size() / cells.size());
        for (const std::size_t cell : cells) {
            std::vector<Holding> holders;
            for (const Holding& holder : grid.cell(cell).holders)
                if (needs.contains(holder.rank) && !m_served.contains(holder.rank))
                    holders.push_back(holder);
            std::ranges::stable_sort(holders, {}, [&](const Holding& holder) { return hostOf(holder.rank); });
            teams.resize(std::min(teams.size(), holders.size()));
            for (std::size_t i = 0; i < teams.size(); ++i)
                teams[i].push_back(holders[i]);
        }
        std::erase_if(teams,
                      [&](const std::vector<Holding>& team) { return passesOverNearerHolder(grid, cells, team); });
        return teams;
    }

    /// Whether a member would get a cell from another host although its own host has it.
    bool passesOverNearerHolder(const Grid& grid, const std::vector<std::size_t>& cells,
                                const std::vector<Holding>& team) const {
        std::set<int> hosts;
        for (const Holding& member : team)
            hosts.insert(hostOf(member.rank));
        for (std::size_t i = 0; i < team.size(); ++i)
            for (const Holding& holder : grid.cell(cells[i]).holders)
                if (hostOf(holder.rank) != hostOf(team[i].rank) && hosts.contains(hostOf(holder.rank)))
                    return true;
        return false;
    }

    static std::vector<Rank> ranksOf(const std::vector<Holding>& team) {
        std::vector<Rank> ranks;
        for (const Holding& member : team)
            ranks.push_back(member.rank);
        return ranks;
    }

    void tryAllGather(const std::vector<Holding>& team, const Shape& counts, const Region& wanted) {
        std::vector<Region> pieces;
        for (const Holding& member : team) {
            pieces.push_back(*intersect(m_builder.regionOf(member.rank, member.buffer), wanted));
            if (shapeOf(pieces.back()) != shapeOf(pieces.front()))
                return;
        }
        ReshardStep step{
            .kind = Kind::AllGather,
            .group = ranksOf(team),
            .reason = fmt::format("all members need {}, and each has an equal part of it", formatRegion(wanted))};
        const auto axis = std::ranges::is_sorted(step.group) ? onlyLongAxis(counts) : std::nullopt;
        step.joinAxis = axis.value_or(-1);
        std::ranges::sort(step.group);
        std::vector<std::size_t> places;
        std::vector<Region> outputs(axis ? 1 : team.size(), wanted);
        for (std::size_t i = 0; i < team.size() && !axis; ++i) {
            places.push_back(std::ranges::lower_bound(step.group, team[i].rank) - step.group.begin());
            outputs[places.back()] = pieces[i];
        }

        m_builder.beginPhase("all_gather", true);
        for (std::size_t i = 0; i < team.size(); ++i) {
            const Rank rank = team[i].rank;
            const BufferId input = m_builder.narrow(rank, team[i].buffer, pieces[i], "the group needs only this part");
            const std::vector<BufferId> gathered = m_builder.call(rank, step, input, outputs);
            std::vector<BufferId> parts;
            for (const std::size_t place : places)
                parts.push_back(gathered[place]);
            m_builder.setResult(rank, axis ? gathered[0] : m_builder.concat(rank, parts, joinsOf(counts), wanted));
            m_served.insert(rank);
        }
    }

    /// The members hold equal slabs of one box along `joinAxis`, and want equal slabs of it along another axis.
    void tryAllToAll(const std::vector<Holding>& team, int joinAxis, const std::map<Rank, Region>& needs) {
        const std::vector<Rank> group = ranksOf(team);
        const Region& first = needs.at(group.front());
        const Region& last = needs.at(group.back());
        const int splitAxis = static_cast<int>(std::ranges::mismatch(first, last).in1 - first.begin());
        if (!std::ranges::is_sorted(group) || splitAxis == std::ssize(first) || splitAxis == joinAxis)
            return;
        Region whole = first;
        whole[splitAxis].end = last[splitAxis].end;
        const std::int64_t count = std::ssize(team);
        for (std::int64_t i = 0; i < count; ++i)
            if (needs.at(group[i]) != partOf(whole, splitAxis, i, count) ||
                intersect(m_builder.regionOf(group[i], team[i].buffer), whole) != partOf(whole, joinAxis, i, count))
                return;
        if (whole[joinAxis].length() % count != 0)
            return;

        m_builder.beginPhase("all_to_all", true);
        const ReshardStep step{
            .kind = Kind::AllToAll,
            .group = group,
            .joinAxis = joinAxis,
            .splitAxis = splitAxis,
            .reason = fmt::format("the members hold {} split along axis {}, and need it split along axis {}",
                                  formatRegion(whole), joinAxis, splitAxis)};
        for (std::int64_t i = 0; i < count; ++i) {
            const BufferId input = m_builder.narrow(group[i], team[i].buffer, partOf(whole, joinAxis, i, count),
                                                    "the group needs only this part");
            m_builder.setResult(group[i], m_builder.call(group[i], step, input, {needs.at(group[i])})[0]);
            m_served.insert(group[i]);
        }
    }

    /// Finds each piece of a demand a keeper and, unless that has it already, a sender.
    void order(const Grid& grid, const Demand& demand) {
        const Region box = grid.boxOf(demand.region);
        const std::size_t firstAssembly = m_assemblies.size();
        for (const Rank rank : demand.ranks)
            m_assemblies.push_back({rank, demand.region, shapeOf(box), {}, demand.neutral});
        for (const std::size_t index : grid.cellsIn(box)) {
            const Grid::Cell& cell = grid.cell(index);
            const Region piece = *intersect(cell.region, demand.region);
            // Nearest first, and then the sender with the least to do.
            std::tuple<int, std::int64_t, std::size_t, std::size_t> best(3, 0, 0, 0);
            for (std::size_t keeper = 0; keeper < demand.ranks.size(); ++keeper) {
                m_assemblies[firstAssembly + keeper].pieces.push_back({piece});
                const int host = hostOf(demand.ranks[keeper]);
                for (std::size_t holder = 0; holder < cell.holders.size(); ++holder) {
                    const Rank rank = cell.holders[holder].rank;
                    const int distance = rank == demand.ranks[keeper] ? 0 : hostOf(rank) == host ? 1 : 2;
                    if (distance <= std::get<0>(best))
                        best = std::min(best, {distance, distance == 0 ? 0 : m_load[rank], keeper, holder});
                }
            }
            const Holding& sender = cell.holders[std::get<3>(best)];
            const std::size_t assembly = firstAssembly + std::get<2>(best);
            Assembly& keeper = m_assemblies[assembly];
            if (sender.rank == keeper.rank) {
                keeper.pieces.back().buffer = sender.buffer;
                continue;
            }
            m_load[sender.rank] += elementCount(shapeOf(piece));
            const auto [entry, isNew] = m_transferOf.emplace(std::pair(sender.rank, piece), m_transfers.size());
            if (isNew)
                m_transfers.push_back({sender, piece, {}});
            m_transfers[entry->second].receivers.push_back({keeper.rank, assembly, keeper.pieces.size() - 1});
        }
    }

    /// All ranks follow one order of the transfers, so the earliest unfinished one can always run and blocking sends
    /// cannot deadlock. The order is by rounds in which no rank acts twice, so that transfers overlap.
    void sendInRounds() {
        std::map<Rank, std::vector<char>> busy;
        bool broadcasts = false;
        bool sends = false;
        for (Transfer& transfer : m_transfers) {
            std::vector<std::vector<char>*> members = {&busy[transfer.sender.rank]};
            for (const Transfer::Receiver& receiver : transfer.receivers)
                members.push_back(&busy[receiver.rank]);
            const auto taken = [&](const auto* rounds) {
                return transfer.round < rounds->size() && (*rounds)[transfer.round];
            };
            while (std::ranges::any_of(members, taken))
                ++transfer.round;
            for (std::vector<char>* rounds : members) {
                rounds->resize(std::max(rounds->size(), transfer.round + 1));
                (*rounds)[transfer.round] = 1;
            }
            (members.size() > 2 ? broadcasts : sends) = true;
        }
        std::ranges::stable_sort(m_transfers, {}, &Transfer::round);
        m_title = !broadcasts ? "send and receive" : sends ? "send and broadcast" : "broadcast";
        m_builder.beginPhase(m_title);
        for (const Transfer& transfer : m_transfers)
            send(transfer);
    }

    void send(const Transfer& transfer) {
        const Rank sender = transfer.sender.rank;
        const bool single = transfer.receivers.size() == 1;
        const std::string reason = single ? fmt::format("rank {} needs {} and lacks it", transfer.receivers[0].rank,
                                                        formatRegion(transfer.region))
                                          : fmt::format("{} ranks need {} and lack it", transfer.receivers.size(),
                                                        formatRegion(transfer.region));
        const BufferId input = m_builder.narrow(sender, transfer.sender.buffer, transfer.region, reason);
        ReshardStep step{.kind = single ? Kind::Recv : Kind::Broadcast, .peer = sender, .reason = reason};
        if (single) {
            m_builder.send(sender, input, transfer.receivers[0].rank, reason);
        } else {
            step.group = {sender};
            for (const Transfer::Receiver& receiver : transfer.receivers)
                step.group.push_back(receiver.rank);
            std::ranges::sort(step.group);
            m_builder.call(sender, step, input, {transfer.region});
        }
        for (const Transfer::Receiver& receiver : transfer.receivers)
            m_assemblies[receiver.assembly].pieces[receiver.piece].buffer =
                m_builder.call(receiver.rank, step, kNoBuffer, {transfer.region})[0];
    }

    void assemble(Assembly& assembly) {
        const Rank rank = assembly.rank;
        const bool communicates = !m_transfers.empty() || !m_served.empty();
        m_builder.beginPhase(!m_transfers.empty()                  ? m_title
                             : m_builder.request().to.hasPartial() ? "keep one term"
                                                                   : "slice",
                             communicates || &assembly != &m_assemblies.front());
        const std::string elsewhere = "another rank keeps this term";
        if (std::ranges::count(assembly.pieces, kNoBuffer, &Assembly::Piece::buffer) == std::ssize(assembly.pieces))
            return m_builder.setResult(rank, m_builder.fill(rank, assembly.region, assembly.neutral, elsewhere));
        std::vector<BufferId> parts;
        for (const Assembly::Piece& piece : assembly.pieces)
            parts.push_back(piece.buffer == kNoBuffer
                                ? m_builder.fill(rank, piece.region, assembly.neutral, elsewhere)
                                : m_builder.narrow(rank, piece.buffer, piece.region, "the rank has this part already"));
        m_builder.setResult(rank, parts.size() == 1
                                      ? parts[0]
                                      : m_builder.concat(rank, parts, joinsOf(assembly.counts), assembly.region));
    }

    Builder& m_builder;
    std::set<Rank> m_served;
    std::vector<Assembly> m_assemblies;
    std::vector<Transfer> m_transfers;
    std::map<std::pair<Rank, Region>, std::size_t> m_transferOf;
    /// Elements that each rank is to send.
    std::map<Rank, std::int64_t> m_load;
    std::string m_title;
};

} // namespace

void meetDemands(Builder& builder, const std::vector<Market>& markets) {
    Exchange(builder).run(markets);
}

} // namespace shardscope::reshard
