// The fused kernels of a transformer layer: RMS norm, rotary positions, the causal softmax and flash attention.

#include "ops/softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shardscope::ops {
namespace {

/// Zhang and Sennrich, 2019: each row over the root of its mean square.
Result<void> rmsNorm(Call& call) {
    const Tensor& x = call.input("x");
    const std::size_t axes = std::max<std::size_t>(call.integers("normalized_shape").size(), 1);
    if (x.shape().size() < axes)
        return fail("shape {} has fewer than the {} axes to normalize", formatShape(x.shape()), axes);
    const std::size_t first = x.shape().size() - axes;
    const std::int64_t rows = countOf(x.shape(), 0, first);
    const std::int64_t width = countOf(x.shape(), first, x.shape().size());
    call.declareLike("out", x);
    // Paddle 2's op of this name can also add a residual and biases.
    if (!call.op.input("residual").empty() || !call.op.input("bias").empty() || !call.op.input("norm_bias").empty() ||
        call.op.attributes.integer("begin_norm_axis").value_or(first) != static_cast<std::int64_t>(first))
        return {};
    SS_TRY(call.expect("scale", {width}));
    SS_TRY(call.expect("out_grad", x.shape()));
    call.declare("invvar", x.dtype() == DType::Float64 ? x.dtype() : DType::Float32,
                 {x.shape().begin(), x.shape().begin() + static_cast<std::ptrdiff_t>(first)});
    const double epsilon = call.real("epsilon");
    if (!call.computes())
        return {};

    const bool gradient = call.definition.forward != nullptr;
    const Reals scale = call.has("scale") ? call.elements("scale") : Reals(width, 1.0);
    const Reals incoming = gradient ? call.elements("out_grad") : Reals();
    Reals out = x.toDoubles(), inverses(rows), scaleGradient(width, 0.0);
    for (std::int64_t row = 0; row < rows; ++row) {
        double* line = out.data() + row * width;
        double squares = 0, along = 0;
        for (std::int64_t i = 0; i < width; ++i)
            squares += line[i] * line[i];
        const double inverse = inverses[row] = 1 / std::sqrt(squares / static_cast<double>(width) + epsilon);
        for (std::int64_t i = 0; i < width; ++i) {
            line[i] *= inverse;
            if (gradient) {
                scaleGradient[i] += incoming[row * width + i] * line[i];
                along += incoming[row * width + i] * scale[i] * line[i] / static_cast<double>(width);
            }
        }
        for (std::int64_t i = 0; i < width; ++i)
            line[i] =
                gradient ? inverse * (incoming[row * width + i] * scale[i] - line[i] * along) : line[i] * scale[i];
    }
    call.fill(gradient ? "x_grad" : "out", std::move(out));
    call.fill("invvar", std::move(inverses));
    call.fill("scale_grad", std::move(scaleGradient));
    return {};
}

/// Turns each pair of a head's features by an angle that grows with the position (Su et al., 2021). The gradient
/// turns them back. Paddle's "neox" style pairs neighbours, and the other pairs the two halves.
Reals rotated(const Tensor& tensor, bool neighbours, double base, double direction) {
    const Shape& shape = tensor.shape();
    const std::int64_t width = shape[3], half = width / 2;
    Reals elements = tensor.toDoubles();
    for (std::int64_t position = 0; position < shape[1]; ++position) {
        for (std::int64_t pair = 0; pair < half; ++pair) {
            const double angle = direction * static_cast<double>(position) *
                                 std::pow(base, -static_cast<double>(pair) / static_cast<double>(half));
            const double cosine = std::cos(angle), sine = std::sin(angle);
            for (std::int64_t line = 0; line < shape[0] * shape[2]; ++line) {
                const std::int64_t at = ((line / shape[2] * shape[1] + position) * shape[2] + line % shape[2]) * width;
                double& a = elements[at + (neighbours ? 2 * pair : pair)];
                double& b = elements[at + (neighbours ? 2 * pair + 1 : pair + half)];
                std::tie(a, b) = std::pair(a * cosine - b * sine, b * cosine + a * sine);
            }
        }
    }
    return elements;
}

Result<void> rotary(Call& call) {
    const bool gradient = call.definition.forward != nullptr;
    const bool ownAngles = call.has("sin") || call.has("cos") || call.has("position_ids") || call.flag("time_major");
    std::vector<std::pair<std::string, std::string>> ports;
    for (const std::string name : {"q", "k", "v"}) {
        const std::string from = gradient ? "out_" + name + "_grad" : name;
        if (!call.has(from))
            continue;
        const Tensor& x = call.input(from);
        if (x.shape().size() != 4 || x.shape()[3] % 2 != 0)
            return fail("'{}' needs four axes, the last of even length, but is {}", from, formatShape(x.shape()));
        call.declareLike(ports.emplace_back(from, gradient ? name + "_grad" : "out_" + name).second, x);
    }
    if (ownAngles || !call.computes())
        return {};
    for (const auto& [from, to] : ports)
        call.fill(to, rotated(call.input(from), call.flag("use_neox_rotary_style"), call.real("rotary_emb_base"),
                              gradient ? -1 : 1));
    return {};
}

/// In place; the elements from `seen` on become 0.
void softmaxOfFirst(std::span<double> line, std::int64_t seen) {
    const std::span<double> visible = line.first(std::clamp<std::int64_t>(seen, 0, std::ssize(line)));
    std::ranges::fill(line.subspan(visible.size()), 0.0);
    double largest = -std::numeric_limits<double>::infinity(), total = 0;
    for (const double element : visible)
        largest = std::max(largest, element);
    for (double& element : visible)
        total += element = std::exp(element - largest);
    for (double& element : visible)
        element /= total;
}

/// Turns the gradient of a softmax's result into that of its operand.
void throughSoftmax(std::span<double> gradient, std::span<const double> weights) {
    double total = 0;
    for (std::size_t i = 0; i < gradient.size(); ++i)
        total += gradient[i] * weights[i];
    for (std::size_t i = 0; i < gradient.size(); ++i)
        gradient[i] = (gradient[i] - total) * weights[i];
}

/// The softmax of square matrices, in which row i sees only the columns up to i.
Result<void> causalSoftmax(Call& call) {
    const bool gradient = call.definition.forward != nullptr;
    const Tensor& x = call.input(gradient ? "out" : "x");
    const Shape& shape = x.shape();
    if (shape.size() < 2 || shape.back() != shape.end()[-2])
        return fail("the last two axes of {} must have one length", formatShape(shape));
    SS_TRY(call.expect("out_grad", shape));
    call.declareLike(gradient ? "x_grad" : "out", x);
    if (!call.computes())
        return {};
    const std::int64_t width = shape.back();
    const Reals weights = gradient ? x.toDoubles() : Reals();
    Reals out = call.elements(gradient ? "out_grad" : "x");
    for (std::int64_t row = 0; row * width < std::ssize(out); ++row) {
        const std::span<double> line = std::span(out).subspan(row * width, width);
        if (gradient)
            throughSoftmax(line, std::span(weights).subspan(row * width, width));
        else
            softmaxOfFirst(line, row % width + 1);
    }
    call.fill(gradient ? "x_grad" : "out", std::move(out));
    return {};
}

/// Tensors are [batch, position, head, feature]. Several query heads may share one head of keys and values.
void attend(Call& call, bool gradient) {
    const Shape &queries = call.input("q").shape(), &keys = call.input("k").shape();
    const std::int64_t depth = queries[3], width = call.input("v").shape()[3], seen = keys[1];
    const Reals q = call.elements("q"), k = call.elements("k"), v = call.elements("v");
    const Reals incoming = gradient ? call.elements("out_grad") : Reals();
    const double factor = 1 / std::sqrt(static_cast<double>(depth));
    const bool causal = call.flag("causal");
    const std::int64_t lines = queries[0] * queries[1] * queries[2];
    Reals out(lines * width), totals(lines), dq(q.size()), dk(k.size()), dv(v.size()), weights(seen), slopes(seen);
    for (std::int64_t line = 0; line < lines; ++line) {
        const std::int64_t head = line % queries[2], position = line / queries[2] % queries[1];
        const std::int64_t batch = line / (queries[2] * queries[1]);
        const auto keyLine = [&](std::int64_t j) { return (batch * seen + j) * keys[2] + head * keys[2] / queries[2]; };
        for (std::int64_t j = 0; j < seen; ++j) {
            weights[j] = slopes[j] = 0;
            for (std::int64_t i = 0; i < depth; ++i)
                weights[j] += factor * q[line * depth + i] * k[keyLine(j) * depth + i];
        }
        const double firstScore = weights[0];
        softmaxOfFirst(weights, causal ? position + 1 + seen - queries[1] : seen);
        totals[(batch * queries[2] + head) * queries[1] + position] = firstScore - std::log(weights[0]);
        for (std::int64_t j = 0; j < seen; ++j) {
            for (std::int64_t i = 0; i < width; ++i) {
                out[line * width + i] += weights[j] * v[keyLine(j) * width + i];
                if (gradient) {
                    slopes[j] += incoming[line * width + i] * v[keyLine(j) * width + i];
                    dv[keyLine(j) * width + i] += weights[j] * incoming[line * width + i];
                }
            }
        }
        if (!gradient)
            continue;
        throughSoftmax(slopes, weights);
        for (std::int64_t j = 0; j < seen; ++j) {
            for (std::int64_t i = 0; i < depth; ++i) {
                dq[line * depth + i] += factor * slopes[j] * k[keyLine(j) * depth + i];
                dk[keyLine(j) * depth + i] += factor * slopes[j] * q[line * depth + i];
            }
        }
    }
    call.fill("out", std::move(out));
    call.fill("softmax_lse", std::move(totals));
    call.fill("seed_offset", Integers{0, 0});
    call.fill("q_grad", std::move(dq));
    call.fill("k_grad", std::move(dk));
    call.fill("v_grad", std::move(dv));
}

/// The gradient makes the scores again, so it does five products for the forward op's two (Dao et al., 2022).
Result<void> flashAttention(Call& call) {
    const bool gradient = call.definition.forward != nullptr;
    const Tensor& q = call.input("q");
    const Shape& k = call.input("k").shape();
    const Shape& v = call.input("v").shape();
    if (q.shape().size() != 4 || k.size() != 4 || v.size() != 4)
        return fail("q, k and v need four axes, but are {}, {} and {}", formatShape(q.shape()), formatShape(k),
                    formatShape(v));
    const Shape result = withLength(q.shape(), 3, v[3]);
    SS_TRY(call.expect("out_grad", result));
    call.declare("out", q.dtype(), result);
    call.declare("softmax", q.dtype(),
                 call.flag("return_softmax") ? Shape{q.shape()[0], q.shape()[2], q.shape()[1], k[1]} : Shape{0});
    call.declare("softmax_lse", DType::Float32, {q.shape()[0], q.shape()[2], q.shape()[1]});
    call.declare("seed_offset", DType::Int64, {2});
    call.flops = (call.flag("causal") ? 2.0 : 4.0) * (gradient ? 2.5 : 1) * static_cast<double>(q.count()) *
                 static_cast<double>(k[1]);
    call.productRows = q.shape()[1];
    call.productDepth = q.shape()[3];
    call.productColumns = k[1];
    const bool fits = withLength(k, 3, v[3]) == v && k[0] == q.shape()[0] && k[3] == q.shape()[3] && k[1] > 0 &&
                      k[2] > 0 && q.shape()[2] % k[2] == 0;
    const bool drops = call.real("dropout") > 0 && !call.flag("is_test");
    if (fits && !drops && !call.has("attn_mask") && call.computes())
        attend(call, gradient);
    return {};
}

} // namespace

void addAttention(Registry& registry) {
    registry.add({.name = "rms_norm fused_rms_norm_ext",
                  .inputs = "x:X|x scale?:Scale|norm_weight",
                  .outputs = "out:Out|out invvar",
                  .attributes = "normalized_shape=[] epsilon=1e-5",
                  .rule = rmsNorm,
                  .gradient = {"x scale invvar? out_grad", "x_grad scale_grad", rmsNorm},
                  .flops = 4});
    registry.add(
        {.name = "fused_rotary_position_embedding",
         .inputs = "q:q k?:k v?:v sin?:sin cos?:cos position_ids?:position_ids",
         .outputs = "out_q:out_q out_k:out_k out_v:out_v",
         .attributes = "use_neox_rotary_style=true time_major=false rotary_emb_base=10000.0",
         .rule = rotary,
         .gradient = {"sin cos position_ids out_q_grad out_k_grad? out_v_grad?", "q_grad k_grad v_grad", rotary},
         .flops = 6});
    registry.add({.name = "fused_softmax_mask_upper_triangle",
                  .rule = causalSoftmax,
                  .gradient = {"out out_grad", "x_grad", causalSoftmax},
                  .flops = 5});
    registry.add(
        {.name = "flash_attn",
         .inputs = "q:q k:k v:v fixed_seed_offset?:fixed_seed_offset attn_mask?:attn_mask",
         .outputs = "out:out softmax:softmax softmax_lse:softmax_lse seed_offset:seed_offset",
         .attributes = "dropout=0.0 causal=false return_softmax=false is_test=false",
         .rule = flashAttention,
         .gradient = {"q k v out softmax_lse seed_offset attn_mask out_grad", "q_grad k_grad v_grad", flashAttention}});
}

} // namespace shardscope::ops
