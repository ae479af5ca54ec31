#pragma once

// Where the two parties of a federated job meet, and how to put that elsewhere with no raw data changing hands.

#include "heter/placement.h"

namespace shardscope::heter {

/// The forward ops that can be party A's joint, by their indices in block 0: from the last that reads A's data, up to
/// the last that depends on nothing of B's.
std::vector<int> possibleJoints(const Program& program);
/// The first forward op labelled as A's joint, or -1.
int jointOf(const Program& program);

/// A copy whose labels make that op A's joint. Of the ops that depend only on A's data, B gets those after it.
Result<Program> withJoint(const Program& program, int joint, const Location& where);

} // namespace shardscope::heter
