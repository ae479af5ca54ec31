#include "workspace/summary.h"

#include "base/units.h"
#include "cluster/prediction.h"
#include "workspace/checkpoint_report.h"
#include "workspace/trace_report.h"

#include <algorithm>

namespace shardscope {

RunVerdict verdictOfRun(const Workspace& workspace) {
    switch (workspace.run ? workspace.run->outcome : Outcome::Finished) {
    case Outcome::Hang:
        return {"Hang", Severity::Error};
    case Outcome::Failed:
        return {"Failed", Severity::Error};
    case Outcome::Undecided:
        return {"Undecided", Severity::Warning};
    case Outcome::Finished:
        break;
    }
    const std::string state = workspace.run ? "Finished" : workspace.plan ? "Planned" : "Loaded";
    for (const auto& [noun, severity] : {std::pair("error", Severity::Error), std::pair("warning", Severity::Warning),
                                         std::pair("note", Severity::Info)})
        if (const auto count = std::ranges::count(workspace.findings, severity, &Finding::severity); count > 0)
            return {state + " with " + formatCount(count, noun), severity};
    return {state};
}

std::vector<SummaryFigure> summaryFigures(const Workspace& workspace) {
    std::vector<SummaryFigure> figures;
    const auto add = [&](std::string caption, std::string value, std::string about) {
        figures.push_back({std::move(caption), std::move(value), std::move(about)});
    };
    if (!workspace.culprits.empty())
        add(workspace.culprits.size() == 1 ? "Culprit" : "Culprits", describeRanks(workspace.culprits),
            "The ranks at the root of the problem. Others may only be waiting for them.");
    if (const TraceReport* trace = workspace.trace.get()) {
        if (const Stragglers& slow = trace->stragglers; slow.pattern == Stragglers::Pattern::Always)
            add(slow.tooLittleEvidence ? "Perhaps slow" : "Slow", slow.subject, slow.finding->message);
        Nanos total = 0;
        for (const Phase& step : trace->steps)
            total += step.end - step.start;
        if (!trace->steps.empty())
            add("Step time", formatTime(total / std::ssize(trace->steps)),
                "The mean over " + formatCount(std::ssize(trace->steps), "step") + ".");
    }
    if (const Run* run = workspace.run.get()) {
        add("Step time", formatTime(run->stepTime),
            run->stepTime == kNever ? "No step finished."
                                    : formatCount(run->stepTime) + " ns: the mean over the finished steps.");
        add(workspace.ps ? "Trainer memory" : "Peak memory", formatBytes(run->peakMemory),
            run->peakMemory < 0 ? "Not known." : formatCount(run->peakMemory) + " bytes on the fullest device.");
    }
    if (const Recording* recording = workspace.recording.get()) {
        const auto ranks =
            std::ranges::count_if(recording->processes, [](const Process& one) { return one.rank >= 0; });
        const auto servers = std::ranges::count_if(recording->processes,
                                                   [](const Process& one) { return one.name.starts_with("server "); });
        const std::string inAll = formatCount(std::ssize(recording->processes), "process", "processes") + " in all.";
        if (workspace.ps) {
            add(workspace.heter ? "Workers" : "Trainers", formatCount(ranks), inAll);
            add("Servers", formatCount(servers), inAll);
        } else {
            add(ranks > 0 ? "Ranks" : "Processes", formatCount(ranks > 0 ? ranks : std::ssize(recording->processes)),
                inAll);
        }
        if (!workspace.run)
            add("Length", formatTime(recording->end), formatCount(recording->end) + " ns");
        if (workspace.matchesOneDevice)
            add("One-device values", *workspace.matchesOneDevice ? "match" : "differ",
                "The same job ran on one device, and the values were compared within rounding.");
        if (recording->measured)
            add("Times", "measured", "These times were recorded on real devices.");
        else if (const Prediction* prediction = workspace.prediction.get())
            add("Simulated on", prediction->brief(), "These times are " + prediction->summary() + ".");
        else
            add("Times", "simulated", "These times are predictions from a model, not measurements.");
    }
    if (workspace.checkpoint && !workspace.recording) {
        const checkpoint::Checkpoint& saved = workspace.checkpoint->saved();
        Bytes bytes = 0;
        for (const auto& [name, tensor] : saved.tensors)
            bytes += tensor.bytes();
        add("Format", std::string(nameOf(saved.format)), summaryOf(saved));
        add("Tensors", formatCount(std::ssize(saved.tensors)), "A tensor in pieces counts once.");
        add("Size", formatBytes(bytes), formatCount(bytes) + " bytes, without replicas.");
        add("Saved by", formatCount(rankCountOf(saved), "rank"), "With those whose file is missing.");
    }
    if (!workspace.release.empty())
        add("Paddle", workspace.release, "The release whose behaviour is modelled.");
    return figures;
}

} // namespace shardscope
