#include "workspace/trace_workspace.h"

#include "io/recognise.h"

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

std::string titleOf(const std::vector<fs::path>& paths) {
    std::error_code error;
    const fs::path path = fs::weakly_canonical(paths.front(), error);
    return (paths.size() > 1 || !path.has_filename() ? path.parent_path() : path).filename().string();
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

    Workspace workspace{.paths = paths, .title = titleOf(paths)};
    SS_TRY(openJobFormats(*sorted, options, workspace, progress));
    sortBySeverity(workspace.findings);
    return std::make_shared<const Workspace>(std::move(workspace));
}

} // namespace shardscope
