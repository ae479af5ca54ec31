#include "analysis/reshard_findings.h"

#include "analysis/job_moves.h"
#include "base/text.h"
#include "base/units.h"
#include "parallel/tuning.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

constexpr Bytes kWorthAWarning = Bytes{1} << 20;

/// The mesh axes along which the source is split and the target, on the same mesh, is not.
std::vector<int> gatheredAxes(const TensorMove& move) {
    std::vector<int> axes;
    for (int axis = 0; axis < move.from.mesh.axisCount() && move.from.mesh == move.to.mesh; ++axis)
        if (move.from.placements[axis].isShard() && move.to.placements[axis].isReplicate() &&
            move.from.mesh.shape()[axis] > 1)
            axes.push_back(axis);
    return axes;
}

bool gathersWhole(const TensorMove& move) {
    const Shape ones(move.shape.size(), 1);
    return move.to.isReplicated() && move.to.mesh.ranks().size() > 1 && move.from.wholeShape(ones) != ones &&
           !move.from.hasPartial();
}

class Advisor {
public:
    Advisor(const ParallelPlan& plan, const Cluster& cluster)
        : m_plan(plan), m_cluster(cluster), m_traffic(trafficOf(plan, cluster, avoidsReshardDefects(plan))),
          m_placed(plan.source.get()) {
        // The last program for the whole job knows where each layout came from.
        for (const PassStage& stage : plan.stages)
            if (stage.programs.size() == 1 && plan.ranks.size() > 1)
                m_placed = stage.programs.front().get();
    }

    std::vector<Finding> run() {
        std::map<std::tuple<std::string, OpRef, std::string, std::string>, std::size_t> firsts;
        for (std::size_t index = 0; index < m_plan.moves.size(); ++index) {
            const TensorMove& move = m_plan.moves[index];
            const MoveTraffic& traffic = m_traffic[index];
            if (traffic.bytes <= 0 || traffic.defective || servesOptimizer(move) || isAskedFor(move))
                continue;
            const auto [first, isNew] =
                firsts.try_emplace({move.variable, move.producer, move.from.text(), move.to.text()}, index);
            if (!isNew)
                repeated(index, m_plan.moves[first->second]);
            else if (move.consumerHasNoRule || gathersWhole(move))
                gather(index);
            if (isNew && traffic.cheapest >= 0 && traffic.bytes >= 2 * traffic.cheapest)
                wasteful(index);
        }
        std::ranges::stable_sort(m_groups, std::greater(), &Group::bytes);
        std::vector<Finding> findings;
        for (Group& group : m_groups)
            findings.push_back(finish(group));
        return findings;
    }

private:
    struct Group {
        Finding finding;
        Bytes bytes = 0;
        std::vector<std::string> others;
    };

    /// Gathering updated parameters is the price of a split optimizer state, which the user asked for.
    bool servesOptimizer(const TensorMove& move) const {
        return !describeSourceOp(m_plan, move.consumer).empty() &&
               m_plan.source->op(move.consumer).role == OpRole::Optimize;
    }

    /// So are the moves of a weight that ZeRO splits, and those into a layout that a built-in model chose.
    bool isAskedFor(const TensorMove& move) const {
        const VarId id = m_placed ? m_placed->find(move.variable) : kNoVar;
        const std::string_view reason = id == kNoVar ? std::string_view() : m_placed->variable(id).layoutReason;
        return reason.starts_with(kZeroReason) || (reason.starts_with(kModelReason) && movesResult(m_plan, move));
    }

    std::string readerOf(const TensorMove& move) const {
        const std::string op = describeSourceOp(m_plan, move.consumer);
        return op.empty() ? "its reader" : op;
    }

    /// As a scenario spells it.
    std::string annotationText(const std::string& variable, const Layout& layout, std::size_t tensorAxes) const {
        const auto named = std::ranges::find(m_plan.meshes, layout.mesh, &NamedMesh::mesh);
        const bool known = named != m_plan.meshes.end();
        const ShardAnnotation shard = annotationOf(variable, known ? named->name : layout.mesh.text(),
                                                   {known ? named->mesh : layout.mesh, layout.placements}, tensorAxes);
        std::vector<std::string> spec;
        for (const std::optional<std::string>& axis : shard.spec)
            spec.push_back(axis.value_or("null"));
        const bool plain =
            std::ranges::all_of(variable, [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '.'; });
        std::vector<std::string> partial;
        for (const auto& [axis, op] : shard.partial)
            partial.push_back(fmt::format("{}: {}", axis, nameOf(op)));
        return fmt::format("shard: {{{0}{1}{0}: {{mesh: {2}, spec: [{3}]{4}}}}}", plain ? "" : "\"", variable,
                           shard.mesh, join(spec, ", "),
                           partial.empty() ? "" : ", partial: {" + join(partial, ", ") + "}");
    }

    /// The annotated tensor from which this one's layout spread, if the passes recorded one.
    const Variable* originOf(const std::string& name) const {
        std::set<VarId> seen;
        for (VarId id = m_placed ? m_placed->find(name) : kNoVar; id != kNoVar && seen.insert(id).second;) {
            const Variable& variable = m_placed->variable(id);
            if (variable.annotated && variable.layout && variable.shape)
                return &variable;
            id = m_placed->find(variable.layoutSource);
        }
        return nullptr;
    }

    /// The annotation under which the tensor is never split along the axes that the move gathers.
    std::string unsplitText(const TensorMove& move) const {
        const Variable* origin = movesResult(m_plan, move) ? nullptr : originOf(move.variable);
        if (origin && origin->layout->mesh == move.from.mesh) {
            Layout layout = *origin->layout;
            for (const int axis : gatheredAxes(move))
                layout.placements[axis] = Placement::replicate();
            if (layout != *origin->layout)
                return annotationText(origin->name, layout, origin->shape->size());
        }
        return agreementText(move);
    }

    /// The annotation that makes the tensor's own layout the one that the op has.
    std::string agreementText(const TensorMove& move) const {
        return annotationText(move.variable, movesResult(m_plan, move) ? move.from : move.to, move.shape.size());
    }

    void gather(std::size_t index) {
        const TensorMove& move = m_plan.moves[index];
        const std::string bytes = formatBytes(m_traffic[index].bytes);
        const std::string annotation = unsplitText(move);
        if (move.consumerHasNoRule)
            add(index, m_traffic[index].bytes, "gather_for_op_without_rule",
                fmt::format("'{}' is gathered, moving {}, only because {} has no sharding rule.", move.variable, bytes,
                            readerOf(move)),
                annotation,
                fmt::format("Use ops that have a rule, or do not split it before this one: {}", annotation));
        else
            add(index, m_traffic[index].bytes, "whole_tensor_gather",
                fmt::format("All of '{}' is gathered on each of {} for {}, moving {}.", move.variable,
                            formatCount(std::ssize(move.to.mesh.ranks()), "rank"), readerOf(move), bytes),
                annotation,
                fmt::format("{}: {}",
                            movesResult(m_plan, move) ? "Leave it as that op makes it" : "Keep it whole from the start",
                            annotation));
    }

    void repeated(std::size_t index, const TensorMove& first) {
        const TensorMove& move = m_plan.moves[index];
        const std::string annotation = annotationText(move.variable, move.to, move.shape.size());
        add(index, m_traffic[index].bytes, "repeated_move",
            fmt::format("'{}' is moved to {} for {}, and again for {}, which repeats {}.", move.variable,
                        move.to.placementsText(), readerOf(first), readerOf(move), formatBytes(m_traffic[index].bytes)),
            annotation, fmt::format("Give it the layout that both read: {}", annotation));
    }

    void wasteful(std::size_t index) {
        const TensorMove& move = m_plan.moves[index];
        const MoveTraffic& traffic = m_traffic[index];
        const std::string annotation = agreementText(move);
        add(index, traffic.bytes - traffic.cheapest, "costly_reshard_plan",
            fmt::format("The {} plan moves {} to take '{}' from {} to {}, where {} would do.", move.planner,
                        formatBytes(traffic.bytes), move.variable, move.from.placementsText(), move.to.placementsText(),
                        traffic.cheapest == 0 ? "no traffic" : formatBytes(traffic.cheapest)),
            annotation, fmt::format("Give it the layout that {} has for it: {}", readerOf(move), annotation));
    }

    void add(std::size_t index, Bytes bytes, std::string code, std::string message, std::string annotation,
             std::string fix) {
        const TensorMove& move = m_plan.moves[index];
        const std::string reader = describeSourceOp(m_plan, move.consumer);
        const auto [entry, isNew] = m_groupOf.try_emplace(
            fmt::format("{} {} {} {} {}", code, reader.substr(0, reader.find(' ')), formatShape(move.shape),
                        move.from.placementsText(), move.to.placementsText()),
            m_groups.size());
        if (!isNew) {
            m_groups[entry->second].bytes += bytes;
            m_groups[entry->second].others.push_back(fmt::format("'{}'", move.variable));
            return;
        }
        Finding finding{.code = std::move(code),
                        .message = std::move(message),
                        .fix = std::move(fix),
                        .place = {.op = move.consumer, .variable = move.variable},
                        .details = {{"move", static_cast<std::int64_t>(index)}, {"annotation", std::move(annotation)}}};
        if (!move.reason.empty())
            finding.evidence.push_back(move.reason);
        if (elementCount(move.shape) < 0)
            finding.evidence.push_back(fmt::format("Its shape is {}; the bytes are for {}, and grow with the batch.",
                                                   formatShape(move.shape),
                                                   formatShape(requestOf(move, m_cluster, false).shape)));
        if (!reader.empty())
            finding.place.source = m_plan.source->locationOf(m_plan.source->op(move.consumer));
        m_groups.push_back({std::move(finding), bytes, {}});
    }

    static Finding finish(Group& group) {
        Finding& finding = group.finding;
        finding.severity = group.bytes >= kWorthAWarning ? Severity::Warning : Severity::Info;
        finding.details.push_back({"bytes", group.bytes});
        if (!group.others.empty())
            finding.evidence.push_back(fmt::format("The same holds for {}: {} in all.", listInWords(group.others, 4),
                                                   formatBytes(group.bytes)));
        return std::move(finding);
    }

    const ParallelPlan& m_plan;
    const Cluster& m_cluster;
    std::vector<MoveTraffic> m_traffic;
    const Program* m_placed;
    std::vector<Group> m_groups;
    std::map<std::string, std::size_t> m_groupOf;
};

} // namespace

std::vector<Finding> avoidableTraffic(const ParallelPlan& plan, const Cluster& cluster) {
    return Advisor(plan, cluster).run();
}

} // namespace shardscope
