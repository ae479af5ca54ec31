#include "ops/control.h"
#include "parallel/paddle3/passes.h"
#include "sharding/mesh_algebra.h"

#include <algorithm>

namespace shardscope::pir_plan {
namespace {

class Pruning {
public:
    Pruning(const Program& program, Rank rank, Context& context)
        : m_whole(program), m_rank(rank), m_context(context), m_read(program.variables().size(), false),
          m_needed(program.variables().size(), false) {
        forEachOp(program, 0, [&](const Op& op) {
            for (const VarId id : op.allInputs())
                m_read[id] = true;
        });
    }

    Program run() {
        // State is also read in the next step, so an op may be needed by one that comes before it.
        while (sweep(0)) {
        }
        Program pruned;
        pruned.format = m_whole.format;
        pruned.file = m_whole.file;
        pruned.version = m_whole.version;
        for (const Variable& variable : m_whole.variables())
            pruned.add(variable);
        pruned.blocks.resize(m_whole.blocks.size());
        for (std::size_t block = 0; block < m_whole.blocks.size(); ++block) {
            std::ranges::copy_if(m_whole.blocks[block].arguments, std::back_inserter(pruned.blocks[block].arguments),
                                 [&](VarId id) { return holds(id); });
            for (const Op& op : m_whole.blocks[block].ops)
                if (m_kept.contains(&op))
                    pruned.blocks[block].ops.push_back(withOwnTensors(op));
        }
        return compacted(std::move(pruned));
    }

private:
    bool holds(VarId id) const {
        const std::optional<Layout>& layout = m_whole.variable(id).layout;
        return !layout || layout->mesh.contains(m_rank);
    }

    bool isOnRank(const Op& op) const { return op.sharding && op.sharding->mesh.contains(m_rank); }

    bool takesPart(const Op& op) const {
        const Control control = controlOf(op);
        if (control == Control::Yield || control == Control::StackPush || control == Control::StackPop || isOnRank(op))
            return true;
        bool inside = false;
        for (const int inner : op.blocks)
            forEachOp(m_whole, inner, [&](const Op& nested) { inside |= isOnRank(nested); });
        if (inside || (op.sharding && !op.sharding->mesh.empty()))
            return inside;
        // An unplaced op runs where its result is needed, and everywhere if the result is an end in itself.
        const std::vector<VarId> written = writesOf(m_whole, op);
        if (std::ranges::any_of(written, [&](VarId id) { return m_needed[id]; }))
            return true;
        return control == Control::None && std::ranges::none_of(written, [&](VarId id) {
                   return m_read[id] || m_whole.variable(id).name.starts_with('%');
               });
    }

    /// Whether it found more ops to keep.
    bool sweep(int block) {
        bool grew = false;
        const std::vector<Op>& ops = m_whole.blocks[block].ops;
        for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
            if (!m_kept.contains(&*op)) {
                if (!takesPart(*op))
                    continue;
                m_kept.insert(&*op);
                grew = true;
                for (const VarId id : op->allInputs())
                    m_needed[id] = true;
            }
            for (const int inner : op->blocks)
                grew |= sweep(inner);
        }
        return grew;
    }

    /// Lists, stacks and the values that a block passes on may span meshes; each rank keeps its own.
    Op withOwnTensors(Op op) {
        if (op.type == kReshard)
            return op;
        const Control control = controlOf(op);
        const bool passesOn = control != Control::None && !isDeclaration(op);
        const VarId condition = control == Control::If || control == Control::While ? conditionOf(op) : kNoVar;
        for (std::vector<Slot>* side : {&op.inputs, &op.outputs}) {
            for (Slot& slot : *side) {
                if (slot.variables.size() > 1 || passesOn)
                    std::erase_if(slot.variables, [&](VarId id) { return id != condition && !holds(id); });
                if (side == &op.inputs && !slot.variables.empty() && !holds(slot.variables.front()))
                    reportMissing(op, slot.variables.front());
            }
            if (passesOn)
                std::erase_if(*side, [](const Slot& slot) { return slot.variables.empty(); });
        }
        return op;
    }

    void reportMissing(const Op& op, VarId id) {
        constexpr std::string_view kCode = "value_not_on_rank";
        if (std::ranges::find(m_context.findings, kCode, &Finding::code) != m_context.findings.end())
            return;
        const Variable& variable = m_whole.variable(id);
        m_context.findings.push_back(
            {.severity = Severity::Error,
             .code = std::string(kCode),
             .message = fmt::format("Rank {} takes part in {}, but '{}' is only on mesh {}.", m_rank, op.shortType(),
                                    variable.name, compactText(variable.layout->mesh)),
             .evidence = {"Paddle moves an operand only where the op's distributed attribute asks for it."},
             .fix = "Call dist.reshard to bring the value to every mesh that the op uses.",
             .place = placeOf(m_whole, op)});
    }

    const Program& m_whole;
    Rank m_rank;
    Context& m_context;
    /// By any rank.
    std::vector<bool> m_read;
    std::vector<bool> m_needed;
    std::set<const Op*> m_kept;
};

} // namespace

Program prune(const Program& program, Rank rank, Context& context) {
    return Pruning(program, rank, context).run();
}

} // namespace shardscope::pir_plan
