#pragma once

// Axes, broadcasting and strided copies, shared by the kernels.

#include "ops/call.h"

namespace shardscope::ops {

/// A negative axis counts from the end. A scalar takes 0 and -1, as in Paddle.
Result<int> axisOf(std::int64_t axis, const Shape& shape);
/// A mark for each axis that is listed.
Result<std::vector<bool>> axisMarks(const Integers& axes, const Shape& shape);
/// -1, for unknown, where the product is too large.
std::int64_t timesLength(std::int64_t a, std::int64_t b);
/// The number of elements of axes [from, to).
std::int64_t countOf(const Shape& shape, std::size_t from, std::size_t to);
Shape withLength(Shape shape, int axis, std::int64_t length);

/// A shape as three axes: those before one axis, the axis, and those after it.
struct AroundAxis {
    AroundAxis(const Shape& shape, int axis);

    std::int64_t outer = 1;
    std::int64_t length = 1;
    std::int64_t inner = 1;
};

Result<Shape> broadcastShapes(const Shape& a, const Shape& b);

/// A tensor of `shape` whose elements lie `strides` apart in another; a stride of 0 repeats an element.
struct View {
    Shape shape;
    Shape strides;
    std::int64_t offset = 0;
};

/// `from` must broadcast to `to`.
View broadcastView(const Shape& from, const Shape& to);
View permutedView(const Shape& shape, const Integers& order);

/// The elements of a known tensor that `view` picks.
Tensor readView(const Tensor& tensor, const View& view);
/// `tensor` with those elements replaced by `elements`.
Tensor writeView(const Tensor& tensor, const View& view, const Tensor& elements);
/// The reverse of `readView`, for gradients: `count` zeros, with each of `elements` added where it came from.
Reals addIntoView(std::int64_t count, const View& view, const Reals& elements);

Tensor expanded(const Tensor& tensor, const Shape& shape);
Tensor permuted(const Tensor& tensor, const Integers& order);
/// Sums a gradient of shape `from` over the axes along which `to` was broadcast.
Reals summedTo(Reals elements, const Shape& from, const Shape& to);

/// Positions of one axis, in the order given; -1 gives zeros.
Tensor takeAlong(const Tensor& tensor, int axis, const Integers& positions);
/// The reverse, for gradients: zeros of `shape`, with each slice of `elements` added at its position.
Reals addAlong(const Shape& shape, int axis, const Integers& positions, const Reals& elements);
/// Selected rows as the whole tensor, with repeated rows summed; anything else as it is.
Tensor densified(const Value& value);

} // namespace shardscope::ops
