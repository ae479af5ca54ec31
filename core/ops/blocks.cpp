#include "ops/blocks.h"

#include "ops/indexing.h"
#include "tensor/speed.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace shardscope::ops {
namespace {

constexpr std::int64_t kBlockLength = 1024;
/// Elements for one thread at a time.
constexpr std::int64_t kShareLength = 32 * kBlockLength;

template <typename From, typename To>
void convertElements(const From* from, std::int64_t count, To* to) {
    vectorized([=] {
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i)
            to[i] = static_cast<To>(from[i]);
    });
}

void widen(const Tensor& tensor, const ElementBlock& block, double* to) {
    tensor.visit([&](const auto& elements) {
        const auto size = std::ssize(elements);
        if (size == 1) {
            std::fill_n(to, block.count, static_cast<double>(elements[0]));
            return;
        }
        for (std::int64_t done = 0, at = block.first % size; done < block.count; done += size - at, at = 0)
            convertElements(elements.data() + at, std::min(size - at, block.count - done), to + done);
    });
}

/// A result under way. Types that a float cannot hold wait in double.
struct BlockOutput {
    std::vector<float> narrow;
    Reals wide;
};

double exponentialOf(double x) {
    // x = n ln 2 + r, and e^r is Taylor's series. Adding 1.5 * 2^52 leaves n in the low bits of the sum.
    constexpr double kRounder = 0x1.8p52;
    constexpr double kLn2High = 0x1.62e42feep-1;
    constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
    const double rounded = x * 1.4426950408889634 + kRounder;
    const double n = rounded - kRounder;
    const double r = x - n * kLn2High - n * kLn2Low;
    const double r2 = r * r;
    const double r4 = r2 * r2;
    const double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    const double middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    const double high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
    const double series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
    // 2^(n - 1), since 2^1024 is no double.
    const double half = std::bit_cast<double>((std::bit_cast<std::uint64_t>(rounded) + 1022) << 52);
    const double result = 2 * series * half;
    return x < -707 ? 0 : x > 710 ? HUGE_VAL : result;
}

/// Φ(-z) / (t e^(-z²/2)) in powers of t - 0.625, where t = 1 / (1 + z / 4): a Chebyshev fit for z up to 9.
constexpr std::array kNormalTail{
    0.0016459198232275521, 0.0016825140267143013, -0.0066111201962847695, 0.0003798062669656648, 0.011750596301253035,
    -0.006002714950167261, -0.018919828506213012, 0.015650184265648837,   0.03618261350490179,   -0.028487412874197846,
    -0.09301832048513459,  0.0032506345101842122, 0.2629274296627607,     0.5006652296481867,    0.5506197423559628,
    0.4201685832508542,    0.2336530309767035};

} // namespace

BlockResults runInBlocks(const Blockwise& work, const std::function<void(const ElementBlock&)>& kernel) {
    const std::int64_t row = std::max<std::int64_t>(work.row, 1);
    const std::int64_t length = std::min(std::max(kBlockLength / row * row, row), std::max(work.count, row));
    const std::int64_t share = std::max<std::int64_t>(std::max(kShareLength, 16 * work.sumCount) / length, 1) * length;
    const std::int64_t shares = (work.count + share - 1) / share;
    std::vector<BlockOutput> outputs(work.results.size());
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (isFloating(work.results[i]) && work.results[i] != DType::Float64)
            outputs[i].narrow = freshElements<float>(work.count);
        else if (work.results[i] != DType::Unknown)
            outputs[i].wide = freshElements<double>(work.count);
    }
    std::vector<Reals> sums(shares, Reals(work.sumCount, 0.0));
    inParallel(shares, [&](std::int64_t number) {
        const std::size_t used = std::max(work.operands.size(), outputs.size());
        Reals scratch(used * length);
        ElementBlock block{.sums = sums[number].data()};
        for (std::size_t i = 0; i < used; ++i)
            block.of.at(i) = scratch.data() + i * length;
        const std::int64_t end = std::min(work.count, (number + 1) * share);
        for (block.first = number * share; block.first < end; block.first += length) {
            block.count = std::min(length, end - block.first);
            for (std::size_t i = 0; i < work.operands.size(); ++i)
                widen(work.operands[i], block, block.of[i]);
            kernel(block);
            for (std::size_t i = 0; i < outputs.size(); ++i) {
                if (!outputs[i].narrow.empty())
                    convertElements(block.of[i], block.count, outputs[i].narrow.data() + block.first);
                else if (!outputs[i].wide.empty())
                    std::copy_n(block.of[i], block.count, outputs[i].wide.data() + block.first);
            }
        }
    });
    BlockResults results{{}, Reals(work.sumCount, 0.0)};
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        const DType dtype = work.results[i];
        results.tensors.push_back(dtype == DType::Unknown ? Tensor()
                                  : outputs[i].narrow.empty()
                                      ? Tensor::of(dtype, {work.count}, std::move(outputs[i].wide))
                                      : Tensor::of(dtype, {work.count}, std::move(outputs[i].narrow)));
    }
    for (const Reals& part : sums)
        std::ranges::transform(results.sums, part, results.sums.begin(), std::plus());
    return results;
}

void fillInBlocks(Call& call, std::string_view port, std::vector<Tensor> operands,
                  const std::function<void(const ElementBlock&)>& kernel, std::int64_t row) {
    if (const Tensor& like = call.result(port); like.sized() && call.wants(port))
        call.fill(port, runInBlocks({std::move(operands), like.count(), {like.dtype()}, row}, kernel).tensors[0]);
}

bool repeatsTo(const Shape& from, const Shape& to) {
    const auto first = std::ranges::find_if(from, [](std::int64_t length) { return length != 1; });
    return from.size() <= to.size() && std::equal(first, from.end(), to.end() - (from.end() - first));
}

Tensor repeatable(const Tensor& tensor, const Shape& shape) {
    return repeatsTo(tensor.shape(), shape) ? tensor : expanded(tensor, shape);
}

void exponentials(double* x, std::int64_t count) {
    vectorized([=] {
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i)
            x[i] = exponentialOf(x[i]);
    });
}

void normalIntegrals(double* x, std::int64_t count) {
    vectorized([=] {
#pragma omp simd
        for (std::int64_t i = 0; i < count; ++i) {
            const double t = 4 / (4 + std::abs(x[i]));
            double fit = 0;
#pragma GCC unroll 17
            for (const double coefficient : kNormalTail)
                fit = fit * (t - 0.625) + coefficient;
            const double tail = fit * t * exponentialOf(-0.5 * x[i] * x[i]);
            const double rest = 1 - tail;
            x[i] = x[i] < 0 ? tail : rest;
        }
    });
}

double sumOfProducts(const double* a, const double* b, std::int64_t count) {
    constexpr int kLanes = 8;
    std::array<double, kLanes> lanes{};
    std::int64_t i = 0;
    for (; b != nullptr && i + kLanes <= count; i += kLanes)
#pragma GCC unroll 8
        for (int lane = 0; lane < kLanes; ++lane)
            lanes[lane] += a[i + lane] * b[i + lane];
    for (; i + kLanes <= count; i += kLanes)
#pragma GCC unroll 8
        for (int lane = 0; lane < kLanes; ++lane)
            lanes[lane] += a[i + lane];
    double total = 0;
    for (const double lane : lanes)
        total += lane;
    for (; i < count; ++i)
        total += b != nullptr ? a[i] * b[i] : a[i];
    return total;
}

} // namespace shardscope::ops
