#pragma once

// Cutting, joining and summing tensors. A result is shape-only if an operand is.

#include "base/communication.h"
#include "base/result.h"
#include "tensor/tensor.h"

namespace shardscope {

/// The elements of `region`, which must lie within the sized `tensor`.
Tensor slice(const Tensor& tensor, const Region& region);
/// Positions [start, end) of one axis.
Tensor slice(const Tensor& tensor, int axis, Interval interval);

Result<Tensor> concat(std::span<const Tensor> tensors, int axis);

/// A tensor of `shape` with each piece at its region, and zeros elsewhere. Later pieces overwrite earlier ones.
struct Piece {
    Region region;
    Tensor tensor;
};
Tensor paste(DType dtype, const Shape& shape, std::span<const Piece> pieces);

/// Combines tensors of one type and element count in the order given, rounding after each as a device would. The
/// result has the first one's shape.
Tensor reduce(std::span<const Tensor> tensors, ReduceOp op);

} // namespace shardscope
