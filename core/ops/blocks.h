#pragma once

// Running a kernel over large tensors a block at a time. A block is widened to double in the nearest cache and rounded
// back from there, so that no wide copy of a whole tensor is made, and the blocks share the cores.

#include "ops/call.h"

#include <array>

namespace shardscope::ops {

struct ElementBlock {
    /// Its elements of each operand, which the kernel overwrites with its results.
    std::array<double*, 6> of{};
    /// Where it starts in the tensors, and its length.
    std::int64_t first = 0;
    std::int64_t count = 0;
    /// What the kernel adds here is summed over all blocks, in an order that depends on the sizes alone.
    double* sums = nullptr;
};

struct Blockwise {
    /// Known tensors. One that is shorter than `count` repeats, as a bias does.
    std::vector<Tensor> operands;
    std::int64_t count = 0;
    /// Result i is what the kernel leaves in `of[i]`, in this type. `DType::Unknown` skips one.
    std::vector<DType> results;
    /// A block is a multiple of this length, so that it holds whole rows.
    std::int64_t row = 1;
    std::int64_t sumCount = 0;
};

struct BlockResults {
    /// Flat; `Call::fill` gives them their shape.
    std::vector<Tensor> tensors;
    Reals sums;
};

/// The kernel runs on several threads at once.
BlockResults runInBlocks(const Blockwise& work, const std::function<void(const ElementBlock&)>& kernel);

/// Fills one result of `call` with what the kernel leaves in `of[0]`.
void fillInBlocks(Call& call, std::string_view port, std::vector<Tensor> operands,
                  const std::function<void(const ElementBlock&)>& kernel, std::int64_t row = 1);

/// Whether a tensor of shape `from` is broadcast to `to` by repeating it whole.
bool repeatsTo(const Shape& from, const Shape& to);
/// An operand for a result of `shape`: `tensor` itself if repeating it broadcasts it, and else an expanded copy.
Tensor repeatable(const Tensor& tensor, const Shape& shape);

// Vector forms, in place, with the same bits on every processor.

/// e^x, within two units in the last place. Results under 1e-307 are zero.
void exponentials(double* x, std::int64_t count);
/// The normal distribution's Φ(x), within 1e-14.
void normalIntegrals(double* x, std::int64_t count);
/// The sum of a[i] * b[i], or of a[i] if `b` is null.
double sumOfProducts(const double* a, const double* b, std::int64_t count);

} // namespace shardscope::ops
