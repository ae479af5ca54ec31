#pragma once

// What the rest of the engine asks of the op registry.

#include "ir/program.h"
#include "tensor/value.h"

#include <functional>

namespace shardscope {

/// What an op costs a device.
struct Work {
    double flops = 0;
    /// Read and written.
    Bytes bytes = 0;
    DType dtype = DType::Float32;
    /// For a matrix product, the sides of one [rows, depth] by [depth, columns] of its batch; else 0.
    std::int64_t rows = 0;
    std::int64_t depth = 0;
    std::int64_t columns = 0;
};

/// Where a rank's piece lies in the whole tensor.
struct PieceOfWhole {
    Shape whole;
    Region region;
};

struct EvalOptions {
    /// False in the Shapes fidelity: outputs are shape-only, but for small integer and control tensors and LoD.
    bool values = true;
    /// Random ops are keyed by seed, step, micro-batch, their output's name and each element's index in the whole.
    std::uint64_t seed = 0;
    int step = 0;
    int microBatch = 0;
    /// The length to take for a leading -1 of a declared shape that nothing else settles.
    std::int64_t batchSize = 1;
    /// Given a variable and this rank's shape of it. May be unset, and gives nothing for a tensor that is not split.
    std::function<std::optional<PieceOfWhole>(VarId, const Shape&)> pieceOf;
};

struct Evaluation {
    /// One for each of `Op::allOutputs()`. One that is missing leaves its variable as it was.
    std::vector<Value> outputs;
    Work work;
};

/// Runs one op that is neither communication nor control flow. `inputs` has a value for each of `Op::allInputs()`.
///
/// Every op runs. If an input is not known, or the op has no kernel, the outputs are shape-only; if it has no shape
/// rule either, they have their declared shapes. It fails only where Paddle would, such as on shapes that do not fit.
/// The error does not name the op or its place: the caller adds them.
Result<Evaluation> evaluate(const Program& program, const Op& op, std::span<const Value> inputs,
                            const EvalOptions& options);

enum class OpSupport : std::uint8_t { Kernel, ShapesOnly, Unknown };
OpSupport supportOf(const Op& op);

/// PIR's name for the op, whatever its dialect and without an in-place "_": "matmul" for "matmul_v2". An op that is
/// not in the registry keeps its own short type.
std::string_view canonicalName(const Op& op);

/// A result that is an operand's storage under another variable.
struct OpAlias {
    VarId output = kNoVar;
    VarId input = kNoVar;
    /// True if the op writes through it (`adam_`), so that `input` takes the new value too. False for a view
    /// (`share_data`, `reshape`), which only costs no memory.
    bool writes = false;
};
std::vector<OpAlias> aliasesOf(const Op& op);

/// The inputs whose values the op never reads, only their shapes (`XShape`, or `X` of `elementwise_add_grad`). They
/// do not keep a tensor's memory alive.
std::vector<VarId> shapeOnlyInputsOf(const Op& op);

} // namespace shardscope
