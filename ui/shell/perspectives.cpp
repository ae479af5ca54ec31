#include "ui/shell/perspectives.h"

#include "analysis/divergence.h"
#include "cluster/prediction.h"
#include "debug/stops.h"
#include "workspace/model_report.h"

namespace shardscope {
namespace {

bool isMeasured(const Workspace& workspace) {
    return workspace.recording && workspace.recording->measured;
}

bool hasPrograms(const Workspace& workspace) {
    return workspace.plan || (workspace.recording && !workspace.recording->programs.empty());
}

/// On thousands of ranks the first question is which of them is odd.
bool isVast(const Workspace& workspace) {
    const bool searches = workspace.scenario && workspace.scenario->section("search") != nullptr;
    return workspace.recording && workspace.recording->processes.size() > 2048 && !searches;
}

Fit when(bool suits, Fit fit = Fit::Offered) {
    return suits ? fit : Fit::None;
}

} // namespace

std::optional<Located> wrongValueOf(const Workspace& workspace) {
    if (!workspace.recording || !workspace.recording->values)
        return std::nullopt;
    // What a fault of the user's own changes is best seen beside the run without it.
    if (workspace.divergence && workspace.divergence->reference != Divergence::Reference::WithoutFaults)
        return locateDivergence(workspace);
    if (workspace.findings.empty() || workspace.findings.front().code == "changed_by_fault" ||
        !workspace.findings.front().place.element)
        return std::nullopt;
    Located located = locate(workspace, workspace.findings.front().place);
    located.selection.element = workspace.findings.front().place.element;
    return located;
}

std::span<const Perspective> perspectives() {
    static const Perspective all[] = {
        {.id = "program",
         .title = "Program",
         .main = "graph",
         .left = {"outline", "mesh"},
         .right = {"inspector", "findings"},
         .bottom = {"timeline"},
         .fit = [](const Workspace& open) { return when(hasPrograms(open), Fit::Good); }},
        {.id = "heter",
         .title = "Heter",
         .main = "heter",
         .right = {"inspector", "findings"},
         .bottom = {"timeline"},
         .fit = [](const Workspace& open) { return when(open.heter != nullptr, open.run ? Fit::Best : Fit::Offered); }},
        {.id = "tables",
         .title = "Tables",
         .main = "tables",
         .right = {"message", "findings"},
         .fit =
             [](const Workspace& open) {
                 return when(open.ps && open.recording, open.heter ? Fit::Offered : Fit::Best);
             }},
        {.id = "table-load",
         .title = "Tables",
         .main = "tables",
         .right = {"findings"},
         .fit =
             [](const Workspace& open) {
                 return when(open.tables || (open.ps && !open.recording), open.heter ? Fit::Offered : Fit::Best);
             }},
        {.id = "timeline",
         .title = "Timeline",
         .main = "timeline",
         .left = {"mesh"},
         .right = {"inspector", "findings"},
         .fit =
             [](const Workspace& open) {
                 return when(open.recording && !isMeasured(open), isVast(open) ? Fit::Best : Fit::Offered);
             }},
        {.id = "whatif",
         .title = "What If",
         .main = "fork",
         .left = {"faults"},
         .right = {"inspector", "findings"},
         .fit =
             [](const Workspace& open) {
                 const bool forked = open.scenario && open.scenario->section("faults") != nullptr;
                 return when(open.run && open.scenario, forked ? Fit::Best : Fit::Offered);
             }},
        {.id = "trace",
         .title = "Trace",
         .main = "timeline",
         .left = {"mesh"},
         .right = {"inspector", "findings"},
         .bottom = {"trace"},
         .fit = [](const Workspace& open) { return when(isMeasured(open), Fit::Best); }},
        {.id = "debug",
         .title = "Debug",
         .main = "history",
         .left = {"breakpoints", "watches"},
         .right = {"inspector", "findings"},
         .fit =
             [](const Workspace& open) {
                 return when(open.recording && open.recording->values, wrongValueOf(open) ? Fit::Best : Fit::Offered);
             }},
        {.id = "passes",
         .title = "Passes",
         .main = "passes",
         .right = {"inspector", "findings"},
         .fit = [](const Workspace& open) { return when(open.plan || open.ps); }},
        {.id = "layouts",
         .title = "Layouts",
         .main = "layouts",
         .right = {"footprint", "findings"},
         .bottom = {"timeline"},
         .fit =
             [](const Workspace& open) {
                 const bool searches = open.scenario && open.scenario->section("search") != nullptr;
                 return when(hasBuiltInModel(open), searches ? Fit::Best : Fit::Offered);
             }},
        {.id = "checkpoint",
         .title = "Checkpoint",
         .main = "checkpoint",
         .right = {"tensors", "findings"},
         .fit =
             [](const Workspace& open) {
                 const bool hasOwnScenario = open.scenario && !open.scenario->file.empty();
                 return when(open.checkpoint != nullptr, hasOwnScenario ? Fit::Offered : Fit::Best);
             }},
        {.id = "reshard",
         .title = "Reshard",
         .main = "reshard",
         .fit = [](const Workspace&) { return Fit::Offered; },
         .standsAlone = true},
        {.id = "cluster",
         .title = "Cluster",
         .main = "cluster",
         .fit =
             [](const Workspace& open) {
                 return open.prediction && open.prediction->report ? Fit::Best : when(open.recording != nullptr);
             },
         .standsAlone = true},
        {.id = "scenario",
         .title = "Scenario",
         .main = "scenario",
         .right = {"findings", "mesh"},
         .bottom = {"timeline"},
         .fit = [](const Workspace& open) { return when(open.scenario.has_value()); }},
    };
    return all;
}

} // namespace shardscope
