#pragma once

#include "recording/queries.h"

namespace shardscope {

/// An op of a particular program: a rank's, or one of a pass's stages.
struct SelectedOp {
    ProgramPtr program;
    OpRef ref;

    const Op& op() const { return program->op(ref); }
    bool operator==(const SelectedOp&) const = default;
};

/// What the user has picked, which every view reveals. The parts add up: a span also names its process, op and call.
struct Selection {
    std::optional<ProcessId> process;
    std::optional<SelectedOp> op;
    std::string variable;
    std::optional<Span> span;
    std::optional<CallId> call;
    /// An index into `Workspace::findings`.
    std::optional<std::size_t> finding;
    /// An index into the plan's moves.
    std::optional<std::size_t> move;

    bool operator==(const Selection&) const = default;
};

/// The selection that picking `span` makes.
Selection selectionOf(const Recording& recording, const Span& span);

} // namespace shardscope
