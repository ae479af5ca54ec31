#pragma once

#include "analysis/provenance.h"
#include "workspace/workspace.h"

namespace shardscope {

/// One number at one time and place, and how it came to be.
struct HistoryNode {
    Held held;
    std::int64_t element = 0;
    /// "h[1, 2]", and its value; the value is absent where only the shape is known.
    std::string name;
    std::optional<double> value;
    Making::Kind kind = Making::Kind::Given;
    std::optional<Span> span;
    /// "all_reduce", and "sum of 2 terms".
    std::string op;
    std::string how;
    /// If the number stands for many that a computation read: "largest of 8 in [1:2, 0:8]".
    std::string among;
    /// What it should have been, if it is the first wrong value.
    std::optional<double> expected;
    /// More about it, such as a table's update rule with its numbers.
    std::string note;
    /// For a number that is in a table or was pulled from one. On a server, `element` counts back from the last float
    /// that a lookup gives.
    std::optional<int> table;
    std::uint64_t key = 0;
    /// For the result of a lookup, the floats to a key; else 0.
    std::int64_t width = 0;

    int parent = -1;
    std::vector<int> sources;
    /// Sources beyond the most that are listed.
    std::int64_t unlisted = 0;
    /// It has sources that are not yet followed.
    bool folded = false;

    std::string valueText() const;
    /// "computed", "copied", "moved", "received", "gathered", "reduced" or "given".
    std::string_view verb() const;
};

/// A tree that grows on demand. Node 0 is the element that was asked about, and a node comes after its parent.
class ElementHistory {
public:
    /// Follows copies, slices, messages and reductions back, and opens `computations` computations on each path.
    static Result<ElementHistory> of(WorkspacePtr workspace, ProcessId process, const std::string& variable,
                                     std::optional<std::int64_t> element, Moment moment, int computations = 1);

    const Workspace& workspace() const { return *m_workspace; }
    const std::vector<HistoryNode>& nodes() const { return m_nodes; }
    /// Follows a folded node's sources as `of` does.
    void unfold(int node, int computations = 1);
    /// Where to move the cursor to, and what to select, to see a node.
    Located locate(int node) const;
    /// An indented line for each node.
    std::string text() const;

private:
    int add(int parent, const Held& held, std::int64_t element, const Region& region);

    WorkspacePtr m_workspace;
    std::vector<HistoryNode> m_nodes;
};

} // namespace shardscope
