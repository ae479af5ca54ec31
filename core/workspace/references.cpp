#include "workspace/references.h"

#include "analysis/fault_trace.h"
#include "base/text.h"
#include "io/faults.h"
#include "workspace/forks.h"
#include "workspace/ps_twin.h"

#include <algorithm>

namespace shardscope {
namespace {

bool changesValues(const Intervention& fault) {
    return fault.kind == Intervention::Kind::Edit || fault.kind == Intervention::Kind::Restart;
}

bool computesValues(const Workspace& workspace) {
    return workspace.run && workspace.job && workspace.job->fidelity == Fidelity::Values;
}

bool hasValueFaults(const Workspace& workspace) {
    return workspace.job->interventions && std::ranges::any_of(workspace.job->interventions->faults, changesValues);
}

bool matchesDumps(const Workspace& workspace) {
    return std::ranges::count(workspace.findings, "matches_dump", &Finding::code) > 0;
}

/// Faults of timing stay in the reference, since in an async job they rightly change the values too.
Result<void> compareWithoutFaults(Workspace& workspace, Progress& progress) {
    std::vector<Intervention> kept;
    std::vector<std::string> removed;
    for (const Intervention& fault : interventionsOf(workspace).faults) {
        if (changesValues(fault))
            removed.push_back(describe(fault));
        else
            kept.push_back(fault);
    }
    Scenario scenario = withFaults(workspace.scenario.value(), kept);
    scenario.sections.erase("dumps");
    const Result<WorkspacePtr> plain = openScenario(scenario, workspace.options, progress);
    if (!plain)
        return plain.error().cancelled() ? Result<void>(cancelled()) : Result<void>();
    // What is wrong without the faults too is the job's own.
    if (workspace.divergence && (*plain)->divergence)
        return {};
    std::optional<Divergence> found = traceFaultedValue(*workspace.recording, *(*plain)->recording, progress);
    if (progress.stopRequested())
        return cancelled();
    if (!found || (workspace.divergence && workspace.divergence->value.key() == found->value.key()))
        return {};
    // The search through the twin's numbers has guessed otherwise, and this one is exact.
    if (workspace.divergence) {
        found->reference = Divergence::Reference::OneDevice;
        found->symptom = workspace.divergence->symptom;
        std::erase_if(workspace.findings,
                      [](const Finding& finding) { return finding.code == "differs_from_one_device"; });
    }
    found->cause += fmt::format("{}The reference is the same job without this: {}.", found->cause.empty() ? "" : " ",
                                join(removed, "; "));
    found->fix = "Follow the element's history to the fault, or compare the two runs for all that it changes.";
    workspace.findings.push_back(findingOf(*workspace.recording, *found));
    workspace.divergence = std::make_shared<const Divergence>(std::move(*found));
    return {};
}

} // namespace

Result<void> compareWithReference(Workspace& workspace, Progress& progress) {
    if (!computesValues(workspace) || workspace.matchesOneDevice == true)
        return {};
    if (hasValueFaults(workspace))
        return compareWithoutFaults(workspace, progress);
    return workspace.ps ? compareSyncWithOneDevice(workspace, progress) : Result<void>();
}

bool hasReference(const Workspace& workspace) {
    return workspace.divergence || workspace.matchesOneDevice || matchesDumps(workspace) ||
           (computesValues(workspace) && hasValueFaults(workspace));
}

std::string describeReference(const Workspace& workspace) {
    if (workspace.divergence || !workspace.run || !workspace.job)
        return "";
    if (workspace.matchesOneDevice || matchesDumps(workspace))
        return fmt::format("The values agree with {}.", !workspace.matchesOneDevice ? "the dumps"
                                                        : matchesDumps(workspace)   ? "one device and with the dumps"
                                                                                    : "one device");
    if (hasReference(workspace))
        return "The faults change no value that an op computes.";
    if (!computesValues(workspace))
        return "No value is checked, since only shapes are tracked. Run with 'fidelity: values'.";
    if (workspace.run->outcome != Outcome::Finished)
        return "No value is checked, since the run does not finish.";
    const bool split = workspace.scenario && !workspace.scenario->ranks.empty();
    if (!workspace.ps && split && !workspace.scenario->oneDevice)
        return "No value is checked, since nothing says what the ranks should compute. Give 'one_device' or 'dumps'.";
    return fmt::format("No value is checked, since {}. Give 'dumps' of a real run to compare with.",
                       workspace.ps     ? whyNoSyncTwin(workspace)
                       : workspace.twin ? "not every result is known on one device"
                                        : "the job has no one-device twin");
}

} // namespace shardscope
