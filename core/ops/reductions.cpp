// Ops that fold axes: sums, extremes and norms.

#include "ops/blocks.h"
#include "ops/indexing.h"

#include <algorithm>
#include <cmath>

namespace shardscope::ops {
namespace {

enum class Fold : std::uint8_t { Sum, Mean, Max, Min, Product, All, Any, SumOfSquares, SumOfSizes };

struct Folding {
    /// The result's shape with 1 for each folded axis.
    Shape kept;
    Shape result;
    /// The kept axes and then the folded ones.
    Integers order;
    /// How many elements fold into one.
    std::int64_t length = 1;
};

/// An op with no `axis` folds all axes.
Result<Folding> foldingOf(Call& call) {
    const Shape& shape = call.input("x").shape();
    const bool hasAxis = attributeNamed(call.definition, "axis") != nullptr;
    const bool all = !hasAxis || call.op.attributes.flag("reduce_all").value_or(false);
    const Integers axes = all ? Integers() : call.integers("axis");
    const std::vector<bool> folded =
        axes.empty() ? std::vector<bool>(shape.size(), true) : SS_TRY(axisMarks(axes, shape));
    const bool keepsAxes = hasAxis && call.flag("keepdim");
    Folding folding;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        folding.kept.push_back(folded[axis] ? 1 : shape[axis]);
        if (!folded[axis] || keepsAxes)
            folding.result.push_back(folding.kept.back());
        if (folded[axis])
            folding.length = timesLength(folding.length, shape[axis]);
    }
    for (const bool last : {false, true})
        for (std::size_t axis = 0; axis < shape.size(); ++axis)
            if (folded[axis] == last)
                folding.order.push_back(static_cast<std::int64_t>(axis));
    return folding;
}

/// Integers wrap, as on a device.
template <typename T>
T foldRow(Fold fold, const T* row, std::int64_t length) {
    using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    const auto each = [&](Wide total, auto step) {
        for (std::int64_t i = 0; i < length; ++i)
            total = step(total, row[i]);
        return static_cast<T>(total);
    };
    switch (fold) {
    case Fold::Sum:
    case Fold::Mean:
        return each(0, [](Wide total, T x) { return total + x; });
    case Fold::Max:
        return each(row[0], [](T best, T x) { return x > best || x != x ? x : best; });
    case Fold::Min:
        return each(row[0], [](T best, T x) { return x < best || x != x ? x : best; });
    case Fold::Product:
        return each(1, [](Wide total, T x) { return total * x; });
    case Fold::All:
        return std::find(row, row + length, 0) == row + length;
    case Fold::Any:
        return std::count(row, row + length, 0) < length;
    case Fold::SumOfSquares:
        return each(0, [](Wide total, Wide x) { return total + x * x; });
    case Fold::SumOfSizes:
        return each(0, [](Wide total, T x) { return x < 0 ? total - x : total + x; });
    }
    return 0;
}

template <typename T>
std::vector<T> foldRows(Fold fold, const std::vector<T>& rows, std::int64_t count, std::int64_t length) {
    std::vector<T> out(count);
    for (std::int64_t i = 0; i < count; ++i)
        out[i] = foldRow(fold, rows.data() + i * length, length);
    return out;
}

Result<void> reduce(Call& call, Fold fold) {
    const Tensor& x = call.input("x");
    const Folding folding = SS_TRY(foldingOf(call));
    DType dtype = fold == Fold::All || fold == Fold::Any ? DType::Bool : x.dtype();
    if (fold == Fold::Sum)
        dtype = call.dtype(dtype == DType::Bool || dtype == DType::Int32 ? DType::Int64 : dtype);
    if (folding.length == 0 && (fold == Fold::Max || fold == Fold::Min))
        return fail("an empty axis of {} has no extreme", formatShape(x.shape()));
    call.declare("out", dtype, fold == Fold::SumOfSquares ? Shape{1} : folding.result);
    if (!call.computes())
        return {};
    const Tensor rows = permuted(x, folding.order);
    const std::int64_t count = elementCount(folding.result);
    if (isInteger(x.dtype()) && fold != Fold::Mean) {
        call.fill("out", foldRows(fold, rows.toIntegers(), count, folding.length));
        return {};
    }
    const auto addBlock = [&](const ElementBlock& block) {
        *block.sums += sumOfProducts(block.of[0], fold == Fold::SumOfSquares ? block.of[0] : nullptr, block.count);
    };
    const bool oneSum = count == 1 && (fold == Fold::Sum || fold == Fold::Mean || fold == Fold::SumOfSquares);
    Reals out = oneSum ? runInBlocks({.operands = {x}, .count = x.count(), .sumCount = 1}, addBlock).sums
                       : foldRows(fold, rows.toDoubles(), count, folding.length);
    if (fold == Fold::Mean)
        for (double& element : out)
            element /= static_cast<double>(folding.length);
    call.fill("out", std::move(out));
    return {};
}

Result<void> reduceGradient(Call& call, Fold fold) {
    const Tensor& x = call.input("x");
    const Folding folding = SS_TRY(foldingOf(call));
    SS_TRY(call.expect("out_grad", folding.result));
    SS_TRY(call.expect("out", folding.result));
    if (!call.computes())
        return {};
    const auto spread = [&](std::string_view port) {
        return expanded(call.input(port).reshaped(folding.kept), x.shape()).toDoubles();
    };
    Reals out = spread("out_grad");
    const Reals operand = fold == Fold::Sum || fold == Fold::Mean ? Reals() : x.toDoubles();
    const Reals result = call.has("out") ? spread("out") : Reals();
    const auto scaleBy = [&](auto slope) {
        for (std::size_t i = 0; i < out.size(); ++i)
            out[i] *= slope(i);
    };
    if (fold == Fold::Mean)
        scaleBy([&](std::size_t) { return 1 / static_cast<double>(folding.length); });
    else if (fold == Fold::Max || fold == Fold::Min)
        scaleBy([&](std::size_t i) { return operand[i] == result[i]; });
    else if (fold == Fold::Product)
        scaleBy([&](std::size_t i) { return result[i] / operand[i]; });
    else if (fold == Fold::SumOfSquares)
        scaleBy([&](std::size_t i) { return 2 * operand[i]; });
    else if (fold == Fold::SumOfSizes)
        scaleBy([&](std::size_t i) { return (operand[i] > 0) - (operand[i] < 0); });
    call.fill("x_grad", std::move(out));
    return {};
}

void addFold(Registry& registry, Fold fold, Entry entry) {
    entry.rule = [fold](Call& call) { return reduce(call, fold); };
    entry.pattern = OpPattern::Reduction;
    if (!entry.gradient.inputs.empty())
        entry.gradient = {entry.gradient.inputs, "x_grad", [fold](Call& call) { return reduceGradient(call, fold); }};
    registry.add(entry);
}

/// The first position of the extreme.
Result<void> findExtreme(Call& call) {
    const Tensor& x = call.input("x");
    const bool flatten = call.flag("flatten") || !call.given("axis");
    const Shape shape = flatten ? Shape{x.count()} : x.shape();
    const int axis = flatten ? 0 : SS_TRY(axisOf(call.integer("axis"), shape));
    const AroundAxis parts(shape, axis);
    if (parts.length == 0)
        return fail("an empty axis of {} has no extreme", formatShape(x.shape()));
    Shape result = withLength(shape, axis, 1);
    if (call.flag("keepdims"))
        result.resize(x.shape().size(), 1);
    else if (!result.empty())
        result.erase(result.begin() + axis);
    call.declare("out", call.dtype(DType::Int64), result);
    if (!call.computes())
        return {};
    const double sign = call.definition.name == "argmax" ? 1 : -1;
    const Reals elements = x.toDoubles();
    Integers out;
    for (std::int64_t outer = 0; outer < parts.outer; ++outer) {
        for (std::int64_t inner = 0; inner < parts.inner; ++inner) {
            const double* row = elements.data() + outer * parts.length * parts.inner + inner;
            std::int64_t best = 0;
            for (std::int64_t i = 1; i < parts.length; ++i)
                best = sign * row[i * parts.inner] > sign * row[best * parts.inner] ? i : best;
            out.push_back(best);
        }
    }
    call.fill("out", std::move(out));
    return {};
}

/// The gradient is the same sum, run the other way.
Result<void> cumulativeSum(Call& call) {
    const bool gradient = call.definition.forward != nullptr;
    const Tensor& x = call.input(gradient ? "out_grad" : "x");
    SS_TRY(call.expect("x", x.shape()));
    const Shape shape = call.flag("flatten") ? Shape{x.count()} : x.shape();
    const AroundAxis parts(shape, SS_TRY(axisOf(call.integer("axis"), shape)));
    const bool exclusive = call.flag("exclusive");
    const bool reverse = call.flag("reverse") != gradient;
    call.declare("out", x.dtype(), shape);
    if (!call.computes())
        return {};
    Reals out = x.toDoubles();
    for (std::int64_t outer = 0; outer < parts.outer; ++outer) {
        Reals totals(parts.inner, 0.0);
        for (std::int64_t step = 0; step < parts.length; ++step) {
            double* row =
                out.data() + (outer * parts.length + (reverse ? parts.length - 1 - step : step)) * parts.inner;
            for (std::int64_t i = 0; i < parts.inner; ++i) {
                const double before = totals[i];
                totals[i] += row[i];
                row[i] = exclusive ? before : totals[i];
            }
        }
    }
    call.fill(gradient ? "x_grad" : "out", std::move(out));
    return {};
}

Result<void> clipByNorm(Call& call) {
    const double limit = call.real("max_norm");
    call.declareLike("out", call.input("x"));
    if (!call.computes())
        return {};
    Reals out = call.elements("x");
    const double norm = std::sqrt(foldRow(Fold::SumOfSquares, out.data(), std::ssize(out)));
    if (norm > limit)
        for (double& element : out)
            element *= limit / norm;
    call.fill("out", std::move(out));
    return {};
}

} // namespace

void addReductions(Registry& registry) {
    constexpr std::string_view kInputs = "x axis#:AxisTensor";
    constexpr std::string_view kAxes = "axis:dim=[] keepdim:keep_dim=false";
    constexpr std::string_view kFromResult = "x out out_grad axis";
    addFold(registry, Fold::Sum,
            {.name = "sum",
             .desc = "reduce_sum",
             .inputs = kInputs,
             .attributes = "axis:dim=[] keepdim:keep_dim=false dtype:out_dtype",
             .gradient = {"x~ out_grad axis"}});
    addFold(registry, Fold::Mean,
            {.name = "mean",
             .desc = "reduce_mean",
             .inputs = kInputs,
             .attributes = kAxes,
             .gradient = {"x~ out_grad axis"}});
    addFold(registry, Fold::Max,
            {.name = "max", .desc = "reduce_max", .inputs = kInputs, .attributes = kAxes, .gradient = {kFromResult}});
    addFold(registry, Fold::Min,
            {.name = "min", .desc = "reduce_min", .inputs = kInputs, .attributes = kAxes, .gradient = {kFromResult}});
    addFold(registry, Fold::Product,
            {.name = "prod", .desc = "reduce_prod", .inputs = kInputs, .attributes = kAxes, .gradient = {kFromResult}});
    addFold(registry, Fold::All, {.name = "all", .desc = "reduce_all", .attributes = kAxes});
    addFold(registry, Fold::Any, {.name = "any", .desc = "reduce_any", .attributes = kAxes});
    addFold(registry, Fold::Mean, {.name = "mean_all", .desc = "mean", .gradient = {"x~ out_grad"}});
    addFold(registry, Fold::SumOfSquares, {.name = "squared_l2_norm", .gradient = {"x out_grad"}, .flops = 2});
    addFold(registry, Fold::SumOfSizes, {.name = "l1_norm", .gradient = {"x out_grad"}});

    constexpr std::string_view kExtreme = "axis keepdims=false flatten=false dtype";
    registry.add({.name = "argmax", .desc = "arg_max", .inputs = kInputs, .attributes = kExtreme, .rule = findExtreme});
    registry.add({.name = "argmin", .desc = "arg_min", .inputs = kInputs, .attributes = kExtreme, .rule = findExtreme});
    registry.add({.name = "cumsum",
                  .inputs = kInputs,
                  .attributes = "axis=-1 flatten=false exclusive=false reverse=false",
                  .rule = cumulativeSum,
                  .gradient = {"x~ out_grad axis", "x_grad", cumulativeSum}});
    registry.add({.name = "clip_by_norm", .attributes = "max_norm", .rule = clipByNorm, .flops = 3});
}

} // namespace shardscope::ops
