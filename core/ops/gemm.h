#pragma once

#include <cstdint>

namespace shardscope::ops {

/// A product of row-major matrices, [rows, depth] by [depth, columns]. A transposed operand is stored the other way.
struct Gemm {
    std::int64_t rows = 0;
    std::int64_t depth = 0;
    std::int64_t columns = 0;
    bool transposeA = false;
    bool transposeB = false;
};

/// Adds the product to `out`. The order of the sums depends on the sizes alone, and never on the machine.
void addProduct(const Gemm& sizes, const float* a, const float* b, float* out);
void addProduct(const Gemm& sizes, const double* a, const double* b, double* out);
void addProduct(const Gemm& sizes, const std::int64_t* a, const std::int64_t* b, std::int64_t* out);

} // namespace shardscope::ops
