#include "parallel/paddle2/lowering.h"
#include "parallel/paddle2/rank_passes.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

class Pruner {
public:
    Pruner(const Planning& job, Rank rank, const Rings& rings)
        : m_job(job), m_whole(job.program), m_rank(rank), m_rings(rings), m_ids(m_whole.variables().size(), kNoVar),
          m_blocks(m_ids.size(), -1), m_lowering(m_program, rank, rings, [this](int level) { return lodFeed(level); }) {
        m_program.blocks.resize(m_whole.blocks.size());
        m_program.version = m_whole.version;
        m_program.file = m_whole.file;
        m_program.format = m_whole.format;
        for (int block = static_cast<int>(m_whole.blocks.size()); block-- > 0;) {
            m_program.blocks[block].parent = m_whole.blocks[block].parent;
            m_program.blocks[block].forward = m_whole.blocks[block].forward;
            for (const VarId id : m_whole.blocks[block].declared)
                m_blocks[id] = block;
        }
    }

    Program run() {
        for (int block = 0; block < std::ssize(m_whole.blocks); ++block)
            for (const Op& op : m_whole.blocks[block].ops)
                if (op.type == "reshard")
                    lower(op, block);
                else if (op.sharding->mesh.contains(m_rank) || isReader(op))
                    keep(op, block);
        for (std::size_t block = m_program.blocks.size(); block-- > 0;)
            for (Op& op : m_program.blocks[block].ops)
                if (listsItsOperands(op))
                    listBlockOperands(m_program, op);
        return std::move(m_program);
    }

private:
    /// The operands of a block with a gradient are left as they are: they go by position.
    bool listsItsOperands(const Op& op) const {
        return isOneOf(op.type, {"while", "conditional_block"}) && !op.blocks.empty() &&
               std::ranges::none_of(m_whole.blocks, [&](const Block& block) { return block.forward == op.blocks[0]; });
    }

    VarId local(VarId id) {
        if (m_ids[id] == kNoVar) {
            m_ids[id] = m_program.add(m_whole.variable(id), std::max(m_blocks[id], 0));
            if (!isTensor(m_whole.variable(id)) && m_blocks[id] == -1)
                m_program.blocks[0].declared.pop_back();
        }
        return m_ids[id];
    }

    VarId lodFeed(int level) {
        for (VarId id = 0; id < std::ssize(m_ids); ++id)
            if (m_whole.variable(id).feed && m_whole.variable(id).lodLevel == level)
                return local(id);
        return kNoVar;
    }

    void keep(const Op& whole, int block) {
        Op op{.type = whole.type,
              .inputs = whole.inputs,
              .outputs = whole.outputs,
              .attributes = whole.attributes,
              .blocks = whole.blocks,
              .role = whole.role,
              .source = whole.source,
              .line = whole.line,
              .origin = whole.origin,
              .reason = whole.reason};
        const bool listedLater = listsItsOperands(op);
        for (auto* side : {&op.inputs, &op.outputs})
            for (Slot& slot : *side) {
                if (listedLater && isOneOf(slot.name, {"X", "Input", "Out"}))
                    slot.variables.clear();
                for (VarId& id : slot.variables)
                    id = local(id);
            }
        if (const auto axis = op.attributes.integer("mesh_axis")) {
            const ProcessMesh& mesh = whole.sharding->mesh;
            op.attributes.erase("mesh_axis");
            if (op.type.starts_with("c_embedding")) {
                const std::int64_t rows = m_program.variable(op.input("W").front()).shape->front();
                op.attributes.set("start_index", rows * mesh.coordinatesOf(m_rank)[*axis], 9);
            } else {
                op.attributes.set("ring_id",
                                  std::int64_t{m_rings.idOf(groupAlong(mesh, m_rank, static_cast<int>(*axis)))}, 0);
                op.attributes.set("use_calc_stream", true, 6);
            }
        }
        m_program.blocks[block].ops.push_back(std::move(op));
    }

    /// A rank that gets no new piece goes on with the tensor itself: it has the right piece already, or Paddle has
    /// failed to bring it one.
    void lower(const Op& op, int block) {
        const Move& move = m_job.moves[*op.attributes.integer("move")];
        const VarId source = op.inputs[0].variables[0], target = op.outputs[0].variables[0];
        const auto found = move.plan->ranks.find(m_rank);
        const bool works = found != move.plan->ranks.end() && !found->second.steps.empty();
        const bool gets = works && found->second.result != kNoBuffer && found->second.result != found->second.source;
        if (gets && m_standIns.erase(target) > 0)
            m_ids[target] = kNoVar;
        if (works) {
            const VarId from = found->second.source == kNoBuffer ? kNoVar : local(source);
            m_lowering.lower(move, op, m_whole.variable(source), from, gets ? local(target) : kNoVar, block);
        }
        if (!gets && m_ids[target] == kNoVar && m_job.homeOf(target).mesh.contains(m_rank)) {
            m_ids[target] = local(source);
            m_standIns.insert(target);
        }
    }

    const Planning& m_job;
    const Program& m_whole;
    Rank m_rank;
    const Rings& m_rings;
    Program m_program;
    /// By variable of the whole job: the rank's own, and the block that declares it.
    std::vector<VarId> m_ids;
    std::vector<int> m_blocks;
    std::set<VarId> m_standIns;
    MoveLowering m_lowering;
};

void setSlot(std::vector<Slot>& all, std::string_view name, std::vector<VarId> variables) {
    const auto found = std::ranges::find(all, name, &Slot::name);
    if (found == all.end())
        all.push_back({std::string(name), std::move(variables)});
    else
        found->variables = std::move(variables);
}

} // namespace

RankSignatures::RankSignatures(const Planning& job) : m_job(job) {
    const auto note = [&](const ProcessMesh& mesh) {
        if (std::ranges::find(m_meshes, mesh) == m_meshes.end())
            m_meshes.push_back(mesh);
    };
    const auto noteCoordinate = [&](const ProcessMesh& mesh, int axis) {
        if (std::ranges::none_of(m_coordinates,
                                 [&](const GroupUse& use) { return use.axis == axis && use.mesh == mesh; }))
            m_coordinates.push_back({mesh, axis});
    };
    for (const Block& block : job.program.blocks)
        for (const Op& op : block.ops) {
            note(op.sharding->mesh);
            if (const auto axis = op.attributes.integer("mesh_axis"); axis && op.type.starts_with("c_embedding"))
                noteCoordinate(op.sharding->mesh, static_cast<int>(*axis));
        }
    for (const Op& op : job.request.startup ? job.request.startup->blocks[0].ops : std::vector<Op>())
        for (const VarId id : initialisesWhole(job, op) ? op.allOutputs() : std::vector<VarId>())
            if (const VarId own = job.program.find(job.request.startup->variable(id).name); own != kNoVar)
                for (const int axis : splitAxesOf(job.homeOf(own)))
                    noteCoordinate(job.homeOf(own).mesh, axis);
}

std::vector<std::int64_t> RankSignatures::of(Rank rank, const Rings& rings, GroupTable& groups) const {
    std::vector<std::int64_t> signature;
    for (const ProcessMesh& mesh : m_meshes)
        signature.push_back(mesh.contains(rank));
    for (const GroupUse& use : m_coordinates)
        signature.push_back(use.mesh.contains(rank) ? use.mesh.coordinatesOf(rank)[use.axis] : -1);
    for (std::size_t index = 0; index < m_job.groupUses.size(); ++index)
        if (const GroupUse& use = m_job.groupUses[index]; use.plan)
            MoveLowering::sign(*use.plan, rank, rings, signature);
        else
            signature.push_back(use.mesh.contains(rank) ? rings.idOf(*groups.lineOf(index, rank)) : -1);
    return signature;
}

Program pruneForRank(const Planning& job, Rank rank, const Rings& rings) {
    return Pruner(job, rank, rings).run();
}

void listBlockOperands(Program& program, Op& owner) {
    const Block& body = program.blocks[owner.blocks.front()];
    const std::set<VarId> inner(body.declared.begin(), body.declared.end());
    const auto outerOf = [&](std::vector<VarId> (Op::*operands)() const) {
        std::map<std::string_view, VarId> byName;
        for (const Op& op : body.ops)
            for (const VarId id : (op.*operands)())
                if (!inner.contains(id))
                    byName[program.variable(id).name] = id;
        std::vector<VarId> ids;
        for (const auto& [name, id] : byName)
            ids.push_back(id);
        return ids;
    };
    setSlot(owner.inputs, owner.type == "while" ? "X" : "Input", outerOf(&Op::allInputs));
    setSlot(owner.outputs, "Out", outerOf(&Op::allOutputs));
}

} // namespace shardscope::paddle2
