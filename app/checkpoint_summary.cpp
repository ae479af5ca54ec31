#include "app/checkpoint_summary.h"

#include "base/units.h"
#include "checkpoint/checks.h"
#include "io/checkpoint/layout_file.h"
#include "io/checkpoint/reader.h"
#include "workspace/checkpoint_job.h"
#include "workspace/checkpoint_report.h"
#include "workspace/engine_scenario.h"

namespace shardscope {

Result<void> describeCheckpoint(const std::filesystem::path& path, Report& report, Progress& progress) {
    const auto saved = SS_TRY(checkpoint::readCheckpoint(checkpoint::shardedCheckpointAt(path).value_or(path)));
    Bytes bytes = 0;
    std::int64_t elements = 0;
    for (const auto& [name, tensor] : saved.tensors) {
        bytes += tensor.bytes();
        elements += elementCount(tensor.shape);
    }
    const auto add = [&](const std::string& key, Json value, const std::string& text) {
        report.json[key] = std::move(value);
        report.text += fmt::format("  {:<16}{}\n", key == "tensor_count" ? "tensors" : key, text);
    };
    add("format", nameOf(saved.format), std::string(nameOf(saved.format)));
    if (saved.release)
        add("release", nameOf(*saved.release), std::string(nameOf(*saved.release)));
    add("tensor_count", saved.tensors.size(), formatCount(std::ssize(saved.tensors)));
    add("elements", elements, formatCount(elements));
    add("bytes", bytes, formatBytes(bytes));
    if (isSharded(saved.format))
        add("ranks", rankCountOf(saved), formatCount(rankCountOf(saved)));
    if (saved.format == checkpoint::Format::Engine)
        add("programs", hasEnginePrograms(saved), hasEnginePrograms(saved) ? "yes, so it runs as a job" : "none");
    for (const auto& [key, value] : saved.additionInfo) {
        report.json["addition_info"][key] = value;
        report.text += fmt::format("  {:<16}{}\n", key, value);
    }
    report.findings = checkpoint::folded(SS_TRY(check(saved, checkpoint::Depth::Regions, progress)));
    return {};
}

Result<void> describeLayoutFile(const std::filesystem::path& file, Report& report) {
    const checkpoint::Target target = SS_TRY(checkpoint::readTarget(file));
    report.json["annotated_tensors"] = target.wanted.size();
    report.json["fused"] = target.fused.size();
    for (const NamedMesh& named : target.meshes)
        report.text += fmt::format("  {:<16}{}: {}\n", "mesh", named.name, formatShape(named.mesh.shape()));
    report.text +=
        fmt::format("  {:<16}{}\n  {:<16}{}\n", "tensors", target.wanted.size(), "fused", target.fused.size());
    return {};
}

Result<void> reportSavedCheckpoints(const Workspace& workspace, const std::filesystem::path& out, Report& report,
                                    Progress& progress) {
    if (!workspace.checkpoint)
        return {};
    report.json["first_step"] = workspace.job->firstStep;
    if (!out.empty())
        for (Finding& finding : SS_TRY(writeTakenCheckpoints(workspace, out, progress)))
            report.findings.push_back(std::move(finding));
    report.text += "\n";
    for (const CheckpointEntry& entry : workspace.checkpoint->entries) {
        if (!entry.save) {
            report.text += fmt::format("Started from {}, after {}.\n", entry.saved->path.string(),
                                       formatCount(workspace.job->firstStep, "step"));
            continue;
        }
        const std::string place = (out / entry.save->out).string();
        report.json["checkpoints"].push_back({{"path", place},
                                              {"format", nameOf(entry.saved->format)},
                                              {"tensor_count", entry.saved->tensors.size()},
                                              {"written", !out.empty()}});
        report.text += fmt::format("{}: {}; {}.\n", entry.title, summaryOf(*entry.saved),
                                   out.empty() ? "give --out to write it" : "written to " + place);
    }
    return {};
}

} // namespace shardscope
