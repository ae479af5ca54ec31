#pragma once

#include "workspace/program_cache.h"
#include "workspace/workspace.h"

namespace shardscope {

/// A scenario's job, before its fidelity is chosen.
struct BuiltJob {
    Job job;
    /// The same on one device, if the scenario gives or implies that.
    std::optional<Job> twin;
    std::shared_ptr<const ParallelPlan> plan;
    std::vector<NamedMesh> meshes;
    std::vector<Assumed> assumed;
};

/// Reads what the scenario names, and runs the passes that it asks for.
Result<BuiltJob> buildJob(const Scenario& scenario, const OpenOptions& options, ProgramCache& programs,
                          Progress& progress);

} // namespace shardscope
