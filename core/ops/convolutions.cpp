// Two-dimensional convolutions, as matrix products over unfolded patches (Chellapilla, Puri and Simard, 2006).

#include "ops/gemm.h"
#include "ops/windows.h"

#include <algorithm>

namespace shardscope::ops {
namespace {

/// A convolution goes from `wide` to `narrow`, and a transposed one the other way. The filter is
/// [narrow channels, wide channels / groups, height, width] in both.
struct Convolution {
    Images wide;
    Images narrow;
    std::array<Sliding, 2> slidings;
    std::int64_t groups = 1;

    std::int64_t patchLength() const { return wide.channels / groups * slidings[0].window * slidings[1].window; }
    std::int64_t filtersPerGroup() const { return narrow.channels / groups; }
};

/// Calls `function(index in the group's planes, index in its [patch, position] matrix)` for all but the padding.
template <typename Function>
void forEachTap(const Convolution& convolution, Function function) {
    const Sliding& down = convolution.slidings[0];
    const Sliding& across = convolution.slidings[1];
    const auto [height, width] = convolution.wide.size;
    const auto [rows, columns] = convolution.narrow.size;
    std::int64_t cell = 0;
    for (std::int64_t channel = 0; channel < convolution.wide.channels / convolution.groups; ++channel) {
        for (std::int64_t tap = 0; tap < down.window * across.window; ++tap) {
            const std::int64_t top = tap / across.window * down.dilation - down.before;
            const std::int64_t left = tap % across.window * across.dilation - across.before;
            for (std::int64_t row = 0, y = top; row < rows; ++row, y += down.stride, cell += columns)
                for (std::int64_t column = 0, x = left; y >= 0 && y < height && column < columns;
                     ++column, x += across.stride)
                    if (x >= 0 && x < width)
                        function((channel * height + y) * width + x, cell + column);
        }
    }
}

enum class Unknown : std::uint8_t { Narrow, Wide, Filter };

/// Works out one of the three tensors from the other two. The forward op and both gradients are this.
Reals solve(const Convolution& convolution, Unknown unknown, const Reals& wide, const Reals& filter,
            const Reals& narrow) {
    const std::int64_t patch = convolution.patchLength();
    const std::int64_t filters = convolution.filtersPerGroup();
    const std::int64_t positions = convolution.narrow.area();
    Reals out(unknown == Unknown::Filter
                  ? convolution.narrow.channels * patch
                  : elementCount((unknown == Unknown::Wide ? convolution.wide : convolution.narrow).shape()));
    Reals matrix(patch * positions);
    double* cells = matrix.data();
    for (std::int64_t part = 0; part < convolution.wide.batch * convolution.groups; ++part) {
        const std::int64_t inWide = part * (convolution.wide.channels / convolution.groups) * convolution.wide.area();
        const std::int64_t inNarrow = part * filters * positions;
        const std::int64_t inFilter = part % convolution.groups * filters * patch;
        std::ranges::fill(matrix, 0.0);
        if (unknown == Unknown::Wide) {
            addProduct({patch, filters, positions, true, false}, filter.data() + inFilter, narrow.data() + inNarrow,
                       cells);
            forEachTap(convolution, [&, planes = out.data() + inWide](std::int64_t pixel, std::int64_t cell) {
                planes[pixel] += cells[cell];
            });
            continue;
        }
        forEachTap(convolution, [&, planes = wide.data() + inWide](std::int64_t pixel, std::int64_t cell) {
            cells[cell] = planes[pixel];
        });
        if (unknown == Unknown::Narrow)
            addProduct({filters, patch, positions}, filter.data() + inFilter, cells, out.data() + inNarrow);
        else
            addProduct({filters, positions, patch, false, true}, narrow.data() + inNarrow, cells,
                       out.data() + inFilter);
    }
    return out;
}

Result<Convolution> convolutionOf(Call& call, bool transposed) {
    const Images given = SS_TRY(imagesOf(call, call.definition.inputs[0].name));
    const Shape& filter = call.input("filter").shape();
    const std::int64_t groups = call.integer("groups");
    if (filter.size() != 4 || groups < 1 || filter[0] % groups != 0 ||
        given.channels != (transposed ? filter[0] : timesLength(filter[1], groups)))
        return fail("a filter of shape {} in {} groups does not fit {} channels", formatShape(filter), groups,
                    given.channels);
    Convolution convolution{given, given, SS_TRY(slidingsOf(call, given, {filter[2], filter[3]})), groups};
    Images& made = transposed ? convolution.wide : convolution.narrow;
    made.channels = transposed ? timesLength(filter[1], groups) : filter[0];
    const Integers sizes = transposed ? call.integers("output_size") : Integers();
    const Integers extra = transposed ? call.integers("output_padding") : Integers();
    for (const int axis : {0, 1}) {
        const Sliding& sliding = convolution.slidings[axis];
        const std::int64_t padding = sliding.before + sliding.after;
        if (!transposed)
            made.size[axis] = sliding.positions(given.size[axis]);
        else if (sizes.size() == 2)
            made.size[axis] = sizes[axis];
        else
            made.size[axis] = timesLength(given.size[axis] - 1, sliding.stride) + sliding.reach() - padding +
                              (extra.size() == 2 ? extra[axis] : 0);
        if (made.size[axis] < 1)
            return fail("a filter of shape {} does not fit an image of {} by {}", formatShape(filter), given.size[0],
                        given.size[1]);
    }
    return convolution;
}

Result<void> convolve(Call& call, bool transposed) {
    const Convolution convolution = SS_TRY(convolutionOf(call, transposed));
    const Images& from = transposed ? convolution.narrow : convolution.wide;
    const Images& to = transposed ? convolution.wide : convolution.narrow;
    const Tensor& x = call.input(call.definition.inputs[0].name);
    const std::string_view xGradient =
        call.definition.forward != nullptr ? call.definition.outputs[0].name : std::string_view();
    SS_TRY(call.expect("out_grad", to.shape()));
    call.declare("out", x.dtype(), to.shape());
    const int products = call.wants("out") + call.wants(xGradient) + call.wants("filter_grad");
    call.flops = 2.0 * products * static_cast<double>(convolution.patchLength()) *
                 static_cast<double>(std::max<std::int64_t>(elementCount(convolution.narrow.shape()), 0));
    // A depthwise convolution has kernels of its own, and is no matrix product.
    if (convolution.filtersPerGroup() > 1) {
        call.productRows = elementCount(convolution.narrow.shape()) / convolution.narrow.channels;
        call.productDepth = convolution.patchLength();
        call.productColumns = convolution.filtersPerGroup();
    }
    if (!call.computes())
        return {};
    const Reals filter = call.elements("filter");
    const Reals operand = from.planes(x);
    if (call.definition.forward == nullptr) {
        call.fill("out", to.fromPlanes(solve(convolution, transposed ? Unknown::Wide : Unknown::Narrow, operand, filter,
                                             operand)));
        return {};
    }
    const Reals incoming = to.planes(call.input("out_grad"));
    if (call.wants(xGradient))
        call.fill(xGradient, from.fromPlanes(solve(convolution, transposed ? Unknown::Narrow : Unknown::Wide, incoming,
                                                   filter, incoming)));
    if (call.wants("filter_grad"))
        call.fill("filter_grad", solve(convolution, Unknown::Filter, transposed ? incoming : operand, filter,
                                       transposed ? operand : incoming));
    return {};
}

} // namespace

void addConvolutions(Registry& registry) {
    const Rule plain = [](Call& call) { return convolve(call, false); };
    const Rule transposed = [](Call& call) { return convolve(call, true); };
    const std::string settings =
        "strides=[1,1] paddings=[0,0] padding_algorithm=EXPLICIT dilations=[1,1] groups=1 data_format=NCHW";
    const std::string transposedSettings = settings + " output_size=[] output_padding=[]";
    for (const std::string_view name : {"conv2d", "depthwise_conv2d"})
        registry.add({.name = name,
                      .inputs = "input filter",
                      .outputs = "out:Output",
                      .attributes = settings,
                      .rule = plain,
                      .gradient = {"input filter out_grad", "input_grad filter_grad", plain}});
    for (const std::string_view name : {"conv2d_transpose", "depthwise_conv2d_transpose"})
        registry.add({.name = name,
                      .inputs = "x:Input filter output_size#",
                      .outputs = "out:Output",
                      .attributes = transposedSettings,
                      .rule = transposed,
                      .gradient = {"x filter out_grad output_size", "x_grad filter_grad", transposed}});
}

} // namespace shardscope::ops
