#pragma once

// The geometry that convolutions and pooling share.

#include "ops/indexing.h"

#include <array>

namespace shardscope::ops {

/// A batch of images, in either of Paddle's layouts.
struct Images {
    bool channelsLast = false;
    std::int64_t batch = 0;
    std::int64_t channels = 0;
    /// Height and width.
    std::array<std::int64_t, 2> size{};

    /// In the op's own layout.
    Shape shape() const;
    /// The elements of a tensor of this shape, channels first.
    Reals planes(const Tensor& tensor) const;
    /// The way back.
    Tensor fromPlanes(Reals planes) const;
    std::int64_t area() const { return size[0] * size[1]; }
};

Result<Images> imagesOf(Call& call, std::string_view port);

/// How a window slides along one axis.
struct Sliding {
    std::int64_t window = 1;
    std::int64_t stride = 1;
    std::int64_t dilation = 1;
    std::int64_t before = 0;
    std::int64_t after = 0;

    /// The length that one window covers.
    std::int64_t reach() const { return dilation * (window - 1) + 1; }
    std::int64_t positions(std::int64_t length, bool roundUp = false) const;
};

/// From `strides`, `paddings`, `padding_algorithm` and, if the op has them, `dilations`.
Result<std::array<Sliding, 2>> slidingsOf(Call& call, const Images& images, const Integers& window);

} // namespace shardscope::ops
