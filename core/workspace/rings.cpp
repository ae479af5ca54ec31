#include "workspace/rings.h"

#include "base/text.h"
#include "base/units.h"
#include "ops/communication.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace shardscope {
namespace {

constexpr int kMostAlikeRanks = 1 << 17;

/// What a startup says of one ring.
struct RingSetUp {
    int ring = 0;
    int size = 0;
    int position = -1;
    /// Sorted; they name the group, whichever member lists them.
    std::vector<std::string> endpoints;
};

/// `c_gen_nccl_id` has the endpoints, and the `c_comm_init` after it the ring and its size.
std::vector<RingSetUp> setUpsOf(const Program* startup) {
    std::vector<RingSetUp> setUps;
    std::vector<std::string> endpoints;
    for (const Op& op : startup == nullptr ? std::span<const Op>() : startup->blocks.front().ops) {
        const auto number = [&](std::string_view name, int otherwise) {
            return static_cast<int>(
                std::clamp<std::int64_t>(op.attributes.integer(name).value_or(otherwise), -1, kMostAlikeRanks));
        };
        if (const auto own = op.attributes.string("endpoint"); own && isCommunicationSetUp(op)) {
            endpoints = op.attributes.strings("other_endpoints").value_or(std::vector<std::string>());
            endpoints.push_back(*own);
            std::ranges::sort(endpoints);
        } else if (op.shortType() == "c_comm_init") {
            setUps.push_back(
                {number("ring_id", 0), number("nranks", 0), number("rank", -1), std::exchange(endpoints, {})});
        }
    }
    return setUps;
}

std::vector<CommOp> callsOf(const RankSpec& rank) {
    std::vector<CommOp> calls;
    for (const ProgramPtr& program : {rank.startup, rank.main})
        for (const Block& block : program ? program->blocks : std::span<const Block>())
            for (const Op& op : block.ops)
                if (auto comm = communicationOf(op))
                    calls.push_back(std::move(*comm));
    return calls;
}

void ringsFromStartups(std::vector<RankSpec>& ranks) {
    std::vector<std::vector<RingSetUp>> setUps;
    std::map<std::pair<int, std::vector<std::string>>, std::map<int, Rank>> positions;
    for (Rank rank = 0; rank < std::ssize(ranks); ++rank)
        for (const RingSetUp& setUp : setUps.emplace_back(setUpsOf(ranks[rank].startup.get())))
            positions[{setUp.ring, setUp.endpoints}].emplace(setUp.position, rank);
    for (Rank rank = 0; rank < std::ssize(ranks); ++rank) {
        for (const RingSetUp& setUp : setUps[rank]) {
            std::vector<Rank> members;
            for (const auto& [position, member] : positions[{setUp.ring, setUp.endpoints}])
                members.push_back(member);
            if (std::ssize(members) == setUp.size && std::ranges::count(members, rank) == 1 &&
                ranks[rank].groups.try_emplace(setUp.ring, std::make_shared<const std::vector<Rank>>(members)).second)
                ranks[rank].createdRings.push_back(setUp.ring);
        }
    }
}

} // namespace

void findRings(std::vector<RankSpec>& ranks, std::vector<Assumed>& assumed) {
    ringsFromStartups(ranks);
    // By ring: its users, and for a pair that only sends and receives, each one's index in it.
    std::map<int, std::map<Rank, int>> users;
    std::map<std::pair<const Program*, const Program*>, std::vector<CommOp>> calls;
    for (Rank rank = 0; rank < std::ssize(ranks); ++rank) {
        const auto [entry, added] = calls.try_emplace({ranks[rank].main.get(), ranks[rank].startup.get()});
        if (added)
            entry->second = callsOf(ranks[rank]);
        for (const CommOp& comm : entry->second)
            if (comm.ring != 0 && comm.group.empty() && !ranks[rank].groups.contains(comm.ring))
                users[comm.ring][rank] = isPointToPoint(comm.kind) && comm.peer == 0 ? 1 : 0;
    }

    std::vector<std::string> guesses;
    for (const auto& [ring, indices] : users) {
        std::vector<Rank> members;
        for (const auto& [rank, index] : indices)
            members.push_back(rank);
        if (members.size() == 2 && indices.begin()->second > indices.rbegin()->second)
            std::swap(members[0], members[1]);
        if (members.size() == 1) {
            members.resize(ranks.size());
            std::iota(members.begin(), members.end(), 0);
        }
        guesses.push_back(fmt::format("ring {} ({})", ring, describeRanks(members)));
        const auto shared = std::make_shared<const std::vector<Rank>>(std::move(members));
        for (const auto& [rank, index] : indices)
            ranks[rank].groups[ring] = shared;
    }
    if (!guesses.empty())
        assumed.push_back(
            {"ranks.N.groups", "the ranks that use each ring",
             fmt::format("Nothing says who is in {}, so each has the ranks that use it.", listInWords(guesses, 4))});
}

void addAlikePeers(Job& job, std::vector<Assumed>& assumed) {
    const RankSpec lone = job.ranks.front();
    const std::vector<CommOp> calls = callsOf(lone);
    if (calls.empty() && !job.assume.ranks)
        return;
    std::map<int, int> sizes;
    for (const RingSetUp& setUp : setUpsOf(lone.startup.get()))
        sizes[setUp.ring] = setUp.size;
    std::int64_t needed = std::max<std::int64_t>(2, std::int64_t{job.assume.rank.value_or(0)} + 1);
    for (const CommOp& comm : calls) {
        if (comm.statedSize > 0)
            sizes.try_emplace(comm.ring, comm.statedSize);
        needed = std::max<std::int64_t>(needed, isPointToPoint(comm.kind) ? 0 : std::int64_t{comm.peer} + 1);
        for (const Rank member : comm.group)
            needed = std::max(needed, std::int64_t{member} + 1);
    }
    // The smallest job that each ring of a stated size tiles.
    std::int64_t tile = 1;
    for (const auto& [ring, size] : sizes)
        if (size > 0 && tile <= kMostAlikeRanks)
            tile = std::lcm(tile, std::int64_t{size});
    needed = (needed + tile - 1) / tile * tile;
    const auto world =
        static_cast<int>(std::clamp<std::int64_t>(job.assume.ranks.value_or(needed), 1, kMostAlikeRanks));

    job.ranks.assign(world, lone);
    job.peersUnknown = true;
    for (const auto& [ring, size] : sizes) {
        for (Rank first = 0; size > 0 && world % size == 0 && first < world; first += size) {
            std::vector<Rank> members(size);
            std::iota(members.begin(), members.end(), first);
            const auto shared = std::make_shared<const std::vector<Rank>>(members);
            for (const Rank member : members)
                job.ranks[member].groups[ring] = shared;
        }
    }
    const bool sends = std::ranges::any_of(calls, isPointToPoint, &CommOp::kind);
    assumed.push_back(
        {"assume.ranks", std::to_string(world),
         fmt::format("Only one rank's program is given, so the job is taken as {} like it{}.",
                     formatCount(world, "rank"), sends ? ", and the other end of each send and recv as ready" : "")});
}

} // namespace shardscope
