#pragma once

#include "parallel/paddle3/rules.h"

namespace shardscope::pir_plan {

/// How a tensor comes to an op, or how the user wants a result; on the op's mesh.
struct Preference {
    /// Unset for a tensor that is as good in any layout.
    std::optional<Layout> layout;
    /// The op must take it as it is, whatever that costs the others.
    bool binding = false;
};

/// By slot, then by variable.
struct Preferences {
    std::vector<std::vector<Preference>> inputs;
    std::vector<std::vector<Preference>> outputs;
};

/// What an op needs and makes on `mesh`. Each mesh axis splits the letter that moves the fewest elements, among those
/// that a tensor already splits there. Without a rule everything is whole.
OpSharding applyRule(const Program& program, const Op& op, const ProcessMesh& mesh, const std::optional<Rule>& rule,
                     const Preferences& preferences);

} // namespace shardscope::pir_plan
