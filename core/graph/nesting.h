#pragma once

#include "graph/op_graph.h"

#include <set>

namespace shardscope::graph {

/// An index into a `Nesting`.
using NodeId = std::int32_t;
inline constexpr NodeId kRoot = 0;

/// No group has more children than this.
inline constexpr int kMostChildren = 30;

enum class NodeKind : std::uint8_t {
    Op,
    /// The root, or a stretch of a long list that has nothing better to be cut by.
    Part,
    /// Forward, backward or optimize.
    Phase,
    /// A layer or function of the user's, or a name scope.
    Scope,
    /// Ops that belong together by their structure, such as a residual block.
    Block,
    /// Alike blocks, one after another.
    Repeat,
    /// Alike chains that do not depend on each other.
    Parallel,
    /// An op that owns blocks, with what is in them.
    ControlFlow,
};

struct Node {
    NodeKind kind = NodeKind::Op;
    NodeId parent = -1;
    std::vector<NodeId> children;
    /// Set for an op and for control flow.
    OpId op = -1;
    std::string title;
    /// What else is known of a group, such as its weights' names. May be empty.
    std::string note;
    /// Every host in it, in order.
    std::vector<OpId> ops;
    /// With the guests.
    int opCount = 0;
    /// Equal for nodes of the same structure.
    std::uint64_t signature = 0;

    bool isGroup() const { return kind != NodeKind::Op; }
};

/// The groups that are open. The root always is.
using OpenGroups = std::set<NodeId>;

/// A program as a tree of groups, each small enough to read. Building it takes near-linear time.
class Nesting {
public:
    explicit Nesting(ProgramPtr program);

    const OpGraph& ops() const { return m_ops; }
    const Program& program() const { return m_ops.program(); }
    int size() const { return static_cast<int>(m_nodes.size()); }
    /// Nodes are numbered in preorder.
    const Node& operator[](NodeId id) const { return m_nodes[id]; }
    /// The node that draws this op.
    NodeId nodeOf(OpId op) const { return m_nodeOf[m_ops[op].host]; }
    NodeId nodeOf(OpRef op) const { return nodeOf(m_ops.flow().positionOf(op)); }
    /// A node holds itself.
    bool holds(NodeId group, NodeId node) const { return group <= node && node < m_ends[group]; }
    /// The child of `group` that holds `node`, or -1.
    NodeId childHolding(NodeId group, NodeId node) const;
    /// From the outermost group below the root down to the node itself.
    std::vector<NodeId> pathTo(NodeId node) const;

    /// What to open at first: all of a small program, and else the outer levels, up to a few dozen boxes.
    OpenGroups overview() const;
    OpenGroups allGroups() const;

private:
    NodeId adopt(std::vector<Node>& drafts, NodeId draft, NodeId parent);

    OpGraph m_ops;
    std::vector<Node> m_nodes;
    std::vector<NodeId> m_ends;
    std::vector<NodeId> m_nodeOf;
};

using NestingPtr = std::shared_ptr<const Nesting>;

} // namespace shardscope::graph
