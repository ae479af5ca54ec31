#pragma once

#include "ops/registry.h"
#include "parallel/paddle3/edit.h"
#include "parallel/training_parts.h"

#include <set>

namespace shardscope::training {

/// Reverse-mode differentiation. Each reader of a variable adds a *term* to its gradient, and the terms are summed when
/// the sweep reaches the op that wrote it.
class Backward {
public:
    Backward(Program& program, Location where)
        : m_program(program), m_where(std::move(where)), m_dialect(dialectOf(program)) {}

    Result<std::vector<ParameterGradient>> run(VarId loss);

private:
    /// A block of gradient ops while it is built.
    struct Scope {
        int block = 0;
        std::vector<Op> ops;
        std::map<VarId, std::vector<VarId>> terms;
    };

    struct Stack {
        VarId stack = kNoVar;
        VarId inlet = kNoVar;
        VarId outlet = kNoVar;
    };

    std::string nameOf(VarId id) const { return m_program.variable(id).name; }

    // The sweep, and plain ops: training_backward.cpp
    std::vector<VarId> trainableParameters() const;
    bool varies(VarId id) const { return m_varies.contains(id); }

    void mark(const std::vector<VarId>& ids, bool obeysStop);
    void markVarying(int block);
    static const Port* portOfOperand(const Op& op, int index);
    void add(Scope& scope, const Op& forward, Op op, std::string reason, int flags = 0) const;
    VarId addTerm(Scope& scope, VarId of);
    VarId total(Scope& scope, VarId of, const Op& forward);
    VarId totalOrZeros(Scope& scope, VarId of, const Op& forward);
    Op seed(Scope& scope, VarId loss);
    Op spelledOut(Op op) const;
    Result<void> sweep(int block, Scope& scope);
    Result<void> checkStillThere(const Op& forward, const Op& gradient, const std::set<VarId>& overwritten) const;
    Result<void> differentiate(const Op& op, Scope& scope);
    void reverseReshard(const Op& op, Scope& scope);
    void reverseCall(const Op& op, std::string_view type, Scope& scope);
    Result<void> differentiatePlain(const Op& op, Scope& scope);

    // Branches and loops: training_blocks.cpp
    std::vector<VarId> varyingOf(std::vector<VarId> ids) const;
    std::vector<VarId> yieldedBy(int block) const;
    Scope openBlock(const Scope& parent, int forward);
    Stack addStack(const Op& owner);
    void closeBlock(Scope& inner, int forward, const Op& owner, const Stack& stack);
    Result<void> differentiateBranch(const Op& op, Scope& scope);
    VarId hasElements(Scope& scope, const Op& loop, const Stack& stack);
    Result<void> differentiateLoop(const Op& op, Scope& scope);

    Program& m_program;
    Location m_where;
    Dialect m_dialect;
    std::set<VarId> m_varies;
    std::map<VarId, std::vector<VarId>> m_lists;
    /// From a term to the variable whose gradient it is part of.
    pir_plan::Substitution m_owners;
    std::vector<Op> m_stacks;
};

} // namespace shardscope::training
