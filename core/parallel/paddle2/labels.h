#pragma once

#include "ir/program.h"

namespace shardscope::paddle2 {

/// The label of an axis that the op needs in one piece.
inline constexpr int kWhole = -1;

/// A label for each axis of one operand.
using Labels = std::vector<int>;

/// An op's axes, named as in einsum: a matmul is {0, 1}, {1, 2} > {0, 2}. Each rank gets its true piece of the result
/// if all axes with one label are split alike. Where a split label is in no output, it gets a term of the result.
struct OpLabels {
    /// In the order of `Op::allInputs()` and `Op::allOutputs()`.
    std::vector<Labels> inputs;
    std::vector<Labels> outputs;
    /// How such terms make the result.
    ReduceOp reduce = ReduceOp::Sum;
};

/// Nothing for an op whose arithmetic we do not know.
std::optional<OpLabels> labelsOf(const Program& program, const Op& op);

/// Whether the op's `shape` attribute gives the shape of `Out`, so that it must follow a split.
bool statesItsShape(const Op& op);

} // namespace shardscope::paddle2
