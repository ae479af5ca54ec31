// Ops that give the same elements another shape or order, or repeat them.

#include "ops/indexing.h"

#include <fmt/format.h>

#include <algorithm>

namespace shardscope::ops {
namespace {

Result<void> giveShape(Call& call, Shape shape) {
    call.set("out", call.input("x").reshaped(std::move(shape)).withLod({}));
    return {};
}

/// A 0 copies the operand's length on that axis, and one -1 takes what is left.
Result<void> reshape(Call& call) {
    const Tensor& x = call.input("x");
    const Shape asked = call.integers("shape");
    Shape shape = asked;
    const auto refuse = [&] {
        return fail("shape {} cannot be reshaped to [{}]", formatShape(x.shape()), fmt::join(asked, ", "));
    };
    int open = -1;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (shape[axis] == 0 && axis < std::ssize(x.shape()) && x.count() > 0)
            shape[axis] = x.shape()[axis];
        if (shape[axis] == -1 && open < 0) {
            open = axis;
            shape[axis] = 1;
        }
    }
    if (const std::int64_t rest = elementCount(shape); open >= 0 && rest > 0)
        shape[open] = x.count() / rest;
    if (elementCount(shape) != x.count())
        return refuse();
    return giveShape(call, shape);
}

/// Listed axes that are longer than 1 stay.
Result<void> squeeze(Call& call) {
    const Shape& from = call.input("x").shape();
    const Integers axes = call.integers("axis");
    const std::vector<bool> listed = SS_TRY(axisMarks(axes, from));
    Shape shape;
    for (std::size_t axis = 0; axis < from.size(); ++axis)
        if (from[axis] != 1 || !(axes.empty() || listed[axis]))
            shape.push_back(from[axis]);
    return giveShape(call, shape);
}

/// Each axis counts in the shape that the ones before it have made.
Result<void> unsqueeze(Call& call) {
    Shape shape = call.input("x").shape();
    for (const std::int64_t axis : call.integers("axis")) {
        const std::int64_t at = axis < 0 ? axis + std::ssize(shape) + 1 : axis;
        if (at < 0 || at > std::ssize(shape))
            return fail("shape {} cannot take a new axis at {}", formatShape(shape), axis);
        shape.insert(shape.begin() + at, 1);
    }
    return giveShape(call, shape);
}

Result<void> flatten(Call& call) {
    Shape shape = call.input("x").shape();
    const int first = SS_TRY(axisOf(call.integer("start_axis"), shape));
    const int last = SS_TRY(axisOf(call.integer("stop_axis"), shape));
    if (first > last)
        return fail("the first axis to flatten, {}, comes after the last, {}", first, last);
    if (shape.empty())
        return giveShape(call, {1});
    shape[first] = countOf(shape, first, last + 1);
    shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
    return giveShape(call, shape);
}

Result<void> flattenToMatrix(Call& call) {
    const Shape& shape = call.input("x").shape();
    const std::int64_t axis = call.integer("axis");
    if (axis < 0 || axis > std::ssize(shape))
        return fail("a tensor of shape {} has no axis {}", formatShape(shape), axis);
    return giveShape(call, {countOf(shape, 0, axis), countOf(shape, axis, shape.size())});
}

/// XShape is the operand's shape behind a 0.
Result<void> reshapeGradient(Call& call) {
    const Tensor& like = call.input(call.has("xshape") ? "xshape" : "x");
    if (!like.hasAxes())
        return {};
    const Shape shape(like.shape().begin() + (call.has("xshape") && !like.shape().empty() ? 1 : 0), like.shape().end());
    SS_TRY(call.expect("out_grad", shape));
    call.set("x_grad", call.input("out_grad").reshaped(shape).withLodOf(like));
    return {};
}

Result<void> transpose(Call& call) {
    const bool gradient = call.definition.forward != nullptr;
    const Tensor& x = call.input(gradient ? "out_grad" : "x");
    const Integers asked = call.integers("perm");
    Integers order(x.shape().size(), -1);
    std::vector<bool> seen(order.size(), false);
    for (std::size_t i = 0; i < asked.size() && asked.size() == order.size(); ++i) {
        const int axis = SS_TRY(axisOf(asked[i], x.shape()));
        seen[axis] = true;
        order[gradient ? axis : i] = gradient ? static_cast<std::int64_t>(i) : axis;
    }
    if (asked.size() != order.size() || std::ranges::find(seen, false) != seen.end())
        return fail("[{}] is not an order of the axes of {}", fmt::join(asked, ", "), formatShape(x.shape()));
    Shape shape;
    for (const std::int64_t axis : order)
        shape.push_back(x.shape()[axis]);
    const std::string_view result = gradient ? "x_grad" : "out";
    call.declare(result, x.dtype(), shape);
    if (call.computes())
        call.fill(result, permuted(x, order));
    return {};
}

/// Runs an op that reads its operand through `viewOf()`, or that op's gradient.
template <typename MakeView>
Result<void> throughView(Call& call, const Shape& shape, MakeView viewOf) {
    const Tensor& x = call.input("x");
    SS_TRY(call.expect("out_grad", shape));
    call.declare("out", x.dtype(), shape);
    if (!call.computes())
        return {};
    if (call.definition.forward != nullptr)
        call.fill("x_grad", addIntoView(x.count(), viewOf(), call.elements("out_grad")));
    else
        call.fill("out", readView(x, viewOf()));
    return {};
}

/// A -1 keeps the operand's length.
Result<void> expand(Call& call) {
    const Shape& from = call.input("x").shape();
    Shape shape = call.has("y")          ? call.input("y").shape()
                  : call.has("out_grad") ? call.input("out_grad").shape()
                                         : call.integers("shape");
    for (std::size_t back = 1; back <= std::min(from.size(), shape.size()); ++back)
        if (shape[shape.size() - back] == -1)
            shape[shape.size() - back] = from[from.size() - back];
    if (broadcastShapes(from, shape) != shape ||
        std::ranges::any_of(shape, [](std::int64_t length) { return length < 0; }))
        return fail("shape {} cannot be expanded to {}", formatShape(from), formatShape(shape));
    return throughView(call, shape, [&] { return broadcastView(from, shape); });
}

Result<void> tile(Call& call) {
    Shape from = call.input("x").shape();
    Integers times = call.integers("repeat_times");
    if (std::ranges::any_of(times, [](std::int64_t count) { return count < 0; }))
        return fail("a tensor cannot be repeated {} times", std::ranges::min(times));
    const std::size_t rank = std::max(from.size(), times.size());
    from.insert(from.begin(), rank - from.size(), 1);
    times.insert(times.begin(), rank - times.size(), 1);
    Shape shape;
    for (std::size_t axis = 0; axis < rank; ++axis)
        shape.push_back(timesLength(from[axis], times[axis]));
    return throughView(call, shape, [&] {
        View view;
        const Shape strides = stridesOf(from);
        for (std::size_t axis = 0; axis < rank; ++axis) {
            view.shape.insert(view.shape.end(), {times[axis], from[axis]});
            view.strides.insert(view.strides.end(), {0, strides[axis]});
        }
        return view;
    });
}

Result<void> flip(Call& call) {
    const Shape& shape = call.input("x").shape();
    const std::vector<bool> flipped = SS_TRY(axisMarks(call.integers("axis"), shape));
    return throughView(call, shape, [&] {
        View view{shape, stridesOf(shape)};
        for (std::size_t axis = 0; axis < shape.size(); ++axis) {
            if (flipped[axis]) {
                view.offset += (shape[axis] - 1) * view.strides[axis];
                view.strides[axis] *= -1;
            }
        }
        return view;
    });
}

/// Keeps a triangle of each matrix; the gradient keeps the same one.
Result<void> triangle(Call& call) {
    const bool gradient = call.definition.forward != nullptr;
    const Tensor& x = call.input(gradient ? "out_grad" : "x");
    if (x.shape().size() < 2)
        return fail("shape {} holds no matrix", formatShape(x.shape()));
    const std::int64_t diagonal = call.integer("diagonal");
    const bool lower = call.flag("lower");
    const std::string_view result = gradient ? "x_grad" : "out";
    call.declareLike(result, x);
    if (!call.computes())
        return {};
    const std::int64_t rows = x.shape().end()[-2];
    const std::int64_t columns = x.shape().back();
    call.fill(result, x.visit([&]<typename T>(std::vector<T> out) {
        for (std::int64_t row = 0; row * columns < x.count(); ++row) {
            T* first = out.data() + row * columns;
            T* edge = first + std::clamp<std::int64_t>(row % rows + diagonal + (lower ? 1 : 0), 0, columns);
            std::fill(lower ? edge : first, lower ? first + columns : edge, 0);
        }
        return Tensor::of(x.dtype(), x.shape(), std::move(out));
    }));
    return {};
}

void addReshape(Registry& registry, Entry entry, std::string_view gradientInputs) {
    entry.outputs = "out=x xshape^:XShape";
    entry.gradient = {gradientInputs, "x_grad", reshapeGradient};
    entry.pattern = OpPattern::Reshape;
    entry.flops = 0;
    registry.add(entry);
}

} // namespace

void addReshapes(Registry& registry) {
    constexpr std::string_view kPlain = "x?~ out_grad xshape~";
    constexpr std::string_view kWithAxis = "x?~ out_grad axis xshape~";
    constexpr std::string_view kAxisInputs = "x axis#:AxesTensor|AxesTensorList";
    addReshape(registry,
               {.name = "reshape",
                .desc = "reshape2 reshape",
                .inputs = "x shape#:ShapeTensor|Shape",
                .attributes = "shape",
                .rule = reshape},
               kPlain);
    addReshape(registry,
               {.name = "squeeze",
                .desc = "squeeze2 squeeze",
                .inputs = kAxisInputs,
                .attributes = "axis:axes=[]",
                .rule = squeeze},
               kWithAxis);
    addReshape(registry,
               {.name = "unsqueeze",
                .desc = "unsqueeze2 unsqueeze",
                .inputs = kAxisInputs,
                .attributes = "axis:axes=[]",
                .rule = unsqueeze},
               kWithAxis);
    addReshape(registry,
               {.name = "flatten",
                .desc = "flatten_contiguous_range",
                .attributes = "start_axis=0 stop_axis=-1",
                .rule = flatten},
               kPlain);
    addReshape(registry,
               {.name = "flatten2", .desc = "flatten2 flatten", .attributes = "axis=1", .rule = flattenToMatrix},
               kPlain);

    registry.add({.name = "transpose",
                  .desc = "transpose2 transpose",
                  .outputs = "out xshape^:XShape",
                  .attributes = "perm:axis",
                  .rule = transpose,
                  .gradient = {"out_grad xshape~", "x_grad", transpose},
                  .flops = 0});
    registry.add({.name = "expand",
                  .desc = "expand_v2",
                  .inputs = "x shape#:Shape|expand_shapes_tensor",
                  .attributes = "shape",
                  .rule = expand,
                  .gradient = {"x~ out_grad shape", "x_grad", expand},
                  .flops = 0});
    registry.add({.name = "expand_as",
                  .desc = "expand_as_v2",
                  .inputs = "x y?~",
                  .attributes = "shape:target_shape",
                  .rule = expand,
                  .gradient = {"x~ out_grad", "x_grad", expand},
                  .flops = 0});
    registry.add({.name = "tile",
                  .desc = "tile expand",
                  .inputs = "x repeat_times#:RepeatTimes|repeat_times_tensor|ExpandTimes|expand_times_tensor",
                  .attributes = "repeat_times:repeat_times|expand_times",
                  .rule = tile,
                  .gradient = {"x~ out_grad repeat_times", "x_grad", tile},
                  .flops = 0});
    registry.add({.name = "flip", .attributes = "axis", .rule = flip, .flops = 0});
    const GradientEntry triangleGradient{"out_grad", "x_grad", triangle};
    registry.add({.name = "tril",
                  .desc = "tril_triu tril",
                  .attributes = "diagonal=0 lower=true",
                  .rule = triangle,
                  .gradient = triangleGradient});
    registry.add(
        {.name = "triu", .attributes = "diagonal=0 lower=false", .rule = triangle, .gradient = triangleGradient});
}

} // namespace shardscope::ops
