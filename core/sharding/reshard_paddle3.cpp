// The steps of Paddle 3.3.1's static reshard functions, defects included.

#include "sharding/mesh_algebra.h"
#include "sharding/reshard_builder.h"

#include <algorithm>

namespace shardscope::reshard {
namespace {

using Kind = ReshardStep::Kind;
using Effect = Defect::Effect;

class Planner {
public:
    explicit Planner(const ReshardRequest& request)
        : m_request(request), m_builder(request, SplitRule::RoundUp), m_now(request.from) {
        for (const Rank rank : request.from.mesh.ranks())
            m_held[rank] = m_builder.sourceOf(rank);
    }

    PaddlePlan run() {
        if (m_now.mesh != m_request.to.mesh)
            changeMesh();
        if (!raised())
            changePlacements(m_request.to.placements);
        if (!raised()) {
            for (const Rank rank : m_request.to.mesh.ranks())
                m_builder.setResult(rank, m_held.at(rank));
            // Some of these cancel out: R,R to P,P is right although only rank 0 keeps the value.
            if (!m_suspects.empty() && !checkDelivery(m_builder.plan()).delivers())
                m_defects.insert(m_defects.end(), m_suspects.begin(), m_suspects.end());
        }
        return {m_builder.take(), std::move(m_defects)};
    }

private:
    bool raised() const { return std::ranges::count(m_defects, Effect::Raises, &Defect::effect) > 0; }

    void raise(std::string code, std::string what, std::string fix) {
        if (!raised())
            m_defects.push_back({Effect::Raises, std::move(code), std::move(what), std::move(fix)});
    }

    void suspect(std::string code, std::string what, std::string fix) {
        if (std::ranges::count(m_suspects, code, &Defect::code) == 0)
            m_suspects.push_back({Effect::InSteps, std::move(code), std::move(what), std::move(fix)});
    }

    /// Only a slice copes with pieces of different lengths.
    bool requireEven(int tensorAxis, int meshAxis) {
        const UnevenSplit split{tensorAxis, meshAxis, m_request.shape[tensorAxis], m_now.mesh.shape()[meshAxis]};
        if (split.length % split.parts != 0)
            raise("reshard_uneven_fails", "fails, because it communicates only equal pieces: " + split.text(m_now.mesh),
                  fmt::format("Pad axis {} to a multiple of {}, or leave it whole.", tensorAxis, split.parts));
        return !raised();
    }

    void changeMesh() {
        const ProcessMesh& target = m_request.to.mesh;
        const bool sameAxes = m_now.mesh.axisCount() == target.axisCount();
        // With as many axes, the tensor keeps its placements until it is on the target mesh.
        const bool arrivesWhole = sameAxes ? m_now.isReplicated() : m_request.to.isReplicated();
        if (m_now.mesh.shape() == target.shape())
            return sendToPartners();
        if (arrivesWhole && isReachableSubMesh(target)) {
            changePlacements(Layout::replicated(m_now.mesh).placements);
            m_now = Layout::replicated(target);
            return;
        }
        if (const auto axis = axisThatExtends(target)) {
            if (!arrivesWhole || !m_now.isReplicated())
                return raise("reshard_no_rule",
                             "fails or crashes, because it broadcasts only a replicated tensor to a larger mesh",
                             "Replicate the tensor on the source mesh first, and split it again on the target mesh.");
            if (!sameAxes && m_now.mesh.axisCount() == 1)
                return raise("reshard_no_rule",
                             "raises ValueError, because a mesh of one axis cannot be extended by another",
                             "Write the source mesh with as many axes as the target, one of them of size 1.");
            return broadcastAlong(*axis);
        }
        raise("reshard_no_rule",
              fmt::format("has no rule from the mesh {} to {}", compactText(m_now.mesh), compactText(target)),
              "Give both meshes the same shape, or move a replicated tensor between a mesh and one of its rows.");
    }

    bool isReachableSubMesh(const ProcessMesh& target) const {
        const ProcessMesh& source = m_now.mesh;
        if (source.axisCount() == target.axisCount())
            return target.ranks().size() < source.ranks().size() &&
                   std::ranges::all_of(target.ranks(), [&](Rank rank) { return source.contains(rank); });
        const Rank first = target.ranks().front();
        return source.axisCount() == target.axisCount() + 1 && source.contains(first) &&
               selectFromMesh(source, 0, source.coordinatesOf(first)[0]) == target;
    }

    /// The axis of `target` at one index of which the present mesh lies.
    std::optional<int> axisThatExtends(const ProcessMesh& target) const {
        const Rank first = m_now.mesh.ranks().front();
        for (int axis = 0; axis < target.axisCount() && target.contains(first); ++axis) {
            const std::int64_t index = target.coordinatesOf(first)[axis];
            if (splitMesh(target, axis)[index] == m_now.mesh ||
                (target.axisCount() > 1 && selectFromMesh(target, axis, index) == m_now.mesh))
                return axis;
        }
        return std::nullopt;
    }

    void sendToPartners() {
        for (int meshAxis = 0; meshAxis < m_now.mesh.axisCount(); ++meshAxis)
            if (m_now.placements[meshAxis].isShard() && !requireEven(m_now.placements[meshAxis].axis, meshAxis))
                return;
        const std::string fix = "Use meshes that have no rank in common.";
        const ProcessMesh& target = m_request.to.mesh;
        m_builder.beginPhase("send to the new mesh");
        std::map<Rank, BufferId> arrived;
        for (std::size_t i = 0; i < target.ranks().size(); ++i) {
            const Rank sender = m_now.mesh.ranks()[i];
            const Rank receiver = target.ranks()[i];
            // A rank of both meshes plays only the role that comes first.
            if (arrived.contains(sender))
                suspect("reshard_meshes_overlap",
                        fmt::format("lets rank {} receive but not send, so rank {} hangs", sender, receiver), fix);
            else if (target.contains(sender))
                return raise(
                    "reshard_meshes_overlap",
                    fmt::format("raises AssertionError, because rank {} is in both meshes and only sends", sender),
                    fix);
            const std::string reason =
                fmt::format("rank {} has the place of rank {} in the new mesh", receiver, sender);
            if (!arrived.contains(sender))
                m_builder.send(sender, m_held.at(sender), receiver, reason);
            arrived[receiver] = m_builder.recv(receiver, m_builder.regionOf(sender, m_held.at(sender)), sender, reason);
        }
        m_held = std::move(arrived);
        m_now.mesh = target;
    }

    void broadcastAlong(int axis) {
        const ProcessMesh& target = m_request.to.mesh;
        m_builder.beginPhase("broadcast along " + target.axisNames()[axis]);
        for (std::vector<Rank>& group : linesAlong(target, axis)) {
            std::ranges::sort(group);
            const Rank root = *std::ranges::find_if(group, [&](Rank rank) { return m_now.mesh.contains(rank); });
            for (const Rank rank : group)
                m_held[rank] =
                    m_builder.call(rank,
                                   {.kind = Kind::Broadcast,
                                    .group = group,
                                    .peer = root,
                                    .reason = fmt::format("of this line only rank {} has the tensor", root)},
                                   rank == root ? m_held.at(rank) : kNoBuffer, {wholeRegion(m_request.shape)})[0];
        }
        m_now = Layout::replicated(target);
    }

    void changePlacements(const std::vector<Placement>& target) {
        if (m_now.placements == target)
            return;
        if (target.size() == 1 && m_now.placements[0].isShard()) {
            if (target[0].isShard())
                return swapAxis(target[0].axis);
            if (target[0].isPartial())
                return raise("reshard_no_rule", "has no rule from Shard to Partial on a mesh of one axis",
                             "Replicate the tensor in between.");
        }
        const int meshAxes = m_now.mesh.axisCount();
        const auto forEachSplit = [&](const std::vector<Placement>& placements, const auto& action) {
            for (int axis = static_cast<int>(m_request.shape.size()); axis-- > 0;)
                for (int meshAxis = 0; meshAxis < meshAxes && !raised(); ++meshAxis)
                    if (placements[meshAxis] == Placement::shard(axis) &&
                        m_now.placements[meshAxis] != target[meshAxis])
                        action(meshAxis, axis);
        };
        forEachSplit(m_now.placements, [&](int meshAxis, int axis) {
            if (requireEven(axis, meshAxis))
                collective(meshAxis, {.kind = Kind::AllGather, .joinAxis = axis}, Placement::replicate());
        });
        for (int meshAxis = 0; meshAxis < meshAxes && !raised(); ++meshAxis)
            if (m_now.placements[meshAxis].isPartial() && m_now.placements[meshAxis] != target[meshAxis])
                reduceAlong(meshAxis, target[meshAxis]);
        for (int meshAxis = 0; meshAxis < meshAxes && !raised(); ++meshAxis)
            if (target[meshAxis].isPartial() && m_now.placements[meshAxis] != target[meshAxis])
                makePartial(meshAxis, target[meshAxis]);
        m_builder.beginPhase("slice");
        forEachSplit(target, [&](int meshAxis, int axis) {
            m_now.placements[meshAxis] = Placement::shard(axis);
            for (const Rank rank : m_now.mesh.ranks())
                m_held[rank] = m_builder.narrow(
                    rank, m_held.at(rank), m_now.regionOf(m_request.shape, rank),
                    fmt::format("the target splits axis {} along {}", axis, m_now.mesh.axisNames()[meshAxis]));
        });
    }

    void swapAxis(int to) {
        const int from = m_now.placements[0].axis;
        if (!requireEven(from, 0) || !requireEven(to, 0))
            return;
        if (0 < from && from < to && m_now.mesh.ranks().size() > 1)
            m_defects.push_back({Effect::InOps, "reshard_all_to_all_scrambles",
                                 "reshapes the result of its all_to_all wrongly, and silently scrambles the values",
                                 "Let the tensor be replicated, or split along axis 0, in between."});
        collective(0, {.kind = Kind::AllToAll, .joinAxis = from, .splitAxis = to}, Placement::shard(to));
    }

    void reduceAlong(int meshAxis, const Placement& target) {
        const ReduceOp op = m_now.placements[meshAxis].op;
        if (!target.isShard())
            return collective(meshAxis, {.kind = Kind::AllReduce, .reduce = op}, Placement::replicate());
        if (op != ReduceOp::Sum)
            return raise("reshard_no_rule", fmt::format("has a reduce_scatter only for a sum, not for {}", nameOf(op)),
                         "Replicate the tensor in between.");
        if (requireEven(target.axis, meshAxis))
            collective(meshAxis, {.kind = Kind::ReduceScatter, .splitAxis = target.axis}, target);
    }

    void makePartial(int meshAxis, const Placement& target) {
        m_now.placements[meshAxis] = target;
        const auto neutral = neutralTerm(target.op);
        if (!neutral)
            return;
        m_builder.beginPhase("keep one term along " + m_now.mesh.axisNames()[meshAxis]);
        suspect(
            "reshard_partial_loses_value",
            "keeps the value only on global rank 0, so each line of the mesh without that rank holds only zeros",
            "Leave the tensor replicated; Paddle makes a Partial rightly only on a mesh of one line that has rank 0.");
        for (const Rank rank : m_now.mesh.ranks())
            if (rank != 0)
                m_held[rank] = m_builder.fill(rank, m_now.regionOf(m_request.shape, rank), *neutral,
                                              "Paddle keeps the value only on rank 0");
    }

    /// One call on each line of the mesh, after which that mesh axis has `placement`.
    void collective(int meshAxis, ReshardStep step, const Placement& placement) {
        const std::string& name = m_now.mesh.axisNames()[meshAxis];
        step.reason =
            fmt::format("mesh axis {} goes from {} to {}", name, m_now.placements[meshAxis].text(), placement.text());
        m_now.placements[meshAxis] = placement;
        if (m_now.mesh.shape()[meshAxis] == 1 && step.kind != Kind::AllToAll)
            return;
        m_builder.beginPhase(fmt::format("{} along {}", nameOf(step.kind), name));
        for (const std::vector<Rank>& line : linesAlong(m_now.mesh, meshAxis)) {
            step.group = line;
            std::ranges::sort(step.group);
            if (step.group != line && step.kind != Kind::AllReduce)
                suspect(
                    "reshard_sorted_group",
                    fmt::format(
                        "sorts the ranks of its {}, which silently puts the shards in rank order and not in mesh order",
                        nameOf(step.kind)),
                    fmt::format("List the ranks of the mesh in ascending order along axis '{}'.", name));
            for (const Rank rank : line)
                m_held[rank] = m_builder.call(rank, step, m_held.at(rank), {m_now.regionOf(m_request.shape, rank)})[0];
        }
    }

    const ReshardRequest& m_request;
    Builder m_builder;
    Layout m_now;
    std::map<Rank, BufferId> m_held;
    std::vector<Defect> m_defects;
    /// Defects that count only if the steps turn out not to deliver.
    std::vector<Defect> m_suspects;
};

} // namespace

PaddlePlan planPaddle3(const ReshardRequest& request) {
    return Planner(request).run();
}

} // namespace shardscope::reshard
