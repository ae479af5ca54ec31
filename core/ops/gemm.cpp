#include "ops/gemm.h"

// Eigen cuts a product into blocks that fit the caches, and the blocks decide the rounding. Fixed cache sizes give the
// same bits on every machine.
#define EIGEN_NO_CPUID
#define EIGEN_DEFAULT_L1_CACHE_SIZE (32 * 1024)
#define EIGEN_DEFAULT_L2_CACHE_SIZE (512 * 1024)
#define EIGEN_DEFAULT_L3_CACHE_SIZE (4096 * 1024)
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include <algorithm>
#include <vector>

namespace shardscope::ops {
namespace {

/// Below this many multiplications, packing the operands costs more than it saves.
constexpr std::int64_t kSmallProduct = 32 * 32 * 32;

/// `matrix` as [rows, columns]; if it is stored transposed, by a copy into `store`.
template <typename T>
const T* upright(const T* matrix, bool transposed, std::int64_t rows, std::int64_t columns, std::vector<T>& store) {
    if (!transposed || rows == 1 || columns == 1)
        return matrix;
    constexpr std::int64_t kTile = 32;
    store.resize(rows * columns);
    T* out = store.data();
    for (std::int64_t first = 0; first < columns; first += kTile)
        for (std::int64_t row = 0, last = std::min(first + kTile, columns); row < rows; ++row)
            for (std::int64_t column = first; column < last; ++column)
                out[row * columns + column] = matrix[column * rows + row];
    return out;
}

template <typename T>
void multiply(const Gemm& sizes, const T* a, const T* b, T* out) {
    const std::int64_t rows = sizes.rows;
    const std::int64_t depth = sizes.depth;
    const std::int64_t columns = sizes.columns;
    std::vector<T> storeA;
    std::vector<T> storeB;
    a = upright(a, sizes.transposeA, rows, depth, storeA);
    b = upright(b, sizes.transposeB, depth, columns, storeB);
    if constexpr (std::is_floating_point_v<T>) {
        // Eigen's matrix-by-vector code follows the alignment of its operands, so thin products stay in the loop below.
        if (rows * depth * columns > kSmallProduct && rows > 1 && columns > 1) {
            using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
            Eigen::Map<Matrix>(out, rows, columns).noalias() +=
                Eigen::Map<const Matrix>(a, rows, depth) * Eigen::Map<const Matrix>(b, depth, columns);
            return;
        }
    }
    for (std::int64_t row = 0; row < rows; ++row, out += columns) {
        for (std::int64_t k = 0; k < depth; ++k) {
            const T factor = a[row * depth + k];
            const T* from = b + k * columns;
            for (std::int64_t column = 0; column < columns; ++column)
                out[column] += factor * from[column];
        }
    }
}

} // namespace

void addProduct(const Gemm& sizes, const float* a, const float* b, float* out) {
    multiply(sizes, a, b, out);
}

void addProduct(const Gemm& sizes, const double* a, const double* b, double* out) {
    multiply(sizes, a, b, out);
}

void addProduct(const Gemm& sizes, const std::int64_t* a, const std::int64_t* b, std::int64_t* out) {
    // Unsigned, so that overflow wraps as on a device.
    multiply(sizes, reinterpret_cast<const std::uint64_t*>(a), reinterpret_cast<const std::uint64_t*>(b),
             reinterpret_cast<std::uint64_t*>(out));
}

} // namespace shardscope::ops
