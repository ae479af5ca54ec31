#pragma once

#include "ops/registry.h"
#include "parallel/paddle3/passes.h"
#include "parallel/paddle3/spread.h"

namespace shardscope::pir_plan {

/// One sweep in program order: as in Paddle 3, an op follows from its operands and nothing flows backwards. But a feed
/// or a piece of state without a layout *waits*, and takes the one that its first reader needs.
class Completion {
public:
    Completion(Program& program, Context& context);
    Result<void> run();

private:
    // The sweep, and ops that Paddle placed: complete.cpp
    const std::optional<Layout>& layoutOf(VarId id) const { return m_program.variable(id).layout; }
    bool waits(VarId id) const;
    void setLayout(VarId id, const Layout& layout, std::string reason, VarId source = kNoVar);
    void settle(VarId id, const Layout& layout, std::string reason, VarId source = kNoVar);
    Result<void> completeBlock(int block, const ProcessMesh* fixed);
    bool isTyped(const Op& op) const;
    Result<void> completeOp(Op& op, const ProcessMesh* fixed);
    void adopt(Op& op, std::string_view whose);
    void settleOperand(const Op& op, VarId operand, const Layout& needed, VarId source);
    bool lacksRuleInPaddle(const Op& op) const;

    // Ops that our rules place: complete_rules.cpp
    const Op* forwardOf(const Op& op) const;
    static std::optional<Layout> forwardView(const Op& forward, const Port* port, std::size_t element);
    Preferences preferencesOf(const Op& op, const ProcessMesh& mesh, const Op* forward) const;
    int stageOf(const ProcessMesh& mesh) const;
    ProcessMesh meshOfOperands(const Op& op, const std::vector<VarId>& operands) const;
    Result<void> spread(Op& op, const ProcessMesh* fixed);
    void checkEvenGradient(const Op& op);
    void makeOwnPiece(Op& op) const;
    static void bindViews(const Op& op, const Pin& pin, Preferences& preferences);
    Result<void> checkViews(const Op& op, const Pin& pin, bool hasRule) const;

    // Nested blocks and their stacks: complete_blocks.cpp
    void push(const Op& op, const ProcessMesh* fixed);
    void pop(const Op& op);
    Op* yieldOf(int block);
    static std::vector<std::vector<Layout>> bySlot(const std::vector<Slot>& side, const std::vector<Layout>& layouts);
    Result<void> completeTypedControl(Op& op);
    void reportYield(const Op& op, VarId given, const Layout& wanted);
    void checkLoopValues(const Op& op);
    Result<ProcessMesh> meshOfControl(const Op& op);
    Result<void> spreadControl(Op& op, const ProcessMesh* fixed);

    Program& m_program;
    Context& m_context;
    Producers m_producers;
    Substitution m_pushed;
    ProcessMesh m_lastMesh;
    std::set<VarId> m_mutated;
    /// The meshes of feeds and parameters whose declaring op is pinned.
    std::map<VarId, ProcessMesh> m_homes;
    std::map<VarId, std::vector<const Op*>> m_readers;
    /// From a stack's inlet or outlet to the stack.
    Substitution m_stackOf;
    std::map<VarId, ProcessMesh> m_stackMeshes;
    std::map<VarId, Layout> m_saved;
};

} // namespace shardscope::pir_plan
