#include "ops/evaluate.h"
#include "ops/registry.h"
#include "parallel/paddle3/passes.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

bool spellsOutShape(const Op& op) {
    const OpSchema* schema = schemaOf(op);
    return schema != nullptr &&
           (schema->name == "reshape" || schema->name == "expand" ||
            (schema->pattern == OpPattern::Source && (schema->inputIndex("shape") >= 0 || op.attributes.has("shape"))));
}

/// The number of ranks that share the axes which a `mean_grad` spreads its gradient over.
std::int64_t ranksAlongMean(const Op& op) {
    const int gradient = inputSlotOf(op, "out_grad");
    if (gradient < 0 || op.sharding->outputs.empty() || op.sharding->outputs[0].empty())
        return 1;
    const Layout& made = op.sharding->outputs[0][0];
    std::int64_t ranks = 1;
    for (int axis = 0; axis < made.mesh.axisCount(); ++axis)
        if (made.placements[axis].isShard() && !op.sharding->inputs[gradient][0].placements[axis].isShard())
            ranks *= made.mesh.shape()[axis];
    return ranks;
}

class Densifying {
public:
    Densifying(Program& program, Rank rank, const Context& context) : m_program(program), m_context(context) {
        for (VarId id = 0; id < std::ssize(program.variables()); ++id) {
            Variable& variable = program.variable(id);
            if (!variable.layout || !variable.shape || !variable.layout->mesh.contains(rank))
                continue;
            const Shape local = shapeOf(variable.layout->regionOf(*variable.shape, rank));
            if (local != *variable.shape)
                m_split.insert(id);
            variable.shape = local;
        }
    }

    void run() {
        for (int block = 0; block < std::ssize(m_program.blocks); ++block) {
            std::vector<Op> ops;
            for (Op& op : m_program.blocks[block].ops) {
                if (m_split.contains(firstOutput(op)))
                    localize(op, block, ops);
                op.sharding.reset();
                op.attributes.erase("op_dist_attr");
                ops.push_back(std::move(op));
            }
            m_program.blocks[block].ops = std::move(ops);
        }
    }

private:
    void localize(Op& op, int block, std::vector<Op>& before) {
        const Shape local = *m_program.variable(firstOutput(op)).shape;
        const std::string_view name = canonicalName(op);
        if (op.type == "pd_op.data") {
            op.attributes.set("shape", local);
        } else if (name == "squeeze") {
            op = serving(op,
                         pirOp("pd_op.reshape", {firstInput(op)}, {firstOutput(op)}, attributesOf({{"shape", local}})),
                         "A squeeze would also drop an axis of which this rank holds one element.");
        } else if (spellsOutShape(op)) {
            setCanonicalAttribute(op, "shape", local);
            op.reason = "Its shape is that of this rank's piece.";
        } else if ((name == "mean_grad" || name == "mean_all_grad") && m_context.spread.contains(op.origin)) {
            divideByWholeCount(op, block, before);
        }
    }

    /// The kernel divides by the number of elements that it sees, which is only this rank's share.
    void divideByWholeCount(Op& op, int block, std::vector<Op>& before) {
        const std::int64_t ranks = ranksAlongMean(op);
        if (ranks == 1)
            return;
        const VarId gradient = inputOf(op, "out_grad");
        const VarId share = addTemporary(m_program, gradient, "@SHARE", block);
        m_program.variable(share).layout.reset();
        before.push_back(serving(
            op, pirOp("pd_op.scale", {gradient}, {share}, attributesOf({{"scale", 1 / static_cast<double>(ranks)}})),
            fmt::format("The mean is over the elements of {} ranks, but its gradient op counts only this rank's.",
                        ranks)));
        op.inputs[inputSlotOf(op, "out_grad")].variables = {share};
    }

    Program& m_program;
    const Context& m_context;
    std::set<VarId> m_split;
};

} // namespace

void makeDense(Program& program, Rank rank, const Context& context) {
    Densifying(program, rank, context).run();
}

} // namespace shardscope::pir_plan
