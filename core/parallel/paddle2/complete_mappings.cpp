#include "base/random.h"
#include "parallel/paddle2/completion.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

/// Far more than any real program needs: a round carries a split the whole way forwards and back.
constexpr int kMostRounds = 100;

/// Whether `into` changed.
bool absorb(DimsMapping& into, const DimsMapping& other, const ProcessMesh& mesh) {
    if (into == other)
        return false;
    const auto merged = mergeMappings(into, other);
    if (!merged || *merged == into || !fitsMesh(*merged, mesh))
        return false;
    into = *merged;
    return true;
}

class Sweeper {
public:
    Sweeper(Planning& job, CompletionGraph& graph) : m_job(job), m_graph(graph) {
        m_rules.reserve(graph.ops.size());
        for (const OpNode& node : graph.ops)
            m_rules.emplace_back(job.program, *node.op);
    }

    /// Paddle sweeps for as long as anything changes, even if the change is undone at once. We stop when a round
    /// ends in a state that was seen before.
    void sweep() {
        std::set<std::uint64_t> seen;
        for (int round = 0; round < kMostRounds; ++round) {
            m_restless = -1;
            const bool forwards = sweepOnce(true), backwards = sweepOnce(false);
            if (!forwards && !backwards)
                return;
            if (!seen.insert(stateHash()).second)
                break;
        }
        reportNoEnd();
    }

    void settle() {
        for (std::size_t index = 0; index < m_graph.ops.size(); ++index) {
            OpNode& node = m_graph.ops[index];
            if (isReader(*node.op))
                continue;
            for (std::size_t i = 0; i < node.inputs.size(); ++i)
                dropIdleSplits(node.views.inputs[i], m_graph.tensors[node.inputs[i]].variable, node.mesh, *node.op);
            for (std::size_t i = 0; i < node.outputs.size(); ++i)
                dropIdleSplits(node.views.outputs[i], m_graph.tensors[node.outputs[i]].variable, node.mesh, *node.op);
            checkSoundness(node, m_rules[index]);
            if (m_job.corrected)
                keepSequencesWhole(node);
            for (std::size_t i = 0; i < node.outputs.size(); ++i) {
                TensorNode& tensor = m_graph.tensors[node.outputs[i]];
                if (tensor.mesh != node.mesh || tensor.mapping == node.views.outputs[i] || node.op->type == "while")
                    continue;
                tensor.mapping = node.views.outputs[i];
                tensor.annotated = false;
                noteSplit(tensor, static_cast<int>(index));
            }
        }
        for (TensorNode& tensor : m_graph.tensors) {
            const int user = tensor.producer != -1 ? tensor.producer : tensor.consumers.front();
            dropIdleSplits(tensor.mapping, tensor.variable, tensor.mesh, *m_graph.ops[user].op);
        }
    }

private:
    bool sweepOnce(bool forwards) {
        bool changed = false;
        const std::size_t count = m_graph.order.size();
        for (std::size_t i = 0; i < count; ++i) {
            const CompletionGraph::Entry entry = m_graph.order[forwards ? i : count - 1 - i];
            changed |= entry.isOp ? updateOp(entry.index, forwards) : updateTensor(entry.index, forwards);
        }
        for (const auto& [outerIndex, innerIndex] : m_graph.twins) {
            TensorNode &outer = m_graph.tensors[outerIndex], &inner = m_graph.tensors[innerIndex];
            if (outer.mesh != inner.mesh)
                continue;
            changed |= absorb(outer.mapping, inner.mapping, outer.mesh);
            changed |= absorb(inner.mapping, outer.mapping, outer.mesh);
        }
        return changed;
    }

    bool updateTensor(int index, bool forwards) {
        TensorNode& tensor = m_graph.tensors[index];
        if (tensor.annotated || tensor.mapping.empty() || (forwards && tensor.producer == -1))
            return false;
        DimsMapping merged = tensor.mapping;
        int cause = -1;
        for (const int op : forwards ? std::span<const int>(&tensor.producer, 1) : tensor.consumers) {
            const OpNode& node = m_graph.ops[op];
            const std::vector<int>& operands = forwards ? node.outputs : node.inputs;
            const auto position = std::ranges::find(operands, index) - operands.begin();
            const DimsMapping& view = (forwards ? node.views.outputs : node.views.inputs)[position];
            if (node.mesh != tensor.mesh || view == merged)
                continue;
            const auto next = mergeMappings(merged, view);
            if (!next)
                return false;
            if (cause == -1 && *next != merged)
                cause = op;
            merged = *next;
        }
        if (cause == -1 || !fitsMesh(merged, tensor.mesh))
            return false;
        tensor.mapping = std::move(merged);
        if (tensor.splitOp == -1)
            noteSplit(tensor, cause);
        return true;
    }

    void noteSplit(TensorNode& tensor, int op) const {
        tensor.splitOp = op;
        tensor.splitSource = kNoVar;
        const std::map<int, VarId>& sources = m_graph.ops[op].splitSources;
        for (const int meshAxis : tensor.mapping)
            if (const auto source = sources.find(meshAxis); source != sources.end() && tensor.splitSource == kNoVar)
                tensor.splitSource = source->second;
    }

    bool updateOp(int index, bool forwards) {
        OpNode& node = m_graph.ops[index];
        if (node.op->type == "while" || isReader(*node.op))
            return false;
        Views views = node.views;
        bool changed = false;
        const std::vector<int>& operands = forwards ? node.inputs : node.outputs;
        for (std::size_t i = 0; i < operands.size(); ++i) {
            const TensorNode& tensor = m_graph.tensors[operands[i]];
            if (tensor.mesh != node.mesh || node.pinnedViews.contains(tensor.variable) ||
                !absorb((forwards ? views.inputs : views.outputs)[i], tensor.mapping, node.mesh))
                continue;
            changed = true;
            for (const int meshAxis : tensor.mapping)
                if (meshAxis != -1)
                    node.splitSources.try_emplace(meshAxis, tensor.variable);
        }
        const OpRule::Outcome outcome = m_rules[index].apply(views, node.mesh);
        if (outcome == OpRule::Outcome::Fatal)
            reportConflict(node, views);
        if (outcome != OpRule::Outcome::Applied || (!changed && views == node.views))
            return false;
        node.views = std::move(views);
        if (m_restless == -1)
            m_restless = index;
        return true;
    }

    std::uint64_t stateHash() const {
        RandomKey key(0);
        const auto add = [&](const DimsMapping& mapping) {
            for (const int axis : mapping)
                key = key.with(static_cast<std::uint64_t>(axis + 1));
        };
        for (const TensorNode& tensor : m_graph.tensors)
            add(tensor.mapping);
        for (const OpNode& node : m_graph.ops) {
            std::ranges::for_each(node.views.inputs, add);
            std::ranges::for_each(node.views.outputs, add);
        }
        return key.bits(0);
    }

    /// "'x' as [dp, null]" for each operand.
    std::vector<std::string> listViews(const OpNode& node, const Views& views) const {
        std::vector<std::string> lines;
        const auto list = [&](const std::vector<int>& operands, const std::vector<DimsMapping>& mappings) {
            for (std::size_t i = 0; i < operands.size(); ++i) {
                const TensorNode& tensor = m_graph.tensors[operands[i]];
                lines.push_back(fmt::format("'{}' is {}, and the op sees it as {}.", m_job.nameOf(tensor.variable),
                                            specText(tensor.mapping, tensor.mesh), specText(mappings[i], node.mesh)));
            }
        };
        list(node.inputs, views.inputs);
        list(node.outputs, views.outputs);
        return lines;
    }

    static std::string specText(const DimsMapping& mapping, const ProcessMesh& mesh) {
        std::string text;
        for (const int axis : mapping)
            text.append(text.empty() ? "" : ", ").append(axis == -1 ? "null" : mesh.axisNames()[axis]);
        return "[" + text + "]";
    }

    void reportConflict(const OpNode& node, const Views& views) {
        m_job.refuse({.severity = Severity::Error,
                      .code = "conflicting_splits",
                      .message = fmt::format("Paddle raises an error on {}, whose rule cannot join the splits of its "
                                             "operands.",
                                             describeOp(*node.op)),
                      .evidence = listViews(node, views),
                      .fix = "Pin the op's view of one operand with shard_op, so that Paddle reshards it first.",
                      .place = m_job.placeOf(*node.op)});
    }

    void reportNoEnd() {
        const OpNode& node = m_graph.ops[std::max(m_restless, 0)];
        m_job.refuse({.severity = Severity::Error,
                      .code = "completion_never_ends",
                      .message = fmt::format("Paddle's completion never ends: in every sweep {} takes a split from an "
                                             "operand, and its rule drops that split again.",
                                             describeOp(*node.op)),
                      .evidence = listViews(node, node.views),
                      .fix = "Pin the op's view of that operand with shard_op, or leave the operand unsplit there.",
                      .place = m_job.placeOf(*node.op)});
    }

    /// Drops splits over more ranks than the axis has elements, and those that do not come out even.
    void dropIdleSplits(DimsMapping& mapping, VarId id, const ProcessMesh& mesh, const Op& op) {
        for (std::size_t axis = 0; axis < mapping.size(); ++axis) {
            if (mapping[axis] == -1)
                continue;
            const std::int64_t length = (*m_job.program.variable(id).shape)[axis], parts = mesh.shape()[mapping[axis]];
            if (length <= 0 || length % parts == 0)
                continue;
            if (length > parts)
                m_job.refuse(
                    {.severity = Severity::Error,
                     .code = "uneven_split",
                     .message = fmt::format("Paddle refuses the job: a split over '{}' spreads to axis {} of "
                                            "'{}', whose length {} its {} ranks do not divide.",
                                            mesh.axisNames()[mapping[axis]], axis, m_job.nameOf(id), length, parts),
                     .fix = "Pad that axis, or pin it unsplit with shard_op.",
                     .place = m_job.placeOf(op, id)});
            mapping[axis] = -1;
        }
    }

    /// A gather or a cut loses the LoD, so a corrected plan splits no sequence tensor, nor any op on one.
    void keepSequencesWhole(OpNode& node) {
        bool hasSequences = false;
        for (const auto* side : {&node.inputs, &node.outputs})
            for (const int operand : *side)
                if (TensorNode& tensor = m_graph.tensors[operand];
                    m_job.program.variable(tensor.variable).lodLevel > 0) {
                    std::ranges::fill(tensor.mapping, -1);
                    hasSequences = true;
                }
        for (auto* side : {&node.views.inputs, &node.views.outputs})
            for (DimsMapping& mapping : *side)
                if (hasSequences)
                    std::ranges::fill(mapping, -1);
    }

    void checkSoundness(OpNode& node, const OpRule& rule) {
        Views sound = rule.soundViews(node.views, node.mesh);
        if (sound == node.views)
            return;
        const auto fits = [&](const DimsMapping& mapping) { return fitsMesh(mapping, node.mesh); };
        if (!std::ranges::all_of(node.views.inputs, fits) || !std::ranges::all_of(node.views.outputs, fits))
            reportConflict(node, node.views);
        else if (rule.isUnderstood())
            m_job.defect({.severity = Severity::Warning,
                          .code = "split_changes_result",
                          .message = fmt::format("Paddle runs {} on pieces that do not make up its one-device result.",
                                                 describeOp(*node.op)),
                          .evidence = listViews(node, node.views),
                          .fix = "Pin its operands unsplit with shard_op.",
                          .place = m_job.placeOf(*node.op)});
        if (m_job.corrected || m_job.refused)
            node.views = std::move(sound);
    }

    Planning& m_job;
    CompletionGraph& m_graph;
    std::vector<OpRule> m_rules;
    /// The first op that changed in the latest round.
    int m_restless = -1;
};

} // namespace

void completeMappings(Planning& job, CompletionGraph& graph) {
    Sweeper sweeper(job, graph);
    sweeper.sweep();
    sweeper.settle();
}

} // namespace shardscope::paddle2
