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
    /// One element of `variable`, by its row-major index in the process's own tensor.
    std::optional<std::int64_t> element;
    /// An index into `Recording::flows`.
    std::optional<std::size_t> flow;
    /// A parameter-server table by id, and one of its keys.
    std::optional<int> table;
    std::optional<std::uint64_t> key;
    /// A heter block, and a cut between two, by their indices in the split.
    std::optional<int> block;
    std::optional<int> cut;
    /// An index into `Workspace::findings`.
    std::optional<std::size_t> finding;
    /// An index into the plan's moves.
    std::optional<std::size_t> move;

    bool operator==(const Selection&) const = default;
};

/// The selection that picking `span` makes.
Selection selectionOf(const Recording& recording, const Span& span);

} // namespace shardscope
