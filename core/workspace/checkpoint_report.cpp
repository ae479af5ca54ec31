#include "workspace/checkpoint_report.h"

#include "base/units.h"
#include "checkpoint/checks.h"
#include "io/checkpoint/layout_file.h"
#include "io/checkpoint/reader.h"
#include "io/recognise.h"
#include "workspace/engine_scenario.h"
#include "workspace/input_title.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// Opening reads no more values than take about a second.
constexpr Bytes kMostCheckedOnOpening = Bytes{256} << 20;
constexpr const char* kUncheckedCode = "values_unchecked";

void addFindings(Workspace& workspace, const std::vector<Finding>& findings) {
    for (Finding& finding : checkpoint::folded(findings))
        workspace.findings.push_back(std::move(finding));
    sortBySeverity(workspace.findings);
}

void dropFindings(Workspace& workspace, const std::vector<Finding>& findings) {
    std::erase_if(workspace.findings, [&](const Finding& shown) {
        return std::ranges::any_of(
            findings, [&](const Finding& one) { return one.code == shown.code && one.message == shown.message; });
    });
}

Result<void> setTarget(Workspace& workspace, CheckpointReport report, checkpoint::Target target) {
    dropFindings(workspace, report.conversion.findings);
    report.conversion = SS_TRY(planConversion(report.saved(), target));
    report.target = std::move(target);
    addFindings(workspace, report.conversion.findings);
    workspace.checkpoint = std::make_shared<const CheckpointReport>(std::move(report));
    return {};
}

struct CheckpointInputs {
    fs::path saved, layout;
};

/// A scenario is opened before the checkpoint beside it, and a program or a trace before a lone file of tensors.
std::optional<CheckpointInputs> inputsInFolder(const fs::path& folder) {
    const bool sharded = checkpoint::shardedCheckpointAt(folder).has_value();
    std::vector<fs::path> files, layouts;
    std::error_code error;
    for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
        if (std::error_code ignored; !at->is_regular_file(ignored) || at->path().filename().string().starts_with('.'))
            continue;
        const FileKind kind = recognise(at->path()).value_or(FileKind::Unknown);
        if (kind == FileKind::Checkpoint)
            files.push_back(at->path());
        else if (kind == FileKind::Layout)
            layouts.push_back(at->path());
        else if (kind == FileKind::Scenario || (!sharded && kind != FileKind::Unknown))
            return std::nullopt;
    }
    if (!sharded && files.empty())
        return std::nullopt;
    return CheckpointInputs{sharded || files.size() > 1 ? folder : files.front(),
                            layouts.size() == 1 ? layouts.front() : fs::path()};
}

std::optional<CheckpointInputs> inputsOf(const fs::path& path) {
    std::error_code error;
    if (fs::is_directory(path, error))
        return inputsInFolder(path);
    const auto kind = recognise(path);
    if (kind == FileKind::Layout)
        return CheckpointInputs{.layout = path};
    if (kind && kind != FileKind::Checkpoint)
        return std::nullopt;
    const auto whole = checkpoint::shardedCheckpointAt(path);
    return whole || kind ? std::optional(CheckpointInputs{whole.value_or(path)}) : std::nullopt;
}

/// The job of an Engine's checkpoint, or else null and a finding that says why it does not run.
Result<WorkspacePtr> runEngineJob(const checkpoint::Checkpoint& saved, const OpenOptions& options,
                                  std::vector<Finding>& findings, Progress& progress) {
    if (saved.format != checkpoint::Format::Engine || !hasEnginePrograms(saved))
        return nullptr;
    const auto run = [&]() -> Result<WorkspacePtr> {
        std::vector<Assumed> assumed;
        Workspace job = *SS_TRY(openScenario(SS_TRY(engineScenario(saved, assumed, progress)), options, progress));
        job.assumed.insert(job.assumed.end(), assumed.begin(), assumed.end());
        return std::make_shared<const Workspace>(std::move(job));
    };
    Result<WorkspacePtr> job = run();
    if (job || job.error().cancelled())
        return job;
    findings.push_back({Severity::Warning, "not_a_job", "Its programs do not run: " + job.error().text() + "."});
    return nullptr;
}

} // namespace

Result<WorkspacePtr> openCheckpoint(const std::vector<fs::path>& paths, const OpenOptions& options,
                                    Progress& progress) {
    CheckpointInputs inputs;
    std::vector<fs::path> others;
    for (const fs::path& path : paths) {
        const auto own = inputsOf(path);
        if (!own)
            return nullptr;
        if (!own->layout.empty() && (own->saved.empty() || inputs.layout.empty()))
            inputs.layout = own->layout;
        if (inputs.saved.empty())
            inputs.saved = own->saved;
        else if (!own->saved.empty() && own->saved != inputs.saved)
            others.push_back(own->saved);
    }
    if (inputs.saved.empty())
        return nullptr;
    if (others.size() > 1)
        return fail(Location{others[1].string()}, "this is a third checkpoint; open one, or two to compare them");

    progress.begin("Reading " + inputs.saved.string());
    const auto saved = std::make_shared<const checkpoint::Checkpoint>(SS_TRY(checkpoint::readCheckpoint(inputs.saved)));
    Workspace workspace{.options = options};
    if (const WorkspacePtr job = SS_TRY(runEngineJob(*saved, options, workspace.findings, progress)))
        workspace = *job;
    else
        SS_TRY(addCheckpoint(workspace, {"As saved", saved}, progress));
    workspace.paths = paths;
    workspace.title = titleOfInputs(std::span(paths).first(1));
    if (!inputs.layout.empty())
        SS_TRY(setTarget(workspace, *workspace.checkpoint, SS_TRY(checkpoint::readTarget(inputs.layout))));
    if (!others.empty())
        return withCheckpointCompared(workspace, others.front(), progress);
    return std::make_shared<const Workspace>(std::move(workspace));
}

Result<void> addCheckpoint(Workspace& workspace, CheckpointEntry entry, Progress& progress) {
    Bytes stored = 0;
    for (const auto& [name, tensor] : entry.saved->tensors)
        for (const checkpoint::Piece& piece : tensor.pieces)
            stored += elementCount(piece.array->shape) * sizeOf(tensor.dtype);
    entry.valuesChecked = stored <= kMostCheckedOnOpening;
    std::vector<Finding> findings = SS_TRY(
        check(*entry.saved, entry.valuesChecked ? checkpoint::Depth::Values : checkpoint::Depth::Regions, progress));
    if (!entry.valuesChecked)
        findings.push_back(
            {.code = kUncheckedCode,
             .message = fmt::format("The {} of values were not searched for NaN or replicas that differ.",
                                    formatBytes(stored)),
             .fix = "Use Check Every Value in the window, or `shardscope checkpoint verify`."});
    for (Finding& finding : entry.save ? std::span(findings) : std::span<Finding>())
        finding.message = entry.title + ": " + finding.message;
    addFindings(workspace, findings);
    CheckpointReport report = workspace.checkpoint ? *workspace.checkpoint : CheckpointReport();
    report.entries.push_back(std::move(entry));
    return setTarget(workspace, report, report.target);
}

Result<WorkspacePtr> withCheckpointTarget(const Workspace& workspace, checkpoint::Target target, std::size_t shown) {
    Workspace changed = workspace;
    CheckpointReport report = *workspace.checkpoint;
    report.shown = shown;
    SS_TRY(setTarget(changed, std::move(report), std::move(target)));
    return std::make_shared<const Workspace>(std::move(changed));
}

Result<WorkspacePtr> withCheckpointValuesChecked(const Workspace& workspace, Progress& progress) {
    Workspace changed = workspace;
    CheckpointReport report = *workspace.checkpoint;
    const std::vector<Finding> findings = SS_TRY(check(report.saved(), checkpoint::Depth::Values, progress));
    dropFindings(changed, findings);
    std::erase_if(changed.findings, [](const Finding& finding) { return finding.code == kUncheckedCode; });
    addFindings(changed, findings);
    report.entries[report.shown].valuesChecked = true;
    changed.checkpoint = std::make_shared<const CheckpointReport>(std::move(report));
    return std::make_shared<const Workspace>(std::move(changed));
}

Result<WorkspacePtr> withCheckpointCompared(const Workspace& workspace, const fs::path& other, Progress& progress) {
    const auto theirs = SS_TRY(checkpoint::readCheckpoint(checkpoint::shardedCheckpointAt(other).value_or(other)));
    std::vector<Finding> findings = SS_TRY(check(theirs, checkpoint::Depth::Replicas, progress));
    for (Finding& finding : findings)
        finding.message = fmt::format("In {}: {}", other.string(), finding.message);
    const checkpoint::Comparison comparison = SS_TRY(compare(workspace.checkpoint->saved(), theirs, {}, progress));
    findings.insert(findings.end(), comparison.findings.begin(), comparison.findings.end());
    findings.push_back({Severity::Info, "compared",
                        fmt::format("Equal to {}, bit for bit: {} of {}.", other.string(), comparison.equalTensors,
                                    formatCount(std::ssize(workspace.checkpoint->saved().tensors), "tensor"))});
    return withCheckpointFindings(workspace, findings);
}

WorkspacePtr withCheckpointFindings(const Workspace& workspace, const std::vector<Finding>& findings) {
    Workspace changed = workspace;
    dropFindings(changed, findings);
    addFindings(changed, findings);
    return std::make_shared<const Workspace>(std::move(changed));
}

Result<WorkspacePtr> withCheckpointFusion(const Workspace& workspace, const checkpoint::FusionRequest& request) {
    Workspace changed = workspace;
    CheckpointReport report = *workspace.checkpoint;
    checkpoint::Checkpoint saved = report.saved();
    addFindings(changed, SS_TRY(applyFusion(saved, request)));
    checkpoint::Target target = report.target;
    std::erase_if(target.wanted,
                  [&](const auto& wanted) { return std::ranges::count(request.from, wanted.tensor) > 0; });
    std::erase_if(target.fused,
                  [&](const auto& weight) { return std::ranges::count(request.from, weight.pattern) > 0; });
    if (request.fuses)
        target.fused.insert(target.fused.begin(), {request.to.front(), request.heads, request.kvHeads,
                                                   std::ssize(request.from), request.ranks.value_or(1)});
    report.entries[report.shown].saved = std::make_shared<const checkpoint::Checkpoint>(std::move(saved));
    SS_TRY(setTarget(changed, std::move(report), std::move(target)));
    return std::make_shared<const Workspace>(std::move(changed));
}

Result<std::vector<Finding>> writeShownCheckpoint(const CheckpointReport& report, checkpoint::WriteOptions options,
                                                  Progress& progress) {
    if (!isSharded(options.format))
        return writeCheckpoint(report.saved(), {}, options, progress);
    if (!report.conversion.layouts.empty())
        return writeCheckpoint(report.conversion.result, report.conversion.layouts, options, progress);
    const auto layouts = savedLayouts(report.saved());
    if (!layouts)
        return fail("this checkpoint records no mesh, so pick a target to write it in pieces");
    if (const auto& save = report.entries[report.shown].save; save && options.format == save->format)
        options.companions = save->companions;
    return writeCheckpoint(report.saved(), *layouts, options, progress);
}

std::string summaryOf(const checkpoint::Checkpoint& saved) {
    Bytes bytes = 0;
    for (const auto& [name, tensor] : saved.tensors)
        bytes += tensor.bytes();
    const bool dated = saved.format == checkpoint::Format::Distcp && saved.release;
    return fmt::format(
        "{}{}, {}, {}{}", nameOf(saved.format), dated ? fmt::format(" of Paddle {}", nameOf(*saved.release)) : "",
        formatCount(std::ssize(saved.tensors), "tensor"),
        isSharded(saved.format) ? formatCount(rankCountOf(saved), "rank") + ", " : "", formatBytes(bytes));
}

Rank rankCountOf(const checkpoint::Checkpoint& saved) {
    constexpr Rank kLastRank = (1 << 20) - 1;
    Rank highest = 0;
    for (const auto& [name, tensor] : saved.tensors)
        for (const checkpoint::Piece& piece : tensor.pieces)
            highest = std::max(highest, piece.rank);
    for (const Finding& finding : saved.findings)
        if (finding.code == "missing_rank")
            highest = std::max(highest,
                               static_cast<Rank>(std::get<std::vector<std::int64_t>>(finding.details[0].value).back()));
    return std::min(highest, kLastRank) + 1;
}

} // namespace shardscope
