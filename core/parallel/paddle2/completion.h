#pragma once

// The graph on which Paddle completes the forward pass: a node for each op, and one for each version of a variable in
// each block that uses it.

#include "parallel/paddle2/planning.h"
#include "parallel/paddle2/rules.h"

namespace shardscope::paddle2 {

struct TensorNode {
    VarId variable = kNoVar;
    int block = 0;
    /// Indices into `CompletionGraph::ops`. A parameter, a feed or a variable from an outer block has no producer.
    int producer = -1;
    std::vector<int> consumers;

    ProcessMesh mesh;
    DimsMapping mapping;
    bool annotated = false;
    /// The op that gave it its mesh, and the one that first split it, with the variable that the split came from.
    int meshOp = -1;
    int splitOp = -1;
    VarId splitSource = kNoVar;
};

struct OpNode {
    Op* op = nullptr;
    /// Indices into `CompletionGraph::tensors`, in the order of `Op::allInputs()` and `Op::allOutputs()`.
    std::vector<int> inputs;
    std::vector<int> outputs;

    ProcessMesh mesh;
    Views views;
    bool pinned = false;
    /// The variables whose views the user fixed.
    std::set<VarId> pinnedViews;
    /// The annotated variable that its mesh came from, and for each mesh axis the operand that brought its split.
    VarId meshSource = kNoVar;
    std::map<int, VarId> splitSources;
};

struct CompletionGraph {
    struct Entry {
        bool isOp = false;
        int index = 0;
    };

    std::vector<TensorNode> tensors;
    /// In order of creation: a block's ops come before their owner.
    std::vector<OpNode> ops;
    /// Each op between its new inputs and its outputs.
    std::vector<Entry> order;
    /// The versions of one variable on either side of a block's border: (outer, inner).
    std::vector<std::pair<int, int>> twins;
    /// The annotated variables, in order of creation.
    std::vector<VarId> annotated;
};

/// It points into `job.program`.
CompletionGraph buildGraph(Planning& job);
/// Fails with a sentence that names tensor, axis and rule.
Result<void> applyAnnotations(Planning& job, CompletionGraph& graph);
void completeMeshes(const Planning& job, CompletionGraph& graph);
void completeMappings(Planning& job, CompletionGraph& graph);

} // namespace shardscope::paddle2
