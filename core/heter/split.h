#pragma once

#include "ps/plan.h"

#include <map>

namespace shardscope::heter {

/// Variables by name, each with the reason that it is there, as a sentence.
using Reasons = std::map<std::string, std::string>;

/// The forward or the backward ops of a stage.
struct Half {
    /// Indices in block 0 of the one-device program, sorted. A pull counts as its lookups; a push has no index.
    std::vector<int> ops;
    /// These four are empty in a federated job.
    Reasons entrance;
    Reasons exit;
    Reasons privates;
    Reasons persistables;
};

/// A stage of a heter pipeline, or a party of a federated job.
struct Stage {
    /// "cpu", "gpu" or "xpu"; empty for a party.
    std::string device;
    int workers = 1;
    Half forward;
    Half backward;
    /// What each of its workers runs. Its ops have no endpoints.
    ProgramPtr program;
    /// The dense gradients that it sends to the servers, sorted.
    std::vector<std::string> sends;
    /// The tables that it pulls from or sends to, sorted.
    std::vector<int> tables;
};

struct Crossing {
    Variable variable;
    std::string reason;
};

/// One message between neighbouring stages, which count from 0.
struct Boundary {
    int from = 0;
    int to = 0;
    std::string message;
    /// Sorted by name, without `microbatch_id`.
    std::vector<Crossing> variables;
};

/// What one step of the algorithm did.
struct Step {
    std::string name;
    std::string summary;
};

struct Split {
    std::vector<Stage> stages;
    /// In the order that one batch crosses them.
    std::vector<Boundary> boundaries;
    std::vector<Step> steps;
};

/// Cuts the program of a heter or federated job, whose tables `plan` holds, and adds its findings to `plan`. If the
/// program cannot be cut, it gives nothing and marks the plan as refused.
Result<std::optional<Split>> splitJob(const ps::Request& request, ps::Plan& plan);

} // namespace shardscope::heter
