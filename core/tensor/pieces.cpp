#include "tensor/pieces.h"

#include "tensor/speed.h"

#include <algorithm>

namespace shardscope {
namespace {

/// Calls `copy(offset in the whole, offset in the piece, length)` for each run of `region` that is contiguous in both.
template <typename Copy>
void forEachRun(const Shape& whole, const Region& region, Copy copy) {
    const std::int64_t total = elementCount(shapeOf(region));
    const Shape strides = stridesOf(whole);
    std::size_t outer = whole.size();
    std::int64_t length = 1;
    while (outer > 0) {
        --outer;
        length *= region[outer].length();
        if (region[outer].length() != whole[outer])
            break;
    }
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < whole.size(); ++axis)
        offset += region[axis].start * strides[axis];
    Shape index(outer, 0);
    for (std::int64_t done = 0; done < total; done += length) {
        copy(offset, done, length);
        for (std::size_t axis = outer; axis-- > 0;) {
            offset += strides[axis];
            if (++index[axis] < region[axis].length())
                break;
            offset -= index[axis] * strides[axis];
            index[axis] = 0;
        }
    }
}

template <typename T>
void combine(std::vector<T>& total, std::span<const T> term, ReduceOp op) {
    // Integers wrap, as on a device.
    using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    const auto apply = [&](auto function) {
#pragma omp simd
        for (std::size_t i = 0; i < total.size(); ++i)
            total[i] = static_cast<T>(function(total[i], term[i]));
    };
    if (op == ReduceOp::Max)
        apply([](T a, T b) { return std::max(a, b); });
    else if (op == ReduceOp::Min)
        apply([](T a, T b) { return std::min(a, b); });
    else if (op == ReduceOp::Prod)
        apply([](T a, T b) { return static_cast<Wide>(a) * static_cast<Wide>(b); });
    else
        apply([](T a, T b) { return static_cast<Wide>(a) + static_cast<Wide>(b); });
}

} // namespace

Tensor slice(const Tensor& tensor, const Region& region) {
    Shape shape = shapeOf(region);
    if (shape == tensor.shape())
        return tensor;
    if (!tensor.known())
        return Tensor::shapeOnly(tensor.dtype(), std::move(shape));
    return tensor.visit([&]<typename T>(const std::vector<T>& elements) {
        std::vector<T> out = freshElements<T>(elementCount(shape));
        forEachRun(tensor.shape(), region, [&](std::int64_t from, std::int64_t to, std::int64_t length) {
            std::copy_n(elements.data() + from, length, out.data() + to);
        });
        return Tensor::of(tensor.dtype(), std::move(shape), std::move(out));
    });
}

Tensor slice(const Tensor& tensor, int axis, Interval interval) {
    Region region = wholeRegion(tensor.shape());
    region[axis] = interval;
    return slice(tensor, region);
}

Result<Tensor> concat(std::span<const Tensor> tensors, int axis) {
    if (tensors.empty())
        return fail("there is nothing to join");
    const Tensor& first = tensors.front();
    if (!std::ranges::all_of(tensors, &Tensor::sized))
        return Tensor::unsized(first.dtype());
    Shape shape = first.shape();
    if (axis < 0 || axis >= std::ssize(shape))
        return fail("a tensor of shape {} has no axis {} to join along", formatShape(shape), axis);
    std::vector<Piece> pieces;
    std::int64_t length = 0;
    for (const Tensor& tensor : tensors) {
        if (tensor.shape().size() == shape.size())
            shape[axis] = tensor.shape()[axis];
        if (tensor.shape() != shape || tensor.dtype() != first.dtype())
            return fail("{} and {} cannot be joined along axis {}", describe(first), describe(tensor), axis);
        pieces.push_back({wholeRegion(shape), tensor});
        pieces.back().region[axis] = {length, length + shape[axis]};
        length += shape[axis];
    }
    shape[axis] = length;
    return paste(first.dtype(), shape, pieces);
}

Tensor paste(DType dtype, const Shape& shape, std::span<const Piece> pieces) {
    if (pieces.empty())
        return Tensor::filled(dtype, shape, 0);
    if (!std::ranges::all_of(pieces, &Tensor::known, &Piece::tensor))
        return Tensor::shapeOnly(dtype, shape);
    const Tensor first = pieces.front().tensor.cast(dtype);
    if (pieces.size() == 1 && first.shape() == shape)
        return first;
    return first.visit([&]<typename T>(const std::vector<T>&) {
        std::vector<T> out = freshElements<T>(elementCount(shape));
        for (const Piece& piece : pieces) {
            const Tensor source = piece.tensor.cast(dtype);
            const T* elements = source.elements<T>().data();
            forEachRun(shape, piece.region, [&](std::int64_t to, std::int64_t from, std::int64_t length) {
                std::copy_n(elements + from, length, out.data() + to);
            });
        }
        return Tensor::of(dtype, shape, std::move(out));
    });
}

Tensor reduce(std::span<const Tensor> tensors, ReduceOp op) {
    const Tensor& first = tensors.front();
    if (!std::ranges::all_of(tensors, &Tensor::known))
        return first.withoutElements();
    return first.visit([&]<typename T>(const std::vector<T>& elements) {
        const bool roundsEachTime = sizeOf(first.dtype()) == 2;
        std::vector<T> total = freshElements<T>(std::ssize(elements));
        std::ranges::copy(elements, total.begin());
        for (const Tensor& term : tensors.subspan(1)) {
            combine(total, term.elements<T>(), op);
            if (roundsEachTime) {
                const Tensor rounded = Tensor::of(first.dtype(), first.shape(), total);
                std::ranges::copy(rounded.elements<T>(), total.begin());
            }
        }
        if (op == ReduceOp::Avg)
            for (T& x : total)
                x /= static_cast<T>(tensors.size());
        return Tensor::of(first.dtype(), first.shape(), std::move(total)).withLodOf(first);
    });
}

} // namespace shardscope
