#include "parallel/paddle2/completion.h"

#include "base/units.h"
#include "parallel/paddle2/passes.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

class GraphBuilder {
public:
    explicit GraphBuilder(Program& program) : m_program(program) {}

    CompletionGraph build() {
        addBlock(0);
        std::map<std::pair<int, VarId>, std::vector<int>> versions;
        for (int index = 0; index < std::ssize(m_graph.tensors) && m_program.blocks.size() > 1; ++index)
            versions[{m_graph.tensors[index].block, m_graph.tensors[index].variable}].push_back(index);
        // Paddle takes the block before for the parent, so an else branch is paired with its then branch.
        for (int inner = 0; inner < std::ssize(m_graph.tensors); ++inner)
            if (const TensorNode& tensor = m_graph.tensors[inner]; tensor.block > 0)
                for (const int outer : versions[{tensor.block - 1, tensor.variable}])
                    m_graph.twins.emplace_back(outer, inner);
        return std::move(m_graph);
    }

private:
    void addBlock(int block) {
        absl::flat_hash_map<VarId, int> latest;
        for (Op& op : m_program.blocks[block].ops) {
            if (op.role != OpRole::Forward)
                continue;
            for (const int inner : op.blocks)
                addBlock(inner);
            const auto index = static_cast<int>(m_graph.ops.size());
            OpNode node{.op = &op};
            for (const VarId id : op.allInputs()) {
                if (!latest.contains(id))
                    latest[id] = addTensor(id, block, -1);
                TensorNode& tensor = m_graph.tensors[latest[id]];
                tensor.consumers.push_back(index);
                node.inputs.push_back(latest[id]);
                node.views.inputs.push_back(tensor.mapping);
            }
            m_graph.order.push_back({true, index});
            for (const VarId id : op.allOutputs()) {
                node.outputs.push_back(latest[id] = addTensor(id, block, index));
                node.views.outputs.push_back(m_graph.tensors.back().mapping);
            }
            m_graph.ops.push_back(std::move(node));
        }
    }

    int addTensor(VarId id, int block, int producer) {
        const auto index = static_cast<int>(m_graph.tensors.size());
        m_graph.tensors.push_back({.variable = id,
                                   .block = block,
                                   .producer = producer,
                                   .mapping = DimsMapping(axisCountOf(m_program.variable(id)), -1)});
        m_graph.order.push_back({false, index});
        return index;
    }

    Program& m_program;
    CompletionGraph m_graph;
};

void writeHome(Planning& job, const CompletionGraph& graph, const TensorNode& tensor) {
    Layout layout = Layout::fromMapping(tensor.mesh, tensor.mapping);
    Variable& variable = job.program.variable(tensor.variable);
    if (variable.annotated && variable.layout == layout)
        return;
    std::string reason;
    if (variable.annotated) {
        reason = fmt::format("It is annotated {}, but completion overrules that. ", job.describe(*variable.layout));
        variable.annotated = false;
    }
    VarId source = kNoVar;
    if (tensor.splitOp != -1 && (!layout.isReplicated() || !reason.empty())) {
        const OpNode& node = graph.ops[tensor.splitOp];
        source = tensor.splitSource;
        reason +=
            fmt::format("{} {} it so", describeOp(*node.op), tensor.producer == tensor.splitOp ? "writes" : "reads");
        if (source != kNoVar && source != tensor.variable)
            reason += fmt::format(", to match '{}'.", job.nameOf(source));
        else
            reason += node.pinnedViews.empty() ? "." : ", as the op's annotation demands.";
    } else if (tensor.meshOp != -1) {
        const OpNode& node = graph.ops[tensor.meshOp];
        source = node.pinned ? kNoVar : node.meshSource;
        reason += fmt::format("{} takes the mesh of {}", layout.isReplicated() ? "No split reaches it. It" : "It",
                              describeOp(*node.op));
        reason += node.pinned        ? ", which is placed there."
                  : source == kNoVar ? "."
                                     : fmt::format(", which follows '{}'.", job.nameOf(source));
    } else {
        reason += "It has the layout with which a nested block uses it.";
    }
    job.setHome(tensor.variable, std::move(layout), std::move(reason), source);
}

void writeViews(const OpNode& node) {
    Op& op = *node.op;
    setAllViews(op, Layout::replicated(node.mesh));
    op.sharding->annotated = node.pinned;
    std::size_t next = 0;
    for (const Operand& operand : inputsOf(op))
        operand.view = Layout::fromMapping(node.mesh, node.views.inputs[next++]);
    next = 0;
    for (const Operand& operand : outputsOf(op))
        operand.view = Layout::fromMapping(node.mesh, node.views.outputs[next++]);
}

/// A variable takes the layout of its first version.
void writeBack(Planning& job, const CompletionGraph& graph) {
    job.knownMeshes = {job.request.annotations.meshes.front().mesh};
    const auto know = [&](const ProcessMesh& mesh) {
        if (std::ranges::find(job.knownMeshes, mesh) == job.knownMeshes.end())
            job.knownMeshes.push_back(mesh);
    };
    std::vector<bool> written(job.program.variables().size());
    for (const CompletionGraph::Entry entry : graph.order) {
        if (entry.isOp) {
            writeViews(graph.ops[entry.index]);
            know(graph.ops[entry.index].mesh);
        } else if (const TensorNode& tensor = graph.tensors[entry.index]; !written[tensor.variable]) {
            written[tensor.variable] = true;
            writeHome(job, graph, tensor);
            know(tensor.mesh);
        }
    }
}

} // namespace

CompletionGraph buildGraph(Planning& job) {
    return GraphBuilder(job.program).build();
}

Result<std::string> completeForward(Planning& job) {
    CompletionGraph graph = buildGraph(job);
    if (graph.ops.empty())
        return fail(Location{job.program.file}, "the program has no forward op to spread over the ranks");
    SS_TRY(applyAnnotations(job, graph));
    completeMeshes(job, graph);
    completeMappings(job, graph);
    writeBack(job, graph);
    const auto split = std::ranges::count_if(job.program.variables(), [](const Variable& variable) {
        return variable.layout && !variable.layout->isReplicated();
    });
    return fmt::format("Spreads {} over {} on {}; {} split.", formatCount(std::ssize(graph.annotated), "annotation"),
                       formatCount(std::ssize(graph.ops), "forward op"),
                       formatCount(std::ssize(job.knownMeshes), "mesh", "meshes"),
                       formatCount(split, "tensor is", "tensors are"));
}

} // namespace shardscope::paddle2
