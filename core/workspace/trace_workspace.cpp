#include "workspace/trace_workspace.h"

#include "io/program_reader.h"
#include "io/recognise.h"
#include "workspace/input_title.h"
#include "workspace/trace_report.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

struct Sorted {
    std::vector<std::pair<TraceFile, const TraceFormat*>> traces;
    std::vector<fs::path> programs;
    std::vector<TraceFile> strangers;
    bool hasScenario = false;
};

Result<Sorted> sortFiles(const std::vector<fs::path>& paths, int depth, Progress& progress) {
    Sorted sorted;
    for (const TraceFile& file : SS_TRY(listTraceFiles(paths, depth))) {
        if (progress.stopRequested())
            return cancelled();
        const FileKind kind = file.member.empty() ? recognise(file.path).value_or(FileKind::Unknown) : FileKind::Trace;
        const TraceFormat* format = kind == FileKind::Trace ? traceFormatOf(file).value_or(nullptr) : nullptr;
        if (format != nullptr)
            sorted.traces.emplace_back(file, format);
        else if (kind == FileKind::Program)
            sorted.programs.push_back(file.path);
        else if (kind == FileKind::Scenario)
            sorted.hasScenario = sorted.hasScenario || file.named || file.path.stem() == "scenario";
        else if (file.named)
            sorted.strangers.push_back(file);
    }
    return sorted;
}

/// A rank's program is the one that has its number in its name. Otherwise the largest stands for all, since the others
/// are startups.
std::optional<OpLinks> linkPrograms(Recording& recording, const std::vector<fs::path>& files) {
    std::map<Rank, ProgramPtr> programs;
    for (const fs::path& file : files) {
        Result<Program> program = readProgram(file);
        const Rank rank = TraceFile{file}.rankInName().value_or(-1);
        if (program && (!programs.contains(rank) || program->opCount() > programs[rank]->opCount()))
            programs[rank] = std::make_shared<const Program>(std::move(*program));
    }
    if (programs.empty())
        return std::nullopt;
    OpLinks all;
    for (const auto& [rank, program] : programs) {
        std::vector<ProcessId> processes;
        for (const Process& process : recording.processes)
            if (!process.lanes.empty() &&
                (programs.contains(process.rank) ? process.rank : programs.begin()->first) == rank)
                processes.push_back(process.rank);
        const OpLinks links = linkOps(recording, processes, program);
        all = {all.certain + links.certain, all.guessed + links.guessed, all.unlinked + links.unlinked};
    }
    return all;
}

Result<void> openEventFormats(const Sorted& sorted, const OpenOptions& options, Workspace& workspace,
                              Progress& progress) {
    std::vector<KnownTraceFile> files;
    for (const auto& [file, format] : sorted.traces)
        if (format->read != nullptr)
            files.push_back({file, format});
    if (files.empty())
        return {};
    auto [recording, facts] = SS_TRY(importTraces(files, {options.clockOffsets, options.previewBytes}, progress));
    for (const TraceFile& file : sorted.strangers)
        facts.files.push_back(
            {.file = file, .format = "unknown", .leftOut = "it is empty, or no trace that Shardscope reads"});
    if (!facts.rankRule.empty())
        workspace.assumed.push_back({"", "numbered", facts.rankRule});
    TraceReport report = SS_TRY(analyseRecording(recording, std::move(facts), progress));
    report.links = linkPrograms(recording, sorted.programs);
    workspace.findings = traceFindings(recording, report);
    workspace.recording = std::make_shared<const Recording>(std::move(recording));
    workspace.trace = std::make_shared<const TraceReport>(std::move(report));
    return {};
}

Result<void> openJobFormats(const Sorted& sorted, const OpenOptions& options, Workspace& workspace,
                            Progress& progress) {
    using Opener = Result<void> (*)(std::span<const TraceFile>, const OpenOptions&, Workspace&, Progress&);
    const std::vector<std::pair<std::string_view, Opener>> openers = {
#define EVENT_FORMAT(X, name)
#define JOB_FORMAT(X, name) {name, open##X},
#include "io/trace/formats.def"
#undef EVENT_FORMAT
#undef JOB_FORMAT
    };
    for (const auto& [name, open] : openers) {
        std::vector<TraceFile> files;
        for (const auto& [file, format] : sorted.traces)
            if (format->name == name)
                files.push_back(file);
        if (!files.empty())
            SS_TRY(open(files, options, workspace, progress));
    }
    return {};
}

} // namespace

Result<WorkspacePtr> openTraces(const std::vector<fs::path>& paths, const OpenOptions& options, Progress& progress) {
    // A path that cannot be read gets the words of the reader of programs.
    Result<Sorted> sorted = sortFiles(paths, 0, progress);
    if (sorted && sorted->traces.empty() && sorted->programs.empty() && !sorted->hasScenario) {
        // Profilers like a folder for each rank, or for each run.
        constexpr int kFolderLevels = 3;
        sorted = sortFiles(paths, kFolderLevels, progress);
    }
    if (!sorted && (sorted.error().cancelled() || sorted.error().message.starts_with("the zip")))
        return Failure(sorted.error());
    if (!sorted || sorted->traces.empty() || sorted->hasScenario)
        return nullptr;
    // Programs are often dumped into the launcher's log folder, and then it is they that the user opens.
    const auto isStrayLog = [](const auto& trace) {
        return trace.second->matches == isLaunchLog && !trace.first.named;
    };
    if (!sorted->programs.empty() && std::ranges::all_of(sorted->traces, isStrayLog))
        return nullptr;

    Workspace workspace{.paths = paths, .title = titleOfInputs(paths)};
    SS_TRY(openEventFormats(*sorted, options, workspace, progress));
    SS_TRY(openJobFormats(*sorted, options, workspace, progress));
    sortBySeverity(workspace.findings);
    return std::make_shared<const Workspace>(std::move(workspace));
}

} // namespace shardscope
