#pragma once

// The keys of a scenario's `ps.heter` and `ps.coordinator` that steer a heter or federated run.

#include "heter/placement.h"
#include "io/scenario.h"
#include "ps/config.h"

namespace shardscope {

/// Whether the scenario has a `ps` section with `heter` or the mode `fl`, or with a strategy that asks for that mode.
bool namesSplitJob(const Scenario& scenario);

/// `cluster` gives the accelerators and the link, unless the section names its own.
Result<heter::Settings> readHeterSettings(const Scenario& scenario, const ps::Config& config, const Cluster& cluster);

/// "cpu=8,gpu=2". `name` stands for the text in errors.
Result<heter::Machines> parseMachines(std::string_view text, const std::string& name);

/// The scenario with these workers in its stages, the trainers first.
Scenario withWorkers(Scenario scenario, std::span<const int> workers);
/// The scenario with these moves in place of its own. Measured stage times go, since they were those of other stages.
Scenario withMoves(Scenario scenario, std::span<const heter::Move> moves);
/// The same for party A's joint; with none, the program's own counts.
Scenario withJoint(Scenario scenario, std::optional<int> joint);

} // namespace shardscope
