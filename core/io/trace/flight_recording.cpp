// Hosts enqueue calls far ahead of their devices, so a dump has many pending calls. A rank is stuck in the first of
// them that cannot begin; the rest are queued behind it.

#include "io/trace/flight_dump.h"
#include "recording/waits.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace shardscope {
namespace {

constexpr std::size_t kNowhere = SIZE_MAX;

/// An entry of a rank's dump.
struct Part {
    Rank rank = 0;
    std::size_t index = 0;
};

struct Match {
    GroupId group = 0;
    std::int64_t sequence = 0;
    std::vector<Part> parts;
    /// Some member has got through it.
    bool finished = false;
    bool stalled = false;
};

class FlightRecorder {
public:
    explicit FlightRecorder(const std::vector<FlightDump>& dumps) {
        Rank highest = 0;
        for (const FlightDump& dump : dumps) {
            highest = std::max(highest, dump.rank);
            for (const auto& [name, group] : dump.groups)
                for (const Rank rank : group.ranks)
                    highest = std::max(highest, rank);
            for (const FlightEntry& entry : dump.entries) {
                m_users[entry.group].insert(dump.rank);
                m_origin = std::min(m_origin, entry.created);
            }
        }
        m_ranks.resize(highest + 1);
        for (const FlightDump& dump : dumps)
            m_ranks[dump.rank] = {&dump, std::vector<std::size_t>(dump.entries.size(), kNowhere)};
    }

    FlightRecording record() {
        matchCalls();
        findStalls();
        if (std::ranges::none_of(m_matches, &Match::stalled))
            findCrossedOrders();
        followQueues();
        // Where nobody is missing, the oldest calls in flight are all that there is to show.
        if (std::ranges::none_of(m_matches, &Match::stalled))
            for (Match& match : m_matches)
                if (!match.finished &&
                    std::ranges::all_of(match.parts, [&](Part part) { return isOldestPending(part); }))
                    stall(match);
        layOut();
        return std::move(m_result);
    }

private:
    struct RankState {
        const FlightDump* dump = nullptr;
        /// By entry.
        std::vector<std::size_t> matches;
        std::size_t stuckAt = kNowhere;
        /// By group: the highest number among its entries.
        std::map<GroupId, std::int64_t> reached;
        std::set<std::string> localIds;
    };

    const FlightEntry& entryOf(Part part) const { return m_ranks[part.rank].dump->entries[part.index]; }
    Recording& recording() { return m_result.recording; }

    bool isOldestPending(Part part) const {
        const std::vector<FlightEntry>& entries = m_ranks[part.rank].dump->entries;
        return std::ranges::find(entries, false, &FlightEntry::done) ==
               entries.begin() + static_cast<std::ptrdiff_t>(part.index);
    }

    std::vector<Rank> membersOf(const FlightDump& dump, const std::string& name) {
        const auto own = dump.groups.find(name);
        if (own != dump.groups.end() && std::ranges::count(own->second.ranks, dump.rank) > 0)
            return own->second.ranks;
        if (name != "0" && (own == dump.groups.end() || !own->second.ranks.empty()))
            return {m_users[name].begin(), m_users[name].end()};
        std::vector<Rank> all(m_ranks.size());
        std::iota(all.begin(), all.end(), 0);
        return all;
    }

    GroupId groupOf(const std::string& name, const std::vector<Rank>& members, bool isChannel) {
        const auto [entry, added] = m_groups.try_emplace({name, members, isChannel}, m_groups.size());
        if (added)
            recording().groups.push_back(members);
        return entry->second;
    }

    void matchCalls() {
        std::map<std::pair<GroupId, std::int64_t>, std::vector<Part>> collectives;
        std::map<GroupId, std::array<std::vector<Part>, 2>> channels;
        for (Rank rank = 0; rank < std::ssize(m_ranks); ++rank) {
            RankState& state = m_ranks[rank];
            std::map<std::string, GroupId> known;
            for (std::size_t index = 0; index < state.matches.size(); ++index) {
                const FlightEntry& entry = entryOf({rank, index});
                state.localIds.insert(entry.localId);
                if (!known.contains(entry.group))
                    known[entry.group] = groupOf(entry.group, membersOf(*state.dump, entry.group), false);
                const GroupId group = known[entry.group];
                if (!isPointToPoint(entry.kind)) {
                    state.reached[group] = std::max(state.reached[group], entry.sequence);
                    std::vector<Part>& parts = collectives[{group, entry.sequence}];
                    if (parts.empty() || parts.back().rank != rank)
                        parts.push_back({rank, index});
                } else if (entry.peer >= 0 && entry.peer < std::ssize(recording().groups[group])) {
                    const Rank peer = recording().groups[group][entry.peer];
                    const bool sends = entry.kind == CommKind::Send;
                    if (peer != rank)
                        channels[groupOf(entry.group, {sends ? rank : peer, sends ? peer : rank}, true)][sends ? 0 : 1]
                            .push_back({rank, index});
                }
            }
        }
        for (auto& [key, parts] : collectives)
            addMatch({key.first, key.second, std::move(parts)});
        for (const auto& [channel, ends] : channels)
            matchChannel(channel, ends);
    }

    /// The numbers of sends differ between ranks, so the two ends are lined up at their first pending call.
    void matchChannel(GroupId channel, const std::array<std::vector<Part>, 2>& ends) {
        std::array<std::int64_t, 2> done = {};
        for (const int end : {0, 1})
            done[end] = std::ranges::count_if(ends[end], [&](Part part) { return entryOf(part).done; });
        const std::int64_t before = std::max(done[0], done[1]);
        for (std::int64_t at = 0;; ++at) {
            Match match{channel, at + 1};
            for (const int end : {0, 1})
                if (const std::int64_t own = at - before + done[end]; own >= 0 && own < std::ssize(ends[end]))
                    match.parts.push_back(ends[end][own]);
            if (match.parts.empty())
                return;
            addMatch(std::move(match));
        }
    }

    void addMatch(Match match) {
        for (const Part part : match.parts) {
            m_ranks[part.rank].matches[part.index] = m_matches.size();
            match.finished = match.finished || entryOf(part).done;
        }
        m_matches.push_back(std::move(match));
    }

    /// A member with no entry for a collective may have finished it, since a dump can leave finished calls out.
    bool hasPassed(Rank member, const Match& match) const {
        const RankState& state = m_ranks[member];
        const FlightEntry& example = entryOf(match.parts.front());
        if (state.dump == nullptr || isPointToPoint(example.kind))
            return false;
        if (const auto reached = state.reached.find(match.group); reached != state.reached.end())
            return reached->second > match.sequence;
        // Only an entry ties a local id to a group. Peers mostly number their groups alike, so borrow theirs.
        const auto last = state.dump->lastCompleted.find(example.localId);
        return !state.localIds.contains(example.localId) && last != state.dump->lastCompleted.end() &&
               last->second >= match.sequence &&
               last->second <= m_ranks[match.parts.front().rank].reached.at(match.group);
    }

    Attempt attemptOf(Part part, const Match& match) {
        const FlightEntry& entry = entryOf(part);
        const std::vector<ProcessId>& members = recording().groups[match.group];
        return {.process = part.rank,
                .kind = entry.kind,
                .root = isPointToPoint(entry.kind) ? members[entry.kind == CommKind::Send ? 1 : 0] : -1,
                .dtype = entry.dtype,
                .count = entry.uneven ? -1 : entry.count,
                .site = siteOf(part, SpanKind::Communication)};
    }

    void stall(Match& match) {
        match.stalled = true;
        for (const Part part : match.parts)
            m_ranks[part.rank].stuckAt = std::min(m_ranks[part.rank].stuckAt, part.index);
    }

    void findStalls() {
        std::set<GroupId> stalledGroups;
        std::map<Rank, int> stale;
        for (Match& match : m_matches) {
            Stall trial;
            std::set<Rank> came;
            for (const Part part : match.parts) {
                trial.attempts.push_back(attemptOf(part, match));
                came.insert(part.rank);
            }
            bool missing = false;
            for (const Rank member : recording().groups[match.group])
                if (!came.contains(member))
                    (hasPassed(member, match) ? match.finished : missing) = true;
            const CommKind kind = trial.attempts.front().kind;
            // The root of a broadcast, and the others in a reduce, can finish before the rest have come.
            const bool rooted = kind == CommKind::Broadcast || kind == CommKind::Reduce;
            const bool pending = std::ranges::any_of(match.parts, [&](Part part) { return !entryOf(part).done; });
            if (rooted && missing && pending)
                match.finished = false;
            for (const Part part : match.parts)
                if (match.finished && !rooted && !isPointToPoint(kind) && !entryOf(part).done)
                    ++stale[part.rank];
            if (!match.finished && (missing || (!isPointToPoint(kind) && !dissenters(trial).empty())) &&
                stalledGroups.insert(match.group).second)
                stall(match);
        }
        // One such call may only mean that the dumps were taken a moment apart.
        for (const auto& [rank, count] : stale)
            if (count > 1)
                m_result.behind.push_back(rank);
    }

    /// Every member may have enqueued every collective, but in different orders. So play the queues: a call leaves once
    /// it is first in all of them. Sends are passed over, since those of a batch begin together.
    void findCrossedOrders() {
        std::vector<std::size_t> heads(m_ranks.size());
        const auto behindHead = [&](Part part) { return part.index > heads[part.rank]; };
        for (bool moved = true; moved;) {
            moved = false;
            for (Rank rank = 0; rank < std::ssize(m_ranks); ++rank) {
                const std::vector<std::size_t>& matches = m_ranks[rank].matches;
                for (std::size_t& head = heads[rank]; head < matches.size(); ++head, moved = true)
                    if (matches[head] != kNowhere && !isPointToPoint(entryOf({rank, head}).kind) &&
                        !m_matches[matches[head]].finished &&
                        std::ranges::any_of(m_matches[matches[head]].parts, behindHead))
                        break;
            }
        }
        for (Rank rank = 0; rank < std::ssize(m_ranks); ++rank) {
            if (heads[rank] == m_ranks[rank].matches.size())
                continue;
            Match& match = m_matches[m_ranks[rank].matches[heads[rank]]];
            std::erase_if(match.parts, behindHead);
            stall(match);
        }
    }

    /// A rank that has all its calls matched is stuck all the same if a peer's part is queued behind that peer's stall.
    void followQueues() {
        const auto queued = [&](Part part) { return part.index > m_ranks[part.rank].stuckAt; };
        for (bool changed = true; changed;) {
            changed = false;
            for (RankState& state : m_ranks) {
                for (std::size_t index = 0; index < state.matches.size() && state.stuckAt == kNowhere; ++index) {
                    if (state.matches[index] == kNowhere)
                        continue;
                    Match& match = m_matches[state.matches[index]];
                    if (!match.finished && std::erase_if(match.parts, queued) > 0) {
                        stall(match);
                        changed = true;
                    }
                }
            }
        }
    }

    std::string groupName(Part part) const {
        const auto& groups = m_ranks[part.rank].dump->groups;
        const auto group = groups.find(entryOf(part).group);
        const bool described =
            group != groups.end() && !group->second.description.empty() && group->second.description != "undefined";
        return "group " + entryOf(part).group + (described ? " (" + group->second.description + ")" : "");
    }

    SiteId siteOf(Part part, SpanKind kind) {
        const FlightEntry& entry = entryOf(part);
        const auto [site, added] = m_sites.try_emplace({entry.name, entry.group, kind}, m_sites.size());
        // "_all_gather_base" and "all_gather_into_tensor" are what everything else here calls all_gather.
        const bool plain = entry.name.ends_with("_base") || entry.name.ends_with("_tensor");
        if (added)
            recording().sites.push_back({plain ? std::string(nameOf(entry.kind)) : entry.name, groupName(part), kind});
        return site->second;
    }

    CallId callOf(std::size_t index) {
        const auto [id, added] = m_calls.try_emplace(index, m_calls.size());
        if (!added)
            return id->second;
        const Match& match = m_matches[index];
        const FlightEntry& entry = entryOf(match.parts.front());
        const bool isChannel = isPointToPoint(entry.kind);
        constexpr std::int64_t kMostCalls = 1 << 24;
        Call call{.kind = isChannel ? CommKind::Send : entry.kind,
                  .group = match.group,
                  .sequence = static_cast<std::uint32_t>(std::max<std::int64_t>(match.sequence - 1, 0) % kMostCalls),
                  .root = isChannel ? recording().groups[match.group].front() : -1};
        if (entry.count >= 0 && entry.dtype != DType::Unknown)
            call.bytes = entry.count * sizeOf(entry.dtype);
        if (match.stalled) {
            Stall stall{id->second};
            for (const Part part : match.parts)
                stall.attempts.push_back(attemptOf(part, match));
            recording().stalls.push_back(std::move(stall));
            m_result.stallOrigins.emplace_back((isChannel ? "" : fmt::format("call {} of ", match.sequence)) +
                                                   groupName(match.parts.front()),
                                               entry.source);
        } else {
            call.transferStart = call.end = 0;
        }
        recording().calls.push_back(call);
        return id->second;
    }

    LaneId addLane(Rank rank, LaneKind kind, std::string name) {
        recording().lanes.push_back({rank, kind, std::move(name)});
        return recording().processes[rank].lanes.emplace_back(static_cast<LaneId>(recording().lanes.size() - 1));
    }

    /// Calls lie one after another in a lane. One without a recorded end lasts until the next is enqueued.
    void layOutRank(Rank rank) {
        const RankState& state = m_ranks[rank];
        const LaneId lane = addLane(rank, LaneKind::Communication, "calls");
        const LaneId queue = state.stuckAt < state.matches.size() - 1 ? addLane(rank, LaneKind::Host, "queued") : -1;
        Moment free = 0;
        for (std::size_t index = 0; index < state.matches.size(); ++index) {
            const Part part{rank, index};
            const FlightEntry& entry = entryOf(part);
            const Moment start = std::max(free, entry.created - m_origin);
            const Nanos next = index + 1 < state.matches.size() ? entryOf({rank, index + 1}).created : 0;
            const Nanos known = entry.completed > 0 ? entry.completed : next;
            m_result.timed = m_result.timed || entry.completed > 0;
            free = std::max(start + 1, known - m_origin);
            recording().end = std::max(recording().end, free);
            if (index > state.stuckAt) {
                recording().lanes[queue].tracks[0].append(start, free, siteOf(part, SpanKind::Annotation));
                continue;
            }
            const CallId id = state.matches[index] == kNowhere ? kNoDetail : callOf(state.matches[index]);
            recording().lanes[lane].tracks[0].append(start, free, siteOf(part, SpanKind::Communication), id);
            recording().processes[rank].endedAt = index == state.stuckAt ? start : free;
            if (id == kNoDetail || index == state.stuckAt)
                continue;
            Call& call = recording().calls[id];
            if (start >= call.transferStart &&
                m_matches[state.matches[index]].parts.size() == recording().groups[call.group].size())
                call.lastArrival = rank;
            call.transferStart = std::max(call.transferStart, start);
            call.end = std::max(call.end, free);
        }
    }

    void layOut() {
        Recording& out = recording();
        out.measured = true;
        // Findings follow the order of the stalls. The call with most waiters leads, and sends, whose matching is a
        // guess, come last.
        std::vector<std::size_t> stalls;
        for (const RankState& state : m_ranks)
            if (state.stuckAt != kNowhere)
                stalls.push_back(state.matches[state.stuckAt]);
        std::ranges::stable_sort(stalls, std::greater<>(), [&](std::size_t index) {
            const std::vector<Part>& parts = m_matches[index].parts;
            return isPointToPoint(entryOf(parts.front()).kind) ? 0 : parts.size();
        });
        for (const std::size_t index : stalls)
            callOf(index);
        for (Rank rank = 0; rank < std::ssize(m_ranks); ++rank) {
            out.processes.push_back({.name = fmt::format("rank {}", rank), .rank = rank});
            if (m_ranks[rank].dump != nullptr)
                layOutRank(rank);
        }
        // Waits that never end need room to be seen.
        out.end += out.stalls.empty() ? 1 : std::max<Nanos>(out.end / 4, 10'000);
        for (Process& process : out.processes) {
            const RankState& state = m_ranks[process.rank];
            process.end = state.dump == nullptr ? ProcessEnd::NoData
                          : out.stalls.empty()  ? ProcessEnd::Finished
                                                : ProcessEnd::Waiting;
            if (state.stuckAt != kNowhere)
                out.lanes[process.lanes.front()].tracks[0].ends.back() = out.end;
        }
    }

    FlightRecording m_result;
    std::vector<RankState> m_ranks;
    Nanos m_origin = kNever;
    /// By group name: the ranks that have an entry in it.
    std::map<std::string, std::set<Rank>> m_users;
    std::map<std::tuple<std::string, std::vector<Rank>, bool>, GroupId> m_groups;
    std::map<std::tuple<std::string, std::string, SpanKind>, SiteId> m_sites;
    std::vector<Match> m_matches;
    std::map<std::size_t, CallId> m_calls;
};

} // namespace

FlightRecording recordFlight(const std::vector<FlightDump>& dumps) {
    return FlightRecorder(dumps).record();
}

} // namespace shardscope
