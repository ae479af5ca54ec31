// Decides where tensors move. A corrected plan has one rule: an op reads a copy wherever its view is not the tensor's
// home. Paddle has exceptions to it, several of which are defects.

#include "base/units.h"
#include "parallel/paddle2/moves.h"
#include "parallel/paddle2/passes.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

/// If some meshes have only a part of the ranks, Paddle forgets those that have all.
void forgetGlobalMeshes(std::vector<ProcessMesh>& meshes) {
    ProcessMesh all;
    for (const ProcessMesh& mesh : meshes)
        all = unionOf(all, mesh);
    const auto isGlobal = [&](const ProcessMesh& mesh) { return mesh.ranks().size() == all.ranks().size(); };
    if (!std::ranges::all_of(meshes, isGlobal))
        std::erase_if(meshes, isGlobal);
}

class Resharder {
public:
    explicit Resharder(Planning& job) : m_job(job), m_program(job.program), m_planner(job) {}

    Result<void> run(int block) {
        m_block = block;
        m_copies.clear();
        for (Op& op : std::exchange(m_program.blocks[block].ops, {})) {
            // The update runs once for many micro-batches, and so cannot read their copies.
            if (m_job.corrected && op.role == OpRole::Optimize)
                std::erase_if(m_copies, [](const auto& entry) { return entry.second.role != OpRole::Optimize; });
            if (!isClipScalar(op) && !isReader(op))
                SS_TRY(moveInputs(op));
            noteWrites(op);
            std::vector<Op> deliveries = deliverOutputs(op);
            ops().push_back(std::move(op));
            std::move(deliveries.rbegin(), deliveries.rend(), std::back_inserter(ops()));
        }
        m_planner.endBlock();
        return {};
    }

    /// Paddle runs a branch only on the mesh of its condition.
    void checkBranches() {
        for (const Block& block : m_program.blocks)
            for (const Op& op : block.ops) {
                if (op.type != "conditional_block" || op.blocks.empty())
                    continue;
                for (const Op& inner : m_program.blocks[op.blocks.front()].ops) {
                    if (covers(op.sharding->mesh, inner.sharding->mesh) &&
                        (inner.type != "reshard" || covers(op.sharding->mesh, inner.sharding->inputs[0][0].mesh)))
                        continue;
                    fails(op, kNoVar, "branch_across_meshes",
                          fmt::format("The branch of {} has work for ranks outside {}, but only that mesh runs it: "
                                      "that work is never done, and a send to it hangs.",
                                      describeOp(op), m_job.describe(op.sharding->mesh)),
                          "Keep each branch on the mesh of its condition.");
                    break;
                }
            }
    }

private:
    struct Copy {
        Layout view;
        VarId id = kNoVar;
        int version = 0;
        OpRole role = OpRole::Forward;
    };
    struct Writes {
        int version = 0;
        OpRef origin;
        ProcessMesh mesh;
    };

    std::vector<Op>& ops() { return m_program.blocks[m_block].ops; }

    void fails(const Op& op, VarId id, std::string code, std::string message, std::string fix, bool raises = false) {
        Finding finding{.severity = Severity::Error,
                        .code = std::move(code),
                        .message = std::move(message),
                        .fix = std::move(fix),
                        .place = m_job.placeOf(op, id)};
        raises ? m_job.refuse(std::move(finding)) : m_job.defect(std::move(finding));
    }

    void noteWrites(Op& op) {
        const bool recomputed =
            op.role == OpRole::Backward && m_job.request.main->op(op.origin).role == OpRole::Forward;
        for (const VarId id : op.allOutputs()) {
            Writes& writes = m_writes[id];
            writes = {writes.version + (m_job.corrected || !recomputed), op.origin, op.sharding->mesh};
        }
    }

    Result<void> moveInputs(Op& op) {
        std::vector<Operand> operands = inputsOf(op);
        std::vector<const Operand*> byName;
        for (const Operand& operand : operands)
            if (isTensor(m_program.variable(operand.id)))
                byName.push_back(&operand);
        std::ranges::stable_sort(byName, {}, [&](const Operand* operand) { return m_job.nameOf(operand->id); });
        for (const Operand* operand : byName) {
            const bool isCondition = operand->slot == "Cond" || operand->slot == "Condition";
            if (m_job.corrected) {
                if ((op.blocks.empty() || operand->slot == "Cond") && mustMove(operand->id, operand->view))
                    operand->id = SS_TRY(copyFor(op, operand->id, {operand->view}, operand->view));
            } else if (op.blocks.empty()) {
                if (const std::vector<Layout> targets = paddlesTargets(op, operand->id, operand->view);
                    !targets.empty())
                    operand->id = SS_TRY(copyFor(op, operand->id, targets, operand->view));
            } else if (isCondition) {
                checkCondition(op, operand->id);
            } else {
                SS_TRY(moveForBlock(op, operand->id));
            }
        }
        return {};
    }

    bool mustMove(VarId id, const Layout& view) const {
        const Layout& home = m_job.homeOf(id);
        if (home == view || (home.isReplicated() && view.isReplicated() && covers(home.mesh, view.mesh)))
            return false;
        // A rank is fed by its place in its own mesh, which says which piece it gets only if it has no other mesh.
        const bool isFedThere = m_program.variable(id).feed && !m_writes.contains(id) &&
                                home.mesh.shape() == view.mesh.shape() && home.placements == view.placements &&
                                !overlap(home.mesh, view.mesh) &&
                                std::ranges::all_of(m_job.knownMeshes, [&](const ProcessMesh& mesh) {
                                    return mesh == view.mesh || !overlap(mesh, view.mesh);
                                });
        return !isFedThere;
    }

    /// The copy that `op` reads in place of `id`; one that an earlier op asked for serves again.
    Result<VarId> copyFor(const Op& op, VarId id, const std::vector<Layout>& targets, const Layout& view) {
        const Writes writes = m_writes.contains(id) ? m_writes[id] : Writes();
        for (auto [copy, end] = m_copies.equal_range(id); copy != end; ++copy) {
            if (copy->second.view != view || (m_job.corrected && copy->second.version != writes.version))
                continue;
            if (copy->second.version != writes.version)
                reportStale(op, id, "was written again after Paddle moved it, yet {} reads the old copy");
            return copy->second.id;
        }
        const std::string name = m_job.nameOf(id);
        const VarId copy = m_job.addLike(id, fmt::format("{}@RESHARD_{}", name, m_copyCounts[id]++), m_block);
        m_job.setHome(copy, view, fmt::format("It is '{}', moved for {}.", name, describeOp(op)), id);
        const bool isLateGradient = !m_job.corrected && op.role == OpRole::Optimize && name.ends_with("GRAD");
        const OpRole role = isLateGradient ? OpRole::Backward : op.role;
        const int key = m_cacheKeys.try_emplace({id, writes.version}, m_cacheKeys.size()).first->second;
        for (const Layout& target : targets)
            ops().push_back(SS_TRY(m_planner.move(id, copy, target, {op, writes.origin, role, key})));
        m_copies.emplace(id, Copy{view, copy, writes.version, role});
        return copy;
    }

    void reportStale(const Op& op, VarId id, std::string_view what) {
        m_job.defect(
            {.severity = Severity::Warning,
             .code = "stale_reshard_copy",
             .message = fmt::format("'{}' {}.", m_job.nameOf(id), fmt::format(fmt::runtime(what), describeOp(op))),
             .fix = "Write the new value to a new variable, or annotate the tensor as its readers want it.",
             .place = m_job.placeOf(op, id)});
    }

    /// The layouts into which Paddle moves an input. An op whose mesh is a union of others gets it on each of those.
    std::vector<Layout> paddlesTargets(const Op& op, VarId id, const Layout& view) {
        const Variable& variable = m_program.variable(id);
        const Layout& home = m_job.homeOf(id);
        const std::vector<ProcessMesh>& known = m_job.knownMeshes;
        const bool onUnion = std::ranges::find(known, home.mesh) == known.end();
        std::vector<Layout> targets;
        for (const ProcessMesh& mesh : known)
            if (mesh.ranks().size() < view.mesh.ranks().size() && overlap(mesh, view.mesh))
                targets.push_back(Layout::replicated(mesh));
        if ((onUnion && !home.isReplicated()) || (!targets.empty() && !view.isReplicated())) {
            fails(op, id, "split_on_union_mesh",
                  fmt::format("Paddle takes {} for a union of smaller meshes, where nothing may be split, but {} has "
                              "'{}' split there.",
                              m_job.describe(targets.empty() ? home.mesh : view.mesh), describeOp(op), variable.name),
                  "Use meshes that have no rank in common.", true);
            return {};
        }
        if (targets.empty())
            targets.push_back(view);
        else
            checkUnionOp(op, id, targets);
        const int axes = axisCountOf(variable);
        std::erase_if(targets, [&](const Layout& target) {
            const bool alike = home.mapping(axes) == target.mapping(axes);
            const bool fed =
                variable.feed && home.mesh != target.mesh && home.mesh.ranks().size() == target.mesh.ranks().size();
            if (axes > 0 && home != target && !fed && !(onUnion && (!alike || covers(home.mesh, target.mesh))))
                return false;
            checkUnmoved(op, id, target, fed);
            return true;
        });
        return targets;
    }

    void checkUnionOp(const Op& op, VarId id, const std::vector<Layout>& targets) {
        const Layout& home = m_job.homeOf(id);
        for (const Rank rank : op.sharding->mesh.ranks())
            if (std::ranges::none_of(targets, [&](const Layout& target) { return target.mesh.contains(rank); }) &&
                !(home.isReplicated() && (home.mesh.contains(rank) || m_program.variable(id).feed)))
                return fails(
                    op, id, "union_op_misses_input",
                    fmt::format(
                        "Rank {} does not get '{}' for {}: Paddle brings it only to the smaller meshes inside {}.",
                        rank, m_job.nameOf(id), describeOp(op), m_job.describe(op.sharding->mesh)),
                    "Use meshes that have no rank in common.");
    }

    void checkUnmoved(const Op& op, VarId id, const Layout& target, bool fed) {
        const Variable& variable = m_program.variable(id);
        const Layout& home = m_job.homeOf(id);
        if (axisCountOf(variable) == 0) {
            const auto written = m_writes.find(id);
            if (!fed && !covers(written == m_writes.end() ? home.mesh : written->second.mesh, target.mesh))
                fails(op, id, "scalar_not_moved",
                      fmt::format("{} reads the scalar '{}' on {}, but Paddle never moves a scalar between meshes.",
                                  describeOp(op), variable.name, m_job.describe(target.mesh)),
                      "Reshape it to [1] before it leaves its mesh.");
        } else if (home != target && localShape(*variable.shape, home) != localShape(*variable.shape, target)) {
            fails(op, id, fed ? "feed_not_resharded" : "union_tensor_not_split",
                  fmt::format("{} needs '{}' as {}, but gets a piece of {}: Paddle never reshards {}.", describeOp(op),
                              variable.name, m_job.describe(target), m_job.describe(home),
                              fed ? "a feed for a mesh of as many ranks" : "a tensor on a union of meshes"),
                  "Pass it through an assign on its own mesh first, or let both meshes see it alike.");
        }
    }

    void checkCondition(const Op& op, VarId id) {
        if (!m_job.homeOf(id).isReplicated())
            fails(op, id, "split_condition",
                  fmt::format("Paddle refuses {}, because its condition '{}' is split.", describeOp(op),
                              m_job.nameOf(id)),
                  "Annotate the condition, and what it is computed from, as unsplit.", true);
        else if (const auto written = m_writes.find(id);
                 written != m_writes.end() && !covers(written->second.mesh, op.sharding->mesh) &&
                 (axisCountOf(m_program.variable(id)) == 0 || !covers(m_job.homeOf(id).mesh, op.sharding->mesh)))
            fails(op, id, "condition_not_moved",
                  fmt::format("{} runs on {}, but Paddle does not bring its condition '{}' there.", describeOp(op),
                              m_job.describe(op.sharding->mesh), m_job.nameOf(id)),
                  "Compute the condition on that mesh, from tensors of shape [1].");
    }

    /// Moves a block's input before the block, once for each way that its ops want it. Only a loop's ops are then
    /// pointed at the copies; a branch asks again inside.
    Result<void> moveForBlock(const Op& owner, VarId id) {
        std::vector<Op>& body = m_program.blocks[owner.blocks.front()].ops;
        VarId first = kNoVar;
        for (Op& inner : body)
            for (const Operand& operand : inputsOf(inner)) {
                if (operand.id != id || !inner.blocks.empty())
                    continue;
                const std::vector<Layout> targets = paddlesTargets(inner, id, operand.view);
                if (targets.empty())
                    continue;
                const VarId copy = SS_TRY(copyFor(inner, id, targets, operand.view));
                if (owner.type == "while") {
                    operand.id = copy;
                    first = first == kNoVar ? copy : first;
                }
            }
        if (first == kNoVar)
            return {};
        for (Op& inner : body)
            for (const Operand& operand : outputsOf(inner))
                if (operand.id == id) {
                    operand.id = first;
                    reportStale(owner, id, "keeps its old value, because {} reads and writes a moved copy of it");
                }
        return {};
    }

    std::vector<Op> deliverOutputs(Op& op) {
        std::vector<Op> deliveries;
        if (m_job.corrected || op.role == OpRole::Optimize || !op.blocks.empty() || isReader(op) ||
            isOneOf(op.type, {"write_to_array", "read_from_array", "nop", "depend"}))
            return deliveries;
        for (const Operand& operand : outputsOf(op)) {
            const Layout& home = m_job.homeOf(operand.id);
            const int axes = axisCountOf(m_program.variable(operand.id));
            if (axes == 0 || home == operand.view)
                continue;
            const auto others =
                std::ranges::count_if(home.mesh.ranks(), [&](Rank rank) { return !operand.view.mesh.contains(rank); });
            const bool paired = others == 0 || others == std::ssize(operand.view.mesh.ranks());
            if (home.mapping(axes) != operand.view.mapping(axes) || (!paired && !home.isReplicated()))
                fails(op, operand.id, "output_layout_differs",
                      fmt::format("Paddle raises an error, because {} writes '{}' as {} while the tensor is {}, and it "
                                  "cannot reshard a result.",
                                  describeOp(op), m_job.nameOf(operand.id), m_job.describe(operand.view),
                                  m_job.describe(home)),
                      "Annotate the tensor as its writer makes it, and pin its reader to the other layout.", true);
            else if (std::optional<Op> delivery = m_planner.deliver(operand.id, operand.view, op))
                deliveries.push_back(std::move(*delivery));
        }
        return deliveries;
    }

    Planning& m_job;
    Program& m_program;
    MovePlanner m_planner;
    int m_block = 0;
    std::multimap<VarId, Copy> m_copies;
    std::map<VarId, Writes> m_writes;
    std::map<VarId, int> m_copyCounts;
    std::map<std::pair<VarId, int>, int> m_cacheKeys;
};

} // namespace

Result<std::string> insertReshards(Planning& job) {
    forgetGlobalMeshes(job.knownMeshes);
    Resharder resharder(job);
    for (int block = 0; block < std::ssize(job.program.blocks); ++block)
        SS_TRY(resharder.run(block));
    resharder.checkBranches();
    for (const auto& [id, axes] : job.partial)
        for (const auto& [axis, reduce] : axes)
            if (Layout& layout = *job.program.variable(id).layout; axis < std::ssize(layout.placements))
                layout.placements[axis] = Placement::partial(reduce);
    return job.moves.empty() ? "Every op sees its operands as they are laid out, so nothing moves."
                             : fmt::format("Adds {} where an op wants a tensor in another layout.",
                                           formatCount(std::ssize(job.moves), "move"));
}

} // namespace shardscope::paddle2
