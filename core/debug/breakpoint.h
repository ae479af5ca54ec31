#pragma once

#include "debug/expression.h"

namespace shardscope {

struct Condition {
    Expression left;
    /// One of < <= > >= == !=.
    std::string relation;
    double right = 0;

    /// Unknown is neither true nor false, so it never holds.
    bool holdsFor(const Reading& reading) const;
};

/// A breakpoint's text, checked against one workspace. docs/debugging.md lists the forms.
struct Breakpoint {
    enum class Kind : std::uint8_t { Op, Role, Line, Message, Key, Write, NotFinite, Memory, When, Wrong };

    Kind kind = Kind::Op;
    /// For the kinds that stop at ops: whether each of `Recording::sites` is meant.
    std::vector<bool> sites;
    /// What is written, or which row.
    Expression target;
    bool nans = false;
    bool infinities = false;
    Bytes level = 0;
    /// Empty for all.
    std::vector<ProcessId> processes;
    /// From 0.
    std::optional<int> step;
    /// For When, what becomes true; otherwise what must also hold.
    std::optional<Condition> condition;
};

Result<Breakpoint> parseBreakpoint(std::string_view text, const Workspace& workspace);

/// The text of a breakpoint on just this op of this process.
std::string breakpointAt(const Recording& recording, const Span& span);

/// One line for each form, as examples.
std::vector<std::pair<std::string, std::string>> breakpointForms();

} // namespace shardscope
