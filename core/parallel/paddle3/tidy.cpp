#include "parallel/paddle3/passes.h"
#include "sharding/mesh_algebra.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

const Layout& sourceOf(const Op& reshard) {
    return reshard.sharding->inputs[0][0];
}

const Layout& targetOf(const Op& reshard) {
    return reshard.sharding->outputs[0][0];
}

class Tidying {
public:
    Tidying(Program& program, const Context& context) : m_program(program), m_context(context) {}

    /// Paddle splits and shares only in the outermost block.
    void tidyBlock(int block) {
        std::vector<Op> ops = std::move(m_program.blocks[block].ops);
        std::vector<Op> kept;
        bool updating = false;
        for (Op& op : ops) {
            substitute(m_program, op, m_replaced);
            if (block == 0 && m_context.request.pipeline && updating != (op.role == OpRole::Optimize))
                m_shared.clear();
            if (block == 0)
                updating = op.role == OpRole::Optimize;
            if (op.type == kReshard) {
                if (block == 0 && changesMeshAndPlacements(op))
                    crossFirst(op, kept);
                keep(std::move(op), block == 0, kept);
                continue;
            }
            for (const int inner : op.blocks)
                tidyBlock(inner);
            for (const VarId id : writesOf(m_program, op))
                m_shared.erase(id);
            kept.push_back(std::move(op));
        }
        m_program.blocks[block].ops = std::move(kept);
    }

private:
    /// Another planner is better left the whole move.
    bool changesMeshAndPlacements(const Op& op) const {
        const Layout &from = sourceOf(op), &to = targetOf(op);
        return m_context.placedByPaddle && m_context.planner() == "paddle3" && from.mesh != to.mesh &&
               from.mesh.axisCount() == to.mesh.axisCount() && from.placements != to.placements;
    }

    /// Sends the tensor as it is, and leaves `op` to change its placements on the new mesh.
    void crossFirst(Op& op, std::vector<Op>& kept) {
        const VarId input = firstInput(op);
        const Layout arrived{targetOf(op).mesh, sourceOf(op).placements};
        const VarId sent = addTemporary(m_program, input, "@RESHARD");
        m_program.variable(sent).layout = arrived;
        const std::string reason = fmt::format("'{}' crosses to mesh {} as it is, and changes its placements there.",
                                               m_program.variable(input).name, compactText(arrived.mesh));
        m_program.variable(sent).layoutReason = reason;
        const VarId there = keep(serving(op, reshardOp(m_program, input, sourceOf(op), sent), reason), true, kept);
        const Op rest = reshardOp(m_program, there, arrived, firstOutput(op));
        op.inputs = rest.inputs;
        op.sharding = rest.sharding;
    }

    /// Gives the variable that holds the moved tensor.
    VarId keep(Op op, bool share, std::vector<Op>& kept) {
        const VarId input = firstInput(op), output = firstOutput(op);
        if (!m_program.variable(output).persistable) {
            if (m_program.variable(input).layout == targetOf(op))
                return m_replaced[output] = input;
            if (share) {
                for (const VarId earlier : m_shared[input])
                    if (m_program.variable(earlier).layout == targetOf(op))
                        return m_replaced[output] = earlier;
                m_shared[input].push_back(output);
            }
        }
        kept.push_back(std::move(op));
        return output;
    }

    Program& m_program;
    const Context& m_context;
    Substitution m_replaced;
    /// For each variable, the results of its reshards since it was last written.
    std::map<VarId, std::vector<VarId>> m_shared;
};

} // namespace

void tidy(Program& program, const Context& context) {
    Tidying(program, context).tidyBlock(0);
}

} // namespace shardscope::pir_plan
