#pragma once

// A model is an input unit, alike layers and a head. Each is made once, as one rank's ordinary program. A stage's
// program strings copies of them together, and a prediction adds up their costs in the same order.

#include "ir/program.h"
#include "models/memory.h"
#include "models/model.h"

#include <array>
#include <functional>

namespace shardscope::models {

/// A rank's ring ids.
enum Ring : std::uint8_t { kModelRing = 1, kDataRing, kPipelineRing };

/// In a unit's names, these stand for the layer's number and for the name of the previous unit's output.
inline constexpr std::string_view kLayerMark = "#";
inline constexpr std::string_view kInputMark = "<input>";
inline constexpr std::string_view kLearningRate = "learning_rate";

/// The runs of a unit's ops that a stage orders apart. Those that a layout does not need are empty.
enum class Piece : std::uint8_t {
    /// ZeRO 3 puts the weights together.
    Gather,
    Forward,
    Regather,
    Backward,
    /// ZeRO sums each gradient into the rank that owns it, and adds that to the sum over micro-batches.
    Scatter,
    Accumulate,
    Update,
};
inline constexpr std::size_t kPieces = 7;

struct Unit {
    /// The pieces, in their order. Layouts place a tensor on the axes dp and mp, and have no mesh yet.
    Program program;
    std::array<std::size_t, kPieces + 1> starts = {};
    /// Over the variables of `program`.
    std::vector<Op> startup;
    /// The input unit has no `input`. The head's `output` is the loss.
    VarId input = kNoVar;
    VarId output = kNoVar;
    /// The gradients that go into a bucket, to be summed over dp with those of other units.
    std::vector<VarId> bucketed;
    Bytes bucketedBytes = 0;
    /// What stays from step to step.
    MemoryByKind state;
    /// Of the whole model, not of one rank.
    std::int64_t parameters = 0;

    std::span<const Op> ops(Piece piece) const {
        const auto index = static_cast<std::size_t>(piece);
        return std::span(program.blocks[0].ops).subspan(starts[index], starts[index + 1] - starts[index]);
    }
};

/// The input unit, a layer and the head.
using Units = std::array<Unit, 3>;

/// The index in `Units` of what a unit is a copy of.
inline std::size_t kindOfUnit(int unit, int layers) {
    return unit == 0 ? 0 : unit <= layers ? 1 : 2;
}

/// A name or a scope with the layer's number in it.
std::string numbered(std::string text, int unit);
/// An op of a unit for a program that holds a copy of that unit.
Op copyOfUnitOp(Op op, int unit, const std::function<VarId(VarId)>& variableFor);

/// The layout must have passed `checkLayout`. The result does not depend on the number of layers or stages.
Result<Units> makeUnits(const ModelSpec& model, const ParallelLayout& layout);

/// Float16 gradients are made this many times too large, so that small ones do not vanish.
double lossScaleOf(const ModelSpec& model);
Bytes bytesOf(const Variable& variable);
/// `input` or `output` may be `kNoVar`.
Op makeCall(std::string_view type, int ring, VarId input, VarId output, bool onSideStream = false);
Op makeFill(const Program& program, VarId variable, double value);
/// Ends a startup program with a call that the ranks of a ring leave together.
void appendBarrier(Program& startup, int ring);

} // namespace shardscope::models
