#pragma once

// Where the forward ops run, and how to put them elsewhere. Gradient ops follow.

#include "heter/settings.h"

namespace shardscope::heter {

/// A one-device program as a row of forward ops. A *position* counts along that row.
struct Outline {
    /// By position: the op's index in block 0.
    std::vector<int> forward;
    /// By index in block 0: the position of the forward op whose stage it shares, or -1 for the optimizer's ops.
    std::vector<int> owners;

    int size() const { return static_cast<int>(forward.size()); }
};
Outline outlineOf(const Program& program);

/// "cpu", "gpu" or "xpu". As in Paddle, "gpu:0" is the CPU.
std::string deviceOf(const Op& op);

/// A way to cut a program and to staff its stages. Each list has an item for each stage.
struct Design {
    /// The position of each stage's first op.
    std::vector<int> starts;
    std::vector<std::string> devices;
    std::vector<int> workers;

    int stages() const { return static_cast<int>(starts.size()); }
    int stageAt(int position) const;
    int endOf(int stage, const Outline& outline) const {
        return stage + 1 < stages() ? starts[stage + 1] : outline.size();
    }
    Machines machines() const;
    bool operator==(const Design&) const = default;
};

/// What the program's own devices say. Stages that `workers` has no number for get one worker.
Design designOf(const Program& program, const Outline& outline, std::vector<int> workers);

/// The design with the positions from `first` to before `end` on `device`. Neighbours on one device become one stage,
/// which keeps the first one's workers; a new stage gets one worker.
Design withDevice(const Design& design, const Outline& outline, int first, int end, const std::string& device);
/// The design with the cut below stage `cut` just before `position`, or as near as leaves both stages an op.
Design withCutAt(Design design, const Outline& outline, int cut, int position);

std::vector<Move> movesOf(const Design& design, const Outline& outline);
/// A copy in which the moved ops and their gradient ops have their new `op_device`.
Result<Program> withMoves(const Program& program, std::span<const Move> moves);

/// Python: a `with device_guard` block for each stage, which says what belongs in it.
std::string deviceGuardLines(const Program& program, const Outline& outline, const Design& design);

} // namespace shardscope::heter
