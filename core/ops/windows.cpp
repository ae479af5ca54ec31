#include "ops/windows.h"

#include <algorithm>

namespace shardscope::ops {

Shape Images::shape() const {
    return channelsLast ? Shape{batch, size[0], size[1], channels} : Shape{batch, channels, size[0], size[1]};
}

Reals Images::planes(const Tensor& tensor) const {
    return (channelsLast ? permuted(tensor.reshaped(shape()), {0, 3, 1, 2}) : tensor).toDoubles();
}

Tensor Images::fromPlanes(Reals planes) const {
    const Tensor tensor = Tensor::of(DType::Float64, {batch, channels, size[0], size[1]}, std::move(planes));
    return channelsLast ? permuted(tensor, {0, 2, 3, 1}) : tensor;
}

Result<Images> imagesOf(Call& call, std::string_view port) {
    const Shape& shape = call.input(port).shape();
    if (shape.size() != 4)
        return fail("'{}' needs four axes, but has shape {}", port, formatShape(shape));
    if (call.text("data_format") == "NHWC")
        return Images{true, shape[0], shape[3], {shape[1], shape[2]}};
    return Images{false, shape[0], shape[1], {shape[2], shape[3]}};
}

std::int64_t Sliding::positions(std::int64_t length, bool roundUp) const {
    return (length + before + after - reach() + (roundUp ? stride - 1 : 0)) / stride + 1;
}

Result<std::array<Sliding, 2>> slidingsOf(Call& call, const Images& images, const Integers& window) {
    constexpr std::int64_t kMost = 1 << 24;
    // One number serves both axes.
    const auto pair = [](Integers numbers) { return numbers.size() == 1 ? Integers(2, numbers[0]) : numbers; };
    const auto within = [](const Integers& numbers, std::int64_t least) {
        return std::ranges::all_of(numbers, [&](std::int64_t number) { return number >= least && number <= kMost; });
    };
    const Integers lengths = pair(window);
    const Integers strides = pair(call.integers("strides"));
    const Integers dilations =
        attributeNamed(call.definition, "dilations") != nullptr ? pair(call.integers("dilations")) : Integers{1, 1};
    Integers paddings = pair(call.integers("paddings"));
    if (paddings.size() == 2)
        paddings = {paddings[0], paddings[0], paddings[1], paddings[1]};
    for (const Integers* numbers : {&lengths, &strides, &dilations})
        if (numbers->size() != 2 || !within(*numbers, 1))
            return fail("the window, strides and dilations each need two positive numbers");
    if (paddings.size() != 4 || !within(paddings, 0))
        return fail("'paddings' needs two or four numbers, none of them negative");
    const std::string algorithm = call.text("padding_algorithm");
    std::array<Sliding, 2> slidings;
    for (const int axis : {0, 1}) {
        Sliding& sliding = slidings[axis] = {lengths[axis], strides[axis], dilations[axis], paddings[2 * axis],
                                             paddings[2 * axis + 1]};
        if (algorithm == "VALID")
            sliding.before = sliding.after = 0;
        if (algorithm == "SAME") {
            const std::int64_t length = images.size[axis];
            const std::int64_t total =
                std::max<std::int64_t>((length - 1) / sliding.stride * sliding.stride + sliding.window - length, 0);
            sliding = {sliding.window, sliding.stride, 1, total / 2, total - total / 2};
        }
    }
    return slidings;
}

} // namespace shardscope::ops
