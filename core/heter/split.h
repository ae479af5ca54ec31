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
    /// What each of its workers runs. Its ops get endpoints only when they are written.
    ProgramPtr program;
    /// The dense gradients that it sends to the servers, sorted.
    std::vector<std::string> sends;
    /// The tables that it pulls from or sends to, sorted.
    std::vector<int> tables;
};

struct Crossing {
    Variable variable;
    std::string reason;
    /// The stage that gets it only passes it on.
    bool relayed = false;
    /// No op behind the cut reads its elements, at most its shape.
    bool unused = false;
    /// Paddle would leave it out of the sender's list.
    bool paddleOmits = false;
};

/// One message between neighbouring stages, which count from 0.
struct Boundary {
    int from = 0;
    int to = 0;
    std::string message;
    /// Sorted by name, without `microbatch_id`.
    std::vector<Crossing> variables;
};

/// One thing that a step decided about an op, a run of ops or a variable.
struct Decision {
    /// "stage 1 forward".
    std::string where;
    std::string subject;
    /// "entrance", "moved", "trimmed".
    std::string verdict;
    std::string reason;
    /// -1 where it concerns no one stage.
    int stage = -1;
    /// In the one-device program. Without one, the subject may be a variable.
    OpRef op;
};

/// What one step of the algorithm did.
struct Step {
    std::string name;
    std::string summary;
    std::vector<Decision> decisions;
};

struct Split {
    std::vector<Stage> stages;
    /// In the order that one batch crosses them.
    std::vector<Boundary> boundaries;
    std::vector<Step> steps;

    /// The messages over the cut below stage `cut`.
    const Boundary& down(int cut) const { return boundaries[cut]; }
    const Boundary& up(int cut) const { return boundaries[boundaries.size() - 1 - cut]; }
    /// "stage 1 (gpu)", "party A".
    std::string nameOf(int stage) const;
};

/// Cuts the program of a heter or federated job, whose tables `plan` holds, and adds its findings to `plan`. If the
/// program cannot be cut, it gives nothing and marks the plan as refused.
Result<std::optional<Split>> splitJob(const ps::Request& request, ps::Plan& plan);

} // namespace shardscope::heter
