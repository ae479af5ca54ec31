#pragma once

// What is made of a run's tasks and messages.

#include "heter/worker.h"

namespace shardscope::heter {

/// Takes the workers' tasks and passages, and gives each process its steps and micro-batches.
Flows measureFlows(const World& world, std::span<WorkerResults* const> workers, Recording& recording);

/// The limiting stage, workers that nothing is routed to, and too many micro-batches.
std::vector<Finding> flowFindings(const World& world, const Flows& flows, const Recording& recording);

} // namespace shardscope::heter
