#include "ui/scene/frames.h"

#include "ui/scene/export.h"

#include <cmath>

namespace shardscope {

std::vector<Moment> frameMoments(const ViewState& state, StepUnit unit, std::optional<ProcessId> process, int most) {
    std::vector<Moment> moments = {state.cursor};
    const Recording* recording = state.workspace->recording.get();
    const ProcessId one = process.value_or(0);
    while (recording != nullptr && !recording->processes.empty() && std::ssize(moments) < most) {
        const Moment next = nextStop(*recording, {&one, process ? 1U : 0U}, moments.back(), unit, Direction::Forwards);
        if (next <= moments.back())
            break;
        moments.push_back(next);
    }
    return moments;
}

std::filesystem::path frameFile(const std::filesystem::path& file, int number) {
    return file.parent_path() / fmt::format("{}-{:04}{}", file.stem().string(), number, file.extension().string());
}

Result<std::vector<Finding>> exportFrames(ViewState state, const FrameRequest& request, Progress& progress) {
    SS_TRY(pictureFormatOf(request.file));
    const auto count = static_cast<int>(request.moments.size());
    const auto sceneAt = [&](int frame) -> Result<std::unique_ptr<Scene>> {
        if (progress.stopRequested())
            return cancelled();
        progress.setFraction(static_cast<double>(frame) / count);
        state.previousCursor = request.moments[std::max(frame - 1, 0)];
        state.cursor = request.moments[frame];
        Progress inner(progress.stopToken());
        return makeScene(request.view, state, request.options, inner);
    };
    // Each scene is made twice, since thousands of them might not fit in memory.
    progress.begin("Measuring the frames");
    QSizeF size(0, 0);
    for (int frame = 0; frame < count; ++frame)
        size = size.expandedTo(SS_TRY(sceneAt(frame))->size());
    // Most video formats need even sides.
    size = {2 * std::ceil(size.width() / 2), 2 * std::ceil(size.height() / 2)};

    progress.begin("Writing the frames");
    std::vector<Finding> findings;
    for (int frame = 0; frame < count; ++frame) {
        const std::unique_ptr<Scene> scene = SS_TRY(sceneAt(frame));
        const std::filesystem::path file = frameFile(request.file, frame + 1);
        findings = SS_TRY(exportPicture(*scene, {{}, size}, *request.theme, file, request.scale)).findings;
    }
    if (std::error_code error; exists(frameFile(request.file, count + 1), error))
        findings.push_back({.severity = Severity::Warning,
                            .code = "older_frames",
                            .message = fmt::format("Frames from {} on are left from an earlier, longer sequence.",
                                                   frameFile(request.file, count + 1).filename().string()),
                            .fix = "Remove them before you join the frames."});
    return findings;
}

} // namespace shardscope
