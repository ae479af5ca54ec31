#pragma once

// The text that watches and conditions are written in: `loss`, `h[1,2]`, `max(h) on rank 1`, `key 17`, `memory`.

#include "recording/process_names.h"
#include "workspace/workspace.h"

namespace shardscope {

namespace ps {
struct Table;
}

struct Expression {
    enum class Kind : std::uint8_t { Whole, Element, Min, Max, AbsMax, Mean, Sum, Norm, NotFinite, Memory, Row };

    Kind kind = Kind::Whole;
    std::string variable;
    /// In the process's own tensor. One number counts through all axes.
    Shape position;
    int table = 0;
    std::uint64_t key = 0;
};

struct Watch {
    Expression expression;
    /// Empty for wherever the user is looking.
    std::vector<ProcessId> processes;
};

struct Reading {
    /// Absent where the value is unknown, or is not one number.
    std::optional<double> number;
    std::string text;
    ProcessId process = -1;
    /// When it last changed, or -1.
    Moment written = -1;
    std::optional<std::int64_t> element;
};

/// The errors suggest the nearest name.
Result<Expression> parseExpression(std::string_view text, const Workspace& workspace);
Result<Watch> parseWatch(std::string_view text, const Workspace& workspace);
/// Cuts " WORD rest" off the end of `text` and gives the rest, if the word is there.
std::optional<std::string_view> takeClause(std::string_view& text, std::string_view word);

/// The row-major index of `position` in a tensor, if it is inside.
std::optional<std::int64_t> indexIn(const Shape& shape, const Shape& position);

Reading readAt(const Workspace& workspace, const Expression& expression, ProcessId process, Moment moment);
/// On the watch's own processes; without any, on `focus` or else on the first that holds the variable.
Reading readWatch(const Workspace& workspace, const Watch& watch, ProcessId focus, Moment moment);

/// The selection of a variable or an element, written as a watch is.
Result<Selection> selectElement(const Workspace& workspace, std::string_view text, ProcessId focus, Moment moment);

bool hasKeys(const ps::Table& table);

/// "1.84ms", "340 us", "start", "end", or "step 2" for the end of that step.
Result<Moment> parseTime(std::string_view text, const Recording& recording);

} // namespace shardscope
