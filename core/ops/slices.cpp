// Reading, writing and padding a box of a tensor.

#include "ops/indexing.h"

#include <algorithm>

namespace shardscope::ops {
namespace {

struct Selection {
    View view;
    /// The view's shape without the axes that an index drops.
    Shape shape;
};

/// Bounds are Python's: negative ones count from the end, and those past an end stop there.
Result<Selection> select(Call& call, const Shape& whole) {
    const Integers axes = call.integers("axes");
    const Integers starts = call.integers("starts");
    const Integers ends = call.integers("ends");
    Integers steps = attributeNamed(call.definition, "steps") != nullptr ? call.integers("steps") : Integers();
    if (steps.empty())
        steps.assign(axes.size(), 1);
    if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
        return fail("{} axes have {} starts and {} ends", axes.size(), starts.size(), ends.size());
    if (whole.empty() && !axes.empty())
        return fail("a scalar cannot be sliced");
    const std::vector<bool> dropped = SS_TRY(axisMarks(call.integers("decrease_axis"), whole));
    Selection selection{{whole, stridesOf(whole)}, {}};
    View& view = selection.view;
    for (std::size_t i = 0; i < axes.size(); ++i) {
        const int axis = SS_TRY(axisOf(axes[i], whole));
        const std::int64_t length = view.shape[axis];
        const std::int64_t step = steps[i];
        if (step == 0)
            return fail("a slice cannot have a step of 0");
        const auto bound = [&](std::int64_t at) {
            return std::clamp<std::int64_t>(at < 0 ? at + length : at, step > 0 ? 0 : -1,
                                            step > 0 ? length : length - 1);
        };
        const std::int64_t start = bound(starts[i]);
        // Paddle writes the index -1 as the slice from -1 to 0.
        std::int64_t end = dropped[axis] && starts[i] == -1 && ends[i] == 0 ? length : bound(ends[i]);
        // Going backwards, Paddle 2 takes an end of -1 to lie before the first element.
        if (step < 0 && ends[i] == -1 && call.op.dialect == Dialect::Desc)
            end = -1;
        view.shape[axis] = std::max<std::int64_t>((end - start + step + (step > 0 ? -1 : 1)) / step, 0);
        if (dropped[axis] && view.shape[axis] != 1)
            return fail("axis {} of {} has no index {}", axis, formatShape(whole), starts[i]);
        view.offset += view.shape[axis] > 0 ? start * view.strides[axis] : 0;
        view.strides[axis] *= view.shape[axis] > 1 ? step : 1;
    }
    for (std::size_t axis = 0; axis < whole.size(); ++axis) {
        if (!dropped[axis])
            selection.shape.push_back(view.shape[axis]);
        else if (view.shape[axis] != 1)
            return fail("axis {} of {} cannot be dropped, since its length is not 1", axis, formatShape(whole));
    }
    return selection;
}

Result<void> slice(Call& call) {
    const Tensor& x = call.input(call.definition.inputs[0].name);
    const Selection selection = SS_TRY(select(call, x.shape()));
    call.declare("out", x.dtype(), selection.shape);
    call.bytes = 2 * std::max<Bytes>(call.result("out").bytes(), 0);
    if (call.computes())
        call.fill("out", readView(x, selection.view));
    return {};
}

Result<void> sliceGradient(Call& call) {
    const Tensor& x = call.input(call.definition.inputs[0].name);
    const Selection selection = SS_TRY(select(call, x.shape()));
    SS_TRY(call.expect("out_grad", selection.shape));
    if (call.computes())
        call.fill(call.definition.outputs[0].name, addIntoView(x.count(), selection.view, call.elements("out_grad")));
    return {};
}

/// The operand, or else the numbers that the op holds under a name that depends on its release and type.
Result<Tensor> valueToSet(Call& call) {
    if (call.has("values"))
        return call.input("values");
    for (const std::string_view name :
         {"values", "fp32_values", "fp64_values", "fp16_values", "int32_values", "int64_values", "bool_values"}) {
        const auto values = call.op.attributes.reals(name);
        if (!values || values->empty())
            continue;
        const Shape shape = call.op.attributes.integers("shape").value_or(Shape());
        return Tensor::of(DType::Float64,
                          elementCount(shape) == std::ssize(*values) ? shape : Shape{std::ssize(*values)}, *values);
    }
    return fail("the value to set is missing");
}

Result<void> setValue(Call& call) {
    const Tensor& x = call.input("x");
    const Selection selection = SS_TRY(select(call, x.shape()));
    Tensor value = SS_TRY(valueToSet(call));
    Shape shape = value.shape();
    while (!shape.empty() && shape[0] == 1)
        shape.erase(shape.begin());
    const bool fitsDropped = broadcastShapes(shape, selection.shape) == selection.shape;
    if (!fitsDropped && broadcastShapes(shape, selection.view.shape) != selection.view.shape)
        return fail("a value of shape {} does not fit a slice of shape {}", formatShape(value.shape()),
                    formatShape(selection.shape));
    call.declareLike("out", x);
    if (call.computes())
        call.fill("out",
                  writeView(x, selection.view,
                            expanded(value.reshaped(shape), fitsDropped ? selection.shape : selection.view.shape)));
    return {};
}

/// `paddings` has the lengths before and after each axis. The gradient cuts them off.
Result<void> pad(Call& call) {
    const bool gradient = call.definition.forward != nullptr;
    const Tensor& given = call.input(gradient ? "out_grad" : "x");
    const Integers paddings = call.integers("paddings");
    Shape inner = given.shape();
    Shape outer = inner;
    if (paddings.size() != 2 * inner.size() || (!paddings.empty() && std::ranges::min(paddings) < 0))
        return fail("shape {} needs {} paddings, none of them negative", formatShape(inner), 2 * inner.size());
    for (std::size_t axis = 0; axis < inner.size(); ++axis)
        (gradient ? inner : outer)[axis] += (gradient ? -1 : 1) * (paddings[2 * axis] + paddings[2 * axis + 1]);
    const std::string_view result = gradient ? "x_grad" : "out";
    call.declare(result, given.dtype(), gradient ? inner : outer);
    const double value = call.real("pad_value");
    if (!call.computes())
        return {};
    View view{inner, stridesOf(outer)};
    for (std::size_t axis = 0; axis < inner.size(); ++axis)
        view.offset += paddings[2 * axis] * view.strides[axis];
    call.fill(result,
              gradient ? readView(given, view) : writeView(Tensor::filled(given.dtype(), outer, value), view, given));
    return {};
}

} // namespace

void addSlices(Registry& registry) {
    registry.add({.name = "slice",
                  .inputs = "input starts#:StartsTensorList|StartsTensor ends#:EndsTensorList|EndsTensor",
                  .attributes = "axes starts ends decrease_axis=[]",
                  .rule = slice,
                  .gradient = {"input~ out_grad starts ends", "input_grad", sliceGradient},
                  .flops = 0});
    registry.add({.name = "strided_slice",
                  .inputs = "x:Input starts#:StartsTensorList|StartsTensor ends#:EndsTensorList|EndsTensor "
                            "steps#:StridesTensorList|StridesTensor",
                  .attributes = "axes starts ends steps:strides=[] decrease_axis=[]",
                  .rule = slice,
                  .gradient = {"x~ out_grad starts ends steps", "x_grad", sliceGradient},
                  .flops = 0});
    constexpr std::string_view kBox = "axes=[] starts=[] ends=[] steps=[] decrease_axis:decrease_axes=[]";
    registry.add(
        {.name = "set_value",
         .inputs = "x:Input starts#:StartsTensorList ends#:EndsTensorList steps#:StepsTensorList values^:ValueTensor",
         .attributes = kBox,
         .rule = setValue,
         .flops = 0});
    registry.add({.name = "set_value_with_tensor",
                  .desc = "-",
                  .inputs = "x values starts# ends# steps#",
                  .attributes = kBox,
                  .rule = setValue,
                  .flops = 0});
    registry.add({.name = "pad",
                  .inputs = "x pad_value$",
                  .attributes = "paddings pad_value=0.0",
                  .rule = pad,
                  .gradient = {"out_grad pad_value", "x_grad", pad},
                  .flops = 0});
}

} // namespace shardscope::ops
