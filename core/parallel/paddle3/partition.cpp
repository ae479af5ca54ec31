#include "ops/evaluate.h"
#include "parallel/paddle3/passes.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

class Partition {
public:
    Partition(Program& program, const Context& context)
        : m_program(program), m_context(context), m_asPaddle(context.placedByPaddle && context.planner() == "paddle3") {
        forEachOp(program, 0, [&](const Op& op) {
            for (const VarId operand : op.allInputs())
                ++m_uses[operand];
        });
    }

    void run() {
        partitionBlock(0, {});
        for (Block& block : m_program.blocks)
            std::erase_if(block.ops,
                          [&](const Op& op) { return op.type == kReshard && m_dropped.contains(firstOutput(op)); });
    }

private:
    /// A block while it is rewritten.
    struct Scope {
        int block = 0;
        std::vector<Op> ops;
        /// Variables that hold the same value in other layouts.
        std::map<VarId, std::vector<VarId>> copies;
    };

    const std::optional<Layout>& layoutOf(VarId id) const { return m_program.variable(id).layout; }
    std::string nameOf(VarId id) const { return m_program.variable(id).name; }

    void partitionBlock(int block, std::map<VarId, std::vector<VarId>> copies) {
        Scope scope{.block = block, .copies = std::move(copies)};
        std::vector<Op> ops = std::move(m_program.blocks[block].ops);
        bool updating = false;
        for (Op& op : ops) {
            // Under a pipeline the update cannot see a micro-batch's temporaries.
            if (m_context.request.pipeline && updating != (op.role == OpRole::Optimize))
                scope.copies.clear();
            updating = op.role == OpRole::Optimize;
            partitionOp(scope, std::move(op));
        }
        m_program.blocks[block].ops = std::move(scope.ops);
    }

    void partitionOp(Scope& scope, Op op) {
        if (!op.blocks.empty()) {
            if (m_context.spread.contains(op.origin))
                bringCaptures(scope, op);
            forget(scope, writesOf(m_program, op));
            for (const int inner : op.blocks)
                partitionBlock(inner, scope.copies);
        }
        if (op.type == kReshard) {
            keepReshard(scope, std::move(op));
            return;
        }
        const std::vector<OpAlias> aliases = aliasesOf(op);
        std::vector<OpAlias> copied;
        if (op.sharding)
            copied = reshardOperands(scope, op, aliases);
        forget(scope, op.allOutputs());
        for (const OpAlias& alias : aliases)
            if (alias.writes)
                forget(scope, {alias.input});
        const std::size_t position = scope.ops.size();
        scope.ops.push_back(op);
        if (op.sharding) {
            const Substitution made = reshardResults(scope, position);
            std::ranges::reverse(copied);
            for (const OpAlias& alias : copied)
                writeBack(scope, op, made.contains(alias.output) ? made.at(alias.output) : alias.output, alias.input);
        }
    }

    void keepReshard(Scope& scope, Op op) {
        const VarId input = firstInput(op), output = firstOutput(op);
        op.sharding =
            reshardOp(m_program, input, layoutOf(input).value_or(Layout::replicated(layoutOf(output)->mesh)), output)
                .sharding;
        if (layoutOf(input))
            m_movedFrom[output] = input;
        scope.ops.push_back(std::move(op));
    }

    static void forget(Scope& scope, const std::vector<VarId>& written) {
        for (const VarId id : written)
            scope.copies.erase(id);
    }

    /// Only the ranks of a nested block's mesh enter it, so what it reads from other meshes must arrive before.
    void bringCaptures(Scope& scope, Op& op) {
        const ProcessMesh& mesh = op.sharding->mesh;
        Substitution brought;
        for (const VarId id : capturesOf(m_program, op))
            if (layoutOf(id) && layoutOf(id)->mesh != mesh)
                brought[id] = operandAs(scope, op, id, carriedTo(mesh, *layoutOf(id), m_program.variable(id).shape));
        substitute(m_program, op, brought);
    }

    /// State that is written in place goes first, and the other operands from left to right. Gives the aliases whose
    /// operand was replaced by a copy.
    std::vector<OpAlias> reshardOperands(Scope& scope, Op& op, const std::vector<OpAlias>& aliases) {
        std::vector<OpAlias> copied;
        for (const bool inPlace : {true, false})
            for (std::size_t slot = 0; slot < std::min(op.inputs.size(), op.sharding->inputs.size()); ++slot) {
                std::vector<VarId>& operands = op.inputs[slot].variables;
                for (std::size_t i = 0; i < std::min(operands.size(), op.sharding->inputs[slot].size()); ++i) {
                    const VarId id = operands[i];
                    const Layout& needed = op.sharding->inputs[slot][i];
                    if (needed.mesh.empty() || (layoutOf(id) ? *layoutOf(id) == needed : needed.isReplicated()))
                        continue;
                    const auto alias =
                        std::ranges::find_if(aliases, [&](const OpAlias& a) { return a.writes && a.input == id; });
                    if (!inPlace) {
                        operands[i] = operandAs(scope, op, id, needed);
                        release(id, operands[i], operands.size() == 1);
                    } else if (alias != aliases.end() && layoutOf(id) &&
                               (m_program.variable(id).persistable || !m_context.placedByPaddle)) {
                        operands[i] = move(scope, op, id, needed, whyNeeded(op, id, needed));
                        if (alias->output != id)
                            copied.push_back(*alias);
                    }
                }
            }
        return copied;
    }

    /// Paddle drops a reshard that has lost its last reader, unless it lost it to a list.
    void release(VarId old, VarId now, bool mayDrop) {
        ++m_uses[now];
        if (--m_uses[old] == 0 && m_asPaddle && mayDrop && m_movedFrom.contains(old)) {
            m_dropped.insert(old);
            --m_uses[m_movedFrom[old]];
        }
    }

    std::string whyNeeded(const Op& op, VarId id, const Layout& needed) const {
        const Layout from = layoutOf(id).value_or(Layout::replicated(needed.mesh));
        if (m_context.withoutRule.contains(op.origin) && !from.isReplicated())
            return fmt::format("{} has no sharding rule, so it needs '{}' whole, which is {}.", op.shortType(),
                               nameOf(id), from.text());
        return fmt::format("{} needs '{}' as {}, but it is {}.", op.shortType(), nameOf(id),
                           from.mesh == needed.mesh ? needed.placementsText() : needed.text(), from.text());
    }

    /// Paddle starts again from before an earlier reshard. Our own choice is the nearest copy: one that is as needed,
    /// else one that has already crossed to the mesh or been reduced.
    VarId operandAs(Scope& scope, const Op& op, VarId id, const Layout& needed) {
        VarId source = id;
        if (m_asPaddle) {
            if (const auto from = m_movedFrom.find(id);
                from != m_movedFrom.end() && layoutOf(from->second)->mesh.axisCount() == layoutOf(id)->mesh.axisCount())
                source = from->second;
        } else {
            for (const VarId copy : scope.copies[id]) {
                const Layout& layout = *layoutOf(copy);
                if (layout == needed)
                    return copy;
                if (layout.mesh == needed.mesh && layoutOf(source) &&
                    (layoutOf(source)->mesh != needed.mesh || (layoutOf(source)->hasPartial() && !layout.hasPartial())))
                    source = copy;
            }
        }
        if (layoutOf(source) == needed)
            return source;
        const VarId copy = move(scope, op, source, needed, whyNeeded(op, source, needed));
        scope.copies[id].push_back(copy);
        return copy;
    }

    VarId move(Scope& scope, const Op& served, VarId input, const Layout& to, std::string reason) {
        const VarId output = addTemporary(m_program, input, "@RESHARD", scope.block);
        Variable& moved = m_program.variable(output);
        moved.layout = to;
        moved.layoutReason = reason;
        moved.layoutSource = nameOf(input);
        const Layout from = layoutOf(input).value_or(Layout::replicated(to.mesh));
        scope.ops.push_back(serving(served, reshardOp(m_program, input, from, output), std::move(reason)));
        if (m_context.withoutRule.contains(served.origin) && to.isReplicated() &&
            std::ranges::any_of(from.placements, &Placement::isShard))
            scope.ops.back().attributes.set("no_rule", true);
        ++m_uses[input];
        return output;
    }

    /// Each result that is not as the op makes it gets a new variable, and a reshard into the old one. Paddle puts
    /// each directly after the op, so the last result's comes first.
    Substitution reshardResults(Scope& scope, std::size_t position) {
        const OpSharding sharding = *scope.ops[position].sharding;
        Substitution made;
        for (std::size_t slot = std::min(scope.ops[position].outputs.size(), sharding.outputs.size()); slot-- > 0;)
            for (std::size_t i = 0; i < sharding.outputs[slot].size(); ++i) {
                Op& op = scope.ops[position];
                const Layout& layout = sharding.outputs[slot][i];
                const VarId id = i < op.outputs[slot].variables.size() ? op.outputs[slot].variables[i] : kNoVar;
                if (id == kNoVar || layout.mesh.empty() || !layoutOf(id) || *layoutOf(id) == layout)
                    continue;
                const VarId local = op.outputs[slot].variables[i] = made[id] =
                    addTemporary(m_program, id, "@LOCAL", scope.block);
                m_program.variable(local).layout = layout;
                m_program.variable(local).layoutReason = fmt::format("{} makes it so.", op.shortType());
                scope.ops.push_back(serving(op, reshardOp(m_program, local, layout, id),
                                            fmt::format("{} makes '{}' as {}, but it is to be {}.", op.shortType(),
                                                        nameOf(id), layout.text(), layoutOf(id)->text())));
                m_movedFrom[id] = local;
                ++m_uses[local];
                if (!layout.hasPartial())
                    scope.copies[id].push_back(local);
            }
        return made;
    }

    /// All there is to ZeRO stage 1: the op updated a piece, which is gathered and written over the whole.
    void writeBack(Scope& scope, const Op& op, VarId result, VarId target) {
        const std::string reason =
            fmt::format("{} updated a copy of '{}' as {}, which must go back as {}.", op.shortType(), nameOf(target),
                        layoutOf(result)->text(), layoutOf(target)->text());
        const VarId back = move(scope, op, result, Layout(*layoutOf(target)), reason);
        const VarId written = addTemporary(m_program, target, "@NEW", scope.block);
        scope.ops.push_back(serving(op, pirOp("pd_op.assign_out_", {back, target}, {written}), reason));
        shardAsVariables(m_program, scope.ops.back());
    }

    Program& m_program;
    const Context& m_context;
    bool m_asPaddle;
    std::map<VarId, int> m_uses;
    /// From a reshard's result to its operand.
    Substitution m_movedFrom;
    std::set<VarId> m_dropped;
};

} // namespace

Op reshardOp(const Program& program, VarId input, const Layout& from, VarId output) {
    const Layout& to = *program.variable(output).layout;
    Op op = pirOp(kReshard, {input}, {output});
    std::set<Rank> ranks(from.mesh.ranks().begin(), from.mesh.ranks().end());
    ranks.insert(to.mesh.ranks().begin(), to.mesh.ranks().end());
    op.sharding = {.mesh = from.mesh == to.mesh ? to.mesh : ProcessMesh::line({ranks.begin(), ranks.end()}),
                   .inputs = {{from}},
                   .outputs = {{to}}};
    return op;
}

void partition(Program& program, const Context& context) {
    Partition(program, context).run();
}

} // namespace shardscope::pir_plan
