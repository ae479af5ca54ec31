#include "base/units.h"
#include "parallel/paddle2/passes.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

void pinOp(Planning& job, Op& op, const Layout& everywhere) {
    setAllViews(op, everywhere);
    for (const Operand& operand : operandsOf(op))
        job.setHome(operand.id, everywhere,
                    fmt::format("{} uses it in control flow that has a gradient, which runs unsplit on all ranks.",
                                describeOp(op)));
}

/// A gradient block reads its forward block's variables, so nothing may move inside either.
void pinBlocks(Planning& job) {
    const Layout everywhere = Layout::replicated(job.world);
    for (std::size_t block = 0; block < job.program.blocks.size(); ++block)
        for (Op& op : job.program.blocks[block].ops)
            if (block > 0 || !op.blocks.empty() || isOneOf(op.type, {"select_input", "select_output"}))
                pinOp(job, op, everywhere);
}

/// Only the taken branch writes its result, so that has to arrive before the choice, from inside the branch.
void placeBranchResults(Planning& job, Op& choice) {
    for (const Operand& operand : inputsOf(choice))
        if (operand.slot == "X" && job.homeOf(operand.id) != operand.view)
            job.setHome(operand.id, operand.view, fmt::format("{} reads it so.", describeOp(choice)));
}

/// An array cannot move, so all ops that touch one run on all its ranks.
void joinArrayUsers(Planning& job) {
    const auto forEachUse = [&](const auto& visit) {
        for (Block& block : job.program.blocks)
            for (Op& op : block.ops)
                if (op.sharding && op.blocks.empty())
                    for (const Operand& operand : operandsOf(op))
                        if (job.program.variable(operand.id).kind == VarKind::Array) {
                            visit(op, operand.id);
                            break;
                        }
    };
    forEachUse([&](Op& op, VarId array) {
        std::optional<Layout>& home = job.program.variable(array).layout;
        home = Layout::replicated(unionOf(home ? home->mesh : ProcessMesh(), op.sharding->mesh));
    });
    forEachUse([&](Op& op, VarId array) { setAllViews(op, job.homeOf(array)); });
}

/// Gives the ranks that have anything to do in `block`, as sender, receiver or to compute.
ProcessMesh widenBlock(Planning& job, int block, int& widened) {
    ProcessMesh ranks;
    for (Op& op : job.program.blocks[block].ops) {
        if (!op.sharding)
            continue;
        if (!op.blocks.empty()) {
            ProcessMesh mesh = op.sharding->mesh;
            for (const int inner : op.blocks)
                if (const ProcessMesh needed = widenBlock(job, inner, widened); !covers(mesh, needed))
                    mesh = unionOf(mesh, needed);
            widened += mesh != op.sharding->mesh;
            setAllViews(op, Layout::replicated(mesh));
            // A loop reads its condition anew in each turn, so the variable itself must be on all its ranks.
            for (const VarId condition : op.input("Condition"))
                if (const Layout& home = job.homeOf(condition); !covers(home.mesh, mesh) || !home.isReplicated())
                    job.setHome(condition, Layout::replicated(unionOf(home.mesh, mesh)),
                                fmt::format("Every rank of {} must know when to stop.", describeOp(op)));
        }
        if (block == 0)
            continue;
        ranks = unionOf(ranks, op.sharding->mesh);
        for (const Operand& operand : operandsOf(op))
            if (const std::optional<Layout>& home = job.program.variable(operand.id).layout)
                ranks = unionOf(ranks, home->mesh);
    }
    return ranks;
}

} // namespace

bool trainsInBlock(const Program& program, const Op& op) {
    const auto isTrained = [&](VarId id) { return program.variable(id).parameter || primalOf(program, id) != kNoVar; };
    return !op.blocks.empty() && op.role != OpRole::Forward &&
           (op.role == OpRole::Backward || std::ranges::any_of(op.allInputs(), isTrained));
}

std::string widenControlFlow(Planning& job) {
    if (!job.corrected)
        return "";
    if (std::ranges::any_of(job.program.blocks[0].ops, [&](const Op& op) { return trainsInBlock(job.program, op); })) {
        pinBlocks(job);
        joinArrayUsers(job);
        return "Runs the loops and branches, which have gradients, unsplit on all ranks.";
    }
    for (Block& block : job.program.blocks)
        for (Op& op : block.ops)
            if (op.type == "select_input" && op.sharding)
                placeBranchResults(job, op);
    joinArrayUsers(job);
    int widened = 0;
    widenBlock(job, 0, widened);
    return widened == 0 ? ""
                        : fmt::format("Extends {} to every rank that has work inside.",
                                      formatCount(widened, "loop or branch", "loops or branches"));
}

} // namespace shardscope::paddle2
