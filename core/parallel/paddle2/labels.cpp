#include "parallel/paddle2/labels.h"

#include "base/text.h"
#include "parallel/paddle2/planning.h"

#include <algorithm>
#include <numeric>

namespace shardscope::paddle2 {
namespace {

/// Labels the operands of one op. Every axis starts whole, and a slot that the op lacks acts as a scalar.
class Labeller {
public:
    struct Axes {
        std::string_view slot;
        bool output = false;
        Shape shape;
        Labels labels;

        int count() const { return static_cast<int>(shape.size()); }
        /// Axes that the operand lacks are passed over, so a file with odd shapes only gets fewer splits.
        void set(std::int64_t axis, int label) {
            if (axis >= 0 && axis < count())
                labels[axis] = label;
        }
        int counted(std::int64_t axis) const { return static_cast<int>(axis < 0 ? axis + count() : axis); }
    };

    Labeller(const Program& program, const Op& op) : m_op(op) {
        for (const bool output : {false, true})
            for (const Slot& slot : output ? op.outputs : op.inputs)
                for (const VarId id : slot.variables) {
                    const Variable& variable = program.variable(id);
                    const int count = axisCountOf(variable);
                    m_all.push_back({slot.name, output, count > 0 ? *variable.shape : Shape(), Labels(count, kWhole)});
                }
    }

    std::vector<Axes>& all() { return m_all; }
    Axes& operator[](std::string_view slot) {
        const auto found = std::ranges::find(m_all, slot, &Axes::slot);
        return found == m_all.end() ? m_absent : *found;
    }
    /// The operand in the first of these slots that the op has.
    Axes& firstOf(std::initializer_list<std::string_view> names) {
        for (const std::string_view name : names)
            if (has(name))
                return (*this)[name];
        return m_absent;
    }
    bool has(std::string_view slot) const { return std::ranges::find(m_all, slot, &Axes::slot) != m_all.end(); }
    std::int64_t integer(std::string_view name, std::int64_t fallback) const {
        return m_op.attributes.integer(name).value_or(fallback);
    }
    std::vector<std::int64_t> integers(std::string_view name) const {
        return m_op.attributes.integers(name).value_or(std::vector<std::int64_t>());
    }
    const std::string& type() const { return m_op.type; }

    OpLabels finish() {
        OpLabels result{.reduce = isOneOf(type(), {"reduce_mean", "mean"}) ? ReduceOp::Avg : ReduceOp::Sum};
        // XShape records X's shape behind a leading 0.
        for (int axis = 0; axis < (*this)["X"].count(); ++axis)
            (*this)["XShape"].set(axis + 1, (*this)["X"].labels[axis]);
        for (Axes& axes : m_all)
            (axes.output ? result.outputs : result.inputs).push_back(std::move(axes.labels));
        return result;
    }

private:
    const Op& m_op;
    std::vector<Axes> m_all;
    Axes m_absent;
};

using Axes = Labeller::Axes;

void broadcast(Labeller& op) {
    const Shape full = op.firstOf({"ParamOut", "Out"}).shape;
    const std::int64_t start = op.type().starts_with("elementwise_") ? op.integer("axis", -1) : -1;
    const bool unary = isOneOf(op.type(), {"scale", "assign", "gelu", "silu", "dropout"});
    for (Axes& axes : op.all()) {
        const std::int64_t lacking = std::ssize(full) - axes.count();
        const std::int64_t offset = start >= 0 ? std::min(start, lacking) : lacking;
        for (int axis = 0; axis < axes.count() && lacking >= 0; ++axis)
            if (axes.shape[axis] != 1 || (unary && axes.shape == full))
                axes.set(axis, static_cast<int>(offset + axis));
    }
}

/// All operands with as many axes as `like` agree, except on `mixed` axes.
void alongOthers(Labeller& op, const Axes& like, const std::vector<std::int64_t>& mixed) {
    for (Axes& axes : op.all()) {
        if (axes.count() != like.count() || axes.slot.ends_with("Tensor") || axes.slot.ends_with("TensorList"))
            continue;
        std::iota(axes.labels.begin(), axes.labels.end(), 0);
        for (const std::int64_t axis : mixed)
            axes.set(axes.counted(axis), kWhole);
    }
}

void leadingAxes(Labeller& op, std::int64_t count, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names)
        for (int axis = 0; axis < count; ++axis)
            op[name].set(axis, axis);
}

void matmul(Labeller& op) {
    Axes &x = op["X"], &y = op["Y"], &out = op["Out"];
    const int batch = std::max({x.count(), y.count(), 2}) - 2;
    const int m = batch, k = batch + 1, n = batch + 2;
    const auto label = [&](Axes& axes, int rows, int columns, bool transposed) {
        for (int axis = 0; axis < axes.count() - 2; ++axis)
            if (axes.shape[axis] != 1)
                axes.set(axis, batch - (axes.count() - 2) + axis);
        axes.set(axes.count() - 2, transposed ? columns : rows);
        axes.set(axes.count() - 1, axes.count() == 1 ? k : transposed ? rows : columns);
    };
    label(x, m, k, op.integer("trans_x", op.integer("transpose_X", 0)) != 0);
    label(y, k, n, op.integer("trans_y", op.integer("transpose_Y", 0)) != 0);
    leadingAxes(op, batch, {"Out"});
    if (x.count() > 1)
        out.set(batch, m);
    if (y.count() > 1)
        out.set(out.count() - 1, n);
}

void flatteningMatmul(Labeller& op) {
    const auto rows = static_cast<int>(op.integer("x_num_col_dims", 1));
    leadingAxes(op, rows, {"X", "Out"});
    if (op["Y"].count() != 2)
        return;
    op["X"].set(rows, rows);
    op["Y"].set(0, rows);
    op["Y"].set(1, rows + 1);
    op["Out"].set(rows, rows + 1);
}

void embedding(Labeller& op) {
    const int leading = op["Out"].count() - 1;
    leadingAxes(op, leading, {"Ids", "Out"});
    // c_embedding has neither a padding row nor a sparse gradient, and takes ids without the old trailing 1.
    if (op.integer("padding_idx", -1) == -1 && op.integer("is_sparse", 0) == 0 && op["Ids"].count() == leading)
        op["W"].set(0, leading);
    op["W"].set(1, leading + 1);
    op["Out"].set(leading, leading + 1);
}

/// Pairs the runs of axes that hold the same elements. Of each pair, only the outermost axes can share a split:
/// [8, 6, 16] to [48, 4, 4] ties the 8 to the 48 and the 16 to the first 4.
void regroup(Labeller& op) {
    constexpr std::int64_t kStandIn = 10007; // A prime, so that an unknown length is taken for no other.
    Axes &x = op["X"], &out = op["Out"];
    Shape from = x.shape, to = out.shape;
    std::ranges::replace(from, -1, kStandIn);
    for (auto unknowns = std::ranges::count(to, -1); unknowns > 0; --unknowns) {
        std::int64_t& length = *std::ranges::find(to, -1);
        length = 1;
        length = unknowns > 1 ? kStandIn : elementCount(from) / std::max<std::int64_t>(elementCount(to), 1);
    }
    if (elementCount(from) <= 0 || elementCount(from) != elementCount(to))
        return;
    std::int64_t before = 1, after = 1;
    for (int i = 0, j = 0; i < x.count() && j < out.count();) {
        if (from[i] != 1 && to[j] != 1 && before == after) {
            x.set(i, i);
            out.set(j, i);
        }
        if (from[i] == 1 || (to[j] != 1 && before <= after))
            before *= from[i++];
        else
            after *= to[j++];
    }
}

/// `additive` says whether the ranks' results over their parts of a reduced axis can be added up.
void reduction(Labeller& op, std::vector<std::int64_t> reduced, bool additive) {
    Axes &x = op["X"], &out = op["Out"];
    const bool all = reduced.empty() || op.integer("reduce_all", 0) != 0 || op.integer("flatten", 0) != 0 ||
                     op.integer("asvector", 0) != 0;
    for (std::int64_t& axis : reduced)
        axis = x.counted(axis);
    for (int axis = 0, next = 0; axis < x.count(); ++axis) {
        const bool gone = all || std::ranges::count(reduced, axis) > 0;
        if (!gone || additive)
            x.set(axis, axis);
        if (!gone)
            out.set(next, axis);
        next += !gone || out.count() == x.count();
    }
}

void slicing(Labeller& op) {
    Axes &in = op["Input"], &out = op["Out"];
    const auto named = [&](std::string_view list, int axis) {
        return std::ranges::any_of(op.integers(list), [&](std::int64_t item) { return in.counted(item) == axis; });
    };
    for (int axis = 0, next = 0; axis < in.count(); ++axis) {
        if (!named("axes", axis)) {
            in.set(axis, axis);
            out.set(next, axis);
        }
        next += !named("decrease_axis", axis);
    }
}

void stacking(Labeller& op) {
    const int added = op["Y"].counted(op.integer("axis", 0));
    for (Axes& axes : op.all())
        for (int axis = 0; axis < axes.count(); ++axis)
            axes.set(axis, !axes.output ? axis + (axis >= added) : axis == added ? kWhole : axis);
}

void transposing(Labeller& op) {
    leadingAxes(op, op["X"].count(), {"X"});
    const std::vector<std::int64_t> order = op.integers("axis");
    for (int axis = 0; axis < std::ssize(order); ++axis)
        op["Out"].set(axis, op["X"].counted(order[axis]));
}

using Rule = void (*)(Labeller&);

const std::map<std::string_view, Rule>& rules() {
    static const auto table = [] {
        std::map<std::string_view, Rule> byType;
        const auto add = [&](std::string_view types, Rule rule) {
            for (const std::string_view type : split(types, ' '))
                byType[type] = rule;
        };
        add("elementwise_add elementwise_sub elementwise_mul elementwise_div elementwise_max elementwise_min "
            "elementwise_pow elementwise_mod elementwise_floordiv elementwise_fmax elementwise_fmin equal not_equal "
            "less_than less_equal greater_than greater_equal logical_and logical_or logical_xor logical_not "
            "bitwise_and bitwise_or bitwise_xor bitwise_not where sum select_input assign cast scale clip dropout "
            "increment fill_any_like fill_zeros_like abs ceil celu cos cosh elu erf exp expm1 floor gelu hard_shrink "
            "hard_sigmoid hard_swish leaky_relu log log10 log1p log2 logsigmoid mish pow reciprocal relu relu6 round "
            "rsqrt selu sigmoid sign silu sin sinh softplus softshrink softsign sqrt square stanh swish tan tanh "
            "tanh_shrink isfinite_v2 isinf_v2 isnan_v2 bce_loss huber_loss sgd momentum adam adamw adamax adagrad "
            "adadelta decayed_adagrad rmsprop expand_v2 fill_constant",
            broadcast);
        add("matmul_v2 matmul bmm", matmul);
        add("mul", flatteningMatmul);
        add("lookup_table_v2 lookup_table", embedding);
        add("reshape2 flatten_contiguous_range flatten2 unsqueeze2", regroup);
        // Without axes it would also squeeze a piece of length 1.
        add("squeeze2", [](Labeller& op) { op.integers("axes").empty() ? void() : regroup(op); });
        add("transpose2", transposing);
        add("slice", slicing);
        add("stack", stacking);
        add("reduce_sum reduce_mean mean squared_l2_norm",
            [](Labeller& op) { reduction(op, op.integers("dim"), true); });
        add("reduce_max reduce_min reduce_prod reduce_all reduce_any",
            [](Labeller& op) { reduction(op, op.integers("dim"), false); });
        add("arg_max arg_min logsumexp p_norm", [](Labeller& op) { reduction(op, op.integers("axis"), false); });
        add("softmax log_softmax argsort top_k_v2 top_k norm label_smooth cross_entropy cross_entropy2",
            [](Labeller& op) { alongOthers(op, op["X"], {op.integer("axis", -1)}); });
        add("concat split", [](Labeller& op) { alongOthers(op, op["X"], {op.integer("axis", 0)}); });
        add("cumsum", [](Labeller& op) {
            op.integer("flatten", 0) != 0 ? void() : alongOthers(op, op["X"], {op.integer("axis", -1)});
        });
        add("tril_triu fused_softmax_mask_upper_triangle", [](Labeller& op) { alongOthers(op, op["X"], {-2, -1}); });
        add("softmax_with_cross_entropy",
            [](Labeller& op) { alongOthers(op, op["Logits"], {op.integer("axis", -1)}); });
        add("sigmoid_cross_entropy_with_logits",
            [](Labeller& op) { op.integer("normalize", 0) != 0 ? void() : broadcast(op); });
        add("layer_norm", [](Labeller& op) {
            const int leading = op["X"].counted(op.integer("begin_norm_axis", 1));
            // Older files hold the statistics flat, where only the outermost axis can be split.
            leadingAxes(op, op["Mean"].count() == 1 ? std::min(leading, 1) : leading, {"X", "Y", "Mean", "Variance"});
        });
        add("one_hot_v2", [](Labeller& op) { leadingAxes(op, op["X"].count(), {"X", "Out"}); });
        add("conv2d conv3d depthwise_conv2d conv2d_transpose pool2d pool3d max_pool2d_with_index pad3d group_norm "
            "bilinear_interp_v2 nearest_interp_v2",
            [](Labeller& op) {
                leadingAxes(op, 1, {"Input", "X", "Output", "Out", "Y", "Mask", "Mean", "Variance"});
            });
        add("fill_constant_batch_size_like", [](Labeller& op) {
            leadingAxes(op, op["Out"].count(), {"Out"});
            op["Input"].set(op.integer("input_dim_idx", 0), static_cast<int>(op.integer("output_dim_idx", 0)));
        });
        // These mix all their rows, or make rows that they cannot cut.
        add("batch_norm accuracy auc clip_by_norm lamb lars_momentum range linspace eye assign_value uniform_random "
            "gaussian_random truncated_gaussian_random randint randperm unique masked_select where_index",
            [](Labeller&) {});
        return byType;
    }();
    return table;
}

} // namespace

std::optional<OpLabels> labelsOf(const Program& program, const Op& op) {
    const auto rule = rules().find(op.type);
    if (rule == rules().end())
        return std::nullopt;
    Labeller labeller(program, op);
    // A shape or an axis that only a run decides cannot be made to follow a split.
    for (const std::string_view slot :
         {"Shape", "ShapeTensor", "ShapeTensorList", "expand_shapes_tensor", "AxisTensor"})
        if (labeller.has(slot))
            return std::nullopt;
    rule->second(labeller);
    return labeller.finish();
}

bool statesItsShape(const Op& op) {
    return isOneOf(op.type, {"reshape2", "fill_constant", "fill_constant_batch_size_like", "expand_v2"}) &&
           op.attributes.has("shape") && !op.output("Out").empty();
}

} // namespace shardscope::paddle2
