#include "parallel/paddle2/completion.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

/// The mesh that serves both, if one does: for the same rank list the one with more axes, else the one that holds
/// the other's ranks.
std::optional<ProcessMesh> join(const ProcessMesh& a, const ProcessMesh& b) {
    if (a.empty() || b.empty())
        return a.empty() ? b : a;
    if (a == b || a.ranks() == b.ranks())
        return a.axisCount() >= b.axisCount() ? a : b;
    if (covers(b, a))
        return b;
    return covers(a, b) ? std::optional(a) : std::nullopt;
}

/// Whether `mesh` changed.
bool take(ProcessMesh& mesh, const std::optional<ProcessMesh>& joined) {
    if (!joined || *joined == mesh)
        return false;
    mesh = *joined;
    return true;
}

void pullFirstConsumers(const Planning& job, CompletionGraph& graph) {
    std::vector<std::vector<const TensorNode*>> versions(job.program.variables().size());
    for (const TensorNode& tensor : graph.tensors)
        if (tensor.annotated)
            versions[tensor.variable].push_back(&tensor);
    for (const VarId id : graph.annotated)
        for (const TensorNode* tensor : versions[id]) {
            const auto first =
                std::ranges::find_if(tensor->consumers, [&](int op) { return graph.ops[op].op->type != "while"; });
            if (first == tensor->consumers.end())
                continue;
            OpNode& node = graph.ops[*first];
            if (!node.pinned && take(node.mesh, join(tensor->mesh, node.mesh)))
                node.meshSource = id;
        }
}

void follow(CompletionGraph& graph, int index, int nearest) {
    OpNode& node = graph.ops[index];
    if (!node.pinned && take(node.mesh, join(node.mesh, graph.ops[nearest].mesh)))
        node.meshSource = graph.ops[nearest].meshSource;
    if (node.op->type == "while")
        return;
    for (const auto* side : {&node.inputs, &node.outputs})
        for (const int operand : *side) {
            TensorNode& tensor = graph.tensors[operand];
            const bool followsOp = !tensor.annotated && (tensor.producer == -1 || tensor.producer == index);
            if (followsOp && take(tensor.mesh, join(tensor.mesh, node.mesh)))
                tensor.meshOp = index;
        }
}

void spreadAlongOps(const Planning& job, CompletionGraph& graph) {
    auto first = std::ranges::find_if(graph.ops, [](const OpNode& node) { return !node.mesh.empty(); });
    if (first == graph.ops.end()) {
        // Only results are annotated, so no op reads a tensor that has a mesh.
        first = graph.ops.begin();
        first->mesh = graph.annotated.empty() ? job.world : job.homeOf(graph.annotated.front()).mesh;
    }
    const auto start = static_cast<int>(first - graph.ops.begin());
    for (int index = start; index < std::ssize(graph.ops); ++index)
        follow(graph, index, std::max(index - 1, start));
    for (int index = 0; index < start; ++index)
        follow(graph, index, start);
}

void replicate(TensorNode& tensor, const ProcessMesh& mesh, int cause) {
    tensor.mesh = mesh;
    tensor.meshOp = cause;
    std::ranges::fill(tensor.mapping, -1);
}

void replicate(OpNode& node, const ProcessMesh& mesh) {
    node.mesh = mesh;
    for (auto* side : {&node.views.inputs, &node.views.outputs})
        for (DimsMapping& mapping : *side)
            std::ranges::fill(mapping, -1);
}

/// Puts on the loop's mesh whatever is tied to a version of its condition by ops on one-axis tensors, so that every
/// rank counts the turns itself.
void spreadFromCondition(const Planning& job, CompletionGraph& graph, int condition, int loop) {
    const ProcessMesh mesh = graph.ops[loop].mesh;
    const auto hasOneAxis = [&](int tensor) {
        return axisCountOf(job.program.variable(graph.tensors[tensor].variable)) == 1;
    };
    std::set<int> seen = {condition};
    for (std::vector<int> frontier = {condition}; !frontier.empty();) {
        TensorNode& tensor = graph.tensors[frontier.back()];
        frontier.pop_back();
        replicate(tensor, mesh, loop);
        std::vector<int> neighbours = tensor.consumers;
        if (tensor.producer != -1)
            neighbours.push_back(tensor.producer);
        for (const int index : neighbours) {
            OpNode& node = graph.ops[index];
            if (!std::ranges::all_of(node.inputs, hasOneAxis) || !std::ranges::all_of(node.outputs, hasOneAxis))
                continue;
            replicate(node, mesh);
            for (const auto* side : {&node.inputs, &node.outputs})
                for (const int operand : *side)
                    if (seen.insert(operand).second)
                        frontier.push_back(operand);
        }
    }
}

void completeLoop(const Planning& job, CompletionGraph& graph, int loop) {
    OpNode& node = graph.ops[loop];
    const int body = node.op->blocks.front();
    ProcessMesh mesh = unionOf(node.mesh, node.mesh);
    for (const OpNode& inner : graph.ops)
        if (inner.op->origin.block == body)
            mesh = unionOf(mesh, inner.mesh);
    for (const TensorNode& tensor : graph.tensors)
        if (tensor.block == body)
            mesh = unionOf(mesh, tensor.mesh);
    replicate(node, mesh);

    const auto lastVersion = [&](VarId id, int before) {
        while (before-- > 0)
            if (graph.tensors[before].variable == id && !graph.tensors[before].mesh.empty())
                return before;
        return -1;
    };
    const int end = node.outputs.empty() ? static_cast<int>(graph.tensors.size()) : node.outputs.front();
    for (const VarId condition : node.op->input("Condition")) {
        const int inner = lastVersion(condition, end);
        for (const int operand : node.inputs)
            if (graph.tensors[operand].variable == condition)
                spreadFromCondition(job, graph, operand, loop);
        if (inner != -1)
            spreadFromCondition(job, graph, inner, loop);
    }
    // The loop's operands take the mesh of their latest version, which is mostly the body's.
    for (const auto* side : {&node.inputs, &node.outputs})
        for (const int operand : *side) {
            const int latest = lastVersion(graph.tensors[operand].variable, end);
            graph.tensors[operand].mesh = latest == -1 ? mesh : graph.tensors[latest].mesh;
            graph.tensors[operand].meshOp = latest == -1 ? loop : graph.tensors[latest].meshOp;
        }
}

/// An array, and the ops that read and write it, are unsplit on all their ranks.
void completeArrays(const Planning& job, CompletionGraph& graph) {
    std::map<VarId, std::vector<std::pair<int, int>>> uses;
    for (int index = 0; index < std::ssize(graph.ops); ++index) {
        const OpNode& node = graph.ops[index];
        if (!isOneOf(node.op->type, {"read_from_array", "write_to_array"}))
            continue;
        for (const auto* side : {&node.inputs, &node.outputs})
            for (const int operand : *side)
                if (const VarId id = graph.tensors[operand].variable; job.program.variable(id).kind == VarKind::Array)
                    uses[id].emplace_back(index, operand);
    }
    for (const auto& [array, pairs] : uses) {
        ProcessMesh mesh;
        for (const auto& [op, tensor] : pairs)
            mesh = unionOf(unionOf(mesh, graph.ops[op].mesh), graph.tensors[tensor].mesh);
        for (const auto& [op, tensor] : pairs) {
            replicate(graph.ops[op], mesh);
            replicate(graph.tensors[tensor], mesh, op);
        }
    }
}

} // namespace

void completeMeshes(const Planning& job, CompletionGraph& graph) {
    pullFirstConsumers(job, graph);
    spreadAlongOps(job, graph);
    for (int index = 0; index < std::ssize(graph.ops); ++index)
        if (graph.ops[index].op->type == "while" && !graph.ops[index].op->blocks.empty())
            completeLoop(job, graph, index);
    completeArrays(job, graph);
    for (const auto& [outer, inner] : graph.twins) {
        graph.tensors[outer].mesh = graph.tensors[inner].mesh;
        graph.tensors[outer].meshOp = graph.tensors[inner].meshOp;
    }
    for (TensorNode& tensor : graph.tensors) {
        if (tensor.mesh.empty())
            tensor.mesh = job.world;
        if (!fitsMesh(tensor.mapping, tensor.mesh))
            std::ranges::fill(tensor.mapping, -1);
    }
}

} // namespace shardscope::paddle2
