#pragma once

#include "ops/communication.h"
#include "ops/control.h"
#include "ops/evaluate.h"
#include "recording/recording.h"

#include <array>

namespace shardscope {

/// Attributes that tell a schedule when to run an op: in which chunk of an interleaved pipeline, and whether only for
/// a step's last micro-batch, as the reduction of accumulated gradients is.
inline constexpr std::string_view kChunkAttribute = "virtual_stage";
inline constexpr std::string_view kLastMicroBatchAttribute = "last_micro_batch_only";

/// An op, with all that running it needs worked out once.
struct Instruction {
    const Op* op = nullptr;
    OpRef ref;
    SiteId site = 0;
    Control control = Control::None;
    std::optional<CommOp> comm;
    /// It only sets up communicators or orders streams.
    bool setUp = false;
    /// It changes part of its output, whose present value it needs: `write_to_array`.
    bool updatesOutput = false;
    bool lastMicroBatchOnly = false;
    int chunk = 0;
    /// Names the ring whose side stream it waits for.
    std::optional<CommOp> waitsFor;
    std::vector<VarId> inputs;
    std::vector<VarId> outputs;
    /// The inputs whose values it reads, and not only their shapes.
    std::vector<VarId> reads;
    std::vector<OpAlias> aliases;
    /// The temporaries that nothing needs after it.
    std::vector<VarId> frees;
};

/// A program made ready to run. All ranks that run the program share it.
struct Executable {
    /// Adds the program and a site for each op to `recording`.
    Executable(ProgramPtr source, Recording& recording, bool cutByRole);

    ProgramPtr program;
    std::int32_t index = 0;
    std::vector<std::vector<Instruction>> blocks;
    /// The ops of block 0 by OpRole. If it is not cut by role, Forward has them all.
    std::array<std::vector<int>, 3> parts;
    /// By variable: the one whose storage an in-place op wrote it into, or `kNoVar`.
    std::vector<VarId> storage;
    /// By variable: whether an op reads it, and whether one computes it.
    std::vector<bool> isRead;
    std::vector<bool> isComputed;
};

} // namespace shardscope
