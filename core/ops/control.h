#pragma once

#include "ir/program.h"

namespace shardscope {

/// The ops that an interpreter runs itself, since they steer it or only name what is already there.
enum class Control : std::uint8_t {
    None,
    /// In a ProgramDesc the body rewrites the condition; in PIR it yields the condition and the loop's values.
    While,
    /// PIR's `if`, with two regions, and ProgramDesc's `conditional_block`, with one.
    If,
    /// A block that runs once: `pylayer`.
    Call,
    Yield,
    StackCreate,
    StackPush,
    StackPop,
    StackHasElements,
    /// `feed`, `data` and `read`: their outputs come from outside.
    Feed,
    /// `parameter`, readers, ProgramDesc's `fetch`: nothing happens.
    Declaration,
};

Control controlOf(const Op& op);

/// The variable that a While or an If tests first, or `kNoVar`.
VarId conditionOf(const Op& op);

} // namespace shardscope
