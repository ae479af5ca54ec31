#pragma once

#include "ir/dataflow.h"

namespace shardscope::graph {

/// An op's position in `Dataflow::order()`.
using OpId = std::int32_t;

/// A value that an op computes with.
struct Operand {
    VersionId version = -1;
    /// The op that wrote it; -1 for a feed, and for whatever else the program starts with.
    OpId from = -1;
    /// A parameter or other lasting state, or a copy of one. The picture lists it in the op.
    bool weight = false;
};

struct OpNode {
    OpRef ref;
    /// The op whose box this one is drawn in: a constant goes into its first reader, and a fetch into its writer.
    /// Most ops are their own.
    OpId host = -1;
    /// The role that it is grouped under. Forward ops that are recomputed among the backward ones count as backward.
    OpRole phase = OpRole::Forward;
    bool communicates = false;
    bool hasKernel = false;
    /// For a host, its own and its guests'. Constants are left out, as is what a gradient reads only the shape of.
    std::vector<Operand> operands;
    std::vector<OpId> guests;
};

/// A program's ops, and the values between them that are worth drawing.
class OpGraph {
public:
    explicit OpGraph(ProgramPtr program);

    const ProgramPtr& programPtr() const { return m_program; }
    const Program& program() const { return *m_program; }
    const Dataflow& flow() const { return m_flow; }
    int size() const { return static_cast<int>(m_nodes.size()); }
    const OpNode& operator[](OpId id) const { return m_nodes[id]; }
    const Op& op(OpId id) const { return m_program->op(m_nodes[id].ref); }
    const Variable& variableOf(VersionId version) const {
        return m_program->variable(m_flow.version(version).variable);
    }
    /// The hosts that have this version among their operands.
    const std::vector<OpId>& usersOf(VersionId version) const { return m_users[version]; }
    /// What the op and its guests write, the result that matters most first; only those that are `wanted`, if given.
    std::vector<VersionId> resultsOf(OpId id, const std::function<bool(VersionId)>& wanted = {}) const;

private:
    void findPhases();
    void findHosts();
    void findOperands();

    ProgramPtr m_program;
    Dataflow m_flow;
    std::vector<OpNode> m_nodes;
    std::vector<std::vector<OpId>> m_users;
};

} // namespace shardscope::graph
