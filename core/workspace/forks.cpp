#include "workspace/forks.h"

#include "base/text.h"
#include "io/faults.h"
#include "io/files.h"
#include "workspace/bare_inputs.h"

#include <algorithm>

namespace shardscope {
namespace {

Interventions statedIn(const Scenario& scenario) {
    const auto read = readInterventions(scenario);
    return read && *read ? **read : Interventions();
}

} // namespace

Interventions interventionsOf(const Workspace& workspace) {
    return workspace.scenario ? statedIn(*workspace.scenario) : Interventions();
}

Result<WorkspacePtr> forkWorkspace(const WorkspacePtr& parent, const Interventions& interventions, Progress& progress) {
    if (!parent->scenario || !parent->run)
        return fail("only a job that was simulated from a scenario or from programs can be forked");
    const Scenario scenario = withOrdering(withFaults(*parent->scenario, interventions.faults), interventions.ordering);
    Workspace fork = *SS_TRY(openScenario(scenario, parent->options, progress));
    fork.paths = parent->paths;
    fork.title = parent->title;
    // Only the parent is kept alive, and not all of its ancestors.
    Workspace kept = *parent;
    kept.parent = nullptr;
    fork.parent = parent->parent ? std::make_shared<const Workspace>(std::move(kept)) : parent;
    return std::make_shared<const Workspace>(std::move(fork));
}

Result<WorkspacePtr> baselineOf(const WorkspacePtr& workspace, Progress& progress) {
    const Interventions own = interventionsOf(*workspace);
    if (workspace->parent || (own.faults.empty() && own.ordering == Ordering()))
        return workspace->parent;
    Workspace plain = *SS_TRY(forkWorkspace(workspace, {}, progress));
    plain.parent = nullptr;
    return std::make_shared<const Workspace>(std::move(plain));
}

std::string describeFork(const Workspace& parent, const Workspace& fork) {
    const Interventions was = interventionsOf(parent), is = interventionsOf(fork);
    std::vector<std::string> changes;
    const auto addMissing = [&](const Interventions& from, const Interventions& in, const std::string& prefix) {
        for (const Intervention& fault : from.faults)
            if (std::ranges::count(in.faults, writeFault(fault), writeFault) == 0)
                changes.push_back(prefix + describe(fault));
    };
    addMissing(is, was, "");
    addMissing(was, is, "no longer: ");
    if (is.ordering != was.ordering)
        changes.push_back(describe(is.ordering));
    return changes.empty() ? "no change" : join(changes, "; ");
}

Result<WorkspacePtr> openWithInterventions(const std::vector<std::filesystem::path>& paths, const OpenOptions& options,
                                           std::span<const Intervention> added, const std::optional<Ordering>& ordering,
                                           Progress& progress) {
    if (added.empty() && !ordering)
        return openWorkspace(paths, options, progress);
    ProgramCache programs(progress);
    std::vector<Assumed> assumed;
    const Scenario scenario = SS_TRY(scenarioOf(paths, programs, assumed));
    Interventions all = statedIn(scenario);
    all.faults.insert(all.faults.end(), added.begin(), added.end());
    Workspace opened = *SS_TRY(openScenario(
        withOrdering(withFaults(scenario, all.faults), ordering.value_or(all.ordering)), options, progress));
    opened.assumed.insert(opened.assumed.begin(), assumed.begin(), assumed.end());
    return std::make_shared<const Workspace>(std::move(opened));
}

Result<void> saveAsNewScenario(const Scenario& scenario, const std::filesystem::path& file) {
    std::error_code ignored;
    if (equivalent(scenario.file, file, ignored))
        return fail(Location{file.string()}, "this is the job's own scenario; choose another file");
    return writeFile(file, writeScenario(scenario, absolute(file, ignored).lexically_normal().parent_path()));
}

} // namespace shardscope
