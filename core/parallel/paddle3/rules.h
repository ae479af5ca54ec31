#pragma once

// Sharding rules, with axes named by letters as in einsum: a matmul is mk,kn > mn.
//
// A mesh axis splits one letter. Every tensor that has the letter is split there, an operand without it is whole,
// and a result without it is Partial. A gradient op needs no rule of its own, since `x_grad` has the letters of `x`:
// splitting m above leaves the gradient of the second operand, which has no m, Partial.

#include "ir/program.h"

#include <optional>

namespace shardscope::pir_plan {

/// A letter for each axis of a tensor.
using Letters = std::vector<int>;
/// For an axis that the op needs whole.
inline constexpr int kWhole = -1;

struct Rule {
    /// By slot. The tensors of a list share their letters, and a setting has none.
    std::vector<Letters> inputs;
    std::vector<Letters> outputs;
    /// How the ranks' terms make a result that lacks a split letter. Without one, such a result is replicated.
    std::optional<ReduceOp> reduce = ReduceOp::Sum;
    /// The op is linear in these operand slots together, so if all are Partial alike, so are its results.
    std::vector<int> linearIn;
};

/// Nothing if the op has no rule, or if its shapes or settings are not known. `settings` has canonical names.
/// `splitsVocabulary` lets a table's rows and a loss's classes be split, which `splitVocabulary` must then follow up.
std::optional<Rule> ruleOf(const Program& program, const Op& op, const Attributes& settings,
                           bool splitsVocabulary = false);

/// On a lookup in several tables that lie end to end: the axis of its ids that has an entry for each table.
inline constexpr std::string_view kTablesAxisAttribute = "tables_axis";

} // namespace shardscope::pir_plan
