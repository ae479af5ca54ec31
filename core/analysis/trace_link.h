#pragma once

// Ties the spans of a paddle.profiler trace to the ops of its program, so that the graph can follow the cursor.

#include "recording/recording.h"

namespace shardscope {

struct OpLinks {
    /// Spans whose type occurs once in the program.
    std::int64_t certain = 0;
    /// Spans taken as the n-th op of their type because they are the n-th such span of their step. Independent ops run
    /// on several threads, so that can be wrong. Their sites' labels end in `kGuessMark`.
    std::int64_t guessed = 0;
    /// Ops that the executor added, such as `share_buffer`, and ops of another program.
    std::int64_t unlinked = 0;
};

inline constexpr std::string_view kGuessMark = " (a guess)";

/// Gives the op spans of these processes sites that name their op. It changes nothing if most have no op in `program`.
OpLinks linkOps(Recording& recording, std::span<const ProcessId> processes, const ProgramPtr& program);

} // namespace shardscope
