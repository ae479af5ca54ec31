#include "workspace/checkpoint_job.h"

#include "base/text.h"
#include "base/units.h"
#include "checkpoint/checks.h"
#include "checkpoint/values.h"
#include "io/checkpoint/reader.h"
#include "io/checkpoint/scenario_sections.h"
#include "tensor/pieces.h"
#include "workspace/checkpoint_report.h"
#include "workspace/engine_scenario.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

using checkpoint::Checkpoint;
using checkpoint::SavedTensor;

/// Of Paddle's formats only one has a place for the step, so it is saved as a tensor, which Paddle's loaders pass over.
constexpr const char* kStepTensor = "trained_steps";
/// A larger checkpoint gives a job only its shapes, unless values are asked for.
constexpr Bytes kMostLoadedByDefault = Bytes{2} << 30;

/// What lasts from step to step, with its declaration on the first rank that has it. Gradients do not, nor the
/// counters of gradient merge, which belong to one schedule.
std::map<std::string, const Variable*> lastingVariables(const Job& job) {
    std::map<std::string, const Variable*> state;
    std::set<const Program*> seen;
    for (const RankSpec& rank : job.ranks)
        if (seen.insert(rank.main.get()).second)
            for (const Variable& variable : rank.main->variables())
                if (variable.persistable && variable.kind == VarKind::Dense &&
                    variable.name.find("@GRAD") == std::string::npos && !variable.name.starts_with("gradient_merge"))
                    state.try_emplace(variable.name, &variable);
    return state;
}

/// A program knows "model.fc.weight" as "linear_0.w_0", and a 2.6 Engine puts "opt_" before the optimizer's state.
std::optional<std::string> variableFor(const SavedTensor& tensor, const std::map<std::string, const Variable*>& state) {
    for (const std::string& name : {tensor.name, tensor.internalName, tensor.keys.back()})
        for (const std::string& spelling : {name, "opt_" + name, name.starts_with("opt_") ? name.substr(4) : name})
            if (state.contains(spelling))
                return spelling;
    return std::nullopt;
}

Result<int> trainedSteps(const Checkpoint& saved, std::vector<Assumed>& assumed, Progress& progress) {
    constexpr std::int64_t kMost = 1 << 30;
    if (const auto found = saved.tensors.find(kStepTensor); found != saved.tensors.end())
        if (const Tensor steps = SS_TRY(loadTensor(found->second, progress)); steps.known() && steps.count() == 1)
            return static_cast<int>(std::clamp<std::int64_t>(steps.integerAt(0), 0, kMost));
    std::int64_t steps = 0;
    for (const auto& [key, value] : saved.additionInfo)
        steps = key == "batch" ? std::clamp<std::int64_t>(value, 0, kMost) : steps;
    assumed.push_back({"load_checkpoint.step", std::to_string(steps),
                       steps == 0
                           ? "The checkpoint does not say how many steps came before it, so feeds start at the first."
                           : fmt::format("The checkpoint's batch, {}, is taken as the steps before it.", steps)});
    return static_cast<int>(steps);
}

void reportUnmatched(const Checkpoint& saved, const Job& job, std::vector<Finding>& findings) {
    const auto state = lastingVariables(job);
    std::set<std::string> matched;
    std::vector<Finding> all;
    for (const auto& [name, tensor] : saved.tensors) {
        if (const auto variable = variableFor(tensor, state))
            matched.insert(*variable);
        else if (name != kStepTensor)
            all.push_back(checkpoint::findingAbout(
                name, Severity::Warning, "name_on_one_side",
                fmt::format("'{}' is in the checkpoint, but the job has no such variable.", name)));
    }
    for (const auto& [name, variable] : state)
        if (!matched.contains(name) && !job.parameters.contains(name) &&
            (variable->parameter || !variable->shape || elementCount(*variable->shape) != 1))
            all.push_back(
                checkpoint::findingAbout(name, Severity::Warning, "name_on_one_side",
                                         fmt::format("'{}' is not in the checkpoint, so it starts anew.", name)));
    for (Finding& finding : checkpoint::folded(all))
        findings.push_back(std::move(finding));
}

Result<void> giveValues(const Checkpoint& saved, BuiltJob& built, bool withValues, Progress& progress) {
    Job& job = built.job;
    const auto state = lastingVariables(job);
    const auto twinState = built.twin ? lastingVariables(*built.twin) : decltype(state)();
    bool any = false;
    for (const auto& [name, tensor] : saved.tensors) {
        const auto variable = variableFor(tensor, state), ofTwin = variableFor(tensor, twinState);
        if (!variable && !ofTwin)
            continue;
        if (const auto gap = firstGap(tensor))
            return fail("no file of the checkpoint holds {} of '{}'", formatRegion(*gap), name);
        const Tensor value =
            withValues ? SS_TRY(loadTensor(tensor, progress)) : Tensor::shapeOnly(tensor.dtype, tensor.shape);
        if (ofTwin)
            built.twin->parameters[*ofTwin] = value;
        if (!variable)
            continue;
        any = true;
        job.parameters[*variable] = value;
        // Programs that are already split, and say nothing of how, are split as their checkpoint is.
        if (!built.plan && tensor.layout && state.at(*variable)->shape != tensor.shape &&
            std::ranges::max(tensor.layout->mesh.ranks()) < std::ssize(job.ranks))
            job.layouts.try_emplace(*variable, *tensor.layout);
    }
    if (!any)
        return fail("no tensor of the checkpoint, such as '{}', has the name of a variable that the job keeps",
                    saved.tensors.empty() ? "" : saved.tensors.begin()->first);
    return {};
}

/// Each rank's own bytes where it holds a piece of the layout, so that replicas which have drifted apart show.
Result<std::optional<SavedTensor>> tensorHeld(const Job& job, const Variable& variable,
                                              const std::map<Rank, Tensor>& held) {
    const auto pieceOf = [&](Rank rank) { return held.contains(rank) ? std::optional(held.at(rank)) : std::nullopt; };
    const auto listed = job.layouts.find(variable.name);
    const bool placed = listed != job.layouts.end() && !listed->second.isReplicated();
    Layout layout = listed != job.layouts.end() ? listed->second : Layout();
    const auto holds = [&](Rank rank) { return held.contains(rank); };
    if (!placed && (layout.mesh.empty() || !std::ranges::all_of(layout.mesh.ranks(), holds))) {
        const bool onMesh = std::ranges::any_of(layout.mesh.ranks(), holds);
        std::vector<Rank> holders;
        for (const auto& [rank, tensor] : held)
            if (!onMesh || layout.mesh.contains(rank))
                holders.push_back(rank);
        if (holders.empty())
            return std::nullopt;
        layout = Layout::replicated(ProcessMesh::line(std::move(holders)));
    }
    const Result<Tensor> whole = assemble(layout, pieceOf);
    if (!whole)
        return fail("the pieces of '{}' do not fit together: {}", variable.name, whole.error().message);
    const bool summed = layout.hasPartial();
    std::ranges::replace_if(layout.placements, &Placement::isPartial, Placement::replicate());

    SavedTensor tensor{
        .name = variable.name, .keys = {variable.name}, .dtype = whole->dtype(), .shape = whole->shape()};
    tensor.layout = layout;
    tensor.optimizerState = !variable.parameter;
    for (const Rank rank : layout.mesh.ranks()) {
        const Region region = layout.regionOf(tensor.shape, rank);
        const auto own = pieceOf(rank);
        const bool fits = !summed && own && own->shape() == shapeOf(region) && own->dtype() == tensor.dtype;
        tensor.addPiece(rank, region, checkpoint::storedArrayOf(fits ? *own : slice(*whole, region)));
    }
    return tensor;
}

/// `step` counts within the run, from 0. Nothing if a rank did not finish it.
std::optional<std::vector<Moment>> endsOfStep(const Workspace& workspace, int step) {
    std::vector<Moment> ends;
    for (std::size_t rank = 0; rank < workspace.job->ranks.size(); ++rank) {
        const Process& process = workspace.recording->processes[rank];
        const auto phase = std::ranges::find(process.steps, step, &Phase::step);
        if (phase == process.steps.end() || (process.end != ProcessEnd::Finished && phase + 1 == process.steps.end()))
            return std::nullopt;
        ends.push_back(phase->end);
    }
    return ends;
}

Result<Checkpoint> stateAt(const Workspace& workspace, int step, Progress& progress) {
    const Job& job = *workspace.job;
    if (job.fidelity != Fidelity::Values)
        return fail("the run tracks only shapes");
    const auto ends = endsOfStep(workspace, step - job.firstStep - 1);
    if (!ends)
        return fail("not every rank finished that step");
    Checkpoint saved;
    for (const auto& [name, variable] : lastingVariables(job)) {
        if (progress.stopRequested())
            return cancelled();
        std::map<Rank, Tensor> held;
        bool unknown = false;
        for (Rank rank = 0; rank < std::ssize(job.ranks); ++rank) {
            const auto version = workspace.recording->values->peek(rank, name, (*ends)[rank]);
            if (version && version->value.tensor().known())
                held[rank] = version->value.tensor();
            else
                unknown = unknown || version;
        }
        if (unknown && (held.empty() || variable->parameter))
            return fail("the value of '{}' is unknown", name);
        if (auto tensor = held.empty() ? std::nullopt : SS_TRY(tensorHeld(job, *variable, held)))
            saved.tensors[name] = std::move(*tensor);
    }
    if (saved.tensors.empty())
        return fail("the job keeps nothing from step to step");
    std::map<Rank, Tensor> steps;
    for (Rank rank = 0; rank < std::ssize(job.ranks); ++rank)
        steps[rank] = Tensor::filled(DType::Int64, {1}, step);
    saved.tensors[kStepTensor] = SS_TRY(tensorHeld(job, {.name = kStepTensor}, steps)).value();
    return saved;
}

} // namespace

Result<void> startFromCheckpoint(BuiltJob& built, const OpenOptions& options, Workspace& workspace,
                                 Progress& progress) {
    const Scenario& scenario = *workspace.scenario;
    const auto request = SS_TRY(checkpoint::loadRequestOf(scenario));
    if (!request)
        return {};
    progress.begin("Reading " + request->from.string());
    const auto saved =
        std::make_shared<const Checkpoint>(SS_TRY(checkpoint::readCheckpoint(request->from, request->attributes)));
    Bytes bytes = 0;
    for (const auto& [name, tensor] : saved->tensors)
        bytes += tensor.bytes();
    const auto fidelity = options.fidelity ? options.fidelity : scenario.fidelity;
    const bool withValues = fidelity == Fidelity::Values || bytes <= kMostLoadedByDefault;
    if (!withValues && !fidelity)
        built.assumed.push_back(
            {"fidelity", "shapes",
             fmt::format("The checkpoint holds {}, so only its shapes are loaded.", formatBytes(bytes))});
    if (const Result<void> given = giveValues(*saved, built, withValues, progress); !given)
        return failAt(request->where, given.error());
    reportUnmatched(*saved, built.job, workspace.findings);
    built.job.firstStep = request->step ? *request->step : SS_TRY(trainedSteps(*saved, built.assumed, progress));
    if (built.twin)
        built.twin->firstStep = built.job.firstStep;
    return addCheckpoint(workspace, {"Loaded", saved}, progress);
}

Result<void> takeCheckpoints(Workspace& workspace, Progress& progress) {
    const Job& job = *workspace.job;
    std::set<std::filesystem::path> targets;
    for (checkpoint::SaveRequest& request : SS_TRY(checkpoint::saveRequestsOf(*workspace.scenario))) {
        const int step = request.step.value_or(job.firstStep + job.steps);
        checkpoint::WriteOptions& options = request.options;
        if (options.out.empty())
            options.out = fmt::format("step-{}", step);
        if (!targets.insert(options.out).second)
            return fail(request.where, "two checkpoints would be saved to '{}'", options.out.string());
        const auto warn = [&](const char* code, std::string message) {
            workspace.findings.push_back({.severity = Severity::Warning,
                                          .code = code,
                                          .message = std::move(message),
                                          .place = {.source = request.where}});
        };
        Result<Checkpoint> saved =
            step > job.firstStep && step <= job.firstStep + job.steps
                ? stateAt(workspace, step, progress)
                : fail("the run has steps {} to {}", job.firstStep + 1, job.firstStep + job.steps);
        if (!saved && saved.error().cancelled())
            return cancelled();
        if (!saved) {
            warn("not_saved", fmt::format("Nothing is saved after step {}: {}.", step, saved.error().message));
            continue;
        }
        if (step % workspace.scenario->accumulate != 0)
            warn("gradients_not_saved",
                 fmt::format("Step {} lies between two updates, and the gradients merged so far are not saved.", step));
        saved->path = options.out;
        saved->format = options.format;
        saved->release = options.release;
        saved->safetensors = options.safetensors;
        if (options.format == checkpoint::Format::ModelState)
            saved->additionInfo = {{"epoch", 0}, {"batch", step}, {"batch_size", 0}};
        // Programs with micro-batches or merged gradients need a schedule and counters, which the files have no place
        // for.
        if (options.format == checkpoint::Format::Engine && !job.pipeline && workspace.scenario->accumulate == 1)
            options.companions = engineCompanions(job, saved->prefix);
        SS_TRY(addCheckpoint(
            workspace,
            {fmt::format("Saved after step {}", step), std::make_shared<const Checkpoint>(std::move(*saved)), options},
            progress));
    }
    return {};
}

Result<std::vector<Finding>> writeTakenCheckpoints(const Workspace& workspace, const std::filesystem::path& folder,
                                                   Progress& progress) {
    std::vector<Finding> findings;
    std::vector<std::filesystem::path> inputs;
    for (const CheckpointEntry& entry :
         workspace.checkpoint ? std::span(workspace.checkpoint->entries) : std::span<const CheckpointEntry>()) {
        inputs.insert(inputs.end(), entry.saved->files.begin(), entry.saved->files.end());
        if (!entry.save)
            continue;
        checkpoint::WriteOptions options = *entry.save;
        options.out = folder / options.out;
        Checkpoint saved = *entry.saved;
        saved.files = inputs;
        auto written = writeCheckpoint(saved, savedLayouts(saved).value(), options, progress);
        if (!written && written.error().code == checkpoint::kExistsCode)
            written.error().message = "this exists already; give 'replace: true' under 'save_checkpoint' to replace it";
        // What Paddle would load wrongly is already among the workspace's findings.
        for (Finding& finding : SS_TRY(std::move(written)))
            if (!finding.code.starts_with("paddle_"))
                findings.push_back(std::move(finding));
    }
    return findings;
}

} // namespace shardscope
