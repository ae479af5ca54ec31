#pragma once

#include "ir/program.h"

namespace shardscope {

enum class Difference : std::uint8_t { Same, Added, Removed, Moved, Changed };
std::string_view nameOf(Difference difference);

/// An op of either program, or of both.
struct OpPair {
    /// An op that both moved and changed is Moved, and has details.
    Difference difference = Difference::Same;
    OpRef before;
    OpRef after;
    /// Each as "what: before → after".
    std::vector<std::string> details;
};

/// A variable of both programs whose type, shape or layout differs.
struct VariableChange {
    std::string name;
    /// "float32 [8, 16] S0,R on [[0,1],[2,3]]".
    std::string before;
    std::string after;
    /// Where the new layout came from, if the pass said.
    std::string reason;
};

struct Comparison {
    /// Every op, in the later program's order. A removed op stands where it was.
    std::vector<OpPair> ops;
    std::vector<VariableChange> variables;

    std::int64_t count(Difference difference) const;
    /// "12 ops added and 3 changed; 40 tensors changed", or "no difference".
    std::string summary() const;
};

/// Pairs ops by their origin, then by type and results. The fewest ops that explain the new order count as moved.
Comparison comparePrograms(const Program& before, const Program& after);

/// "y = matmul(x, w)". Long lists of variables are cut short.
std::string listingOf(const Program& program, const Op& op);

} // namespace shardscope
