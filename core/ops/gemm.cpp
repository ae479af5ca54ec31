// A BLAS library would choose its blocks, and so its rounding, by the processor and the number of threads. Here every
// element is the same chain of fused multiply-adds, whichever vector unit and thread computes it.

#include "ops/gemm.h"

#include "tensor/speed.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

namespace shardscope::ops {
namespace {

/// A tile of the result stays in registers while `kChain` terms are summed into each of its elements.
constexpr int kTileRows = 12;
constexpr int kTileColumns = 32;
constexpr int kChain = 256;
/// One thread's share of the result. Its part of the right operand fits in the second cache.
constexpr std::int64_t kShareRows = 22 * kTileRows;
constexpr std::int64_t kShareColumns = 16 * kTileColumns;

/// Adds to a tile, whose rows are `stride` apart, the product of [depth, kTileRows] transposed by [depth,
/// kTileColumns].
using TileProduct = void (*)(const float* left, const float* right, int depth, float* out, std::int64_t stride);

/// A double holds a product of floats exactly. This differs from a fused multiply-add only if the sum is rounded onto a
/// tie, about once in 500 million terms.
void baselineTile(const float* left, const float* right, int depth, float* out, std::int64_t stride) {
    for (int row = 0; row < kTileRows; ++row) {
        std::array<float, kTileColumns> sums{};
        for (int k = 0; k < depth; ++k)
            for (int column = 0; column < kTileColumns; ++column)
                sums[column] = static_cast<float>(
                    static_cast<double>(left[k * kTileRows + row]) * right[k * kTileColumns + column] + sums[column]);
        for (int column = 0; column < kTileColumns; ++column)
            out[row * stride + column] += sums[column];
    }
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] void avx512Tile(const float* left, const float* right, int depth, float* out,
                                           std::int64_t stride) {
    __m512 sums[kTileRows][2];
#pragma GCC unroll 12
    for (int row = 0; row < kTileRows; ++row) {
        sums[row][0] = sums[row][1] = _mm512_setzero_ps();
        __builtin_prefetch(out + row * stride);
        __builtin_prefetch(out + row * stride + kTileColumns - 1);
    }
    for (int k = 0; k < depth; ++k, left += kTileRows, right += kTileColumns) {
        const __m512 low = _mm512_loadu_ps(right);
        const __m512 high = _mm512_loadu_ps(right + 16);
#pragma GCC unroll 12
        for (int row = 0; row < kTileRows; ++row) {
            const __m512 factor = _mm512_set1_ps(left[row]);
            sums[row][0] = _mm512_fmadd_ps(factor, low, sums[row][0]);
            sums[row][1] = _mm512_fmadd_ps(factor, high, sums[row][1]);
        }
    }
#pragma GCC unroll 12
    for (int row = 0; row < kTileRows; ++row, out += stride) {
        _mm512_storeu_ps(out, _mm512_loadu_ps(out) + sums[row][0]);
        _mm512_storeu_ps(out + 16, _mm512_loadu_ps(out + 16) + sums[row][1]);
    }
}

/// With half the registers at half the width, a quarter of the tile at a time.
[[gnu::target("avx2,fma")]] void avx2Tile(const float* left, const float* right, int depth, float* out,
                                          std::int64_t stride) {
    constexpr int kRows = kTileRows / 2;
    for (int quarter = 0; quarter < 4; ++quarter) {
        const int top = quarter % 2 * kRows;
        const int start = quarter / 2 * 16;
        __m256 sums[kRows][2];
#pragma GCC unroll 6
        for (auto& sum : sums)
            sum[0] = sum[1] = _mm256_setzero_ps();
        for (int k = 0; k < depth; ++k) {
            const __m256 low = _mm256_loadu_ps(right + k * kTileColumns + start);
            const __m256 high = _mm256_loadu_ps(right + k * kTileColumns + start + 8);
#pragma GCC unroll 6
            for (int row = 0; row < kRows; ++row) {
                const __m256 factor = _mm256_set1_ps(left[k * kTileRows + top + row]);
                sums[row][0] = _mm256_fmadd_ps(factor, low, sums[row][0]);
                sums[row][1] = _mm256_fmadd_ps(factor, high, sums[row][1]);
            }
        }
#pragma GCC unroll 6
        for (int row = 0; row < kRows; ++row) {
            float* to = out + (top + row) * stride + start;
            _mm256_storeu_ps(to, _mm256_loadu_ps(to) + sums[row][0]);
            _mm256_storeu_ps(to + 8, _mm256_loadu_ps(to + 8) + sums[row][1]);
        }
    }
}
#endif

TileProduct tileProduct() {
#if defined(__x86_64__)
    if (vectorUnit() != VectorUnit::Baseline)
        return vectorUnit() == VectorUnit::Avx512 ? avx512Tile : avx2Tile;
#endif
    return baselineTile;
}

/// An operand as lines (rows of the left, columns of the right) that run along the depth.
template <typename T>
struct DepthLines {
    const T* elements;
    std::int64_t lineStride;
    std::int64_t depthStride;

    const T* at(std::int64_t line, std::int64_t k) const { return elements + line * lineStride + k * depthStride; }
};

template <typename T>
std::array<DepthLines<T>, 2> depthLinesOf(const Gemm& sizes, const T* a, const T* b) {
    return {sizes.transposeA ? DepthLines<T>{a, 1, sizes.rows} : DepthLines<T>{a, sizes.depth, 1},
            sizes.transposeB ? DepthLines<T>{b, sizes.depth, 1} : DepthLines<T>{b, 1, sizes.columns}};
}

/// Copies `count` lines into panels of [depth, kWidth], and fills the last up with zeros.
template <int kWidth>
void packPanels(DepthLines<float> from, std::int64_t count, int depth, float* to) {
    const std::int64_t whole = count / kWidth * kWidth;
    std::fill_n(to + whole * depth, count > whole ? kWidth * depth : 0, 0.0F);
    if (from.lineStride == 1) {
        for (int k = 0; k < depth; ++k) {
            for (std::int64_t line = 0; line < whole; line += kWidth)
                std::memcpy(to + line * depth + k * kWidth, from.at(line, k), kWidth * sizeof(float));
            std::copy_n(from.at(whole, k), count - whole, to + whole * depth + k * kWidth);
        }
        return;
    }
    for (std::int64_t line = 0; line < count;) {
        float* lane = to + line / kWidth * kWidth * depth + line % kWidth;
        const float* source = from.at(line, 0);
        const std::int64_t apart = from.lineStride;
        if (line + 4 > count) {
            for (int k = 0; k < depth; ++k)
                lane[k * kWidth] = source[k];
            ++line;
            continue;
        }
        for (int k = 0; k < depth; ++k) {
            const std::array four{source[k], source[apart + k], source[2 * apart + k], source[3 * apart + k]};
            std::memcpy(lane + k * kWidth, four.data(), sizeof four);
        }
        line += 4;
    }
}

struct alignas(64) Panels {
    float left[kShareRows * kChain];
    float right[kShareColumns * kChain];
};

void addTiles(const Panels& panels, std::int64_t rows, int depth, std::int64_t columns, float* out,
              std::int64_t stride) {
    const TileProduct product = tileProduct();
    for (std::int64_t top = 0; top < rows; top += kTileRows) {
        for (std::int64_t start = 0; start < columns; start += kTileColumns) {
            const float* left = panels.left + top * depth;
            const float* right = panels.right + start * depth;
            float* to = out + top * stride + start;
            if (top + kTileRows <= rows && start + kTileColumns <= columns) {
                product(left, right, depth, to, stride);
                continue;
            }
            std::array<float, kTileRows * kTileColumns> edge{};
            product(left, right, depth, edge.data(), kTileColumns);
            for (std::int64_t row = 0; row < std::min<std::int64_t>(kTileRows, rows - top); ++row)
                for (std::int64_t column = 0; column < std::min<std::int64_t>(kTileColumns, columns - start); ++column)
                    to[row * stride + column] += edge[row * kTileColumns + column];
        }
    }
}

template <typename T>
void addPlainProduct(const Gemm& sizes, const T* a, const T* b, T* out) {
    const auto [left, right] = depthLinesOf(sizes, a, b);
    for (std::int64_t row = 0; row < sizes.rows; ++row, out += sizes.columns)
        for (std::int64_t k = 0; k < sizes.depth; ++k)
            for (std::int64_t column = 0; column < sizes.columns; ++column)
                out[column] += *left.at(row, k) * *right.at(column, k);
}

} // namespace

void addProduct(const Gemm& sizes, const float* a, const float* b, float* out) {
    const auto lines = depthLinesOf(sizes, a, b);
    const std::int64_t down = (sizes.rows + kShareRows - 1) / kShareRows;
    const std::int64_t across = (sizes.columns + kShareColumns - 1) / kShareColumns;
    inParallel(down * across, [&](std::int64_t share) {
        thread_local const std::unique_ptr<Panels> panels(new Panels);
        const std::int64_t top = share % down * kShareRows;
        const std::int64_t start = share / down * kShareColumns;
        const std::int64_t rows = std::min(kShareRows, sizes.rows - top);
        const std::int64_t columns = std::min(kShareColumns, sizes.columns - start);
        const auto [left, right] = lines;
        for (std::int64_t k = 0; k < sizes.depth; k += kChain) {
            const int depth = static_cast<int>(std::min<std::int64_t>(kChain, sizes.depth - k));
            packPanels<kTileRows>({left.at(top, k), left.lineStride, left.depthStride}, rows, depth, panels->left);
            packPanels<kTileColumns>({right.at(start, k), right.lineStride, right.depthStride}, columns, depth,
                                     panels->right);
            addTiles(*panels, rows, depth, columns, out + top * sizes.columns + start, sizes.columns);
        }
    });
}

void addProduct(const Gemm& sizes, const double* a, const double* b, double* out) {
    addPlainProduct(sizes, a, b, out);
}

void addProduct(const Gemm& sizes, const std::int64_t* a, const std::int64_t* b, std::int64_t* out) {
    // Unsigned, so that overflow wraps as on a device.
    addPlainProduct(sizes, reinterpret_cast<const std::uint64_t*>(a), reinterpret_cast<const std::uint64_t*>(b),
                    reinterpret_cast<std::uint64_t*>(out));
}

} // namespace shardscope::ops
