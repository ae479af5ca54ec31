#include "parallel/paddle2/op_builder.h"
#include "parallel/paddle2/rank_passes.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

bool isSquaredNorm(const Op& op) {
    return op.type == "squared_l2_norm" && op.role == OpRole::Optimize && !op.input("X").empty();
}

bool isRoot(const Op& op) {
    return op.type == "sqrt" && isClipScalar(op) && !op.input("X").empty();
}

/// Paddle looks for the clip only among the update ops that end the program. A gradient's move in between has the
/// backward role, and hides it.
const Op* moveAfterClip(const Program& program) {
    const std::vector<Op>& ops = program.blocks[0].ops;
    const auto found = std::find_if(std::ranges::find_if(ops, isRoot), ops.end(),
                                    [](const Op& op) { return op.role != OpRole::Optimize; });
    return found == ops.end() ? nullptr : &*found;
}

/// Paddle's test: every group has all ranks, and nothing is reduced or sent but gradients.
bool looksDataParallel(const Program& program, const Rings& rings, std::size_t world) {
    return std::ranges::all_of(rings.groups(), [&](const Members& group) { return group->size() == world; }) &&
           std::ranges::none_of(program.blocks[0].ops, [](const Op& op) {
               return isOneOf(op.type, {"send_v2", "recv_v2"}) ||
                      (op.type == "c_allreduce_sum" &&
                       op.attributes.string("op_namescope") != "/auto_parallel/data_parallel");
           });
}

bool isFirstHolder(const Layout& layout, Rank rank) {
    if (!layout.mesh.contains(rank))
        return false;
    const Shape coordinates = layout.mesh.coordinatesOf(rank);
    for (std::size_t axis = 0; axis < coordinates.size(); ++axis)
        if (coordinates[axis] != 0 && !layout.placements[axis].isShard())
            return false;
    return true;
}

} // namespace

GlobalNormClip::GlobalNormClip(Planning& job) : m_job(job) {
    for (const Op& op : job.program.blocks[0].ops) {
        if (isRoot(op))
            m_sqrt = &op;
        if (isSquaredNorm(op)) {
            const Layout& home = job.homeOf(op.input("X").front());
            m_allReplicated = m_allReplicated && home.isReplicated() && covers(home.mesh, job.world);
        }
    }
}

std::vector<bool> GlobalNormClip::countedBy(Rank rank, const Program& program, const Rings& rings) {
    if (const Op* move = m_job.corrected ? nullptr : moveAfterClip(program))
        m_job.defect({.severity = Severity::Error,
                      .code = "clip_after_reshard",
                      .message = "A gradient is moved back among the optimizer's ops, where Paddle's clip pass stops "
                                 "looking: the norm is not added up over the ranks, and ops use deleted variables.",
                      .evidence = {move->reason},
                      .fix = "Annotate that parameter as its op wants it, so that it needs no reshard.",
                      .place = m_job.placeOf(*move)});
    if (std::ranges::none_of(program.blocks[0].ops, [](const Op& op) { return !op.input("Param").empty(); }))
        m_job.refuse(
            {.severity = Severity::Error,
             .code = "clip_without_parameters",
             .message = fmt::format("Paddle's clip pass raises ValueError on rank {}, which has no parameter.", rank),
             .fix = "Give every mesh a layer with parameters, or do without the clip.",
             .place = m_job.placeOf(*m_sqrt)});
    const std::size_t world = m_job.world.ranks().size();
    const bool byTurns = m_job.corrected ? m_allReplicated : looksDataParallel(program, rings, world);
    if (byTurns && !m_allReplicated && world > 1)
        m_job.defect({.severity = Severity::Warning,
                      .code = "clip_misses_pieces",
                      .message = "Paddle's clip takes the job for pure data parallelism and counts each parameter on "
                                 "one rank only, so the global norm misses the pieces on the others.",
                      .fix = "Follow the column-split layer by a row-split one, or clip by value.",
                      .place = m_job.placeOf(*m_sqrt)});

    // By turns, each parameter goes to the rank with the fewest elements so far.
    std::vector<std::int64_t> loads;
    std::vector<bool> counted;
    for (const Op& op : program.blocks[0].ops) {
        if (!isSquaredNorm(op))
            continue;
        const Variable& gradient = program.variable(op.input("X").front());
        if (!byTurns) {
            counted.push_back(isFirstHolder(*gradient.layout, rank));
            continue;
        }
        if (loads.size() < world)
            loads.push_back(0);
        const auto lightest = std::ranges::min_element(loads);
        *lightest += elementCount(gradient.shape.value_or(Shape()));
        counted.push_back(lightest - loads.begin() == rank);
    }
    return counted;
}

Program GlobalNormClip::apply(Program program, const std::vector<bool>& counted) const {
    const bool hidden = !m_job.corrected && moveAfterClip(program) != nullptr;
    // The terms of the norm and their sums, by name, and whether this rank has each.
    std::map<std::string, bool> terms;
    for (const Op& op : m_job.program.blocks[0].ops)
        for (const VarId id : isSquaredNorm(op) ? op.allOutputs() : std::vector<VarId>())
            terms[m_job.nameOf(id)] = false;
    const auto isTerm = [&](VarId id) { return terms.contains(program.variable(id).name); };
    const auto isAbsent = [&](VarId id) { return isTerm(id) && !terms[program.variable(id).name]; };

    std::vector<Op>& ops = program.blocks[0].ops;
    std::size_t next = 0;
    for (Op& op : std::exchange(ops, {})) {
        bool kept = true;
        if (isRoot(op) && !hidden) {
            const VarId total = op.input("X").front();
            if (isAbsent(total)) {
                program.variable(total).shape = Shape{1};
                ops.push_back(
                    OpBuilder("fill_constant", OpRole::Optimize, op, "This rank counts no piece, and adds zero.")
                        .filling(total, {1}, program.variable(total).dtype, 0)
                        .scope("/gradient_clip_pass")
                        .take());
            }
            if (m_job.world.ranks().size() > 1)
                ops.push_back(OpBuilder("c_allreduce_sum", OpRole::Optimize, op,
                                        "The global norm of the clip adds up the pieces that each rank counts.")
                                  .unary(total, total)
                                  .onRing(0)
                                  .flag("use_model_parallel", false)
                                  .scope("/auto_parallel/global_norm_synchorization")
                                  .take());
        } else if (isSquaredNorm(op) || (!hidden && std::ranges::any_of(op.allInputs(), isTerm))) {
            // Where the clip is hidden, what is left still reads the dropped terms, and fails as it does in Paddle.
            for (Slot& slot : op.inputs)
                std::erase_if(slot.variables, isAbsent);
            kept = isSquaredNorm(op) ? counted[next++] : !op.allInputs().empty();
            for (const VarId id : op.allOutputs()) {
                terms[program.variable(id).name] = kept;
                if (op.type == "stack" && kept)
                    program.variable(id).shape = Shape{std::ssize(op.input("X")), 1};
            }
        }
        if (kept)
            ops.push_back(std::move(op));
    }
    return program;
}

} // namespace shardscope::paddle2
