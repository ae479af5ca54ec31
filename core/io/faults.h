#pragma once

// A scenario's `faults` and `ordering`.

#include "io/scenario.h"
#include "sim/interventions.h"

namespace shardscope {

/// Null if the scenario has neither section.
Result<std::shared_ptr<const Interventions>> readInterventions(const Scenario& scenario);

/// One entry of `faults` from text, with or without its braces: "slow: rank 3, factor: 4". `name` stands for the text
/// in errors.
Result<Intervention> parseFault(std::string_view text, const std::string& name);
/// The same for `ordering`: "sends: buffered".
Result<Ordering> parseOrdering(std::string_view text, const std::string& name);

/// Text that reads back as the same, without braces.
std::string writeFault(const Intervention& fault);
std::string writeOrdering(const Ordering& ordering);

/// The scenario with these in place of its own.
Scenario withFaults(Scenario scenario, std::span<const Intervention> faults);
Scenario withOrdering(Scenario scenario, const Ordering& ordering);

/// Reads "1.5 ms", "20us", "3 s" or "0". Any other number needs its unit.
std::optional<Nanos> parseDuration(std::string_view text);

} // namespace shardscope
