#include "base/units.h"
#include "parallel/paddle2/op_builder.h"
#include "parallel/paddle2/passes.h"
#include "parallel/paddle2/rules.h"

#include <algorithm>

namespace shardscope::paddle2 {
namespace {

bool isUpdate(const Op& op) {
    return op.role == OpRole::Optimize || op.role == OpRole::Other;
}

class UpdateCompleter {
public:
    explicit UpdateCompleter(Planning& job)
        : m_job(job), m_program(job.program), m_everywhere(Layout::replicated(job.world)) {}

    void complete(Op& op) {
        const VarId lead = isClipScalar(op) ? kNoVar : leadOf(op);
        const Layout layout = lead == kNoVar ? m_everywhere : m_job.homeOf(lead);
        setAllViews(op, Layout::replicated(layout.mesh));
        const bool splits = !layout.isReplicated() && canSplit(op, lead);
        for (const Operand& operand : operandsOf(op)) {
            const bool alike = lead != kNoVar && m_program.variable(operand.id).shape == m_program.variable(lead).shape;
            if (alike && splits)
                operand.view = layout;
            if (m_program.variable(operand.id).layout)
                continue;
            if (lead == kNoVar || operand.slot == "LearningRate" || operand.slot.ends_with("Tensor"))
                m_job.setHome(operand.id, m_everywhere, "All ranks keep their own copy of it for the update.");
            else
                m_job.setHome(operand.id, alike ? layout : operand.view,
                              fmt::format("{} uses it with '{}'.", describeOp(op), m_job.nameOf(lead)), lead);
        }
    }

private:
    /// The operand that the op follows: its parameter, else the first that is not on all ranks anyway.
    VarId leadOf(const Op& op) const {
        if (op.input("Param").size() > 1 || isOneOf(op.type, {"check_finite_and_unscale", "update_loss_scaling"}))
            return kNoVar;
        if (const auto parameter = op.input("Param"); !parameter.empty() && m_program.variable(parameter[0]).layout)
            return parameter.front();
        const std::vector<VarId> inputs = op.allInputs();
        if (op.type == "cast" && !inputs.empty() && elementCount(shapeOf(inputs.front())) == 1)
            return kNoVar;
        for (const VarId id : inputs)
            if (const std::optional<Layout>& home = m_program.variable(id).layout; home && *home != m_everywhere)
                return id;
        return kNoVar;
    }

    Shape shapeOf(VarId id) const { return m_program.variable(id).shape.value_or(Shape()); }

    bool canSplit(const Op& op, VarId lead) {
        const auto labels = labelsOf(m_program, op);
        const auto hasLabel = [](const Labels& operand) {
            return std::ranges::any_of(operand, [](int label) { return label != kWhole; });
        };
        if (labels && std::ranges::any_of(labels->inputs, hasLabel))
            return true;
        if (labels)
            m_job.defect({.severity = Severity::Warning,
                          .code = "split_changes_result",
                          .message = fmt::format("Paddle runs {} on each piece of '{}' alone, though it needs the norm "
                                                 "of the whole.",
                                                 describeOp(op), m_job.nameOf(lead)),
                          .fix = "Leave that parameter unsplit, or use an update that works element by element.",
                          .place = m_job.placeOf(op, lead)});
        return !m_job.corrected;
    }

    Planning& m_job;
    Program& m_program;
    Layout m_everywhere;
};

/// Hands the update each gradient in its parameter's layout, before the clip sees it. Paddle moves it only just before
/// the optimizer op.
void bringGradientsHome(Planning& job) {
    std::vector<Op>& ops = job.program.blocks[0].ops;
    const auto last = std::ranges::find(ops.rbegin(), ops.rend(), OpRole::Backward, &Op::role);
    if (last == ops.rend())
        return;
    std::map<VarId, VarId> copies;
    std::vector<Op> added;
    for (auto op = last.base(); op != ops.end(); ++op) {
        for (const VarId id : op->allInputs()) {
            const VarId primal = primalOf(job.program, id);
            if (primal == kNoVar || copies.contains(id) || !job.program.variable(primal).parameter ||
                !job.program.variable(id).layout || job.homeOf(id) == job.homeOf(primal))
                continue;
            const VarId copy = copies[id] = job.addLike(id, job.nameOf(id) + "@HOME", 0);
            const std::string reason = fmt::format("The update needs the gradient where '{}' is.", job.nameOf(primal));
            job.setHome(copy, job.homeOf(primal), reason, primal);
            added.push_back(OpBuilder("assign", OpRole::Backward, *op, reason).unary(id, copy).take());
            setAllViews(added.back(), job.homeOf(primal));
        }
        for (auto* side : {&op->inputs, &op->outputs})
            for (Slot& slot : *side)
                for (VarId& id : slot.variables)
                    if (const auto copy = copies.find(id); copy != copies.end())
                        id = copy->second;
    }
    ops.insert(last.base(), added.begin(), added.end());
}

/// The ranks' programs stack the squared norms and reduce them, where one device has a `sum`.
void stackNorms(Planning& job) {
    std::vector<Op>& ops = job.program.blocks[0].ops;
    for (std::size_t index = 0; index < ops.size(); ++index) {
        if (ops[index].type != "sum" || !isClipScalar(ops[index]) || ops[index].output("Out").empty())
            continue;
        const Op sum = ops[index];
        const VarId total = sum.output("Out").front();
        if (!std::ranges::all_of(sum.input("X"), [&](VarId id) { return job.program.variable(id).shape == Shape{1}; }))
            continue;
        const VarId stacked = job.addLike(total, "stack@CLIP", 0);
        job.program.variable(stacked).shape = Shape{std::ssize(sum.input("X")), 1};
        const std::string reason = "Adds up the squared norms that this rank counts.";
        ops[index] = OpBuilder("stack", OpRole::Optimize, sum, reason)
                         .input("X", sum.allInputs())
                         .output("Y", {stacked})
                         .int32("axis", 0)
                         .scope("/gradient_clip/")
                         .take();
        job.program.variable(total).shape = Shape();
        OpBuilder reduce("reduce_sum", OpRole::Optimize, sum, reason);
        reduce.unary(stacked, total).int32s("dim", {}).flag("keep_dim", false).flag("reduce_all", false);
        reduce.int32("in_dtype", -1).int32("out_dtype", -1).scope("/gradient_clip/");
        ops.insert(ops.begin() + static_cast<std::ptrdiff_t>(++index), reduce.take());
        for (const Op& op : ops)
            if (op.type == "sqrt" && op.allInputs() == std::vector{total})
                for (const VarId root : op.allOutputs())
                    job.program.variable(root).shape = Shape();
    }
}

} // namespace

std::string completeUpdate(Planning& job) {
    if (job.corrected)
        bringGradientsHome(job);
    stackNorms(job);
    UpdateCompleter completer(job);
    std::int64_t count = 0;
    for (Op& op : job.program.blocks[0].ops)
        if (isUpdate(op) && !op.sharding) {
            completer.complete(op);
            ++count;
        }
    // What is left is declared but never written, or stands in a block that no op runs.
    for (Block& block : job.program.blocks)
        for (Op& op : block.ops) {
            if (!op.sharding)
                setAllViews(op, Layout::replicated(job.world));
            for (const Operand& operand : operandsOf(op))
                if (!job.program.variable(operand.id).layout)
                    job.setHome(operand.id, operand.view, fmt::format("{} uses it so.", describeOp(op)));
        }
    for (VarId id = 0; id < std::ssize(job.program.variables()); ++id)
        if (!job.program.variable(id).layout)
            job.setHome(id, Layout::replicated(job.knownMeshes.front()), "No op uses it, so it is on the first mesh.");
    return count == 0 ? ""
                      : fmt::format("Puts {}, and the optimizer's state, where their parameters are.",
                                    formatCount(count, "update op"));
}

} // namespace shardscope::paddle2
