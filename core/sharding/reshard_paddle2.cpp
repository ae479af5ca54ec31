// The steps of Paddle 2's Resharder, defects included.

#include "base/units.h"
#include "sharding/reshard_builder.h"

#include <algorithm>

namespace shardscope::reshard {
namespace {

using Kind = ReshardStep::Kind;
using Effect = Defect::Effect;

struct SourceShard {
    Region region;
    std::vector<Rank> holders;
    std::size_t requests = 0;
};

/// Paddle's test, under which an empty interval can overlap another.
bool overlaps(const Region& a, const Region& b) {
    for (std::size_t axis = 0; axis < a.size(); ++axis) {
        const Interval x = a[axis];
        const Interval y = b[axis];
        const bool bothAtZero = x == Interval{} && y == Interval{};
        if (!(y.start <= x.start && x.start < y.end) && !(x.start <= y.start && y.start < x.end) && !bothAtZero)
            return false;
    }
    return true;
}

/// The one axis on which the regions differ, if they touch there.
std::optional<int> touchingAxis(const Region& a, const Region& b) {
    std::optional<int> found;
    for (int axis = 0; axis < std::ssize(a); ++axis) {
        if (a[axis] == b[axis])
            continue;
        if (found || (a[axis].end != b[axis].start && b[axis].end != a[axis].start))
            return std::nullopt;
        found = axis;
    }
    return found;
}

struct Merged {
    std::vector<ReshardJoin> joins;
    Region region;
};

/// Joins each region with the first earlier one that it touches, and offers the result again. The regions are a box
/// of a grid in mesh order, so one remains.
Merged merge(const std::vector<Region>& regions) {
    struct Entry {
        Region region;
        int part = 0;
    };
    std::vector<Entry> entries;
    std::vector<ReshardJoin> joins;
    for (int index = 0; index < std::ssize(regions); ++index) {
        Entry next{regions[index], index};
        for (auto other = entries.begin(); other != entries.end();) {
            const auto axis = touchingAxis(other->region, next.region);
            if (!axis) {
                ++other;
                continue;
            }
            const Interval a = other->region[*axis];
            const Interval b = next.region[*axis];
            joins.push_back({a < b ? std::vector{other->part, next.part} : std::vector{next.part, other->part}, *axis});
            next.region[*axis] = {std::min(a.start, b.start), std::max(a.end, b.end)};
            next.part = static_cast<int>(regions.size() + joins.size()) - 1;
            entries.erase(other);
            other = entries.begin();
        }
        entries.push_back(std::move(next));
    }
    return {std::move(joins), std::move(entries.front().region)};
}

class Planner {
public:
    Planner(const ReshardRequest& request, bool legacy)
        : m_request(request), m_builder(request, SplitRule::RoundDown), m_legacy(legacy) {
        if (request.dtype == DType::Bool)
            m_builder.setWireType(DType::Int64);
    }

    PaddlePlan run() {
        const std::vector<Rank>& source = m_request.from.mesh.ranks();
        const std::vector<Rank>& target = m_request.to.mesh.ranks();
        std::vector<Rank> outside;
        for (const Rank rank : target) {
            m_builder.setResult(rank, m_builder.sourceOf(rank));
            if (!m_request.from.mesh.contains(rank))
                outside.push_back(rank);
        }
        noteRemainder();
        listShards();
        if (!outside.empty() && outside.size() < target.size())
            note(Effect::InSteps, "reshard_meshes_overlap",
                 fmt::format("plans nothing, because the meshes overlap in part, and leaves {} without it",
                             describeRanks(outside)),
                 "Make the target mesh disjoint from the source mesh, or move the tensor through a mesh that is.");
        else if (source != target)
            sendWholeShards();
        else if (m_request.from != m_request.to)
            gatherInGroups();
        return {m_builder.take(), std::move(m_defects)};
    }

private:
    void note(Effect effect, std::string code, std::string what, std::string fix) {
        if (std::ranges::count(m_defects, code, &Defect::code) == 0)
            m_defects.push_back({effect, std::move(code), std::move(what), std::move(fix)});
    }

    void noteRemainder() {
        for (const Layout* layout : {&m_request.from, &m_request.to})
            if (const auto uneven = unevenSplit(*layout, m_request.shape); uneven)
                note(Effect::InSteps, "reshard_drops_remainder",
                     fmt::format("drops the last {}: {}", formatCount(uneven->length % uneven->parts, "position"),
                                 uneven->text(layout->mesh)),
                     fmt::format("Pad axis {} to a multiple of {}, or leave it whole.", uneven->tensorAxis,
                                 uneven->parts));
    }

    void noteNoShard(Rank rank) {
        note(Effect::Raises, "reshard_uneven_fails",
             fmt::format("raises an error, because rank {} needs {}, a remainder that the uneven source has on no rank",
                         rank, formatRegion(m_builder.targetRegion(rank))),
             "Pad each split axis to a multiple of its mesh axis, on both sides.");
    }

    void listShards() {
        std::map<Region, std::size_t> indices;
        for (const Rank rank : m_request.from.mesh.ranks()) {
            const Region& region = m_builder.regionOf(rank, m_builder.sourceOf(rank));
            const auto [entry, isNew] = indices.emplace(region, m_shards.size());
            if (isNew)
                m_shards.push_back({region, {}});
            m_shards[entry->second].holders.push_back(rank);
        }
    }

    void sendWholeShards() {
        for (const Rank rank : m_request.to.mesh.ranks()) {
            const Region wanted = m_builder.targetRegion(rank);
            std::vector<BufferId> parts;
            std::vector<Region> regions;
            m_builder.beginPhase("send whole shards", true);
            for (SourceShard& shard : m_shards) {
                if (!overlaps(shard.region, wanted))
                    continue;
                const Rank sender = shard.holders[shard.requests < shard.holders.size() ? shard.requests : 0];
                ++shard.requests;
                if (sender == rank)
                    note(Effect::InSteps, "reshard_sends_to_itself",
                         fmt::format("tells rank {} to send to itself, which hangs", rank),
                         "Use the same ranks in the same order on both sides, or meshes with no rank in common.");
                const std::string reason = fmt::format(
                    "rank {} needs {}, and Paddle sends each shard that it touches whole", rank, formatRegion(wanted));
                m_builder.send(sender, m_builder.sourceOf(sender), rank, reason);
                parts.push_back(m_builder.recv(rank, shard.region, sender, reason));
                regions.push_back(shard.region);
            }
            if (parts.empty())
                return noteNoShard(rank);
            joinAndCut(rank, std::move(parts), regions);
        }
    }

    void joinAndCut(Rank rank, std::vector<BufferId> parts, const std::vector<Region>& regions) {
        Merged merged = merge(regions);
        m_builder.beginPhase("join and slice", true);
        cut(rank, m_builder.concat(rank, std::move(parts), std::move(merged.joins), merged.region), merged.region);
    }

    /// Cuts the rank's target out of `buffer`, with offsets measured from `frame`.
    void cut(Rank rank, BufferId buffer, const Region& frame) {
        const Region wanted = m_builder.targetRegion(rank);
        const Region offsets = relativeTo(wanted, frame);
        m_builder.setResult(rank, m_builder.slice(rank, buffer, offsets,
                                                  fmt::format("rank {} is to hold {}", rank, formatRegion(wanted))));

        // A cut of one axis is lowered to a split into equal parts.
        std::vector<int> axes;
        for (int axis = 0; axis < std::ssize(frame); ++axis)
            if (offsets[axis].length() != frame[axis].length())
                axes.push_back(axis);
        if (axes.size() != 1 || !m_defects.empty())
            return;
        const Interval part = offsets[axes[0]];
        const std::int64_t length = frame[axes[0]].length();
        if (part.length() > 0 && (length % part.length() != 0 || part.start % part.length() != 0))
            note(Effect::InOps, "reshard_split_shortcut",
                 fmt::format(
                     "cuts [{}:{}] out of {} positions of axis {} with a split into equal parts, so rank {} gets "
                     "the wrong elements",
                     part.start, part.end, length, axes[0], rank),
                 fmt::format("Split axis {} over rank counts of which one divides the other, or move it whole.",
                             axes[0]));
    }

    /// Group i has the i-th holder of every shard.
    void gatherInGroups() {
        // The phases are named in the order of their first step, so every gather is planned before any slice.
        std::vector<std::function<void()>> afterwards;
        for (std::size_t i = 0; i < m_shards.front().holders.size(); ++i) {
            std::vector<Rank> group;
            for (const SourceShard& shard : m_shards)
                group.push_back(shard.holders[i]);
            for (const Rank rank : group)
                gatherFor(rank, group, afterwards);
        }
        for (const auto& finish : afterwards)
            finish();
        if (m_suspect && std::ranges::count(m_defects, Effect::InSteps, &Defect::effect) == 0)
            noteWrongNeighbours();
    }

    void gatherFor(Rank rank, const std::vector<Rank>& group, std::vector<std::function<void()>>& afterwards) {
        const Region wanted = m_builder.targetRegion(rank);
        std::vector<Rank> needed;
        std::vector<Region> regions;
        for (std::size_t i = 0; i < group.size(); ++i) {
            if (m_legacy || overlaps(m_shards[i].region, wanted)) {
                needed.push_back(group[i]);
                regions.push_back(m_shards[i].region);
            }
        }
        if (needed.empty())
            return noteNoShard(rank);
        m_suspect |= std::ranges::count(needed, rank) == 0 || m_request.from.mesh != m_request.to.mesh;

        if (const auto axis = shortcutAxis()) {
            const bool fused = *axis == std::ssize(wanted) - 1 && m_request.to.isReplicated();
            Region joined = regions.front();
            joined[*axis].end = joined[*axis].start + joined[*axis].length() * std::ssize(fused ? group : needed);
            m_builder.setResult(rank, gather(rank, fused ? group : needed, *axis, fused, {std::move(joined)})[0]);
        } else if (needed.size() > 1) {
            const std::vector<BufferId> parts = gather(rank, needed, -1, false, regions);
            afterwards.emplace_back([this, rank, parts, regions] { joinAndCut(rank, parts, regions); });
        } else {
            afterwards.emplace_back([this, rank, frame = regions.front()] {
                m_builder.beginPhase(m_gathers ? "join and slice" : "slice", true);
                cut(rank, m_builder.sourceOf(rank), frame);
            });
        }
    }

    /// The axis along which one gather gives the target, with no concat or slice.
    std::optional<int> shortcutAxis() const {
        const DimsMapping from = m_request.from.mapping(m_request.shape.size());
        const DimsMapping to = m_request.to.mapping(m_request.shape.size());
        if (m_legacy || from.empty())
            return std::nullopt;
        if (m_request.to.isReplicated() && from.back() >= 0 && std::ranges::count(from, -1) == std::ssize(from) - 1)
            return static_cast<int>(from.size()) - 1;
        if (from[0] >= 0 && to[0] < 0 && std::equal(from.begin() + 1, from.end(), to.begin() + 1))
            return 0;
        return std::nullopt;
    }

    std::vector<BufferId> gather(Rank rank, const std::vector<Rank>& group, int axis, bool fused,
                                 std::vector<Region> outputs) {
        m_builder.beginPhase("all_gather", true);
        m_gathers = true;
        if (m_legacy)
            m_builder.call(rank,
                           {.kind = Kind::Barrier,
                            .group = m_request.from.mesh.ranks(),
                            .reason = "Paddle 2.4 lets all ranks meet before it uses a new group"},
                           kNoBuffer, {});
        else if (!fused && group.size() == 1)
            note(Effect::InOps, "reshard_gather_of_one",
                 "raises ValueError, because it gathers over a mesh axis of one rank",
                 "Do not split a tensor along a mesh axis of size 1.");
        else if (!fused && m_request.dtype == DType::Bool)
            note(Effect::InOps, "reshard_bool_gather",
                 axis == 0 ? "raises TypeError, because it cannot gather bool along axis 0"
                           : "casts the gathered parts back to bool before the split that makes them",
                 "Cast the tensor to int32 before it is moved, and back afterwards.");
        return m_builder.call(rank,
                              {.kind = Kind::AllGather,
                               .group = group,
                               .joinAxis = axis,
                               .fusedConcat = fused,
                               .reason = m_legacy ? "Paddle 2.4 gathers every shard, whatever the rank needs"
                                                  : fmt::format("these ranks hold the shards that {} touches",
                                                                formatRegion(m_builder.targetRegion(rank)))},
                              m_builder.sourceOf(rank), std::move(outputs));
    }

    /// 2.6.2 assumes that a rank needs its own shard, and that all it gathers from need the same ones.
    void noteWrongNeighbours() {
        const Delivery delivery = checkDelivery(m_builder.plan());
        if (delivery.delivers())
            return;
        m_defects.clear();
        const bool hangs = delivery.outcome == Delivery::Outcome::Hangs;
        note(Effect::InSteps, hangs ? "reshard_gather_hangs" : "reshard_wrong_shard",
             fmt::format("{}: {}", hangs ? "plans a gather that hangs" : "silently keeps the wrong elements",
                         delivery.why),
             "Let the tensor be replicated in between, so that no axis goes straight from one mesh axis to another.");
    }

    const ReshardRequest& m_request;
    Builder m_builder;
    bool m_legacy;
    bool m_gathers = false;
    /// The steps may not deliver, and are worth executing to see.
    bool m_suspect = false;
    std::vector<SourceShard> m_shards;
    std::vector<Defect> m_defects;
};

} // namespace

PaddlePlan planPaddle2(const ReshardRequest& request, bool legacy) {
    return Planner(request, legacy).run();
}

} // namespace shardscope::reshard
