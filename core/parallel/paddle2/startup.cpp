#include "parallel/paddle2/op_builder.h"
#include "parallel/paddle2/rank_passes.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

/// The layout of a startup variable, if the main program has it split.
const Layout* splitOf(const Planning& job, VarId startupVariable) {
    const VarId id = job.program.find(job.request.startup->variable(startupVariable).name);
    return id == kNoVar || splitAxesOf(job.homeOf(id)).empty() ? nullptr : &job.homeOf(id);
}

/// The ops that lead to a variable which `main` has.
std::vector<const Op*> neededOps(const Program& startup, const Program& main) {
    std::set<VarId> needed;
    for (VarId id = 0; id < std::ssize(startup.variables()); ++id)
        if (main.find(startup.variable(id).name) != kNoVar)
            needed.insert(id);
    std::vector<const Op*> ops;
    for (auto op = startup.blocks[0].ops.rbegin(); op != startup.blocks[0].ops.rend(); ++op) {
        if (std::ranges::none_of(op->allOutputs(), [&](VarId id) { return needed.contains(id); }))
            continue;
        for (const VarId id : op->allInputs())
            needed.insert(id);
        ops.push_back(&*op);
    }
    std::ranges::reverse(ops);
    return ops;
}

class StartupBuilder {
public:
    StartupBuilder(const Planning& job, const Program& main, Rank rank) : m_job(job), m_main(main), m_rank(rank) {
        m_program.version = main.version;
    }

    void initialise(Op op) {
        const Program& source = *m_job.request.startup;
        const bool whole = initialisesWhole(m_job, op);
        std::vector<Op> cuts;
        for (Slot& slot : op.inputs)
            for (VarId& id : slot.variables)
                id = declare(source.variable(id));
        for (Slot& slot : op.outputs)
            for (VarId& id : slot.variables) {
                const Variable& original = source.variable(id);
                const Layout* layout = splitOf(m_job, id);
                id = declare(original);
                if (layout == nullptr || !layout->mesh.contains(m_rank))
                    continue;
                if (whole) {
                    Variable temporary{
                        .name = original.name + "@WHOLE", .dtype = original.dtype, .shape = original.shape};
                    const VarId piece = std::exchange(id, m_program.add(std::move(temporary)));
                    cuts.push_back(cutPiece(op, id, piece, *layout));
                } else if (op.attributes.has("shape")) {
                    op.attributes.set("shape", m_program.variable(id).shape.value_or(Shape()));
                    op.reason = "It makes only this rank's piece.";
                }
            }
        append(std::move(op));
        for (Op& cut : cuts)
            append(std::move(cut));
    }

    void broadcast(const Variable& parameter, const Rings& rings) {
        const Layout& home = *parameter.layout;
        const VarId id = m_program.find(parameter.name);
        if (id == kNoVar || !home.mesh.contains(m_rank))
            return;
        for (int axis = 0; axis < home.mesh.axisCount(); ++axis) {
            if (home.mesh.shape()[axis] == 1 || home.placements[axis].isShard())
                continue;
            OpBuilder builder("c_broadcast", OpRole::Forward, Op(),
                              fmt::format("The ranks along '{}' hold the same piece of '{}', and must start alike.",
                                          home.mesh.axisNames()[axis], parameter.name));
            append(
                builder.unary(id, id).onRing(rings.idOf(groupAlong(home.mesh, m_rank, axis))).int32("root", 0).take());
        }
    }

    Program take() { return std::move(m_program); }

private:
    void append(Op op) { m_program.blocks[0].ops.push_back(std::move(op)); }

    VarId declare(const Variable& variable) {
        const VarId own = m_main.find(variable.name);
        return m_program.add(own == kNoVar ? variable : m_main.variable(own));
    }

    Op cutPiece(const Op& cause, VarId whole, VarId piece, const Layout& layout) const {
        Shape axes, starts, ends;
        for (const Interval& interval : layout.regionOf(m_program.variable(whole).shape.value_or(Shape()), m_rank)) {
            axes.push_back(std::ssize(axes));
            starts.push_back(interval.start);
            ends.push_back(interval.end);
        }
        OpBuilder builder("slice", OpRole::Forward, cause, "Its initializer can only make the whole tensor.");
        builder.input("Input", {whole}).output("Out", {piece}).int32s("axes", axes).int32s("starts", starts);
        return builder.int32s("ends", ends)
            .int32s("infer_flags", Shape(axes.size(), 1))
            .int32s("decrease_axis", {})
            .take();
    }

    const Planning& m_job;
    const Program& m_main;
    Rank m_rank;
    Program m_program;
};

} // namespace

bool initialisesWhole(const Planning& job, const Op& op) {
    const auto isSplit = [&](VarId id) { return splitOf(job, id) != nullptr; };
    const bool sizedByAttribute = op.attributes.has("shape") && op.type != "assign_value" && op.allInputs().empty();
    return !sizedByAttribute && std::ranges::any_of(op.allOutputs(), isSplit) &&
           std::ranges::none_of(op.allInputs(), isSplit);
}

Program startupForRank(const Planning& job, const Program& main, Rank rank, const Rings& rings) {
    StartupBuilder builder(job, main, rank);
    if (!job.request.startup)
        return builder.take();
    for (const Op* op : neededOps(*job.request.startup, main))
        builder.initialise(*op);
    for (const VarId id : job.parametersInUse)
        builder.broadcast(job.program.variable(id), rings);
    Program startup = builder.take();
    startup.file = job.request.startup->file;
    return startup;
}

} // namespace shardscope::paddle2
