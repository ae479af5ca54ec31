#pragma once

#include "analysis/counterparts.h"

namespace shardscope {

/// The one-device op that a rank's op stands for, and how each of the rank's operands relates to its own.
struct OpMatch {
    const TwinOp* twin = nullptr;
    std::vector<std::optional<Relation>> operands;
    const TwinValue* result = nullptr;
};

/// The likeliest, by its kind, its result's name and its operands' numbers. `making` is that of `value`.
OpMatch matchOp(const Recording& ours, Counterparts& counterparts, const Held& value, const Making& making);

/// Whether the twin's op, given the rank's operands, makes something else than the rank's op did.
bool behavesOtherwise(const Making& making, const TwinOp& twin);

} // namespace shardscope
