// Checks the user's annotations against the program, and puts them on the completion graph.

#include "base/text.h"
#include "parallel/annotated_variable.h"
#include "parallel/paddle2/completion.h"
#include "parallel/paddle2/lengths.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

Result<DimsMapping> mappingOf(const Planning& job, const ShardAnnotation& shard, VarId id, const Shape& shape) {
    const Variable& variable = job.program.variable(id);
    const Layout layout = SS_TRY(job.request.annotations.layoutOf(shard));
    if (layout.hasPartial())
        return fail(shard.where, "'{}' is marked partial over '{}', but Paddle 2 can only split or replicate a tensor",
                    variable.name, shard.partial.begin()->first);
    const int axes = axisCountOf(variable);
    if (std::ssize(shard.spec) != axes)
        return fail(shard.where, "the spec of '{}' has {} entries, but its shape is {}: a spec has one for each axis",
                    variable.name, shard.spec.size(), formatShape(variable.shape.value_or(Shape())));
    DimsMapping mapping = layout.mapping(axes);
    for (int axis = 0; axis < axes; ++axis) {
        if (mapping[axis] == -1)
            continue;
        const std::int64_t length = shape[axis], parts = layout.mesh.shape()[mapping[axis]];
        const bool wasCut = job.request.pipeline && shape != job.request.main->variable(id).shape;
        if (length > 0 && length % parts != 0)
            return fail(shard.where,
                        "axis {} of '{}' has length {}{}, which the {} ranks of '{}' do not divide: Paddle 2 splits "
                        "only into equal pieces",
                        axis, variable.name, length, wasCut ? " in one micro-batch" : "", parts, *shard.spec[axis]);
        if (parts == 1)
            mapping[axis] = -1;
    }
    return mapping;
}

class Annotator {
public:
    Annotator(Planning& job, CompletionGraph& graph)
        : m_job(job), m_graph(graph), m_shapes(shapesGivenFeeds(job)), m_versions(job.program.variables().size()) {
        for (TensorNode& tensor : graph.tensors)
            m_versions[tensor.variable].push_back(&tensor);
        for (OpNode& node : graph.ops)
            m_ops[node.op->origin] = &node;
    }

    Result<void> shard(const ShardAnnotation& shard) {
        const VarId id = SS_TRY(annotatedVariable(m_job.program, shard.variable, shard.where));
        const DimsMapping mapping = SS_TRY(mappingOf(m_job, shard, id, m_shapes[id]));
        if (m_versions[id].empty() && primalOf(m_job.program, id) != kNoVar)
            return fail(shard.where, "'{}' is a gradient, which follows its forward op: annotate '{}' instead",
                        shard.variable, m_job.nameOf(primalOf(m_job.program, id)));
        annotate(id, *m_job.request.annotations.mesh(shard.mesh), mapping);
        return {};
    }

    Result<void> place(const PlaceAnnotation& place) {
        const Annotations& annotations = m_job.request.annotations;
        const ProcessMesh* mesh = annotations.mesh(place.mesh);
        if (mesh == nullptr) {
            std::vector<std::string> names;
            for (const NamedMesh& named : annotations.meshes)
                names.push_back(named.name);
            return fail(place.where, "ops are placed on mesh '{}', which is not among the meshes{}", place.mesh,
                        suggestion(place.mesh, names));
        }
        std::vector<OpNode*> nodes;
        for (const int index : place.ops) {
            const OpRef ref{place.block, index};
            if (!m_job.request.main->has(ref))
                return fail(place.where, "op {} of block {} is placed, but the program has no such op", index,
                            place.block);
            const Op& op = m_job.request.main->op(ref);
            if (const auto found = m_ops.find(ref); found != m_ops.end())
                nodes.push_back(found->second);
            else if (op.role != OpRole::Forward)
                return fail(place.where, "op {} of block {} ({}) has the {} role: only forward ops can be placed",
                            index, place.block, op.type, nameOf(op.role));
        }
        for (OpNode* node : nodes) {
            node->mesh = *mesh;
            node->pinned = true;
        }
        for (const auto& [name, spec] : place.specs)
            SS_TRY(pinViews(nodes, {.variable = name, .mesh = place.mesh, .spec = spec, .where = place.where}));
        return {};
    }

    /// What Paddle's Engine does for a program without annotations.
    Result<void> splitFeedsOverAllRanks() {
        const ProcessMesh mesh = ProcessMesh::line(m_job.world.ranks(), "dp");
        const std::int64_t parts = std::ssize(mesh.ranks());
        for (VarId id = 0; id < std::ssize(m_versions); ++id) {
            const Variable& variable = m_job.program.variable(id);
            DimsMapping mapping(axisCountOf(variable), -1);
            if (!variable.feed || mapping.empty())
                continue;
            if (const std::int64_t rows = m_shapes[id].front(); rows > 0 && rows % parts != 0)
                return fail(Location{m_job.program.file},
                            "axis 0 of '{}' has length {}, which {} ranks do not divide: without annotations, Paddle "
                            "splits each feed equally over all ranks",
                            variable.name, rows, parts);
            mapping.front() = parts > 1 ? 0 : -1;
            annotate(id, mesh, mapping);
        }
        return {};
    }

private:
    void annotate(VarId id, const ProcessMesh& mesh, const DimsMapping& mapping) {
        m_job.program.variable(id).annotated = true;
        m_job.setHome(id, Layout::fromMapping(mesh, mapping), "It is annotated so.");
        m_graph.annotated.push_back(id);
        for (TensorNode* tensor : m_versions[id]) {
            tensor->mesh = mesh;
            tensor->mapping = mapping;
            tensor->annotated = true;
        }
    }

    Result<void> pinViews(const std::vector<OpNode*>& nodes, const ShardAnnotation& view) {
        const VarId id = SS_TRY(annotatedVariable(m_job.program, view.variable, view.where));
        const DimsMapping mapping = SS_TRY(mappingOf(m_job, view, id, m_shapes[id]));
        bool used = false;
        for (OpNode* node : nodes) {
            const auto pin = [&](const std::vector<int>& operands, std::vector<DimsMapping>& views) {
                for (std::size_t i = 0; i < operands.size(); ++i)
                    if (m_graph.tensors[operands[i]].variable == id) {
                        views[i] = mapping;
                        node->pinnedViews.insert(id);
                        used = true;
                    }
            };
            pin(node->inputs, node->views.inputs);
            pin(node->outputs, node->views.outputs);
        }
        if (!used)
            return fail(view.where, "'{}' has a spec here, but none of these ops reads or writes it", view.variable);
        return {};
    }

    Planning& m_job;
    CompletionGraph& m_graph;
    std::vector<Shape> m_shapes;
    std::vector<std::vector<TensorNode*>> m_versions;
    std::map<OpRef, OpNode*> m_ops;
};

} // namespace

Result<void> applyAnnotations(Planning& job, CompletionGraph& graph) {
    const Annotations& annotations = job.request.annotations;
    Annotator annotator(job, graph);
    for (const ShardAnnotation& shard : annotations.shards)
        SS_TRY(annotator.shard(shard));
    for (const PlaceAnnotation& place : annotations.places)
        SS_TRY(annotator.place(place));
    if (annotations.shards.empty() && annotations.places.empty())
        return annotator.splitFeedsOverAllRanks();
    return {};
}

} // namespace shardscope::paddle2
