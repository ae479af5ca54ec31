// An op that sums over a split axis leaves each rank with a term of the result: a row-parallel matmul in the forward
// pass, and in the backward pass the gradient of any operand that is whole where the op is split. A corrected plan
// settles every such term. Paddle settles those of a fixed list, and we note where that list is wrong for the job.

#include "base/units.h"
#include "parallel/paddle2/labels.h"
#include "parallel/paddle2/op_builder.h"
#include "parallel/paddle2/passes.h"

#include <algorithm>
#include <cmath>

namespace shardscope::paddle2 {
namespace {

using MeshAxes = std::set<int>;

MeshAxes splitAxesOf(const std::vector<Operand>& operands) {
    MeshAxes axes;
    for (const Operand& operand : operands)
        axes.merge(paddle2::splitAxesOf(operand.view));
    return axes;
}

MeshAxes without(MeshAxes axes, const MeshAxes& others) {
    std::erase_if(axes, [&](int axis) { return others.contains(axis); });
    return axes;
}

std::int64_t rankCount(const ProcessMesh& mesh, const MeshAxes& axes) {
    std::int64_t count = 1;
    for (const int axis : axes)
        count *= mesh.shape()[axis];
    return count;
}

bool isMatmul(std::string_view type) {
    return isOneOf(type.substr(0, type.find("_grad")), {"matmul_v2", "matmul", "mul"});
}

class Synchroniser {
public:
    explicit Synchroniser(Planning& job) : m_job(job), m_program(job.program) {
        for (const Block& block : m_program.blocks)
            for (const Op& op : block.ops)
                for (const VarId id : op.allInputs())
                    m_read.insert(id);
    }

    void run(int block) {
        for (Op& op : std::exchange(m_program.blocks[block].ops, {})) {
            m_after.clear();
            std::vector<Op> deliveries = redirectOutputs(op, block);
            const bool recomputed = op.role == OpRole::Backward && op.type != "assign" &&
                                    m_job.request.main->op(op.origin).role == OpRole::Forward;
            if (op.role == OpRole::Forward || recomputed) {
                settleResult(op, block == 0 && deliveries.empty());
                noteParameters(op);
            } else if (op.role == OpRole::Backward && op.blocks.empty()) {
                m_job.corrected ? settleGradients(op) : settleGradientsLikePaddle(op);
            }
            std::vector<Op>& ops = m_program.blocks[block].ops;
            ops.push_back(std::move(op));
            std::ranges::move(m_after, std::back_inserter(ops));
            std::ranges::move(deliveries, std::back_inserter(ops));
        }
    }

    std::int64_t allReduces() const { return m_allReduces; }

private:
    /// Lets an op whose result lives elsewhere write a temporary, which an `assign` then reads like any other input.
    std::vector<Op> redirectOutputs(Op& op, int block) {
        std::vector<Op> deliveries;
        if ((!m_job.corrected && op.role != OpRole::Optimize) || !op.blocks.empty() || isReader(op))
            return deliveries;
        for (const Operand& operand : outputsOf(op)) {
            const Layout home = m_job.homeOf(operand.id);
            if (!isTensor(m_program.variable(operand.id)) || home == operand.view ||
                (home.isReplicated() && operand.view.isReplicated() && covers(operand.view.mesh, home.mesh)))
                continue;
            const std::string reason =
                fmt::format("{} makes '{}' as {}, but it lives as {}.", describeOp(op), m_job.nameOf(operand.id),
                            m_job.describe(operand.view), m_job.describe(home));
            const VarId local = m_job.addLike(operand.id, m_job.nameOf(operand.id) + "@LOCAL", block);
            m_job.setHome(local, operand.view, reason, operand.id);
            deliveries.push_back(OpBuilder("assign", op.role, op, reason).unary(local, operand.id).take());
            setAllViews(deliveries.back(), home);
            operand.id = local;
        }
        return deliveries;
    }

    void allReduce(const Op& cause, const Operand& operand, int axis, bool dataParallel, std::string_view why) {
        const ProcessMesh& mesh = operand.view.mesh;
        OpBuilder builder("c_allreduce_sum", cause.role, cause,
                          fmt::format("Each rank along '{}' has only a term of '{}', since {}.", mesh.axisNames()[axis],
                                      m_job.nameOf(operand.id), why));
        builder.unary(operand.id, operand.id).int32("mesh_axis", axis).flag("use_model_parallel", !dataParallel);
        m_after.push_back(
            builder.scope(dataParallel ? "/auto_parallel/data_parallel" : "/auto_parallel/tensor_parallel").take());
        setAllViews(m_after.back(), operand.view);
        m_job.useGroups(mesh, axis);
        ++m_allReduces;
    }

    void divide(const Op& cause, const Operand& operand, std::int64_t by, std::string reason) {
        m_after.push_back(OpBuilder("scale", cause.role, cause, std::move(reason))
                              .scaling(operand.id, 1.0 / static_cast<double>(by))
                              .scope("/auto_parallel/data_parallel")
                              .take());
        setAllViews(m_after.back(), operand.view);
    }

    void settleResult(Op& op, bool mayStayPartial) {
        if (!op.blocks.empty())
            return;
        const std::vector<Operand> outputs = outputsOf(op);
        const MeshAxes summed = without(splitAxesOf(inputsOf(op)), splitAxesOf(outputs));
        if (!m_job.corrected)
            followLocalResults(op);
        if (summed.empty() || outputs.empty() || op.type == "shape")
            return;
        const Operand& result = outputs.front();
        const bool isEmbedding = op.type.starts_with("lookup_table");
        const auto labels = labelsOf(m_program, op);
        const ReduceOp reduce = labels ? labels->reduce : ReduceOp::Sum;
        const bool isRead = m_read.contains(result.id) || !mayStayPartial;
        if (isMatmul(op.type) || isEmbedding || (m_job.corrected && isRead)) {
            const std::string why = fmt::format(
                "{} {}", describeOp(op), isEmbedding ? "finds only the ids in its own rows" : "sums over a split axis");
            for (const int axis : summed)
                allReduce(op, result, axis, false, why);
            if (reduce == ReduceOp::Avg)
                divide(op, result, rankCount(result.view.mesh, summed),
                       "Turns the sum of the ranks' means into a mean.");
            return;
        }
        // Paddle's ranks each report their own value, and the user takes the mean.
        for (const int axis : summed)
            if (isFloating(m_program.variable(result.id).dtype))
                m_job.partial[result.id][axis] = m_job.corrected ? reduce : ReduceOp::Avg;
    }

    /// A value that each rank takes over its own rows stays right through linear ops, and through no others.
    void followLocalResults(Op& op) {
        std::vector<VarId> local;
        for (const VarId id : op.allInputs())
            if (m_job.partial.contains(id) && m_job.homeOf(id).mesh == op.sharding->mesh)
                local.push_back(id);
        if (local.empty())
            return;
        const auto terms = m_job.partial[local.front()];
        bool linear = isOneOf(op.type, {"scale", "assign", "cast", "sum", "elementwise_add", "elementwise_sub", "mean",
                                        "reduce_mean", "reduce_sum", "reshape2", "stack", "concat"}) ||
                      (local.size() == 1 && op.type == "elementwise_mul") ||
                      (op.type == "elementwise_div" && std::ranges::count(local, op.allInputs().back()) == 0);
        for (const Operand& result : outputsOf(op))
            for (const auto& [axis, reduce] : terms) {
                linear = linear && !result.view.placements[axis].isShard();
                if (!result.view.placements[axis].isShard() && isFloating(m_program.variable(result.id).dtype) &&
                    m_job.homeOf(result.id) == result.view)
                    m_job.partial[result.id][axis] = reduce;
            }
        if (linear)
            return;
        m_scaleIsUnknown = true;
        m_job.defect(
            {.severity = Severity::Warning,
             .code = "local_reduction",
             .message = fmt::format("{} reads '{}', which each rank has reduced over its own part only; Paddle "
                                    "does not combine the parts.",
                                    describeOp(op), m_job.nameOf(local.front())),
             .fix = "If the whole batch must count, pin the reduction's operand unsplit with shard_op.",
             .place = m_job.placeOf(op, local.front())});
    }

    void noteParameters(Op& op) {
        for (const VarId id : op.type == "while" ? std::vector<VarId>() : op.allInputs()) {
            if (!m_program.variable(id).parameter || !m_broadcast.insert(id).second)
                continue;
            m_job.parametersInUse.push_back(id);
            const Layout& home = m_job.homeOf(id);
            for (int axis = 0; axis < home.mesh.axisCount(); ++axis)
                if (home.mesh.shape()[axis] > 1 && !home.placements[axis].isShard())
                    m_job.useGroups(home.mesh, axis);
        }
    }

    bool isOfParameter(VarId gradient) const {
        const VarId primal = primalOf(m_program, gradient);
        return primal != kNoVar && m_program.variable(primal).parameter;
    }

    /// The gradient of a mean divides by the rank's own count, and so is too large by this much.
    static std::int64_t meanExcess(Op& op) {
        if (!isOneOf(op.type, {"reduce_mean_grad", "mean_grad"}))
            return 1;
        MeshAxes kept;
        for (const Operand& operand : inputsOf(op))
            if (operand.slot == "Out@GRAD")
                kept = paddle2::splitAxesOf(operand.view);
        return rankCount(op.sharding->mesh, without(splitAxesOf(outputsOf(op)), kept));
    }

    static MeshAxes termAxes(Op& op, const Operand& gradient) {
        return without(splitAxesOf(operandsOf(op)), paddle2::splitAxesOf(gradient.view));
    }

    void settleGradients(Op& op) {
        const std::string why = fmt::format("{} sees only that rank's piece", describeOp(op));
        for (const bool parameters : {true, false})
            for (const Operand& gradient : outputsOf(op)) {
                if (!isTensor(m_program.variable(gradient.id)) || isOfParameter(gradient.id) != parameters)
                    continue;
                for (const int axis : termAxes(op, gradient))
                    allReduce(op, gradient, axis, parameters, why);
                if (const std::int64_t excess = meanExcess(op); excess > 1)
                    divide(op, gradient, excess,
                           "The mean was over this rank's part, but the gradient is of the whole.");
            }
    }

    /// The mesh axes over which Paddle averages the op's parameter gradients.
    MeshAxes paddlesAxes(Op& op, const Operand& gradient) const {
        std::optional<int> leading;
        const std::vector<Operand> inputs = inputsOf(op);
        const auto incoming =
            std::ranges::find_if(inputs, [](const Operand& in) { return in.slot.ends_with("@GRAD"); });
        if (incoming == inputs.end())
            return {};
        const int axes = axisCountOf(m_program.variable(incoming->id));
        const int own = axisCountOf(m_program.variable(gradient.id));
        if (isMatmul(op.type) && gradient.slot != "Y@GRAD")
            return {};
        if (op.type == "matmul_v2_grad")
            leading = own <= 2 ? axes - 1 : axes - own;
        else if (op.type == "lookup_table_v2_grad")
            leading = axes - 1;
        else if (op.type == "elementwise_add_grad")
            leading = gradient.slot == "Y@GRAD" ? axes - own : 0;
        else if (op.type == "layer_norm_grad")
            leading = static_cast<int>(op.attributes.integer("begin_norm_axis").value_or(1));

        const auto splittingFirst = [](const Layout& view, int count) {
            MeshAxes found = paddle2::splitAxesOf(view);
            std::erase_if(found, [&](int axis) { return view.placements[axis].axis >= count; });
            return found;
        };
        if (leading)
            return splittingFirst(incoming->view, *leading);
        for (const Operand& in : inputs)
            if (primalOf(m_program, in.id) == kNoVar && !m_program.variable(in.id).parameter)
                if (MeshAxes batch = splittingFirst(in.view, 1); !batch.empty())
                    return batch;
        return {};
    }

    /// The mesh axis that splits the columns of a matmul's weight, if only its columns are split.
    MeshAxes columnAxes(Op& op) const {
        const bool transposed =
            op.attributes.flag("trans_y").value_or(op.attributes.flag("transpose_Y").value_or(false));
        for (const Operand& operand : inputsOf(op)) {
            if (!isMatmul(op.type) || operand.slot != "Y" || !m_program.variable(operand.id).parameter)
                continue;
            const DimsMapping mapping = operand.view.mapping(2);
            if (mapping[transposed] == -1 && mapping[!transposed] != -1)
                return {mapping[!transposed]};
        }
        return {};
    }

    void settleGradientsLikePaddle(Op& op) {
        const std::vector<Operand> gradients = outputsOf(op);
        const std::string why = fmt::format("{} sees only that rank's piece", describeOp(op));
        std::vector<MeshAxes> settled;
        for (const Operand& gradient : gradients)
            settled.push_back(isOfParameter(gradient.id) ? paddlesAxes(op, gradient) : MeshAxes());
        for (int axis = 0; axis < op.sharding->mesh.axisCount(); ++axis)
            for (std::size_t i = 0; i < gradients.size(); ++i)
                if (settled[i].contains(axis)) {
                    allReduce(op, gradients[i], axis, true, why);
                    divide(op, gradients[i], op.sharding->mesh.shape()[axis],
                           "Paddle averages the ranks' gradients, as is right for a loss that is their mean.");
                }

        const double incoming = incomingScale(op) * static_cast<double>(meanExcess(op));
        for (std::size_t i = 0; i < gradients.size(); ++i) {
            const Operand& gradient = gradients[i];
            m_scales[gradient.id] = incoming / static_cast<double>(rankCount(op.sharding->mesh, settled[i]));
            if (gradient.slot == "X@GRAD")
                for (const int axis : columnAxes(op)) {
                    allReduce(op, gradient, axis, false, fmt::format("{} has only some columns", describeOp(op)));
                    settled[i].insert(axis);
                }
            if (!isTensor(m_program.variable(gradient.id)) || !m_read.contains(gradient.id))
                continue;
            if (settled[i] != termAxes(op, gradient))
                reportUnsettled(op, gradient, settled[i]);
            else if (isOfParameter(gradient.id) && !m_scaleIsUnknown && std::abs(m_scales[gradient.id] - 1) > 1e-9)
                reportScale(op, gradient.id);
        }
    }

    /// By how much the gradients that the op reads exceed the true ones. Of several, the one that is not right.
    double incomingScale(Op& op) {
        std::set<double> scales;
        for (const VarId id : op.allInputs())
            if (const auto found = m_scales.find(id); found != m_scales.end())
                scales.insert(found->second);
        if (scales.size() > 1 && !m_scaleIsUnknown)
            m_job.defect({.severity = Severity::Warning,
                          .code = "gradient_scaled_wrongly",
                          .message = fmt::format("{} joins gradients that are {:g} and {:g} times their true size, "
                                                 "because parts of the loss are split differently.",
                                                 describeOp(op), *scales.begin(), *scales.rbegin()),
                          .fix = std::string(kScaleFix),
                          .place = m_job.placeOf(op)});
        return scales.empty() ? 1 : *scales.rbegin();
    }

    void reportScale(const Op& op, VarId gradient) {
        const double scale = m_scales[gradient];
        m_job.defect({.severity = Severity::Warning,
                      .code = "gradient_scaled_wrongly",
                      .message = fmt::format("The gradient of '{}' comes out {:g} times its true size.",
                                             m_job.nameOf(primalOf(m_program, gradient)), scale),
                      .evidence = {"Paddle divides by the number of ranks that split the layer's batch, whether or not "
                                   "the loss is a mean that is split as many ways."},
                      .fix = std::string(kScaleFix),
                      .place = m_job.placeOf(op, gradient),
                      .details = {{"factor", scale}}});
    }

    void reportUnsettled(Op& op, const Operand& gradient, const MeshAxes& settled) {
        const MeshAxes missing = without(termAxes(op, gradient), settled);
        const int axis = missing.empty() ? *without(settled, termAxes(op, gradient)).begin() : *missing.begin();
        m_scaleIsUnknown = true;
        m_job.defect({.severity = Severity::Warning,
                      .code = "gradient_not_synchronised",
                      .message = fmt::format(
                          fmt::runtime(missing.empty() ? "After {}, Paddle adds up '{}' along '{}', where the "
                                                         "ranks hold different pieces of it."
                                                       : "{} leaves each rank only a term of '{}' along '{}', "
                                                         "and Paddle does not add them up."),
                          describeOp(op), m_job.nameOf(gradient.id), op.sharding->mesh.axisNames()[axis]),
                      .fix = "Pin that op's operands unsplit along that mesh axis with shard_op.",
                      .place = m_job.placeOf(op, gradient.id)});
    }

    static constexpr std::string_view kScaleFix =
        "Make the loss a mean, and keep the batch split the same way in every layer and in the loss; shard_op on the "
        "loss stops Paddle from gathering the batch there.";

    Planning& m_job;
    Program& m_program;
    std::set<VarId> m_read;
    std::set<VarId> m_broadcast;
    /// What goes right after the op in hand.
    std::vector<Op> m_after;
    /// Each gradient as a multiple of the true one.
    std::map<VarId, double> m_scales;
    /// An earlier defect has made the gradients something other than multiples of the true ones.
    bool m_scaleIsUnknown = false;
    std::int64_t m_allReduces = 0;
};

void checkLeftOperands(Planning& job) {
    for (const Op& op : job.program.blocks[0].ops) {
        if (op.type != "matmul_v2_grad" || op.input("X").empty() || op.sharding->mesh.ranks().size() == 1)
            continue;
        if (const VarId x = op.input("X").front(); job.program.variable(x).parameter)
            job.refuse({.severity = Severity::Error,
                        .code = "parameter_on_the_left",
                        .message = fmt::format("Paddle cannot partition {}, whose left operand '{}' is a parameter.",
                                               describeOp(op), job.nameOf(x)),
                        .fix = "Swap the operands and transpose them, so that the parameter is on the right.",
                        .place = job.placeOf(op, x)});
    }
}

} // namespace

std::string synchronise(Planning& job) {
    checkLeftOperands(job);
    Synchroniser synchroniser(job);
    for (int block = 0; block < std::ssize(job.program.blocks); ++block)
        synchroniser.run(block);
    return synchroniser.allReduces() == 0
               ? "No op leaves the ranks with terms to add up."
               : fmt::format("Adds {} for results and gradients of which each rank has only a term.",
                             formatCount(synchroniser.allReduces(), "all_reduce"));
}

} // namespace shardscope::paddle2
