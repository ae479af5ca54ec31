#pragma once

// The steps of nesting, which work on lists of nodes that have no parent yet.

#include "graph/nesting.h"

namespace shardscope::graph {

/// Sibling nodes, in program order.
using Items = std::vector<NodeId>;

/// Which items of a list feed which, by their indices. Weights are left out.
struct Links {
    std::vector<std::vector<int>> before;
    std::vector<std::vector<int>> after;
    /// Whether the item reads anything but weights and constants.
    std::vector<bool> fed;
};

class Forest {
public:
    explicit Forest(const OpGraph& ops) : m_ops(ops), m_itemOf(ops.size(), -1) {}

    const OpGraph& ops() const { return m_ops; }
    std::vector<Node>& nodes() { return m_nodes; }
    Node& operator[](NodeId id) { return m_nodes[id]; }
    const Node& operator[](NodeId id) const { return m_nodes[id]; }

    NodeId addOp(OpId op);
    /// Without a title, the group is named by what it holds.
    NodeId addGroup(NodeKind kind, Items children, std::string title = {}, OpId op = -1);
    Links linksOf(const Items& items);

private:
    const OpGraph& m_ops;
    std::vector<Node> m_nodes;
    std::vector<int> m_itemOf;
};

/// Groups by the user's layers and functions, from `struct_name`, the call stack or the name scope, and folds each.
Items groupByScope(Forest& forest, const Items& items);
/// Groups a backward pass as its forward pass is grouped, and folds each group.
Items groupLikeForward(Forest& forest, const Items& backward, const Items& forward);

/// Folds parallel chains, residual blocks and repeats, until at most `kMostChildren` items are left.
Items foldByStructure(Forest& forest, Items items);
/// One group for alike members: "408 × cvm".
NodeId stackOf(Forest& forest, NodeKind kind, Items members);

/// Gives a group a title, if it has none, and a note, from its ops and their weights.
void describeGroup(Forest& forest, NodeId group);

} // namespace shardscope::graph
